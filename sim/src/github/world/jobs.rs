//! The life of a job, and the matching of jobs with runners.

use anyhow::{Context, Result, ensure};
use jiff::Timestamp;

use super::World;
use crate::github::{Conclusion, Job, JobId, JobSpec, JobState, RunnerId};
use crate::runner::protocol::{Assignment, ToRunner};

/// Real ids outgrew 32 bits long ago.
const FIRST_JOB: u64 = 50_000_000_001;

impl World {
    pub fn queue(&mut self, spec: JobSpec) -> JobId {
        let id = JobId(FIRST_JOB + self.records.jobs.len() as u64);
        let needs_approval = spec.needs_approval;
        self.records.jobs.push(Job::new(id, spec));
        // Even a job that must wait is first announced as queued.
        self.advance(id, JobState::Queued);
        if needs_approval {
            self.advance(id, JobState::Waiting);
        }
        self.find_runner(id);
        id
    }

    pub fn approve(&mut self, id: JobId) -> Result<()> {
        ensure!(self.job(id)?.state == JobState::Waiting, "job {id} is not waiting for approval");
        self.advance(id, JobState::Queued);
        self.find_runner(id);
        Ok(())
    }

    pub fn release(&mut self, id: JobId) -> Result<()> {
        let spec = &mut self.job(id)?.spec;
        spec.held = false;
        let result = spec.result;
        if let Some(&runner) = self.assigned.get(&id) {
            self.tell(runner, ToRunner::End(result));
        }
        Ok(())
    }

    pub fn cancel(&mut self, id: JobId) -> Result<()> {
        ensure!(self.job(id)?.state != JobState::Completed, "job {id} has already ended");
        match self.assigned.get(&id) {
            Some(&runner) => self.tell(runner, ToRunner::End(Conclusion::Cancelled)),
            None => self.complete(id, Conclusion::Cancelled),
        }
        Ok(())
    }

    pub fn started(&mut self, runner: RunnerId) {
        let Some(id) = self.job_of(runner) else { return };
        let Some(job) = self.records.job_mut(id) else { return };
        job.times_run += 1;
        job.started_at = Some(Timestamp::now());
        job.runner_id = Some(runner);
        job.runner_name = self.sessions.get(&runner).map(|session| session.name.clone());
        self.advance(id, JobState::InProgress);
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
            job.killed = true;
        }
        self.finished(runner, Conclusion::Failure);
    }

    pub(super) fn job_of(&self, runner: RunnerId) -> Option<JobId> {
        self.assigned.iter().find(|(_, to)| **to == runner).map(|(job, _)| *job)
    }

    /// Gives the job to any idle runner that suits it. GitHub promises no order, so this has none.
    pub(super) fn find_runner(&mut self, id: JobId) {
        let Some(job) = self.records.job(id).filter(|job| self.is_open(job)) else { return };
        let idle = self.records.registrations.iter().filter(|it| it.is_idle() && it.suits(job));
        if let Some(runner) = self.rng.choice(idle.map(|it| it.id).collect::<Vec<_>>()) {
            self.assign(id, runner);
        }
    }

    pub(super) fn find_job(&mut self, id: RunnerId) {
        let Some(runner) = self.records.registration(id) else { return };
        let open = self.records.jobs.iter().filter(|job| self.is_open(job) && runner.suits(job));
        let open: Vec<_> = open.map(|job| job.id).collect();
        if let Some(job) = self.rng.choice(open) {
            self.assign(job, id);
        }
    }

    fn is_open(&self, job: &Job) -> bool {
        job.state == JobState::Queued && !self.assigned.contains_key(&job.id)
    }

    fn assign(&mut self, id: JobId, runner: RunnerId) {
        let Some(job @ Job { spec, .. }) = self.records.job(id) else { return };
        let assignment = Assignment {
            name: spec.name.clone(),
            repository: spec.repository.clone(),
            run_id: job.run_id(),
            duration: (!spec.held).then_some(spec.duration),
            conclusion: spec.result,
        };
        self.tell(runner, ToRunner::Run(assignment));
        self.assigned.insert(id, runner);
        if let Some(registration) = self.records.registration_mut(runner) {
            registration.job = Some(id);
        }
    }

    fn complete(&mut self, id: JobId, conclusion: Conclusion) {
        let Some(job) = self.records.job_mut(id) else { return };
        job.conclusion = Some(conclusion);
        job.ended_at = Some(Timestamp::now());
        self.assigned.remove(&id);
        self.advance(id, JobState::Completed);
    }

    fn job(&mut self, id: JobId) -> Result<&mut Job> {
        self.records.job_mut(id).with_context(|| format!("there is no job {id}"))
    }
}
