//! Whose fault failed starts are, and setting aside a node that keeps failing them.
//!
//! A hung boot looks the same from a sick node as from a broken image. So such a failure counts
//! against its node only once the same image has gone on to start a job elsewhere.

use std::time::Duration;

use serde::{Deserialize, Serialize};
use tartfleet_model::{
    Blame, EventKind, ImageRef, NodeName, Outcome, Reason, Rollout, Runner, Time,
};

use crate::{Cluster, errands::backoff};

const STRIKES_TO_QUARANTINE: usize = 3;
const MAX_STRIKES: usize = 10;
const STRIKE_LASTS: Duration = Duration::from_hours(1);

/// A failed start that may be its node's fault.
#[derive(Debug)]
pub struct Strike {
    at: Time,
    /// `None` if the node is to blame whatever the image.
    image: Option<ImageRef>,
    evidence: String,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Quarantine {
    pub evidence: String,
    /// When the node is to begin booting test VMs, and whether it has been told to.
    test_from: Time,
    testing: bool,
}

impl Quarantine {
    pub fn test_since(&self) -> Option<Time> {
        self.testing.then_some(self.test_from)
    }
}

/// Whether a runner ended before any job, and not by a choice of ours.
pub fn failed_to_start(runner: &Runner, outcome: &Outcome) -> bool {
    !runner.took_job() && matches!(outcome.reason, Reason::StartFailed | Reason::VmLost)
}

impl Cluster {
    pub(crate) fn blame(&mut self, runner: &Runner, outcome: &Outcome, now: Time) {
        let Some(node) = &runner.node else { return };
        let Some(presence) = self.presence.get_mut(node) else { return };
        let image = &runner.spec.image;
        match outcome.blame {
            Some(Blame::Image | Blame::GitHub) => {}
            None | Some(Blame::Node) => {
                let image = outcome.blame.is_none().then(|| image.clone());
                presence.strikes.push(Strike { at: now, image, evidence: outcome.detail.clone() });
                presence.strikes.drain(..presence.strikes.len().saturating_sub(MAX_STRIKES));
                self.suspects.insert(node.clone());
            }
            Some(Blame::HostTooOld) => {
                presence.could_not_host.insert(image.clone());
                let macos = presence.status.as_ref().and_then(|status| status.macos.clone());
                for pool in self.rollouts.keys_where(|_| true) {
                    self.edit_rollout(&pool, |rollout| {
                        for release in rollout.releases_mut().filter(|it| it.reference() == image) {
                            release.too_old = release.too_old.take().max(macos.clone());
                        }
                    });
                }
            }
        }
    }

    /// A job has started, which shows that both its node and its image work.
    pub(crate) fn acquit(&mut self, runner: &Runner, now: Time) {
        if let Some(presence) = runner.node.as_ref().and_then(|node| self.presence.get_mut(node)) {
            presence.strikes.clear();
            presence.quarantines = 0;
        }
        if self.image_worked.insert(runner.spec.image.clone(), now).is_none() {
            let releases: Vec<_> = self.rollouts.values().flat_map(Rollout::releases).collect();
            self.image_worked.retain(|image, _| releases.iter().any(|it| it.reference() == image));
        }
    }

    pub(crate) fn judge_suspects(&mut self, now: Time) {
        for name in std::mem::take(&mut self.suspects) {
            let Some(presence) = self.presence.get_mut(&name) else { continue };
            let before = presence.strikes.len();
            presence.strikes.retain(|strike| now.since(strike.at) < STRIKE_LASTS);
            if presence.strikes.len() != before {
                self.touched_nodes.insert(name.clone());
            }
            let proven = presence.strikes.iter().filter(|strike| {
                let worked =
                    |image| self.image_worked.get(image).is_some_and(|&at| at >= strike.at);
                strike.image.as_ref().is_none_or(worked)
            });
            let proven: Vec<_> = proven.map(|strike| &strike.evidence).collect();
            match proven.last() {
                Some(last) if proven.len() >= STRIKES_TO_QUARANTINE => {
                    let evidence =
                        format!("{} starts in a row failed; the last: {last}", proven.len());
                    // A test VM cannot show every fault, so one that keeps returning waits longer.
                    let wait = match presence.quarantines {
                        0 => Duration::ZERO,
                        times => backoff(times, Duration::from_secs(60)) * 60,
                    };
                    presence.quarantines = presence.quarantines.saturating_add(1);
                    presence.strikes.clear();
                    self.note(EventKind::Quarantined, &name, &evidence, now);
                    let quarantine = Quarantine { evidence, test_from: now + wait, testing: false };
                    self.edit_node(&name, |node| {
                        node.quarantine = node.quarantine.take().or(Some(quarantine))
                    });
                }
                _ if presence.strikes.is_empty() => {}
                _ => drop(self.suspects.insert(name)),
            }
        }
        let due = |it: &Quarantine| !it.testing && now >= it.test_from;
        for name in self.nodes.keys_where(|node| node.quarantine.as_ref().is_some_and(due)) {
            self.edit_node(&name, |node| {
                node.quarantine.iter_mut().for_each(|it| it.testing = true)
            });
        }
    }

    pub(crate) fn test_passed(&mut self, node: &NodeName, since: Time, now: Time) {
        let quarantine = self.nodes.get(node).and_then(|it| it.quarantine.as_ref());
        if quarantine.is_some_and(|it| it.test_since() == Some(since)) {
            self.edit_node(node, |node| node.quarantine = None);
            self.note(EventKind::Cleared, node, "a test VM has passed", now);
        }
    }
}
