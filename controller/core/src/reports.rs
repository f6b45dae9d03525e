//! Taking in a node's status. Reports repeat and skip steps, so they only move a runner forward.

use tartfleet_model::{
    EventKind, Health, NodeName, NodeStatus, Order, Outcome, Phase, Reason, Runner, Time,
    VMS_PER_NODE, VmReport, printable,
};

use crate::{Cluster, StreamId, nodes::NodeRecord};

const MAX_TAIL_CHARS: usize = 4096;
const MAX_DETAIL_CHARS: usize = 1000;

impl Cluster {
    /// Returns false, and changes nothing, if `stream` is not the node's newest.
    pub fn report(
        &mut self,
        node: &NodeName,
        stream: StreamId,
        status: NodeStatus,
        now: Time,
    ) -> bool {
        if self.presence.get(node).is_none_or(|presence| presence.stream != Some(stream)) {
            return false;
        }
        if let Some(id) = status.process_id {
            self.note_process(node, id, now);
        }
        let has_run = |it: &&NodeRecord| it.capacity.slots > 0;
        if self.nodes.get(node).filter(has_run).is_some_and(|it| it.health != Health::Ready) {
            self.note(EventKind::Ready, node, "it reports again", now);
        }
        let group = self.rented.host_of(node).and_then(|host| self.rented.groups.get(&host.group));
        let given = group.map(|group| group.settings.node_labels()).unwrap_or_default();
        self.edit_node(node, |record| {
            record.health = Health::Ready;
            record.labels.clone_from(&status.labels);
            record.labels.extend(given);
            record.capacity = status.capacity;
            record.capacity.slots = status.capacity.slots.min(VMS_PER_NODE);
        });
        self.pin_images(&status.images);
        self.hear_tags(node, &status.tags, now);
        self.note_disk(node, &status.images, now);
        self.note_known_digests(node, &status.images);
        if let Some(since) = status.passed_test {
            self.test_passed(node, since, now);
        }
        let may_have_job = |vm: &&VmReport| vm.handed_over && vm.phase < Phase::Stopping;
        for vm in status.vms.iter().filter(may_have_job).take(VMS_PER_NODE as usize) {
            self.believe(node, vm, now);
        }
        for name in self.runner_names_on(node).unwrap_or_default() {
            let was_seen = self.runners.get(&name).is_some_and(|it| it.phase > Phase::Scheduled);
            match status.vms.iter().find(|vm| vm.name == name) {
                Some(vm) => self.advance(vm, now),
                None if was_seen => {
                    let detail = "its node no longer reports it";
                    self.end(&name, Outcome::new(Reason::VmLost, detail), now);
                }
                None => {}
            }
        }
        self.unhold_on(node, &status.vms, "its VM has gone", now);
        self.offer_to_holds(node, &status.vms, now);
        if let Some(presence) = self.presence.get_mut(node) {
            let states = |it: &NodeStatus| it.images.iter().map(|it| it.state).collect::<Vec<_>>();
            let images = presence.status.as_ref().filter(|_| presence.attending).map(states);
            self.turns.stale |= images != Some(states(&status));
            presence.signs.update(&status, now);
            if !presence.attending {
                presence.attending_since = now;
            }
            (presence.attending, presence.heard, presence.status) = (true, Some(now), Some(status));
        }
        self.touched_nodes.insert(node.clone());
        true
    }

    fn advance(&mut self, vm: &VmReport, now: Time) {
        if vm.job_started {
            self.job_seen_in_guest(&vm.name, now);
        }
        if let Some(runner) = self.runners.get(&vm.name)
            && runner.took_job()
            && runner.timeline.job_ended.is_none()
            && (runner.phase < Phase::Stopping && vm.phase >= Phase::Stopping)
        {
            let pool = runner.pool.clone();
            self.memory(&pool).leaving.insert(vm.name.clone(), now);
        }
        if vm.phase.has_ended() || vm.held {
            let mut outcome = vm.outcome.clone().unwrap_or(Reason::VmLost.into());
            outcome.detail = printable(&outcome.detail, MAX_DETAIL_CHARS);
            let tail = vm.log_tail.chars().take(MAX_TAIL_CHARS).collect();
            let never_came =
                self.runners.get(&vm.name).is_some_and(|it| self.job_never_came(it, vm));
            self.edit_runner(&vm.name, |runner| {
                runner.log_tail = tail;
                if never_came {
                    runner.timeline.job_started = None;
                    runner.outcome = Some(Reason::JobNeverCame.into());
                }
            });
            return self.end(&vm.name, outcome, now);
        }
        self.edit_runner(&vm.name, |runner| {
            runner.phase = runner.phase.max(vm.phase);
            if vm.phase == Phase::Running {
                runner.timeline.running.get_or_insert(now);
            }
            if vm.phase == Phase::Warm {
                runner.timeline.warm.get_or_insert(now);
            }
            if vm.listened {
                runner.timeline.listening.get_or_insert(now);
            }
        });
    }

    /// Whether a VM has ended with no sign of the job that GitHub said had started in it.
    fn job_never_came(&self, runner: &Runner, vm: &VmReport) -> bool {
        let job = runner.job.as_ref().and_then(|id| self.find_job(id));
        let was_cancelled = job.is_some_and(|job| job.conclusion.as_deref() == Some("cancelled"));
        runner.took_job()
            && !vm.job_started
            && match vm.outcome.as_ref().map(|outcome| outcome.reason) {
                Some(Reason::Unwanted) => runner.order == Order::Retire,
                Some(Reason::ExitedIdle) => was_cancelled || runner.order == Order::Retire,
                _ => false,
            }
    }

    /// The node says that a VM has its config, and so may be running a job. We may have written it
    /// off or forgotten it, or the store may have gone back to a time before it was claimed.
    fn believe(&mut self, node: &NodeName, vm: &VmReport, now: Time) {
        let known = self.runners.get(&vm.name);
        let is_evicted =
            |it: &Runner| it.order == Order::Stop && !it.retiring.is_some_and(Reason::stops_jobs);
        let agrees =
            |it: &Runner| it.is_claimed() && (it.node.as_ref() != Some(node) || !is_evicted(it));
        if !self.id.owns(&vm.name) || known.is_some_and(agrees) {
            return;
        }
        let mut runner = Runner::pending(vm.name.clone(), vm.pool.clone(), vm.spec.clone(), now);
        if let Some(known) = known.cloned() {
            if known.order == Order::Stop && !is_evicted(&known) {
                (runner.order, runner.retiring) = (known.order, known.retiring);
            }
            if let Some(presence) = known.node.as_ref().and_then(|it| self.presence.get_mut(it)) {
                presence.bound.remove(&vm.name);
            }
            self.touched_nodes.extend(known.node);
        } else if let Some(past) = self.history.take_runner(&vm.name) {
            (runner.job, runner.timeline) = (past.job, past.timeline);
        }
        (runner.phase, runner.node) = (Phase::Scheduled, Some(node.clone()));
        runner.timeline.ended = None;
        runner.timeline.claimed.get_or_insert(now);
        self.assume_registered(&runner);
        self.put_runner(runner);
    }
}
