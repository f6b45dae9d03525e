//! The slots that are kept for pools with a `reserve`, and which nodes have them.
//!
//! A reservation stays on its node while the pool's jobs come and go in it, so a slot that such a job
//! frees is never open to another pool. Nothing here is stored: a new leader works it out again
//! before it places any runner.

use std::{
    collections::{BTreeMap, BTreeSet},
    mem,
};

use tartfleet_model::base::{NodeName, PoolName, Resources, count};
use tartfleet_model::node::{CapacityType, Node, Reservation, Reservations, dedication};
use tartfleet_model::runner::{Runner, RunnerSpec};

use super::runners::Runners;

#[derive(Debug, Default)]
pub struct Reserves {
    by_node: BTreeMap<NodeName, Reservations>,
    /// Whether some reservation has no node, or waits for other pools' jobs to end.
    is_short: bool,
    /// For each pool, how many of its reservations it is using, or could use at once.
    ready: BTreeMap<PoolName, u32>,
}

/// A pool's wish for `slots` VMs of this spec.
pub struct Wish {
    pub pool: PoolName,
    pub spec: RunnerSpec,
    pub slots: u32,
}

/// How well a node suits one more reservation. Less is better, and earlier fields count for more.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Fit {
    /// One of the pool's jobs runs there, and so uses the reservation up.
    InUse,
    Free,
    /// The node has room, but cannot start the VM just now, as when it fetches the image.
    Blocked,
    /// Other pools' jobs have the room, and the reservation gets it when they end.
    Occupied,
}

/// A node while reservations are being placed.
struct Site<'a> {
    node: &'a Node,
    jobs: Vec<&'a Runner>,
    /// The room that neither a job nor a reservation has.
    spare: Resources,
    /// The room that no reservation has.
    unreserved: Resources,
    placed: Vec<Reservation>,
    /// What it had before, and has not been given again.
    former: Reservations,
}

impl Reserves {
    /// The node's reservations that none of their pools' jobs is using.
    pub fn unused_on(&self, node: &NodeName, runners: &Runners) -> Reservations {
        let jobs = runners.on(node).filter(|runner| runner.is_for_a_job()).map(|job| &job.pool);
        self.by_node.get(node).map(|kept| kept.clone().filled_by(jobs)).unwrap_or_default()
    }

    /// How many slots are kept for a pool, whether or not its jobs are using them.
    pub fn slots_of(&self, pool: &PoolName) -> u32 {
        count(self.by_node.values().flat_map(|kept| &kept.0).filter(|kept| kept.pool == *pool))
    }

    pub fn ready_for(&self, pool: &PoolName) -> u32 {
        self.ready.get(pool).copied().unwrap_or(0)
    }

    /// The room on a node that `pool` can never have, whichever jobs end.
    pub fn closed_on(&self, node: &NodeName, pool: &PoolName) -> Resources {
        self.by_node.get(node).map(|kept| kept.closed_to(pool)).unwrap_or_default()
    }

    pub fn has_any_on(&self, node: &NodeName) -> bool {
        self.by_node.contains_key(node)
    }

    pub fn is_empty(&self) -> bool {
        self.by_node.is_empty()
    }

    pub fn is_short(&self) -> bool {
        self.is_short
    }

    pub fn nodes(&self) -> impl Iterator<Item = &NodeName> {
        self.by_node.keys()
    }

    /// Places every reservation afresh on `nodes`, moving as few as it can. Earlier wishes come
    /// first. Returns the nodes whose reservations have changed.
    pub fn place<'a>(
        &mut self,
        wishes: &[Wish],
        nodes: impl Iterator<Item = &'a Node>,
        runners: &'a Runners,
    ) -> Vec<NodeName> {
        let site = |node: &'a Node| Site::new(node, runners, self.by_node.get(&node.name));
        let mut sites = Vec::from_iter(nodes.filter(|node| node.is_schedulable()).map(site));
        self.is_short = false;
        self.ready.clear();
        for wish in wishes {
            let ranked =
                sites.iter().enumerate().filter_map(|(at, site)| Some((site.rank(wish)?, at)));
            let mut ranked = BTreeSet::from_iter(ranked);
            for _ in 0..wish.slots {
                let Some((rank, at)) = ranked.pop_first() else {
                    self.is_short = true;
                    break;
                };
                self.is_short |= rank.fit > Fit::Free;
                *self.ready.entry(wish.pool.clone()).or_default() +=
                    u32::from(rank.fit <= Fit::Free);
                if let Some(site) = sites.get_mut(at) {
                    site.take(wish, rank.fit);
                    ranked.extend(site.rank(wish).map(|rank| (rank, at)));
                }
            }
        }
        let placed = sites.into_iter().filter(|site| !site.placed.is_empty());
        let placed =
            placed.map(|site| (site.node.name.clone(), Reservations(site.placed))).collect();
        let before = mem::replace(&mut self.by_node, placed);
        let names = before.keys().chain(self.by_node.keys());
        names.filter(|name| before.get(name) != self.by_node.get(name)).cloned().collect()
    }
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Rank {
    fit: Fit,
    /// Moving a reservation would cost its warm VM, or its place in line for a whole node.
    is_new: bool,
    /// A rented host that has a reservation can never be released.
    tenure: CapacityType,
    is_shared: bool,
    /// Packing tightly keeps whole nodes free for large runners. Among occupied nodes, the one with
    /// the fewest jobs should be free soonest.
    tie: (usize, Resources),
}

impl<'a> Site<'a> {
    fn new(node: &'a Node, runners: &'a Runners, former: Option<&Reservations>) -> Self {
        let (jobs, yielding): (Vec<_>, Vec<_>) =
            runners.on(&node.name).partition(|runner| runner.is_for_a_job());
        Self {
            node,
            jobs,
            spare: node.free() + yielding.iter().map(|runner| runner.spec.resources()).sum(),
            unreserved: node.capacity,
            placed: Vec::new(),
            former: former.cloned().unwrap_or_default(),
        }
    }

    /// `None` if the node could never hold another such reservation.
    fn rank(&self, Wish { pool, spec, .. }: &Wish) -> Option<Rank> {
        let need = spec.resources();
        let placed = self.placed.iter().filter(|kept| kept.pool == *pool).count();
        if !self.node.suits(spec) || !self.unreserved.covers(need) {
            return None;
        }
        let fit = if self.jobs.iter().filter(|job| job.pool == *pool).count() > placed {
            Fit::InUse
        } else if !self.spare.covers(need) {
            Fit::Occupied
        } else if self.node.has_image_for(spec) && !self.node.throttled {
            Fit::Free
        } else {
            Fit::Blocked
        };
        Some(Rank {
            fit,
            is_new: !self.former.has(pool),
            tenure: self.node.tenure,
            is_shared: dedication(&self.node.labels).is_none(),
            tie: (if fit == Fit::Occupied { self.jobs.len() } else { 0 }, self.spare),
        })
    }

    fn take(&mut self, Wish { pool, spec, .. }: &Wish, fit: Fit) {
        let room = spec.resources();
        self.former = mem::take(&mut self.former).filled_by([pool]);
        self.unreserved = self.unreserved.saturating_sub(room);
        if fit != Fit::InUse {
            self.spare = self.spare.saturating_sub(room);
        }
        self.placed.push(Reservation { pool: pool.clone(), room });
    }
}
