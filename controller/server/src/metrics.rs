//! The controller's Prometheus metrics.

use std::time::Duration;

use prometheus::{
    Histogram, IntCounterVec, IntGauge, IntGaugeVec, exponential_buckets, histogram_opts, opts,
};
use tartfleet_model::Health;
use tartfleet_service::{Probes, now};

use crate::leader::Leader;

const REFRESH: Duration = Duration::from_secs(5);

pub struct Metrics {
    pub commit_seconds: Histogram,
    pub webhooks: IntCounterVec,
    leading: IntGauge,
    nodes: IntGaugeVec,
    runners: IntGaugeVec,
    queued_jobs: IntGaugeVec,
}

impl Metrics {
    pub fn register(probes: &Probes) -> prometheus::Result<Self> {
        let gauges = |name: &str, help: &str, labels: &[&str]| {
            probes.register(IntGaugeVec::new(opts!(name, help), labels))
        };
        Ok(Self {
            commit_seconds: probes.register(Histogram::with_opts(histogram_opts!(
                "tartfleet_store_commit_seconds",
                "Time to store a transaction, retries included",
                exponential_buckets(0.0005, 2.0, 15)?
            )))?,
            webhooks: probes.register(IntCounterVec::new(
                opts!("tartfleet_webhooks_total", "Webhook deliveries, by what came of them"),
                &["result"],
            ))?,
            leading: probes
                .register(IntGauge::new("tartfleet_leading", "1 on the controller that leads"))?,
            nodes: gauges("tartfleet_nodes", "Nodes, by health", &["health"])?,
            runners: gauges("tartfleet_runners", "Live runners", &["pool", "state"])?,
            queued_jobs: gauges(
                "tartfleet_queued_jobs",
                "Jobs that no runner has taken",
                &["pool"],
            )?,
        })
    }

    /// Keeps the gauges up to date for as long as it is polled.
    pub async fn follow(&self, leader: &Leader) {
        loop {
            let (pools, nodes) = leader.read(|cluster| {
                let healths: Vec<_> = cluster.nodes().map(|node| node.health).collect();
                (cluster.pool_views(now()), healths)
            });
            self.clear();
            self.leading.set(1);
            for health in [Health::Ready, Health::NotReady, Health::Lost] {
                let count = nodes.iter().filter(|&&it| it == health).count();
                self.nodes.with_label_values(&[health.to_string()]).set(count as i64);
            }
            for pool in pools {
                let name = pool.name.as_str();
                self.queued_jobs.with_label_values(&[name]).set(pool.queued.into());
                for (state, count) in [
                    ("pending", pool.pending),
                    ("starting", pool.starting),
                    ("idle", pool.idle),
                    ("busy", pool.busy),
                ] {
                    self.runners.with_label_values(&[name, state]).set(count.into());
                }
            }
            tokio::time::sleep(REFRESH).await;
        }
    }

    /// A standby shows no fleet, so that sums over all controllers are right.
    pub fn clear(&self) {
        self.leading.set(0);
        [&self.nodes, &self.runners, &self.queued_jobs].into_iter().for_each(IntGaugeVec::reset);
    }
}
