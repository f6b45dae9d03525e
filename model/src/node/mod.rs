//! A node: one Mac that runs VMs. This file has the scheduler's view of it.
//!
//! - `status`: what a node reports to the controller.
//! - `assignment`: what the controller sends to a node.
//! - `orders`: how a node chooses its next action for a runner.
//! - `reboot`: the request, the order and the reports that reboot a Mac.
//! - `refusal`: why a node cannot take a runner.
//! - `reservation`: the slots that a node keeps for pools with a `reserve`.
//! - `selector`: node labels, and how pools select by them.

mod assignment;
pub mod orders;
mod reboot;
mod refusal;
mod reservation;
mod selector;
mod status;

pub use assignment::{
    AssignedRunner, Assignment, LogRequest, ShellRequest, TagLookUp, WantedImage,
};
pub use reboot::{BootId, Reboot, RebootId, RebootOrder, RebootStage, RebootStatus, RebootView};
pub use refusal::{Refusal, Refusals};
pub use reservation::{Reservation, Reservations};
pub use selector::{DEDICATED, NodeLabels, Selector, dedication};
pub use status::{HostUsage, ImageReport, ImageState, NodeStatus, TagReport, VmReading, VmReport};

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};

use crate::base::{HostPath, ImageRef, NodeName, Resources, Shared};
use crate::runner::RunnerSpec;

/// Whether a node's heartbeats arrive.
#[derive(
    Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, strum::Display, strum::VariantNames,
)]
pub enum Health {
    Ready,
    /// It missed three heartbeats, or has never sent one.
    NotReady,
    /// It has been silent for so long that its runners were replaced.
    Lost,
}

/// Whether a node is allowed new runners, whatever its health.
#[derive(
    Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, strum::Display, strum::VariantNames,
)]
#[serde(rename_all = "snake_case")]
pub enum Admission {
    Open,
    /// It gets no new runners.
    Cordoned,
    /// It gets no new runners, and those without a job are retired.
    Draining,
}

/// How a node is paid for. The scheduler fills nodes of the earlier kinds first.
#[derive(
    Clone,
    Copy,
    Debug,
    Default,
    PartialEq,
    Eq,
    PartialOrd,
    Ord,
    Serialize,
    Deserialize,
    strum::Display,
)]
#[serde(rename_all = "snake_case")]
pub enum CapacityType {
    #[default]
    Owned,
    Rented,
    /// It is rented, and is soon to be released.
    Surplus,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Node {
    pub name: NodeName,
    pub health: Health,
    pub admission: Admission,
    /// Whether it is draining only for a reboot, and is expected back in service soon.
    #[serde(default)]
    pub rebooting: bool,
    /// Why it was quarantined for failing starts or jobs; `None` if it is not quarantined.
    pub quarantine: Option<String>,
    /// Whether new jobs are withheld because its last ones failed and cannot be compared yet.
    pub throttled: bool,
    /// Whether the present leader has a stream from it, and so can give it work.
    pub connected: bool,
    /// Whether its own health checks pass.
    pub checks_pass: bool,
    pub capacity: Resources,
    /// What is taken by the runners that are bound to it, and by any other VM that it reports.
    pub used: Resources,
    /// The images that it can clone without a download.
    pub images: Shared<BTreeSet<ImageRef>>,
    /// The images that need a newer macOS than it has.
    pub too_old_for: BTreeSet<ImageRef>,
    pub labels: NodeLabels,
    pub tenure: CapacityType,
    pub has_softnet: bool,
    pub shared_folders: Vec<HostPath>,
    /// How many starts have failed on it since the last one that worked.
    pub failed_starts: u32,
    /// The slots here that are kept for pools, and that no job of theirs is using. They are not
    /// part of `used`.
    #[serde(default, skip_serializing_if = "Reservations::is_empty")]
    pub reservations: Reservations,
}

impl Node {
    /// A healthy and empty node that holds no image.
    pub fn ready(name: NodeName, capacity: Resources) -> Self {
        Self {
            name,
            health: Health::Ready,
            admission: Admission::Open,
            rebooting: false,
            quarantine: None,
            throttled: false,
            connected: true,
            checks_pass: true,
            capacity,
            used: Resources::default(),
            images: Shared::default(),
            too_old_for: BTreeSet::new(),
            labels: NodeLabels::default(),
            tenure: CapacityType::Owned,
            has_softnet: false,
            shared_folders: Vec::new(),
            failed_starts: 0,
            reservations: Reservations::default(),
        }
    }

    pub fn free(&self) -> Resources {
        self.capacity.saturating_sub(self.used)
    }

    pub fn can_clone(&self, image: &ImageRef) -> bool {
        self.images.contains(image) && !self.too_old_for.contains(image)
    }

    fn shares(&self, path: &HostPath) -> bool {
        self.shared_folders.iter().any(|folder| path.is_within(folder))
    }

    /// Whether it accepts runners at all.
    pub fn is_schedulable(&self) -> bool {
        self.health == Health::Ready
            && self.admission == Admission::Open
            && self.connected
            && self.checks_pass
            && self.quarantine.is_none()
    }

    /// Whether it is draining, and none of our VMs is left. Foreign VMs use slots, but no cores.
    pub fn is_drained(&self) -> bool {
        self.admission == Admission::Draining && self.used.cpu == 0
    }

    /// Why the node cannot take such a runner now. The scheduler, the controller's second check and
    /// the explanation of a wait all use this one rule.
    pub fn refusal(&self, spec: &RunnerSpec) -> Option<Refusal> {
        self.refusals(spec).next()
    }

    /// Whether it could take such a runner once it was in service, with room and the image.
    pub fn suits(&self, spec: &RunnerSpec) -> bool {
        use Refusal::*;
        !self.refusals(spec).any(|refusal| {
            matches!(
                refusal,
                Dedicated | NotSelected | TooSmall | HostTooOld | NoSoftnet | FolderNotShared
            )
        })
    }

    pub fn has_image_for(&self, spec: &RunnerSpec) -> bool {
        spec.images().any(|image| self.can_clone(image))
    }

    fn refusals(&self, spec: &RunnerSpec) -> impl Iterator<Item = Refusal> {
        let (need, is_selected) = (spec.resources(), spec.selector.selects(&self.labels));
        [
            (!is_selected && spec.selector.matches(&self.labels), Refusal::Dedicated),
            (!is_selected, Refusal::NotSelected),
            (self.health == Health::Lost, Refusal::Lost),
            (self.health == Health::NotReady || !self.connected, Refusal::NotReady),
            (!self.capacity.covers(need), Refusal::TooSmall),
            (self.is_drained(), Refusal::Drained),
            (self.admission == Admission::Draining, Refusal::Draining),
            (self.admission == Admission::Cordoned, Refusal::Cordoned),
            (self.quarantine.is_some(), Refusal::Quarantined),
            (spec.images().all(|image| self.too_old_for.contains(image)), Refusal::HostTooOld),
            (spec.softnet.is_some() && !self.has_softnet, Refusal::NoSoftnet),
            (
                !spec.folders.iter().all(|folder| self.shares(&folder.path)),
                Refusal::FolderNotShared,
            ),
            (!self.checks_pass, Refusal::FailingChecks),
            (!self.has_image_for(spec), Refusal::MissingImage),
            (self.throttled, Refusal::Throttled),
            (!self.free().covers(need), Refusal::Full),
        ]
        .into_iter()
        .filter_map(|(applies, refusal)| applies.then_some(refusal))
    }
}
