//! The state as people see it, with the reason for every wait.

use std::collections::BTreeMap;

use tartfleet_model::{
    ImageState, Job, JobState, Node, NodeView, Phase, PoolView, Refusal, Refusals, Runner,
    RunnerName, RunnerSpec, RunnerView, Time,
};

use crate::{
    Cluster,
    demand::{self, Shortfall, Snapshot, count},
};

/// How many finished jobs a listing shows unless all are asked for.
const RECENT_JOBS: usize = 100;

impl Cluster {
    /// A live runner, or one in the history.
    pub fn runner(&self, name: &RunnerName) -> Option<&Runner> {
        self.runners.get(name).or_else(|| self.history.runner(name))
    }

    pub fn live_runners(&self) -> impl Iterator<Item = &Runner> {
        self.runners.values()
    }

    /// Oldest first. `all` adds those that have ended.
    pub fn runner_views(&self, all: bool) -> Vec<RunnerView> {
        let nodes: Vec<_> = self.nodes().collect();
        let mut reasons = BTreeMap::new();
        let past = all.then(|| self.history.runners()).into_iter().flatten();
        let mut runners: Vec<_> = past.chain(self.runners.values()).collect();
        runners.sort_by_key(|runner| runner.timeline.wanted);
        let views = runners.into_iter().map(|runner| {
            let waiting = (runner.phase == Phase::Pending).then(|| {
                let reason = reasons.entry(&runner.spec);
                reason.or_insert_with(|| self.why_pending(&runner.spec, &nodes)).clone()
            });
            RunnerView { runner: runner.clone(), waiting }
        });
        views.collect()
    }

    pub fn node_views(&self) -> Vec<NodeView> {
        let views = self.nodes().map(|node| {
            let presence = self.presence.get(&node.name);
            let last_heartbeat = presence.and_then(|presence| presence.heard);
            NodeView { node, last_heartbeat, status: presence.and_then(|it| it.status.clone()) }
        });
        views.collect()
    }

    /// Oldest first. `all` adds older jobs, held ones and those that match no pool.
    pub fn job_views(&self, all: bool) -> Vec<Job> {
        let past = self.history.jobs().rev().take(if all { usize::MAX } else { RECENT_JOBS });
        let live = self.jobs.values().map(|record| &record.job);
        let live = live.filter(|job| all || (job.pool.is_some() && job.state != JobState::Held));
        let mut jobs: Vec<_> = past.chain(live).cloned().collect();
        jobs.sort_by_key(|job| (job.queued_at, job.github_id));
        jobs
    }

    pub fn pool_views(&self, now: Time) -> Vec<PoolView> {
        let (snapshots, nodes) = (self.snapshots(now), self.nodes().collect::<Vec<_>>());
        let views = self.fleet.pools.iter().filter_map(|pool| {
            let snapshot = snapshots.get(&pool.name)?;
            let jobless = |phases: &[Phase]| {
                let runners = snapshot.runners.iter().filter(|runner| !runner.took_job());
                count(runners.filter(|runner| phases.contains(&runner.phase)))
            };
            Some(PoolView {
                name: pool.name.clone(),
                image: pool.image.clone(),
                cpu: pool.cpu,
                memory: pool.memory,
                demand: pool.demand,
                max_runners: pool.max_runners,
                queued: snapshot.waiting,
                pending: jobless(&[Phase::Pending]),
                starting: jobless(&[Phase::Scheduled, Phase::Creating]),
                idle: jobless(&[Phase::Running]),
                busy: count(snapshot.runners.iter().filter(|runner| runner.took_job())),
                waiting: self.why_pool_waits(snapshot, &nodes, now),
            })
        });
        views.collect()
    }

    fn why_pool_waits(&self, snapshot: &Snapshot, nodes: &[Node], now: Time) -> Option<String> {
        let pool = snapshot.pool.filter(|_| snapshot.waiting > 0)?;
        let memory = self.pools.get(&pool.name);
        if let Some(refusal) = memory.and_then(|memory| memory.refusal.as_ref()) {
            return Some(format!("GitHub gives no JIT config: {refusal}"));
        }
        if snapshot.runners.iter().any(|runner| runner.phase == Phase::Pending) {
            return Some(self.why_pending(&pool.spec(), nodes));
        }
        match (demand::plan(snapshot, now).shortfall, memory.and_then(|it| it.failing.as_ref())) {
            (Some(Shortfall::MaxRunners(limit)), _) => Some(format!("max_runners is {limit}")),
            (_, Some(failing)) => Some(format!("its last runner ended as {}", failing.outcome)),
            (_, None) => None,
        }
    }

    fn why_pending(&self, spec: &RunnerSpec, nodes: &[Node]) -> String {
        let refusals: Option<Refusals> = nodes.iter().map(|node| node.refusal(spec)).collect();
        let Some(refusals) = refusals else {
            return "a node has room, and the scheduler has yet to place it".into();
        };
        let failed_fetch = self.presence.iter().find_map(|(node, presence)| {
            let mut images = presence.status.iter().flat_map(|status| &status.images);
            let failed = images.find(|it| it.image == spec.image && it.state == ImageState::Failed);
            Some(format!("{refusals}; {node} cannot fetch it: {}", failed?.detail))
        });
        failed_fetch
            .filter(|_| refusals.count(Refusal::MissingImage) > 0)
            .unwrap_or_else(|| refusals.to_string())
    }
}
