//! The table of jobs: taking in news of each, matching it to pools, and ending it.

use std::time::Duration;

use tartfleet_model::{Demand, Job, JobEvent, JobId, JobState, PoolName, Time};

use crate::{Cluster, JobAnswer, JobCheck, history::EndedJob, job_record::JobRecord};

/// Jobs that match no pool are kept, in case one is added, but an organisation has many.
const MAX_UNMATCHED: usize = 2000;
const LONGEST_RETRY: Duration = Duration::from_mins(2);

impl Cluster {
    /// A webhook.
    pub fn job_event(&mut self, event: JobEvent, now: Time) {
        self.record_job(event, Demand::Webhook, now);
    }

    pub(crate) fn record_job(&mut self, mut event: JobEvent, demand: Demand, now: Time) {
        event.job.runner.take_if(|runner| !self.id.owns(runner));
        let said = event.job.clone();
        // An end that GitHub reported is final. One that we inferred gives way to any later news.
        let is_stale = |past: &Job| {
            past.state == JobState::Completed
                || (past.started_at.is_some() && said.state < JobState::Running)
        };
        if self.history.job(&said.id).is_some_and(is_stale) {
            return;
        }
        let mut record = match (self.jobs.get(&said.id).cloned(), self.history.take_job(&said.id)) {
            (Some(mut record), _) => {
                record.enterprise = record.enterprise.or(event.enterprise);
                record.merge(said, now);
                record
            }
            (None, Some(EndedJob { job, aliases, passed_over })) => {
                event.job.queued_at = said.queued_at.min(job.queued_at);
                JobRecord { aliases, passed_over, ..JobRecord::new(event, demand, now) }
            }
            (None, None) => JobRecord::new(event, demand, now),
        };
        self.credit_runner(&mut record, now);
        self.file_job(record);
    }

    /// Matches a job to its pools, and puts it with the live jobs or in the history.
    pub(crate) fn file_job(&mut self, mut record: JobRecord) {
        if record.demand == Demand::Webhook {
            record.pools = self.webhook_pools_for(&record);
            let runner = record.job.runner.as_ref().and_then(|name| self.runner(name));
            let ran_in = runner.map(|runner| runner.pool.clone());
            record.job.pool =
                record.route().into_iter().next().map(|first| ran_in.unwrap_or(first));
        }
        let id = record.job.id.clone();
        if record.job.state >= JobState::Completed && record.job.pool.is_some() {
            self.drop_job(&id);
            self.history.push_job(record.ended());
        } else {
            self.jobs.put(id, record);
        }
    }

    fn webhook_pools_for(&self, record: &JobRecord) -> Vec<PoolName> {
        let (sets, mut pools): (Vec<_>, Vec<_>) =
            record.candidates(&self.fleet).partition(|pool| pool.demand == Demand::ScaleSet);
        // A scale set hears of the job by itself, and it must not be counted twice.
        if sets.iter().any(|it| self.set_in_use(&it.name).is_none_or(|set| !set.is_yielding)) {
            return Vec::new();
        }
        if pools.len() > 1
            && let Some(shunned) = self.shunned.get(&record.job.repository.to_lowercase())
        {
            pools.sort_by_key(|pool| shunned.contains(&pool.name));
        }
        pools.into_iter().map(|pool| pool.name.clone()).collect()
    }

    /// Stops counting a job that GitHub has not said to have ended.
    pub(crate) fn lose_sight_of(&mut self, id: &JobId, now: Time) {
        let Some(mut record) = self.drop_job(id).filter(|it| it.job.pool.is_some()) else { return };
        record.job.state = JobState::Unknown;
        if record.demand == Demand::ScaleSet && record.unassigned.is_none() {
            self.doubt_job(&record.job, now);
        }
        self.history.push_job(record.ended());
    }

    pub(crate) fn drop_job(&mut self, id: &JobId) -> Option<JobRecord> {
        self.job_checks.forget(id);
        self.jobs.remove(id)
    }

    /// By its own id, or by that of any of its assignments.
    pub fn find_job(&self, id: &JobId) -> Option<&Job> {
        let id = self.jobs.index().aliases.get(id).unwrap_or(id);
        self.jobs.get(id).map(|record| &record.job).or_else(|| self.history.job(id))
    }

    pub(crate) fn aliases_of(&self, id: &JobId) -> &[JobId] {
        let live = self.jobs.get(id).map(|record| &record.aliases);
        live.or_else(|| Some(&self.history.ended_job(id)?.aliases)).map_or(&[], Vec::as_slice)
    }

    /// Matches every live job again, for a changed fleet.
    pub(crate) fn match_jobs(&mut self) {
        for record in self.jobs.values().cloned().collect::<Vec<_>>() {
            self.file_job(record);
        }
    }

    pub(crate) fn expire_jobs(&mut self, now: Time) {
        for id in self.jobs.keys_where(|record| self.is_sure_of_time() && record.has_expired(now)) {
            self.lose_sight_of(&id, now);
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
            JobAnswer::Unknown => self.job_checks.failed(&check.id, LONGEST_RETRY, now),
            JobAnswer::Is(_) | JobAnswer::Gone => self.job_checks.forget(&check.id),
        }
        let Some(mut record) = self.jobs.get(&check.id).cloned() else { return };
        match answer {
            JobAnswer::Is(job) if job.state >= JobState::Running => record.merge(job, now),
            JobAnswer::Gone if (record.job.state, record.doubt) == check.asked_at => {
                return self.lose_sight_of(&check.id, now);
            }
            JobAnswer::Gone => {}
            _ if record.job.state >= JobState::Running => {}
            _ if (record.job.state, record.doubt) != check.asked_at => {}
            JobAnswer::Is(job) => {
                if record.job.state != job.state && record.doubt.is_none() {
                    record.approved = Some(now);
                }
                (record.job.state, record.doubt) = (job.state, None);
            }
            JobAnswer::Unknown => {
                record.job.state = record.doubt.map_or(record.job.state, |it| it.last_said)
            }
        }
        self.credit_runner(&mut record, now);
        self.file_job(record);
    }
}
