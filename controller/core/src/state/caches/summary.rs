//! Sums up each cache from its record and from what the nodes report.

use std::collections::BTreeMap;

use tartfleet_model::base::{Time, count};
use tartfleet_model::view::CacheView;

use super::Caches;
use crate::state::nodes::Nodes;

impl Caches {
    /// In order of pool and repository. Only the masters of connected nodes count.
    pub fn views(&self, nodes: &Nodes, now: Time) -> Vec<CacheView> {
        let mut held = BTreeMap::<_, Vec<_>>::new();
        let connected = nodes.sessions().filter(|(_, session)| session.is_connected);
        for status in connected.filter_map(|(_, session)| session.status.as_ref()?.caches.as_ref())
        {
            status
                .masters
                .iter()
                .for_each(|master| held.entry(&master.cache).or_default().push(master));
        }
        let views = self.values().map(|cache| {
            let held = held.remove(&cache.id).unwrap_or_default();
            let stored = cache.stored.as_ref().map(|stored| &stored.master);
            let newest = held.iter().copied().chain(stored).max_by_key(|master| master.written);
            CacheView {
                id: cache.id.clone(),
                pool: cache.owner.pool.clone(),
                repository: cache.repository.clone(),
                size: newest.map(|master| master.size),
                written: newest.map(|master| master.written),
                limit: cache.settings.size,
                nodes: count(&held),
                on_nodes: held.iter().map(|master| master.size).sum(),
                in_bucket: stored.map(|master| master.size),
                warm_jobs: cache.warm_jobs(now),
                cold_jobs: cache.cold_jobs(now),
                last_used: cache.last_used,
            }
        });
        let mut views = Vec::from_iter(views);
        views.sort_by(|a, b| a.pool.cmp(&b.pool).then_with(|| a.repository.cmp(&b.repository)));
        views
    }
}
