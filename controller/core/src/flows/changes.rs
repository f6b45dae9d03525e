//! Collects what has changed: the records to store, and then what to tell nodes and the scheduler.

use std::sync::Arc;

use tartfleet_model::base::{NodeName, Time};
use tartfleet_model::node::{AssignedRunner, Assignment, Node};
use tartfleet_model::placement::PoolPolicy;
use tartfleet_model::runner::Order;

use crate::{
    cluster::Cluster,
    state::{caches::CacheCount, job_results::JobResult},
    storage::{Change, Key, Record, page_changes},
};

/// What has happened since [`Cluster::take_changes`] was last called.
#[derive(Debug, Default)]
pub struct Changes {
    /// Each key is here at most once. Any first part of the list is safe to store alone.
    pub records: Vec<Change>,
    /// These are to be sent once `records` are durable.
    pub assignments: Vec<(NodeName, Arc<Assignment>)>,
    /// The nodes whose state has changed, as the scheduler sees it.
    pub nodes: Vec<Node>,
    /// Every pool's policy, if any has changed.
    pub policies: Option<Vec<PoolPolicy>>,
    pub job_results: Vec<JobResult>,
    pub cache_counts: Vec<CacheCount>,
}

impl Cluster {
    /// Ends an update: makes runners for any new jobs, and returns all that has changed.
    pub fn finish_update(&mut self, now: Time) -> Changes {
        self.scale_up(now);
        self.offer_room_to_reservations();
        self.take_changes()
    }

    pub fn take_changes(&mut self) -> Changes {
        let mut changes = Changes {
            records: self.take_records(),
            policies: self.pools.take_changed_policies(),
            job_results: self.job_results.take_published(),
            cache_counts: self.caches.take_published(),
            ..Changes::default()
        };
        if self.caches.take_has_ended_any() {
            self.nodes.touch_all();
        }
        while let Some(name) = self.nodes.pop_touched() {
            let (node, assignment) = (self.node(&name), self.assignment(&name));
            changes.nodes.extend(self.nodes.publish(&name, node));
            changes
                .assignments
                .extend(self.nodes.assign(&name, assignment).map(|sent| (name, sent)));
        }
        changes
    }

    /// A large change is stored in several transactions, and the leader may die between them. So
    /// the records are in an order in which any first part leaves the store safe.
    fn take_records(&mut self) -> Vec<Change> {
        let mut all = Vec::new();
        // Who made a change, and whom it locks out, are stored before the change.
        self.audit.take_changed().add_to(&mut all, Key::Audit, Record::Audit);
        self.logins.take_changed().add_to(&mut all, Key::Login, Record::Login);
        self.credentials.take_changed().add_to(&mut all, Key::Credential, Record::Credential);
        self.credentials.take_changed_lockouts().add_to(&mut all, Key::Lockout, Record::Lockout);
        self.former_pools.take_changed().add_to(&mut all, Key::FormerPool, Record::FormerPool);
        all.extend(self.unstored.drain(..).map(Change::Put));
        self.holds.take_changed().add_to(&mut all, Key::Hold, Record::Hold);
        // A cache comes before the runner that is granted it.
        self.caches.take_changed().add_to(&mut all, Key::Cache, Record::Cache);
        // An entry of the history comes before the deletion of the live record that it replaces.
        self.history.take_changed().add_to(&mut all, Key::Past, Record::Past);
        // A claim's registration comes before its runner, so that none can leak.
        self.registrations.take_changed().add_to(&mut all, Key::Registration, Record::Registration);
        // Within a table deletions come first, so room is freed before it is bound again.
        self.runners.take_changed().add_to(&mut all, Key::Runner, Record::Runner);
        self.jobs.take_changed().add_to(&mut all, Key::Job, Record::Job);
        self.images.take_changed_templates().add_to(&mut all, Key::Template, Record::Template);
        self.images.take_changed_rollouts().add_to(&mut all, Key::Rollout, Record::Rollout);
        self.sources.github_mut().take_changed().add_to(&mut all, Key::ScaleSet, Record::ScaleSet);
        // A node is deleted after its runners, and is drained before its host is.
        self.nodes.take_changed().add_to(&mut all, Key::Node, Record::Node);
        self.tokens.take_changed().add_to(&mut all, Key::Token, Record::Token);
        self.hosts.take_changed_released().add_to(
            &mut all,
            Key::ReleasedHost,
            Record::ReleasedHost,
        );
        self.hosts.take_changed_rented().add_to(&mut all, Key::Host, Record::Host);
        self.hosts.take_changed_groups().add_to(&mut all, Key::Group, Record::Group);
        self.events.take_changed().add_to(&mut all, Key::Event, Record::Event);
        // A job is entered in the ledger after its runner is gone, so that it cannot be entered
        // twice.
        all.extend(page_changes(self.ledger.take_changed()));
        self.meter.take_changed().add_to(&mut all, Key::Usage, Record::Usage);
        all
    }

    /// Everything that a node should be doing. It is always sent whole.
    fn assignment(&self, name: &NodeName) -> Assignment {
        let Some(node) = self.nodes.get(name) else { return Assignment::default() };
        let runners = self.runners.on(name).map(|runner| AssignedRunner {
            name: runner.name.clone(),
            pool: runner.pool.clone(),
            spec: runner.spec.clone(),
            order: runner.order,
            stop_reason: runner.retiring.filter(|_| runner.order == Order::Stop),
            wanted: runner.timeline.wanted,
        });
        let programs = (self.sources.programs(&self.images, &self.fleet)).filter(|program| {
            self.fleet.pool(&program.pool).is_some_and(|pool| node.could_hold(pool))
        });
        Assignment {
            runners: runners.collect(),
            images: self.images.wanted_on(name, self.seen()),
            tag_look_ups: self.images.look_ups_for(name),
            programs: programs.collect(),
            test_since: node.test_since(),
            leaving: node.leaving,
            reboot: node.reboot.as_ref().and_then(|reboot| reboot.order()),
            hold_orders: self.holds.orders_for(name, self.seen()),
            caches: self.cache_assignment(node),
            heartbeat_interval: self.settings.heartbeat_interval,
            ..Assignment::default()
        }
    }
}
