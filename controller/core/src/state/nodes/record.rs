//! The part of a node that is stored. It changes only on transitions, and never on a heartbeat.

use serde::{Deserialize, Serialize};
use tartfleet_model::base::{NodeName, Resources, Time};
use tartfleet_model::fleet::{Fleet, Pool};
use tartfleet_model::node::{Admission, Health, NodeLabels};

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct NodeRecord {
    pub(crate) name: NodeName,
    /// The fingerprint of the key that it joined with.
    pub(crate) key: String,
    pub(crate) health: Health,
    /// When it joined by token; `None` if it proved to be an instance.
    #[serde(default)]
    pub(crate) joined: Option<Time>,
    /// What an operator decided.
    pub(crate) admission: Admission,
    /// Since when the scaler has been draining it; `None` if it is not.
    #[serde(default)]
    pub(crate) leaving: Option<Time>,
    pub(crate) quarantine: Option<Quarantine>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) probation: Option<Probation>,
    pub(crate) capacity: Resources,
    pub(crate) labels: NodeLabels,
}

/// A quarantined node gets no work until it has booted a test VM.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Quarantine {
    pub evidence: String,
    /// When the node is to begin booting test VMs.
    pub test_from: Time,
    /// Whether it has been told to begin.
    pub testing: bool,
    /// Whether it is for failed jobs, and not for failed starts.
    #[serde(default)]
    pub for_jobs: bool,
}

/// A node that was quarantined for failed jobs is on probation until it has passed a few again.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Probation {
    pub quarantines: u32,
    pub passes: u32,
}

impl NodeRecord {
    /// What the operator decided, unless the scaler is draining the node.
    pub(crate) fn admission(&self) -> Admission {
        if self.leaving.is_some() { Admission::Draining } else { self.admission }
    }

    /// Whether it is neither cordoned, draining nor quarantined.
    pub(crate) fn is_open(&self) -> bool {
        self.admission() == Admission::Open && self.quarantine.is_none()
    }

    /// False for a node that has joined and never reported.
    pub(crate) fn has_run(&self) -> bool {
        self.capacity.slots > 0
    }

    /// Whether it could run the pool's VMs, if it were empty and in service.
    pub(crate) fn could_hold(&self, pool: &Pool) -> bool {
        self.capacity.covers(pool.resources()) && pool.selector.selects(&self.labels)
    }

    pub(crate) fn could_use_caches(&self, fleet: &Fleet) -> bool {
        fleet.pools.iter().any(|pool| pool.cache.is_some() && self.could_hold(pool))
    }
}

impl Quarantine {
    pub fn test_since(&self) -> Option<Time> {
        self.testing.then_some(self.test_from)
    }
}
