//! The seam between the core and the job sources, which are in `github` and `gitlab`.
//!
//! Each method of [`Sources`] is a question that every source has to answer, or news that every
//! source has to take in. The flows outside a source's own folder go through these. Jobs that are
//! counted by their records are shared out among pools in one way for both sources, which is in
//! `github` because a scale set's count is corrected in the same step.

pub mod github;
pub mod gitlab;

use std::collections::{BTreeMap, BTreeSet};

pub use github::{JobAnswer, RunningCounts};
use tartfleet_model::base::{JobId, PoolName, RunnerName, Time};
use tartfleet_model::cache::Trust;
use tartfleet_model::fleet::{Demand, Fleet, Pool};
use tartfleet_model::github::PoolProgram;
use tartfleet_model::job::Job;
use tartfleet_model::runner::Runner;
use tartfleet_model::source::SourceKind;

use super::{
    images::Images,
    jobs::{Counting, JobRecord},
    registrations::{Place, Registration, gitlab::AtGitLab},
    seen::Seen,
};
use crate::demand::Queue;

#[derive(Debug, Default)]
pub struct Sources {
    github: github::GitHubState,
    gitlab: gitlab::GitLabState,
}

/// How many jobs wait.
impl Sources {
    /// The queue of each pool that has jobs, whether or not the pool is still in the fleet. Every
    /// correction for a source that lags behind the guests has been made.
    pub fn queues(&self, seen: Seen) -> BTreeMap<PoolName, Queue> {
        let mut queues = self.github.queues(seen);
        self.gitlab.complete_queues(&mut queues, seen);
        queues
    }

    /// The part of each queue that is counted by records, given how many of a pool's runners are
    /// `busy`. It must look at no job and no runner, as it is asked after every change.
    pub fn waiting_by_record(
        &self,
        busy: impl Fn(&PoolName) -> u32,
        seen: Seen,
    ) -> BTreeMap<PoolName, u32> {
        let mut waiting = self.github.waiting_by_record(busy, seen);
        // GitLab's limit on runners takes a look at each of them, so its pools wait for a pass.
        for (pool, _) in seen.fleet.pools_with_gitlab() {
            waiting.remove(&pool.name);
        }
        waiting
    }

    /// How many further jobs are known to wait for each pool whose queue is hidden.
    pub fn hidden_jobs(
        &self,
        queues: &[(&PoolName, Queue)],
        seen: Seen,
        now: Time,
    ) -> BTreeMap<PoolName, u32> {
        self.github.hidden_jobs(queues, seen, now)
    }

    pub fn counting_in(&self, pool: &Pool) -> Counting {
        match pool.demand {
            Demand::ScaleSet => Counting::BySource,
            Demand::Webhook | Demand::Poll => Counting::ByRecord,
        }
    }

    /// The pools to try for a job that is counted by its record, the likeliest first.
    pub fn pools_for(&self, record: &JobRecord, fleet: &Fleet) -> Vec<PoolName> {
        match (record.job.source(), &record.job.runner, &record.job.pool) {
            // GitLab lists a runner's jobs without their tags.
            (SourceKind::GitLab, Some(_), Some(pool)) => vec![pool.clone()],
            _ => {
                let mut pools = self.github.webhook_pools_for(record, fleet);
                // A protected pool gets only some jobs, and GitLab's listing does not say which.
                let block = |name: &PoolName| fleet.gitlab_of(fleet.pool(name)?);
                pools.sort_by_key(|name| block(name).is_some_and(|block| block.protected));
                pools
            }
        }
    }

    /// Whether a pool has rivals for its jobs, and could not start one however long it waited.
    pub fn is_unable(&self, pool: &PoolName) -> bool {
        self.github.is_unable(pool)
    }

    /// The pools whose assigned jobs are taken by the runners of `pool`. That is usually just
    /// itself.
    pub fn counts_served_by(&self, pool: &PoolName) -> BTreeSet<PoolName> {
        self.github.sets_served_by(pool).map(|set| set.wanted.name.pool.clone()).collect()
    }

    /// Up to `jobs` of a pool's unnamed jobs have been given to no idle runner, so they are
    /// unservable.
    pub fn mark_count_stale(&mut self, pool: &PoolName, jobs: u32, seen: Seen) {
        self.github.mark_count_stale(pool, jobs, seen);
    }

    pub fn trust_count_again(&mut self, pool: &PoolName) {
        self.github.trust_count_again(pool);
    }
}

/// What has become of runners and jobs.
impl Sources {
    /// A guest has shown a job. The source may go on counting that job as queued for a while.
    pub fn job_began_in_guest(&mut self, runner: &Runner, now: Time) {
        self.github.job_began_in_guest(runner, now);
        self.gitlab.job_began_in_guest(runner, now);
    }

    /// A guest has finished its job. The source may go on counting that job for a while.
    pub fn job_ended_in_guest(&mut self, runner: &Runner, now: Time) {
        self.github.job_ended_in_guest(runner, now);
    }

    /// The source has named a runner's job, so its counts have caught up with that guest.
    pub fn job_confirmed(&mut self, runner: &RunnerName, has_completed: bool) {
        self.github.job_confirmed(runner, has_completed);
    }

    /// A job of `repository` has started in `pool`, after the pools in `passed_over` had tried in
    /// vain.
    pub fn job_started_in(&mut self, pool: &PoolName, repository: &str, passed_over: &[&PoolName]) {
        self.github.job_started_in(pool, repository, passed_over);
    }

    /// We may have missed news of an assigned job, so the source is to be asked about it.
    pub fn doubt_job(&mut self, job: &Job, now: Time) {
        self.github.doubts_mut().add(job, false, now);
    }

    /// Whose job it is, and how far it is trusted with a cache. `None` until the source has answered.
    pub fn provenance(&self, record: &JobRecord) -> Option<Result<Provenance, &str>> {
        if record.job.source() == SourceKind::GitLab {
            return self.gitlab.provenance(&record.job.id);
        }
        let answer = self.github.origins().of(record)?.as_ref().map_err(String::as_str);
        Some(answer.map(|origin| {
            let (trust, why) = origin.trust();
            let is_doubted_writer = origin.claims_default_branch() && trust != Trust::Write;
            Provenance { repository_id: origin.repository_id, trust, is_doubted_writer, why }
        }))
    }

    pub fn forget_job(&mut self, id: &JobId) {
        self.github.forget_job(id);
        self.gitlab.forget_job(id);
    }

    /// What the sources' counts of running jobs say of our runners. It takes a look at every
    /// runner.
    pub fn running_counts<'a>(&'a self, seen: Seen<'a>) -> RunningCounts<'a> {
        self.github.running_counts(seen)
    }
}

/// Registrations.
impl Sources {
    /// Decides where a pool's next runner registers. Returns the record to store before the source
    /// is called, and what the call needs.
    pub fn claim(
        &self,
        runner: &Runner,
        seen: Seen,
        now: Time,
    ) -> Result<(Registration, SourceClaim), ClaimRefused> {
        let pool = seen.fleet.pool(&runner.pool).ok_or(ClaimRefused::Unwanted)?;
        // The pool may have changed its source since the VM was made.
        if seen.fleet.source_of(pool).map(|source| source.kind()) != Some(runner.spec.source) {
            return Err(ClaimRefused::Unwanted);
        }
        if let Some(gitlab) = seen.fleet.gitlab_of(pool) {
            self.gitlab.check_limit(&gitlab.url, seen)?;
            let place = AtGitLab::of(pool, gitlab);
            let registration = Registration::new(&runner.name, Place::GitLab(place.clone()), now);
            return Ok((registration, SourceClaim::GitLab(place)));
        }
        let (registration, claim) = self.github.claim(runner, seen, now)?;
        Ok((registration, SourceClaim::GitHub(claim)))
    }

    /// The registration that an adopted runner most likely has. It can then be found by its name.
    pub fn likely_registration(&self, runner: &Runner, fleet: &Fleet) -> Option<Registration> {
        match runner.spec.source {
            SourceKind::GitHub => github::likely_registration(runner, fleet),
            SourceKind::GitLab => gitlab::likely_registration(runner, fleet),
        }
    }

    /// A stored registration with the fleet's present credentials, which may have moved since.
    pub fn with_present_credentials(&self, stored: &Registration, fleet: &Fleet) -> Registration {
        let mut present = stored.clone();
        match &mut present.place {
            Place::GitHub(place) => place.github = fleet.successor_of(&place.github).clone().into(),
            Place::GitLab(place) => place.gitlab = gitlab::successor_of(&place.gitlab, fleet),
        }
        present
    }

    /// Whether an idle runner is registered in the wrong place for the jobs that its pool now
    /// serves.
    pub fn is_misplaced(&self, runner: &Runner, seen: Seen) -> bool {
        let source = seen.fleet.pool(&runner.pool).and_then(|pool| seen.fleet.source_of(pool));
        source.is_some_and(|source| source.kind() != runner.spec.source)
            || self.github.is_misregistered(runner, seen)
            || self.github.keeps_a_set_waiting(runner, seen)
            || self.gitlab.is_misregistered(runner, seen)
    }

    /// The runner binary that each pool's source wants, for nodes to supply to older images.
    pub fn programs<'a>(
        &'a self,
        images: &'a Images,
        fleet: &'a Fleet,
    ) -> impl Iterator<Item = PoolProgram> {
        self.github.programs(images, fleet).map(|(program, _)| program)
    }
}

pub struct Provenance {
    pub repository_id: u64,
    pub trust: Trust,
    /// Whether it seems to be of the default branch, and that could not be made sure.
    pub is_doubted_writer: bool,
    /// The reason for the trust, to follow "because".
    pub why: String,
}

/// What a job source needs in order to register one runner.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum SourceClaim {
    GitHub(github::GitHubClaim),
    GitLab(AtGitLab),
}

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum ClaimRefused {
    #[error("the runner is not bound to this node")]
    NotBound,
    #[error("the runner has been claimed before, and a JIT config is made only once")]
    Claimed,
    #[error("the runner is no longer wanted")]
    Unwanted,
    #[error("the pool's scale set has yet to be found or made")]
    NoScaleSet,
    #[error("GitLab allows no more than {0} runners there")]
    RunnerLimit(u32),
}

impl ClaimRefused {
    /// Whether the same claim may be granted later.
    pub fn is_temporary(&self) -> bool {
        matches!(self, Self::NoScaleSet | Self::RunnerLimit(_))
    }
}

/// Upkeep.
impl Sources {
    /// Drops the corrections for lag that have had their time, and those of removed pools.
    pub fn expire(&mut self, fleet: &Fleet, now: Time) {
        self.github.expire(fleet, now);
        self.gitlab.forget_unused(fleet);
    }

    pub fn mend_times(&mut self, now: Time) {
        self.github.mend_times(now);
    }

    /// This and [`Self::github_mut`] are for GitHub's own flows and views, and for storing its
    /// records.
    pub fn github(&self) -> &github::GitHubState {
        &self.github
    }

    pub fn github_mut(&mut self) -> &mut github::GitHubState {
        &mut self.github
    }

    pub fn gitlab(&self) -> &gitlab::GitLabState {
        &self.gitlab
    }

    pub fn gitlab_mut(&mut self) -> &mut gitlab::GitLabState {
        &mut self.gitlab
    }
}
