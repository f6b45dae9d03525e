//! Standing by, taking the lead, and giving it up. A start and a failover take the same path.

use std::{convert::Infallible, sync::Arc, time::Duration};

use anyhow::Context;
use tartfleet_core::{Ca, Cluster, Record, Settings};
use tartfleet_service::{clock, now};
use tartfleet_store::{Error, MAX_BYTES, Row, Term, rewrite, writes::Write};
use tokio::{
    task::JoinSet,
    time::{sleep, timeout},
};
use tokio_util::sync::CancellationToken;
use tracing::{error, info, warn};

use crate::{
    backups::{self, rolling},
    leader::{Leader, journal},
    process::{ConfigFile, Shared},
    reconcile,
    sources::supervisor::Duties,
};

const RETRY: Duration = Duration::from_secs(1);
/// How long a clean stop waits for changes that are not yet stored.
const FLUSH: Duration = Duration::from_secs(3);

/// Fails only if the store is damaged, or holds what this controller must not touch.
pub async fn run(
    shared: &Arc<Shared>,
    mut config: Option<ConfigFile>,
    shutdown: &CancellationToken,
) -> anyhow::Result<()> {
    while let Some(won) = shutdown.run_until_cancelled(take_lead(shared)).await {
        let (term, rows) = won?;
        let unfinished = rewrite::finish(&rows).context("cannot finish the restore in the store");
        if unfinished.as_ref().is_ok_and(|writes| !writes.is_empty()) {
            finish_restore(shared, &*term, unfinished?).await;
            continue;
        }
        let steps = clock::steps();
        match unfinished.and_then(|_| load(shared, rows, config.take())) {
            Ok(cluster) => lead(shared, &term, cluster, steps, shutdown).await,
            Err(error) => {
                term.resign().await;
                return Err(error);
            }
        }
    }
    Ok(())
}

/// Takes a term of its own, so that nobody ever leads on a store that is half restored.
async fn finish_restore(shared: &Shared, term: &dyn Term, mut writes: Vec<Write>) {
    stand_by(shared, "it is finishing a restore".into());
    // Release 0.1.0 did not pack a large fleet, and sealed restores that no etcd would take.
    for value in
        writes.iter_mut().flat_map(|(_, value)| value).filter(|it| it.len() > MAX_BYTES / 2)
    {
        Record::decode(value).into_iter().for_each(|record| *value = record.encode());
    }
    let finished = rewrite::commit(term, writes).await;
    term.resign().await;
    match finished {
        Ok(refusals) => journal::report(refusals, shared),
        Err(error) => {
            stand_by(shared, format!("it cannot finish a restore yet, as {error}"));
            sleep(RETRY).await;
        }
    }
}

async fn take_lead(shared: &Shared) -> Result<(Arc<dyn Term>, Vec<Row>), Error> {
    let attempt = async || {
        let term = tokio::select! {
            term = shared.store.lead(&shared.advertised) => term?,
            never = report_standby(shared) => match never {},
        };
        match term.list().await {
            Ok(rows) => Ok::<_, Error>((term, rows)),
            Err(error) => {
                term.resign().await;
                Err(error)
            }
        }
    };
    loop {
        match attempt().await {
            ended @ (Ok(_) | Err(Error::Damaged(_))) => return ended,
            Err(error) => {
                stand_by(shared, error.to_string());
                sleep(RETRY).await;
            }
        }
    }
}

/// Looks again and again, as a controller that finds nobody leading may yet lose the race.
async fn report_standby(shared: &Shared) -> Infallible {
    loop {
        if let Ok(Some(leader)) = shared.store.leader().await {
            note_not_leading(shared, format!("it is on standby, and {leader} was leading"));
            // A standby is ready, as it passes webhooks on.
            shared.probes.set_ready();
        }
        sleep(RETRY).await;
    }
}

fn stand_by(shared: &Shared, why: String) {
    shared.probes.set_not_ready(&why);
    note_not_leading(shared, why);
}

fn note_not_leading(shared: &Shared, why: String) {
    if shared.leading.send_replace(Err(why.clone())).err().as_ref() != Some(&why) {
        info!("not leading: {why}");
    }
}

fn load(shared: &Shared, rows: Vec<Row>, config: Option<ConfigFile>) -> anyhow::Result<Cluster> {
    let (records, authority) = (backups::decode(rows, "store")?, shared.authority());
    let (first, generation) = (authority.fingerprint(), *authority.generations().end());
    let fingerprint = authority.pin().fingerprint().to_string();
    let ca = (generation > 1).then_some(Ca { generation, fingerprint });
    let settings = Settings { ca, clock: clock::standing(), ..shared.settings.clone() };
    let seed = fastrand::u64(..);
    let mut cluster =
        Cluster::load(first.cluster(), &first.to_string(), settings, records, seed, now())
            .context("cannot use the store")?;
    if let Some(ConfigFile { fleet, by, overwrite }) = config {
        cluster.apply_config_file(&by, fleet.clone(), overwrite, now())?;
        if let changes @ [_, ..] = cluster.fleet().changes(&fleet).as_slice() {
            let changes = changes.join("; ");
            warn!("the file is not applied again, as that would undo these changes: {changes}");
        }
    }
    Ok(cluster)
}

/// `steps` is how often the clock had been corrected when the cluster was loaded.
async fn lead(
    shared: &Arc<Shared>,
    term: &Arc<dyn Term>,
    cluster: Cluster,
    steps: u32,
    shutdown: &CancellationToken,
) {
    info!(cluster = %cluster.id(), "leading");
    let (leader, journal) = Leader::new(cluster, term.clone(), shared.metrics.clone());
    drop(shared.leading.send_replace(Ok(leader.clone())));
    shared.probes.set_ready();
    *shared.store_fault.lock() = None;
    // A task of its own, so that no commit waits for a planning pass.
    let (mut storing, owned) = (JoinSet::new(), (term.clone(), shared.clone()));
    storing.spawn(async move { journal.store(&*owned.0, &owned.1).await });
    let mut duties = Duties::default();
    let stopping = async {
        shutdown.cancelled().await;
        stand_by(shared, "it is stopping".into());
        timeout(FLUSH, leader.stored()).await.ok();
    };
    tokio::select! {
        () = stopping => {}
        () = term.ended() => warn!("lost the lead"),
        () = leader.over.cancelled() => warn!("lost the lead"),
        stored = storing.join_next() => match stored {
            Some(Err(error)) => error!(%error, "the journal has failed, which ends this term"),
            _ => info!("this term is over"),
        },
        () = clock::stepped(steps) => warn!("the clock has been corrected, so a new term begins"),
        () = rolling::keep(shared, &leader) => {}
        () = reconcile::plan_and_run(shared, &leader) => {}
        () = duties.follow(shared, &leader) => {}
        () = shared.metrics.follow(shared, &leader) => {}
    }
    storing.shutdown().await;
    if !shutdown.is_cancelled() {
        stand_by(shared, "its term has ended".into());
    }
    leader.end();
    shared.metrics.clear();
    // The next leader need not wait for GitHub to close our sessions.
    tokio::join!(term.resign(), duties.end());
}
