//! The jobs that have not ended, and a bounded number of jobs that match no pool.
//!
//! `record` is one job, and `index` keeps the counts that demand is read from.

mod index;
mod record;

use std::ops::Deref;

use index::JobIndex;
pub use record::{Counting, Doubt, JobRecord, ROUNDS, Unassigned};
use tartfleet_model::base::{JobId, PoolName, RunnerName, Time, clock::TOLERANCE};
use tartfleet_model::job::{Job, JobState};

use super::clock::not_ahead;
use crate::table::{Changed, Table};

/// Jobs that match no pool are kept in case one is added, but an organisation has many of them.
const MAX_UNMATCHED: usize = 2000;

#[derive(Debug, Default)]
pub struct Jobs {
    table: Table<JobId, JobRecord, JobIndex>,
}

impl Deref for Jobs {
    type Target = Table<JobId, JobRecord, JobIndex>;

    fn deref(&self) -> &Self::Target {
        &self.table
    }
}

impl Jobs {
    pub fn load(&mut self, record: JobRecord) {
        self.table.load(record.job.id.clone(), record);
    }

    pub fn put(&mut self, record: JobRecord) {
        self.table.put(record.job.id.clone(), record);
    }

    pub fn edit(&mut self, id: &JobId, edit: impl FnOnce(&mut JobRecord)) {
        self.table.edit(id, edit);
    }

    pub fn remove(&mut self, id: &JobId) -> Option<JobRecord> {
        self.table.remove(id)
    }

    pub fn iter(&self) -> impl Iterator<Item = &Job> + Clone {
        self.values().map(|record| &record.job)
    }

    /// The records that may be of the same job, as they have its run and its name.
    pub fn namesakes(&self, job: &Job) -> impl Iterator<Item = &JobRecord> {
        let ids = self.index().by_run.get(&job.run_id).into_iter().flatten();
        ids.filter_map(|id| self.get(id)).filter(|record| record.job.is_named_like(job))
    }

    /// The jobs that the source has assigned to a pool, and has not taken back.
    pub fn assigned_to(&self, pool: &PoolName) -> impl Iterator<Item = &JobRecord> {
        self.values().filter(move |record| {
            record.assigned_pool() == Some(pool) && record.unassigned.is_none()
        })
    }

    /// The runners that the source says are running a job.
    pub fn busy_runners(&self) -> impl Iterator<Item = &RunnerName> {
        self.iter()
            .filter(|job| job.state == JobState::Running)
            .filter_map(|job| job.runner.as_ref())
    }

    /// The unmatched jobs to forget. Those that a new pool could still run are kept longest.
    pub fn excess_unmatched(&self) -> Vec<JobId> {
        let unmatched = self.values().filter(|record| record.job.pool.is_none());
        let Some(excess @ 1..) = unmatched.clone().count().checked_sub(MAX_UNMATCHED) else {
            return Vec::new();
        };
        let mut by_worth =
            Vec::from_iter(unmatched.map(|JobRecord { job, heard, .. }| {
                (job.state < JobState::Running, *heard, &job.id)
            }));
        by_worth.sort();
        by_worth.into_iter().take(excess).map(|(.., id)| id.clone()).collect()
    }

    pub fn mend_times(&mut self, now: Time) {
        self.table.edit_all(|record| {
            // The job's own time is the source's, and we cannot have heard of it before then.
            if record.heard + TOLERANCE < record.job.queued_at {
                record.heard = now;
            }
            record.approved.iter_mut().chain([&mut record.heard]).for_each(not_ahead(now));
        });
    }

    pub fn take_changed(&mut self) -> Changed<JobId, JobRecord> {
        self.table.take_changed()
    }
}
