//! A fleet kept ready for planning, so that a pass costs what it places and not what there is.
//!
//! Nodes that differ in nothing but their names are of one kind, and the planner takes those of a
//! kind in order. So a pass of a few steps needs to see only the first few of each.

use std::{
    collections::{BTreeMap, BTreeSet, HashMap},
    sync::Arc,
};

use tartfleet_model::{
    Node, NodeName, Phase, PoolName, PoolPolicy, Proposal, Runner, RunnerName, Time, Watcher,
};

use crate::{kind::Kind, occupancy::Occupancy, pass::Pass, site::Site};

#[derive(Default)]
pub struct Board {
    pools: Vec<PoolPolicy>,
    /// Boxed, as up to half of a map's room is empty.
    runners: HashMap<RunnerName, Box<Runner>>,
    pending: BTreeMap<PoolName, BTreeSet<(Time, RunnerName)>>,
    occupancy: Occupancy,
    places: HashMap<NodeName, Place>,
    kinds: BTreeMap<Arc<Kind>, Alike>,
}

#[derive(Default)]
struct Place {
    /// `None` if only a runner has named it.
    node: Option<Node>,
    runners: BTreeSet<RunnerName>,
    /// Where it is in `kinds`; `None` if it takes no work.
    filed: Option<(Arc<Kind>, Time)>,
}

/// The nodes of one kind, in the order in which they get work, and in which they are cleared.
#[derive(Default)]
struct Alike {
    by_name: BTreeSet<NodeName>,
    by_age: BTreeSet<(Time, NodeName)>,
}

impl Board {
    /// A plan may be cut short once it has this many proposals. A longer pass would cost more than a
    /// call to the controller and a fresh pass.
    pub const BATCH: usize = 32;

    /// The start of what [`plan`](crate::plan) would give, and empty only if that would be.
    pub fn plan(&self, now: Time) -> Vec<Proposal> {
        let mut steps = 4;
        loop {
            let pending = self.pending.values().flat_map(|line| line.iter().take(steps));
            let pending = pending.filter_map(|(_, name)| self.runners.get(name).map(Box::as_ref));
            let sites = self.first_of_each_kind(steps, now);
            let mut pass = Pass::new(&self.pools, sites, pending, &self.occupancy, steps, now);
            if pass.run().is_ok() || pass.proposals.len() >= Self::BATCH {
                return pass.proposals;
            }
            steps = steps.saturating_mul(4);
        }
    }

    fn first_of_each_kind(&self, count: usize, now: Time) -> Vec<Site<'_>> {
        let names = self.kinds.values().flat_map(|Alike { by_name, by_age }| {
            by_name.iter().take(count).chain(by_age.iter().take(count).map(|(_, name)| name))
        });
        let places = BTreeSet::from_iter(names).into_iter().filter_map(|it| self.places.get(it));
        let site = |place| {
            let Place { node, runners, .. }: &Place = place;
            let mut site = Site::new(node.as_ref()?);
            runners.iter().filter_map(|it| self.runners.get(it)).for_each(|it| site.add(it, now));
            Some(site)
        };
        places.filter_map(site).collect()
    }

    /// Changes what is known of a node, and files it under the kind that it then has.
    fn edit_place(&mut self, name: &NodeName, edit: impl FnOnce(&mut Place)) {
        let place = self.places.entry(name.clone()).or_default();
        if let Some((kind, since)) = place.filed.take()
            && let Some(alike) = self.kinds.get_mut(&kind)
        {
            alike.by_name.remove(name);
            alike.by_age.remove(&(since, name.clone()));
            if alike.by_name.is_empty() {
                self.kinds.remove(&kind);
            }
        }
        edit(place);
        if let Some(node) = place.node.as_ref().filter(|node| node.is_schedulable()) {
            let runners = place.runners.iter().filter_map(|it| self.runners.get(it));
            let (kind, since) = Kind::of(node, &Vec::from_iter(runners.map(Box::as_ref)));
            let entry = self.kinds.entry(kind.into());
            place.filed = Some((entry.key().clone(), since));
            let alike = entry.or_default();
            alike.by_name.insert(name.clone());
            alike.by_age.insert((since, name.clone()));
        } else if place.node.is_none() && place.runners.is_empty() {
            self.places.remove(name);
        }
    }
}

impl Watcher for Board {
    fn set_pools(&mut self, pools: Vec<PoolPolicy>) {
        self.pools = pools;
    }

    fn set_node(&mut self, name: NodeName, node: Option<Node>) {
        self.edit_place(&name, |place| place.node = node);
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
            if let Some(node) = old
                .node
                .filter(|it| runner.as_ref().is_none_or(|new| new.node.as_ref() != Some(it)))
            {
                self.edit_place(&node, |place| place.runners.retain(|it| *it != name));
            }
        }
        let Some(runner) = runner else { return };
        self.occupancy.add(&runner);
        if runner.phase == Phase::Pending {
            let line = self.pending.entry(runner.pool.clone()).or_default();
            line.insert((runner.timeline.wanted, name.clone()));
        }
        let node = runner.node.clone();
        self.runners.insert(name.clone(), runner.into());
        if let Some(node) = node {
            self.edit_place(&node, |place| place.runners.extend([name]));
        }
    }
}
