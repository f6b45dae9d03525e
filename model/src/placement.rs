//! What the scheduler is told of each pool, and what it may propose.

use std::time::Duration;

use crate::{Node, NodeName, PoolName, Runner, RunnerName, RunnerSpec};

/// Whoever keeps a copy of the watched state. `None` is for what has gone.
pub trait Watcher: Default {
    fn set_pools(&mut self, pools: Vec<PoolPolicy>);
    fn set_node(&mut self, name: NodeName, node: Option<Node>);
    fn set_runner(&mut self, name: RunnerName, runner: Option<Runner>);
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct PoolPolicy {
    pub name: PoolName,
    /// What its next VM would be.
    pub spec: RunnerSpec,
    pub priority: i32,
    pub weight: u32,
    /// The most warm VMs that it may have just now.
    pub warm_limit: u32,
    /// With `warm: auto`, its recent demand, by which it shares the free slots with other such
    /// pools. `None` if `warm_limit` is a target, which comes before them.
    pub warm_demand: Option<u32>,
    /// About how long its jobs have lately taken; `None` until one has ended.
    pub job_length: Option<Duration>,
    /// Whether its runners are idling beside its waiting jobs, so that more room would not help.
    pub is_passed_over: bool,
}

/// The controller checks each again, and one that no longer holds fails alone.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Proposal {
    /// Boot a VM for a pending runner.
    Bind { runner: RunnerName, node: NodeName },
    /// Let a warm runner take the place of a pending one.
    Take { runner: RunnerName, warm: RunnerName },
    /// Stop a warm runner, for its room.
    Evict { warm: RunnerName },
    /// Boot a warm VM.
    Warm { pool: PoolName, node: NodeName },
}
