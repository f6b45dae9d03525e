//! The metrics of the host, its checks and its VMs' use of it.

use prometheus::{
    CounterVec, Gauge, GaugeVec, HistogramVec, IntCounterVec, IntGaugeVec, exponential_buckets,
    histogram_opts, opts,
};
use tartfleet_model::base::CheckState;
use tartfleet_model::node::{Assignment, NodeStatus, VmReport};
use tartfleet_service::{Probes, clock::system_time};

use super::meter::Sample;
use crate::metrics::export;

const STATES: [(CheckState, &str); 4] = [
    (CheckState::Passed, "passed"),
    (CheckState::Warning, "warning"),
    (CheckState::Pending, "pending"),
    (CheckState::Failed, "failed"),
];

pub struct HostMetrics {
    cpu: Gauge,
    memory_used: Gauge,
    memory_total: Gauge,
    disk_free: Gauge,
    disk_total: Gauge,
    checks: IntGaugeVec,
    queue_seconds: HistogramVec,
    vm_cpu: CounterVec,
    vm_memory: GaugeVec,
    vm_disk: GaugeVec,
    pub tests: IntCounterVec,
}

impl HostMetrics {
    pub fn new(probes: &Probes) -> prometheus::Result<Self> {
        let gauge = |name, help| export(probes, Gauge::new(name, help)?);
        let per_vm = |opts| export(probes, GaugeVec::new(opts, &["slot", "pool"])?);
        let checks = opts!("tarter_check", "1 for the state that a health check is in");
        let buckets = exponential_buckets(1.0, 2.0, 14)?;
        let queue = histogram_opts!("tarter_queue_seconds", "From wanted to started", buckets);
        let vm_cpu = opts!("tarter_vm_cpu_seconds_total", "CPU time that a VM has used");
        let tests = opts!("tarter_boot_tests_total", "Tries at booting test VMs");
        Ok(Self {
            cpu: gauge("tarter_host_cpu_ratio", "The share of all cores that is in use")?,
            memory_used: gauge("tarter_host_memory_used_bytes", "Memory in use")?,
            memory_total: gauge("tarter_host_memory_bytes", "All memory")?,
            disk_free: gauge("tarter_host_disk_free_bytes", "Free space on Tart's disk")?,
            disk_total: gauge("tarter_host_disk_bytes", "The size of Tart's disk")?,
            checks: export(probes, IntGaugeVec::new(checks, &["check", "state"])?)?,
            queue_seconds: export(probes, HistogramVec::new(queue, &["pool"])?)?,
            vm_cpu: export(probes, CounterVec::new(vm_cpu, &["slot", "pool"])?)?,
            vm_memory: per_vm(opts!("tarter_vm_memory_bytes", "A VM's resident memory"))?,
            vm_disk: per_vm(opts!("tarter_vm_disk_bytes", "A VM's disk, with shared blocks"))?,
            tests: export(probes, IntCounterVec::new(tests, &["result"])?)?,
        })
    }

    /// Updates the metrics after the node's status has changed.
    pub fn show(&self, before: &NodeStatus, latest: &NodeStatus, assignment: Option<&Assignment>) {
        self.cpu.set(f64::from(latest.usage.cpu_percent) / 100.0);
        self.memory_used.set(latest.usage.memory_used_bytes as f64);
        self.memory_total.set(latest.usage.memory_total_bytes as f64);
        self.disk_free.set(latest.usage.disk_free_bytes as f64);
        self.disk_total.set(latest.usage.disk_total_bytes as f64);

        if before.checks.len() != latest.checks.len() {
            self.checks.reset();
        }
        for check in &latest.checks {
            for (state, label) in STATES {
                self.checks
                    .with_label_values(&[&check.name, label])
                    .set((check.state == state).into());
            }
        }

        for runner in assignment.iter().flat_map(|assignment| &assignment.runners) {
            let started =
                |vms: &[VmReport]| vms.iter().any(|vm| vm.name == runner.name && vm.handed_over);
            if started(&latest.vms) && !started(&before.vms) {
                let waited = system_time().since(runner.wanted).as_secs_f64();
                self.queue_seconds.with_label_values(&[runner.pool.as_str()]).observe(waited);
            }
        }
    }

    /// Replaces the metrics of all VMs. Each reading has a VM's labels, a sample of its process,
    /// and its disk's size in bytes.
    pub fn show_vms(&self, readings: Vec<([String; 2], Option<Sample>, Option<u64>)>) {
        self.vm_cpu.reset();
        self.vm_memory.reset();
        self.vm_disk.reset();
        for (labels, sample, disk_bytes) in readings {
            if let Some(sample) = sample {
                self.vm_cpu.with_label_values(&labels).inc_by(sample.cpu_seconds.max(0.0));
                self.vm_memory.with_label_values(&labels).set(sample.memory_bytes as f64);
            }
            if let Some(bytes) = disk_bytes {
                self.vm_disk.with_label_values(&labels).set(bytes as f64);
            }
        }
    }
}
