//! A clock that is not affected by a wrong system time.
//!
//! It is set from the system time once, and then follows the machine's uptime. It is set again only
//! when another machine's clock agrees with the system time and not with it.

use std::time::Duration;

use super::Time;

/// Two clocks that are further apart than this disagree.
pub const TOLERANCE: Duration = Duration::from_mins(5);
/// Another machine reports whole seconds, and its report takes a moment to arrive.
const PRECISION: Duration = Duration::from_secs(2);
/// After a larger correction than this, earlier readings cannot be compared with later ones.
const STEP: Duration = Duration::from_secs(10);

/// Whether other machines' clocks agree with this one.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ClockStatus {
    Unconfirmed,
    Confirmed,
    /// None has agreed with it, and at least one has disagreed.
    Disputed,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Clock {
    /// What it read, or would have read, when the machine booted.
    pub boot: Time,
    pub standing: ClockStatus,
    /// How often it has been corrected by more than a few seconds.
    pub steps: u32,
}

impl Clock {
    pub fn new(system: Time, uptime: Duration) -> Self {
        let boot = Time::default().shifted(Time::default() + uptime, system);
        Self { boot, standing: ClockStatus::Unconfirmed, steps: 0 }
    }

    pub fn read(&self, uptime: Duration) -> Time {
        self.boot + uptime
    }

    /// Compares this clock with another machine's, and corrects it if need be.
    pub fn witness(&mut self, theirs: Time, system: Time, uptime: Duration) {
        let (ours, system_error) = (self.read(uptime), theirs.distance(system));
        if system_error <= TOLERANCE && system_error + PRECISION < theirs.distance(ours) {
            self.boot = Self::new(system, uptime).boot;
            self.steps += u32::from(system.distance(ours) > STEP);
        }
        if theirs.distance(self.read(uptime)) <= TOLERANCE {
            self.standing = ClockStatus::Confirmed;
        } else if self.standing == ClockStatus::Unconfirmed {
            self.standing = ClockStatus::Disputed;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::{ClockStatus::*, *};

    #[test]
    fn it_takes_two_witnesses_to_move_it() {
        let at = |hours: i64| Time::from_unix_millis((500_000 + hours) * 3_600_000);
        let uptime = Duration::from_mins(90);
        // The hours by which the system's time was off at the start, is off now, and theirs is off.
        for (why, [start, system, theirs], want) in [
            ("all agree", [0, 0, 0], (0, Confirmed, 0)),
            ("the system's time jumps", [0, 9000, 0], (0, Confirmed, 0)),
            ("or goes back", [0, -2, 0], (0, Confirmed, 0)),
            ("it was wrong from the start", [48, 48, 0], (48, Disputed, 0)),
            ("and is put right", [48, 0, 0], (0, Confirmed, 1)),
            ("or is wrong in another way", [48, -48, 0], (48, Disputed, 0)),
            ("the witness alone is wrong", [0, 0, 48], (0, Disputed, 0)),
        ] {
            let mut clock = Clock::new(at(start), uptime);
            clock.witness(at(theirs), at(system), uptime);
            assert_eq!(
                (clock.read(uptime), clock.standing, clock.steps),
                (at(want.0), want.1, want.2),
                "{why}"
            );
        }
    }
}
