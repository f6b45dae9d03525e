//! The words of tartfleet as types: fleets, nodes, runners and jobs.
//!
//! Nothing here does I/O or reads a clock, so every planner and every test can build on it.

mod access;
mod assignment;
mod check;
pub mod clock;
pub mod comparison;
mod cost;
mod event;
mod evidence;
mod explanation;
pub mod fleet;
mod github_url;
mod group;
mod guest;
mod hardware;
mod hold;
mod host;
mod job;
mod job_query;
mod money;
mod names;
mod node;
mod node_status;
pub mod orders;
pub mod packing;
mod past_job;
mod period;
mod placement;
pub mod promises;
mod rates;
mod refusal;
mod resources;
mod revision;
mod role;
mod rollout;
mod runner;
mod runner_program;
mod scale_set;
mod scaling;
mod selector;
mod source;
pub mod story;
mod symbol;
mod text;
pub mod time;
mod timings;
mod views;

pub use access::{AuditEntry, Credential, TokenView, short_id};
pub use assignment::{
    AssignedRunner, Assignment, LogRequest, ShellRequest, TagLookUp, WantedImage,
};
pub use check::{Check, CheckState};
pub use cost::{Charge, CostLine, Purpose};
pub use event::{Event, EventKind};
pub use evidence::{Evidence, HOSTS_ON_TRIAL, HostFailure, Mishap, RUNNERS_IN_VAIN};
pub use explanation::{
    Allowance, ApiView, Explanation, FleetStatus, NodeCounts, Problem, SourceView, Verdict,
};
pub use fleet::{Demand, Fleet, GitHub, Pool, RegistryLogin};
pub use github_url::{GitHubUrl, Scope};
pub use group::{AmiRollout, BackOff, Group, Hardware};
pub use guest::{Folder, GuestSettings, HandOver, JitConfig, PoolSecrets, SecretValues, Softnet};
pub use hardware::{DiskSize, DisplaySize};
pub use hold::{HeldVm, Hold, HoldOrder};
pub use host::{
    Allocation, DisruptionReason, Host, HostState, Instance, MINIMUM_RENTAL, Observation, Swap,
};
pub use job::{Conclusion, GitHubJobId, Job, JobEvent, JobState};
pub use job_query::JobQuery;
pub use money::Money;
pub use names::{
    AmiId, AutoScalingGroup, Checksum, ClusterId, EnvName, FolderName, GroupId, GroupName, HoldId,
    HostId, HostName, HostPath, ImageRef, InstanceId, JobId, Label, NodeLabel, NodeName, PoolName,
    Region, Repository, RoleName, RunnerGroup, RunnerName, SecretFile,
};
pub use node::{Admission, CapacityType, Health, Node};
pub use node_status::{HostUsage, ImageReport, ImageState, NodeStatus, TagReport, VmReport};
pub use past_job::{LedgerJob, Mapping, PastJob, TracedJob};
pub use period::Period;
pub use placement::{PoolPolicy, Proposal, Watcher};
pub use rates::{Rate, Rates};
pub use refusal::{Refusal, Refusals};
pub use resources::{HOST_RESERVE, Memory, Resources, VMS_PER_NODE};
pub use revision::{Revision, RevisionNumber, RolloutCounts, RunnerRevision, Template, TemplateId};
pub use role::Role;
pub use rollout::{Holders, PauseState, Rollout, RolloutAction, RolloutView, Stage, TagView};
pub use runner::{
    FailureCause, LONGEST_JOB, Order, Outcome, Phase, Reason, RegistrationId, Runner, RunnerSpec,
    Timeline,
};
pub use runner_program::{PoolProgram, RunnerProgram};
pub use scale_set::{
    Registrar, ScaleSetId, ScaleSetName, ScaleSetUpdate, SessionId, label_difference,
};
pub use scaling::{
    CapacityEstimate, Forecast, ForecastHour, GroupPlan, HostInventory, Intent, ScalingPlan,
};
pub use selector::{NodeLabels, Selector};
pub use source::{SourceConfig, SourceRules};
pub use text::{Invalid, nearest, printable};
pub use time::Time;
pub use timings::{Samples, Timings};
pub use views::{
    AmiRolloutView, HostView, NodeView, PoolView, RunnerView, ScheduleEntry, ScheduleView,
    queue_text,
};

/// How many there are, in the type that records have for their numbers.
pub fn count(items: impl IntoIterator) -> u32 {
    items.into_iter().count().try_into().unwrap_or(u32::MAX)
}
