//! The runners that have not ended.
//!
//! Most of them may be waiting for room, so those are indexed apart from the ones that are placed.
//! A look at every VM then costs the same however long the queue is.

use std::{collections::BTreeMap, ops::Deref, sync::Arc};

use foldhash::HashMap;
use tartfleet_model::base::{NodeName, PoolName, RunnerName, Time};
use tartfleet_model::runner::{Order, Phase, Runner};

use super::clock::mend_runner;
use crate::{
    demand::RunnerCounts,
    table::{Changed, Index, Table},
};

#[derive(Debug, Default)]
pub struct Runners {
    table: Table<RunnerName, Runner, RunnerIndex>,
}

#[derive(Debug, Default)]
pub struct RunnerIndex {
    counts: BTreeMap<PoolName, RunnerCounts>,
    /// Each runner is in one of these two.
    placed: ByName,
    unplaced: BTreeMap<PoolName, ByName>,
    by_node: ByNode,
    warm_by_node: ByNode,
}

type ByName = BTreeMap<RunnerName, Arc<Runner>>;

/// Each node's runners, in order of name.
#[derive(Debug, Default)]
struct ByNode(HashMap<NodeName, Vec<Arc<Runner>>>);

impl Deref for Runners {
    type Target = Table<RunnerName, Runner, RunnerIndex>;

    fn deref(&self) -> &Self::Target {
        &self.table
    }
}

impl Runners {
    pub fn load(&mut self, runner: Runner) {
        self.table.load(runner.name.clone(), runner);
    }

    /// Returns whether that is a change.
    pub fn put(&mut self, runner: Runner) -> bool {
        self.table.put(runner.name.clone(), runner)
    }

    pub fn remove(&mut self, name: &RunnerName) -> Option<Runner> {
        self.table.remove(name)
    }

    pub fn set_jobless_since(&mut self, name: &RunnerName, since: Option<Time>) {
        self.table.edit(name, |runner| runner.jobless_since = since);
    }

    /// Every runner that is not [unplaced](Self::unplaced), in order of name.
    pub fn placed(&self) -> impl Iterator<Item = &Runner> + Clone {
        self.index().placed.values().map(Arc::as_ref)
    }

    /// The pending runners that wait for a node, for each pool that has any.
    pub fn unplaced(
        &self,
    ) -> impl Iterator<Item = (&PoolName, impl ExactSizeIterator<Item = &Runner>)> {
        let pools = self.index().unplaced.iter();
        pools.map(|(pool, runners)| (pool, runners.values().map(Arc::as_ref)))
    }

    /// The runners that are bound to a node.
    pub fn on(&self, node: &NodeName) -> impl Iterator<Item = &Runner> + Clone + use<'_> {
        self.index().by_node.get(node)
    }

    pub fn warm_on(&self, node: &NodeName) -> impl Iterator<Item = &Runner> + Clone + use<'_> {
        self.index().warm_by_node.get(node)
    }

    pub fn names_on(&self, node: &NodeName) -> Vec<RunnerName> {
        self.on(node).map(|runner| runner.name.clone()).collect()
    }

    pub fn is_on(&self, node: &NodeName, name: &RunnerName) -> bool {
        self.on(node).any(|runner| runner.name == *name)
    }

    pub fn has_any_on(&self, node: &NodeName) -> bool {
        self.on(node).next().is_some()
    }

    /// The counts of each pool's runners. Warm ones are left out, and those on silent nodes are not.
    pub fn counts(&self) -> &BTreeMap<PoolName, RunnerCounts> {
        &self.index().counts
    }

    /// How many of a pool's runners count towards its `max_runners`.
    pub fn live_in(&self, pool: &PoolName) -> u32 {
        self.counts().get(pool).map_or(0, |counts| counts.live)
    }

    pub fn mend_times(&mut self, now: Time) {
        self.table.edit_all(|runner| mend_runner(runner, now));
    }

    pub fn take_changed(&mut self) -> Changed<RunnerName, Runner> {
        self.table.take_changed()
    }
}

fn is_unplaced(runner: &Runner) -> bool {
    runner.phase == Phase::Pending
        && runner.node.is_none()
        && runner.order != Order::Warm
        && !runner.took_job()
}

impl Index<Runner> for RunnerIndex {
    fn add(&mut self, runner: &Arc<Runner>) {
        if runner.order != Order::Warm {
            self.counts.entry(runner.pool.clone()).or_default().add(runner);
        }
        let by_name = match is_unplaced(runner) {
            true => self.unplaced.entry(runner.pool.clone()).or_default(),
            false => &mut self.placed,
        };
        by_name.insert(runner.name.clone(), runner.clone());
        self.by_node.add(runner);
        if runner.is_warm() {
            self.warm_by_node.add(runner);
        }
    }

    fn remove(&mut self, runner: &Arc<Runner>) {
        if runner.order != Order::Warm
            && let Some(counts) = self.counts.get_mut(&runner.pool)
        {
            counts.remove(runner);
            if counts.live == 0 {
                self.counts.remove(&runner.pool);
            }
        }
        if !is_unplaced(runner) {
            self.placed.remove(&runner.name);
        } else if let Some(unplaced) = self.unplaced.get_mut(&runner.pool) {
            unplaced.remove(&runner.name);
            if unplaced.is_empty() {
                self.unplaced.remove(&runner.pool);
            }
        }
        self.by_node.remove(runner);
        if runner.is_warm() {
            self.warm_by_node.remove(runner);
        }
    }
}

impl ByNode {
    fn get(&self, node: &NodeName) -> impl Iterator<Item = &Runner> + Clone + use<'_> {
        self.0.get(node).map_or(&[][..], Vec::as_slice).iter().map(Arc::as_ref)
    }

    fn add(&mut self, runner: &Arc<Runner>) {
        let Some(node) = &runner.node else { return };
        let there = self.0.entry(node.clone()).or_default();
        there.insert(there.partition_point(|other| other.name < runner.name), runner.clone());
    }

    fn remove(&mut self, runner: &Arc<Runner>) {
        let Some(node) = &runner.node else { return };
        let Some(there) = self.0.get_mut(node) else { return };
        there.retain(|other| !Arc::ptr_eq(other, runner));
        if there.is_empty() {
            self.0.remove(node);
        }
    }
}
