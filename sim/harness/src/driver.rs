//! The loops of the controller and the scheduler, without their threads, timers and network.
//!
//! As in the server, a change takes effect in memory at once, and the scheduler sees it then.
//! Whatever acts on the change waits in the journal, until the caller has stored the change.

use std::{
    collections::{BTreeMap, VecDeque},
    ops::{Deref, DerefMut},
    sync::Arc,
};

use tartfleet_core::{Change, Changes, Cluster, Effect, Key, LoadError, Record, Settings};
use tartfleet_model::base::{ClusterId, NodeName, Time};
use tartfleet_model::job::Job;
use tartfleet_model::node::{Assignment, Node};
use tartfleet_model::placement::{Proposal, Watcher};
use tartfleet_model::promises;
use tartfleet_placement::Cache;

/// One leader's term. It dereferences to its [`Cluster`]. Whatever is changed that way becomes one
/// update with the next call to [`Self::publish`].
pub struct Driver<Reply = ()> {
    cluster: Cluster,
    /// The scheduler's cache. Like `watched_nodes`, it learns only of published changes.
    cache: Cache,
    watched_nodes: BTreeMap<NodeName, Node>,
    /// How many times one of `watched_nodes` has changed.
    pub node_changes: usize,
    /// Oldest first.
    pub journal: VecDeque<Entry<Reply>>,
}

/// Records to store, and what may be done once they are stored.
pub struct Entry<Reply = ()> {
    pub records: Vec<Change>,
    pub assignments: Vec<(NodeName, Arc<Assignment>)>,
    pub effects: Vec<Effect>,
    pub reply: Option<Reply>,
}

impl<Reply> Default for Entry<Reply> {
    fn default() -> Self {
        Self { records: Vec::new(), assignments: Vec::new(), effects: Vec::new(), reply: None }
    }
}

impl<Reply> Driver<Reply> {
    /// Begins a term, with a scheduler that has listed the whole state. `seed` makes runner names.
    pub fn load(
        settings: Settings,
        records: Vec<Record>,
        seed: u64,
        now: Time,
    ) -> Result<Self, LoadError> {
        let id = ClusterId::new([1; 4]);
        let mut cluster = Cluster::load(id, "ca", settings, records, seed, now)?;
        cluster.set_has_scheduler(true);
        let (mut cache, mut watched_nodes) = (Cache::default(), BTreeMap::new());
        cache.set_pools(cluster.policies().to_vec());
        for node in cluster.nodes() {
            cache.set_node(node.name.clone(), Some(node.clone()));
            watched_nodes.insert(node.name.clone(), node);
        }
        for runner in cluster.live_runners() {
            cache.set_runner(runner.name.clone(), Some(runner.clone()));
        }
        Ok(Self { cluster, cache, watched_nodes, node_changes: 0, journal: VecDeque::new() })
    }

    /// Changes the cluster, and publishes the change.
    pub fn update<T>(&mut self, now: Time, change: impl FnOnce(&mut Cluster) -> T) -> T {
        let result = change(&mut self.cluster);
        self.publish(now);
        result
    }

    /// Ends an update: shows its changes to the scheduler, and puts them in the journal. Returns
    /// whether any record has changed.
    pub fn publish(&mut self, now: Time) -> bool {
        self.publish_with(None, now)
    }

    /// The same, with a reply that may be sent only once the update is stored.
    pub fn publish_with(&mut self, reply: Option<Reply>, now: Time) -> bool {
        let Changes { records, assignments, nodes, policies, .. } = self.cluster.finish_update(now);
        if let Some(policies) = policies {
            self.cache.set_pools(policies);
        }
        self.node_changes += nodes.len();
        for node in nodes {
            self.cache.set_node(node.name.clone(), Some(node.clone()));
            self.watched_nodes.insert(node.name.clone(), node);
        }
        for change in &records {
            match change {
                Change::Put(Record::Runner(runner)) => {
                    self.cache.set_runner(runner.name.clone(), Some(runner.clone()));
                }
                Change::Delete(Key::Runner(name)) => self.cache.set_runner(name.clone(), None),
                Change::Delete(Key::Node(name)) => {
                    self.cache.set_node(name.clone(), None);
                    self.watched_nodes.remove(name);
                }
                _ => {}
            }
        }
        let has_changed = !records.is_empty();
        if has_changed || !assignments.is_empty() || reply.is_some() {
            self.journal.push_back(Entry { records, assignments, effects: Vec::new(), reply });
        }
        has_changed
    }

    /// Runs one reconcile pass, as an update of its own. Returns whether that changed any record.
    pub fn reconcile(&mut self, now: Time) -> bool {
        let effects = self.cluster.reconcile(now);
        let has_changed = self.publish(now);
        if !effects.is_empty() {
            self.journal.push_back(Entry { effects, ..Entry::default() });
        }
        has_changed
    }

    /// What the scheduler would propose, from the changes that have been published.
    pub fn proposals(&self, now: Time) -> Vec<Proposal> {
        self.cache.plan(now)
    }

    /// Runs one whole pass of the scheduler, in as many batches as that takes. Returns the
    /// proposals that were refused.
    pub fn schedule(&mut self, now: Time) -> Vec<Proposal> {
        let mut refused = Vec::new();
        loop {
            let mut batch = self.proposals(now);
            let proposed = batch.len();
            if proposed > 0 {
                batch.retain(|proposal| !self.cluster.propose(proposal, now));
                self.publish(now);
            }
            let is_last = proposed < Cache::BATCH || batch.len() == proposed;
            refused.append(&mut batch);
            if is_last {
                return refused;
            }
        }
    }

    /// The nodes as the scheduler and the scaler see them.
    pub fn watched_nodes(&self) -> &BTreeMap<NodeName, Node> {
        &self.watched_nodes
    }

    /// Checks the cluster's nodes and runners, and these jobs, against the promises.
    pub fn broken_promises(&self, jobs: &[Job]) -> Vec<promises::Broken> {
        let nodes = Vec::from_iter(self.cluster.nodes());
        let runners = Vec::from_iter(self.cluster.live_runners().cloned());
        promises::check(&nodes, &runners, jobs)
    }
}

impl<Reply> Deref for Driver<Reply> {
    type Target = Cluster;

    fn deref(&self) -> &Cluster {
        &self.cluster
    }
}

impl<Reply> DerefMut for Driver<Reply> {
    fn deref_mut(&mut self) -> &mut Cluster {
        &mut self.cluster
    }
}

#[test]
fn a_runner_that_ran_two_jobs_breaks_a_promise() {
    let now = Time::default();
    let driver = <Driver>::load(Settings::default(), Vec::new(), 0, now).unwrap();
    let runner = tartfleet_model::base::RunnerName::new(driver.id(), 1);
    let jobs = [1, 2].map(|id| Job {
        pool: "macos".parse().ok(),
        runner: Some(runner.clone()),
        ..crate::build::queued_job(id, [].into(), now)
    });
    assert_eq!(driver.broken_promises(&jobs), [promises::Broken::RanTwoJobs(runner)]);
}
