//! What the scheduler is told of each pool, and what it may propose.

use std::time::Duration;

use crate::base::{NodeName, PoolName, RunnerName};
use crate::node::Node;
use crate::runner::{Runner, RunnerSpec};

/// A copy of the watched state, which is told of each change. `None` means that an item is gone.
pub trait Watcher: Default {
    fn set_pools(&mut self, pools: Vec<PoolPolicy>);
    fn set_node(&mut self, name: NodeName, node: Option<Node>);
    fn set_runner(&mut self, name: RunnerName, runner: Option<Runner>);
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct PoolPolicy {
    pub name: PoolName,
    /// The spec of the pool's next VM.
    pub spec: RunnerSpec,
    pub priority: i32,
    pub weight: u32,
    /// The most warm VMs that it may have just now.
    pub warm_limit: u32,
    /// With `warm: auto`, the pool's recent demand, which sets its share of the free slots. `None`
    /// if `warm_limit` is a fixed target. Pools with a target are served first.
    pub warm_demand: Option<u32>,
    /// How many slots are kept for it, counting those that its jobs are using.
    pub reserve: u32,
    /// About how long its jobs have lately taken; `None` until one has ended.
    pub job_length: Option<Duration>,
    /// Whether it has idle runners while its jobs wait, so that more room would not help.
    pub is_passed_over: bool,
}

/// A change that the scheduler asks for. The controller checks each again, and rejects only those
/// that no longer hold.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Proposal {
    /// Boot a VM for a pending runner.
    Bind { runner: RunnerName, node: NodeName },
    /// Let a warm runner take the place of a pending one.
    Take { runner: RunnerName, warm: RunnerName },
    /// Stop a warm runner to make room.
    Evict { warm: RunnerName },
    /// Boot a warm VM.
    Warm { pool: PoolName, node: NodeName },
}
