//! A read-only view of the tables that many owners read.

use tartfleet_model::base::{JobId, RunnerName};
use tartfleet_model::fleet::Fleet;
use tartfleet_model::job::Job;
use tartfleet_model::runner::Runner;

use super::{
    clock::Clock,
    history::History,
    jobs::{JobRecord, Jobs},
    nodes::Nodes,
    registrations::Registrations,
    runners::Runners,
};

#[derive(Clone, Copy)]
pub struct Seen<'a> {
    pub fleet: &'a Fleet,
    pub clock: &'a Clock,
    pub nodes: &'a Nodes,
    pub runners: &'a Runners,
    pub registrations: &'a Registrations,
    pub jobs: &'a Jobs,
    pub history: &'a History,
}

impl<'a> Seen<'a> {
    /// Finds a runner, whether it is live or has ended.
    pub fn runner(self, name: &RunnerName) -> Option<&'a Runner> {
        self.runners.get(name).or_else(|| self.history.runner(name))
    }

    /// Finds a job, whether it is live or has ended, by its own id or by any of its aliases.
    pub fn job(self, id: &JobId) -> Option<&'a Job> {
        let id = self.jobs.index().aliases.get(id).unwrap_or(id);
        self.jobs.get(id).map(|record| &record.job).or_else(|| self.history.job(id))
    }

    /// The job that a runner took, once the job source has named it.
    pub fn job_of(self, runner: &Runner) -> Option<&'a Job> {
        self.job(runner.job.as_ref()?)
    }

    /// The live job that a runner took, if the runner has a cache and no grant for that job's run.
    pub fn awaiting_cache_grant(self, runner: &Runner) -> Option<&'a JobRecord> {
        runner.spec.cache.as_ref()?;
        let record = self.jobs.get(&self.job_of(runner)?.id)?;
        let grant = runner.cache.as_ref().and_then(|used| used.grant.as_ref());
        grant.is_none_or(|grant| grant.run_id != record.job.run_id).then_some(record)
    }

    pub fn aliases_of(self, id: &JobId) -> &'a [JobId] {
        let live = self.jobs.get(id).map(|record| &record.aliases);
        live.or_else(|| Some(&self.history.ended_job(id)?.aliases)).map_or(&[], Vec::as_slice)
    }
}
