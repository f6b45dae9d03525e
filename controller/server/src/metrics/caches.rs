//! The metrics of build caches. None is labelled by repository, as those have no bound.

use prometheus::{IntCounterVec, IntGaugeVec, opts};
use tartfleet_core::{CacheCount, CacheResult};
use tartfleet_model::base::{ByteSize, PoolName, count};
use tartfleet_model::view::CacheView;
use tartfleet_service::Probes;

#[derive(Clone)]
pub struct CacheMetrics {
    jobs: IntCounterVec,
    promotions: IntCounterVec,
    transfers: IntCounterVec,
    transferred_bytes: IntCounterVec,
    caches: IntGaugeVec,
    bytes: IntGaugeVec,
}

impl CacheMetrics {
    pub fn register(probes: &Probes) -> prometheus::Result<Self> {
        let counters = |name: &str, help: &str, labels: &[&str]| {
            probes.register(IntCounterVec::new(opts!(name, help), labels))
        };
        let gauges = |name: &str, help: &str, labels: &[&str]| {
            probes.register(IntGaugeVec::new(opts!(name, help), labels))
        };
        Ok(Self {
            jobs: counters(
                "tartfleet_cache_jobs_total",
                "Jobs of pools with a cache, by whether they got it warm, cold or not at all",
                &["pool", "result"],
            )?,
            promotions: counters(
                "tartfleet_cache_promotions_total",
                "Jobs whose writes to a cache were kept",
                &["pool"],
            )?,
            transfers: counters(
                "tartfleet_cache_transfers_total",
                "Copies of caches between nodes and the bucket",
                &["direction", "result"],
            )?,
            transferred_bytes: counters(
                "tartfleet_cache_transferred_bytes_total",
                "The size of the copies that were done",
                &["direction"],
            )?,
            caches: gauges("tartfleet_caches", "Build caches", &["pool"])?,
            bytes: gauges(
                "tartfleet_cache_bytes",
                "What build caches take on nodes and in the bucket",
                &["pool", "place"],
            )?,
        })
    }

    pub fn count(&self, event: CacheCount) {
        match event {
            CacheCount::Job { pool, result } => {
                self.jobs.with_label_values(&[pool.as_str(), result.into()]).inc();
            }
            CacheCount::Promoted { pool } => {
                self.promotions.with_label_values(&[pool.as_str()]).inc();
            }
            CacheCount::Transfer { is_upload, size, is_done } => {
                let direction = if is_upload { "upload" } else { "download" };
                let result = if is_done { "done" } else { "failed" };
                self.transfers.with_label_values(&[direction, result]).inc();
                if is_done {
                    self.transferred_bytes.with_label_values(&[direction]).inc_by(size.0);
                }
            }
        }
    }

    /// Sets the gauges of `pools`, which are those with a cache, and drops those of any other.
    pub fn show(&self, pools: &[&PoolName], caches: &[CacheView]) {
        self.caches.reset();
        self.bytes.reset();
        for &pool in pools {
            let own = || caches.iter().filter(|cache| cache.pool == *pool);
            let on_nodes: ByteSize = own().map(|cache| cache.on_nodes).sum();
            let in_bucket = own().filter_map(|cache| cache.in_bucket);
            let pool = pool.as_str();
            self.caches.with_label_values(&[pool]).set(count(own()).into());
            for (place, size) in [("nodes", on_nodes), ("bucket", in_bucket.sum())] {
                self.bytes
                    .with_label_values(&[pool, place])
                    .set(size.0.try_into().unwrap_or(i64::MAX));
            }
            // Prometheus sees no increase in a series that first appears with a count.
            self.promotions.with_label_values(&[pool]);
            for result in [CacheResult::Warm, CacheResult::Cold, CacheResult::Denied] {
                self.jobs.with_label_values(&[pool, result.into()]);
            }
        }
    }
}
