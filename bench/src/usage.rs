//! What processes take of the machine.

use std::time::{Duration, Instant};

use anyhow::Context;
use sysinfo::{Pid, ProcessRefreshKind, ProcessesToUpdate, System};
use tartfleet_service::Daemon;

/// The CPU time and memory of some processes together, at one moment.
#[derive(Clone, Copy)]
pub struct Usage {
    pub cpu: Duration,
    pub resident_mib: f64,
    at: Instant,
}

impl Usage {
    pub fn of(daemons: &[&Daemon]) -> anyhow::Result<Self> {
        let mut usage = Self { cpu: Duration::ZERO, resident_mib: 0.0, at: Instant::now() };
        let mut system = System::new()?;
        for daemon in daemons {
            let ended = || format!("a service has ended: {}", daemon.logs());
            let id = Pid::from_u32(daemon.id().with_context(ended)?);
            let what = ProcessRefreshKind::nothing().with_cpu().with_memory();
            system.refresh_processes_specifics(ProcessesToUpdate::Some(&[id]), true, what);
            let process =
                system.process(id).filter(|process| process.memory() > 0).with_context(ended)?;
            usage.cpu += Duration::from_millis(process.accumulated_cpu_time());
            usage.resident_mib += process.memory() as f64 / f64::from(1 << 20);
        }
        Ok(usage)
    }

    /// Returns the CPU used since `earlier`, as a percentage of one core.
    pub fn percent_since(self, earlier: Self) -> f64 {
        100.0 * (self.cpu - earlier.cpu).div_duration_f64(self.at - earlier.at)
    }
}
