//! A runner: one attempt to offer a CI service a fresh VM for one job.
//!
//! - `guest`: what a guest can reach, and what its job is given.
//! - `hardware`: the sizes of a VM's disk and display.
//! - `spec`: the VM that a runner gets.
//! - `hold`: keeping a job's VM for debugging, and the ways into one.

mod guest;
mod hardware;
mod hold;
mod spec;

pub use guest::{Folder, GuestSettings, HandOver, JitConfig, PoolSecrets, SecretValues, Softnet};
pub use hardware::{DiskSize, DisplaySize};
pub use hold::{AwaitedJob, HeldVm, Hold, HoldOrder, VisitPurpose};
pub use spec::{RunnerSpec, SpecFields};

use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::base::{JobId, NodeName, PoolName, RunnerName, Time};
use crate::cache::CacheUse;
use crate::rollout::RunnerRevision;

/// GitHub ends every job by then.
pub const LONGEST_JOB: Duration = Duration::from_hours(5 * 24);

/// Phases only ever move down this list, and may skip steps.
#[derive(
    Clone,
    Copy,
    Debug,
    PartialEq,
    Eq,
    PartialOrd,
    Ord,
    Serialize,
    Deserialize,
    strum::Display,
    strum::VariantNames,
)]
pub enum Phase {
    /// Wanted, and waiting for a node.
    Pending,
    /// Bound to a node that has not yet reported on it.
    Scheduled,
    /// Its VM is being cloned, booted and given its JIT config.
    Creating,
    /// Its VM has booted ahead of any job, and is not registered with GitHub yet.
    Warm,
    /// The runner program has started. It is idle or has a job.
    Running,
    /// Its VM is being stopped and deleted, and still holds its slot.
    Stopping,
    Finished,
    Failed,
}

impl Phase {
    pub fn has_ended(self) -> bool {
        self >= Self::Finished
    }
}

/// What the controller wants of a runner's VM. Like phases, orders only move down the list.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Order {
    /// Boot it, and fetch no JIT config.
    Warm,
    Run,
    /// Its source has no job on it, and gives it no more. Stop it once its guest shows no live job,
    /// or has been silent for several minutes. GitLab's runner is asked to quit, as it may have just
    /// taken a job.
    Retire,
    /// Stop it now. Unless the reason [stops jobs](Reason::stops_jobs), this presumes that it has no
    /// JIT config. Its node refuses if it has one, and the order then goes back to `Run`.
    Stop,
}

/// Why a runner ends.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, strum::Display)]
#[serde(rename_all = "snake_case")]
pub enum Reason {
    #[strum(to_string = "its job ended")]
    JobEnded,
    #[strum(to_string = "its job ran past job_timeout")]
    JobTimeout,
    #[strum(to_string = "it exited without a job")]
    ExitedIdle,
    #[strum(to_string = "it was idle for idle_timeout")]
    IdleTimeout,
    #[strum(to_string = "it was given none of the waiting jobs")]
    PassedOver,
    #[strum(to_string = "a job that was started on it never reached it")]
    JobNeverCame,
    #[strum(to_string = "it was no longer wanted")]
    Unwanted,
    #[strum(to_string = "its room was needed")]
    Evicted,
    #[strum(to_string = "it was warm for too long, or out of date")]
    Recycled,
    #[strum(to_string = "its node was taken out of service")]
    Drained,
    #[strum(to_string = "a person forced it to stop")]
    Forced,
    #[strum(to_string = "it failed to start")]
    StartFailed,
    #[strum(to_string = "its VM was lost")]
    VmLost,
    #[strum(to_string = "its node was lost")]
    NodeLost,
    #[strum(to_string = "its smoke test passed")]
    SmokeTestPassed,
    #[strum(to_string = "its smoke test failed")]
    SmokeTestFailed,
}

impl Reason {
    /// The value of the `reason` label in metrics. Alerts match on these, so they must not change.
    pub fn label(self) -> &'static str {
        match self {
            Self::JobEnded => "JobEnded",
            Self::JobTimeout => "JobTimeout",
            Self::ExitedIdle => "ExitedIdle",
            Self::IdleTimeout => "IdleTimeout",
            Self::PassedOver => "PassedOver",
            Self::JobNeverCame => "JobNeverCame",
            Self::Unwanted => "Unwanted",
            Self::Evicted => "Evicted",
            Self::Recycled => "Recycled",
            Self::Drained => "Drained",
            Self::Forced => "Forced",
            Self::StartFailed => "StartFailed",
            Self::VmLost => "VmLost",
            Self::NodeLost => "NodeLost",
            Self::SmokeTestPassed => "SmokeTestPassed",
            Self::SmokeTestFailed => "SmokeTestFailed",
        }
    }

    /// Whether this reason justifies stopping a VM that may have a job.
    pub fn stops_jobs(self) -> bool {
        matches!(self, Self::Forced | Self::JobTimeout)
    }

    /// The phase in which a runner ends for this reason.
    pub fn phase(self) -> Phase {
        use Reason::*;
        match self {
            JobEnded | JobTimeout | ExitedIdle | IdleTimeout | Unwanted | Evicted | Recycled
            | Drained | Forced | SmokeTestPassed => Phase::Finished,
            StartFailed | PassedOver | JobNeverCame | VmLost | NodeLost | SmokeTestFailed => {
                Phase::Failed
            }
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Outcome {
    pub reason: Reason,
    /// The evidence, such as the step that failed and its error. May be empty.
    pub detail: String,
    /// `None` for a runner that did not fail, and if the cause is unclear.
    pub blame: Option<FailureCause>,
}

/// What caused a failed start.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum FailureCause {
    /// Any image would have failed there, as with a locked keychain or a full disk.
    Node,
    /// It would have failed on any node, as with too few cores for it or no runner program.
    Image,
    /// The image needs a newer macOS than the node has.
    HostTooOld,
    /// The job source gave the runner no credentials, or would not honour them.
    #[serde(rename = "github")]
    Source,
}

impl Outcome {
    pub fn new(reason: Reason, detail: impl Into<String>) -> Self {
        Self { reason, detail: detail.into(), blame: None }
    }

    pub fn blaming(self, blame: FailureCause) -> Self {
        Self { blame: Some(blame), ..self }
    }
}

impl From<Reason> for Outcome {
    fn from(reason: Reason) -> Self {
        Self::new(reason, "")
    }
}

impl std::fmt::Display for Outcome {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self.detail.as_str() {
            "" => write!(f, "{}", self.reason),
            detail => write!(f, "{}: {detail}", self.reason),
        }
    }
}

/// When each step happened, by the controller's clock. `None` means not yet, or never.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Timeline {
    pub wanted: Time,
    pub scheduled: Option<Time>,
    /// When a warm runner had booted, and when it was taken for a job. `wanted` is then reset to
    /// the time of that job.
    pub warm: Option<Time>,
    pub taken: Option<Time>,
    /// From here on GitHub may know the runner, so it may get a job at any moment.
    pub claimed: Option<Time>,
    pub running: Option<Time>,
    pub listening: Option<Time>,
    /// When the job that it took joined GitHub's queue, if GitHub has said.
    pub job_queued: Option<Time>,
    /// When the guest or GitHub first said that it has a job.
    pub job_started: Option<Time>,
    /// When GitHub said that its job was over.
    pub job_ended: Option<Time>,
    /// When its registration was deleted, to retire it.
    pub withdrawn: Option<Time>,
    /// When it was ordered to stop.
    pub stopped: Option<Time>,
    pub ended: Option<Time>,
    /// When a hold got its VM. No other hold can get it after that.
    pub held: Option<Time>,
}

impl Timeline {
    /// When its job joined the queue and how long it waited there. `None` if it took no job.
    pub fn wait(&self) -> Option<(Time, Duration)> {
        let queued = self.job_queued.unwrap_or(self.wanted);
        Some((queued, self.job_started?.since(queued)))
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Runner {
    pub name: RunnerName,
    pub pool: PoolName,
    pub spec: RunnerSpec,
    pub phase: Phase,
    /// `None` while it is pending. Setting this is what reserves the room on the node.
    pub node: Option<NodeName>,
    pub order: Order,
    /// Whether it was booted ahead of any job.
    pub began_warm: bool,
    /// Whether it is a probe, which tests if GitHub will assign jobs that earlier runners never
    /// got.
    #[serde(default)]
    pub is_probe: bool,
    /// Whether it runs the pool's smoke test, and never a job.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_smoke_test: bool,
    /// `None` until it has a node, and for one that was adopted.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub revision: Option<RunnerRevision>,
    /// Whether it has ended, and its job waits for GitHub's times before it enters the ledger.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub awaits_times: bool,
    /// Since when its guest has not shown the job that it took, once that has lasted some seconds.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub jobless_since: Option<Time>,
    /// Why the controller wants it gone; `None` if it does not.
    pub retiring: Option<Reason>,
    /// The job that GitHub says it took, which need not be the one that caused it.
    pub job: Option<JobId>,
    pub outcome: Option<Outcome>,
    pub timeline: Timeline,
    /// The end of its log if it ended badly, for when its node is no longer there to ask.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub log_tail: String,
    /// `None` until its job has a grant, or its node has reported on its cache.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub cache: Option<Box<CacheUse>>,
    /// Whether its pool had `developer_access`, and no secrets, when its VM was handed over.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub admits_developers: bool,
}

impl Runner {
    /// How the outcome's detail begins when a person has cancelled the job.
    pub const CANCELLED: &str = "cancelled";

    pub fn pending(name: RunnerName, pool: PoolName, spec: RunnerSpec, wanted: Time) -> Self {
        Self {
            name,
            pool,
            spec,
            phase: Phase::Pending,
            node: None,
            order: Order::Run,
            began_warm: false,
            is_probe: false,
            is_smoke_test: false,
            revision: None,
            awaits_times: false,
            jobless_since: None,
            retiring: None,
            job: None,
            outcome: None,
            log_tail: String::new(),
            cache: None,
            admits_developers: false,
            timeline: Timeline { wanted, ..Timeline::default() },
        }
    }

    /// Whether it is a warm VM, booted or booting, that can still be taken for a job.
    pub fn is_warm(&self) -> bool {
        self.order == Order::Warm && self.phase < Phase::Stopping
    }

    /// Whether it has a VM that is or was meant for a job. One that is stopped before it is claimed
    /// does not count.
    pub fn is_for_a_job(&self) -> bool {
        self.phase != Phase::Pending && (self.is_claimed() || self.order == Order::Run)
    }

    /// Whether a job needs room for it, now or once it is placed. No host is bought or kept for a
    /// probe or a smoke test.
    pub fn is_demand(&self) -> bool {
        (self.phase == Phase::Pending || self.is_for_a_job())
            && (!self.is_probe || self.took_job())
            && !self.is_smoke_test
    }

    pub fn can_stand_in_for(&self, pending: &Self) -> bool {
        self.pool == pending.pool && self.spec.is_like(&pending.spec) && !pending.is_smoke_test
    }

    /// Its image as people are shown it, with the revision if that is known.
    pub fn image_title(&self) -> String {
        let image = &self.spec.image;
        let Some(revision) = &self.revision else { return image.with_short_digest(image) };
        let canary = if revision.is_canary { ", the canary" } else { "" };
        format!(
            "{} (revision {}{canary})",
            revision.image.with_short_digest(image),
            revision.number
        )
    }

    /// Whether a person stopped its job with `tartfleet cancel`, and not by draining its node.
    pub fn was_cancelled(&self) -> bool {
        self.outcome.as_ref().is_some_and(|outcome| {
            outcome.reason == Reason::Forced && outcome.detail.starts_with(Self::CANCELLED)
        })
    }

    pub fn is_claimed(&self) -> bool {
        self.timeline.claimed.is_some()
    }

    /// Whether its guest or GitHub has reported a job. While it lives, this never turns false
    /// again.
    pub fn took_job(&self) -> bool {
        self.timeline.job_started.is_some()
    }
}

/// The source's id for a runner's registration.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct RegistrationId(pub u64);
