//! A node group as it is stored: its settings, and what has lately happened to it.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::{Evidence, Host, Mishap, Timings};
use crate::base::{Comparison, Money, Resources, Time};
use crate::fleet::NodeGroup;
use crate::rollout::{PauseState, RolloutCounts, Stage};
use crate::runner::RunnerSpec;

/// The longest scrub time that AWS documents for Apple silicon.
const LONGEST_SCRUB: Duration = Duration::from_mins(270);
/// After so many root volume swaps in a row have failed, instances are terminated instead.
const FAILED_SWAPS: u32 = 2;
/// This many failed jobs in a row, with none passing, fail a template even without a comparison.
const FAILURES_ALONE: u32 = 20;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Group {
    pub settings: NodeGroup,
    /// Whether it has left `fleet.yaml`, and is kept only until its hosts are released.
    pub removed: bool,
    pub rollout: AmiRollout,
    /// The last purchase that AWS refused; `None` if one has worked since.
    pub setback: Option<BackOff>,
    /// How many hosts in a row have failed. `last_failed_node` is when the last one did.
    pub failed_nodes: u32,
    pub last_failed_node: Time,
    #[serde(default)]
    pub evidence: Evidence,
    #[serde(default)]
    pub mishap: Option<Mishap>,
    #[serde(default)]
    pub timings: Timings,
    #[serde(default)]
    pub hardware: Hardware,
}

/// The hardware of an instance that is made from the group's launch template.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Hardware {
    /// What VMs may take of one host. `None` until AWS has described the instance type.
    pub capacity: Option<Resources>,
    /// What one instance's volumes cost for an hour, at AWS's list prices.
    pub volumes: Money,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct BackOff {
    pub why: String,
    /// Until this time, demand goes to the next group.
    pub until: Time,
}

/// The rollout of a group's current launch template to its hosts.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct AmiRollout {
    /// Identifies the launch template. Empty until the scaler has seen one.
    pub template: String,
    /// `Canary`, `Finishing` or `Done`.
    pub stage: Stage,
    pub began: Time,
    /// `Paused` or `Halted`; `None` while the rollout proceeds.
    pub brake: Option<PauseState>,
    /// What halted it.
    pub failure: Option<String>,
    /// The results of jobs on nodes of this template and of earlier ones.
    pub new: RolloutCounts,
    pub old: RolloutCounts,
    /// Jobs that failed on new nodes since one last passed there, minus those that failed on old
    /// ones.
    pub failures_in_a_row: u32,
    /// Compares the failures of jobs on new nodes with those on old ones.
    #[serde(default)]
    pub failures: Comparison,
    /// The root volume swaps that have failed since one worked.
    #[serde(default)]
    pub failed_swaps: u32,
}

impl Group {
    pub fn new(settings: NodeGroup, now: Time) -> Self {
        let rollout = AmiRollout::new(String::new(), Stage::Done, now);
        Self {
            settings,
            removed: false,
            rollout,
            setback: None,
            failed_nodes: 0,
            last_failed_node: Time::default(),
            evidence: Evidence::default(),
            mishap: None,
            timings: Timings::default(),
            hardware: Hardware::default(),
        }
    }

    /// The usual time from an order to a node in service.
    pub fn ready_after(&self) -> Duration {
        self.timings.ready.median().unwrap_or(self.settings.ready_after)
    }

    pub fn scrub_time(&self) -> Duration {
        self.timings.scrub.median().unwrap_or(LONGEST_SCRUB)
    }

    /// What VMs may take of one host; `None` if neither AWS nor `fleet.yaml` has said.
    pub fn capacity(&self) -> Option<Resources> {
        self.known_capacity().or(self.settings.capacity())
    }

    /// Like `capacity`, but only as the group's newest node or AWS has reported it.
    pub fn known_capacity(&self) -> Option<Resources> {
        self.evidence.capacity.or(self.hardware.capacity)
    }

    pub fn could_hold(&self, spec: &RunnerSpec) -> bool {
        let fits = self.capacity().is_none_or(|room| room.covers(spec.resources()));
        !self.removed && fits && spec.selector.selects(&self.settings.node_labels())
    }

    /// What a new instance's volumes cost for an hour.
    pub fn volume_price(&self) -> Money {
        self.settings.volume_price_per_hour.unwrap_or(self.hardware.volumes)
    }

    /// What a new host costs for an hour, with its volumes.
    pub fn price_per_hour(&self) -> Money {
        Money(self.settings.price_per_hour.0 + self.volume_price().0)
    }
}

impl AmiRollout {
    pub fn new(template: String, stage: Stage, began: Time) -> Self {
        Self {
            template,
            stage,
            began,
            brake: None,
            failure: None,
            new: RolloutCounts::default(),
            old: RolloutCounts::default(),
            failures_in_a_row: 0,
            failures: Comparison::default(),
            failed_swaps: 0,
        }
    }

    pub fn may_swap(&self) -> bool {
        self.failed_swaps < FAILED_SWAPS
    }

    pub fn is_halted(&self) -> bool {
        self.brake == Some(PauseState::Halted)
    }

    /// Whether new nodes fail so many jobs that it is unlikely to be the jobs' own doing.
    pub fn fails_jobs(&self) -> bool {
        self.failures.is_worse()
            || (self.new.jobs_passed == 0 && self.failures_in_a_row >= FAILURES_ALONE)
    }

    /// Whether the host's template fails jobs that the other one passes. It should then get no
    /// more.
    pub fn condemns(&self, host: &Host) -> bool {
        if host.is_outdated() {
            let RolloutCounts { jobs_passed, jobs_failed, .. } = self.old;
            self.stage == Stage::Finishing && jobs_passed == 0 && jobs_failed >= FAILURES_ALONE
        } else {
            self.stage == Stage::Canary && self.old.jobs_passed > 0 && self.fails_jobs()
        }
    }
}
