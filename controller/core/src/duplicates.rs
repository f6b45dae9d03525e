//! Two Macs that report as one node, as after a copy of tarter's data folder.
//!
//! Each would take the stream from the other, and have the other's VMs recorded as lost. So once
//! that is seen, the Mac that has the stream keeps it for as long as it reports.

use std::time::Duration;

use tartfleet_model::{EventKind, NodeName, Time};

use crate::Cluster;

/// The other Mac tries again well within this for as long as it runs.
const LASTS: Duration = Duration::from_mins(2);
const REMEMBERED: usize = 4;

/// The `tarter` processes that have reported as one node.
#[derive(Debug, Default)]
pub struct Processes {
    /// The newest is last.
    seen: Vec<u64>,
    /// When there was last a sign of two at once.
    clashed: Option<Time>,
}

impl Processes {
    pub fn are_clashing(&self, now: Time) -> bool {
        self.clashed.is_some_and(|at| now.since(at) < LASTS)
    }
}

impl Cluster {
    /// Whether a node may open a new stream. Ask before [`Self::connect`].
    pub fn admits_stream(&mut self, node: &NodeName, now: Time) -> bool {
        let patience = self.settings.heartbeat_interval * 2;
        let Some(presence) = self.presence.get_mut(node) else { return true };
        let is_taken = presence.processes.are_clashing(now)
            && presence.attending
            && presence.heard.is_some_and(|at| now.since(at) < patience);
        if is_taken {
            presence.processes.clashed = Some(now);
        }
        !is_taken
    }

    /// A process that has been replaced by a restart never reports again, so one that does is a twin.
    pub(crate) fn note_process(&mut self, node: &NodeName, id: u64, now: Time) {
        let Some(processes) = self.presence.get_mut(node).map(|it| &mut it.processes) else {
            return;
        };
        if processes.seen.last() == Some(&id) {
            return;
        }
        let (is_back, was_known) = (processes.seen.contains(&id), processes.are_clashing(now));
        processes.seen.retain(|seen| *seen != id);
        processes.seen.push(id);
        processes.seen.drain(..processes.seen.len().saturating_sub(REMEMBERED));
        if is_back {
            processes.clashed = Some(now);
        }
        if is_back && !was_known {
            self.note(EventKind::Duplicate, node, "two Macs report under this name", now);
        }
    }

    pub fn duplicated_nodes(&self, now: Time) -> impl Iterator<Item = &NodeName> {
        self.presence.iter().filter(move |(_, it)| it.processes.are_clashing(now)).map(|it| it.0)
    }
}
