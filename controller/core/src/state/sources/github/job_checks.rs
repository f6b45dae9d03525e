//! Asking GitHub about a webhook's job, when its events contradict each other or seem to be
//! missing.

use std::time::Duration;

use tartfleet_model::base::{JobId, Time};
use tartfleet_model::fleet::Fleet;
use tartfleet_model::github::{GitHub, GitHubJobId};
use tartfleet_model::job::{Job, JobState};

use super::GitHubState;
use crate::state::{
    jobs::{Doubt, JobRecord},
    seen::Seen,
};

const LONGEST_RETRY: Duration = Duration::from_mins(2);

/// A question for GitHub: what state is this job in?
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct JobCheck {
    pub github: GitHub,
    pub repository: String,
    pub github_id: GitHubJobId,
    pub(crate) id: JobId,
    /// The record's state and doubt when the question was asked.
    state: JobState,
    doubt: Option<Doubt>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
#[expect(clippy::large_enum_variant, reason = "it is passed once, and never kept")]
pub enum JobAnswer {
    Is(Job),
    /// GitHub does not find it. Its run may have been deleted, or the answer may be wrong.
    Gone,
    Unknown,
}

impl JobCheck {
    /// `None` for a job that no webhook pool is counting.
    pub(crate) fn of(record: &JobRecord, fleet: &Fleet) -> Option<Self> {
        Some(Self {
            github: fleet.github_of(fleet.pool(record.pools.first()?)?)?.clone(),
            repository: record.job.repository.clone(),
            github_id: record.job.github_id?,
            id: record.job.id.clone(),
            state: record.job.state,
            doubt: record.doubt,
        })
    }

    /// Whether an event has changed the record since the question was asked.
    pub(crate) fn is_overtaken(&self, record: &JobRecord) -> bool {
        record.job.state != self.state || record.doubt != self.doubt
    }
}

impl GitHubState {
    pub fn due_job_checks(&mut self, seen: Seen, now: Time) -> Vec<JobCheck> {
        let doubtful = seen.jobs.values().filter(|record| record.doubt.is_some());
        let checks = doubtful.filter_map(|record| JobCheck::of(record, seen.fleet));
        checks.filter(|check| self.job_checks.start(&check.id, now)).collect()
    }

    pub fn job_check_ended(&mut self, check: &JobCheck, answer: &JobAnswer, now: Time) {
        match answer {
            JobAnswer::Unknown => self.job_checks.failed(&check.id, LONGEST_RETRY, now),
            JobAnswer::Is(_) | JobAnswer::Gone => self.forget_job(&check.id),
        }
    }

    pub fn forget_job(&mut self, id: &JobId) {
        self.job_checks.forget(id);
    }
}
