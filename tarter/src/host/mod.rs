//! The Mac itself: what it offers to VMs, and how much of it is in use.
//!
//! - `tools`, `settings`: run macOS's own programs, and read its settings with them.
//! - `room`: how many VMs the free disk space allows.
//! - `labels`, `folders`: the node's labels, and the folders that guests may be given.
//! - `awake`: keeps the Mac from sleeping while it has work.
//! - `meter`, `metrics`: what each VM uses, and the host's Prometheus metrics.

pub mod awake;
pub mod folders;
pub mod labels;
pub mod meter;
pub mod metrics;
pub mod room;
pub mod settings;
pub mod tools;

use anyhow::Context;
use sysinfo::System;
use tartfleet_model::base::{HOST_RESERVE, Memory, Resources, VMS_PER_NODE, count};
use tartfleet_model::node::HostUsage;

use crate::Options;

pub const GB: u64 = 1_000_000_000;

pub struct Host {
    system: System,
}

impl Host {
    pub fn new() -> anyhow::Result<Self> {
        let mut system = System::new().context("cannot read the host's CPU and memory")?;
        system.refresh_cpu_usage();
        system.refresh_memory();
        Ok(Self { system })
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

    /// Returns the CPU use since the previous call, and the memory in use. The disk's figures are
    /// left at 0.
    pub fn usage(&mut self) -> HostUsage {
        self.system.refresh_cpu_usage();
        self.system.refresh_memory();
        let cpu_percent = self.system.global_cpu_usage();
        HostUsage {
            cpu_percent: if cpu_percent.is_finite() { cpu_percent } else { 0.0 },
            memory_used_bytes: self.system.used_memory(),
            memory_total_bytes: self.system.total_memory(),
            ..HostUsage::default()
        }
    }
}
