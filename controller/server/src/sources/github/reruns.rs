//! Has GitHub run lost jobs again, for the pools with `retry_lost_jobs`.

use std::{collections::BTreeMap, time::Duration};

use tartfleet_core::{Cluster, backoff};
use tartfleet_github::{Client, Error, Priority, Rerun};
use tartfleet_model::base::{JobId, PoolName, RunnerName};
use tartfleet_model::fleet::Fleet;
use tartfleet_model::github::GitHub;
use tokio::time::{Instant, sleep};
use tracing::warn;

use super::GitHubSource;
use crate::leader::Leader;

const INTERVAL: Duration = Duration::from_secs(1);
const LONGEST_WAIT: Duration = Duration::from_mins(2);
const PROBE_INTERVAL: Duration = Duration::from_mins(30);

/// A run, by its repository and its id.
type Run = (String, u64);

/// When a call is next to be made, after so many that settled nothing.
#[derive(Clone, Copy)]
struct Next {
    at: Instant,
    tries: u32,
}

impl Next {
    fn now() -> Self {
        Self { at: Instant::now(), tries: 0 }
    }

    fn put_off(&mut self) {
        self.tries = self.tries.saturating_add(1);
        self.at = Instant::now() + backoff(self.tries, LONGEST_WAIT);
    }
}

/// The pools of one `github` block that have `retry_lost_jobs`.
pub fn pools(fleet: &Fleet, github: &GitHub) -> Vec<PoolName> {
    let pools =
        fleet.pools_with_github().filter(|(pool, own)| pool.retry_lost_jobs && *own == github);
    pools.map(|(pool, _)| pool.name.clone()).collect()
}

pub async fn run(source: &GitHubSource, leader: &Leader, github: &GitHub, pools: &[PoolName]) {
    let (mut waits, mut next_probe) = (BTreeMap::<Run, Next>::new(), Next::now());
    // The probe tries one repository, and others may differ. So each run keeps its own refusal.
    let (mut refusals, mut probe_refusal) = (BTreeMap::<Run, String>::new(), None);
    let mut shown = None;
    loop {
        let client = source.clients.get(github);
        if next_probe.at <= Instant::now() {
            match probe(&client).await {
                Ok(_) => {
                    probe_refusal = None;
                    next_probe = Next { at: Instant::now() + PROBE_INTERVAL, tries: 0 };
                }
                Err(error) => {
                    probe_refusal = refusal(&error).or(probe_refusal);
                    next_probe.put_off();
                }
            }
        }
        let due = leader.read(|cluster| due_runs(cluster, pools));
        waits.retain(|run, _| due.contains_key(run));
        refusals.retain(|run, _| due.contains_key(run));
        for (run, (jobs, runners)) in due {
            let next = waits.entry(run.clone()).or_insert_with(Next::now);
            if next.at > Instant::now() {
                continue;
            }
            match client.rerun_lost_jobs(&run.0, run.1, &runners).await {
                Ok(Some(results)) => leader.update(|cluster, _| settle(cluster, &jobs, results)),
                Ok(None) => {}
                Err(error) => {
                    warn!(%error, repository = run.0, "cannot run a lost job again");
                    refusals.extend(refusal(&error).map(|why| (run, why)));
                }
            }
            next.put_off();
        }
        let refusal = probe_refusal.clone().or_else(|| refusals.values().next().cloned());
        if shown.as_ref() != Some(&refusal) {
            leader.update(|cluster, _| {
                pools.iter().for_each(|pool| cluster.set_retry_refusal(pool, refusal.clone()));
            });
            shown = Some(refusal);
        }
        sleep(INTERVAL).await;
    }
}

/// Tries the permission on the scope's first repository, and returns that. `None` if it has none.
pub async fn probe(client: &Client) -> Result<Option<String>, Error> {
    let first = client.repositories(Priority::Upkeep).await?.into_iter().next();
    if let Some(repository) = &first {
        client.probe_reruns(repository).await?;
    }
    Ok(first)
}

/// GitHub also answers 403 for a run that someone has just started again, which is no fault.
fn refusal(error: &Error) -> Option<String> {
    let is_refused = matches!(error.cause().status(), Some(403 | 404));
    Some(error.to_string()).filter(|words| is_refused && !words.contains("already running"))
}

/// The lost jobs of each run, and their runners in the same order.
fn due_runs(cluster: &Cluster, pools: &[PoolName]) -> BTreeMap<Run, (Vec<JobId>, Vec<RunnerName>)> {
    let mut runs = BTreeMap::<Run, (Vec<_>, Vec<_>)>::new();
    for job in cluster.jobs_to_retry() {
        if let (Some(pool), Some(runner)) = (&job.pool, &job.runner)
            && pools.contains(pool)
        {
            let (jobs, runners) = runs.entry((job.repository.clone(), job.run_id)).or_default();
            jobs.push(job.id.clone());
            runners.push(runner.clone());
        }
    }
    runs
}

fn settle(cluster: &mut Cluster, jobs: &[JobId], results: Vec<Rerun>) {
    for (job, result) in jobs.iter().zip(results) {
        match result {
            Rerun::Started => cluster.retry_settled(job, None),
            Rerun::Declined(why) => cluster.retry_settled(job, Some(why)),
        }
    }
}
