//! What the periodic look at GitHub needs to know, and what is made of its findings.
//!
//! A listing only ever adds. That something is missing from one is a reason to ask about it by id.

use std::collections::BTreeSet;

use tartfleet_model::{
    Demand, GitHub, GitHubUrl, Job, JobEvent, JobState, RegistrationId, RunnerName, Time,
};

use crate::{Cluster, JobCheck, registrations::Via};

/// How far back a repository counts as one that uses the fleet.
const RECENT_JOBS: usize = 2000;

impl Cluster {
    /// The repositories in a scope that have had a job for one of its pools lately, latest first.
    pub fn active_repositories(&self, url: &GitHubUrl) -> Vec<String> {
        let live = self.jobs.values().map(|record| &record.job);
        let in_scope = |job: &&Job| {
            let pool = job.pool.as_ref().and_then(|pool| self.fleet.pool(pool));
            pool.and_then(|pool| self.fleet.github_of(pool)).is_some_and(|it| it.url == *url)
        };
        let jobs = live.chain(self.history.jobs().rev().take(RECENT_JOBS)).filter(in_scope);
        let mut seen = BTreeSet::new();
        let names = jobs.map(|job| job.repository.to_lowercase());
        names.filter(|name| url.covers(name, None) && seen.insert(name.clone())).collect()
    }

    /// A job that a listing shows. Most of those are no concern of ours, and are not remembered.
    pub fn job_listed(&mut self, github: &GitHub, job: Job, now: Time) {
        let matches =
            self.fleet.pools_of(github, Demand::Webhook).any(|it| it.matches(&job.labels));
        let demand = matches && job.state == JobState::Queued;
        let ours = job.runner.as_ref().is_some_and(|runner| self.id.owns(runner));
        if demand || ours || self.jobs.contains_key(&job.id) {
            self.job_event(
                JobEvent { job, origin: github.url.origin().into(), enterprise: None },
                now,
            );
        }
    }

    /// The jobs of a repository that seem to have missed an event, given the runs that were active
    /// in a listing begun at `began`.
    pub fn suspect_jobs(
        &self,
        github: &GitHub,
        repository: &str,
        active_runs: &BTreeSet<u64>,
        began: Time,
    ) -> Vec<JobCheck> {
        let suspects = self.jobs.values().filter(|record| {
            let job = &record.job;
            let runner_gone = job.runner.as_ref().is_some_and(|it| !self.runners.contains_key(it));
            record.heard < began
                && job.repository.eq_ignore_ascii_case(repository)
                && (!active_runs.contains(&job.run_id)
                    || runner_gone
                    || job.state == JobState::Unapproved)
        });
        suspects.filter_map(|it| it.check(&self.fleet)).filter(|it| it.github == *github).collect()
    }

    /// Registrations that GitHub lists as offline. Any that bears this cluster's id and that we
    /// know nothing of, as after a restore, is withdrawn like any other.
    pub fn offline_listed(
        &mut self,
        github: &GitHub,
        demand: Demand,
        offline: impl IntoIterator<Item = (RunnerName, RegistrationId)>,
        now: Time,
    ) {
        let Some(via) = self.fleet.pools_of(github, demand).next().map(|it| Via::of(it, github))
        else {
            return;
        };
        for (name, id) in offline {
            let known = self.runners.contains_key(&name) || self.registrations.contains_key(&name);
            if self.id.owns(&name) && !known {
                self.note_registration(&name, github.clone(), via.clone(), now);
                self.registrations.edit(&name, |it| (it.id, it.seen_offline) = (Some(id), true));
            }
        }
    }
}
