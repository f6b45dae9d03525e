//! The scheduler's cache. It indexes nodes so that a pass scales with the pending runners, and not
//! with the size of the fleet.
//!
//! Nodes that look alike to placement are in one equivalence class, and a pass takes the nodes of a
//! class in order. So a pass of a few steps needs to see only the first few nodes of each class.

use std::{
    collections::{BTreeMap, BTreeSet, btree_map::Entry},
    sync::Arc,
};

use foldhash::HashMap;
use tartfleet_model::base::{NodeName, PoolName, RunnerName, Time};
use tartfleet_model::node::{Node, Selector};
use tartfleet_model::placement::{PoolPolicy, Proposal, Watcher};
use tartfleet_model::runner::{Phase, Runner};

use crate::{equivalence::EquivalenceClass, node_info::NodeInfo, occupancy::Occupancy, pass::Pass};

#[derive(Default)]
pub struct Cache {
    pools: Vec<PoolPolicy>,
    runners: HashMap<RunnerName, Arc<Runner>>,
    pending: BTreeMap<PoolName, BTreeMap<(Time, RunnerName), Arc<Runner>>>,
    occupancy: Occupancy,
    /// They are boxed to save memory, as up to half of a hash map's slots are empty.
    nodes: HashMap<NodeName, Box<CachedNode>>,
    classes: BTreeMap<Arc<EquivalenceClass>, Members>,
    /// The selectors that the classes tell apart. They include that of every pool and pending runner.
    selectors: Vec<Selector>,
}

#[derive(Default)]
struct CachedNode {
    /// `None` if a runner is bound to this node, and the node itself is not known.
    node: Option<Node>,
    /// In order of name.
    runners: Vec<Arc<Runner>>,
    /// Its keys in `classes` and in `Members::by_age`. `None` if it is not schedulable.
    filed: Option<(Arc<EquivalenceClass>, Time)>,
}

/// The nodes of one class. They get work in order of name, and are nominated for a large runner in
/// order of the age of their newest VM.
#[derive(Default)]
struct Members {
    by_name: BTreeSet<NodeName>,
    by_age: BTreeSet<(Time, NodeName)>,
}

impl Cache {
    /// A plan may be cut short once it has this many proposals. A longer pass would cost more than
    /// a call to the controller and a fresh pass.
    pub const BATCH: usize = 32;
    /// The same, while at least twice as many runners wait.
    const LARGE_BATCH: usize = 128;

    /// Returns the first part of what [`plan`](crate::plan) would return. It is empty only if that is.
    pub fn plan(&self, now: Time) -> Vec<Proposal> {
        let waiting: usize = self.pending.values().map(BTreeMap::len).sum();
        let batch = if waiting < 2 * Self::LARGE_BATCH { Self::BATCH } else { Self::LARGE_BATCH };
        // A limit of two steps allows one proposal, which is all that most passes make. If it is too
        // few, the pass is run again with 4, 16, 64 and so on.
        let mut steps = 2;
        loop {
            let pending = self.pending.values().flat_map(|line| line.values().take(steps));
            let infos = self.first_of_each_class(steps, now);
            let pending = pending.map(Arc::as_ref);
            let mut pass = Pass::new(&self.pools, infos, pending, &self.occupancy, steps, now);
            if pass.run().is_ok() || pass.proposals.len() >= batch {
                return pass.proposals;
            }
            steps = steps.saturating_mul(steps.min(4));
        }
    }

    /// The nodes are in order of name.
    fn first_of_each_class(&self, count: usize, now: Time) -> Vec<NodeInfo<'_>> {
        let mut names = Vec::with_capacity(self.classes.len() * 2);
        for (class, Members { by_name, by_age }) in self.classes.values().enumerate() {
            names.extend(by_name.iter().take(count).map(|name| (name, class)));
            if by_name.len() > count {
                names.extend(by_age.iter().take(count).map(|(_, name)| (name, class)));
            }
        }
        names.sort_unstable();
        names.dedup();
        let mut infos = Vec::<NodeInfo>::with_capacity(names.len());
        let mut last_of_class = vec![None; self.classes.len()];
        for (name, class) in names {
            let Some(CachedNode { node: Some(node), runners, .. }) =
                self.nodes.get(name).map(Box::as_ref)
            else {
                continue;
            };
            let mut info = NodeInfo::new(node);
            runners.iter().for_each(|runner| info.add(runner, now));
            info.twin = last_of_class.get_mut(class).and_then(|last| last.replace(infos.len()));
            infos.push(info);
        }
        infos
    }

    /// Sorts the nodes into classes afresh, by the selectors that are now in use. That is needed
    /// only when a new one appears.
    fn classify_again(&mut self) {
        let pending = self.runners.values().filter(|runner| runner.phase == Phase::Pending);
        let specs =
            pending.map(|runner| &runner.spec).chain(self.pools.iter().map(|pool| &pool.spec));
        let selectors = BTreeSet::from_iter(specs.map(|spec| &spec.selector));
        self.selectors = selectors.into_iter().cloned().collect();
        for name in Vec::from_iter(self.nodes.keys().cloned()) {
            self.edit_node(&name, |_| {});
        }
    }

    /// Changes what is known of a node, and moves it to the class that it then belongs to.
    fn edit_node(&mut self, name: &NodeName, edit: impl FnOnce(&mut CachedNode)) {
        let place = self.nodes.entry(name.clone()).or_default();
        edit(place);
        let schedulable = place.node.as_ref().filter(|node| node.is_schedulable());
        let due =
            schedulable.map(|node| EquivalenceClass::of(node, &place.runners, &self.selectors));
        let is_filed = |(class, since): &(Arc<EquivalenceClass>, Time)| {
            due.as_ref().is_some_and(|due| *since == due.1 && **class == due.0)
        };
        if place.filed.as_ref().is_some_and(is_filed) {
            return;
        }
        if let Some((class, since)) = place.filed.take()
            && let Entry::Occupied(mut members) = self.classes.entry(class)
        {
            members.get_mut().by_name.remove(name);
            members.get_mut().by_age.remove(&(since, name.clone()));
            if members.get().by_name.is_empty() {
                members.remove();
            }
        }
        if let Some((class, since)) = due {
            let entry = self.classes.entry(class.into());
            place.filed = Some((entry.key().clone(), since));
            let members = entry.or_default();
            members.by_name.insert(name.clone());
            members.by_age.insert((since, name.clone()));
        } else if place.node.is_none() && place.runners.is_empty() {
            self.nodes.remove(name);
        }
    }
}

impl Watcher for Cache {
    fn set_pools(&mut self, pools: Vec<PoolPolicy>) {
        self.pools = pools;
        if self.pools.iter().any(|pool| !self.selectors.contains(&pool.spec.selector)) {
            self.classify_again();
        }
    }

    fn set_node(&mut self, name: NodeName, node: Option<Node>) {
        self.edit_node(&name, |place| place.node = node);
    }

    fn set_runner(&mut self, name: RunnerName, runner: Option<Runner>) {
        if let Some(old) = self.runners.remove(&name) {
            self.occupancy.remove(&old);
            if let Some(line) = self.pending.get_mut(&old.pool) {
                line.remove(&(old.timeline.wanted, name.clone()));
                if line.is_empty() {
                    self.pending.remove(&old.pool);
                }
            }
            let has_left = runner.as_ref().is_none_or(|new| new.node != old.node);
            if let Some(node) = old.node.as_ref().filter(|_| has_left) {
                self.edit_node(node, |place| place.runners.retain(|bound| bound.name != name));
            }
        }
        let Some(mut runner) = runner else { return };
        let policy = self.pools.iter().find(|pool| pool.name == runner.pool);
        policy.iter().for_each(|pool| runner.spec.share_with(&pool.spec));
        let runner = Arc::new(runner);
        self.occupancy.add(&runner);
        let is_pending = runner.phase == Phase::Pending;
        let has_new_selector = is_pending && !self.selectors.contains(&runner.spec.selector);
        if is_pending {
            let line = self.pending.entry(runner.pool.clone()).or_default();
            line.insert((runner.timeline.wanted, name.clone()), runner.clone());
        }
        if let Some(node) = &runner.node {
            self.edit_node(node, |CachedNode { runners, .. }| {
                runners.retain(|bound| bound.name != name);
                runners.insert(runners.partition_point(|bound| bound.name < name), runner.clone());
            });
        }
        self.runners.insert(name, runner);
        if has_new_selector {
            self.classify_again();
        }
    }
}
