//! The part of a node that is stored. It changes only on transitions, and never on a heartbeat.

use std::collections::BTreeMap;

use std::time::Duration;

use serde::{Deserialize, Serialize};
use tartfleet_model::base::{NodeLabel, NodeName, Resources, Time};
use tartfleet_model::fleet::{Fleet, Pool};
use tartfleet_model::node::{Admission, Health, NodeLabels, Reboot};
use tartfleet_model::operations::Cordon;

use super::turn::{Mark, Turn};
use crate::state::clock::not_ahead;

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
    /// Who decided that and why, unless the node is open.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) cordon: Option<Cordon>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) turn: Option<Turn>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub(crate) marks: Vec<Mark>,
    /// Since when the scaler has been draining it; `None` if it is not.
    #[serde(default)]
    pub(crate) leaving: Option<Time>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) reboot: Option<Box<Reboot>>,
    #[serde(default, skip_serializing_if = "OwnReboots::is_empty")]
    pub(crate) own_reboots: OwnReboots,
    pub(crate) quarantine: Option<Quarantine>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) probation: Option<Probation>,
    pub(crate) capacity: Resources,
    /// The labels in force, wherever each came from.
    pub(crate) labels: NodeLabels,
    #[serde(default, skip_serializing_if = "SetLabels::is_empty")]
    pub(crate) set_labels: SetLabels,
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

/// What limits the reboots that a node asks for itself.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct OwnReboots {
    /// When the latest were granted.
    pub(super) granted: Vec<Time>,
    pub(super) called_off: Option<Time>,
}

impl OwnReboots {
    fn is_empty(&self) -> bool {
        *self == Self::default()
    }

    /// Those that were granted within the last day.
    pub(super) fn recent(&self, now: Time) -> impl Iterator<Item = Time> {
        self.granted.iter().copied().filter(move |at| now.since(*at) < Duration::from_hours(24))
    }
}

impl NodeRecord {
    /// What the operator decided, unless the scaler, maintenance or a reboot is draining the node.
    pub(crate) fn admission(&self) -> Admission {
        if self.leaving.is_some() || self.turn.is_some() || self.is_rebooting() {
            Admission::Draining
        } else {
            self.admission
        }
    }

    /// Whether it is neither cordoned, draining nor quarantined.
    pub(crate) fn is_open(&self) -> bool {
        self.admission() == Admission::Open && self.quarantine.is_none()
    }

    /// Since when it is to boot test VMs, for its quarantine or else for its maintenance.
    pub(crate) fn test_since(&self) -> Option<Time> {
        let for_quarantine = self.quarantine.as_ref().and_then(Quarantine::test_since);
        for_quarantine.or_else(|| self.turn.as_ref()?.test_since)
    }

    /// Whether a reboot keeps it out of service.
    pub(crate) fn is_rebooting(&self) -> bool {
        self.reboot.as_deref().is_some_and(Reboot::is_under_way)
    }

    /// Whether a reboot explains its silence, or checks that have yet to pass.
    pub(crate) fn is_excused(&self) -> bool {
        self.reboot.as_deref().is_some_and(Reboot::excuses_absence)
    }

    /// Whether only a reboot that is going well keeps it out of service.
    pub(crate) fn is_expected_back(&self) -> bool {
        self.admission == Admission::Open
            && self.leaving.is_none()
            && self.reboot.as_ref().is_some_and(|reboot| reboot.is_under_way() && !reboot.is_late)
    }

    pub(super) fn mend_reboot_times(&mut self, now: Time) {
        let OwnReboots { granted, called_off } = &mut self.own_reboots;
        let times =
            self.reboot.iter_mut().flat_map(|reboot| [&mut reboot.asked, &mut reboot.since]);
        times.chain(granted).chain(called_off).for_each(not_ahead(now));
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

/// The labels that people have set on a node.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct SetLabels {
    /// `None` marks a label that was removed, so that an older backup does not bring it back.
    pub(super) values: BTreeMap<NodeLabel, Option<NodeLabel>>,
    /// What the node reports for those keys, for when one is removed while the node is silent.
    pub(super) hidden: NodeLabels,
}

impl SetLabels {
    pub fn is_empty(&self) -> bool {
        self.values.is_empty()
    }

    pub fn has(&self, key: &NodeLabel) -> bool {
        self.values.get(key).is_some_and(Option::is_some)
    }

    pub fn labels(&self) -> NodeLabels {
        self.values.iter().filter_map(|(key, value)| Some((key.clone(), value.clone()?))).collect()
    }
}
