//! The host's clock, which guests take theirs from, against the controller's.

use std::time::Duration;

use tartfleet_model::{Check, Time};

use super::{passed, warning};

/// Far more than a message is ever under way.
const TOO_FAR: Duration = Duration::from_mins(1);

/// It holds no figure, as one that changed with every message would send a status in reply.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Clock {
    #[default]
    Agrees,
    Ahead,
    Behind,
}

impl Clock {
    /// Takes in a message that was `sent` by the controller's clock and `heard` by ours.
    pub fn compare(&mut self, sent: Time, heard: Time) {
        // A clock that is near the limit must not cross it to and fro.
        let limit = if *self == Self::Agrees { TOO_FAR } else { TOO_FAR / 2 };
        *self = match (heard.since(sent) > limit, sent.since(heard) > limit) {
            _ if sent == Time::default() => Self::Agrees,
            (true, _) => Self::Ahead,
            (_, true) => Self::Behind,
            _ => Self::Agrees,
        };
    }

    /// Only ever a warning: if the controller's clock is the wrong one, every node would fail.
    pub fn check(self) -> Check {
        let way = match self {
            Self::Agrees => return passed("clock", "not seen to differ from the controller's"),
            Self::Ahead => "ahead of",
            Self::Behind => "behind",
        };
        let cure =
            "run `sudo systemsetup -setusingnetworktime on`, or correct the controller's clock";
        warning("clock", format!("a minute or more {way} the controller's"), cure)
    }
}

#[cfg(test)]
mod tests {
    use super::{Clock::*, *};

    #[test]
    fn a_wrong_clock_must_come_well_within_the_limit_to_agree_again() {
        let (mut clock, at) =
            (Agrees, |seconds: i64| Time::from_unix_millis((1000 + seconds) * 1000));
        for (ours, want) in [(59, Agrees), (61, Ahead), (59, Ahead), (29, Agrees), (-61, Behind)] {
            clock.compare(at(0), at(ours));
            assert_eq!(clock, want, "{ours}");
        }
    }
}
