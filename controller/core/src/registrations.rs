//! Runners' registrations at GitHub.
//!
//! One is stored before it is asked for, and kept until GitHub says that it is gone. It outlives
//! its runner if need be, so none leaks, whatever fails or crashes in between.

use std::{
    cell::LazyCell,
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use serde::{Deserialize, Serialize};
use tartfleet_model::{
    Blame, Demand, EnvName, GitHub, Label, NodeName, Order, Outcome, Pool, PoolSecrets, Reason,
    Registrar, RegistrationId, Runner, RunnerGroup, RunnerName, ScaleSetName, Template, Time,
};

use crate::{Cluster, ScaleSet, pools::EVENT_LAG};

/// A request that was sent longer ago than this can no longer take effect.
const IN_FLIGHT: Duration = Duration::from_mins(1);
/// GitHub itself removes an ephemeral runner that has been offline for a day.
pub const GIVE_UP: Duration = Duration::from_hours(25);

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Registration {
    pub runner: RunnerName,
    /// A copy, as the pool may be gone by the time that it is needed.
    pub github: GitHub,
    /// `None` if GitHub's answer has not come, in which case it may exist all the same.
    pub id: Option<RegistrationId>,
    pub(crate) via: Via,
    pub(crate) requested: Time,
    /// Whether a listing has shown it since its runner ended.
    pub(crate) seen_offline: bool,
}

/// What a runner was registered as, which decides the jobs that it can be given.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Via {
    Rest { labels: BTreeSet<Label>, group: Option<RunnerGroup> },
    ScaleSet(ScaleSetName),
}

impl Via {
    pub fn of(pool: &Pool, github: &GitHub) -> Self {
        match pool.demand {
            Demand::Webhook => {
                Self::Rest { labels: pool.labels.clone(), group: pool.runner_group.clone() }
            }
            Demand::ScaleSet => Self::ScaleSet(ScaleSetName::of(pool, github)),
        }
    }
}

impl Registration {
    pub fn demand(&self) -> Demand {
        match self.via {
            Via::Rest { .. } => Demand::Webhook,
            Via::ScaleSet(_) => Demand::ScaleSet,
        }
    }
}

/// The right to ask GitHub for one JIT config, once the changes that came with it are durable.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Claim {
    pub github: GitHub,
    pub registrar: Registrar,
    /// Those of the runner's revision.
    pub env: BTreeMap<EnvName, String>,
    pub before_job: Option<String>,
    /// The pool's, as they are now.
    pub secrets: PoolSecrets,
}

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum ClaimRefused {
    #[error("the runner is not bound to this node")]
    NotBound,
    #[error("the runner has been claimed before, and a JIT config is made only once")]
    Claimed,
    #[error("the runner is no longer wanted")]
    Unwanted,
    /// Unlike the others, this passes.
    #[error("the pool's scale set has yet to be found or made")]
    NoScaleSet,
}

/// What came of trying to delete a registration.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Deregistration {
    /// It was deleted, now or earlier.
    Gone,
    /// We have no id, and GitHub lists no runner of that name.
    NotListed,
    /// GitHub refused, because it has a job.
    Busy,
    Failed,
}

impl Cluster {
    pub fn claim(
        &mut self,
        node: &NodeName,
        name: &RunnerName,
        now: Time,
    ) -> Result<Claim, ClaimRefused> {
        let runner = self.runners.get(name).filter(|runner| runner.node.as_ref() == Some(node));
        let runner = runner.ok_or(ClaimRefused::NotBound)?;
        if runner.is_claimed() {
            return Err(ClaimRefused::Claimed);
        }
        let (pool, github) = (self.fleet.pools_with_github())
            .find(|(pool, _)| {
                pool.name == runner.pool
                    && runner.retiring.is_none()
                    && runner.order == Order::Run
                    && !runner.is_smoke_test
            })
            .ok_or(ClaimRefused::Unwanted)?;
        let (via, github) = match self.set_owed_a_runner(&pool.name) {
            Some(set) => (Via::ScaleSet(set.wanted.name.clone()), &set.wanted.github),
            None => (Via::of(pool, github), github),
        };
        let registrar = match via.clone() {
            Via::Rest { labels, group } => Registrar::Rest { labels, group },
            Via::ScaleSet(set) => {
                let id = self
                    .scale_sets
                    .get(&set)
                    .filter(|set| !set.is_closing())
                    .and_then(|set| set.id);
                Registrar::ScaleSet(id.ok_or(ClaimRefused::NoScaleSet)?)
            }
        };
        let (revision, template) = self.revision_of(runner).unzip();
        let Template { env, before_job, .. } =
            template.flatten().cloned().unwrap_or_else(|| Template::of(pool));
        let secrets = pool.secrets.clone();
        let claim = Claim { github: github.clone(), registrar, env, before_job, secrets };
        self.note_registration(name, claim.github.clone(), via, now);
        self.edit_runner(name, |runner| {
            (runner.timeline.claimed, runner.revision) =
                (Some(now), revision.or(runner.revision.take()));
        });
        Ok(claim)
    }

    /// GitHub made the registration.
    pub fn registered(&mut self, name: &RunnerName, id: RegistrationId) {
        self.registrations.edit(name, |registration| registration.id = Some(id));
        self.withdrawals.hurry(name);
        self.note_refusal(name, None);
    }

    /// GitHub certainly made no registration, so the booted VM may be claimed again.
    pub fn registration_refused(&mut self, name: &RunnerName, why: String, now: Time) {
        self.forget_registration(name);
        self.note_refusal(name, Some(why));
        self.edit_runner(name, |runner| runner.timeline.claimed = None);
        if let Some(reason) = self.runners.get(name).and_then(|runner| runner.retiring) {
            self.stop(name, reason, now);
        }
    }

    /// GitHub may have made a registration, but its config is lost and the name is spent.
    pub fn registration_lost(&mut self, name: &RunnerName, why: String, now: Time) {
        // No config ever reached the guest, so it can have no job.
        self.stop(name, Reason::StartFailed, now);
        let outcome = Outcome::new(Reason::StartFailed, why).blaming(Blame::GitHub);
        self.edit_runner(name, |runner| runner.outcome = Some(outcome));
    }

    pub(crate) fn due_withdrawals(&mut self, now: Time) -> Vec<Registration> {
        // GitHub deletes a runner's registration itself after its job, which saves us the call.
        let ran_its_job = |it: &Registration| {
            let past = self.history.runner(&it.runner).filter(|_| !it.seen_offline)?;
            (past.outcome.as_ref()?.reason == Reason::JobEnded).then_some(&past.timeline)
        };
        let may_sweep = LazyCell::new(|| self.has_heard_every_ready_node());
        let loads = self.loads();
        let (mut spent, mut unwanted) = (Vec::new(), Vec::new());
        for registration in self.registrations.values() {
            let is_unwanted = match self.runners.get(&registration.runner) {
                Some(runner) => {
                    (runner.retiring.is_some() && !runner.took_job())
                        || self.seems_jobless(runner, &loads, now)
                }
                None => match ran_its_job(registration) {
                    Some(past) if past.job_ended.is_some() => {
                        spent.push(registration.runner.clone());
                        false
                    }
                    Some(past) if past.ended.is_some_and(|at| now.since(at) < EVENT_LAG) => false,
                    _ => *may_sweep,
                },
            };
            unwanted.extend(is_unwanted.then_some(registration));
        }
        let due = unwanted.into_iter().filter(|it| self.withdrawals.start(&it.runner, now));
        let due = due.map(|it| Registration {
            github: self.fleet.successor_of(&it.github).clone(),
            ..it.clone()
        });
        let due = due.collect();
        spent.iter().for_each(|name| self.forget_registration(name));
        due
    }

    /// Whether a runner was registered as something that its pool no longer is, or in a scale set
    /// that is about to be recreated.
    pub(crate) fn is_misregistered(&self, runner: &Runner) -> bool {
        let Some(registration) = self.registrations.get(&runner.name) else { return false };
        if let Via::ScaleSet(name) = &registration.via
            && self.scale_sets.get(name).is_some_and(ScaleSet::is_closing)
        {
            return true;
        }
        if self
            .other_sets_of(&runner.pool)
            .any(|it| registration.via == Via::ScaleSet(it.wanted.name.clone()))
        {
            return false;
        }
        self.fleet.pools_with_github().any(|(pool, github)| {
            pool.name == runner.pool
                && (registration.github.url != github.url
                    || registration.via != Via::of(pool, github))
        })
    }

    pub fn deregistered(&mut self, name: &RunnerName, result: Deregistration, now: Time) {
        let Some(registration) = self.registrations.get(name) else { return };
        let gone = match result {
            Deregistration::Gone => true,
            Deregistration::NotListed => {
                registration.id.is_none() && now.since(registration.requested) > IN_FLIGHT
            }
            Deregistration::Busy | Deregistration::Failed => {
                let ended = self.history.runner(name).and_then(|runner| runner.timeline.ended);
                let offline = now.since(ended.unwrap_or_default().max(registration.requested));
                !self.runners.contains_key(name) && self.is_sure_of_time() && offline > GIVE_UP
            }
        };
        if !gone {
            let holds_a_slot = self.runners.contains_key(name);
            let longest_wait = Duration::from_mins(if holds_a_slot { 1 } else { 2 });
            return self.withdrawals.failed(name, longest_wait, now);
        }
        self.forget_registration(name);
        self.edit_runner(name, |runner| {
            runner.order = runner.order.max(Order::Retire);
            runner.retiring.get_or_insert(Reason::Unwanted);
            runner.timeline.withdrawn = Some(now);
        });
    }

    /// For runners that were adopted while their pool was unknown, as by a store that had been lost.
    pub(crate) fn recall_registrations(&mut self) {
        let unrecorded = self.runners.values().filter(|it| self.is_unrecorded(it));
        for runner in unrecorded.cloned().collect::<Vec<_>>() {
            self.assume_registered(&runner);
        }
    }

    /// Whether it may have a registration of which there is no record.
    pub(crate) fn is_unrecorded(&self, runner: &Runner) -> bool {
        runner.is_claimed()
            && runner.timeline.withdrawn.is_none()
            && !self.registrations.contains_key(&runner.name)
    }

    /// For an adopted runner, whose registration can be found by name if it still has one.
    pub(crate) fn assume_registered(&mut self, runner: &Runner) {
        // If its own pool is unknown, another's GitHub is the likeliest place.
        let pool = self.fleet.pools_with_github().min_by_key(|(pool, _)| pool.name != runner.pool);
        if let Some((pool, github)) =
            pool.filter(|_| !self.registrations.contains_key(&runner.name))
        {
            let requested = runner.timeline.claimed.unwrap_or_default();
            // It must not count in that other pool's set, as its own may come back with a restore.
            let via = Via::of(&Pool { name: runner.pool.clone(), ..pool.clone() }, github);
            self.note_registration(&runner.name, github.clone(), via, requested);
        }
    }

    pub(crate) fn note_registration(
        &mut self,
        name: &RunnerName,
        github: GitHub,
        via: Via,
        requested: Time,
    ) {
        let runner = name.clone();
        let registration =
            Registration { runner, github, id: None, via, requested, seen_offline: false };
        self.registrations.put(name.clone(), registration);
    }

    fn forget_registration(&mut self, name: &RunnerName) {
        self.registrations.remove(name);
        self.withdrawals.forget(name);
    }

    fn note_refusal(&mut self, name: &RunnerName, why: Option<String>) {
        if let Some(pool) = self.runners.get(name).map(|runner| runner.pool.clone()) {
            self.memory(&pool).refusal = why;
        }
    }
}
