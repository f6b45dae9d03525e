//! All that placement sees of a node and its VMs, except their names and ages. Nodes of one class
//! are interchangeable.

use std::collections::BTreeSet;

use tartfleet_model::base::{HostPath, ImageRef, PoolName, Resources, Time};
use tartfleet_model::node::{CapacityType, Node, NodeLabels, Reservations};
use tartfleet_model::runner::{Phase, Runner, RunnerSpec};

#[derive(PartialEq, Eq, PartialOrd, Ord)]
pub struct EquivalenceClass {
    used: Resources,
    vms: Vec<Vm>,
    capacity: Resources,
    failed_starts: u32,
    throttled: bool,
    tenure: CapacityType,
    has_softnet: bool,
    images: BTreeSet<ImageRef>,
    too_old_for: BTreeSet<ImageRef>,
    labels: NodeLabels,
    shared_folders: Vec<HostPath>,
    reservations: Reservations,
}

#[derive(PartialEq, Eq, PartialOrd, Ord)]
enum Vm {
    ForAJob,
    Warm(PoolName, Phase, Box<RunnerSpec>),
    /// A VM that is going, with the time at which it was ordered to stop.
    Leaving(Option<Time>, Resources),
}

impl EquivalenceClass {
    /// Returns a schedulable node's class, and when its newest runner for a job was bound. If it
    /// has no such runner, the time is that of its newest VM.
    pub fn of(node: &Node, runners: &[&Runner]) -> (Self, Time) {
        let vm = |runner: &&Runner| match runner {
            runner if runner.is_warm() => {
                Vm::Warm(runner.pool.clone(), runner.phase, runner.spec.clone().into())
            }
            runner if runner.is_for_a_job() => Vm::ForAJob,
            runner => Vm::Leaving(runner.timeline.stopped, runner.spec.resources()),
        };
        let mut vms: Vec<_> = runners.iter().map(vm).collect();
        vms.sort();
        let came = |runner: &&Runner| {
            (runner.is_for_a_job(), runner.timeline.scheduled.unwrap_or(Time::MAX))
        };
        let (_, since) = runners.iter().map(came).max().unwrap_or_default();

        // Every field is named, so that a new one cannot be overlooked.
        let Node {
            name: _,
            health: _,
            admission: _,
            rebooting: _,
            quarantine: _,
            connected: _,
            checks_pass: _,
            capacity,
            used,
            images,
            too_old_for,
            labels,
            tenure,
            has_softnet,
            shared_folders,
            failed_starts,
            throttled,
            reservations,
        } = node.clone();
        let class = Self {
            used,
            vms,
            capacity,
            failed_starts,
            throttled,
            tenure,
            has_softnet,
            images,
            too_old_for,
            labels,
            shared_folders,
            reservations,
        };
        (class, since)
    }
}
