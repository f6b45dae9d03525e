//! What a node adds to `/metrics`.

use prometheus::{
    HistogramVec, IntCounterVec, IntGauge, core::Collector, exponential_buckets, histogram_opts,
    opts,
};
use tartfleet_service::Probes;

use crate::host::metrics::HostMetrics;

pub struct Metrics {
    pub host: HostMetrics,
    pub connected: IntGauge,
    pub vms: IntGauge,
    pub runners_ended: IntCounterVec,
    pub step_seconds: HistogramVec,
    pub pulls: IntCounterVec,
    pub runner_starts: IntCounterVec,
    pub program_downloads: IntCounterVec,
    pub cache_bytes: IntGauge,
    pub cache_evictions: IntCounterVec,
}

impl Metrics {
    pub fn new(probes: &Probes) -> prometheus::Result<Self> {
        let connected = IntGauge::new("tarter_connected", "1 while a controller is answering");
        let vms = IntGauge::new("tarter_vms", "This cluster's VMs that hold a slot");
        let ended = opts!("tarter_runners_ended_total", "Runners whose VM is gone");
        let buckets = exponential_buckets(0.25, 2.0, 12)?;
        let steps = histogram_opts!("tarter_step_seconds", "Steps of a VM's life", buckets);
        let pulls = opts!("tarter_image_pulls_total", "Pulls of an image that have ended");
        let starts = opts!("tarter_runner_starts_total", "Runners started, by whose program");
        let downloads = opts!("tarter_runner_program_downloads_total", "Downloads that have ended");
        let cache_bytes = IntGauge::new("tarter_cache_bytes", "The size of this node's masters");
        let evictions = opts!("tarter_cache_evictions_total", "Masters that have been evicted");
        Ok(Self {
            cache_bytes: export(probes, cache_bytes?)?,
            cache_evictions: export(probes, IntCounterVec::new(evictions, &["reason"])?)?,
            host: HostMetrics::new(probes)?,
            connected: export(probes, connected?)?,
            vms: export(probes, vms?)?,
            runners_ended: export(probes, IntCounterVec::new(ended, &["reason"])?)?,
            step_seconds: export(probes, HistogramVec::new(steps, &["step"])?)?,
            pulls: export(probes, IntCounterVec::new(pulls, &["result"])?)?,
            runner_starts: export(probes, IntCounterVec::new(starts, &["program", "release"])?)?,
            program_downloads: export(probes, IntCounterVec::new(downloads, &["result"])?)?,
        })
    }
}

/// Where several nodes share one registry, it shows the first of them.
pub fn export<M: Collector + Clone + 'static>(probes: &Probes, metric: M) -> prometheus::Result<M> {
    match probes.register(Ok(metric.clone())) {
        Err(prometheus::Error::AlreadyReg) => Ok(metric),
        registered => registered,
    }
}
