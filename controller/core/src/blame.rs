//! Whose fault failed starts are, and setting aside a node that keeps failing them.
//!
//! A hung boot looks the same from a sick node as from a broken image. So such a failure counts
//! against its node only once the same image has gone on to start a job elsewhere. Likewise, a
//! runner that is given no job counts only once a job that it idled beside has started elsewhere.

use std::time::Duration;

use serde::{Deserialize, Serialize};
use tartfleet_model::{
    Blame, EventKind, ImageRef, NodeName, Outcome, PoolName, Reason, Rollout, Runner, Time, count,
};

use crate::{Cluster, errands::doubling};

const STRIKES_TO_QUARANTINE: usize = 3;
const MAX_STRIKES: usize = 10;
const STRIKE_LASTS: Duration = Duration::from_hours(1);
/// For this long a strike sends work to other nodes, whatever is warm where.
const STRIKE_REPELS: Duration = Duration::from_mins(10);
/// A job that starts elsewhere later than this may only show that GitHub has recovered.
const SERVED_SOON: Duration = Duration::from_mins(3);

/// A failed start that may be its node's fault.
#[derive(Debug)]
pub struct Strike {
    at: Time,
    proof: Proof,
    evidence: String,
}

/// What it takes for a strike to count.
#[derive(Debug, PartialEq, Eq)]
enum Proof {
    Given,
    ImageWorks(ImageRef),
    JobsStart(PoolName),
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Quarantine {
    pub evidence: String,
    /// When the node is to begin booting test VMs, and whether it has been told to.
    pub test_from: Time,
    pub testing: bool,
    /// Whether it is for failed jobs, and not for failed starts.
    #[serde(default)]
    pub for_jobs: bool,
}

impl Quarantine {
    pub fn new(evidence: String, test_from: Time) -> Self {
        Self { evidence, test_from, testing: false, for_jobs: false }
    }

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
                let proof =
                    outcome.blame.map_or(Proof::ImageWorks(image.clone()), |_| Proof::Given);
                self.strike(node, Strike { at: now, proof, evidence: outcome.detail.clone() });
            }
            Some(Blame::HostTooOld) => {
                presence.could_not_host.insert(image.clone());
                let macos = presence.status.as_ref().and_then(|status| status.macos.clone());
                for pool in self.rollouts.keys_where(|_| true) {
                    self.edit_rollout(&pool, |rollout| {
                        for revision in rollout.revisions_mut().filter(|it| it.reference() == image)
                        {
                            revision.too_old = revision.too_old.take().max(macos.clone());
                        }
                    });
                }
            }
        }
    }

    /// A runner has ended without a job, though it may have had one to take.
    pub(crate) fn suspect_of_idling(&mut self, runner: &Runner, outcome: &Outcome, now: Time) {
        if let Some(node) = &runner.node {
            let (proof, evidence) = (Proof::JobsStart(runner.pool.clone()), outcome.to_string());
            self.strike(node, Strike { at: now, proof, evidence });
        }
    }

    fn strike(&mut self, node: &NodeName, strike: Strike) {
        let Some(presence) = self.presence.get_mut(node) else { return };
        presence.strikes.push(strike);
        presence.strikes.drain(..presence.strikes.len().saturating_sub(MAX_STRIKES));
        presence.recent_strikes += 1;
        self.suspects.insert(node.clone());
    }

    /// `runner` has taken a job that was `queued` then, which other nodes' runners may have missed.
    pub(crate) fn prove_strikes(&mut self, runner: &Runner, queued: Time, now: Time) {
        for node in self.suspects.iter().filter(|node| runner.node.as_ref() != Some(node)) {
            let strikes = self.presence.get_mut(node).into_iter().flat_map(|it| &mut it.strikes);
            for strike in strikes.filter(|it| queued < it.at && now.since(it.at) < SERVED_SOON) {
                if matches!(&strike.proof, Proof::JobsStart(pool) if *pool == runner.pool) {
                    strike.proof = Proof::Given;
                }
            }
        }
    }

    /// A job has started, which shows that both its node and its image work.
    pub(crate) fn acquit(&mut self, runner: &Runner, now: Time) {
        if let Some(presence) = runner.node.as_ref().and_then(|node| self.presence.get_mut(node)) {
            presence.strikes.clear();
            (presence.recent_strikes, presence.quarantines) = (0, 0);
        }
        if self.image_worked.insert(runner.spec.image.clone(), now).is_none() {
            let revisions: Vec<_> = self.rollouts.values().flat_map(Rollout::revisions).collect();
            self.image_worked.retain(|image, _| revisions.iter().any(|it| it.reference() == image));
        }
    }

    pub(crate) fn judge_suspects(&mut self, now: Time) {
        for name in std::mem::take(&mut self.suspects) {
            let Some(presence) = self.presence.get_mut(&name) else { continue };
            presence.strikes.retain(|strike| now.since(strike.at) < STRIKE_LASTS);
            let recent =
                count(presence.strikes.iter().filter(|it| now.since(it.at) < STRIKE_REPELS));
            if std::mem::replace(&mut presence.recent_strikes, recent) != recent {
                self.touched_nodes.insert(name.clone());
            }
            let proven = presence.strikes.iter().filter(|strike| match &strike.proof {
                Proof::Given => true,
                Proof::ImageWorks(image) => {
                    self.image_worked.get(image).is_some_and(|&at| at >= strike.at)
                }
                Proof::JobsStart(_) => false,
            });
            let proven: Vec<_> = proven.map(|strike| &strike.evidence).collect();
            match proven.last() {
                Some(last) if proven.len() >= STRIKES_TO_QUARANTINE => {
                    let evidence =
                        format!("{} starts in a row failed; the last: {last}", proven.len());
                    // A test VM cannot show every fault, so one that keeps returning waits longer.
                    let wait = match presence.quarantines {
                        0 => Duration::ZERO,
                        times => doubling(Duration::from_mins(1), times, Duration::from_hours(1)),
                    };
                    presence.quarantines = presence.quarantines.saturating_add(1);
                    presence.strikes.clear();
                    presence.recent_strikes = 0;
                    self.touched_nodes.insert(name.clone());
                    self.note(EventKind::Quarantined, &name, &evidence, now);
                    let quarantine = Quarantine::new(evidence, now + wait);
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
