//! The task that downloads the archives that are needed, deletes the surplus, and saves the version
//! index.

use std::{collections::BTreeSet, sync::Arc, time::Duration};

use anyhow::{Context, anyhow};
use backon::{BackoffBuilder, ExponentialBuilder};
use futures::{StreamExt, stream};
use tartfleet_model::base::{Checksum, brief};
use tartfleet_model::github::RunnerProgram;
use tartfleet_service::files::write_private;
use tokio::{
    task::{JoinSet, spawn_blocking},
    time::{sleep, timeout},
};

use super::{Programs, VersionIndex, choice};
use crate::Shared;

const LONGEST_DOWNLOAD: Duration = Duration::from_mins(30);
const LONGEST_SILENCE: Duration = Duration::from_mins(1);
const FIRST_RETRY: Duration = Duration::from_millis(500);
const SLOWEST_RETRY: Duration = Duration::from_mins(5);
/// After this many failures in a row, VMs that have another program stop waiting.
const TRIES_WORTH_WAITING: usize = 3;

pub async fn keep_downloading(shared: Arc<Shared>) {
    let programs = &shared.programs;
    let mut states = programs.state.subscribe();
    let mut saved = states.borrow().index.clone();
    let (mut downloads, mut under_way) = (JoinSet::new(), BTreeSet::<Checksum>::new());
    loop {
        let state = states.borrow_and_update().clone();
        let needed = state.needed();
        for program in needed.iter().filter(|program| !state.has(program)) {
            if under_way.len() < choice::MOST_NEEDED && under_way.insert(program.sha256.clone()) {
                downloads.spawn(fetch_while_needed(shared.clone(), program.clone()));
            }
        }
        for program in choice::surplus(&state.cached, &needed) {
            programs.drop_archive(&program).await;
        }
        if state.index != saved {
            match save(programs, &state.index).await {
                Ok(()) => saved = state.index,
                Err(error) => tracing::warn!(%error, "cannot save the runner programs' versions"),
            }
        }
        tokio::select! {
            Ok(()) = states.changed() => {}
            Some(ended) = downloads.join_next() => match ended {
                Ok(sha256) => drop(under_way.remove(&sha256)),
                // The main loop reports the end of this task.
                Err(_) => return,
            },
        }
    }
}

async fn save(programs: &Programs, index: &VersionIndex) -> std::io::Result<()> {
    let (path, text) = (programs.index_file.clone(), serde_json::to_vec_pretty(index)?);
    spawn_blocking(move || write_private(&path, text)).await?
}

/// Downloads an archive, and retries while it is needed. A download that has begun is finished,
/// even if the VM that asked has stopped waiting.
async fn fetch_while_needed(shared: Arc<Shared>, program: RunnerProgram) -> Checksum {
    let Shared { programs, metrics, .. } = &*shared;
    let RunnerProgram { version, sha256 } = &program;
    let waits = ExponentialBuilder::new().with_min_delay(FIRST_RETRY).with_max_delay(SLOWEST_RETRY);
    for (tries, wait) in (1..).zip(waits.without_max_times().with_jitter().build()) {
        tracing::info!(%version, "downloading the runner program");
        let done = within(LONGEST_DOWNLOAD, "it took", download(&shared, &program)).await.flatten();
        let result = if done.is_ok() { "ok" } else { "failed" };
        metrics.program_downloads.with_label_values(&[result]).inc();
        let Err(error) = done else {
            programs.change(|state| state.cached.push(program.clone()));
            break;
        };
        tracing::warn!(%version, "cannot download the runner program: {error:#}");
        if tries == TRIES_WORTH_WAITING {
            programs.change(|state| state.failing.extend([sha256.clone()]));
        }
        sleep(wait).await;
        if programs.state.borrow().needed().iter().all(|needed| needed.sha256 != *sha256) {
            break;
        }
    }
    programs.change(|state| state.failing.retain(|failing| failing != sha256));
    program.sha256
}

async fn download(shared: &Shared, program: &RunnerProgram) -> anyhow::Result<()> {
    const SILENT: &str = "nothing came for";
    let asking = shared.client.fetch_runner_program(&program.sha256);
    let parts = within(LONGEST_SILENCE, SILENT, asking).await??;
    let parts = stream::try_unfold(parts, async |mut parts| {
        let part = within(LONGEST_SILENCE, SILENT, parts.next()).await?;
        Ok(part.transpose().context("it broke off")?.map(|part| (part, parts)))
    });
    shared.programs.cache.store(program, Box::pin(parts)).await
}

async fn within<T>(
    limit: Duration,
    complaint: &'static str,
    work: impl Future<Output = T>,
) -> anyhow::Result<T> {
    timeout(limit, work).await.map_err(|_| anyhow!("{complaint} more than {}", brief(limit)))
}
