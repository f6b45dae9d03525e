//! A node group as it is stored: its settings, and what has lately happened to it.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::{Brake, Host, Stage, Tally, Time, comparison::Comparison, fleet::NodeGroup};

/// After this many nodes in a row had to be replaced, a group rests. Each try costs a scrub.
const FAILED_NODES_TO_REST: u32 = 3;
const REST: Duration = Duration::from_hours(6);
/// So many failed jobs in a row, with none passing, convict a template even with none to compare.
const FAILURES_ALONE: u32 = 20;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Group {
    pub settings: NodeGroup,
    /// Whether it has left `fleet.yaml`, and is kept only until its hosts are released.
    pub removed: bool,
    pub rollout: AmiRollout,
    /// The last purchase that AWS refused; `None` if one has worked since.
    pub setback: Option<Setback>,
    /// Nodes that never came into service or fell out of it, since a new one lasted; and when the last was given up on.
    pub failed_nodes: u32,
    pub last_failed_node: Time,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Setback {
    pub why: String,
    /// Until then, demand goes to the next group.
    pub until: Time,
}

/// A group's way to the launch template that is now in force.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct AmiRollout {
    /// Empty until the scaler has seen it.
    pub template: String,
    /// `Canary`, `Finishing` or `Done`.
    pub stage: Stage,
    pub began: Time,
    /// `Paused` or `Halted`; `None` while it goes on by itself.
    pub brake: Option<Brake>,
    /// What halted it.
    pub failure: Option<String>,
    /// The results of jobs on nodes of this template and of earlier ones.
    pub new: Tally,
    pub old: Tally,
    /// Failed jobs on new nodes since one passed there, less those that failed on old ones.
    pub failures_in_a_row: u32,
    /// Jobs on new nodes against those on old ones.
    #[serde(default)]
    pub failures: Comparison,
}

impl Group {
    pub fn new(settings: NodeGroup, now: Time) -> Self {
        let rollout = AmiRollout::new(String::new(), Stage::Done, now);
        let (removed, setback, failed_nodes, last_failed_node) = Default::default();
        Self { settings, removed, rollout, setback, failed_nodes, last_failed_node }
    }

    /// Until when it launches nothing, as its nodes keep failing.
    pub fn rests_until(&self, now: Time) -> Option<Time> {
        let until = self.last_failed_node + REST;
        (self.failed_nodes >= FAILED_NODES_TO_REST && now < until).then_some(until)
    }

    pub fn may_launch(&self, now: Time) -> bool {
        !self.removed && !self.rollout.is_halted() && self.rests_until(now).is_none()
    }
}

impl AmiRollout {
    pub fn new(template: String, stage: Stage, began: Time) -> Self {
        let (brake, failure, new, old, failures_in_a_row, failures) = Default::default();
        Self { template, stage, began, brake, failure, new, old, failures_in_a_row, failures }
    }

    pub fn is_halted(&self) -> bool {
        self.brake == Some(Brake::Halted)
    }

    /// Whether new nodes fail so many jobs that it is unlikely to be the jobs' own doing.
    pub fn fails_jobs(&self) -> bool {
        self.failures.is_worse()
            || (self.new.jobs_passed == 0 && self.failures_in_a_row >= FAILURES_ALONE)
    }

    /// Whether a host's kind of node fails jobs that the other kind passes, and so should get no more.
    pub fn condemns(&self, host: &Host) -> bool {
        if host.is_outdated() {
            let Tally { jobs_passed, jobs_failed, .. } = self.old;
            self.stage == Stage::Finishing && jobs_passed == 0 && jobs_failed >= FAILURES_ALONE
        } else {
            self.stage == Stage::Canary && self.old.jobs_passed > 0 && self.fails_jobs()
        }
    }
}
