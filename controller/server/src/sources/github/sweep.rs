//! The periodic sweep of one GitHub scope, which finds whatever its events failed to tell us.
//!
//! A sweep's calls have the lowest priority, and a budget of their own. If that runs short, a round
//! takes longer and nothing else suffers.

use std::{
    collections::{BTreeMap, BTreeSet, VecDeque},
    sync::Arc,
    time::Duration,
};

use tartfleet_core::{Feed, JobAnswer, backoff};
use tartfleet_github::{
    Client, Error,
    Priority::{Start, Sweep},
    Run,
};
use tartfleet_model::{fleet::Demand, github::GitHub, job::Job};
use tartfleet_service::now;
use tokio::time::{MissedTickBehavior, interval, sleep};
use tracing::warn;

use super::{GitHubSource, feeds};
use crate::leader::Leader;

/// Each round covers the repositories that use the fleet, and this many of the others.
const QUIET_REPOSITORIES: usize = 25;
/// A run that seems unchanged is listed again after this many rounds, in case GitHub did not mark a
/// change.
const RELIST_RUNS: u64 = 10;
/// Registrations are listed once in this many rounds.
const LIST_REGISTRATIONS: u64 = 5;

pub async fn run(service: &GitHubSource, leader: &Leader, github: &GitHub) {
    let client = service.clients.get(github);
    let mut sweeper = Sweeper {
        leader,
        github,
        client,
        round: 0,
        registrations_due: 0,
        quiet: VecDeque::new(),
        listed: BTreeMap::new(),
    };
    let feed = Feed::Sweep(github.url.clone());
    let client = sweeper.client.clone();
    let sweeping = async {
        let mut rounds = interval(service.sweep_interval);
        rounds.set_missed_tick_behavior(MissedTickBehavior::Delay);
        loop {
            rounds.tick().await;
            let complain_if_overdue = async {
                loop {
                    sleep(service.sweep_interval * 2).await;
                    if let Some(why) = client.sweep_pause() {
                        feeds::failed(leader, &feed, format!("it is behind, as {why}"));
                    }
                }
            };
            // One part that fails does not hold up the other.
            let round = async { sweeper.jobs().await.and(sweeper.registrations().await) };
            tokio::select! {
                result = round => feeds::record(leader, &feed, &result),
                () = complain_if_overdue => {}
            }
            sweeper.round += 1;
        }
    };
    tokio::join!(sweeping, follow_releases(service, leader, github));
}

/// Keeps track of the current runner release. Old images cannot start a job without it, so the call
/// has the priority of starting a runner, and is soon retried.
async fn follow_releases(service: &GitHubSource, leader: &Leader, github: &GitHub) {
    let (client, feed) = (service.clients.get(github), Feed::Releases(github.url.clone()));
    let (every, mut failures) = (service.sweep_interval.max(Duration::from_secs(1)), 0);
    loop {
        let offered = client.runner_program(Start).await;
        feeds::record(leader, &feed, &offered);
        failures = if offered.is_ok() { 0 } else { failures + 1 };
        if let Ok(Some(program)) = offered {
            leader.update(|cluster, _| cluster.program_offered(&github.url, program));
        }
        sleep(if failures == 0 { every } else { backoff(failures, every) }).await;
    }
}

struct Sweeper<'a> {
    leader: &'a Leader,
    github: &'a GitHub,
    client: Arc<Client>,
    round: u64,
    /// The round that next lists registrations. It stays due until that works, so that `status`
    /// does not take a round that left them out for a recovery.
    registrations_due: u64,
    /// The repositories that do not use the fleet, and have not been swept in this cycle.
    quiet: VecDeque<String>,
    /// Each active run as it was when its jobs were last listed, with the round of that listing.
    /// The keys are the repository and the run's id.
    listed: BTreeMap<String, BTreeMap<u64, (Run, u64)>>,
}

impl Sweeper<'_> {
    /// Sweeps the jobs of webhook pools. A scale set needs no sweep, as each of its messages has
    /// the whole count.
    async fn jobs(&mut self) -> Result<(), Error> {
        if !self.has_pools(Demand::Webhook) {
            return Ok(());
        }
        let mut result = Ok(());
        if self.quiet.is_empty() {
            result = self.client.repositories(Sweep).await.map(|all| self.quiet = all.into());
        }
        let mut repositories =
            self.leader.read(|cluster| cluster.active_repositories(&self.github.url));
        self.quiet.retain(|quiet| !repositories.contains(quiet));
        repositories.extend(self.quiet.drain(..self.quiet.len().min(QUIET_REPOSITORIES)));
        self.listed.retain(|repository, _| repositories.contains(repository));

        let mut readable = 0;
        for repository in &repositories {
            match self.jobs_of(repository).await {
                Ok(()) => readable += 1,
                // One repository that is deleted or closed to us is no fault of the scope's.
                Err(error) if matches!(error.status(), Some(403 | 404)) && readable > 0 => {}
                Err(error) => result = Err(error),
            }
        }
        result.or_else(|error| match error.status() {
            Some(403 | 404) if readable > 0 => Ok(()),
            _ => Err(error),
        })
    }

    async fn jobs_of(&mut self, repository: &str) -> Result<(), Error> {
        let began = now();
        let runs = self.client.active_runs(Sweep, repository).await?;
        let active: BTreeSet<_> = runs.iter().map(|run| run.id).collect();
        let listed = self.listed.entry(repository.into()).or_default();
        listed.retain(|id, (_, round)| active.contains(id) && self.round < *round + RELIST_RUNS);

        let mut result = Ok(());
        for run in runs {
            if listed.get(&run.id).is_some_and(|(as_listed, _)| *as_listed == run) {
                continue;
            }
            match self.client.jobs_of_run(Sweep, repository, run.id).await {
                Ok(jobs) => {
                    self.leader.update(|cluster, now| {
                        jobs.into_iter().for_each(|job| cluster.job_listed(self.github, job, now));
                    });
                    listed.insert(run.id, (run, self.round));
                }
                Err(error) => result = Err(error),
            }
        }

        for check in self
            .leader
            .read(|cluster| cluster.suspect_jobs(self.github, repository, &active, began))
        {
            // The repository has just been read, so a 404 here is about the job.
            let answer =
                job_answer(self.client.job(Sweep, repository, check.github_id).await, true);
            self.leader.update(|cluster, now| cluster.job_checked(&check, answer, now));
        }
        result
    }

    async fn registrations(&mut self) -> Result<(), Error> {
        if self.round < self.registrations_due {
            return Ok(());
        }
        for demand in [Demand::ScaleSet, Demand::Webhook] {
            if self.has_pools(demand) {
                let listed = self.client.registrations(demand).await?.into_iter();
                let offline = listed.filter(|listed| !listed.shows_life());
                let offline =
                    offline.filter_map(|listed| Some((listed.name.parse().ok()?, listed.id)));
                self.leader.update(|cluster, now| {
                    cluster.offline_listed(self.github, demand, offline, now)
                });
            }
        }
        self.registrations_due = self.round + LIST_REGISTRATIONS;
        Ok(())
    }

    fn has_pools(&self, demand: Demand) -> bool {
        self.leader.fleet.borrow().pools_of(self.github, demand).next().is_some()
    }
}

/// Interprets GitHub's answer about one job. A 404 means that the job is gone only if its repository
/// is known to be `readable`, as GitHub also answers 404 when our access has been lost.
pub fn job_answer(answer: Result<Job, Error>, readable: bool) -> JobAnswer {
    match answer {
        Ok(job) => JobAnswer::Is(job),
        Err(error) if readable && error.status() == Some(404) => JobAnswer::Gone,
        Err(error) => {
            warn!(%error, "cannot check a job; will try again");
            JobAnswer::Unknown
        }
    }
}
