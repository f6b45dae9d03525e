//! One job's record, which ends up the same whatever the order of its events.

use std::{collections::BTreeMap, time::Duration};

use serde::{Deserialize, Serialize};
use tartfleet_model::{
    Demand, Fleet, GitHub, GitHubJobId, Job, JobEvent, JobId, JobState, Pool, PoolName, Time,
};

use crate::{history::EndedJob, set_jobs::Unassigned, unservable::ROUNDS};

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct JobRecord {
    pub(crate) job: Job,
    /// Where it was heard of. Only webhook records are counted as demand.
    pub(crate) demand: Demand,
    pub(crate) origin: String,
    pub(crate) enterprise: Option<String>,
    /// The webhook pools that can run it, the likeliest first.
    pub(crate) pools: Vec<PoolName>,
    /// When it was last seen to change.
    pub(crate) heard: Time,
    /// `None` unless its events contradict each other.
    pub(crate) doubt: Option<Doubt>,
    /// When it was last known to be waiting for approval, which is no time in the queue.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) approved: Option<Time>,
    /// For how many rounds each pool's runners have idled beside it.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub(crate) passed_over: BTreeMap<PoolName, u32>,
    /// The ids of its later assignments to scale sets. The last is the present one.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub(crate) aliases: Vec<JobId>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) unassigned: Option<Unassigned>,
    /// The pool whose scale set has it, if another pool's runner took it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) lent_by: Option<PoolName>,
    /// For a webhook's record, whether a scale set has told of the same job.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub(crate) was_assigned: bool,
}

/// A job behind an approval sends `queued` both before and after `waiting`, in any order, so only
/// GitHub can say which is true. The job counts as unapproved until it has been asked.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Doubt {
    /// What the newest event said, which stands while GitHub cannot be asked.
    pub(crate) last_said: JobState,
    /// Tells whether an event came while GitHub was being asked.
    events: u32,
}

/// A question for GitHub: what state is this job in?
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct JobCheck {
    pub github: GitHub,
    pub repository: String,
    pub github_id: GitHubJobId,
    pub(crate) id: JobId,
    /// The record as it was, so that an answer which an event has overtaken can be told.
    pub(crate) asked_at: (JobState, Option<Doubt>),
}

#[derive(Clone, Debug, PartialEq, Eq)]
#[expect(clippy::large_enum_variant, reason = "it is passed once, and never kept")]
pub enum JobAnswer {
    Is(Job),
    /// GitHub does not find it. Its run may have been deleted, or the answer may be wrong.
    Gone,
    Unknown,
}

impl JobRecord {
    pub(crate) fn new(event: JobEvent, demand: Demand, now: Time) -> Self {
        let JobEvent { job, origin, enterprise } = event;
        let (pools, doubt, approved, passed_over, aliases, unassigned, lent_by) =
            Default::default();
        Self {
            job,
            demand,
            origin,
            enterprise,
            pools,
            heard: now,
            doubt,
            approved,
            passed_over,
            aliases,
            unassigned,
            lent_by,
            was_assigned: false,
        }
    }

    /// The pool whose scale set told of it. `None` for a webhook's record.
    pub(crate) fn set_pool(&self) -> Option<&PoolName> {
        self.lent_by.as_ref().or(self.job.pool.as_ref()).filter(|_| self.demand == Demand::ScaleSet)
    }

    /// Its webhook pools in the order in which to try them: those that have tried least, first.
    pub(crate) fn route(&self) -> Vec<PoolName> {
        let mut route = self.pools.clone();
        route.sort_by_key(|pool| self.passed_over.get(pool));
        // A pool that has had its rounds gets no more of them when the others are merely full.
        if !self.is_unservable() {
            route.retain(|pool| self.passed_over.get(pool).is_none_or(|rounds| *rounds < ROUNDS));
        }
        route
    }

    pub(crate) fn is_unservable(&self) -> bool {
        let has_tried = |pool| self.passed_over.get(pool).is_some_and(|rounds| *rounds >= ROUNDS);
        match self.demand {
            Demand::Webhook => !self.pools.is_empty() && self.pools.iter().all(has_tried),
            Demand::ScaleSet => self.passed_over.keys().any(has_tried),
        }
    }

    /// The pools that have its labels and serve its repository, in the order of the fleet.
    pub(crate) fn candidates<'a>(&self, fleet: &'a Fleet) -> impl Iterator<Item = &'a Pool> {
        let matching = fleet.pools_with_github().filter(|(pool, GitHub { url, .. })| {
            pool.matches(&self.job.labels)
                && url.origin() == self.origin
                && url.covers(&self.job.repository, self.enterprise.as_deref())
        });
        matching.map(|(pool, _)| pool)
    }

    pub(crate) fn ended(self) -> EndedJob {
        // Only a job that never started may yet be reopened and wait again.
        let passed_over = Some(self.passed_over).filter(|_| self.job.started_at.is_none());
        EndedJob {
            job: self.job,
            aliases: self.aliases,
            passed_over: passed_over.unwrap_or_default(),
        }
    }

    /// `None` for a job that no webhook pool is counting.
    pub(crate) fn check(&self, fleet: &Fleet) -> Option<JobCheck> {
        Some(JobCheck {
            github: fleet.github_of(fleet.pool(self.pools.first()?)?)?.clone(),
            repository: self.job.repository.clone(),
            github_id: self.job.github_id?,
            id: self.job.id.clone(),
            asked_at: (self.job.state, self.doubt),
        })
    }

    pub(crate) fn merge(&mut self, mut said: Job, now: Time) {
        // A scale set's messages may each give another time, and the wait began with the first.
        said.queued_at = said.queued_at.min(self.job.queued_at);
        self.job.queued_at = said.queued_at;
        said.github_id = said.github_id.or(self.job.github_id);
        let state = said.state;
        if self.job.state == JobState::Unapproved && state != JobState::Unapproved {
            self.approved = Some(now);
        }
        if self.job.state >= JobState::Running || state >= JobState::Running {
            if state > self.job.state {
                (self.job, self.heard, self.doubt) = (said, now, None);
                self.unassigned = None;
            }
        } else if state != self.job.state || self.doubt.is_some() {
            let events = self.doubt.map_or(0, |doubt| doubt.events.wrapping_add(1));
            (self.job.state, self.heard) = (JobState::Unapproved, now);
            self.doubt = Some(Doubt { last_said: state, events });
        }
    }

    /// GitHub ends every job by these limits, so past them its last event must have been lost.
    pub(crate) fn has_expired(&self, now: Time) -> bool {
        let days = match self.job.state {
            JobState::Queued | JobState::Completed | JobState::Unknown => 1,
            JobState::Running => 5,
            JobState::Unapproved => 30,
        };
        now.since(self.heard) > Duration::from_hours(24 * days + 1)
    }
}
