//! A light node. It has its own certificate, connection and heartbeat, and its VMs are only reports.

use std::{
    collections::{BTreeSet, VecDeque},
    convert::Infallible,
    sync::Arc,
    time::{Duration, Instant},
};

use anyhow::Context;
use parking_lot::Mutex;
use tartfleet_model::base::{Check, CheckState, Memory, Resources, RunnerName};
use tartfleet_model::node::{
    AssignedRunner, Assignment, ImageReport, ImageState, NodeStatus, VmReport,
};
use tartfleet_model::runner::{Order, Reason};
use tartfleet_proto::{Client, Error, backoff};
use tokio::{
    sync::watch,
    time::{self, interval_at, sleep},
};

use crate::github::{GitHub, JobId};

pub const IMAGE: &str = "registry.example.com/ci/xcode:26";
const HEARTBEAT: Duration = Duration::from_secs(15);
/// How many checks a status has, which is about as many as `tarter` reports.
const CHECKS: usize = 12;

/// What the nodes share, and what they have seen.
pub struct Swarm {
    pub github: GitHub,
    /// From a VM's assignment until it asks for its JIT config.
    pub boot: Mutex<Duration>,
    pub seen: watch::Sender<Seen>,
}

#[derive(Default)]
pub struct Seen {
    /// Nodes that have had an answer on their present stream.
    pub connected: usize,
    /// When each runner reached its node.
    pub assigned: Vec<Instant>,
    /// The running jobs, oldest first.
    pub running: VecDeque<Running>,
    /// The first thing that went wrong, which spoils the run.
    pub failure: Option<String>,
}

pub struct Running {
    node: Arc<Node>,
    runner: RunnerName,
    job: JobId,
}

pub struct Node {
    swarm: Arc<Swarm>,
    client: Client,
    status: watch::Sender<NodeStatus>,
}

impl Swarm {
    pub fn spawn(
        self: &Arc<Self>,
        task: impl Future<Output = anyhow::Result<()>> + Send + 'static,
    ) {
        let swarm = self.clone();
        tokio::spawn(async move {
            if let Err(error) = task.await {
                swarm.fail(format!("{error:#}"));
            }
        });
    }

    fn fail(&self, why: String) {
        self.seen.send_modify(|seen| seen.failure = seen.failure.take().or(Some(why)));
    }
}

impl Running {
    pub async fn finish(self) -> anyhow::Result<()> {
        self.node.edit_vm(&self.runner, |vm| vm.ended(Reason::JobEnded));
        self.node.swarm.github.deliver(self.job, "completed", Some(&self.runner)).await
    }
}

impl Node {
    pub fn new(swarm: Arc<Swarm>, client: Client) -> anyhow::Result<Arc<Self>> {
        let digest = format!("registry.example.com/ci/xcode@sha256:{:064}", 0);
        let ready = |image: &str| {
            let (image, pinned) = (image.parse()?, Some(digest.parse()?));
            anyhow::Ok(ImageReport {
                image,
                state: ImageState::Ready,
                pinned,
                detail: "".into(),
                room_for: None,
            })
        };
        let check =
            |n| Check::new(format!("check {n}"), CheckState::Passed, "all is as it should be");
        let labels = [("chip", "m2-pro"), ("macos", "26")];
        let labels = labels.iter().map(|(key, value)| Ok((key.parse()?, value.parse()?)));
        let status = NodeStatus {
            version: env!("CARGO_PKG_VERSION").into(),
            capacity: Resources::of_mac(12, Memory::from_gib(32)),
            labels: labels.collect::<anyhow::Result<_>>()?,
            images: vec![ready(IMAGE)?, ready(&digest)?],
            checks: (0..CHECKS).map(check).collect(),
            ..NodeStatus::default()
        };
        Ok(Arc::new(Self { swarm, client, status: watch::Sender::new(status) }))
    }

    pub async fn run(self: Arc<Self>) {
        let beat = async {
            let first = time::Instant::now() + HEARTBEAT.mul_f64(fastrand::f64());
            let mut beats = interval_at(first, HEARTBEAT);
            loop {
                beats.tick().await;
                self.status.send_modify(|status| status.usage.cpu_percent = fastrand::f32());
            }
        };
        let stay_connected = async {
            let mut waits = backoff();
            loop {
                let mut is_answered = false;
                self.attend(&mut is_answered).await.ok();
                if is_answered {
                    self.swarm.seen.send_modify(|seen| seen.connected -= 1);
                    waits = backoff();
                }
                sleep(waits.next().unwrap_or_default()).await;
            }
        };
        tokio::select! {
            () = beat => {}
            () = stay_connected => {}
        }
    }

    async fn attend(self: &Arc<Self>, is_answered: &mut bool) -> Result<Infallible, Error> {
        let mut assignments = self.client.attend(&self.status.subscribe()).await?;
        loop {
            self.apply(assignments.next().await?);
            if !std::mem::replace(is_answered, true) {
                self.swarm.seen.send_modify(|seen| seen.connected += 1);
            }
        }
    }

    fn apply(self: &Arc<Self>, assignment: Assignment) {
        let assigned =
            BTreeSet::from_iter(assignment.runners.iter().map(|runner| runner.name.clone()));
        self.status.send_if_modified(|status| {
            let before = status.vms.len();
            status.vms.retain(|vm| !vm.phase.has_ended() || assigned.contains(&vm.name));
            let mut has_changed = status.vms.len() != before;
            for AssignedRunner { name, pool, spec, order, .. } in assignment.runners {
                if order != Order::Run {
                    self.swarm.fail(format!("{name} was given an order other than to run"));
                } else if status.vms.iter().all(|vm| vm.name != name) {
                    self.swarm.seen.send_modify(|seen| seen.assigned.push(Instant::now()));
                    status.vms.push(VmReport::creating(name.clone(), pool, spec));
                    self.swarm.spawn(self.clone().start(name));
                    has_changed = true;
                }
            }
            has_changed
        });
    }

    async fn start(self: Arc<Self>, runner: RunnerName) -> anyhow::Result<()> {
        let (swarm, boot) = (&self.swarm, *self.swarm.boot.lock());
        sleep(boot).await;
        self.client.fetch_jit_config(&runner).await.context("a runner got no JIT config")?;
        let job = swarm.github.take_job().context("a VM was booted for no job")?;
        self.edit_vm(&runner, VmReport::with_job);
        swarm.github.deliver(job, "in_progress", Some(&runner)).await?;
        let running = Running { node: self.clone(), runner, job };
        swarm.seen.send_modify(|seen| seen.running.push_back(running));
        Ok(())
    }

    fn edit_vm(&self, name: &RunnerName, edit: impl FnOnce(VmReport) -> VmReport) {
        self.status.send_modify(|status| {
            if let Some(vm) = status.vms.iter_mut().find(|vm| vm.name == *name) {
                *vm = edit(vm.clone());
            }
        });
    }
}
