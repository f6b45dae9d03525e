//! What a node says about itself. Each status is whole, and replaces the one before.

use serde::{Deserialize, Serialize};

use crate::{
    Check, HostPath, ImageRef, NodeLabels, Outcome, Phase, PoolName, Reason, Resources, RunnerName,
    RunnerSpec, Tenure, Time,
};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct NodeStatus {
    /// The version of `tarter`.
    pub version: String,
    /// A random number that `tarter` picks as it starts. It tells two Macs with one identity apart.
    /// Release 0.1.0 sends none.
    pub process_id: Option<u64>,
    /// The host's. `None` if it cannot be found out.
    pub macos: Option<semver::Version>,
    /// What VMs may take, which leaves some memory for the host.
    pub capacity: Resources,
    /// Those that it found by itself, such as `chip` and `macos`, and those that it was given.
    pub labels: NodeLabels,
    pub tenure: Tenure,
    pub usage: HostUsage,
    /// Every VM of this cluster on the node, and ended ones that are still in its assignment.
    pub vms: Vec<VmReport>,
    /// Running macOS VMs that are no runner's: someone else's, or a test VM. Each takes a slot.
    pub foreign_vms: u32,
    pub images: Vec<ImageReport>,
    #[serde(default)]
    pub tags: Vec<TagReport>,
    pub checks: Vec<Check>,
    /// Whether Softnet is installed and may run.
    pub has_softnet: bool,
    /// Guests may be given these folders, and what lies within them.
    pub shared_folders: Vec<HostPath>,
    /// The `test_since` of an assignment, once a test VM begun after it came has passed.
    pub passed_test: Option<Time>,
    /// The `leaving` of the newest assignment. `vms` has all that this or any earlier one began.
    pub leaving: Option<Time>,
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
    /// Whether the guest has shown a job, is heard, and shows no live job any more.
    pub job_gone: bool,
    /// `None` until the VM is stopping. A VM stopped by order gives `Unwanted`.
    pub outcome: Option<Outcome>,
    /// Whether its job has failed, and a hold order keeps it from stopping yet.
    pub held: bool,
    /// The end of its log, free of secrets, in at most 4 KiB. Empty unless it has ended badly.
    pub log_tail: String,
}

impl VmReport {
    /// Of a VM that has only been begun.
    pub fn creating(name: RunnerName, pool: PoolName, spec: RunnerSpec) -> Self {
        Self {
            name,
            pool,
            spec,
            phase: Phase::Creating,
            handed_over: false,
            guest_heard: false,
            listened: false,
            job_started: false,
            job_gone: false,
            outcome: None,
            held: false,
            log_tail: String::new(),
        }
    }

    /// Of the same VM, once its guest has shown a job.
    pub fn with_job(self) -> Self {
        let [handed_over, guest_heard, listened, job_started] = [true; 4];
        Self { phase: Phase::Running, handed_over, guest_heard, listened, job_started, ..self }
    }

    /// Of the same VM, once it is gone.
    pub fn ended(self, reason: Reason) -> Self {
        Self { phase: reason.phase(), outcome: Some(reason.into()), ..self }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, strum::Display)]
#[serde(rename_all = "snake_case")]
pub enum ImageState {
    /// Not here, and not this node's turn to fetch it.
    Absent,
    Fetching,
    Ready,
    Failed,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct ImageReport {
    pub image: ImageRef,
    pub state: ImageState,
    /// What a ready image is cloned from: its reference by digest, or a local VM's name.
    pub pinned: Option<ImageRef>,
    /// The progress or the error, as the state has it.
    pub detail: String,
    /// For an image that the disk has no room for, how many needed images it does have room for.
    #[serde(default)]
    pub room_for: Option<u32>,
}

/// The answer to a [`TagLookUp`](crate::TagLookUp).
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct TagReport {
    pub image: ImageRef,
    pub asked: Time,
    /// The image by its digest. If this is `None`, `error` says why.
    pub pinned: Option<ImageRef>,
    pub error: String,
}
