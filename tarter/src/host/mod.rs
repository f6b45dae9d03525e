//! The Mac itself: what it offers to VMs, and how much of it is in use.

pub mod folders;
pub mod labels;
pub mod meter;
pub mod metrics;
pub mod settings;
pub mod tools;

use std::path::PathBuf;

use anyhow::Context;
use nix::sys::statvfs::statvfs;
use sysinfo::System;
use tartfleet_model::{
    Check, CheckState, HOST_RESERVE, HostUsage, Memory, Resources, VMS_PER_NODE, count,
};

use crate::Options;

pub const GB: u64 = 1_000_000_000;

pub struct Host {
    system: System,
    tart_home: PathBuf,
}

impl Host {
    pub fn new(tart_home: PathBuf) -> anyhow::Result<Self> {
        let mut system = System::new().context("cannot read the host's CPU and memory")?;
        system.refresh_cpu_usage();
        system.refresh_memory();
        Ok(Self { system, tart_home: std::path::absolute(tart_home)? })
    }

    pub fn capacity(&self, options: &Options) -> Resources {
        let cores = count(self.system.cpus());
        let mib = (self.system.total_memory() >> 20).try_into().unwrap_or(u32::MAX);
        Resources {
            slots: VMS_PER_NODE,
            cpu: options.cpu.unwrap_or(cores),
            memory: options.memory.unwrap_or(Memory::from_mib(mib).saturating_sub(HOST_RESERVE)),
        }
    }

    /// The CPU's share is that since the call before.
    pub fn usage(&mut self) -> HostUsage {
        self.system.refresh_cpu_usage();
        self.system.refresh_memory();
        // Tart makes its folder when it is first used.
        let disk = self.tart_home.ancestors().find_map(|folder| statvfs(folder).ok());
        let bytes = |blocks| u64::saturating_mul(blocks, disk.map_or(0, |d| d.fragment_size()));
        let cpu_percent = self.system.global_cpu_usage();
        #[allow(clippy::useless_conversion, reason = "macOS counts blocks in 32 bits")]
        HostUsage {
            cpu_percent: if cpu_percent.is_finite() { cpu_percent } else { 0.0 },
            memory_used_bytes: self.system.used_memory(),
            memory_total_bytes: self.system.total_memory(),
            disk_free_bytes: bytes(disk.map_or(0, |disk| disk.blocks_available().into())),
            disk_total_bytes: bytes(disk.map_or(0, |disk| disk.blocks().into())),
        }
    }

    pub fn disk_check(&self, usage: &HostUsage, min_free_gb: u64) -> Check {
        let free_gb = usage.disk_free_bytes / GB;
        let detail = format!("{free_gb} GB free for {}", self.tart_home.display());
        if free_gb >= min_free_gb {
            return Check::new("disk", CheckState::Passed, detail);
        }
        Check::new("disk", CheckState::Failed, format!("{detail}, and {min_free_gb} GB are needed"))
            .with_cure("`tart delete` the images that no pool uses, or lower --min-free-disk-gb")
    }
}
