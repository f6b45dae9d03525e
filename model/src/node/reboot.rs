//! Rebooting a Mac: what its node reports, what the controller stores, and the order between them.

use serde::{Deserialize, Serialize};

use crate::base::{NodeName, Time};
use crate::view::Problem;

/// Tells one request for a reboot from another.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct RebootId(pub u32);

/// macOS picks a new one each time that it starts. Unlike a time, it does not depend on a clock.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct BootId(pub String);

/// The part of a node's status that is about reboots.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct RebootStatus {
    /// `None` if macOS has not said.
    pub boot_id: Option<BootId>,
    /// Why the Mac cannot be rebooted, or would not come back.
    pub obstacle: Option<Problem>,
    /// The finding of a check whose cure is a reboot.
    pub wanted_for: Option<String>,
    /// The order that the node has refused because of `obstacle`. It will never carry that one out.
    pub refused: Option<RebootId>,
    /// The VM that keeps the node from carrying out its order yet.
    pub held_up_by: Option<String>,
}

/// Tells a node to reboot its Mac. It holds no command, as the node knows only one.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct RebootOrder {
    pub id: RebootId,
    /// The boot to end. The order means nothing in any other, so it cannot cause a second reboot.
    pub boot_id: BootId,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum RebootStage {
    /// It waits for its turn, and stays in service meanwhile.
    Queued,
    Draining,
    /// The node has its order, and has not reported a new boot yet.
    Ordered,
    /// The Mac is back, and has yet to pass its checks.
    Checking,
    /// The node would not reboot. It is in service again, and holds up the rest of its batch.
    Refused,
}

/// A request to reboot one Mac. It is stored until the Mac is back, or until it is called off.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Reboot {
    pub id: RebootId,
    /// The Macs that were asked for together have the same batch, and take turns.
    pub batch: RebootId,
    /// How many Macs of the batch may be out of service at once.
    pub max_unavailable: u32,
    /// `None` if the node asked for it.
    pub by: Option<NodeName>,
    pub reason: Option<String>,
    pub asked: Time,
    /// The boot that is to end; `None` until the node has reported it.
    pub boot_id: Option<BootId>,
    pub stage: RebootStage,
    /// When the stage began.
    pub since: Time,
    /// Whether the stage has outlasted its deadline.
    pub is_late: bool,
    /// Why the node refused, in the stage `Refused`.
    pub refusal: Option<Problem>,
}

impl Reboot {
    /// Whether it keeps its Mac out of service.
    pub fn is_under_way(&self) -> bool {
        !matches!(self.stage, RebootStage::Queued | RebootStage::Refused)
    }

    /// Whether the Mac may be down, or starting.
    pub fn has_begun(&self) -> bool {
        matches!(self.stage, RebootStage::Ordered | RebootStage::Checking)
    }

    /// Whether the Mac is away or starting, and is expected back.
    pub fn excuses_absence(&self) -> bool {
        self.has_begun() && !self.is_late
    }

    /// Whether it has gone wrong in a way that more waiting is unlikely to mend.
    pub fn has_failed(&self) -> bool {
        self.stage == RebootStage::Refused || self.has_begun() && self.is_late
    }

    pub fn order(&self) -> Option<RebootOrder> {
        let boot_id = self.boot_id.clone().filter(|_| self.stage == RebootStage::Ordered)?;
        Some(RebootOrder { id: self.id, boot_id })
    }

    /// Says who asked for it and why, as in `asked for by ann: new kernel`.
    pub fn origin(&self) -> String {
        let by = self.by.as_ref().map_or("the node itself", NodeName::as_str);
        let reason = self.reason.as_ref().map(|reason| format!(": {reason}"));
        format!("asked for by {by}{}", reason.unwrap_or_default())
    }
}

/// A reboot as people see it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct RebootView {
    #[serde(flatten)]
    pub reboot: Reboot,
    /// What it waits for, as in `its reboot waits for 1 job to end`.
    pub summary: String,
    pub problem: Option<Problem>,
}
