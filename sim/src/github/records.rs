//! What the stand-in has seen, for judging its clients from outside.

use std::borrow::Cow;
use std::fmt;
use std::ops::RangeInclusive;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::{
    Endpoint, GroupId, Job, JobId, JobItem, JobState, ScaleSet, ScaleSetId, Scope, Surface,
};

/// Every list is oldest first.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct Records {
    pub jobs: Vec<Job>,
    /// Only those that still exist.
    pub registrations: Vec<Registration>,
    pub jit_configs: Vec<JitConfig>,
    pub requests: Vec<Request>,
    pub webhooks: Vec<Webhook>,
    /// Only those that still exist.
    pub scale_sets: Vec<ScaleSet>,
    pub job_items: Vec<JobItem>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct RunnerId(pub u64);

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Registration {
    pub id: RunnerId,
    pub name: String,
    pub scope: Scope,
    pub group: GroupId,
    pub scale_set: Option<ScaleSetId>,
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

/// A call to any of the stand-in's servers, other than its control API.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Request {
    pub at: Timestamp,
    pub surface: Surface,
    /// `None` if the stand-in has no such endpoint.
    pub endpoint: Option<Endpoint>,
    pub method: String,
    /// Without the `/api/v3` of a REST call.
    pub path: String,
    pub query: String,
    pub accept: Option<String>,
    pub content_type: Option<String>,
    /// The `X-GitHub-Api-Version` header.
    pub api_version: Option<String>,
    /// Whether it had an `Authorization` header.
    pub has_credentials: bool,
    pub body: String,
    /// Whether it was counted against an hourly allowance.
    pub counted: bool,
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

    pub fn scale_set(&self, id: ScaleSetId) -> Option<&ScaleSet> {
        self.scale_sets.iter().find(|set| set.id == id)
    }

    /// The first of that name, in any scope and group.
    pub fn scale_set_named(&self, name: &str) -> Option<&ScaleSet> {
        self.scale_sets.iter().find(|set| set.name == name)
    }

    pub fn rest_calls(&self) -> impl Iterator<Item = &Request> {
        self.requests.iter().filter(|request| request.surface == Surface::Rest)
    }

    pub fn calls_to(&self, endpoint: Endpoint) -> impl Iterator<Item = &Request> {
        self.requests.iter().filter(move |request| request.endpoint == Some(endpoint))
    }

    pub(super) fn scale_set_mut(&mut self, id: ScaleSetId) -> Option<&mut ScaleSet> {
        self.scale_sets.iter_mut().find(|set| set.id == id)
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
    pub(super) const NAME_LENGTHS: RangeInclusive<usize> = 1..=64;

    pub fn is_idle(&self) -> bool {
        self.online && self.job.is_none()
    }
}

impl Request {
    /// A value from the query, decoded.
    pub fn parameter(&self, key: &str) -> Option<Cow<'_, str>> {
        form_urlencoded::parse(self.query.as_bytes())
            .find(|(name, _)| name == key)
            .map(|(_, value)| value)
    }

    /// The page of a listing that it asks for, from 1.
    pub fn page(&self) -> usize {
        self.count("page").unwrap_or(1)
    }

    /// A positive number from the query. GitHub ignores anything else.
    pub(super) fn count(&self, key: &str) -> Option<usize> {
        self.parameter(key)?.parse().ok().filter(|&number| number > 0)
    }

    /// Whether the query's filter on `key`, if it has one, lets `value` through.
    pub(super) fn selects(&self, key: &str, value: &str) -> bool {
        self.parameter(key).is_none_or(|wanted| wanted.eq_ignore_ascii_case(value))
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
            self.rest_calls().count(),
        )
    }
}

impl fmt::Display for RunnerId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}
