//! The planning loop, and the calls to GitHub that it asks for.

use std::{sync::Arc, time::Duration};

use futures::FutureExt;
use tartfleet_core::{Cluster, Deregistration, Effect, JobAnswer, Registration};
use tartfleet_github::{Client, Clients, Deletion, Error, Priority};
use tartfleet_model::Job;
use tokio::{
    sync::Semaphore,
    time::{Instant, sleep, timeout},
};
use tracing::warn;

use crate::{leader::Leader, process::Shared};

/// Less than half of what a scope may have in flight, which leaves the rest for starting runners.
const CONCURRENT_ERRANDS: usize = 8;

/// How long to wait for the next pass. One looks at everything and no new job waits for it, so
/// passes get a fixed share of the time: a fiftieth while things change, and less while nothing does.
struct Pace {
    after_change: Duration,
    /// Deadlines are noticed within this.
    unprompted: Duration,
}

impl Pace {
    fn after(pass: Duration) -> Self {
        let second = Duration::from_secs(1);
        Self {
            after_change: (pass * 50).clamp(second / 100, second),
            unprompted: (pass * 200).clamp(second, second * 4),
        }
    }
}

pub async fn plan_and_run(shared: &Arc<Shared>, leader: &Arc<Leader>) {
    let permits = Arc::new(Semaphore::new(CONCURRENT_ERRANDS));
    loop {
        let began = Instant::now();
        let errands =
            if leader.has_backlog() { Vec::new() } else { leader.update(Cluster::reconcile) };
        let Pace { after_change, unprompted } = Pace::after(began.elapsed());
        for errand in errands {
            let (shared, leader, permits) = (shared.clone(), leader.clone(), permits.clone());
            tokio::spawn(leader.over.clone().run_until_cancelled_owned(async move {
                // The decision behind an errand has to be durable before GitHub hears of it.
                if let (Ok(_permit), Ok(())) = (permits.acquire().await, leader.stored().await) {
                    run(errand, &shared.github, &leader).await;
                    leader.nudge.notify_one();
                }
            }));
        }
        timeout(unprompted, leader.nudge.notified().then(|()| sleep(after_change))).await.ok();
    }
}

async fn run(errand: Effect, clients: &Clients, leader: &Leader) {
    match errand {
        Effect::Deregister(registration) => {
            let (runner, client) = (&registration.runner, clients.get(&registration.github));
            let result = withdraw(&client, &registration).await.unwrap_or_else(|error| {
                warn!(%runner, %error, "cannot delete the registration; will try again");
                Deregistration::Failed
            });
            leader.update(|cluster, now| cluster.deregistered(runner, result, now));
        }
        Effect::CheckJob(check) => {
            let client = clients.get(&check.github);
            let answer = client.job(Priority::Upkeep, &check.repository, check.github_id).await;
            leader
                .update(|cluster, now| cluster.job_checked(&check, job_answer(answer, false), now));
        }
        Effect::ListRun(check) => {
            let priority = if check.is_urgent { Priority::Upkeep } else { Priority::Sweep };
            let client = clients.get(&check.github);
            let listed = client.jobs_of_run(priority, &check.repository, check.run_id).await;
            let listed = listed.inspect_err(|error| warn!(%error, "cannot look up a run")).ok();
            leader.update(|cluster, now| cluster.run_listed(&check, listed, now));
        }
    }
}

/// A 404 may mean that access was lost, unless the repository is known to be `readable`.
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

async fn withdraw(client: &Client, registration: &Registration) -> Result<Deregistration, Error> {
    let (runner, demand) = (&registration.runner, registration.demand());
    let id = match registration.id {
        Some(id) => Some(id),
        None => client.find_registration(demand, runner).await?,
    };
    let Some(id) = id else { return Ok(Deregistration::NotListed) };
    Ok(match client.delete_registration(demand, runner, id).await? {
        Deletion::Gone => Deregistration::Gone,
        Deletion::Busy => Deregistration::Busy,
    })
}
