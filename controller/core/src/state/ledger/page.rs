//! Consecutive jobs of the ledger, as one record.

use std::{collections::HashMap, time::Duration};

use serde::{Deserialize, Serialize};
use tartfleet_model::base::{PoolName, RunnerName, Time};
use tartfleet_model::job::{LedgerJob, PastJob};

/// A page takes no more jobs than this, unless it is made by merging.
const SMALL_PAGE_JOBS: usize = 16;
/// The longest `owner/name` that GitHub allows.
const MAX_REPOSITORY_BYTES: usize = 140;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Page {
    /// The number of its first job.
    pub(crate) first: u64,
    /// Whether it was made of smaller ones, and so never changes.
    pub(super) merged: bool,
    /// In Unix seconds.
    epoch: i64,
    /// The pairs of a pool and a repository that the rows refer to.
    sources: Vec<(PoolName, String)>,
    rows: Vec<Row>,
    /// Runners that were written off. One may come back and end again, with its job already here.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub(super) lost: Vec<RunnerName>,
}

/// One job: its index in `sources`, the seconds from `epoch` to its queueing, its length in
/// seconds, and its wait in milliseconds.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
struct Row(u16, i64, u32, Option<u32>);

#[derive(PartialEq, Eq, Hash)]
pub struct Entry<'a> {
    pub pool: &'a PoolName,
    pub repository: &'a str,
    pub queued_s: i64,
    pub length_s: u32,
    pub wait_ms: Option<u32>,
}

impl Entry<'_> {
    pub fn job(&self) -> PastJob {
        PastJob {
            pool: self.pool.clone(),
            queued: Time::from_unix_millis(self.queued_s.saturating_mul(1000)),
            length: Duration::from_secs(self.length_s.into()),
            wait: self.wait_ms.map(|ms| Duration::from_millis(ms.into())),
        }
    }
}

/// `None` for what cannot be a repository's name.
pub fn kept(repository: &str) -> Option<&str> {
    (1..=MAX_REPOSITORY_BYTES).contains(&repository.len()).then_some(repository)
}

pub fn whole_seconds(length: Duration) -> u32 {
    length.as_secs_f64().round() as u32
}

impl Page {
    pub(super) fn starting_at(first: u64) -> Self {
        Self { first, ..Self::default() }
    }

    pub(super) fn merge<'a>(first: u64, pages: impl Iterator<Item = &'a Self>) -> Self {
        let mut merged = Self { merged: true, ..Self::starting_at(first) };
        let mut places = HashMap::new();
        for page in pages {
            for entry in page.entries() {
                let source = *places.entry((entry.pool, entry.repository)).or_insert_with(|| {
                    merged.sources.push((entry.pool.clone(), entry.repository.into()));
                    merged.sources.len() - 1
                });
                merged.push_row(source, entry.queued_s, entry.length_s, entry.wait_ms);
            }
            merged.lost.extend(page.lost.iter().cloned());
        }
        merged
    }

    pub(super) fn push(&mut self, LedgerJob { job, repository }: LedgerJob) {
        let source = (job.pool, kept(&repository).unwrap_or("").into());
        let source = self.sources.iter().position(|known| *known == source).unwrap_or_else(|| {
            self.sources.push(source);
            self.sources.len() - 1
        });
        let wait_ms = job.wait.map(|wait| wait.as_millis().try_into().unwrap_or(u32::MAX));
        let queued_s = job.queued.unix_millis().div_euclid(1000);
        self.push_row(source, queued_s, whole_seconds(job.length), wait_ms);
    }

    fn push_row(&mut self, source: usize, queued_s: i64, length_s: u32, wait_ms: Option<u32>) {
        if self.rows.is_empty() {
            self.epoch = queued_s;
        }
        self.rows.push(Row(source as u16, queued_s.saturating_sub(self.epoch), length_s, wait_ms));
    }

    pub(super) fn entries(&self) -> impl Iterator<Item = Entry<'_>> {
        self.rows.iter().filter_map(|&Row(source, offset, length_s, wait_ms)| {
            let (pool, repository) = self.sources.get(usize::from(source))?;
            let queued_s = self.epoch.saturating_add(offset);
            Some(Entry { pool, repository, queued_s, length_s, wait_ms })
        })
    }

    /// The order in which pages are dropped: imported jobs before the fleet's own, and then by age.
    pub(super) fn worth(&self) -> (bool, i64) {
        let newest = self.rows.iter().map(|row| row.1).max().unwrap_or_default();
        (self.has_own_jobs(), self.epoch.saturating_add(newest))
    }

    /// Only a job that ran here has a wait.
    pub(super) fn has_own_jobs(&self) -> bool {
        self.rows.iter().any(|row| row.3.is_some())
    }

    /// The number after that of its last job.
    pub(crate) fn end(&self) -> u64 {
        self.first.saturating_add(self.rows.len() as u64)
    }

    pub(super) fn is_open(&self) -> bool {
        !self.merged && self.rows.len() < SMALL_PAGE_JOBS
    }
}
