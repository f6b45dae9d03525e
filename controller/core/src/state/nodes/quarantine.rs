//! Taking a node out of service for its failures, and letting it back in.

use std::time::Duration;

use tartfleet_model::base::{NodeName, Time};

use super::{
    Nodes,
    record::{Probation, Quarantine},
};
use crate::backoff::doubling;

/// A quarantine for failed jobs lasts this long before its test, and doubles for each relapse.
const FIRST_QUARANTINE: Duration = Duration::from_mins(15);
const LONGEST_QUARANTINE: Duration = Duration::from_hours(8);
const PASSES_TO_END_PROBATION: u32 = 5;

impl Nodes {
    /// A node that is quarantined already keeps that quarantine.
    pub fn quarantine_for_starts(&mut self, name: &NodeName, evidence: String, test_from: Time) {
        let quarantine = Quarantine { evidence, test_from, testing: false, for_jobs: false };
        self.edit(name, |node| node.quarantine = node.quarantine.take().or(Some(quarantine)));
    }

    pub fn quarantine_for_jobs(&mut self, name: &NodeName, evidence: String, now: Time) {
        self.edit(name, |node| {
            let earlier = node.probation.map_or(0, |probation| probation.quarantines);
            let quarantines = earlier.saturating_add(1);
            let test_from = now + doubling(FIRST_QUARANTINE, quarantines, LONGEST_QUARANTINE);
            node.probation = Some(Probation { quarantines, passes: 0 });
            node.quarantine =
                Some(Quarantine { evidence, test_from, testing: false, for_jobs: true });
        });
    }

    /// Has each quarantined node whose wait is over begin to boot test VMs.
    pub fn start_due_tests(&mut self, now: Time) {
        let is_due = |quarantine: &Quarantine| !quarantine.testing && now >= quarantine.test_from;
        for name in self.keys_where(|node| node.quarantine.as_ref().is_some_and(is_due)) {
            self.edit(&name, |node| {
                node.quarantine.iter_mut().for_each(|quarantine| quarantine.testing = true)
            });
        }
    }

    /// Returns whether that ended a quarantine. A test that began for an earlier one does not.
    pub fn test_passed(&mut self, name: &NodeName, since: Time) -> bool {
        let quarantine = self.get(name).and_then(|node| node.quarantine.as_ref());
        let is_cleared = quarantine.and_then(Quarantine::test_since) == Some(since);
        if is_cleared {
            self.edit(name, |node| node.quarantine = None);
        }
        is_cleared
    }

    pub fn job_passed(&mut self, name: &NodeName) {
        self.edit(name, |node| {
            node.probation.iter_mut().for_each(|probation| probation.passes += 1);
            node.probation.take_if(|probation| probation.passes >= PASSES_TO_END_PROBATION);
        });
    }

    pub fn is_on_probation(&self, name: &NodeName) -> bool {
        self.get(name).is_some_and(|node| node.probation.is_some())
    }
}
