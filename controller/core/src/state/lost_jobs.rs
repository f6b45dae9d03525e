//! The jobs that died with their Mac or their VM, and are to be run again.
//!
//! What became of each is stored with the job in the history. This is only an index of those.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};
use tartfleet_model::base::{JobId, PoolName, Time};

/// How far the retry of a lost job has come.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Retry {
    /// It waits for its run to end, or for the source to agree.
    Due {
        since: Time,
    },
    Done,
    /// It is not run again, for this reason.
    Declined(String),
}

#[derive(Debug, Default)]
pub struct LostJobs {
    due: BTreeSet<JobId>,
    /// Why the source would not run a pool's jobs again.
    refusals: BTreeMap<PoolName, String>,
}

impl LostJobs {
    pub fn due(&self) -> &BTreeSet<JobId> {
        &self.due
    }

    pub fn set_due(&mut self, id: &JobId, is_due: bool) {
        match is_due {
            true => self.due.insert(id.clone()),
            false => self.due.remove(id),
        };
    }

    pub fn refusal(&self, pool: &PoolName) -> Option<&String> {
        self.refusals.get(pool)
    }

    pub fn set_refusal(&mut self, pool: &PoolName, refusal: Option<String>) {
        match refusal {
            Some(refusal) => self.refusals.insert(pool.clone(), refusal),
            None => self.refusals.remove(pool),
        };
    }
}
