//! An operator's request to reboot some Macs.

use tartfleet_model::base::{NodeName, Time};
use tartfleet_model::node::{Health, Reboot, RebootStage};
use tartfleet_model::operations::MaintenanceStage;
use tartfleet_model::view::Problem;

use super::node_admin::NodeError;
use crate::cluster::Cluster;

/// Beyond this many refused nodes, the rest are only counted.
const MOST_REFUSALS: usize = 10;

pub struct RebootRequest {
    pub nodes: Vec<NodeName>,
    /// How many of them may be out of service at once. 0 means 1.
    pub max_unavailable: u32,
    pub by: NodeName,
    pub reason: Option<String>,
}

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum RebootError {
    #[error("name at least one node")]
    NoNodes,
    #[error(transparent)]
    Node(NodeError),
    /// Has a line for each node that is refused, with the cause and the cure.
    #[error("nothing is rebooted, as {0}")]
    Refused(String),
}

impl Cluster {
    /// Queues a reboot of every node, or of none. A node that is already due for one keeps that, and
    /// the others join its batch, so that repeating a request takes no more Macs out at once.
    pub fn request_reboots(
        &mut self,
        request: &RebootRequest,
        now: Time,
    ) -> Result<(), RebootError> {
        let RebootRequest { nodes, max_unavailable, by, reason } = request;
        self.check_reboots(request, now)?;
        let mut batch = nodes.iter().find_map(|name| Some(self.nodes.reboot_of(name)?.batch));
        let max_unavailable = (*max_unavailable).max(1);
        for name in nodes {
            let new = self.new_reboot(name, Some(by.clone()), reason.clone(), now);
            let new = Reboot { batch: *batch.get_or_insert(new.batch), max_unavailable, ..new };
            match self.nodes.reboot_of(name).cloned() {
                Some(old) if !old.has_failed() => {
                    let (batch, by) = (new.batch, old.by.or(new.by));
                    let reason = old.reason.or(new.reason);
                    let kept = Reboot { batch, max_unavailable, by, reason, ..old };
                    self.nodes.set_reboot(name, Some(kept));
                }
                // An overdue reboot is tried again, and its Mac stays out of service meanwhile.
                Some(old) if old.is_under_way() => {
                    self.store_new_reboot(
                        name,
                        Reboot { stage: RebootStage::Draining, ..new },
                        now,
                    );
                }
                _ => self.store_new_reboot(name, new, now),
            }
        }
        self.begin_due_reboots(now);
        Ok(())
    }

    fn check_reboots(&self, request: &RebootRequest, now: Time) -> Result<(), RebootError> {
        let nodes = &request.nodes;
        if nodes.is_empty() {
            return Err(RebootError::NoNodes);
        }
        if let Some(name) = nodes.iter().find(|name| !self.nodes.contains_key(name)) {
            return Err(RebootError::Node(NodeError::Unknown(name.clone())));
        }
        let mut lines = Vec::from_iter(nodes.iter().filter_map(|name| {
            let Problem { what, cure } = self
                .maintenance_refusal(name, request, now)
                .or_else(|| self.reboot_refusal(name))?;
            let cure = cure.map(|cure| format!("; {cure}")).unwrap_or_default();
            Some(format!("{name} is refused: {what}{cure}"))
        }));
        let more = lines.split_off(lines.len().min(MOST_REFUSALS)).len();
        lines.extend((more > 0).then(|| format!("{more} more are refused")));
        if lines.is_empty() { Ok(()) } else { Err(RebootError::Refused(lines.join("\n"))) }
    }

    /// A reboot would cut short an update that `maintain` is making. That command itself may ask for
    /// one, and then it is the same person asking for just that node.
    fn maintenance_refusal(
        &self,
        name: &NodeName,
        request: &RebootRequest,
        now: Time,
    ) -> Option<Problem> {
        let turn = self.nodes.turn(name).filter(|turn| turn.stage == MaintenanceStage::Running)?;
        let is_its_own = turn.by == request.by && request.nodes.len() == 1;
        (!is_its_own && !self.is_turn_abandoned(name, now)).then(|| Problem {
            what: format!("a `tartfleet maintain` of {} is running its command for it", turn.by),
            cure: Some("wait for that to end".into()),
        })
    }

    fn reboot_refusal(&self, name: &NodeName) -> Option<Problem> {
        let node = self.nodes.get(name)?;
        let refusal =
            |what: &str, cure: &str| Problem { what: what.into(), cure: Some(cure.into()) };
        // A ready node that a new leader has yet to hear from is judged once it has reported.
        let has_hung_up = self.nodes.heard(name).is_some() && self.nodes.connected(name).is_none();
        if node.is_excused() {
            None
        } else if node.leaving.is_some() {
            Some(refusal("the scaler is draining it", "`tartfleet plan` says why"))
        } else if node.health != Health::Ready || has_hung_up {
            Some(refusal("it is offline", "see that the Mac is on, and that tarter runs there"))
        } else {
            self.nodes.reboot_obstacle(name)
        }
    }
}
