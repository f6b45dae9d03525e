//! How the stand-in behaves, and how a group is set up.

use std::time::Duration;

pub const ACCOUNT: &str = "123456789012";
/// Also the name of its role.
pub const INSTANCE_PROFILE: &str = "tartfleet-node";
/// The name of each group's terminate hook.
pub const HOOK: &str = "tartfleet";

#[derive(Clone, Copy, Debug)]
pub struct Settings {
    /// Fixes the ids, and which free host a launch takes.
    pub seed: u64,
    /// The most that a page holds, whatever was asked for.
    pub page_size: usize,
    /// The age below which a host cannot be released.
    pub minimum: Duration,
    /// How long a new host is `pending`.
    pub prepare_time: Duration,
    /// How long a host takes to join or leave a host resource group.
    pub grouping_time: Duration,
    /// From a launch until the instance is `running` and `InService`.
    pub start_time: Duration,
    /// From a launch until macOS is up.
    pub boot_time: Duration,
    pub shutdown_time: Duration,
    pub scrub_time: Duration,
    /// How long EC2's reads leave out a new host or instance.
    pub visible_after: Duration,
    /// How long a group waits after a failed launch.
    pub launch_retry: Duration,
    /// How long the terminate hook holds an instance without a heartbeat.
    pub heartbeat_timeout: Duration,
    /// From the notice of a scheduled event until the group replaces the instance.
    pub event_notice: Duration,
    /// How long a released host still counts against the quota.
    pub quota_lag: Duration,
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            prepare_time: Duration::from_mins(1),
            grouping_time: Duration::from_secs(90),
            start_time: Duration::from_mins(1),
            boot_time: Duration::from_mins(10),
            shutdown_time: Duration::from_mins(15),
            scrub_time: Duration::from_mins(110),
            visible_after: Duration::from_secs(5),
            launch_retry: Duration::from_mins(1),
            quota_lag: Duration::from_mins(5),
            ..Self::instant()
        }
    }
}

impl Settings {
    /// Whatever AWS does takes no time. The minimum and the deadlines are as ever.
    pub fn instant() -> Self {
        Self {
            seed: 0,
            page_size: 5,
            minimum: Duration::from_hours(24),
            prepare_time: Duration::ZERO,
            grouping_time: Duration::ZERO,
            start_time: Duration::ZERO,
            boot_time: Duration::ZERO,
            shutdown_time: Duration::ZERO,
            scrub_time: Duration::ZERO,
            visible_after: Duration::ZERO,
            launch_retry: Duration::ZERO,
            heartbeat_timeout: Duration::from_hours(1),
            event_notice: Duration::from_hours(14 * 24),
            quota_lag: Duration::ZERO,
        }
    }
}

/// An Auto Scaling group, with a launch template and a host resource group of the same name.
#[derive(Clone, Debug)]
pub struct GroupSpec {
    pub min_size: u32,
    pub max_size: u32,
    /// The letters of its zones. It launches only in the first.
    pub zones: &'static str,
    /// Whether instances are protected from scale-in as they come into service.
    pub protect_new: bool,
    /// Whether it has the terminate hook.
    pub hook: bool,
    /// Processes such as `Launch`. That one and `Terminate` have their effect.
    pub suspended: &'static [&'static str],
    pub mixed_instances: bool,
    /// The template's version that it launches: `$Latest`, `$Default` or a number.
    pub version: &'static str,
    pub default_version: usize,

    pub ami: String,
    pub instance_type: &'static str,
    pub user_data: String,
    /// Whether the template names host tenancy and the host resource group.
    pub on_hosts: bool,
    pub instance_profile: bool,

    pub auto_allocate: bool,
    pub auto_release: bool,
}

impl Default for GroupSpec {
    fn default() -> Self {
        Self {
            min_size: 0,
            max_size: 100,
            zones: "a",
            protect_new: true,
            hook: true,
            suspended: &[],
            mixed_instances: false,
            version: "$Latest",
            default_version: 1,
            ami: "ami-00000000000000001".into(),
            instance_type: "mac2-m2pro.metal",
            user_data: String::new(),
            on_hosts: true,
            instance_profile: true,
            auto_allocate: false,
            auto_release: false,
        }
    }
}
