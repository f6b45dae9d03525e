//! Whether a draining host is certain to have no job. Nothing else lets its instance be terminated.

use tartfleet_model::base::{NodeName, RunnerName, Time};
use tartfleet_model::host::Host;
use tartfleet_model::node::{CapacityType, Health};
use tartfleet_model::source::SourceRules;

use super::Hosts;
use crate::state::{nodes::Nodes, seen::Seen};

impl Hosts {
    pub(super) fn is_safe_to_terminate(&self, host: &Host, seen: Seen, now: Time) -> bool {
        let Some(name) = host.node() else { return true };
        if host.unheard_since.is_some_and(|adopted| may_have_unknown_job(adopted, seen, now)) {
            return false;
        }
        let Some(node) = seen.nodes.get(&name) else {
            // The instance has never joined, or its node was removed and left to finish its jobs.
            return !self.may_have_joined_by_token(host, seen.nodes)
                && !may_be_building(&name, seen);
        };
        !seen.runners.has_any_on(&name)
            && match node.health {
                _ if !node.has_run() => true,
                // The node must have seen its drain. An earlier report may have crossed a runner
                // that was on its way there.
                Health::Ready => seen.nodes.status(&name).is_some_and(|status| {
                    status.leaving.is_some()
                        && status.leaving == node.leaving
                        && status.vms.iter().all(|vm| vm.phase.has_ended())
                }),
                Health::NotReady => false,
                Health::Lost => !may_be_building(&name, seen),
            }
    }

    /// Whether a node that joined by token, under some other name, may be the host's instance.
    fn may_have_joined_by_token(&self, host: &Host, nodes: &Nodes) -> bool {
        nodes.values().any(|node| {
            node.joined.is_some_and(|at| at >= host.began())
                && self.of_node(&node.name).is_none()
                && nodes
                    .status(&node.name)
                    .is_none_or(|status| status.tenure != CapacityType::Owned)
        })
    }
}

/// A runner that was written off with its node can still be given a job, for as long as it is
/// registered.
fn may_be_building(node: &NodeName, seen: Seen) -> bool {
    let was_there = |name: &RunnerName| {
        seen.runner(name).is_some_and(|runner| runner.node.as_ref() == Some(node))
    };
    seen.registrations.keys().chain(seen.jobs.busy_runners()).any(was_there)
        || has_job_on_unknown_runner(seen)
}

/// Such a runner's record was lost with a store or has left the history, so it may be anywhere.
fn has_job_on_unknown_runner(seen: Seen) -> bool {
    seen.jobs.busy_runners().any(|name| seen.runner(name).is_none())
}

/// An adopted instance may have had a job when it was found, or an idle runner that took one later.
/// A restored fleet's `job_timeout` may not be the one in force, so the source's own limit counts.
fn may_have_unknown_job(adopted: Time, seen: Seen, now: Time) -> bool {
    now.since(adopted) < SourceRules::ANY.longest_job || has_job_on_unknown_runner(seen)
}
