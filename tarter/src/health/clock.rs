//! Compares the host's clock, which guests are set by, with the controller's.

use std::time::Duration;

use tartfleet_model::base::{Check, Time};

use super::{passed, warning};

/// This is far longer than any message takes to arrive.
const TOO_FAR: Duration = Duration::from_mins(1);

/// How our clock compares. It holds no figure, because a figure would change with every assignment,
/// and each change sends a new status.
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
        // The limit halves once it is crossed, so that a clock near it does not flap.
        let limit = if *self == Self::Agrees { TOO_FAR } else { TOO_FAR / 2 };
        *self = match (heard.since(sent) > limit, sent.since(heard) > limit) {
            _ if sent == Time::default() => Self::Agrees,
            (true, _) => Self::Ahead,
            (_, true) => Self::Behind,
            _ => Self::Agrees,
        };
    }

    /// This is never worse than a warning. If the controller's clock were the wrong one, every node
    /// would otherwise fail.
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
