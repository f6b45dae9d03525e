//! The invariants that can be checked on a snapshot. Every scenario and fault test checks them.

use std::collections::{BTreeMap, BTreeSet};

use crate::base::{NodeName, Resources, RunnerName, VMS_PER_NODE};
use crate::job::Job;
use crate::node::Node;
use crate::runner::{Order, Phase, Reason, Runner};

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Broken {
    #[error("runner {0} has a job, and was ordered to stop by a choice of ours")]
    JobStopped(RunnerName),
    #[error("node {0} has more runners than its slots, cores or memory allow")]
    Overbooked(NodeName),
    #[error("runner {0} is listed twice")]
    BoundTwice(RunnerName),
    #[error("runner {0} ran two jobs")]
    RanTwoJobs(RunnerName),
    #[error("runner {0} is not on a known node, or is on one while pending")]
    Misplaced(RunnerName),
}

/// Lists the broken promises. `runners` may include ended runners, which take no room.
pub fn check(nodes: &[Node], runners: &[Runner], jobs: &[Job]) -> Vec<Broken> {
    let mut broken = Vec::new();
    let mut taken: BTreeMap<_, _> = nodes.iter().map(|n| (&n.name, Resources::default())).collect();
    let mut seen = BTreeSet::new();
    for runner in runners.iter().filter(|runner| !runner.phase.has_ended()) {
        if !seen.insert(&runner.name) {
            broken.push(Broken::BoundTwice(runner.name.clone()));
        }
        let excused = matches!(runner.retiring, Some(Reason::Forced | Reason::JobTimeout));
        if runner.order == Order::Stop && runner.took_job() && !excused {
            broken.push(Broken::JobStopped(runner.name.clone()));
        }
        match (runner.phase, runner.node.as_ref().map(|node| taken.get_mut(node))) {
            (Phase::Pending, None) => {}
            (Phase::Pending, Some(_)) | (_, None | Some(None)) => {
                broken.push(Broken::Misplaced(runner.name.clone()));
            }
            (_, Some(Some(taken))) => *taken = *taken + runner.spec.resources(),
        }
    }
    for node in nodes {
        let limit = Resources { slots: VMS_PER_NODE, ..node.capacity };
        if taken.get(&node.name).is_some_and(|taken| !limit.covers(*taken)) {
            broken.push(Broken::Overbooked(node.name.clone()));
        }
    }
    let mut ran = BTreeSet::new();
    // A scale set's job may have a second record, made from its webhooks. That one has no pool.
    for runner in jobs.iter().filter(|job| job.pool.is_some()).filter_map(|job| job.runner.as_ref())
    {
        if !ran.insert(runner) {
            broken.push(Broken::RanTwoJobs(runner.clone()));
        }
    }
    broken
}
