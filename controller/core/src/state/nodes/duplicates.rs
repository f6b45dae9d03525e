//! Notices two Macs that report as one node, as they do after a copy of tarter's data folder.
//!
//! Each would take the stream from the other, and have the other's VMs recorded as lost. So once
//! that is seen, the Mac that has the stream keeps it for as long as it reports.

use std::time::Duration;

use tartfleet_model::base::Time;

/// The other Mac tries again well within this for as long as it runs.
const CLASH_LASTS: Duration = Duration::from_mins(2);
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
        self.clashed.is_some_and(|at| now.since(at) < CLASH_LASTS)
    }

    pub fn note_clash(&mut self, now: Time) {
        self.clashed = Some(now);
    }

    /// Returns whether this report shows a new clash. A process that has been replaced by a restart
    /// never reports again, so one that does is on another Mac.
    pub fn observe(&mut self, id: u64, now: Time) -> bool {
        if self.seen.last() == Some(&id) {
            return false;
        }
        let is_back = self.seen.contains(&id);
        let was_known = self.are_clashing(now);
        self.seen.retain(|seen| *seen != id);
        self.seen.push(id);
        self.seen.drain(..self.seen.len().saturating_sub(REMEMBERED));
        if is_back {
            self.note_clash(now);
        }
        is_back && !was_known
    }
}
