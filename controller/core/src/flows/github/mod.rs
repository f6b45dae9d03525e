//! The flows that are particular to GitHub.
//!
//! - `scale_sets` creates, reroutes and deletes scale sets, and takes in their messages.
//! - `assignments` keeps one record for each job that a scale set tells of.
//! - `run_checks` settles what those messages leave in doubt, by a listing of the job's run.
//! - `sweeps` takes in the periodic listings, and the answers about single webhook jobs.

mod assignments;
mod run_checks;
mod scale_sets;
mod sweeps;

use tartfleet_model::base::Time;
use tartfleet_model::github::{GitHubUrl, RunOrigin, RunnerProgram};

use crate::{
    cluster::{Cluster, seen},
    state::sources::github::{Feed, JobCheck, RunCheck, RunLookUp},
};

#[derive(Clone, Debug, PartialEq)]
pub enum GitHubEffect {
    /// Get the job, then call [`Cluster::job_checked`].
    CheckJob(JobCheck),
    /// List the run's jobs, then call [`Cluster::run_listed`].
    ListRun(RunCheck),
    /// Get the run and its repository, then call [`Cluster::run_looked_up`].
    LookUpRun(RunLookUp),
}

impl Cluster {
    pub fn feed_answered(&mut self, feed: &Feed, now: Time) {
        self.sources.github_mut().feed_answered(feed, now);
    }

    /// Returns whether the error is a new one, and so is worth logging.
    pub fn feed_failed(&mut self, feed: &Feed, error: String) -> bool {
        self.sources.github_mut().feed_failed(feed, error)
    }

    /// GitHub offers this runner binary, which nodes supply to images that have an older one.
    pub fn program_offered(&mut self, url: &GitHubUrl, program: RunnerProgram) {
        if self.sources.github_mut().offer_program(url, program, &self.fleet) {
            self.nodes.touch_all();
        }
    }

    /// The next reconcile pass gives the run's jobs their grants.
    pub fn run_looked_up(
        &mut self,
        look_up: &RunLookUp,
        answer: Result<RunOrigin, String>,
        now: Time,
    ) {
        self.sources.github_mut().origins_mut().answered(look_up, answer, now);
    }

    pub(super) fn recall_github(&mut self, now: Time) {
        self.sources.github_mut().recall_doubts(seen!(self), now);
    }

    pub(super) fn apply_to_github(&mut self, now: Time) {
        self.sources.github_mut().forget_shunned();
        self.match_jobs();
        self.reconcile_scale_sets(now);
        self.sources.github_mut().forget_unused_feeds(&self.fleet);
    }

    pub(super) fn due_github_effects(&mut self, now: Time) -> Vec<GitHubEffect> {
        let github = self.sources.github_mut();
        let jobs = github.due_job_checks(seen!(self), now).into_iter().map(GitHubEffect::CheckJob);
        let runs = github.doubts_mut().due_checks(seen!(self), now);
        let origins = github.origins_mut().due(seen!(self), now);
        (origins.into_iter().map(GitHubEffect::LookUpRun))
            .chain(jobs)
            .chain(runs.into_iter().map(GitHubEffect::ListRun))
            .collect()
    }
}
