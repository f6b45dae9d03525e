//! Keeps each pool's `reserve` on nodes that can serve it.

use std::{borrow::Cow, cmp::Reverse, collections::BTreeSet};

use tartfleet_model::node::Node;

use crate::{cluster::Cluster, state::reservations::Wish};

impl Cluster {
    /// Looks at every node.
    pub(super) fn place_reservations(&mut self) {
        if self.reservations.is_empty() && self.fleet.pools.iter().all(|pool| pool.reserve == 0) {
            return self.place_reservations_on(Vec::new());
        }
        self.place_reservations_on(self.each_node().map(Cow::into_owned).collect());
    }

    /// Ends an update. The scheduler is about to hear of the nodes that have changed, and would give
    /// any new room to the queue. So a reservation that lacks room gets the first look at those.
    pub(super) fn offer_room_to_reservations(&mut self) {
        let has_changed = self.reservations.nodes().any(|node| self.nodes.is_touched(node));
        let has_room_changed = self.runners.has_changed() && self.runners_may_use_reservations();
        if !(self.reservations.is_short() || has_changed || has_room_changed) {
            return;
        }
        let names = BTreeSet::from_iter(self.nodes.touched().chain(self.reservations.nodes()));
        self.place_reservations_on(names.into_iter().filter_map(|name| self.node(name)).collect());
    }

    /// Whether a changed node has a job of a pool with a reserve. That job may have started outside
    /// the pool's reservations, and then frees one of them.
    fn runners_may_use_reservations(&self) -> bool {
        let mut runners = self.nodes.touched().flat_map(|node| self.runners.on(node));
        !self.reservations.is_empty()
            && runners
                .any(|runner| self.fleet.pool(&runner.pool).is_some_and(|pool| pool.reserve > 0))
    }

    fn place_reservations_on(&mut self, nodes: Vec<Node>) {
        let mut pools =
            Vec::from_iter(self.fleet.pools.iter().filter(|pool| pool.reserved_slots() > 0));
        // Large VMs go first, as small ones fit in what they leave.
        pools.sort_by_key(|pool| Reverse((pool.priority, pool.resources())));
        let wishes = Vec::from_iter(pools.into_iter().map(|pool| Wish {
            pool: pool.name.clone(),
            spec: self.spec_of(pool),
            slots: pool.reserved_slots(),
        }));
        let changed = self.reservations.place(&wishes, nodes.iter(), &self.runners);
        self.nodes.touch_each(changed);
    }
}
