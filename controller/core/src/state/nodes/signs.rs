//! What a node says of each of its VMs, and for how long it has said the same.

use std::time::Duration;

use tartfleet_model::base::{RunnerName, Time};
use tartfleet_model::node::{NodeStatus, VmReport};
use tartfleet_model::runner::Phase;

/// A job that has started shows in its guest within this, and one that has ended is gone from it.
pub const GUEST_LAG: Duration = Duration::from_secs(45);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Sign {
    /// The VM has not been given its credentials yet.
    Starting,
    /// Its guest is heard, and has never shown a job.
    Idle,
    Busy,
    /// Its guest has shown a job, and shows none now.
    JobGone,
    Unheard,
    Stopping,
}

impl Sign {
    fn of(vm: &VmReport) -> Self {
        match vm {
            _ if vm.phase >= Phase::Stopping => Self::Stopping,
            VmReport { handed_over: false, .. } => Self::Starting,
            VmReport { guest_heard: false, .. } => Self::Unheard,
            VmReport { job_started: false, .. } => Self::Idle,
            VmReport { job_gone: true, .. } => Self::JobGone,
            _ => Self::Busy,
        }
    }
}

/// The latest sign of each VM of one node.
#[derive(Debug, Default)]
pub struct Signs(Vec<Latest>);

#[derive(Debug)]
struct Latest {
    runner: RunnerName,
    sign: Sign,
    since: Time,
    /// When its job was first gone. A restarted `tarter` finds that out again, and that must not
    /// look like progress.
    job_gone: Option<Time>,
}

impl Signs {
    pub fn update(&mut self, status: &NodeStatus, now: Time) {
        let live = status.vms.iter().filter(|vm| !vm.phase.has_ended() && !vm.held);
        let signs = live.map(|vm| {
            let sign = Sign::of(vm);
            let before = self.0.iter().find(|last| last.runner == vm.name);
            let mut since = before.filter(|last| last.sign == sign).map_or(now, |last| last.since);
            // A job that has shown again for this long is really there.
            let is_back =
                |last: &Latest| last.sign == Sign::Busy && now.since(last.since) >= GUEST_LAG;
            let mut job_gone = before.filter(|last| !is_back(last)).and_then(|last| last.job_gone);
            if sign == Sign::JobGone {
                since = *job_gone.get_or_insert(now);
            }
            Latest { runner: vm.name.clone(), sign, since, job_gone }
        });
        self.0 = signs.collect();
    }

    /// A VM's sign, and since when it has had that.
    pub fn get(&self, runner: &RunnerName) -> Option<(Sign, Time)> {
        self.0.iter().find(|last| last.runner == *runner).map(|last| (last.sign, last.since))
    }
}
