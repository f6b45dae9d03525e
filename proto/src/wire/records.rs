//! Which field goes where. A field or variant added on one side fails to compile until it is here.

use tartfleet_model::access::{Scope, *};
use tartfleet_model::base::*;
use tartfleet_model::cache::*;
use tartfleet_model::fleet::*;
use tartfleet_model::github::*;
use tartfleet_model::host::*;
use tartfleet_model::job::*;
use tartfleet_model::node::*;
use tartfleet_model::operations::*;
use tartfleet_model::placement::*;
use tartfleet_model::rollout::*;
use tartfleet_model::runner::*;
use tartfleet_model::view::*;

use super::{Malformed, Wire, required};
use crate::pb;

/// Pairs each Rust struct with its protobuf message, field by field.
///
/// - `Type as Message` and `field as other` give the name on the wire, where that differs.
/// - `Type or default` is for a message that an older release leaves out.
macro_rules! messages {
    ($($type:ident $(as $message:ident)? $(or $default:ident)? { $($fields:tt)* })*) => {$(
        messages!(@pair $type [$($message)? $type] [$($default)?] $($fields)*);
    )*};
    // The first name in the brackets is the message's: the given one, or else the type's own.
    (@pair $type:ident [$message:ident $($unused:ident)?] [$($default:ident)?]
        $($field:ident $(as $renamed:ident)?),*
    ) => {
        impl Wire<pb::$message> for $type {
            fn to_wire(&self) -> pb::$message {
                $(let messages!(@name $field $($renamed)?) = self.$field.to_wire();)*
                messages!(@build $message [] $($field $(as $renamed)?,)*)
            }

            fn from_wire(wire: pb::$message) -> Result<Self, Malformed> {
                let messages!(@build $message [] $($field $(as $renamed)?,)*) = wire;
                Ok(Self { $($field: Wire::from_wire(messages!(@name $field $($renamed)?))?),* })
            }
        }
        required!($type => pb::$message, named $message $(, $default)?);
    };
    (@name $field:ident) => { $field };
    (@name $field:ident $renamed:ident) => { $renamed };
    (@build $type:ident [$($done:ident)*]) => { pb::$type { $($done),* } };
    (@build $type:ident [$($done:ident)*] $field:ident, $($rest:tt)*) => {
        messages!(@build $type [$($done)* $field] $($rest)*)
    };
    (@build $type:ident [$($done:ident)*] $field:ident as $renamed:ident, $($rest:tt)*) => {
        messages!(@build $type [$($done)* $renamed] $($rest)*)
    };
}

/// Pairs each Rust enum with its protobuf enum. `Type as Other` and `Variant as Other` give the name
/// on the wire, where that differs.
macro_rules! enums {
    ($($type:ident $(as $wire:ident)? { $($variant:ident $(as $renamed:ident)?),* })*) => {$(
        enums!(@pair $type [$($wire)? $type] $($variant [$($renamed)? $variant])*);
    )*};
    (@pair $type:ident [$wire:ident $($unused:ident)?]
        $($variant:ident [$value:ident $($same:ident)?])*
    ) => {
        impl Wire<i32> for $type {
            fn to_wire(&self) -> i32 {
                match self {
                    $(Self::$variant => pb::$wire::$value.into()),*
                }
            }

            fn from_wire(wire: i32) -> Result<Self, Malformed> {
                match pb::$wire::try_from(wire) {
                    $(Ok(pb::$wire::$value) => Ok(Self::$variant),)*
                    Ok(pb::$wire::Unspecified) | Err(_) => Err(Malformed::Missing(stringify!($wire))),
                }
            }
        }
    };
}

enums! {
    Admission { Open, Cordoned, Draining }
    FailureCause as Blame { Node, Image, HostTooOld, Source as GitHub }
    CheckState { Passed, Warning, Pending, Failed }
    CloneFate { Promoted, Discarded, Outgrown, Damaged }
    Demand { ScaleSet, Webhook, Poll }
    DisruptionReason as Departure { Unneeded, Outdated, FailingJobs, Unfit, Maintenance, Evicted, Retired }
    EventKind { Ordered, Bought, Adopted, Withdrawn, Draining, Kept, Terminating, Released, Rollout,
        Cordoned, Uncordoned, Labelled, Maintenance, CheckFailed, CheckPassed, Rebooting, Rebooted,
        Ready, NotReady, Lost, Quarantined, Cleared, Held, Unheld, Duplicate, Unservable, Stranded,
        Returned, Swapping, Failed }
    Health { Ready, NotReady, Lost }
    VisitPurpose { Shell, Screenshot, KeptScreenshot, PortForward, Vnc }
    PauseState as Brake { Paused, Halted, Undone }
    HostState {
        Buying, Scrubbing, Launching, Booting, Working, Surplus, Draining, Drained, Swapping,
        Terminating, Releasing, Released
    }
    ImageState { Absent, Fetching, Ready, Failed }
    JobState { Unapproved, Queued, Running, Completed, Unknown }
    MaintenanceStage { Waiting, Draining, Running, Checking, Done, Failed, Skipped }
    Order { Warm, Run, Retire, Stop }
    Phase { Pending, Scheduled, Creating, Warm, Running, Stopping, Finished, Failed }
    Purpose { Busy, Warm, Forced, Idle }
    RebootStage { Queued, Draining, Ordered, Checking, Refused }
    Reason {
        JobEnded, JobTimeout, ExitedIdle, IdleTimeout, Unwanted, Drained, Forced, StartFailed,
        VmLost, NodeLost, PassedOver, Evicted, Recycled, JobNeverCame, SmokeTestPassed,
        SmokeTestFailed
    }
    Role { Developer, Viewer, Operator, Admin, Node, Scheduler, Scaler, Controller }
    Stage { Fetching, Testing, Staged, Canary, Half, Finishing, Done }
    RolloutAction as Steer { Pause, Resume, Undo, Promote, Refresh }
    CapacityType as Tenure { Owned, Rented, Surplus }
    TransferOutcome { Done, Superseded, Damaged, Failed }
    Trust { None, Read, Write }
    SlotActivity { Job, OtherJob, Held, Jobless, Stopping }
    Verdict { Waiting, Unapproved, NoPool, NotOffered, Running, Ended, Unknown }
}

messages! {
    Allocation { id, at, ours }
    AuditEntry { number, at, name, role, id, action, refusal }
    Allowance { remaining, limit, resets }
    AmiRollout {
        template, stage, began, brake, failure, new, old, failures_in_a_row, failures, failed_swaps
    }
    AmiRolloutView { node_group, rollout, hosts, outdated, up_to_date }
    ApiView { scope, allowance, paused, token_expires }
    AssignedRunner { name, pool, spec, order, stop_reason, wanted }
    Assignment {
        runners, images, programs, test_since, leaving, log_requests, shell_requests, hold_orders,
        heartbeat_interval, sent, tag_look_ups, caches, reboot
    }
    CacheAssignment or default { is_wanted, orders, evict, transfer }
    CacheExplanation { is_warm, summary, warm, cold }
    CacheGrant { run_id, trust, cache, size as size_bytes, why }
    CacheOrder { runner, grant, passed }
    CacheSettings { size as size_bytes, paths }
    CacheStatus { unavailable, room as room_bytes, masters, clones, transfer }
    CacheUse { grant, report, is_late }
    CacheView {
        id, pool, repository, size as size_bytes, written, limit as limit_bytes, nodes,
        on_nodes as bytes_on_nodes, in_bucket as bytes_in_bucket, warm_jobs, cold_jobs, last_used
    }
    Charge { host_hours, cost }
    Check { name, state, detail, cure }
    CloneReport { runner, cloned, is_warm, detail, fate, fate_detail }
    CommandEnd { node, failure }
    Cordon { by, at, reason, indefinitely }
    CostLine { node_group, pool, repository, purpose, charge }
    Credential { key, name, role, scope, expires, revoked }
    HostInventory as Estate { scaling, groups, hosts, settled, spent }
    Event { number, at, kind, subject, detail }
    Evidence or default { has_had_node, is_proven, has_launched, capacity, on_trial, failure }
    Explanation {
        job, verdict, summary, queued, blockers, estimated_start, nearest_pool, runner, cache, url,
        usage, usual_duration, source, place, slot_holders, more_slot_holders
    }
    FleetStatus { problems, nodes, pools, sources, apis }
    Folder { name, path }
    Forecast { node_group, level, error, is_limited_by_budget, hours }
    ForecastHour { at, jobs, hosts }
    Generation { lineage, number }
    Group {
        settings, removed, rollout, setback, failed_nodes, last_failed_node, evidence, mishap,
        timings, hardware
    }
    GroupPlan { name, hosts, wanted, why, min_hosts, max_hosts, times }
    Hardware or default { capacity, volumes }
    HeldVm { runner, node, job }
    AwaitedJob { id, run_id, name }
    Hold { id, pool, repository, job, by_developer, length, by, expires, vm }
    Holders { revision, nodes }
    HoldOrder { runner, until }
    Host {
        name, group, state, since, ordered, price_per_hour, allocation, instance, departure,
        unfit_since, unheard_since, launched, served, failure, runners_in_vain, swap, rates
    }
    HostFailure { what, launched, to_outlast }
    HostView { host, node_group, startup, releasable_from, cost }
    HostUsage {
        cpu_percent, memory_used_bytes, memory_total_bytes, disk_free_bytes, disk_total_bytes
    }
    ImageReport { image, state, pinned, detail, room_for }
    Instance { id, ami, outdated, principal }
    Job {
        id, github_id, gitlab_id, pool, state, repository, name, run_id, labels, runner, conclusion,
        queued_at, started_at, completed_at, branch
    }
    LabelChange { key, value }
    LedgerJob { job, repository }
    LogRequest { id, runner, follow }
    MaintenanceLimits { max_unavailable, drain, check, settle }
    MaintenanceProgress { node, stage, detail, is_yours }
    MaintenanceStep { run, process, nodes, limits, ended, is_winding_down, is_interrupted }
    Master { cache, generation, base, size as size_bytes, written, used }
    Node {
        name, health, admission, quarantine, connected, checks_pass, capacity, used, images,
        too_old_for, has_softnet, shared_folders, failed_starts, labels, tenure, throttled, reservations,
        rebooting
    }
    NodeStatus {
        version, macos, capacity, usage, vms, foreign_vms, images, checks, has_softnet,
        shared_folders, passed_test, labels, tenure, leaving, process_id, tags, caches,
        tart_version, booted, reboot, readings, runs_gitlab
    }
    NodeCounts as NodeTally { total, schedulable, slots, slots_used }
    NodeView {
        node, last_heartbeat, status, drained, too_small_for, duplicated, cordon, set_labels,
        group_labels, reboot
    }
    Outcome { reason, detail, blame }
    PastJob { pool, queued, length, wait }
    Mishap { at, reason }
    Period { since, until }
    ScalingPlan as Plan { at, dry_run, groups, steps, problems, prospects, forecasts }
    PoolPolicy { name, spec, priority, weight, warm_limit, warm_demand, job_length, is_passed_over, reserve }
    PoolProgram { pool, image, program }
    PoolView {
        name, image, cpu, memory as memory_mib, demand, max_runners, queued, pending, starting,
        idle, busy, waiting, warm, warm_target, labels, queue_hidden, unservable, stranded, stuck, reserve, reserved
    }
    Problem { what, cure }
    CapacityEstimate as Prospect { pool, problem, room_at }
    Rate { since, billed, volumes }
    Reboot { id, batch, max_unavailable, by, reason, asked, boot_id, stage, since, is_late, refusal }
    RebootOrder { id, boot_id }
    RebootStatus { boot_id, obstacle, wanted_for, refused, held_up_by }
    RebootView { reboot, summary, problem }
    Reservation { pool, room }
    Resources { slots, cpu, memory as memory_mib }
    Revision {
        number, image, pinned, template, created, change, proven, is_trusted, called_off, too_old,
        tally
    }
    Rollout {
        pool, new, old, history, stage, stage_began, brake, failures_in_a_row, last_failure,
        has_passed_smoke_test, is_promoted, failures, slow_jobs, slowdown, accepts_slowdown,
        tag_moved_to
    }
    RolloutView { rollout, share, nodes, fetched, fetching, awaits_promotion, problem, holders, tag }
    Runner {
        name, pool, spec, phase, node, order, retiring, job, outcome, timeline, log_tail,
        began_warm, is_probe, awaits_times, jobless_since, is_smoke_test, revision, cache,
        admits_developers
    }
    RunnerProgram { version, sha256 }
    RunnerRevision { number, image, is_canary }
    SpecFields as RunnerSpec {
        image, or_image, cpu, memory as memory_mib, job_timeout, softnet, folders, selector, guest,
        must_resolve, cache, source
    }
    RunnerView { runner, waiting }
    Sample { jobs, failed }
    ScheduleEntry { at, local_time, set, by }
    ScheduleView { pool, node_group, in_force, next }
    BackOff as Setback { why, until }
    ShellRequest { id, runner, purpose }
    Observation as Sighting { allocation, available, instance, released, is_pending, volumes }
    SlotHolder { node, pool, activity, since, job }
    Softnet { allow, dns }
    SourceView { name, last_answered, error }
    Stratum { began, suspect, others }
    Swap { ami, began }
    Timings or default { ready, scrub, swap }
    TagLookUp { image, asked }
    TagReport { image, asked, pinned, error }
    TagView { is_being_looked_up, looked_up, error }
    RolloutCounts as Tally { jobs_started, failed_starts, jobs_passed, jobs_failed }
    Timeline {
        wanted, scheduled, warm, taken, claimed, running, listening, job_started, job_ended,
        withdrawn, stopped, ended, held, job_queued
    }
    Transfer { id, master, sha256, bandwidth as bytes_per_second }
    TransferReport { id, outcome, sha256, error }
    UsageSample { at, millicores, memory as memory_bytes, disk as disk_bytes }
    UsualLength { median, jobs }
    VmReading { runner, age, cpu_time, memory as memory_bytes, disk as disk_bytes }
    VmReport {
        name, pool, spec, phase, handed_over, guest_heard, listened, job_started, outcome, held,
        log_tail, job_gone
    }
    WantedImage { image, fetch, is_spare }
    TokenView { id, role, scope, expires, uses_left }
}

/// Most pools set none of these, and a message from an older release has none.
impl Wire<Option<pb::GuestSettings>> for GuestSettings {
    fn to_wire(&self) -> Option<pb::GuestSettings> {
        (!self.is_default()).then(|| pb::GuestSettings {
            disk_size: self.disk_size.to_wire(),
            display: self.display.to_wire(),
            random_serial: self.random_serial,
            remote_login: self.remote_login,
            screen_sharing: self.screen_sharing,
            privacy_grants: self.privacy_grants,
        })
    }

    fn from_wire(wire: Option<pb::GuestSettings>) -> Result<Self, Malformed> {
        let wire = wire.unwrap_or_default();
        Ok(Self {
            disk_size: Wire::from_wire(wire.disk_size)?,
            display: Wire::from_wire(wire.display)?,
            random_serial: wire.random_serial,
            remote_login: wire.remote_login,
            screen_sharing: wire.screen_sharing,
            privacy_grants: wire.privacy_grants,
        })
    }
}

impl Wire<Option<pb::Scope>> for Scope {
    fn to_wire(&self) -> Option<pb::Scope> {
        (!self.is_fleet()).then(|| pb::Scope { repositories: self.patterns().to_vec().to_wire() })
    }

    fn from_wire(wire: Option<pb::Scope>) -> Result<Self, Malformed> {
        let Some(scope) = wire else { return Ok(Self::Fleet) };
        Wire::from_wire(scope.repositories).map(Self::Repositories)
    }
}
