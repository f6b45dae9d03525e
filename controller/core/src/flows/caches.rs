//! Build caches, apart from one job's grant: what each node is told, the bucket, and clearing.

use std::collections::BTreeSet;

use tartfleet_model::base::{NodeName, Time};
use tartfleet_model::base::{PoolName, Repository};
use tartfleet_model::cache::{CacheAssignment, CacheStatus, TransferId};
use tartfleet_model::view::CacheView;

use crate::{
    cluster::{Cluster, seen},
    state::{caches::CachePart, nodes::NodeRecord},
};

impl Cluster {
    /// Ends the caches that match, and returns them as they were. `None` matches any.
    pub fn clear_caches(
        &mut self,
        pool: Option<&PoolName>,
        repository: Option<&Repository>,
        now: Time,
    ) -> Vec<CacheView> {
        let mut cleared = self.caches.views(&self.nodes, now);
        cleared.retain(|cache| {
            pool.is_none_or(|pool| cache.pool == *pool)
                && repository
                    .is_none_or(|name| cache.repository.eq_ignore_ascii_case(name.as_str()))
        });
        for cache in &cleared {
            self.caches.end(&cache.id);
        }
        cleared
    }

    /// `None` unless the node has been ordered to make this transfer, and it has such a part.
    pub fn cache_part(
        &self,
        node: &NodeName,
        transfer: TransferId,
        part: u32,
    ) -> Option<CachePart> {
        self.caches.part(node, transfer, part)
    }

    /// The objects to keep in the bucket. An id that is not among them never comes back.
    pub fn cache_objects(&self) -> BTreeSet<TransferId> {
        self.caches.objects()
    }

    /// The objects of finished uploads, which the bucket should have.
    pub fn stored_cache_objects(&self) -> BTreeSet<TransferId> {
        self.caches.values().filter_map(|cache| cache.object()).collect()
    }

    /// A complete listing of the bucket lacks these objects.
    pub fn cache_objects_missing(&mut self, objects: &BTreeSet<TransferId>) {
        self.caches.withdraw_objects(objects);
    }

    pub fn cache_bucket_checked(&mut self, result: Result<(), String>) {
        let error = result.err().filter(|_| self.fleet.cache_bucket.is_some());
        if error.is_none() && self.caches.trouble.bucket.is_some() {
            self.caches.retry_transfers();
        }
        self.caches.trouble.bucket = error;
    }

    /// Must be called before the node's last status is replaced.
    pub(super) fn observe_caches(&mut self, node: &NodeName, status: &CacheStatus, now: Time) {
        for clone in &status.clones {
            self.observe_clone(node, clone, now);
        }
        let last = self.nodes.status(node).and_then(|status| status.caches.as_deref());
        self.caches.observe_transfers(node, status, last, now);
    }

    pub(super) fn reconcile_caches(&mut self, now: Time) {
        let seen = self.seen();
        for name in self.runners.keys_where(|runner| seen.awaiting_cache_grant(runner).is_some()) {
            self.grant_cache(&name, now);
        }
        self.caches.expire(&self.clock, now);
        let changed = self.caches.plan_transfers(seen!(self), &mut self.rng, now);
        self.nodes.touch_each(changed);
    }

    pub(super) fn cache_assignment(&self, node: &NodeRecord) -> CacheAssignment {
        let status = self.nodes.status(&node.name).and_then(|status| status.caches.as_deref());
        let Some(status) = status else { return CacheAssignment::default() };
        // The verdict on a job often comes after its VM has gone.
        let ended = (status.clones.iter().filter(|clone| clone.fate.is_none()))
            .filter_map(|clone| self.history.runner(&clone.runner))
            .filter(|runner| runner.node.as_ref() == Some(&node.name));
        let runners = self.runners.on(&node.name).chain(ended);
        let (transfer, making_room) = self.caches.transfer_on(&node.name).unzip();
        let evict = status.masters.iter().map(|master| &master.cache).filter(|id| {
            !self.caches.contains_key(id) || making_room.is_some_and(|ids| ids.contains(id))
        });
        CacheAssignment {
            is_wanted: node.could_use_caches(&self.fleet),
            orders: runners.filter_map(|runner| self.cache_order(runner)).collect(),
            evict: evict.cloned().collect(),
            transfer: transfer.cloned(),
        }
    }
}
