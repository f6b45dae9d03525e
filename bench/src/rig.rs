//! A controller and a scheduler on an etcd of their own, with a swarm and the ways to load it.

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use anyhow::{Context, anyhow, bail, ensure};
use backon::{ExponentialBuilder, Retryable};
use etcd_client::{GetOptions, KeyValue};
use futures::{StreamExt, TryStreamExt, stream};
use serde_json::json;
use tartfleet_model::access::Role;
use tartfleet_proto::{Client, Credentials, JoinArgs};
use tartfleet_tests::Deployment;
use tokio::{
    task::JoinSet,
    time::{interval, timeout},
};

use crate::{
    github::GitHub,
    node::{IMAGE, Node, Seen, Swarm},
    usage::Usage,
};

/// Only a run that has gone wrong waits this long.
const TIME_LIMIT: Duration = Duration::from_mins(3);
const JOINING: usize = 32;
/// How many jobs start together while a fleet is filled.
const STARTING: usize = 500;

pub struct Rig {
    pub deployment: Deployment,
    pub swarm: Arc<Swarm>,
    /// Dropping this stops the nodes.
    _nodes: JoinSet<()>,
}

impl Rig {
    /// One webhook pool that keeps no warm VM, and empty nodes with room for two of its VMs each.
    pub async fn start(nodes: usize) -> anyhow::Result<Self> {
        let deployment = Deployment::new().await;
        let github = GitHub::start(&deployment.webhook_url).await?;
        let fleet = json!({
            "github": {
                "url": github.url, "token_file": "github-token",
                "webhook_secret_file": "webhook-secret",
            },
            "pools": [{
                "name": "macos", "image": IMAGE, "cpu": 4, "memory": "8GiB", "demand": "webhook",
                "warm": 0,
            }],
        });
        deployment.admin.apply(&fleet.to_string(), false).await?;
        let swarm = Arc::new(Swarm { github, boot: Default::default(), seen: Default::default() });

        let uses = nodes.try_into()?;
        let token =
            deployment.admin.create_token(Role::Node, Duration::from_hours(1), uses).await?;
        let join = async |number| {
            let name = format!("mac-{number:05}");
            let (folder, controllers) = (deployment.path(&name), vec![deployment.address.clone()]);
            let args =
                JoinArgs { controllers, token: token.to_string(), name: Some(name.parse()?) };
            // All come from one address, whose share of connections may be used up for a moment.
            (|| args.join(&folder, Role::Node)).retry(ExponentialBuilder::new()).await?;
            let client = Client::new(&args.controllers, &Credentials::load(&folder, Role::Node)?)?;
            Node::new(swarm.clone(), client)
        };
        let mut running = JoinSet::new();
        let joined = stream::iter(0..nodes).map(&join).buffer_unordered(JOINING);
        joined.map_ok(|node| drop(running.spawn(node.run()))).try_collect::<()>().await?;

        let rig = Self { deployment, swarm, _nodes: running };
        rig.until("every node attends", |seen| seen.connected == nodes).await?;
        Ok(rig)
    }

    /// Returns the usage of the controller and the scheduler together.
    pub fn usage(&self) -> anyhow::Result<Usage> {
        Usage::of(&[&self.deployment.controller, &self.deployment.scheduler])
    }

    pub fn assigned(&self) -> usize {
        self.swarm.seen.borrow().assigned.len()
    }

    pub fn running(&self) -> usize {
        self.swarm.seen.borrow().running.len()
    }

    pub async fn until(&self, what: &str, holds: impl Fn(&Seen) -> bool) -> anyhow::Result<()> {
        let mut seen = self.swarm.seen.subscribe();
        let seen =
            timeout(TIME_LIMIT, seen.wait_for(|seen| seen.failure.is_some() || holds(seen))).await;
        match &seen.with_context(|| format!("gave up waiting until {what}"))??.failure {
            Some(failure) => bail!("before {what}, {failure}"),
            None => Ok(()),
        }
    }

    /// Queues jobs as fast as they are taken, and returns once all are acknowledged.
    pub async fn queue(&self, jobs: usize) -> anyhow::Result<()> {
        let queue = |_| self.swarm.github.queue();
        stream::iter(0..jobs).map(Ok).try_for_each_concurrent(256, queue).await
    }

    /// Starts or finishes jobs until `jobs` are running.
    pub async fn fill_to(&self, jobs: usize) -> anyhow::Result<()> {
        self.finish(self.running().saturating_sub(jobs)).await?;
        while self.running() < jobs {
            let next = jobs.min(self.running() + STARTING);
            self.queue(next - self.running()).await?;
            self.until("the jobs run", |seen| seen.running.len() == next).await?;
        }
        Ok(())
    }

    /// Finishes the oldest jobs.
    pub async fn finish(&self, jobs: usize) -> anyhow::Result<()> {
        let mut oldest = Vec::new();
        self.swarm.seen.send_modify(|seen| oldest.extend(seen.running.drain(..jobs)));
        stream::iter(oldest).map(Ok).try_for_each_concurrent(256, |job| job.finish()).await
    }

    /// Queues one job and finishes one, `rate` times a second, without waiting for either. Returns,
    /// for each job, the time from when its webhook was due until the next runner reached a node.
    pub async fn churn(&self, rate: usize, length: Duration) -> anyhow::Result<Vec<Duration>> {
        let (before, running) = (self.assigned(), self.running());
        let (mut ticks, mut due) =
            (interval(Duration::from_secs(1) / u32::try_from(rate)?), Vec::new());
        while due.len() < rate * usize::try_from(length.as_secs())? {
            let tick = ticks.tick().await.into_std();
            let (swarm, mut oldest) = (self.swarm.clone(), None);
            self.swarm.spawn(async move { swarm.github.queue().await });
            self.until("a job runs", |seen| !seen.running.is_empty()).await?;
            self.swarm.seen.send_modify(|seen| oldest = seen.running.pop_front());
            oldest.into_iter().for_each(|job| self.swarm.spawn(job.finish()));
            due.push(tick);
        }
        self.until("as many jobs run as before", |seen| seen.running.len() == running).await?;
        let assigned = self.assigned_since(before);
        Ok(due.into_iter().zip(assigned).map(|(due, assigned)| assigned - due).collect())
    }

    /// When each runner after the first `count` reached its node.
    pub fn assigned_since(&self, count: usize) -> Vec<Instant> {
        self.swarm.seen.borrow().assigned.iter().skip(count).copied().collect()
    }

    /// Returns etcd's revision, which rises with every write but not with the renewal of a lease.
    pub async fn store_revision(&self) -> anyhow::Result<i64> {
        let status = self.etcd().await?.status().await?;
        Ok(status.header().context("etcd gave no revision")?.revision())
    }

    /// Counts the nodes whose record has been written since `revision`, which happens whenever a
    /// node's health changes.
    pub async fn nodes_written_since(&self, revision: i64) -> anyhow::Result<usize> {
        let keys = GetOptions::new().with_all_keys().with_keys_only();
        let mut etcd = self.etcd().await?.kv_client().max_decoding_message_size(usize::MAX);
        let rows = etcd.get("", Some(keys)).await?;
        let is_node = |row: &&KeyValue| row.key_str().is_ok_and(|key| key.contains("/nodes/"));
        let nodes: Vec<_> = rows.kvs().iter().filter(is_node).collect();
        ensure!(!nodes.is_empty(), "the store has no node");
        Ok(nodes.iter().filter(|row| row.mod_revision() > revision).count())
    }

    async fn etcd(&self) -> anyhow::Result<etcd_client::Client> {
        Ok(etcd_client::Client::connect([&self.deployment.etcd.url], None).await?)
    }

    /// How long a command takes from its start to its end.
    pub async fn time_command(&self, arguments: &[&str]) -> anyhow::Result<Duration> {
        let began = Instant::now();
        self.deployment.tartfleet(arguments).await.map_err(|error| anyhow!(error))?;
        Ok(began.elapsed())
    }
}
