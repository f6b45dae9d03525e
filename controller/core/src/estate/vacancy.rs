//! Whether a draining host is certain to have no job. Nothing else lets its instance be terminated.

use tartfleet_model::{Health, Host, JobState, NodeName, RunnerName, Tenure};

use crate::Cluster;

impl Cluster {
    pub(super) fn is_vacant(&self, host: &Host) -> bool {
        let Some(name) = host.node() else { return true };
        let Some((node, presence)) = self.nodes.get(&name).zip(self.presence.get(&name)) else {
            return self.impostor_on(host).is_none();
        };
        presence.bound.is_empty()
            && match node.health {
                // It has joined and never run.
                _ if node.capacity.slots == 0 => true,
                // A report from before the cordon may have crossed a runner on its way.
                Health::Ready => presence.status.as_ref().is_some_and(|status| {
                    status.leaving.is_some()
                        && status.leaving == node.leaving
                        && status.vms.iter().all(|vm| vm.phase.has_ended())
                }),
                Health::NotReady => false,
                Health::Lost => !self.may_be_building(&name),
            }
    }

    /// A runner that was written off with its node can still be given a job.
    fn may_be_building(&self, node: &NodeName) -> bool {
        let was_there =
            |name: &RunnerName| self.runner(name).is_some_and(|it| it.node.as_ref() == Some(node));
        let running = self.jobs.values().filter(|record| record.job.state == JobState::Running);
        self.registrations
            .keys()
            .chain(running.filter_map(|it| it.job.runner.as_ref()))
            .any(was_there)
    }

    /// For a host whose instance has not joined: a node that may be that instance, joined by token.
    pub(crate) fn impostor_on(&self, host: &Host) -> Option<&NodeName> {
        let is_rented = |name| {
            let status = self.presence.get(name).and_then(|it| it.status.as_ref());
            status.is_none_or(|status| status.tenure != Tenure::Owned)
        };
        let mut later =
            self.nodes.values().filter(|it| it.joined.is_some_and(|at| at >= host.began()));
        later
            .find(|it| self.rented.host_of(&it.name).is_none() && is_rented(&it.name))
            .map(|it| &it.name)
    }
}
