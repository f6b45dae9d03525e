//! A runner's life, from its binding to its end. Every way of stopping one is in this file.

use tartfleet_model::{Health, NodeName, Order, Outcome, Phase, Reason, Runner, RunnerName, Time};

use crate::{
    Cluster,
    blame::failed_to_start,
    queue::{Loads, SETTLED},
    witnesses::Sign,
};

impl Cluster {
    /// Binds a pending runner, which reserves its room. False if the proposal no longer holds.
    pub(crate) fn bind(&mut self, name: &RunnerName, node: &NodeName, now: Time) -> bool {
        let runner = self.runners.get(name).filter(|it| it.phase == Phase::Pending);
        let Some((runner, node)) = runner.zip(self.node(node)) else { return false };
        if node.refusal(&runner.spec).is_some() {
            return false;
        }
        let mut runner = runner.clone();
        if runner.order == Order::Run && !runner.is_smoke_test {
            self.work_given(&runner.pool, &node.name, now);
        }
        runner.spec = self.spec_on(&runner, &node);
        runner.revision = self.revision_of(&runner).map(|(revision, _)| revision);
        (runner.phase, runner.node) = (Phase::Scheduled, Some(node.name));
        runner.timeline.scheduled = Some(now);
        self.put_runner(runner);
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

    /// Unless `reason` stops jobs, this is for a runner that has no config. Its node checks that.
    pub(crate) fn stop(&mut self, name: &RunnerName, reason: Reason, now: Time) {
        if self.runners.get(name).is_some_and(|runner| runner.phase == Phase::Pending) {
            // It never had a VM, so there is nothing to remember but its place in the queue.
            if let Some(runner) = self.runners.remove(name).filter(|it| !it.is_smoke_test) {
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
        self.count_end_on_host(&runner);
        if let Some(node) = &runner.node
            && let Some(presence) = self.presence.get_mut(node)
        {
            presence.bound.remove(name);
            self.touched_nodes.insert(node.clone());
        }
        runner.node.iter().for_each(|node| self.meter_node(node));
        let mut on_trial = runner.is_smoke_test;
        if runner.is_smoke_test {
            if failed_to_start(&runner, &outcome) {
                self.blame(&runner, &outcome, now);
            }
            self.smoke_test_ended(&runner, &outcome);
        } else if failed_to_start(&runner, &outcome) {
            self.blame(&runner, &outcome, now);
            on_trial = self.count_failed_start(&runner, &outcome);
        } else if matches!(outcome.reason, Reason::PassedOver | Reason::ExitedIdle)
            || (outcome.reason == Reason::IdleTimeout && runner.is_probe)
        {
            self.suspect_of_idling(&runner, &outcome, now);
        }
        runner.phase = outcome.reason.phase();
        runner.outcome = Some(outcome);
        runner.timeline.ended = Some(now);
        self.memory(&runner.pool).runner_ended(&runner, on_trial, now);
        self.withdrawals.hurry(name);
        self.enter_job(&mut runner, now);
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
        self.count_job_start(&runner, now);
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
        self.note_jobless_guests(now);
        let loads = self.loads();
        let due = self
            .runners
            .values()
            .filter_map(|it| Some((self.overdue(it, &loads, now)?, it.name.clone())));
        for (action, name) in due.collect::<Vec<_>>() {
            match action {
                Overdue::Retire => self.edit_runner(&name, |runner| {
                    runner.order = Order::Retire;
                    runner.retiring.get_or_insert(Reason::JobEnded);
                }),
                Overdue::TimeOut => self.stop(&name, Reason::JobTimeout, now),
                Overdue::WriteOff => self.end(&name, Reason::NodeLost.into(), now),
            }
        }
    }

    fn overdue(&self, runner: &Runner, loads: &Loads, now: Time) -> Option<Overdue> {
        let timeline = &runner.timeline;
        let has_timed_out =
            |start: Option<Time>| start.is_some_and(|at| now.since(at) >= runner.spec.job_timeout);
        match self.node_of(runner)?.health {
            // With no claim it can never get a job, so its replacement need not wait.
            Health::NotReady if !runner.is_claimed() => Some(Overdue::WriteOff),
            Health::Lost => {
                let is_uncounted = || {
                    self.set_of(runner).is_some_and(|set| loads.of(set).excludes_the_silent(set))
                };
                let may_be_building = runner.took_job()
                    && runner.order != Order::Stop
                    && timeline.job_ended.is_none()
                    && !has_timed_out(timeline.job_started)
                    && !is_uncounted();
                (!may_be_building).then_some(Overdue::WriteOff)
            }
            _ if runner.order == Order::Stop => None,
            _ if runner.order == Order::Run && self.is_spent(runner, now) => Some(Overdue::Retire),
            // The node times only a job that its guest has shown.
            _ if !has_timed_out(timeline.job_started) => None,
            _ => {
                let (_, since) = self.sign_of(runner).filter(|(sign, _)| *sign == Sign::Idle)?;
                // Our stored time may be by a wrong clock, so this term's or GitHub's has to agree.
                let job = runner.job.as_ref().and_then(|id| self.find_job(id));
                let github_agrees = self.is_sure_of_time()
                    && has_timed_out(job.and_then(|it| it.started_at))
                    && now.since(since) >= SETTLED;
                (has_timed_out(Some(since)) || github_agrees).then_some(Overdue::TimeOut)
            }
        }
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
            let words = Some(reported.detail).filter(|words| !words.is_empty());
            Outcome::new(StartFailed, words.unwrap_or("the runner never listened for jobs".into()))
        }
        (Unwanted | ExitedIdle | StartFailed, Some(ours)) => ours.into(),
        _ => reported,
    }
}

enum Overdue {
    Retire,
    TimeOut,
    /// End it without waiting for its node. If the node returns with it, it is adopted.
    WriteOff,
}
