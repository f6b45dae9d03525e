//! Whether a draining host is certain to have no job. Nothing else lets its instance be terminated.

use tartfleet_model::{Health, Host, JobState, LONGEST_JOB, NodeName, RunnerName, Tenure, Time};

use crate::Cluster;

impl Cluster {
    pub(super) fn is_vacant(&self, host: &Host, now: Time) -> bool {
        let Some(name) = host.node() else { return true };
        if host.unheard_since.is_some_and(|since| self.may_have_unknown_job(since, now)) {
            return false;
        }
        let Some((node, presence)) = self.nodes.get(&name).zip(self.presence.get(&name)) else {
            // It has never joined, or was removed and left to finish its jobs.
            return self.impostor_on(host).is_none() && !self.may_be_building(&name);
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
        self.registrations.keys().chain(self.busy_at_github()).any(was_there)
            || self.has_job_on_unknown_runner()
    }

    /// Its record was lost with a store or has left the history, so it may be anywhere.
    fn has_job_on_unknown_runner(&self) -> bool {
        self.busy_at_github().any(|it| self.runner(it).is_none())
    }

    /// An adopted instance may have had a job when it was found, or an idle runner that took one
    /// later. As its runners' names are lost, any that no node has reported may be one of them.
    /// A restored fleet's `job_timeout` may not be the one in force, so GitHub's limit counts.
    fn may_have_unknown_job(&self, adopted: Time, now: Time) -> bool {
        now.since(adopted) < LONGEST_JOB || self.has_job_on_unknown_runner()
    }

    fn busy_at_github(&self) -> impl Iterator<Item = &RunnerName> {
        let running = self.jobs.values().filter(|record| record.job.state == JobState::Running);
        running.filter_map(|record| record.job.runner.as_ref())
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
