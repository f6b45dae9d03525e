//! The controller's Prometheus metrics.

use std::time::Duration;

use prometheus::{
    Histogram, HistogramVec, IntCounterVec, IntGauge, IntGaugeVec, exponential_buckets,
    histogram_opts, opts,
};
use tartfleet_model::{Health, Outcome, Runner, count};
use tartfleet_service::{Probes, now};

use crate::{controller::Shared, leader::Leader};

const REFRESH: Duration = Duration::from_secs(5);
/// Less often, as looking for problems holds the cluster's lock for longer.
const REFRESH_PROBLEMS: Duration = Duration::from_secs(30);

#[derive(Clone)]
pub struct Metrics {
    pub scheduling_seconds: HistogramVec,
    wait_seconds: HistogramVec,
    runners_ended: IntCounterVec,
    heartbeat_age: IntGaugeVec,
    slots: IntGaugeVec,
    pub commit_seconds: Histogram,
    pub webhooks: IntCounterVec,
    leading: IntGauge,
    problems: IntGauge,
    nodes: IntGaugeVec,
    runners: IntGaugeVec,
    queued_jobs: IntGaugeVec,
    holds: IntGaugeVec,
}

impl Metrics {
    pub fn register(probes: &Probes) -> prometheus::Result<Self> {
        let gauges = |name: &str, help: &str, labels: &[&str]| {
            probes.register(IntGaugeVec::new(opts!(name, help), labels))
        };
        let by_pool = |name: &str, help: &str| {
            let options = histogram_opts!(name, help, exponential_buckets(0.001, 3.0, 15)?);
            probes.register(HistogramVec::new(options, &["pool"]))
        };
        Ok(Self {
            scheduling_seconds: by_pool(
                "tartfleet_scheduling_seconds",
                "From a runner being wanted to its binding",
            )?,
            wait_seconds: by_pool(
                "tartfleet_wait_seconds",
                "From a runner being wanted to the start of its job",
            )?,
            runners_ended: probes.register(IntCounterVec::new(
                opts!("tartfleet_runners_ended_total", "Runners that have ended"),
                &["pool", "reason"],
            ))?,
            heartbeat_age: gauges(
                "tartfleet_node_heartbeat_age_seconds",
                "Since each node was last heard",
                &["node"],
            )?,
            slots: gauges(
                "tartfleet_slots",
                "VM slots of the nodes that are open to work",
                &["state"],
            )?,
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
            problems: probes.register(IntGauge::new(
                "tartfleet_problems",
                "Problems that `tartfleet status` lists",
            ))?,
            nodes: gauges("tartfleet_nodes", "Nodes, by health", &["health"])?,
            runners: gauges("tartfleet_runners", "Live runners", &["pool", "state"])?,
            holds: gauges("tartfleet_holds", "Holds on failed jobs' VMs", &["state"])?,
            queued_jobs: gauges(
                "tartfleet_queued_jobs",
                "Jobs that no runner has taken",
                &["pool"],
            )?,
        })
    }

    pub fn runner_ended(&self, runner: &Runner, outcome: &Outcome) {
        let pool = runner.pool.as_str();
        self.runners_ended.with_label_values(&[pool, &format!("{:?}", outcome.reason)]).inc();
        if let Some(started) = runner.timeline.job_started {
            let wait = started.since(runner.timeline.wanted);
            self.wait_seconds.with_label_values(&[pool]).observe(wait.as_secs_f64());
        }
    }

    /// Keeps the gauges up to date for as long as it is polled.
    pub async fn follow(&self, shared: &Shared, leader: &Leader) {
        tokio::join!(self.follow_fleet(leader), self.follow_problems(shared, leader));
    }

    async fn follow_problems(&self, shared: &Shared, leader: &Leader) {
        loop {
            let around = shared.surroundings();
            let status = leader.read(|cluster| cluster.status(around, now()));
            self.problems.set(status.problems.len() as i64);
            tokio::time::sleep(REFRESH_PROBLEMS).await;
        }
    }

    async fn follow_fleet(&self, leader: &Leader) {
        loop {
            let (pools, tally, health, (held, waiting)) = leader.read(|cluster| {
                let health =
                    Vec::from_iter(cluster.health().map(|(name, a, b)| (name.clone(), a, b)));
                let holds = |has_vm| count(cluster.holds().filter(|it| it.vm.is_some() == has_vm));
                (
                    cluster.pool_counts(now()),
                    cluster.node_tally(),
                    health,
                    (holds(true), holds(false)),
                )
            });
            self.clear_fleet();
            self.leading.set(1);
            for state in [Health::Ready, Health::NotReady, Health::Lost] {
                let nodes = count(health.iter().filter(|(_, health, _)| *health == state));
                self.nodes.with_label_values(&[state.to_string()]).set(nodes.into());
            }
            for (name, _, heard) in health {
                if let Some(heard) = heard {
                    let age = now().since(heard).as_secs().cast_signed();
                    self.heartbeat_age.with_label_values(&[name.as_str()]).set(age);
                }
            }
            self.slots.with_label_values(&["used"]).set(tally.slots_used.into());
            self.slots.with_label_values(&["free"]).set((tally.slots - tally.slots_used).into());
            self.holds.with_label_values(&["held"]).set(held.into());
            self.holds.with_label_values(&["waiting"]).set(waiting.into());
            for pool in pools {
                let name = pool.name.as_str();
                self.queued_jobs
                    .with_label_values(&[name])
                    .set(pool.queued.unwrap_or_default().into());
                for (state, count) in [
                    ("pending", pool.pending),
                    ("warm", pool.warm),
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
        self.problems.set(0);
        self.clear_fleet();
    }

    fn clear_fleet(&self) {
        [
            &self.nodes,
            &self.runners,
            &self.queued_jobs,
            &self.heartbeat_age,
            &self.slots,
            &self.holds,
        ]
        .into_iter()
        .for_each(IntGaugeVec::reset);
    }
}
