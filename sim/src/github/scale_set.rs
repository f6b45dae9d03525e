//! Scale sets and runner groups, as the records show them.

use std::fmt;

use serde::{Deserialize, Serialize};

use super::{Fate, JobId, Scope};

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct ScaleSetId(pub u64);

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct GroupId(pub u64);

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct ScaleSet {
    pub id: ScaleSetId,
    pub scope: Scope,
    pub name: String,
    pub group: GroupId,
    pub labels: Vec<String>,
    pub disable_update: bool,
    /// `None` while it has no session.
    pub session_owner: Option<String>,
    pub sessions_opened: u32,
    /// What its polls have advertised, noted each time that it changed.
    pub capacities: Vec<u32>,
}

/// Whose jobs a runner group takes. By default, those of every private repository.
#[derive(Debug, Clone, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct GroupAccess {
    /// As `acme/app`. `None` means all.
    pub repositories: Option<Vec<String>>,
    pub allows_public: bool,
    /// As `acme/app/.github/workflows/ci.yml@refs/heads/main`. `None` means all.
    pub workflows: Option<Vec<String>>,
}

/// News of a job for a scale set's queue.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct JobItem {
    pub scale_set: ScaleSetId,
    pub job: JobId,
    pub kind: ItemKind,
    pub fate: Fate,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum ItemKind {
    JobAvailable,
    JobAssigned,
    JobStarted,
    JobCompleted,
}

impl GroupId {
    /// Every scope has it.
    pub const DEFAULT: Self = Self(1);
}

impl ScaleSet {
    /// The most jobs that it may be assigned, which is none until it has been polled.
    pub fn capacity(&self) -> u32 {
        self.capacities.last().copied().unwrap_or(0)
    }
}

impl fmt::Display for ScaleSetId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}
