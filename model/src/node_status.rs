//! What a node says about itself. Each status is whole, and replaces the one before.

use serde::{Deserialize, Serialize};

use crate::{ImageRef, Outcome, Phase, PoolName, Resources, RunnerName, RunnerSpec};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct NodeStatus {
    /// The version of `tarter`.
    pub version: String,
    /// What VMs may take, which leaves some memory for the host.
    pub capacity: Resources,
    pub usage: HostUsage,
    /// Every VM of this cluster on the node, and ended ones that are still in its assignment.
    pub vms: Vec<VmReport>,
    /// Running macOS VMs that are not this cluster's. Each takes a slot.
    pub foreign_vms: u32,
    pub images: Vec<ImageReport>,
    pub checks: Vec<Check>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct HostUsage {
    /// Of all cores together, from 0 to 100.
    pub cpu_percent: f32,
    pub memory_used_bytes: u64,
    pub memory_total_bytes: u64,
    pub disk_free_bytes: u64,
    pub disk_total_bytes: u64,
}

/// A runner's VM. It repeats the pool and spec so that a controller can adopt one it has forgotten.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct VmReport {
    pub name: RunnerName,
    pub pool: PoolName,
    pub spec: RunnerSpec,
    /// `Creating` or later. An ended phase means that the VM is gone and its slot is free.
    pub phase: Phase,
    /// Whether the guest may have its JIT config.
    pub handed_over: bool,
    /// Whether the runner's output is being followed at this moment.
    pub guest_heard: bool,
    /// Whether the runner has said that it is listening for jobs.
    pub listened: bool,
    /// Whether the guest has ever shown a job.
    pub job_started: bool,
    /// `None` until the VM is stopping. A VM stopped by order gives `Unwanted`.
    pub outcome: Option<Outcome>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum ImageState {
    Fetching,
    Ready,
    Failed,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct ImageReport {
    pub image: ImageRef,
    pub state: ImageState,
    /// The progress, the pinned digest or the error, as the state has it.
    pub detail: String,
}

/// One health check. A node with a failing check gets no new work.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Check {
    pub name: String,
    pub passed: bool,
    /// What was found and, if the check failed, the cure.
    pub detail: String,
}
