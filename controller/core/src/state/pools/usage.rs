//! How many jobs a pool has had lately, and how long they took.

use std::time::Duration;

use tartfleet_model::{base::Time, runner::Runner};

/// How fast a pool's past jobs are forgotten.
const HALF_LIFE: Duration = Duration::from_hours(1);

/// A count of a pool's jobs in which each fades with its age.
#[derive(Debug, Default)]
pub struct RecentJobs {
    count: f64,
    /// When the last job began. `count` is as of then.
    as_of: Time,
}

impl RecentJobs {
    pub(super) fn add(&mut self, began: Time) {
        let latest = began.max(self.as_of);
        self.count = self.at(latest) + fade(latest.since(began));
        self.as_of = latest;
    }

    pub fn at(&self, now: Time) -> f64 {
        self.count * fade(now.since(self.as_of))
    }
}

fn fade(age: Duration) -> f64 {
    0.5_f64.powf(age.div_duration_f64(HALF_LIFE))
}

/// The mean length of a pool's last few dozen jobs.
#[derive(Debug, Default)]
pub struct JobLength {
    jobs: u32,
    mean: Duration,
    /// Follows `mean` in steps of a fifth, so that the scheduler is not told of every job.
    pub roughly: Option<Duration>,
}

impl JobLength {
    pub(super) fn add(&mut self, runner: &Runner) {
        let Some((began, ended)) = runner.timeline.job_started.zip(runner.timeline.ended) else {
            return;
        };
        self.jobs = (self.jobs + 1).min(50);
        self.mean = self.mean - self.mean / self.jobs + ended.since(began) / self.jobs;
        if self.roughly.is_none_or(|told| told.abs_diff(self.mean) > told / 5) {
            self.roughly = Some(self.mean);
        }
    }
}
