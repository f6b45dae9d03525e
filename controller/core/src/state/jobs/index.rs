//! What is known of the live jobs without a look at each. A new job gets its runner from this
//! alone.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use foldhash::HashMap;
use tartfleet_model::base::{JobId, PoolName};
use tartfleet_model::job::JobState;

use super::record::{Counting, JobRecord, Unassigned};
use crate::table::Index;

#[derive(Debug, Default)]
pub struct JobIndex {
    /// How many queued jobs are counted by their records, for each list of pools to try.
    pub by_route: BTreeMap<Vec<PoolName>, u32>,
    /// All other queued jobs.
    pub by_pool: BTreeMap<PoolName, JobCounts>,
    /// The jobs that each pool's count at its source should include.
    pub counted: BTreeMap<PoolName, CountedJobs>,
    /// How many jobs have been passed over in any pool.
    pub passed_over: u32,
    /// The job that each alias belongs to.
    pub aliases: HashMap<JobId, JobId>,
    /// The jobs of each workflow run.
    pub by_run: HashMap<u64, BTreeSet<JobId>>,
}

/// A pool's queued jobs that are in no route. Each job is in exactly one of these counts.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct JobCounts {
    /// The jobs that the source has assigned to the pool, but for the unservable ones.
    pub assigned: u32,
    pub unservable: u32,
    pub unservable_by_record: u32,
    pub unassigned: u32,
    pub stranded: u32,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct CountedJobs {
    /// The jobs that the source has assigned to the pool, and has not taken back.
    pub queued: u32,
    pub started: u32,
    /// The jobs that only a listing has shown to be running.
    pub listed: u32,
}

impl JobIndex {
    fn count_for_source(&mut self, record: &JobRecord, change: i32) {
        let pool = match record.unassigned {
            None => record.assigned_pool(),
            Some(_) if record.job.state != JobState::Running => return,
            Some(_) => record.job.pool.as_ref(),
        };
        let Some(pool) = pool else { return };
        let counts = self.counted.entry(pool.clone()).or_default();
        let count = match (record.unassigned, record.job.state) {
            (Some(_), _) => &mut counts.listed,
            (None, JobState::Queued) => &mut counts.queued,
            (None, _) => &mut counts.started,
        };
        *count = count.saturating_add_signed(change);
        if *counts == CountedJobs::default() {
            self.counted.remove(pool);
        }
    }

    fn count(&mut self, record: &JobRecord, change: i32) {
        let add = |count: &mut u32| *count = count.saturating_add_signed(change);
        self.count_for_source(record, change);
        if !record.passed_over.is_empty() {
            add(&mut self.passed_over);
        }
        if record.job.state != JobState::Queued {
            return;
        }
        if record.counting == Counting::ByRecord && !record.is_unservable() {
            let route = record.route();
            add(self.by_route.entry(route.clone()).or_default());
            if self.by_route.get(&route) == Some(&0) {
                self.by_route.remove(&route);
            }
        } else if let Some(pool) = record.assigned_pool().or(record.job.pool.as_ref()) {
            let counts = self.by_pool.entry(pool.clone()).or_default();
            add(match (record.counting, record.unassigned) {
                (Counting::ByRecord, _) => &mut counts.unservable_by_record,
                (_, Some(Unassigned::Waiting)) => &mut counts.unassigned,
                (_, Some(Unassigned::Stranded)) => &mut counts.stranded,
                (_, None) if record.is_unservable() => &mut counts.unservable,
                (_, None) => &mut counts.assigned,
            });
            if *counts == JobCounts::default() {
                self.by_pool.remove(pool);
            }
        }
    }
}

impl Index<JobRecord> for JobIndex {
    fn add(&mut self, record: &Arc<JobRecord>) {
        let id = &record.job.id;
        self.count(record, 1);
        self.by_run.entry(record.job.run_id).or_default().insert(id.clone());
        self.aliases.extend(record.aliases.iter().map(|alias| (alias.clone(), id.clone())));
    }

    fn remove(&mut self, record: &Arc<JobRecord>) {
        self.count(record, -1);
        if let Some(jobs) = self.by_run.get_mut(&record.job.run_id) {
            jobs.remove(&record.job.id);
            if jobs.is_empty() {
                self.by_run.remove(&record.job.run_id);
            }
        }
        for alias in &record.aliases {
            self.aliases.remove(alias);
        }
    }
}
