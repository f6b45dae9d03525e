//! A runner's life, from its binding to its end. Every way of stopping one is in this file.

use std::time::Duration;

use tartfleet_model::{
    Demand, Health, NodeName, Order, Outcome, Phase, Reason, Runner, RunnerName, Time, VmReport,
};

use crate::{Cluster, blame::failed_to_start};

/// How long a VM may outlive the job that GitHub says has ended.
const LINGER: Duration = Duration::from_mins(10);
/// A scale set has been known to say so of a job that runs on. This is a job's default time limit.
const LINGER_IN_SET: Duration = Duration::from_hours(6);
/// How long GitHub must show no job on a runner before its silent guest stops counting as busy.
const UNHEARD: Duration = Duration::from_hours(1);

impl Cluster {
    /// Binds a pending runner, which reserves its room. False if the proposal no longer holds.
    pub(crate) fn bind(&mut self, name: &RunnerName, node: &NodeName, now: Time) -> bool {
        let runner = self.runners.get(name).filter(|it| it.phase == Phase::Pending);
        let Some((runner, node)) = runner.zip(self.node(node)) else { return false };
        if node.refusal(&runner.spec).is_some() {
            return false;
        }
        let newer = self.image_to_try(&runner.pool.clone(), &node);
        self.edit_runner(name, |runner| {
            runner.phase = Phase::Scheduled;
            runner.node = Some(node.name);
            runner.timeline.scheduled = Some(now);
            runner.spec.or_image = None;
            runner.spec.image = newer.unwrap_or(runner.spec.image.clone());
        });
        true
    }

    /// Gets rid of a runner in a way that can cost no job.
    pub(crate) fn retire(&mut self, name: &RunnerName, reason: Reason, now: Time) {
        let Some(runner) = self.runners.get(name) else { return };
        if !runner.is_claimed() {
            return self.stop(name, reason, now);
        }
        // A store that was lost has no way to reach GitHub until it has a fleet again.
        if self.is_unrecorded(runner) {
            return;
        }
        // GitHub may give it a job at any moment, so its registration has to go first.
        let registered = self.registrations.contains_key(name);
        self.edit_runner(name, |runner| {
            runner.retiring.get_or_insert(reason);
            if !registered {
                runner.order = runner.order.max(Order::Retire);
            }
        });
    }

    /// Stops a runner whatever it is doing.
    pub(crate) fn stop(&mut self, name: &RunnerName, reason: Reason, now: Time) {
        if self.runners.get(name).is_some_and(|runner| runner.phase == Phase::Pending) {
            // It never had a VM, so there is nothing to remember but its place in the queue.
            if let Some(runner) = self.runners.remove(name) {
                self.memory(&runner.pool).keep_place(&runner, now);
            }
        } else {
            self.edit_runner(name, |runner| {
                (runner.order, runner.retiring) = (Order::Stop, Some(reason));
                runner.timeline.stopped.get_or_insert(now);
            });
        }
    }

    /// Frees a runner's room and moves it to the history. Its registration is withdrawn later.
    pub(crate) fn end(&mut self, name: &RunnerName, reported: Outcome, now: Time) {
        let Some(mut runner) = self.runners.remove(name) else { return };
        let outcome = final_outcome(&runner, reported);
        if let Some(node) = &runner.node
            && let Some(presence) = self.presence.get_mut(node)
        {
            presence.bound.remove(name);
            self.touched_nodes.insert(node.clone());
        }
        runner.node.iter().for_each(|node| self.meter_node(node));
        let mut on_trial = false;
        if failed_to_start(&runner, &outcome) {
            self.blame(&runner, &outcome, now);
            on_trial = self.count_failed_start(&runner, &outcome);
        }
        runner.phase = outcome.reason.phase();
        runner.outcome = Some(outcome);
        runner.timeline.ended = Some(now);
        self.memory(&runner.pool).runner_ended(&runner, on_trial, now);
        self.withdrawals.hurry(name);
        self.enter_job(&runner, now);
        self.history.push_runner(runner);
    }

    pub(crate) fn job_seen_in_guest(&mut self, name: &RunnerName, now: Time) {
        if let Some(runner) = self.runners.get(name).filter(|runner| !runner.took_job()) {
            let pool = runner.pool.clone();
            self.memory(&pool).unconfirmed.insert(name.clone(), now);
            self.mark_busy(name, now);
        }
    }

    pub(crate) fn mark_busy(&mut self, name: &RunnerName, now: Time) {
        let Some(runner) = self.runners.get(name).filter(|it| !it.took_job()).cloned() else {
            return;
        };
        self.acquit(&runner, now);
        self.count_job_start(&runner);
        self.memory(&runner.pool).forgive();
        self.memory(&runner.pool).warm.job_began(now);
        self.edit_runner(name, |runner| {
            runner.timeline.job_started = Some(now);
            if runner.order == Order::Run {
                runner.retiring = None;
            }
        });
    }

    pub(crate) fn enforce_deadlines(&mut self, now: Time) {
        let due = self.runners.values().filter_map(|runner| {
            let health = self.node_of(runner)?.health;
            // That GitHub let the registration go is what confirms that the job is over.
            let spent =
                self.has_lingered(runner, now) && !self.registrations.contains_key(&runner.name);
            let is_unheard = || self.vm_of(runner).is_some_and(|vm| !vm.guest_heard);
            overdue(runner, health, is_unheard, spent, now).map(|it| (runner.name.clone(), it))
        });
        for (name, action) in due.collect::<Vec<_>>() {
            match action {
                Overdue::Stop(reason) => self.stop(&name, reason, now),
                Overdue::WriteOff => self.end(&name, Reason::NodeLost.into(), now),
            }
        }
    }

    /// Whether a runner has outlived the job that GitHub says has ended.
    pub(crate) fn has_lingered(&self, runner: &Runner, now: Time) -> bool {
        let by_webhook =
            || self.fleet.pool(&runner.pool).is_some_and(|it| it.demand == Demand::Webhook);
        let lingered = runner.timeline.job_ended.map(|ended| now.since(ended));
        lingered.is_some_and(|it| it >= LINGER_IN_SET || (it >= LINGER && by_webhook()))
    }

    /// What its node last said of a runner.
    fn vm_of(&self, runner: &Runner) -> Option<&VmReport> {
        let status = self.presence.get(runner.node.as_ref()?)?.status.as_ref()?;
        status.vms.iter().find(|vm| vm.name == runner.name)
    }

    pub(crate) fn put_runner(&mut self, runner: Runner) {
        self.reserve(&runner);
        let node = runner.node.clone();
        if self.runners.put(runner.name.clone(), runner) {
            node.iter().for_each(|node| self.meter_node(node));
            self.touched_nodes.extend(node);
        }
    }

    pub(crate) fn edit_runner(&mut self, name: &RunnerName, edit: impl FnOnce(&mut Runner)) {
        if let Some(mut runner) = self.runners.get(name).cloned() {
            edit(&mut runner);
            self.put_runner(runner);
        }
    }

    pub(crate) fn reserve(&mut self, runner: &Runner) {
        if let Some(node) = &runner.node {
            self.presence.entry(node.clone()).or_default().bound.insert(runner.name.clone());
        }
    }
}

/// A node knows what happened to a VM, and the controller knows why.
fn final_outcome(runner: &Runner, reported: Outcome) -> Outcome {
    use Reason::*;
    if let Some(ours) = &runner.outcome {
        return ours.clone();
    }
    match (reported.reason, runner.retiring) {
        (StartFailed | ExitedIdle, _) if runner.took_job() => {
            Outcome { reason: JobEnded, ..reported }
        }
        (Unwanted | ExitedIdle, Some(StartFailed)) => {
            Outcome::new(StartFailed, "the runner never listened for jobs")
        }
        (Unwanted | ExitedIdle | StartFailed, Some(ours)) => ours.into(),
        _ => reported,
    }
}

enum Overdue {
    Stop(Reason),
    /// End it without waiting for its node. If the node returns with it, it is adopted.
    WriteOff,
}

fn overdue(
    runner: &Runner,
    node: Health,
    is_unheard: impl Fn() -> bool,
    spent: bool,
    now: Time,
) -> Option<Overdue> {
    let passed = |start: Option<Time>, limit| start.is_some_and(|start| now.since(start) >= limit);
    let timeline = &runner.timeline;
    match node {
        // With no claim it can never get a job, so its replacement need not wait.
        Health::NotReady if !runner.is_claimed() => Some(Overdue::WriteOff),
        Health::Lost => {
            let may_be_building = runner.took_job()
                && runner.order != Order::Stop
                && timeline.job_ended.is_none()
                && !passed(timeline.job_started, runner.spec.job_timeout);
            (!may_be_building).then_some(Overdue::WriteOff)
        }
        _ if runner.order == Order::Stop => None,
        _ if spent => Some(Overdue::Stop(Reason::JobEnded)),
        Health::Ready | Health::NotReady => {
            let abandoned =
                !runner.took_job() && passed(timeline.withdrawn, UNHEARD) && is_unheard();
            runner.retiring.filter(|_| abandoned).map(Overdue::Stop)
        }
    }
}
