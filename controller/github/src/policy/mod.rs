//! Decides when a call may be made. It keeps to GitHub's rate limits, and puts starting runners
//! before housekeeping. `breaker` stops calls while GitHub keeps failing.
//!
//! This is the decision alone, with the time and any randomness passed in. `gate` applies it.

mod breaker;

use std::{fmt, time::Duration};

pub use breaker::Breaker;
use tartfleet_model::{base::Time, view::Allowance};

/// After a pause, calls of lower priority wait this much longer, so that starting a runner comes
/// first.
const HEAD_START: Duration = Duration::from_secs(1);
/// No pause is longer, whatever a header or a wrong clock says.
const MAX_PAUSE: Duration = Duration::from_hours(1);

/// Sweeps have a token bucket. It fills by the first share of the limit each hour and holds at most
/// the second, so they never spend over a fifth of the limit in any hour.
const SWEEP_EARNS: f64 = 0.15;
const SWEEP_SAVES: f64 = 0.05;
/// What a 304 costs a sweep. GitHub's hourly limit does not count it, but its secondary limits do.
const UNCHANGED_COST: f64 = 0.1;
/// Stands in for the limit until one is known, and on a server that has none.
const USUAL_LIMIT: u32 = 5000;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Priority {
    /// A job is waiting on it.
    Start,
    /// Deleting registrations, and answering people. It leaves the last 5% of the allowance.
    Upkeep,
    /// Finding out what a job may do with a cache, without which it still runs. It leaves the last
    /// 10%.
    Cache,
    /// Looking for what was missed. It leaves the last 20%, and has a budget.
    Sweep,
}

impl Priority {
    fn lag(self) -> Duration {
        if self == Self::Start { Duration::ZERO } else { HEAD_START }
    }
}

/// Which of GitHub's hourly limits a call draws on.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Bucket {
    Core,
    Registration,
    Unmetered,
}

/// What became of a call.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Observation {
    /// Any answer that shows GitHub to be working, a refusal included.
    Answered,
    Unchanged,
    /// A rate limit, with its `retry-after`.
    Limited(Option<Duration>),
    Failed,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Pause {
    pub until: Time,
    pub why: PauseReason,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum PauseReason {
    Spent,
    /// What is left is kept for calls of a higher priority.
    Reserved,
    SecondaryLimit,
    Failing,
}

impl fmt::Display for Pause {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let why = match self.why {
            PauseReason::Spent => "the hourly API allowance is spent",
            PauseReason::Reserved => "the rest of the API allowance is kept for starting runners",
            PauseReason::SecondaryLimit => "GitHub has asked for fewer calls",
            PauseReason::Failing => "calls to GitHub keep failing",
        };
        write!(f, "{why}, so the next call is at {}", self.until.whole_seconds())
    }
}

/// The rate limits of one credential, which any number of scopes may share.
#[derive(Debug, Default)]
pub struct Limits {
    core: Option<Allowance>,
    registration: Option<Allowance>,
    /// How many secondary limits were hit in a row, and when the last one ends.
    secondary_hits: u32,
    limited_until: Time,
    /// What sweeps have spent and not yet earned back, as of `debt_at`.
    debt: f64,
    debt_at: Time,
}

impl Limits {
    /// Lets a call go, or says how long it has to wait.
    pub fn admit(&mut self, priority: Priority, bucket: Bucket, now: Time) -> Result<(), Pause> {
        self.pause(priority, bucket, now).map_or(Ok(()), Err)?;
        if priority == Priority::Sweep {
            self.debt = self.debt_as_of(now) + 1.0;
            self.debt_at = now;
        }
        Ok(())
    }

    /// The longest wait that applies.
    pub fn pause(&self, priority: Priority, bucket: Bucket, now: Time) -> Option<Pause> {
        let reserve = match priority {
            Priority::Start => 0,
            Priority::Upkeep => 5,
            Priority::Cache => 10,
            Priority::Sweep => 20,
        };
        let allowance = self.allowance(bucket, now);
        let low = allowance.filter(|allowance| {
            u64::from(allowance.remaining) <= u64::from(allowance.limit) * reserve / 100
        });
        let overdrawn = self.debt_as_of(now) + 1.0 - (self.limit() * SWEEP_SAVES).max(1.0);
        let earned = Duration::try_from_secs_f64(overdrawn / self.sweep_rate()).ok();
        let pauses = [
            low.map(|allowance| {
                (
                    allowance.resets,
                    if allowance.remaining == 0 {
                        PauseReason::Spent
                    } else {
                        PauseReason::Reserved
                    },
                )
            }),
            earned
                .filter(|_| priority == Priority::Sweep)
                .map(|wait| (now + wait, PauseReason::Reserved)),
            Some((self.limited_until + priority.lag(), PauseReason::SecondaryLimit)),
        ];
        let (until, why) = pauses.into_iter().flatten().max_by_key(|(until, _)| *until)?;
        (until > now).then_some(Pause { until, why })
    }

    pub fn observe(
        &mut self,
        (priority, bucket): (Priority, Bucket),
        observed: Observation,
        allowance: Option<Allowance>,
        now: Time,
    ) {
        // If our clock is ahead of GitHub's, a reset seems past while the limit still holds.
        let within = |at: Time| at.clamp(now + Duration::from_secs(1), now + MAX_PAUSE);
        let allowance =
            allowance.map(|allowance| Allowance { resets: within(allowance.resets), ..allowance });
        match bucket {
            Bucket::Core => self.core = allowance.or(self.core),
            Bucket::Registration => self.registration = allowance.or(self.registration),
            Bucket::Unmetered => {}
        }
        if observed == Observation::Unchanged && priority == Priority::Sweep {
            self.debt = (self.debt - 1.0 + UNCHANGED_COST).max(0.0);
        }
        match observed {
            Observation::Answered | Observation::Unchanged => self.secondary_hits = 0,
            Observation::Failed => {}
            Observation::Limited(retry_after) => {
                let spent = allowance.filter(|allowance| allowance.remaining == 0);
                let until = match (retry_after, spent) {
                    (Some(wait), _) => now + wait,
                    (None, Some(spent)) if bucket == Bucket::Unmetered => spent.resets,
                    (None, Some(_)) => return,
                    // Calls that were refused together count as one hit.
                    (None, None) if now < self.limited_until => return,
                    (None, None) => {
                        self.secondary_hits += 1;
                        now + Duration::from_mins(1 << self.secondary_hits.min(6)) / 2
                    }
                };
                self.limited_until = self.limited_until.max(within(until));
            }
        }
    }

    /// `None` once it has been reset, until a call shows the new one.
    pub fn allowance(&self, bucket: Bucket, now: Time) -> Option<Allowance> {
        let allowance = match bucket {
            Bucket::Core => self.core,
            Bucket::Registration => self.registration,
            Bucket::Unmetered => None,
        };
        allowance.filter(|allowance| now < allowance.resets)
    }

    fn limit(&self) -> f64 {
        self.core.map_or(USUAL_LIMIT, |allowance| allowance.limit.max(1)).into()
    }

    /// How many calls a second sweeps earn.
    fn sweep_rate(&self) -> f64 {
        self.limit() * SWEEP_EARNS / 3600.0
    }

    fn debt_as_of(&self, now: Time) -> f64 {
        (self.debt - now.since(self.debt_at).as_secs_f64() * self.sweep_rate()).max(0.0)
    }
}

#[cfg(test)]
mod tests;
