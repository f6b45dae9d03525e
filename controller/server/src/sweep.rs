//! The periodic look at one GitHub scope, for whatever its events failed to tell us.
//!
//! Every call here is made at the lowest priority and within the sweeps' budget. Where that runs
//! short a round takes longer, and nothing else suffers.

use std::{
    collections::{BTreeMap, BTreeSet, VecDeque},
    sync::Arc,
};

use tartfleet_core::Source;
use tartfleet_github::{Client, Error, Priority::Sweep, Run};
use tartfleet_model::{Demand, GitHub};
use tartfleet_service::now;
use tokio::time::{MissedTickBehavior, interval};

use crate::{controller::Shared, errands::job_answer, leader::Leader};

/// Each round takes in the repositories that use the fleet, and this many of the others.
const QUIET_REPOSITORIES: usize = 25;
/// In rounds. A run that seems unchanged is listed again anyway, in case GitHub did not mark it.
const RELIST_RUNS: u64 = 10;
const LIST_REGISTRATIONS: u64 = 5;

pub async fn run(shared: &Shared, leader: &Leader, github: &GitHub) {
    let client = shared.github.get(github);
    let mut sweeper = Sweeper {
        leader,
        github,
        client,
        round: 0,
        quiet: VecDeque::new(),
        listed: BTreeMap::new(),
    };
    let source = Source::Sweep(github.url.clone());
    let mut rounds = interval(shared.sweep_interval);
    rounds.set_missed_tick_behavior(MissedTickBehavior::Delay);
    loop {
        rounds.tick().await;
        // One part that fails does not hold up the others.
        let parts =
            [sweeper.runner_program().await, sweeper.jobs().await, sweeper.registrations().await];
        match parts.into_iter().collect::<Result<(), _>>() {
            Ok(()) => leader.update(|cluster, now| cluster.source_answered(&source, now)),
            Err(error) => leader.source_failed(&source, error.to_string()),
        }
        sweeper.round += 1;
    }
}

struct Sweeper<'a> {
    leader: &'a Leader,
    github: &'a GitHub,
    client: Arc<Client>,
    round: u64,
    /// The repositories that have yet to get their turn.
    quiet: VecDeque<String>,
    /// By repository and id, each active run as it was when its jobs were listed, and the round.
    listed: BTreeMap<String, BTreeMap<u64, (Run, u64)>>,
}

impl Sweeper<'_> {
    async fn runner_program(&self) -> Result<(), Error> {
        if let Some(program) = self.client.runner_program(Sweep).await? {
            self.leader.update(|cluster, _| cluster.program_offered(&self.github.url, program));
        }
        Ok(())
    }

    /// A scale set needs none of this, as its count comes whole each time.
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

        for check in self.leader.read(|it| it.suspect_jobs(self.github, repository, &active, began))
        {
            // The repository has just been read, so a 404 here is about the job.
            let answer =
                job_answer(self.client.job(Sweep, repository, check.github_id).await, true);
            self.leader.update(|cluster, now| cluster.job_checked(&check, answer, now));
        }
        result
    }

    async fn registrations(&self) -> Result<(), Error> {
        for demand in [Demand::ScaleSet, Demand::Webhook] {
            if self.round.is_multiple_of(LIST_REGISTRATIONS) && self.has_pools(demand) {
                let listed = self.client.registrations(demand).await?.into_iter();
                let offline = listed.filter(|it| !it.shows_life());
                let offline = offline.filter_map(|it| Some((it.name.parse().ok()?, it.id)));
                self.leader.update(|cluster, now| {
                    cluster.offline_listed(self.github, demand, offline, now)
                });
            }
        }
        Ok(())
    }

    fn has_pools(&self, demand: Demand) -> bool {
        self.leader.fleet.borrow().pools_of(self.github, demand).next().is_some()
    }
}
