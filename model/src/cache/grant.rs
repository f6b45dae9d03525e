//! What the controller lets one job do with a cache, and what came of it.

use serde::{Deserialize, Serialize};

use super::Generation;
use crate::base::{ByteSize, CacheId, RunnerName};

/// How far a job is trusted with its repository's cache, going by the CI service's word alone.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Trust {
    /// It gets nothing, as a cache can hold private code.
    None,
    /// It gets a clone, which is deleted afterwards.
    Read,
    /// Its clone may be promoted.
    Write,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct CacheGrant {
    /// The run that the CI service says the runner's job is of. The node gives the guest nothing
    /// until the guest names the same run, as a runner can be given another job when its first is
    /// cancelled.
    pub run_id: u64,
    pub trust: Trust,
    /// `None` with [`Trust::None`].
    pub cache: Option<CacheId>,
    /// The most that a promoted clone may hold.
    pub size: ByteSize,
    /// The reason for the trust, to follow "because", as in "it is a pull request from a fork".
    pub why: String,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct CacheOrder {
    pub runner: RunnerName,
    /// It can be replaced by another. A clone is promoted only under the grant that it was made for.
    pub grant: CacheGrant,
    /// Whether the CI service says that the job succeeded. `None` until it has said.
    pub passed: Option<bool>,
}

/// What a node did for one job. Every job of a pool with a cache has one, even if it got no clone.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct CloneReport {
    pub runner: RunnerName,
    /// The master that was cloned. `None` if the job got an empty image, or none.
    pub cloned: Option<Generation>,
    /// Whether the guest has attached a clone of a master.
    pub is_warm: bool,
    /// For a cold job, the reason, to follow "because". For a warm job, the master's size and age.
    pub detail: String,
    /// `None` until the clone has been promoted or deleted.
    pub fate: Option<CloneFate>,
    /// Why a writer's clone was not promoted, to follow "because". Otherwise it is empty.
    pub fate_detail: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum CloneFate {
    Promoted,
    /// It was deleted, or there never was one.
    Discarded,
    /// A writer left more than the cache's size in it. The node has deleted the master too.
    Outgrown,
    /// A writer could not attach it. The node has deleted the master too.
    Damaged,
}

/// What a runner's record keeps of its cache.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct CacheUse {
    /// `None` until the CI service has said which job the runner took, and who started that.
    pub grant: Option<CacheGrant>,
    /// `None` until the node has said whether the job is warm.
    pub report: Option<CloneReport>,
    /// Whether the job went on before it had a grant.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_late: bool,
}
