//! All that placement sees of a node and its VMs, except their names and ages. Nodes of one class
//! are interchangeable. Labels count only by which selectors they satisfy, so a label that is
//! unique to each node splits no class.

use std::{collections::BTreeSet, sync::Arc};

use tartfleet_model::base::{HostPath, ImageRef, PoolName, Resources, Shared, Time};
use tartfleet_model::node::{CapacityType, Node, Reservations, Selector};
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
    images: Shared<BTreeSet<ImageRef>>,
    too_old_for: BTreeSet<ImageRef>,
    /// Whether each of the selectors in use selects the node.
    selected_by: Vec<bool>,
    shared_folders: Vec<HostPath>,
    reservations: Reservations,
}

#[derive(PartialEq, Eq, PartialOrd, Ord)]
enum Vm {
    ForAJob,
    Warm(PoolName, Phase, RunnerSpec),
    /// A VM that is going, with the time at which it was ordered to stop.
    Leaving(Option<Time>, Resources),
}

impl EquivalenceClass {
    /// Returns a schedulable node's class, and when its newest runner for a job was bound. If it
    /// has no such runner, the time is that of its newest VM.
    pub fn of(node: &Node, runners: &[Arc<Runner>], selectors: &[Selector]) -> (Self, Time) {
        let vm = |runner: &Arc<Runner>| match runner {
            runner if runner.is_warm() => {
                Vm::Warm(runner.pool.clone(), runner.phase, runner.spec.clone())
            }
            runner if runner.is_for_a_job() => Vm::ForAJob,
            runner => Vm::Leaving(runner.timeline.stopped, runner.spec.resources()),
        };
        let mut vms: Vec<_> = runners.iter().map(vm).collect();
        vms.sort();
        let came = |runner: &Arc<Runner>| {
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
        } = node;
        let class = Self {
            used: *used,
            vms,
            capacity: *capacity,
            failed_starts: *failed_starts,
            throttled: *throttled,
            tenure: *tenure,
            has_softnet: *has_softnet,
            images: images.clone(),
            too_old_for: too_old_for.clone(),
            selected_by: selectors.iter().map(|selector| selector.selects(labels)).collect(),
            shared_folders: shared_folders.clone(),
            reservations: reservations.clone(),
        };
        (class, since)
    }
}
