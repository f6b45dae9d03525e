//! Build caches. A *cache* belongs to one pool and one repository. A node keeps a disk image of it,
//! the *master*, and gives each job a private copy-on-write *clone* of that. The clone of a passing
//! job of the default branch is *promoted*: it becomes the next master.
//!
//! - `settings`: the `cache` and `cache_bucket` blocks of `fleet.yaml`.
//! - `path`: the folders of a guest that can be cached.
//! - `grant`: what the controller lets one job do, and what came of it.
//! - `master`: masters and their generations.
//! - `transfer`: copying a master to and from the bucket.
//!
//! This file has what a node and the controller tell each other.

mod grant;
mod master;
mod path;
mod settings;
mod transfer;

pub use grant::{CacheGrant, CacheOrder, CacheUse, CloneFate, CloneReport, Trust};
pub use master::{Generation, Master};
pub use path::CachePath;
use serde::{Deserialize, Serialize};
pub use settings::{CacheBucket, CacheSettings};
pub use transfer::{Transfer, TransferId, TransferOutcome, TransferReport};

use std::time::Duration;

use crate::base::{ByteSize, CacheId};

/// A master that no job has used for this long is deleted.
pub const LONGEST_IDLE: Duration = Duration::from_hours(7 * 24);

/// A node keeps no more masters than this, which bounds the size of its status.
pub const MASTERS_PER_NODE: usize = 200;

/// A node waits this long after a VM has gone to hear whether its job passed.
pub const VERDICT_TIMEOUT: Duration = Duration::from_mins(10);

/// The part of an assignment that is about caches.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct CacheAssignment {
    /// Whether a pool with a cache could run on the node, so that it should prepare its volume.
    pub is_wanted: bool,
    /// There is one for each of the node's runners that has a grant. It stays after the runner has
    /// ended, for as long as the node reports a clone whose fate the controller has not recorded.
    pub orders: Vec<CacheOrder>,
    /// The masters to delete now. The node also evicts masters by itself, to make room for a job.
    pub evict: Vec<CacheId>,
    /// The node does one transfer at a time, after `evict`. It cancels one that is no longer here.
    pub transfer: Option<Transfer>,
}

/// The part of a node's status that is about caches.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct CacheStatus {
    /// Why the node can keep no caches, and the cure. `None` if it can, or has not been asked to.
    pub unavailable: Option<String>,
    /// How much its masters may take in all, which leaves room for two jobs to write.
    pub room: ByteSize,
    pub masters: Vec<Master>,
    /// A clone is listed until it has a fate and its order has left the assignment.
    pub clones: Vec<CloneReport>,
    /// How the assignment's transfer ended. `None` while it is under way.
    pub transfer: Option<TransferReport>,
}

impl CacheStatus {
    pub fn master(&self, cache: &CacheId) -> Option<&Master> {
        self.masters.iter().find(|master| master.cache == *cache)
    }
}
