//! How the stand-in behaves, and how a group is set up.

use std::net::{Ipv4Addr, SocketAddr};
use std::time::Duration;

pub const ACCOUNT: &str = "123456789012";
/// Also the name of its role.
pub const INSTANCE_PROFILE: &str = "tartfleet-node";
/// The name of each group's terminate hook.
pub const HOOK: &str = "tartfleet";

#[derive(Clone, Copy, Debug)]
pub struct Settings {
    pub listen: SocketAddr,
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
    /// How long a root volume swap takes, after which macOS has yet to boot.
    pub swap_time: Duration,
    /// How long a new volume takes to load, and so counts against the region's rate.
    pub load_time: Duration,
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
            scrub_time: Duration::from_mins(270),
            swap_time: Duration::from_mins(5),
            load_time: Duration::from_mins(5),
            visible_after: Duration::from_secs(5),
            launch_retry: Duration::from_mins(1),
            quota_lag: Duration::from_mins(5),
            ..Self::instant()
        }
    }
}

impl Settings {
    /// With all that AWS does taking a part of its real time. The minimum is as ever.
    pub fn faster(times: u32) -> Self {
        let (real, times) = (Self::default(), times.max(1));
        Self {
            prepare_time: real.prepare_time / times,
            grouping_time: real.grouping_time / times,
            start_time: real.start_time / times,
            boot_time: real.boot_time / times,
            shutdown_time: real.shutdown_time / times,
            scrub_time: real.scrub_time / times,
            swap_time: real.swap_time / times,
            load_time: real.load_time / times,
            visible_after: real.visible_after / times,
            launch_retry: real.launch_retry / times,
            quota_lag: real.quota_lag / times,
            ..real
        }
    }

    /// Whatever AWS does takes no time. The minimum and the deadlines are as ever.
    pub fn instant() -> Self {
        Self {
            listen: (Ipv4Addr::LOCALHOST, 0).into(),
            seed: 0,
            page_size: 5,
            minimum: Duration::from_hours(24),
            prepare_time: Duration::ZERO,
            grouping_time: Duration::ZERO,
            start_time: Duration::ZERO,
            boot_time: Duration::ZERO,
            shutdown_time: Duration::ZERO,
            scrub_time: Duration::ZERO,
            swap_time: Duration::ZERO,
            load_time: Duration::ZERO,
            visible_after: Duration::ZERO,
            launch_retry: Duration::ZERO,
            heartbeat_timeout: Duration::from_hours(1),
            event_notice: Duration::from_hours(14 * 24),
            quota_lag: Duration::ZERO,
        }
    }
}

/// Each Apple silicon type, with its cores and its GiB of memory.
pub const INSTANCE_TYPES: [(&str, u32, u32); 8] = [
    ("mac2.metal", 8, 16),
    ("mac2-m2.metal", 8, 24),
    ("mac2-m2pro.metal", 12, 32),
    ("mac2-m1ultra.metal", 20, 128),
    ("mac-m4.metal", 10, 24),
    ("mac-m4pro.metal", 14, 48),
    ("mac-m4max.metal", 16, 128),
    ("mac-m3ultra.metal", 28, 256),
];

/// How every instance of a group ends by itself.
#[derive(Clone, Debug)]
pub struct Ending {
    /// From its launch.
    pub after: Duration,
    /// EC2's reason for terminating it. With `None`, it fails its health check instead.
    pub reason: Option<String>,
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
    /// Of its gp3 root volume, which has 10,000 IOPS and 400 MiB/s, and is loaded at 300 MiB/s.
    pub volume_gib: u32,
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
            volume_gib: 500,
            on_hosts: true,
            instance_profile: true,
            auto_allocate: false,
            auto_release: false,
        }
    }
}
