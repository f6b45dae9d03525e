//! Marks the jobs that `retry_lost_jobs` has run again. Their source's own task makes the calls.

use std::time::Duration;

use tartfleet_model::base::{JobId, PoolName, RunnerName, Time, printable};
use tartfleet_model::job::Conclusion;
use tartfleet_model::runner::Reason;

use crate::{cluster::Cluster, state::lost_jobs::Retry};

/// A job that has waited this long is no longer wanted.
const LONGEST_WAIT: Duration = Duration::from_hours(24);
const MOST_DUE: usize = 200;
const MAX_REASON_CHARS: usize = 300;

impl Cluster {
    /// Call it when a runner or its job has ended. It takes both: we say that the runner was lost,
    /// and the source says that the job failed.
    pub(super) fn consider_retry(&mut self, name: &RunnerName, now: Time) {
        let Some(runner) = self.history.runner(name) else { return };
        let reason = runner.outcome.as_ref().map(|outcome| outcome.reason);
        let is_lost = matches!(reason, Some(Reason::NodeLost | Reason::VmLost))
            && !runner.retiring.is_some_and(Reason::stops_jobs);
        if !is_lost || !self.fleet.pool(&runner.pool).is_some_and(|pool| pool.retry_lost_jobs) {
            return;
        }
        let past = runner.job.as_ref().and_then(|id| self.history.ended_job(id));
        let past = past.filter(|past| past.job.ending() == Some(Conclusion::Failure));
        if let Some(id) = past.filter(|past| past.retry.is_none()).map(|past| past.job.id.clone()) {
            let retry = match self.lost_jobs.due().len() < MOST_DUE {
                true => Retry::Due { since: now },
                false => Retry::Declined(format!("{MOST_DUE} other jobs were waiting for that")),
            };
            self.set_retry(&id, retry);
        }
    }

    /// `declined` is why the job is not run again; `None` if it has been.
    pub fn retry_settled(&mut self, id: &JobId, declined: Option<&str>) {
        if self.lost_jobs.due().contains(id) {
            let why = declined.map(|why| printable(why, MAX_REASON_CHARS));
            self.set_retry(id, why.map_or(Retry::Done, Retry::Declined));
        }
    }

    /// Says whether the source lets us run a pool's jobs again.
    pub fn set_retry_refusal(&mut self, pool: &PoolName, refusal: Option<String>) {
        self.lost_jobs.set_refusal(pool, refusal);
    }

    pub(super) fn recall_retries(&mut self) {
        for id in self.history.jobs().map(|job| &job.id) {
            let retry = self.history.ended_job(id).and_then(|past| past.retry.as_ref());
            self.lost_jobs.set_due(id, matches!(retry, Some(Retry::Due { .. })));
        }
    }

    pub(super) fn expire_retries(&mut self, now: Time) {
        for id in self.lost_jobs.due().clone() {
            let past = self.history.ended_job(&id);
            let pool = past.and_then(|past| self.fleet.pool(past.job.pool.as_ref()?));
            match past.and_then(|past| past.retry.as_ref()) {
                Some(Retry::Due { .. }) if !pool.is_some_and(|pool| pool.retry_lost_jobs) => {
                    self.retry_settled(&id, Some("its pool no longer has retry_lost_jobs"));
                }
                Some(Retry::Due { since }) if self.clock.has_passed(*since + LONGEST_WAIT, now) => {
                    self.retry_settled(&id, Some("that was not possible within a day"));
                }
                Some(Retry::Due { .. }) => {}
                _ => self.lost_jobs.set_due(&id, false),
            }
        }
    }

    fn set_retry(&mut self, id: &JobId, retry: Retry) {
        self.lost_jobs.set_due(id, matches!(retry, Retry::Due { .. }));
        self.history.edit_job(id, |past| past.retry = Some(retry));
    }
}
