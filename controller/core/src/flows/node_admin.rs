//! Cordoning, draining and removing a node.

use tartfleet_model::base::{NodeName, Time};
use tartfleet_model::node::Admission;
use tartfleet_model::operations::{MaintenanceStage, OrderNote};
use tartfleet_model::runner::{Outcome, Reason, Runner};
use tartfleet_model::view::EventKind;

use crate::{
    cluster::Cluster,
    state::{access::Holders, nodes::Standing},
};

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum NodeError {
    #[error("there is no node called {0}; `tartfleet get nodes` lists them")]
    Unknown(NodeName),
    #[error(
        "{0} still has runners that may have jobs, or a held VM; run `tartfleet drain {0} --wait` first, or give --force"
    )]
    HasRunners(NodeName),
    #[error("the scaler is draining {0}; `tartfleet plan` says why")]
    Leaving(NodeName),
    #[error("`tartfleet maintain` is running its command for {0}; wait for that, or stop it")]
    InMaintenance(NodeName),
    #[error("{0} has begun to reboot, which cannot be called off; try again once it is back")]
    Rebooting(NodeName),
}

impl Cluster {
    /// As [`Self::set_admissions`], for one node and with no word of who or why.
    pub fn set_admission(
        &mut self,
        name: &NodeName,
        admission: Admission,
        force: bool,
        now: Time,
    ) -> Result<(), NodeError> {
        self.set_admissions(
            std::slice::from_ref(name),
            admission,
            force,
            &OrderNote::default(),
            now,
        )
    }

    /// Changes all of the nodes or none. Opening a node also ends its quarantine and its turn in
    /// maintenance. A drain with `force` also stops jobs and ends holds.
    pub fn set_admissions(
        &mut self,
        names: &[NodeName],
        admission: Admission,
        force: bool,
        note: &OrderNote,
        now: Time,
    ) -> Result<(), NodeError> {
        for name in names {
            self.nodes.session(name).ok_or_else(|| NodeError::Unknown(name.clone()))?;
            if admission == Admission::Open {
                self.check_may_open(name, now)?;
            }
        }
        for name in names {
            let kind = match admission {
                Admission::Open => EventKind::Uncordoned,
                Admission::Cordoned => EventKind::Cordoned,
                Admission::Draining => EventKind::Draining,
            };
            if admission != Admission::Open
                || self.nodes.get(name).is_some_and(|node| !node.is_open())
            {
                self.events.record(kind, name, &note.describe(), now);
            }
            self.nodes.set_admission(name, admission, note.clone(), now);
            // A person who cordons a node that maintenance has failed on takes it over.
            let is_left = self.nodes.turn(name).is_some_and(|turn| !turn.stage.is_under_way());
            if admission == Admission::Open || is_left {
                self.nodes.end_turn(name, Standing::CalledOff, now);
            }
            if admission == Admission::Open {
                self.call_off_reboot(name, now);
            }
            if force && admission == Admission::Draining {
                for runner in self.runners.names_on(name) {
                    self.stop(&runner, Reason::Forced, now);
                }
                self.unhold_on(name, &[], "its node was drained by force", now);
            }
        }
        Ok(())
    }

    fn check_may_open(&self, name: &NodeName, now: Time) -> Result<(), NodeError> {
        if self.nodes.get(name).is_some_and(|node| node.leaving.is_some()) {
            return Err(NodeError::Leaving(name.clone()));
        }
        // The command may be about to reboot the Mac, under any job that it was given now.
        let is_running =
            self.nodes.turn(name).is_some_and(|turn| turn.stage == MaintenanceStage::Running);
        if is_running && !self.is_turn_abandoned(name, now) {
            return Err(NodeError::InMaintenance(name.clone()));
        }
        if !self.may_call_off_reboot(name) {
            return Err(NodeError::Rebooting(name.clone()));
        }
        Ok(())
    }

    pub fn remove_node(
        &mut self,
        name: &NodeName,
        force: bool,
        now: Time,
    ) -> Result<(), NodeError> {
        self.nodes.session(name).ok_or_else(|| NodeError::Unknown(name.clone()))?;
        let is_busy =
            self.runners.on(name).any(Runner::is_claimed) || self.holds.on(name).next().is_some();
        if is_busy && !force {
            return Err(NodeError::HasRunners(name.clone()));
        }
        // The node stops these by itself, once it finds that it is locked out.
        let unclaimed = self.runners.on(name).filter(|runner| !runner.is_claimed());
        for runner in Vec::from_iter(unclaimed.map(|runner| runner.name.clone())) {
            self.end(&runner, Reason::Drained.into(), now);
        }
        self.forget_node(name, "it was removed, and is left to finish any job", now);
        self.credentials.lock_out(Holders::Nodes, name, now);
        Ok(())
    }

    /// The node's own record goes last, as the steps before that look it up.
    pub(super) fn forget_node(&mut self, name: &NodeName, why: &str, now: Time) {
        for runner in self.runners.names_on(name) {
            self.end(&runner, Outcome::new(Reason::NodeLost, why), now);
        }
        self.unhold_on(name, &[], "its node is gone", now);
        if let Some(node) = self.nodes.get(name) {
            self.credentials.revoke_node(name, &node.key, now);
        }
        self.strikes.forget_node(name);
        self.job_results.forget_node(name);
        self.nodes.remove(name);
    }
}
