//! Cordoning, draining and removing a node.

use tartfleet_model::base::{NodeName, Time};
use tartfleet_model::node::Admission;
use tartfleet_model::runner::{Outcome, Reason, Runner};

use crate::{cluster::Cluster, state::access::Holders};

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
}

impl Cluster {
    /// Opening a node also ends its quarantine. A drain with `force` also stops jobs and ends
    /// holds.
    pub fn set_admission(
        &mut self,
        name: &NodeName,
        admission: Admission,
        force: bool,
        now: Time,
    ) -> Result<(), NodeError> {
        self.nodes.session(name).ok_or_else(|| NodeError::Unknown(name.clone()))?;
        let is_leaving = self.nodes.get(name).is_some_and(|node| node.leaving.is_some());
        if is_leaving && admission == Admission::Open {
            return Err(NodeError::Leaving(name.clone()));
        }
        self.nodes.set_admission(name, admission);
        if force && admission == Admission::Draining {
            for runner in self.runners.names_on(name) {
                self.stop(&runner, Reason::Forced, now);
            }
            self.unhold_on(name, &[], "its node was drained by force", now);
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
