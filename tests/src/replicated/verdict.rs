//! Judging a run by the stand-ins' own records.

use std::time::Duration;

use tartfleet_sim::github::{Job, JobState};
use tokio::time::{Instant, sleep};

use super::Replicated;
use crate::PATIENCE;

/// The name of a job that kills its own runner, which is then no fault of ours.
pub const SELF_DESTRUCTIVE: &str = "self-destruct";

/// All is well if it equals the default.
#[derive(Debug, Default, PartialEq, Eq)]
pub struct Verdict {
    pub jobs_lost: usize,
    pub jobs_run_twice: usize,
    pub jobs_killed: usize,
    pub vms_left: usize,
    pub registrations_left: usize,
    pub vms_over_the_limit: usize,
    pub hosts_over_the_limit: usize,
    /// The one figure that is the controller's own. `usize::MAX` if none leads.
    pub runner_records_left: usize,
}

impl Replicated {
    /// Waits until all is well, or until no job has ended for `patience`.
    pub async fn verdict(&self, patience: Duration) -> Verdict {
        let admin = self.admin();
        let (mut last, mut changed) = (Verdict::default(), Instant::now());
        loop {
            let runner_records_left =
                admin.runners(false).await.map_or(usize::MAX, |views| views.len());
            let verdict = Verdict { runner_records_left, ..self.observe() };
            if verdict == Verdict::default() || changed.elapsed() > patience {
                return verdict;
            }
            // Runners that come and go without getting a job done are no progress.
            if verdict.jobs_lost != last.jobs_lost {
                (last, changed) = (verdict, Instant::now());
            }
            sleep(Duration::from_millis(250)).await;
        }
    }

    pub async fn assert_all_ran(&self) {
        assert_eq!(self.verdict(PATIENCE).await, Verdict::default());
    }

    fn observe(&self) -> Verdict {
        let github = self.github.records();
        let jobs = |is: fn(&Job) -> bool| github.jobs.iter().filter(|job| is(job)).count();
        let macs = || self.macs.iter();
        Verdict {
            jobs_lost: jobs(|job| {
                job.state != JobState::Completed
                    || job.times_run == 0 && job.spec.false_start.is_none()
            }),
            jobs_run_twice: jobs(|job| job.times_run > 1),
            jobs_killed: jobs(|job| job.killed && job.spec.name != SELF_DESTRUCTIVE),
            vms_left: macs().map(|mac| mac.vms().unwrap().len()).sum(),
            registrations_left: github.registrations.len(),
            vms_over_the_limit: macs().map(|mac| mac.record().unwrap().over_limit().len()).sum(),
            hosts_over_the_limit: self.aws.records().hosts.len().saturating_sub(self.max_hosts),
            runner_records_left: 0,
        }
    }
}
