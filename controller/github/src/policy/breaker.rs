//! The circuit breaker of one scope at one host.

use std::time::Duration;

use tartfleet_model::base::Time;

use super::{Observation, Pause, PauseReason, Priority};

/// Failures in a row that open the circuit.
pub const TRIP: u32 = 5;
const MAX_OPEN: Duration = Duration::from_secs(30);

#[derive(Debug, Default)]
pub struct Breaker {
    failures: u32,
    /// When the next call may probe.
    open_until: Time,
}

impl Breaker {
    pub fn pause(&self, priority: Priority, now: Time) -> Option<Pause> {
        let until = self.open_until + priority.lag();
        (self.failures >= TRIP && now < until).then_some(Pause { until, why: PauseReason::Failing })
    }

    /// Records that a call is going out. If the circuit is open, that call is the probe, and the
    /// others wait for its result.
    pub fn sending(&mut self, now: Time) {
        self.open_until = now + self.open_for();
    }

    /// `jitter` is from 0 to 1.
    pub fn observe(&mut self, observed: Observation, now: Time, jitter: f64) {
        self.failures =
            if observed == Observation::Failed { self.failures.saturating_add(1) } else { 0 };
        self.open_until = now + self.open_for().mul_f64(0.5 + jitter / 2.0);
    }

    fn open_for(&self) -> Duration {
        Duration::from_secs(1 << self.failures.saturating_sub(TRIP).min(6)).min(MAX_OPEN)
    }
}
