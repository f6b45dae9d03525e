//! The planning loop, and the calls to GitHub that it asks for.

use std::{sync::Arc, time::Duration};

use tartfleet_core::{Cluster, Errand, Registration, Withdrawal};
use tartfleet_github::{Api, Deletion, Error};
use tokio::{sync::Semaphore, time::timeout};
use tracing::warn;

use crate::{controller::Shared, leader::Leader};

/// Deadlines are noticed within this. Anything that happens is planned for at once.
const TICK: Duration = Duration::from_secs(1);
/// Far below GitHub's limit of 100, which leaves the rest for starting runners.
const CONCURRENT_ERRANDS: usize = 8;

pub async fn plan_and_run(shared: &Arc<Shared>, leader: &Arc<Leader>) {
    let permits = Arc::new(Semaphore::new(CONCURRENT_ERRANDS));
    loop {
        let errands = if leader.has_backlog() { Vec::new() } else { leader.update(Cluster::plan) };
        for errand in errands {
            let (shared, leader, permits) = (shared.clone(), leader.clone(), permits.clone());
            tokio::spawn(leader.over.clone().run_until_cancelled_owned(async move {
                // The decision behind an errand has to be durable before GitHub hears of it.
                if let (Ok(()), Ok(_permit)) = (leader.stored().await, permits.acquire().await) {
                    run(errand, &shared.github, &leader).await;
                    leader.nudge.notify_one();
                }
            }));
        }
        timeout(TICK, leader.nudge.notified()).await.ok();
    }
}

async fn run(errand: Errand, github: &Api, leader: &Leader) {
    match errand {
        Errand::Withdraw(registration) => {
            let runner = &registration.runner;
            let result = withdraw(github, &registration).await.unwrap_or_else(|error| {
                warn!(%runner, %error, "cannot delete the registration; will try again");
                Withdrawal::Failed
            });
            leader.update(|cluster, now| cluster.withdrawn(runner, result, now));
        }
        Errand::CheckJob(check) => {
            let answer = github.job(&check.github, &check.repository, check.github_id).await;
            let answer = answer
                .inspect_err(|error| warn!(job = %check.github_id, %error, "cannot check the job"))
                .ok();
            leader.update(|cluster, now| cluster.job_checked(&check, answer, now));
        }
    }
}

async fn withdraw(api: &Api, registration: &Registration) -> Result<Withdrawal, Error> {
    let Registration { runner, github, id, .. } = registration;
    let id = match id {
        Some(id) => Some(*id),
        None => api.find_registration(github, runner).await?,
    };
    let Some(id) = id else { return Ok(Withdrawal::NotListed) };
    Ok(match api.delete_registration(github, id).await? {
        Deletion::Gone => Withdrawal::Gone,
        Deletion::Busy => Withdrawal::Busy,
    })
}
