//! The life of a registration, and of the session that a runner opens with it.

use semver::Version;
use tokio::sync::mpsc::UnboundedSender;

use super::{Session, World, guid};
use crate::github::{GroupId, JitConfig, JobState, Registration, RunnerId, ScaleSetId, Scope};
use crate::runner::jit::Identity;
use crate::runner::protocol::{Refusal, ToRunner};

/// Real ids need 64 bits.
const FIRST_RUNNER: u64 = 5_000_000_001;

impl World {
    /// `None` if the name is taken.
    pub fn register(
        &mut self,
        scope: Scope,
        group: GroupId,
        scale_set: Option<ScaleSetId>,
        name: &str,
        labels: Vec<String>,
    ) -> Option<JitConfig> {
        let registrations = &mut self.records.registrations;
        if registrations.iter().any(|registration| {
            registration.scope == scope && registration.name.eq_ignore_ascii_case(name)
        }) {
            return None;
        }
        let id = RunnerId(FIRST_RUNNER + self.records.jit_configs.len() as u64);
        let name = name.to_owned();
        let identity =
            Identity { id, name: name.clone(), secret: guid(), server: self.runners_address };
        let config =
            JitConfig { runner_id: id, runner_name: name.clone(), encoded: identity.encode() };
        registrations.push(Registration {
            id,
            name,
            scope,
            group,
            scale_set,
            labels,
            online: false,
            job: None,
        });
        self.unused.insert(id, identity.secret);
        self.records.jit_configs.push(config.clone());
        Some(config)
    }

    /// Deletes a registration. An idle runner is told; one with a job carries on.
    pub fn unregister(&mut self, id: RunnerId) {
        if self.job_of(id).is_none() {
            self.tell(id, ToRunner::Removed);
        }
        self.forget(id);
    }

    pub fn looks_busy(&self, runner: &Registration) -> bool {
        runner.job.is_some() && !self.faults.busy_runners_look_idle
    }

    pub fn forget(&mut self, id: RunnerId) {
        self.records.registrations.retain(|runner| runner.id != id);
    }

    pub fn connect(
        &mut self,
        id: RunnerId,
        secret: &str,
        version: &Version,
        outbox: UnboundedSender<ToRunner>,
    ) -> Result<(), Refusal> {
        let runner = self.records.registration_mut(id).ok_or(Refusal::Unregistered)?;
        if runner.online {
            return Err(Refusal::Conflict);
        }
        if self.unused.get(&id).is_none_or(|expected| expected != secret) {
            return Err(Refusal::Unregistered);
        }
        self.unused.remove(&id);
        if self.faults.oldest_runner.as_ref().is_some_and(|oldest| version < oldest) {
            return Err(Refusal::Outdated);
        }
        runner.online = true;
        self.sessions.insert(id, Session { runner: runner.clone(), outbox });
        self.tell(id, ToRunner::Welcome);
        self.find_job(id);
        self.wake_jobs_for(id);
        Ok(())
    }

    /// Takes a runner offline, and says whether it has abandoned a job in progress.
    /// A job that it was sent but never started goes to another.
    pub fn disconnect(&mut self, id: RunnerId) -> bool {
        self.sessions.remove(&id);
        let job = self.job_of(id);
        let abandoned = job.filter(|&job| self.records.is(job, JobState::InProgress));
        if let Some(runner) = self.records.registration_mut(id) {
            runner.online = false;
            runner.job = abandoned;
        }
        if let (Some(unstarted), None) = (job, abandoned) {
            self.assigned.remove(&unstarted);
            self.route(unstarted);
        }
        abandoned.is_some()
    }
}
