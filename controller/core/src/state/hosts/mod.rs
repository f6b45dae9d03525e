//! Node groups and their rented hosts.
//!
//! The scaler decides what to buy and what to give up. Its view may be old, so each of its intents
//! is checked again here, and is stored before AWS hears of it.
//!
//! A change to a host can remove its node, which is another owner's. So most methods return the
//! host as it should now be, and `flows::hosts` stores it.
//!
//! | File | Decides |
//! |---|---|
//! | `intents` | Whether each of the scaler's intents still holds |
//! | `observations` | What AWS's word on a host changes |
//! | `service` | Whether a host's node is in service, on its way there, or has failed to serve |
//! | `drain` | Whether a host is certain to have no job |
//! | `ami`, `ami_stages` | How the rollout of a new launch template is going |
//! | `released` | How long released hosts are remembered, and what has been spent this month |

mod ami;
mod ami_stages;
mod drain;
mod intents;
mod observations;
mod released;
mod service;

use std::{collections::BTreeMap, mem, sync::Arc};

pub use ami::AmiRolloutError;
pub use intents::IntentResult;
pub use released::REMEMBER;
pub use service::waits_for;
use tartfleet_model::base::{GroupId, HostName, Money, NodeName, Time};
use tartfleet_model::fleet::Fleet;
use tartfleet_model::host::{Group, Host, HostState, ScalingPlan};
use tartfleet_model::node::{ImageReport, NodeLabels};
use tartfleet_model::runner::Runner;
use tartfleet_model::view::EventKind;

use super::{
    clock::{LONGEST_PAUSE, at_most_ahead, not_ahead},
    events::NewEvent,
};
use crate::table::{Changed, Index, Table};

#[derive(Debug, Default)]
pub struct Hosts {
    groups: Table<GroupId, Group, GroupLabels>,
    rented: Table<HostName, Host>,
    /// These are kept for the bill.
    released: Table<HostName, Host>,
    released_cost: released::MonthlyCost,
    spent: Money,
    /// An index of `rented`, by the nodes of their instances.
    by_node: BTreeMap<NodeName, HostName>,
    /// When the scaler last told this leader that it had seen each group at AWS.
    surveyed: BTreeMap<GroupId, Time>,
    /// The pull that each starting node had under way when it was last looked at.
    pulls: BTreeMap<HostName, ImageReport>,
    has_scaler: bool,
    /// `None` until a scaler has told this leader its plan.
    plan: Option<ScalingPlan>,
    events: Vec<NewEvent>,
}

/// The labels that each group gives its nodes. Every report of a rented node needs them.
#[derive(Debug, Default)]
struct GroupLabels(BTreeMap<GroupId, NodeLabels>);

impl Index<Group> for GroupLabels {
    fn add(&mut self, group: &Arc<Group>) {
        self.0.insert(group.settings.id(), group.settings.node_labels());
    }

    fn remove(&mut self, group: &Arc<Group>) {
        self.0.remove(&group.settings.id());
    }
}

/// The node of a host's instance, until that instance is terminated or given a new disk.
pub fn live_node(host: &Host) -> Option<NodeName> {
    host.node().filter(|_| host.state <= HostState::Drained)
}

impl Hosts {
    pub fn load_group(&mut self, group: Group) {
        self.groups.load(group.settings.id(), group);
    }

    pub fn load(&mut self, host: Host) {
        self.by_node.extend(live_node(&host).map(|node| (node, host.name.clone())));
        self.rented.load(host.name.clone(), host);
    }

    pub fn load_released(&mut self, host: Host) {
        self.released.load(host.name.clone(), host);
    }

    pub fn rented(&self) -> impl Iterator<Item = &Host> {
        self.rented.values()
    }

    pub fn released(&self) -> impl Iterator<Item = &Host> {
        self.released.values()
    }

    pub fn of_node(&self, node: &NodeName) -> Option<&Host> {
        self.rented.get(self.by_node.get(node)?)
    }

    /// The labels that a rented node has from its group.
    pub fn labels_of(&self, node: &NodeName) -> Option<&NodeLabels> {
        self.groups.index().0.get(&self.of_node(node)?.group)
    }

    pub fn in_group<'a>(&'a self, group: &'a GroupId) -> impl Iterator<Item = &'a Host> + Clone {
        self.rented.values().filter(move |host| host.group == *group)
    }

    pub fn group(&self, id: &GroupId) -> Option<&Group> {
        self.groups.get(id)
    }

    pub fn has_groups(&self) -> bool {
        !self.groups.is_empty()
    }

    /// The fleet's groups in order of preference, and then the removed ones that still have hosts.
    pub fn groups<'a>(&'a self, fleet: &'a Fleet) -> impl Iterator<Item = &'a Group> {
        let listed = fleet.node_groups.iter().filter_map(|settings| self.group(&settings.id()));
        listed.chain(self.groups.values().filter(|group| group.removed))
    }

    /// What has been spent this month.
    pub fn spent(&self) -> Money {
        self.spent
    }

    pub fn has_scaler(&self) -> bool {
        self.has_scaler
    }

    pub fn set_has_scaler(&mut self, has_scaler: bool) {
        self.has_scaler = has_scaler;
    }

    /// The last plan of the scaler, for as long as one is running.
    pub fn plan(&self) -> Option<&ScalingPlan> {
        self.plan.as_ref().filter(|_| self.has_scaler)
    }

    pub fn set_plan(&mut self, plan: ScalingPlan) {
        self.plan = Some(plan);
    }

    /// Keeps a record of each group in the fleet, and of each removed one until its hosts are gone.
    pub fn follow_fleet(&mut self, fleet: &Fleet, now: Time) {
        for settings in &fleet.node_groups {
            let stored = self.group(&settings.id()).cloned();
            let mut group = stored.unwrap_or_else(|| Group::new(settings.clone(), now));
            // The `ec2` block says which instances may join, so a new one has to be proven again.
            if group.settings.ec2 != settings.ec2 {
                group.doubt_afresh();
            }
            self.groups
                .put(settings.id(), Group { settings: settings.clone(), removed: false, ..group });
        }
        let is_listed =
            |id: &GroupId| fleet.node_groups.iter().any(|settings| settings.id() == *id);
        for id in self.groups.keys_where(|group| !is_listed(&group.settings.id())) {
            if self.in_group(&id).next().is_some() {
                self.groups.edit(&id, |group| group.removed = true);
            } else {
                self.groups.remove(&id);
                self.surveyed.remove(&id);
            }
        }
    }

    /// Returns the node that a host has had and will not have once it is `next`, and forgets its
    /// link.
    pub fn unlink_old_node(&mut self, next: &Host) -> Option<NodeName> {
        let old = self
            .rented
            .get(&next.name)?
            .node()
            .filter(|old| Some(old) != live_node(next).as_ref())?;
        self.by_node.remove(&old);
        Some(old)
    }

    pub fn put(&mut self, host: Host) {
        self.by_node.extend(live_node(&host).map(|node| (node, host.name.clone())));
        if host.state == HostState::Released || self.released.contains_key(&host.name) {
            self.released_cost = released::MonthlyCost::default();
        }
        let (from, to) = match host.state {
            HostState::Released => (&mut self.rented, &mut self.released),
            _ => (&mut self.released, &mut self.rented),
        };
        from.remove(&host.name);
        to.put(host.name.clone(), host);
    }

    pub fn mend_times(&mut self, now: Time) {
        let past = not_ahead(now);
        self.rented.edit_all(|host| {
            let waits = host.unfit_since.iter_mut().chain(&mut host.unheard_since);
            let steps = host.launched.iter_mut().chain(&mut host.served);
            waits.chain(steps).chain([&mut host.since, &mut host.ordered]).for_each(past);
            host.rates.0.iter_mut().for_each(|rate| past(&mut rate.since));
        });
        self.groups.edit_all(|group| {
            [&mut group.last_failed_node, &mut group.rollout.began].into_iter().for_each(past);
            group.rollout.failures.0.iter_mut().for_each(|period| past(&mut period.began));
            group.evidence.failure.iter_mut().for_each(|failure| past(&mut failure.launched));
            group.mishap.iter_mut().for_each(|mishap| past(&mut mishap.at));
            let pauses = group.setback.iter_mut().map(|setback| &mut setback.until);
            pauses.for_each(at_most_ahead(LONGEST_PAUSE, now));
        });
    }

    pub fn take_events(&mut self) -> Vec<NewEvent> {
        mem::take(&mut self.events)
    }

    pub fn take_changed_released(&mut self) -> Changed<HostName, Host> {
        self.released.take_changed()
    }

    pub fn take_changed_rented(&mut self) -> Changed<HostName, Host> {
        self.rented.take_changed()
    }

    pub fn take_changed_groups(&mut self) -> Changed<GroupId, Group> {
        self.groups.take_changed()
    }

    fn of_runner(&self, runner: &Runner) -> Option<&Host> {
        self.of_node(runner.node.as_ref()?)
    }

    fn tell(&mut self, kind: EventKind, subject: impl ToString, detail: &str, at: Time) {
        self.events.push(NewEvent::new(kind, subject, detail, at));
    }

    /// Gives some of a group's hosts their full time to come into service again.
    fn restart_timeouts(&mut self, id: &GroupId, which: fn(&Host) -> bool, now: Time) {
        for name in self.rented.keys_where(|host| host.group == *id && which(host)) {
            self.rented.edit(&name, |host| {
                host.unfit_since = Some(now);
                host.failure = None;
            });
        }
    }
}
