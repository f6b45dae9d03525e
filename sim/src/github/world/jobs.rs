//! The life of a job, and the matching of jobs with runners.

use anyhow::{Context, Result, ensure};
use jiff::Timestamp;

use super::{Stage, World};
use crate::github::{
    Conclusion, FalseStart, Flaw, ItemKind, Job, JobId, JobSpec, JobState, Registration, RunnerId,
};
use crate::runner::protocol::{Assignment, ToRunner};

/// Real ids outgrew 32 bits long ago.
const FIRST_JOB: u64 = 50_000_000_001;

impl World {
    pub(super) fn add_job(&mut self, mut spec: JobSpec) -> JobId {
        // Every job of a run names the run's first.
        if let Some(sibling) = spec.in_run_of.take().and_then(|job| self.records.job(job)) {
            spec.in_run_of = sibling.spec.in_run_of.or(Some(sibling.id));
            spec.repository.clone_from(&sibling.spec.repository);
            spec.event.clone_from(&sibling.spec.event);
            spec.branch.clone_from(&sibling.spec.branch);
            spec.head = sibling.spec.head;
        } else if spec.head.is_tag() {
            self.add_repository(&spec.repository).tags.insert(spec.branch.clone());
        }
        let id = JobId(FIRST_JOB + self.records.jobs.len() as u64);
        self.records.jobs.push(Job::new(id, spec));
        id
    }

    pub fn queue(&mut self, spec: JobSpec) -> JobId {
        let needs_approval = spec.needs_approval;
        let id = self.add_job(spec);
        // Even a job that must wait is first announced as queued.
        self.advance(id, JobState::Queued);
        if needs_approval {
            self.advance(id, JobState::Waiting);
        }
        self.route(id);
        id
    }

    pub fn approve(&mut self, id: JobId) -> Result<()> {
        ensure!(self.job(id)?.state == JobState::Waiting, "job {id} is not waiting for approval");
        self.advance(id, JobState::Queued);
        self.route(id);
        Ok(())
    }

    pub fn release(&mut self, id: JobId) -> Result<()> {
        let spec = &mut self.job(id)?.spec;
        spec.endless = false;
        let result = spec.result;
        if let Some(&runner) = self.assigned.get(&id) {
            self.tell(runner, ToRunner::End(result));
        }
        Ok(())
    }

    pub fn cancel(&mut self, id: JobId) -> Result<()> {
        ensure!(self.job(id)?.state != JobState::Completed, "job {id} has already ended");
        match self.assigned.get(&id) {
            Some(&runner)
                if self.records.job(id).is_some_and(|job| job.spec.false_start.is_some()) =>
            {
                self.end_false_start(id, runner, Conclusion::Cancelled);
            }
            Some(&runner) => self.tell(runner, ToRunner::End(Conclusion::Cancelled)),
            None => self.complete(id, Conclusion::Cancelled),
        }
        Ok(())
    }

    pub fn started(&mut self, runner: RunnerId) {
        let Some(id) = self.job_of(runner) else { return };
        let Some(Registration { name, scope, group, .. }) =
            self.sessions.get(&runner).map(|session| &session.runner)
        else {
            return;
        };
        let group = self.group(scope, *group).map(|group| (group.id, group.name.clone()));
        let Some(job) = self.records.job_mut(id) else { return };
        job.times_run += u32::from(job.spec.false_start.is_none());
        job.started_at = Some(Timestamp::now());
        job.runner_id = Some(runner);
        job.runner_name = Some(name.clone());
        job.runner_group = group;
        self.advance(id, JobState::InProgress);
        if let Some(set) = self.set_of(id) {
            self.announce(set, id, ItemKind::JobStarted);
            if self.shows(Flaw::EarlyCompletion) {
                self.announce(set, id, ItemKind::JobCompleted);
            }
        }
    }

    /// Ends a runner's job, and with it the runner's registration.
    pub fn finished(&mut self, runner: RunnerId, conclusion: Conclusion) {
        if let Some(id) = self.job_of(runner) {
            self.complete(id, conclusion);
        }
        self.forget(runner);
        self.tell(runner, ToRunner::Goodbye);
    }

    pub fn killed(&mut self, runner: RunnerId) {
        if let Some(job) = self.job_of(runner).and_then(|id| self.records.job_mut(id)) {
            job.killed = job.spec.false_start.is_none();
        }
        self.finished(runner, Conclusion::Failure);
    }

    pub(super) fn job_of(&self, runner: RunnerId) -> Option<JobId> {
        self.assigned.iter().find(|(_, to)| **to == runner).map(|(job, _)| *job)
    }

    /// Gives a queued job to any idle runner that may take it, or else to a scale set with room.
    /// GitHub promises no order, so this has none.
    pub(super) fn route(&mut self, id: JobId) {
        let is_unserved =
            |job: &&Job| job.state == JobState::Queued && !self.assigned.contains_key(&id);
        let Some(job) = self.records.job(id).filter(is_unserved) else { return };
        let idle = self
            .records
            .registrations
            .iter()
            .filter(|registration| registration.is_idle() && self.may_take(registration, job));
        let idle: Vec<_> = idle.map(|registration| registration.id).collect();
        if let Some(runner) = self.rng.choice(idle) {
            self.assign(id, runner);
        } else if job.scale_set.is_none() {
            self.open.insert(id);
            let sets = self.records.scale_sets.iter();
            let suited = sets.filter(|set| self.suits(&set.scope, set.group, &set.labels, job));
            let mut suited: Vec<_> = suited.map(|set| set.id).collect();
            self.rng.shuffle(&mut suited);
            suited.into_iter().for_each(|set| self.fill(set));
        }
    }

    pub(super) fn find_job(&mut self, id: RunnerId) {
        let Some(runner) = self.records.registration(id) else { return };
        let mut jobs: Vec<_> = match runner.scale_set {
            Some(set) => self.claimed(set, Stage::Assigned).collect(),
            None => self.open.iter().copied().collect(),
        };
        // Drawn one by one, so that a long backlog is seldom searched.
        while !jobs.is_empty() {
            let job = jobs.swap_remove(self.rng.usize(..jobs.len()));
            let suits = self.records.job(job).is_some_and(|job| self.may_take(runner, job));
            if suits && !self.assigned.contains_key(&job) {
                return self.assign(job, id);
            }
        }
    }

    /// A scale set's runners take the jobs assigned to the set, and only they do.
    fn may_take(&self, runner: &Registration, job: &Job) -> bool {
        runner.scale_set == job.scale_set
            && (job.scale_set.is_some()
                || self.suits(&runner.scope, runner.group, &runner.labels, job))
    }

    fn assign(&mut self, id: JobId, runner: RunnerId) {
        let Some(job @ Job { spec, .. }) = self.records.job(id) else { return };
        let assignment = Assignment {
            name: spec.name.clone(),
            repository: spec.repository.clone(),
            run_id: job.run_id(),
            duration: (!spec.endless).then_some(spec.duration),
            conclusion: spec.result,
        };
        match spec.false_start {
            Some(FalseStart { end, .. }) => self.start_falsely(id, runner, end),
            None => self.tell(runner, ToRunner::Run(assignment)),
        }
        self.open.remove(&id);
        self.assigned.insert(id, runner);
        if let Some(registration) = self.records.registration_mut(runner) {
            registration.job = Some(id);
        }
    }

    pub(super) fn complete(&mut self, id: JobId, conclusion: Conclusion) {
        let Some(job) = self.records.job_mut(id) else { return };
        job.conclusion = Some(conclusion);
        job.ended_at = Some(Timestamp::now());
        self.assigned.remove(&id);
        self.open.remove(&id);
        self.advance(id, JobState::Completed);
        if let Some(set) = self.set_of(id) {
            self.end_claim(set, id);
        }
    }

    fn job(&mut self, id: JobId) -> Result<&mut Job> {
        self.records.job_mut(id).with_context(|| format!("there is no job {id}"))
    }
}
