//! The jobs to replay, and the fleet that they ran on.

use std::{
    collections::{BTreeMap, BTreeSet},
    path::Path,
    sync::Arc,
};

use anyhow::ensure;
use tartfleet_model::base::{HOST_RESERVE, Label, Memory, Resources, Time, count};
use tartfleet_model::fleet::Fleet;
use tartfleet_model::job::TracedJob;
use tartfleet_model::node::{CapacityType, DEDICATED, Node, NodeLabels};
use tartfleet_proto::Client;

use crate::{fleet_file, trace_file};

/// For a trace that comes with no fleet. Its one pool has VMs of the default size.
const ONE_POOL: &str = "{github: {url: 'https://github.com/example', token_file: token}, \
                         pools: [{name: macos, image: xcode}]}";

pub struct Jobs {
    /// What people call them, as in `jobs.csv`.
    pub source: String,
    pub trace: Vec<TracedJob>,
    pub fleet: Fleet,
    pub has_own_pools: bool,
    /// The owned nodes that have joined, by kind, with the commonest last.
    pub joined: Vec<(Kind, u32)>,
    /// The ledger's jobs of pools that the fleet no longer has.
    pub left_out: usize,
}

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct Kind {
    pub cpu: u32,
    pub memory: Memory,
    /// Only those that a pool selects by.
    pub labels: NodeLabels,
}

impl Jobs {
    pub fn in_trace(path: &Path, config: Option<&Path>) -> anyhow::Result<Self> {
        let mut trace = trace_file::read(path)?;
        let fleet = match config {
            Some(config) => fleet_file::read(config)?.1,
            None => Fleet::parse(ONE_POOL)?,
        };
        if config.is_none() {
            let labels = Arc::new(BTreeSet::from_iter(
                fleet.pools.iter().map(|pool| Label::from(&pool.name)),
            ));
            trace.iter_mut().for_each(|job| job.labels = labels.clone());
        }
        let source = path.file_name().unwrap_or_default().to_string_lossy().into();
        let has_own_pools = config.is_some();
        Ok(Self { source, trace, fleet, has_own_pools, joined: Vec::new(), left_out: 0 })
    }

    pub async fn in_ledger(client: &Client, config: Option<&Path>) -> anyhow::Result<Self> {
        let mut fleet = match config {
            Some(config) => fleet_file::read(config)?.1,
            None => Fleet::parse_with_hidden(&client.fleet(None).await?.yaml)?,
        };
        let nodes = Vec::from_iter(client.nodes().await?.into_iter().map(|view| view.node));
        let nodes = Vec::from_iter(nodes.iter().filter(|node| node.capacity.slots > 0));
        for group in fleet.node_groups.iter_mut().filter(|group| group.capacity().is_none()) {
            let labels = group.node_labels();
            let is_its = |node: &&&Node| {
                labels.iter().all(|(key, value)| node.labels.get(key) == Some(value))
            };
            (group.cpu, group.memory) =
                nodes.iter().find(is_its).map(|node| size_of(node.capacity)).unzip();
        }

        if config.is_none() {
            count_joined(&nodes, &mut fleet);
        }

        let (mut trace, mut left_out) = (Vec::new(), 0);
        trace_file::read_ledger(client, |entry| {
            match fleet.pool(&entry.job.pool) {
                Some(_) => trace.push(trace_file::traced(entry)),
                None => left_out += 1,
            }
            Ok(())
        })
        .await?;
        ensure!(
            !trace.is_empty(),
            "the ledger has no job of the fleet's pools yet; give a --trace from `tartfleet import`"
        );
        let joined = kinds_of(&nodes, &fleet);
        Ok(Self {
            source: "the ledger".into(),
            trace,
            fleet,
            has_own_pools: true,
            joined,
            left_out,
        })
    }

    /// The most jobs that would run at some time in the same hour, if none had to wait.
    pub fn most_in_an_hour(&self) -> u32 {
        let hour = |time: Time| time.unix_millis().div_euclid(3_600_000);
        let mut changes = BTreeMap::<_, i32>::new();
        for job in &self.trace {
            *changes.entry(hour(job.queued)).or_default() += 1;
            *changes.entry(hour(job.queued + job.length) + 1).or_default() -= 1;
        }
        let running = changes.into_values().scan(0_u32, |running, change| {
            *running = running.saturating_add_signed(change);
            Some(*running)
        });
        running.max().unwrap_or_default()
    }
}

/// A Mac's cores and memory in all, given what its VMs may take.
fn size_of(capacity: Resources) -> (u32, Memory) {
    (capacity.cpu, Memory::from_mib(capacity.memory.mib().saturating_add(HOST_RESERVE.mib())))
}

/// As in `cost`, Macs that have joined count even if `fleet.yaml` says that there are fewer.
fn count_joined(nodes: &[&Node], fleet: &mut Fleet) {
    let owned = nodes.iter().filter(|node| node.tenure == CapacityType::Owned);
    let kinds = owned.filter_map(|node| fleet.owned_macs_of(&node.labels, node.capacity));
    let kinds = Vec::from_iter(kinds.map(|macs| macs.name.clone()));
    for macs in &mut fleet.owned_macs {
        macs.count = macs.count.max(count(kinds.iter().filter(|name| **name == macs.name)));
    }
}

fn kinds_of(nodes: &[&Node], fleet: &Fleet) -> Vec<(Kind, u32)> {
    let selected = fleet.pools.iter().flat_map(|pool| pool.selector.written());
    let keys = BTreeSet::from_iter(selected.map(|(key, _)| key.as_str()).chain([DEDICATED]));
    let mut counts = BTreeMap::<_, u32>::new();
    for node in nodes.iter().filter(|node| node.tenure == CapacityType::Owned) {
        let ((cpu, memory), mut labels) = (size_of(node.capacity), node.labels.clone());
        labels.retain(|key, _| keys.contains(key.as_str()));
        *counts.entry(Kind { cpu, memory, labels }).or_default() += 1;
    }
    let mut kinds = Vec::from_iter(counts);
    kinds.sort_by_key(|(_, count)| *count);
    kinds
}
