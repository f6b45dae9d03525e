//! Where a job's record is kept: with the live jobs, or in the history.

use tartfleet_model::base::{JobId, Time};
use tartfleet_model::job::JobState;

use crate::{
    cluster::Cluster,
    state::jobs::{Counting, JobRecord},
};

impl Cluster {
    /// Matches a job to its pools, and puts it with the live jobs or in the history.
    pub(super) fn file_job(&mut self, mut record: JobRecord) {
        if record.counting == Counting::ByRecord {
            record.pools = self.sources.pools_for(&record, &self.fleet);
            let runner = record.job.runner.as_ref().and_then(|name| self.runner(name));
            let ran_in = runner.map(|runner| runner.pool.clone());
            record.job.pool =
                record.route().into_iter().next().map(|first| ran_in.unwrap_or(first));
        }
        if record.job.state >= JobState::Completed && record.job.pool.is_some() {
            self.drop_job(&record.job.id);
            self.history.push_job(record.ended());
        } else {
            self.jobs.put(record);
        }
    }

    /// Changes the live records that `which` picks, and files each of them again.
    pub(super) fn refile_jobs(
        &mut self,
        which: impl Fn(&JobRecord) -> bool,
        edit: impl Fn(&mut JobRecord),
    ) {
        for mut record in Vec::from_iter(self.jobs.values().filter(|record| which(record)).cloned())
        {
            edit(&mut record);
            self.file_job(record);
        }
    }

    /// Matches every live job to its pools again.
    pub(super) fn match_jobs(&mut self) {
        self.refile_jobs(|_| true, |_| {});
    }

    /// Stops counting a job that its source has not said to have ended. Later news reopens it.
    pub(super) fn lose_sight_of(&mut self, id: &JobId, now: Time) {
        let Some(mut record) = self.drop_job(id).filter(|record| record.job.pool.is_some()) else {
            return;
        };
        record.job.state = JobState::Unknown;
        if record.counting == Counting::BySource && record.unassigned.is_none() {
            self.sources.doubt_job(&record.job, now);
        }
        self.history.push_job(record.ended());
    }

    pub(super) fn drop_job(&mut self, id: &JobId) -> Option<JobRecord> {
        self.sources.forget_job(id);
        self.jobs.remove(id)
    }

    pub(super) fn expire_jobs(&mut self, now: Time) {
        for id in
            self.jobs.keys_where(|record| self.clock.is_confirmed() && record.has_expired(now))
        {
            self.lose_sight_of(&id, now);
        }
        for id in self.jobs.excess_unmatched() {
            self.drop_job(&id);
        }
    }
}
