//! Node groups and their hosts.
//!
//! The scaler decides. Here each of its intents is checked against the limits and the promises, as
//! its view may be old, and is stored before AWS hears of it.

mod ami;
mod hosts;
mod intents;
mod released;
mod service;
mod vacancy;

use std::collections::BTreeMap;

pub use ami::AmiRolloutError;
pub use released::REMEMBER;
use released::Review;
use tartfleet_model::{
    Estate, Group, GroupId, Host, HostName, HostState, ImageReport, Intent, Money, NodeName, Plan,
    Time, count,
};

use crate::{Cluster, table::Table};

#[derive(Debug, Default)]
pub struct Rented {
    pub groups: Table<GroupId, Group>,
    pub hosts: Table<HostName, Host>,
    /// Kept for the bill.
    pub released: Table<HostName, Host>,
    review: Review,
    spent: Money,
    /// An index of `hosts`, by their instances' nodes.
    by_node: BTreeMap<NodeName, HostName>,
    /// When this leader was last told that each group had been seen.
    surveyed: BTreeMap<GroupId, Time>,
    /// The pull that each starting node had under way when it was last judged.
    pulls: BTreeMap<HostName, ImageReport>,
    pub has_scaler: bool,
    /// `None` until a scaler has told this leader one.
    pub plan: Option<Plan>,
}

impl Rented {
    pub fn load(&mut self, host: Host) {
        let node = host.node().filter(|_| host.state <= HostState::Drained);
        self.by_node.extend(node.map(|node| (node, host.name.clone())));
        self.hosts.load(host.name.clone(), host);
    }

    pub fn host_of(&self, node: &NodeName) -> Option<&Host> {
        self.hosts.get(self.by_node.get(node)?)
    }

    pub fn hosts_in<'a>(&'a self, group: &'a GroupId) -> impl Iterator<Item = &'a Host> + Clone {
        self.hosts.values().filter(move |host| host.group == *group)
    }
}

impl Cluster {
    /// Carries out those of the scaler's intents that still hold, and returns how many did not.
    pub fn intend(&mut self, intents: &[Intent], now: Time) -> u32 {
        if !self.may_scale(now) {
            return count(intents);
        }
        let (facts, choices): (Vec<_>, Vec<_>) = intents.iter().partition(|it| it.is_fact());
        let mut refused = 0;
        for batch in [facts, choices] {
            for intent in batch {
                refused += u32::from(self.carry_out(intent, now).is_none());
            }
            self.judge_hosts(now);
        }
        self.advance_ami_rollouts(now);
        self.follow_groups(now);
        self.reckon_bill(now);
        refused
    }

    pub fn estate(&self) -> Estate {
        Estate {
            scaling: self.fleet.scaling.clone(),
            groups: self.groups().cloned().collect(),
            hosts: self.rented.hosts.values().cloned().collect(),
            settled: self.has_heard_every_ready_node(),
            spent: self.rented.spent,
        }
    }

    /// In order of preference, and then the removed ones that still have hosts.
    pub fn groups(&self) -> impl Iterator<Item = &Group> {
        let groups = &self.rented.groups;
        let listed = self.fleet.node_groups.iter().filter_map(|it| groups.get(&it.id()));
        listed.chain(groups.values().filter(|group| group.removed))
    }

    pub fn set_has_scaler(&mut self, has_scaler: bool) {
        self.rented.has_scaler = has_scaler;
    }

    pub fn set_plan(&mut self, plan: Plan) {
        self.rented.plan = Some(plan);
    }

    /// The active scaler's last.
    pub fn scaler_plan(&self) -> Option<&Plan> {
        self.rented.plan.as_ref().filter(|_| self.rented.has_scaler)
    }

    /// Keeps a record of each group in the fleet, and of each other one until its hosts are gone.
    pub(crate) fn follow_groups(&mut self, now: Time) {
        let Rented { groups, hosts, surveyed, .. } = &mut self.rented;
        for settings in &self.fleet.node_groups {
            let stored = groups.get(&settings.id()).cloned();
            let mut group = stored.unwrap_or_else(|| Group::new(settings.clone(), now));
            // The block is part of the set-up, as it says which instances may join.
            if group.settings.ec2 != settings.ec2 {
                group.doubt_afresh();
            }
            groups
                .put(settings.id(), Group { settings: settings.clone(), removed: false, ..group });
        }
        let listed = |id: &GroupId| self.fleet.node_groups.iter().any(|it| it.id() == *id);
        for id in groups.keys_where(|group| !listed(&group.settings.id())) {
            if hosts.values().any(|host| host.group == id) {
                groups.edit(&id, |group| group.removed = true);
            } else {
                groups.remove(&id);
                surveyed.remove(&id);
            }
        }
    }
}
