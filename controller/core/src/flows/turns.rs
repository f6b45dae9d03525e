//! What a node's turn in `tartfleet maintain` is waiting for. The flow decides by these answers, and
//! the views show them.

use std::time::Duration;

use tartfleet_model::base::{NodeName, Time, printable};
use tartfleet_model::node::{Health, Node};
use tartfleet_model::operations::{MaintenanceStage as Stage, MaintenanceStep};

use crate::{cluster::Cluster, state::nodes::Standing};

/// A process that has not been heard for this long has lost its turns to whoever wants them.
const ABANDONED_AFTER: Duration = Duration::from_secs(20);

impl Cluster {
    /// How far a node has come in the run of `step`.
    pub(crate) fn stage_in(&self, name: &NodeName, step: &MaintenanceStep) -> Stage {
        let Some(node) = self.nodes.get(name) else { return Stage::Skipped };
        match (node.standing_in(&step.run), &node.turn) {
            (Some(Standing::Done | Standing::Over), _) => Stage::Done,
            (None | Some(Standing::CalledOff), _) => Stage::Failed,
            (_, Some(turn)) if turn.run == step.run || turn.stage == Stage::Failed => turn.stage,
            (Some(Standing::Due), _) => Stage::Waiting,
        }
    }

    /// The nodes that count against a run's limit: its own that are out for any reason, and any that
    /// another run is working on.
    pub(crate) fn unavailable_for(&self, step: &MaintenanceStep) -> Vec<Node> {
        let own = std::collections::BTreeSet::from_iter(&step.nodes);
        let out = self.each_node().filter(|node| {
            (own.contains(&node.name) && !node.is_schedulable())
                || self.nodes.turn(&node.name).is_some_and(|turn| turn.stage.is_under_way())
        });
        out.map(std::borrow::Cow::into_owned).collect()
    }

    /// Whether a turn needs a process to move it on, and that process has gone.
    pub(crate) fn is_turn_abandoned(&self, name: &NodeName, now: Time) -> bool {
        let Some((turn, session)) = self.nodes.turn(name).zip(self.nodes.session(name)) else {
            return false;
        };
        let attended = session.attended.max(turn.since).max(self.clock.listening_since());
        matches!(turn.stage, Stage::Draining | Stage::Running)
            && now.since(attended) > ABANDONED_AFTER
    }

    /// `None` once the node is empty. One that is offline counts, as the command may be its cure.
    pub(crate) fn drain_awaits(&self, name: &NodeName) -> Option<String> {
        let node = self.node(name)?;
        let jobs =
            self.runners.on(name).filter(|runner| runner.took_job()).map(|runner| {
                match self.seen().job_of(runner) {
                    Some(job) => format!("{} in {} ({})", job.name, job.repository, job.id),
                    None => format!("the job of runner {}", runner.name),
                }
            });
        let jobs = Vec::from_iter(jobs.map(|job| printable(&job, 120)));
        if !jobs.is_empty() {
            Some(jobs.join(" and "))
        } else if self.holds.on(name).next().is_some() {
            Some("a held VM".into())
        } else if !node.is_drained() {
            Some("its VMs to stop".into())
        } else if self.nodes.reboot_of(name).is_some_and(|reboot| !reboot.has_failed()) {
            // It would otherwise come in the middle of the command.
            Some("its reboot".into())
        } else {
            (node.health == Health::Ready && !node.connected).then(|| "it to connect".into())
        }
    }

    /// `None` once the node has shown that it works, in a report that it made after the command.
    pub(crate) fn check_awaits(&self, name: &NodeName) -> Option<String> {
        // The command may have been `tartfleet reboot --wait=false`.
        if self.nodes.reboot_of(name).is_some() {
            return Some("its reboot".into());
        }
        let is_ready = self.nodes.get(name)?.health == Health::Ready;
        let session = self.nodes.connected(name).filter(|_| is_ready);
        let Some(status) = session.and_then(|session| session.status.as_ref()) else {
            return Some("it to come back".into());
        };
        let Some(asked) = self.nodes.turn(name)?.test_since else {
            return Some("it to restart or to settle".into());
        };
        // A node that no pool selects has no image to boot.
        let can_boot = self.images.wanted_on(name, self.seen()).iter().any(|image| !image.is_spare);
        let mut checks = status.checks.iter().filter(|check| can_boot || check.name != "boot");
        if let Some(check) = checks.find(|check| !check.allows_work()) {
            return Some(format!("its check {} ({})", check.name, printable(&check.detail, 200)));
        }
        if can_boot {
            let has_passed = status.passed_test == Some(asked);
            (!has_passed).then(|| "a test VM to boot".into())
        } else {
            (self.nodes.heard(name) <= Some(asked)).then(|| "its next report".into())
        }
    }
}
