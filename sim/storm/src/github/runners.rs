//! Runners as GitHub sees them: their registrations, and the jobs that it takes them to have.

use std::time::Duration;

use tartfleet_core::Deregistration;
use tartfleet_harness::build::{complete, start};
use tartfleet_model::base::{RunnerName, Time};
use tartfleet_model::github::Registrar;
use tartfleet_model::runner::RegistrationId;

use super::{Ending, GitHub, Work};
use crate::{
    Fault,
    env::{Env, Witness},
};

/// How long after its runner has vanished a job fails.
const GIVES_UP: Duration = Duration::from_mins(10);

pub struct Registration {
    pub id: RegistrationId,
    pub registrar: Registrar,
    pub is_online: bool,
}

pub struct Run {
    pub number: usize,
    /// Since when no runner has been working on it.
    pub abandoned: Option<Time>,
}

impl GitHub {
    /// `None` if it names a scale set that is gone.
    pub fn register(&mut self, runner: RunnerName, registrar: Registrar) -> Option<RegistrationId> {
        if let Registrar::ScaleSet(set) = registrar {
            self.set_mut(set)?;
        }
        let id = RegistrationId(self.next_id());
        let registration = Registration { id, registrar, is_online: false };
        self.registrations.insert(runner, registration);
        Some(id)
    }

    /// It sometimes lets go of a runner that has a job.
    pub fn withdraw(
        &mut self,
        runner: &RunnerName,
        knows_id: bool,
        env: &mut Env,
    ) -> Deregistration {
        if self.running.contains_key(runner)
            && self.registrations.contains_key(runner)
            && !env.denies(Witness::GitHub, runner, Fault::BusyRunnerLetGo, 2)
        {
            return Deregistration::Busy;
        }
        match self.registrations.remove(runner) {
            None if !knows_id => Deregistration::NotListed,
            _ => Deregistration::Gone,
        }
    }

    /// The job that has reached a runner, and that it has yet to finish.
    pub fn job_of(&self, runner: &RunnerName) -> Option<&Work> {
        self.jobs.get(self.running.get(runner).filter(|run| run.abandoned.is_none())?.number)
    }

    pub fn set_online(&mut self, runner: &RunnerName, is_online: bool) {
        self.registrations
            .get_mut(runner)
            .into_iter()
            .for_each(|registration| registration.is_online = is_online);
    }

    /// A runner reports the end of its job.
    pub fn finish(&mut self, runner: &RunnerName, ending: Ending, env: &mut Env) {
        self.registrations.remove(runner);
        if let Some(run) = self.running.remove(runner) {
            self.end(run.number, ending, env);
        }
    }

    /// A runner has gone without a word.
    pub fn lose(&mut self, runner: &RunnerName, now: Time) {
        self.set_online(runner, false);
        if let Some(run) = self.running.get_mut(runner) {
            run.abandoned.get_or_insert(now);
        }
    }

    pub(super) fn give_out_jobs(&mut self, env: &mut Env) {
        let idle = (self.registrations.iter()).filter(|(name, registration)| {
            registration.is_online && !self.running.contains_key(*name)
        });
        for runner in Vec::from_iter(idle.map(|(name, _)| name.clone())) {
            if let Some(number) = self.job_for(&runner, env).filter(|_| env.rng.bool()) {
                self.start(number, runner, env);
            }
        }
    }

    fn job_for(&mut self, runner: &RunnerName, env: &mut Env) -> Option<usize> {
        match &self.registrations.get(runner)?.registrar {
            Registrar::Rest { labels, group } => self
                .queued()
                .find(|(_, work)| work.suits(labels, group.as_ref()))
                .map(|entry| entry.0),
            &Registrar::ScaleSet(set) => self.job_in_set(set, env),
        }
    }

    fn start(&mut self, number: usize, runner: RunnerName, env: &mut Env) {
        let now = env.now;
        self.named.insert(runner.clone());
        self.change(number, env, |job| start(job, &runner, now));
        if env.strikes(Fault::JobCancelledOnItsWay, 25) {
            // The runner listens on. It may be given another job, if it keeps its registration.
            self.end(number, Ending::Cancelled, env);
            self.cancelled_on_the_way.insert(runner.clone());
            if env.rng.bool() {
                self.registrations.remove(&runner);
            }
        } else {
            let abandoned = env.strikes(Fault::JobNeverArrives, 60).then_some(now);
            self.running.insert(runner, Run { number, abandoned });
        }
    }

    /// Fails the jobs whose runners have long been gone, and now and then ends one too soon.
    pub(super) fn doubt_runs(&mut self, env: &mut Env) {
        let (mut overdue, mut denied) = (Vec::new(), Vec::new());
        for (runner, run) in &self.running {
            if run.abandoned.is_some_and(|since| env.now.since(since) >= GIVES_UP) {
                overdue.push(runner.clone());
            } else if env.denies(Witness::GitHub, runner, Fault::EarlyJobCompleted, 2000) {
                denied.push(run.number);
            }
        }
        overdue.iter().for_each(|runner| self.finish(runner, Ending::Failure, env));
        for number in denied {
            let Some(work) = self.jobs.get_mut(number) else { continue };
            work.was_denied = true;
            let mut job = work.job.clone();
            complete(&mut job, Ending::Success.into(), env.now);
            self.tell(number, job, env);
        }
    }
}
