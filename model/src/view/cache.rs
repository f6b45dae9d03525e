//! A row of `tartfleet get caches`, and what a job's explanation says of its cache.

use std::time::Duration;

use serde::Serialize;

use crate::base::{ByteSize, CacheId, PoolName, Time};

#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct CacheView {
    pub id: CacheId,
    pub pool: PoolName,
    /// As `owner/name`, when a job last used the cache.
    pub repository: String,
    /// The size of the newest master, and when it was written. Both are `None` if there is none.
    #[serde(rename = "size_bytes")]
    pub size: Option<ByteSize>,
    pub written: Option<Time>,
    #[serde(rename = "limit_bytes")]
    pub limit: ByteSize,
    /// How many nodes have a master, and how much those take together.
    pub nodes: u32,
    #[serde(rename = "bytes_on_nodes")]
    pub on_nodes: ByteSize,
    /// The size of the bucket's master. `None` if it has none.
    #[serde(rename = "bytes_in_bucket")]
    pub in_bucket: Option<ByteSize>,
    /// The jobs of the last seven days that could read the cache, by whether they found it warm.
    pub warm_jobs: u32,
    pub cold_jobs: u32,
    pub last_used: Time,
}

impl CacheView {
    /// From 0 to 1. `None` until a job has been counted.
    pub fn hit_rate(&self) -> Option<f64> {
        let jobs = f64::from(self.warm_jobs) + f64::from(self.cold_jobs);
        (jobs > 0.0).then(|| f64::from(self.warm_jobs) / jobs)
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct CacheExplanation {
    /// `None` until the job's node has said.
    pub is_warm: Option<bool>,
    /// Whole sentences that say which the job got and why, and whether its writes were kept.
    pub summary: String,
    /// How long the passing jobs of the same repository, pool and name have taken. Each is `None` if
    /// the history has no such job.
    pub warm: Option<UsualLength>,
    pub cold: Option<UsualLength>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
pub struct UsualLength {
    #[serde(with = "crate::base::as_text")]
    pub median: Duration,
    pub jobs: u32,
}
