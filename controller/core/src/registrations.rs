//! Runners' registrations at GitHub.
//!
//! One is stored before it is asked for, and kept until GitHub says that it is gone. It outlives
//! its runner if need be, so none leaks, whatever fails or crashes in between.

use std::{collections::BTreeSet, time::Duration};

use serde::{Deserialize, Serialize};
use tartfleet_model::{
    GitHub, Label, NodeName, Order, Outcome, Reason, RegistrationId, Runner, RunnerName, Time,
};

use crate::Cluster;

/// A request that was sent longer ago than this can no longer take effect.
const IN_FLIGHT: Duration = Duration::from_mins(1);
/// GitHub itself removes an ephemeral runner that has been offline for a day.
const GIVE_UP: Duration = Duration::from_hours(25);

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Registration {
    pub runner: RunnerName,
    /// A copy, as the pool may be gone by the time that it is needed.
    pub github: GitHub,
    /// `None` if GitHub's answer has not come, in which case it may exist all the same.
    pub id: Option<RegistrationId>,
    requested: Time,
}

/// The right to ask GitHub for one JIT config, once the changes that came with it are durable.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Claim {
    pub github: GitHub,
    pub labels: BTreeSet<Label>,
}

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum ClaimRefused {
    #[error("the runner is not bound to this node")]
    NotBound,
    #[error("the runner has been claimed before, and a JIT config is made only once")]
    Claimed,
    #[error("the runner is no longer wanted")]
    Unwanted,
}

/// What came of trying to delete a registration.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Withdrawal {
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
            .find(|(pool, _)| pool.name == runner.pool && runner.retiring.is_none())
            .ok_or(ClaimRefused::Unwanted)?;
        let claim = Claim { github: github.clone(), labels: pool.labels.clone() };
        self.note_registration(name, claim.github.clone(), now);
        self.edit_runner(name, |runner| runner.timeline.claimed = Some(now));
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
        let outcome = Outcome { reason: Reason::StartFailed, detail: why };
        self.edit_runner(name, |runner| runner.outcome = Some(outcome));
    }

    pub(crate) fn due_withdrawals(&mut self, now: Time) -> Vec<Registration> {
        let may_sweep = self.has_heard_every_ready_node();
        let unwanted = |name| match self.runners.get(name) {
            Some(runner) => runner.retiring.is_some() && !runner.took_job(),
            None => may_sweep,
        };
        let due = self.registrations.values().filter(|it| unwanted(&it.runner));
        let due = due.filter(|it| self.withdrawals.start(&it.runner, now)).cloned();
        // The credentials for that URL may have moved to another file since.
        let githubs = self.fleet.githubs();
        due.map(|mut registration| {
            if !githubs.contains(&registration.github)
                && let Some(&newer) = githubs.iter().find(|it| it.url == registration.github.url)
            {
                registration.github = newer.clone();
            }
            registration
        })
        .collect()
    }

    pub fn withdrawn(&mut self, name: &RunnerName, result: Withdrawal, now: Time) {
        let Some(registration) = self.registrations.get(name) else { return };
        let gone = match result {
            Withdrawal::Gone => true,
            Withdrawal::NotListed => {
                registration.id.is_none() && now.since(registration.requested) > IN_FLIGHT
            }
            Withdrawal::Busy | Withdrawal::Failed => {
                let ended = self.history.runner(name).and_then(|runner| runner.timeline.ended);
                let offline = now.since(ended.unwrap_or(registration.requested));
                !self.runners.contains_key(name) && offline > GIVE_UP
            }
        };
        if !gone {
            return self.withdrawals.failed(name, now);
        }
        self.forget_registration(name);
        self.edit_runner(name, |runner| {
            runner.order = runner.order.max(Order::Retire);
            runner.retiring.get_or_insert(Reason::Unwanted);
            runner.timeline.withdrawn = Some(now);
        });
    }

    /// For an adopted runner, whose registration can be found by name if it still has one.
    pub(crate) fn assume_registered(&mut self, runner: &Runner) {
        let github = self.fleet.pool(&runner.pool).and_then(|pool| self.fleet.github_of(pool));
        if let Some(github) = github.filter(|_| !self.registrations.contains_key(&runner.name)) {
            let requested = runner.timeline.claimed.unwrap_or_default();
            self.note_registration(&runner.name, github.clone(), requested);
        }
    }

    fn note_registration(&mut self, name: &RunnerName, github: GitHub, requested: Time) {
        let registration = Registration { runner: name.clone(), github, id: None, requested };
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
