//! The runners that have not ended.

use std::{
    collections::{BTreeMap, BTreeSet, HashMap},
    ops::Deref,
};

use tartfleet_model::base::{NodeName, PoolName, RunnerName, Time};
use tartfleet_model::runner::{Order, Runner};

use super::clock::mend_runner;
use crate::{
    demand::RunnerCounts,
    table::{Changed, Index, Table},
};

#[derive(Debug, Default)]
pub struct Runners {
    table: Table<RunnerName, Runner, CountsByPool>,
    by_node: HashMap<NodeName, BTreeSet<RunnerName>>,
}

/// The counts of each pool's runners. Warm ones are left out, and those on silent nodes are not.
#[derive(Debug, Default)]
pub struct CountsByPool(pub BTreeMap<PoolName, RunnerCounts>);

impl Deref for Runners {
    type Target = Table<RunnerName, Runner, CountsByPool>;

    fn deref(&self) -> &Self::Target {
        &self.table
    }
}

impl Runners {
    pub fn load(&mut self, runner: Runner) {
        self.index_by_node(&runner.name, runner.node.as_ref());
        self.table.load(runner.name.clone(), runner);
    }

    /// Returns whether that is a change.
    pub fn put(&mut self, runner: Runner) -> bool {
        self.index_by_node(&runner.name, runner.node.as_ref());
        self.table.put(runner.name.clone(), runner)
    }

    pub fn remove(&mut self, name: &RunnerName) -> Option<Runner> {
        self.index_by_node(name, None);
        self.table.remove(name)
    }

    pub fn set_jobless_since(&mut self, name: &RunnerName, since: Option<Time>) {
        self.table.edit(name, |runner| runner.jobless_since = since);
    }

    /// The runners that are bound to a node.
    pub fn on(&self, node: &NodeName) -> impl Iterator<Item = &Runner> + Clone + use<'_> {
        self.by_node.get(node).into_iter().flatten().filter_map(|name| self.table.get(name))
    }

    pub fn names_on(&self, node: &NodeName) -> Vec<RunnerName> {
        self.by_node.get(node).into_iter().flatten().cloned().collect()
    }

    pub fn is_on(&self, node: &NodeName, name: &RunnerName) -> bool {
        self.by_node.get(node).is_some_and(|names| names.contains(name))
    }

    pub fn has_any_on(&self, node: &NodeName) -> bool {
        self.by_node.contains_key(node)
    }

    /// How many of a pool's runners count towards its `max_runners`.
    pub fn live_in(&self, pool: &PoolName) -> u32 {
        self.index().0.get(pool).map_or(0, |counts| counts.live)
    }

    pub fn mend_times(&mut self, now: Time) {
        self.table.edit_all(|runner| mend_runner(runner, now));
    }

    pub fn take_changed(&mut self) -> Changed<RunnerName, Runner> {
        self.table.take_changed()
    }

    /// Must be called before the table changes, as it looks there for the runner's last node.
    fn index_by_node(&mut self, name: &RunnerName, node: Option<&NodeName>) {
        let last = self.table.get(name).and_then(|runner| runner.node.as_ref());
        if last == node {
            return;
        }
        if let Some(last) = last
            && let Some(names) = self.by_node.get_mut(last)
            && names.remove(name)
            && names.is_empty()
        {
            self.by_node.remove(last);
        }
        if let Some(node) = node {
            self.by_node.entry(node.clone()).or_default().insert(name.clone());
        }
    }
}

impl Index<Runner> for CountsByPool {
    fn add(&mut self, runner: &Runner) {
        if runner.order != Order::Warm {
            self.0.entry(runner.pool.clone()).or_default().add(runner);
        }
    }

    fn remove(&mut self, runner: &Runner) {
        if runner.order != Order::Warm
            && let Some(counts) = self.0.get_mut(&runner.pool)
        {
            counts.remove(runner);
            if counts.live == 0 {
                self.0.remove(&runner.pool);
            }
        }
    }
}
