//! The list of build caches, with the most recently used first.

use std::cmp::Reverse;

use maud::{Markup, html};
use tartfleet_core::Cluster;
use tartfleet_model::base::Time;
use tartfleet_model::view::{CacheView, story};

use crate::{
    listing::{Listing, Query},
    parts::{self, ago, empty, text},
};

pub struct Caches(Listing<CacheView>);

impl Caches {
    pub fn read(cluster: &Cluster, query: Query, now: Time) -> Self {
        let mut found = cluster.cache_views(now);
        found.retain(|cache| query.finds([cache.repository.as_str(), cache.pool.as_str()]));
        found.sort_by_key(|cache| Reverse(cache.last_used));
        Self(query.page_of(found, |cache| cache))
    }

    pub fn is_empty(&self) -> bool {
        self.0.shown.is_empty()
    }

    pub fn render(&self, now: Time) -> Markup {
        html! {
            (self.0.heading("Build caches", "Repository or pool"))
            (self.table(now))
            (self.0.pager())
        }
    }

    pub fn table(&self, now: Time) -> Markup {
        if self.is_empty() {
            return empty(&format!("No caches to show. {}", story::HOW_CACHES_APPEAR));
        }
        let rows = html! {
            @for cache in &self.0.shown {
                tr id=(cache.id) {
                    th scope="row" { (text(&cache.repository)) }
                    td { (cache.pool) }
                    td {
                        @if let Some(size) = cache.size { (size) " " } @else { "– " }
                        span.faint { "of " (cache.limit) }
                    }
                    td { @if let Some(written) = cache.written { (ago(written, now)) } @else { "–" } }
                    td { (cache.nodes) }
                    td { @if cache.in_bucket.is_some() { "yes" } @else { "no" } }
                    td { (story::hit_rate(cache)) }
                    td { (cache.warm_jobs.saturating_add(cache.cold_jobs)) }
                }
            }
        };
        let headings = [
            "Repository",
            "Pool",
            "Size",
            "Written",
            "Nodes",
            "In bucket",
            "Hit rate",
            "Jobs in 7 days",
        ];
        parts::table("Build caches", &headings, &rows)
    }
}
