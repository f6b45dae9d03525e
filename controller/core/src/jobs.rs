//! Jobs: one record each, which ends up the same whatever the order of its events.

use std::time::Duration;

use serde::{Deserialize, Serialize};
use tartfleet_model::{
    Demand, Fleet, GitHub, GitHubJobId, Job, JobEvent, JobId, JobState, PoolName, Runner, Time,
};

use crate::Cluster;

/// Jobs that match no pool are kept, in case one is added, but an organisation has many.
const MAX_UNMATCHED: usize = 2000;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct JobRecord {
    pub(crate) job: Job,
    /// Where it was heard of. Only webhook records are counted as demand.
    pub(crate) demand: Demand,
    origin: String,
    enterprise: Option<String>,
    /// The webhook pools that can run it, in the order of the fleet.
    pub(crate) pools: Vec<PoolName>,
    /// When it was last seen to change.
    pub(crate) heard: Time,
    /// `None` unless its events contradict each other.
    doubt: Option<Doubt>,
}

/// A job behind an approval sends `queued` both before and after `waiting`, in any order, so only
/// GitHub can say which is true. The job counts as unapproved until it has been asked.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
struct Doubt {
    /// What the newest event said, which stands while GitHub cannot be asked.
    last_said: JobState,
    /// Tells whether an event came while GitHub was being asked.
    events: u32,
}

/// A question for GitHub: what state is this job in?
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct JobCheck {
    pub github: GitHub,
    pub repository: String,
    pub github_id: GitHubJobId,
    id: JobId,
    /// The record as it was, so that an answer which an event has overtaken can be told.
    asked_at: (JobState, Option<Doubt>),
}

#[derive(Clone, Debug, PartialEq, Eq)]
#[expect(clippy::large_enum_variant, reason = "it is passed once, and never kept")]
pub enum JobAnswer {
    Is(Job),
    /// Its run has been deleted.
    Gone,
    Unknown,
}

impl JobRecord {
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

    fn merge(&mut self, mut said: Job, now: Time) {
        // A scale set's messages may each give another time, and the wait began with the first.
        said.queued_at = said.queued_at.min(self.job.queued_at);
        self.job.queued_at = said.queued_at;
        let state = said.state;
        if self.job.state >= JobState::Running || state >= JobState::Running {
            if state > self.job.state {
                (self.job, self.heard, self.doubt) = (said, now, None);
            }
        } else if state != self.job.state || self.doubt.is_some() {
            let events = self.doubt.map_or(0, |doubt| doubt.events.wrapping_add(1));
            (self.job.state, self.heard) = (JobState::Unapproved, now);
            self.doubt = Some(Doubt { last_said: state, events });
        }
    }

    fn matching(&self, fleet: &Fleet) -> Vec<PoolName> {
        let matching: Vec<_> = (fleet.pools_with_github())
            .filter(|(pool, GitHub { url, .. })| {
                pool.matches(&self.job.labels)
                    && url.origin() == self.origin
                    && url.covers(&self.job.repository, self.enterprise.as_deref())
            })
            .collect();
        // A scale set hears of the job by itself, and it must not be counted twice.
        if matching.iter().any(|(pool, _)| pool.demand == Demand::ScaleSet) {
            return Vec::new();
        }
        matching.into_iter().map(|(pool, _)| pool.name.clone()).collect()
    }

    /// GitHub ends every job by these limits, so past them its last event must have been lost.
    fn has_expired(&self, now: Time) -> bool {
        let days = match self.job.state {
            JobState::Queued | JobState::Completed | JobState::Unknown => 1,
            JobState::Running => 5,
            JobState::Unapproved => 30,
        };
        now.since(self.heard) > Duration::from_hours(24 * days + 1)
    }
}

impl Cluster {
    /// A webhook.
    pub fn job_event(&mut self, event: JobEvent, now: Time) {
        self.record_job(event, Demand::Webhook, now);
    }

    pub(crate) fn record_job(&mut self, event: JobEvent, demand: Demand, now: Time) {
        let JobEvent { mut job, origin, enterprise } = event;
        if self.history.job(&job.id).is_some() {
            return;
        }
        job.runner.take_if(|runner| !self.id.owns(runner));
        let record = match self.jobs.get(&job.id).cloned() {
            None => JobRecord {
                job,
                demand,
                origin,
                enterprise,
                pools: vec![],
                heard: now,
                doubt: None,
            },
            Some(mut record) => {
                record.enterprise = record.enterprise.or(enterprise);
                record.merge(job, now);
                record
            }
        };
        self.credit_runner(&record, now);
        self.file_job(record);
    }

    /// Notes on a runner the job that it really took.
    fn credit_runner(&mut self, JobRecord { job, demand, .. }: &JobRecord, now: Time) {
        let Some(name) = &job.runner else { return };
        // A scale set's jobs raise webhooks too, which are out of step with its count.
        let pool = self.runner(name).and_then(|runner| self.fleet.pool(&runner.pool));
        if *demand == Demand::Webhook && pool.is_some_and(|pool| pool.demand == Demand::ScaleSet) {
            return;
        }
        let completed = job.state == JobState::Completed;
        let credit = |runner: &mut Runner| {
            runner.job = Some(job.id.clone());
            if completed {
                runner.timeline.job_ended.get_or_insert(now);
            }
        };
        self.mark_busy(name, now);
        if let Some(runner) =
            self.runner(name).filter(|it| completed && it.timeline.job_ended.is_none())
        {
            self.count_job_result(&runner.clone(), job.conclusion.as_deref());
        }
        self.edit_runner(name, credit);
        if let Some(past) = self.history.runner(name) {
            let mut credited = past.clone();
            credit(&mut credited);
            if credited != *past {
                self.history.take_runner(name);
                self.history.push_runner(credited);
            }
        }
        for memory in self.pools.values_mut() {
            memory.unconfirmed.remove(name);
            if completed {
                memory.leaving.remove(name);
            }
        }
    }

    /// Matches a job to its pools, and puts it with the live jobs or in the history.
    fn file_job(&mut self, mut record: JobRecord) {
        if record.demand == Demand::Webhook {
            record.pools = record.matching(&self.fleet);
            let runner = record.job.runner.as_ref().and_then(|name| self.runner(name));
            let ran_in = runner.map(|runner| &runner.pool);
            record.job.pool = record.pools.first().map(|first| ran_in.unwrap_or(first).clone());
        }
        let id = record.job.id.clone();
        if record.job.state == JobState::Completed && record.job.pool.is_some() {
            self.drop_job(&id);
            self.history.push_job(record.job);
        } else {
            self.jobs.put(id, record);
        }
    }

    fn drop_job(&mut self, id: &JobId) -> Option<JobRecord> {
        self.job_checks.forget(id);
        self.jobs.remove(id)
    }

    /// Matches every live job again, for a changed fleet.
    pub(crate) fn match_jobs(&mut self) {
        for record in self.jobs.values().cloned().collect::<Vec<_>>() {
            self.file_job(record);
        }
    }

    pub(crate) fn expire_jobs(&mut self, now: Time) {
        for id in self.jobs.keys_where(|record| record.has_expired(now)) {
            if let Some(JobRecord { job, .. }) = self.drop_job(&id)
                && job.pool.is_some()
            {
                self.history.push_job(Job { state: JobState::Completed, ..job });
            }
        }

        let unmatched = self.jobs.values().filter(|record| record.job.pool.is_none());
        if let Some(excess @ 1..) = unmatched.clone().count().checked_sub(MAX_UNMATCHED) {
            // Those that a new pool could still run are kept longest.
            let mut by_worth: Vec<_> = unmatched
                .map(|it| (it.job.state < JobState::Running, it.heard, it.job.id.clone()))
                .collect();
            by_worth.sort();
            for (.., id) in by_worth.into_iter().take(excess) {
                self.drop_job(&id);
            }
        }
    }

    pub(crate) fn due_job_checks(&mut self, now: Time) -> Vec<JobCheck> {
        let doubtful = self.jobs.values().filter(|record| record.doubt.is_some());
        let checks = doubtful.filter_map(|record| record.check(&self.fleet));
        checks.filter(|check| self.job_checks.start(&check.id, now)).collect()
    }

    pub fn job_checked(&mut self, check: &JobCheck, answer: JobAnswer, now: Time) {
        match answer {
            JobAnswer::Unknown => self.job_checks.failed(&check.id, now),
            JobAnswer::Is(_) | JobAnswer::Gone => self.job_checks.forget(&check.id),
        }
        let Some(mut record) = self.jobs.get(&check.id).cloned() else { return };
        match answer {
            JobAnswer::Is(job) if job.state >= JobState::Running => record.merge(job, now),
            JobAnswer::Gone => {
                record.merge(Job { state: JobState::Completed, ..record.job.clone() }, now)
            }
            _ if record.job.state >= JobState::Running => {}
            _ if (record.job.state, record.doubt) != check.asked_at => {}
            JobAnswer::Is(job) => (record.job.state, record.doubt) = (job.state, None),
            JobAnswer::Unknown => {
                record.job.state = record.doubt.map_or(record.job.state, |it| it.last_said)
            }
        }
        self.credit_runner(&record, now);
        self.file_job(record);
    }
}
