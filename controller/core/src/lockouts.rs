//! Names whose earlier certificates are refused. This reaches keys that the store has never seen, as
//! they were certified after the backup that it was restored from.

use serde::{Deserialize, Serialize};
use tartfleet_model::{Credential, NodeName, Role, Time};

use crate::Cluster;

/// A person often has the name of a Mac, as both default to the host's.
#[derive(
    Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, strum::Display,
)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum Holders {
    Nodes,
    Others,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Lockout {
    pub(crate) holders: Holders,
    pub(crate) name: NodeName,
    /// Certificates from this second on are let in, so the name can join again.
    pub(crate) before: Time,
}

impl Lockout {
    pub(crate) fn id(&self) -> (Holders, NodeName) {
        (self.holders, self.name.clone())
    }
}

impl Cluster {
    pub(crate) fn lock_out(&mut self, holders: Holders, name: &NodeName, now: Time) {
        let lockout = Lockout { holders, name: name.clone(), before: now.whole_seconds() };
        self.lockouts.put(lockout.id(), lockout);
    }

    pub(crate) fn is_locked_out(&self, shown: &Credential, issued: Time) -> bool {
        let holders = if shown.role == Role::Node { Holders::Nodes } else { Holders::Others };
        self.lockouts.get(&(holders, shown.name.clone())).is_some_and(|it| issued < it.before)
    }

    pub(crate) fn expire_lockouts(&mut self, now: Time) {
        let is_over = |it: &Lockout| now >= it.before + Credential::LONGEST_LIFETIME;
        for id in self.lockouts.keys_where(|it| self.is_sure_of_time() && is_over(it)) {
            self.lockouts.remove(&id);
        }
    }
}
