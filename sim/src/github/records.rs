//! What the stand-in has seen, for judging its clients from outside.

use std::fmt;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::{Endpoint, Job, JobId, JobState, Scope};

/// Every list is oldest first.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct Records {
    pub jobs: Vec<Job>,
    /// Only those that still exist.
    pub registrations: Vec<Registration>,
    pub jit_configs: Vec<JitConfig>,
    pub requests: Vec<Request>,
    pub webhooks: Vec<Webhook>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct RunnerId(pub u64);

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Registration {
    pub id: RunnerId,
    pub name: String,
    pub scope: Scope,
    pub labels: Vec<String>,
    pub online: bool,
    /// The job that it was given, which makes it busy.
    pub job: Option<JobId>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct JitConfig {
    pub runner_id: RunnerId,
    pub runner_name: String,
    pub encoded: String,
}

/// A call to the REST API.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Request {
    pub at: Timestamp,
    /// `None` if the stand-in has no such endpoint.
    pub endpoint: Option<Endpoint>,
    pub method: String,
    /// Without the `/api/v3` before it.
    pub path: String,
    pub query: String,
    pub body: String,
    /// `None` until it is answered, which may be never.
    pub status: Option<u16>,
}

/// An event for the hook.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Webhook {
    pub guid: String,
    pub job: JobId,
    pub action: JobState,
    pub fate: Fate,
    /// The status of each finished attempt, or `None` where no answer came. A channel says 202.
    pub answers: Vec<Option<u16>>,
}

/// What the faults chose for an event.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Fate {
    Sent,
    Dropped,
    Repeated,
    Delayed,
    Reordered,
}

impl Records {
    pub fn job(&self, id: JobId) -> Option<&Job> {
        self.jobs.get(self.jobs.binary_search_by_key(&id, |job| job.id).ok()?)
    }

    pub fn is(&self, id: JobId, state: JobState) -> bool {
        self.job(id).is_some_and(|job| job.state == state)
    }

    pub fn count(&self, state: JobState) -> usize {
        self.jobs.iter().filter(|job| job.state == state).count()
    }

    pub fn registration(&self, id: RunnerId) -> Option<&Registration> {
        self.registrations.iter().find(|runner| runner.id == id)
    }

    pub(super) fn job_mut(&mut self, id: JobId) -> Option<&mut Job> {
        let position = self.jobs.binary_search_by_key(&id, |job| job.id).ok()?;
        self.jobs.get_mut(position)
    }

    pub(super) fn registration_mut(&mut self, id: RunnerId) -> Option<&mut Registration> {
        self.registrations.iter_mut().find(|runner| runner.id == id)
    }
}

impl Registration {
    pub fn is_idle(&self) -> bool {
        self.online && self.job.is_none()
    }

    pub(super) fn suits(&self, job: &Job) -> bool {
        let has = |label: &String| self.labels.iter().any(|own| own.eq_ignore_ascii_case(label));
        let labels = &job.spec.labels;
        self.scope.admits(&job.spec.repository) && !labels.is_empty() && labels.iter().all(has)
    }
}

/// A summary in one line.
impl fmt::Display for Records {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(
            f,
            "jobs: {} waiting, {} queued, {} in progress, {} completed ({} killed); \
             registrations: {} ({} online); REST calls: {}",
            self.count(JobState::Waiting),
            self.count(JobState::Queued),
            self.count(JobState::InProgress),
            self.count(JobState::Completed),
            self.jobs.iter().filter(|job| job.killed).count(),
            self.registrations.len(),
            self.registrations.iter().filter(|runner| runner.online).count(),
            self.requests.len(),
        )
    }
}

impl fmt::Display for RunnerId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}
