//! What a replay cost, and how long its jobs waited.

use std::{iter::successors, time::Duration};

use tartfleet_model::{Money, Time, fleet::WaitTarget};

use crate::{History, Rental, Scenario, github::QUEUE_LIMIT};

pub const DAY: Duration = Duration::from_hours(24);

/// Takes in its start, and not its end.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Period {
    pub from: Time,
    pub until: Time,
}

impl Period {
    pub fn length(self) -> Duration {
        self.until.since(self.from)
    }

    pub fn contains(self, time: Time) -> bool {
        (self.from..self.until).contains(&time)
    }

    /// Its parts of that length, in order. The last may reach past its end.
    pub fn parts(self, length: Duration) -> impl Iterator<Item = Self> {
        let starts = successors(Some(self.from), move |&from| Some(from + length));
        let starts = starts.take_while(move |&from| from < self.until);
        starts.map(move |from| Self { from, until: from + length })
    }

    /// The end of each of its days.
    pub fn days(self) -> impl Iterator<Item = Time> {
        self.parts(DAY).map(|day| day.until)
    }

    /// How much of it a host is billed for.
    pub fn billed(self, host: &Rental) -> Duration {
        let until = host.billed_until().map_or(self.until, |it| it.min(self.until));
        until.since(host.allocated.max(self.from))
    }
}

/// The last whole `step` of the clock, in UTC.
pub fn floor(time: Time, step: Duration) -> Time {
    let (millis, step) = (time.unix_millis(), (step.as_millis() as i64).max(1));
    Time::from_unix_millis(millis - millis.rem_euclid(step))
}

/// The jobs that were queued and the hours that were billed in a period.
#[derive(Clone, Debug, PartialEq)]
pub struct Score {
    pub host_hours: f64,
    pub cost: Money,
    /// Shortest first. A cancelled job counts with the day that it waited.
    pub waits: Vec<Duration>,
    pub cancelled: usize,
}

impl Score {
    pub fn of(history: &History, scenario: &Scenario, period: Period) -> Self {
        let runs = scenario.jobs_in(period).iter().filter_map(|job| history.jobs.get(job.row));
        let mut waits: Vec<_> =
            runs.clone().map(|run| run.as_ref().map_or(QUEUE_LIMIT, |it| it.wait)).collect();
        waits.sort_unstable();
        let billed: Duration = history.hosts.iter().map(|host| period.billed(host)).sum();
        Self {
            host_hours: billed.div_duration_f64(Duration::from_hours(1)),
            cost: history.hosts.iter().map(|it| it.price_per_hour.over(period.billed(it))).sum(),
            waits,
            cancelled: runs.filter(|run| run.is_none()).count(),
        }
    }

    /// The wait that so many in a hundred jobs kept within.
    pub fn wait(&self, percentile: usize) -> Duration {
        let rank = (self.waits.len() * percentile).div_ceil(100);
        self.waits.get(rank.saturating_sub(1)).copied().unwrap_or_default()
    }

    pub fn meets(&self, target: WaitTarget) -> bool {
        self.wait(90) <= target.p90 && self.wait(99) <= target.p99
    }
}
