//! `tartfleet maintain`: giving nodes their turns, and opening each again once it has shown that it
//! works.
//!
//! The operator's process asks for turns and runs the command. The checks that follow are the
//! controller's own work, so they finish even if that process has gone.

use tartfleet_model::base::{Checksum, NodeName, Time, brief, count, printable};
use tartfleet_model::node::{Admission, Health};
use tartfleet_model::operations::{CommandEnd, MaintenanceStage as Stage, MaintenanceStep};
use tartfleet_model::view::EventKind;

use super::node_admin::NodeError;
use crate::{
    cluster::Cluster,
    state::nodes::{Standing, Turn},
};

const MAX_FAILURE_CHARS: usize = 300;

impl Cluster {
    /// Returns the nodes that an unfinished run of the same command has done already.
    pub fn begin_maintenance(
        &mut self,
        run: &Checksum,
        names: &[NodeName],
        restart: bool,
        now: Time,
    ) -> Result<Vec<NodeName>, NodeError> {
        match names.iter().find(|name| !self.nodes.contains_key(*name)) {
            Some(name) => Err(NodeError::Unknown(name.clone())),
            None => Ok(self.nodes.begin_run(run, names, restart, now)),
        }
    }

    /// Takes in what has become of the commands, and then starts as many turns as the limit allows.
    pub fn advance_maintenance(&mut self, step: &MaintenanceStep, by: &NodeName, now: Time) {
        for CommandEnd { node, failure } in &step.ended {
            if self.own_turn(node, step).is_some_and(|turn| turn.stage == Stage::Running) {
                self.command_ended(node, failure.as_deref(), now);
            }
        }
        for name in &step.nodes {
            let Some(turn) = self.own_turn(name, step).cloned() else { continue };
            self.nodes.attend(name, now);
            if turn.stage == Stage::Draining {
                self.follow_drain(name, &turn, step.is_interrupted, now);
            }
        }
        self.check_maintained_nodes(now);

        let has_failed = |name| self.stage_in(name, step) == Stage::Failed;
        if !step.is_winding_down && !step.is_interrupted && !step.nodes.iter().any(has_failed) {
            self.start_turns(step, by, now);
        }
    }

    fn own_turn(&self, name: &NodeName, step: &MaintenanceStep) -> Option<&Turn> {
        self.nodes.turn(name).filter(|turn| turn.process == step.process && turn.run == step.run)
    }

    fn command_ended(&mut self, name: &NodeName, failure: Option<&str>, now: Time) {
        if let Some(failure) = failure {
            return self.fail_turn(name, failure, now);
        }
        let tarter = self.nodes.status(name).and_then(|status| status.process_id);
        self.nodes.edit_turn(name, |turn| {
            turn.stage = Stage::Checking;
            turn.since = now;
            turn.tarter = tarter;
        });
    }

    fn follow_drain(&mut self, name: &NodeName, turn: &Turn, is_interrupted: bool, now: Time) {
        if is_interrupted {
            if let Some(failure) = &turn.failure {
                return self.fail_turn(name, failure, now);
            }
            self.events.record(EventKind::Maintenance, name, "it was called off", now);
            return self.nodes.end_turn(name, Standing::Due, now);
        }
        match (self.drain_awaits(name), turn.limits.drain) {
            (None, _) => self.nodes.edit_turn(name, |turn| {
                turn.stage = Stage::Running;
                turn.since = now;
            }),
            (Some(awaited), Some(limit)) if now.since(turn.since) > limit => {
                let why = format!("after {} its drain still waited for {awaited}", brief(limit));
                self.fail_turn(name, &why, now);
            }
            (Some(_), _) => {}
        }
    }

    /// Nodes that are out already go first, as their turns cost nothing and may bring them back.
    fn start_turns(&mut self, step: &MaintenanceStep, by: &NodeName, now: Time) {
        let limit = step.limits.max_unavailable;
        let mut out = count(self.unavailable_for(step));
        let is_busy = |name: &NodeName| {
            self.nodes.turn(name).is_some_and(|turn| turn.stage.is_under_way())
                && !self.is_turn_abandoned(name, now)
        };
        let room = limit.saturating_sub(count(self.nodes.keys().filter(|name| is_busy(name))));
        let due = (step.nodes.iter().filter(|name| !is_busy(name)))
            .filter_map(|name| self.node(name).zip(self.nodes.get(name)))
            .filter(|(_, record)| record.standing_in(&step.run) == Some(Standing::Due))
            // After a failover, it is not known yet whether such a node is in service.
            .filter(|(node, _)| {
                node.connected || node.health != Health::Ready || node.admission != Admission::Open
            });
        let mut due = Vec::from_iter(due.map(|(node, record)| (node, record.turn.clone())));
        due.sort_by_key(|(node, earlier)| (node.is_schedulable(), earlier.is_none()));

        for (node, earlier) in due.into_iter().take(room as usize) {
            if node.is_schedulable() && out >= limit {
                return;
            }
            out += u32::from(node.is_schedulable());
            let failure = earlier.and_then(|turn| match turn.stage {
                Stage::Running => Some("nobody saw how its command ended".into()),
                _ => turn.failure,
            });
            let turn = Turn {
                run: step.run.clone(),
                process: step.process,
                by: by.clone(),
                limits: step.limits,
                stage: Stage::Draining,
                since: now,
                failure,
                tarter: None,
                test_since: None,
            };
            self.nodes.give_turn(&node.name, turn);
            self.nodes.attend(&node.name, now);
            let detail = format!("by {by}, for maintenance");
            self.events.record(EventKind::Draining, &node.name, &detail, now);
        }
    }

    /// Moves on each node whose command has ended. A command may return before the Mac goes down, so
    /// the test VM is asked for only once the node has restarted, or has had time to.
    pub(super) fn check_maintained_nodes(&mut self, now: Time) {
        let is_checking = |turn: &Turn| turn.stage == Stage::Checking;
        for name in self.nodes.keys_where(|node| node.turn.as_ref().is_some_and(is_checking)) {
            let Some(turn) = self.nodes.turn(&name).cloned() else { continue };
            if turn.test_since.is_none() && self.is_ready_for_test(&name, &turn, now) {
                self.nodes.edit_turn(&name, |turn| turn.test_since = Some(now));
            }
            let waited = now.since(turn.since.max(self.clock.listening_since()));
            match self.check_awaits(&name) {
                None => {
                    self.nodes.end_turn(&name, Standing::Done, now);
                    let detail = "it is finished, and the node has passed its checks";
                    self.events.record(EventKind::Maintenance, &name, detail, now);
                }
                Some(awaited) if waited > turn.limits.settle.saturating_add(turn.limits.check) => {
                    let limit = brief(turn.limits.check);
                    let why = format!("{limit} after its command it still waited for {awaited}");
                    self.fail_turn(&name, &why, now);
                }
                Some(_) => {}
            }
        }
    }

    fn is_ready_for_test(&self, name: &NodeName, turn: &Turn, now: Time) -> bool {
        let Some(session) = self.nodes.connected(name) else { return false };
        let tarter = session.status.as_ref().and_then(|status| status.process_id);
        let has_restarted = turn.tarter.is_some() && tarter != turn.tarter;
        self.nodes.reboot_of(name).is_none()
            && (has_restarted || now.since(turn.since) >= turn.limits.settle)
    }

    fn fail_turn(&mut self, name: &NodeName, why: &str, now: Time) {
        let why = printable(why, MAX_FAILURE_CHARS);
        self.events.record(EventKind::Maintenance, name, &format!("it failed, as {why}"), now);
        self.nodes.edit_turn(name, |turn| turn.fail(why, now));
    }
}
