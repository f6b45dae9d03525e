//! The node's main loop, which turns assignments into orders and everything else into the status.
//!
//! It waits only on channels and its own timer, so nothing that Tart does can delay a heartbeat.

use std::{sync::Arc, time::Duration};

use anyhow::bail;
use tartfleet_model::NodeStatus;
use tartfleet_service::Probes;
use tokio::{
    sync::watch,
    task::JoinSet,
    time::{Instant, sleep_until, timeout},
};
use tokio_util::sync::CancellationToken;

use crate::{
    Shared,
    host::Host,
    images::Images,
    link::{Connection, Link, heartbeat_interval},
    programs,
    survey::{Survey, keep_surveying},
    table::Table,
};

/// How long the first status waits for Tart to show VMs whose notes are lost.
const FIRST_SURVEY: Duration = Duration::from_secs(5);

pub async fn serve(
    shared: Arc<Shared>,
    probes: Probes,
    shutdown: CancellationToken,
) -> anyhow::Result<()> {
    let (mut table, mut helpers) = (Table::new(shared.clone()), JoinSet::new());
    let serving = coordinate(&shared, &probes, &mut table, &mut helpers);
    let result = shutdown.run_until_cancelled(serving).await;
    tokio::join!(table.let_go(), helpers.shutdown());
    result.unwrap_or(Ok(()))
}

async fn coordinate(
    shared: &Arc<Shared>,
    probes: &Probes,
    table: &mut Table,
    helpers: &mut JoinSet<()>,
) -> anyhow::Result<()> {
    let (assignments, mut assignment) = watch::channel(None);
    let (surveys, mut survey) = watch::channel(Survey::default());
    let (image_reports, mut images) = watch::channel(Vec::new());
    let (connections, mut connection) = watch::channel(Err("connecting".into()));

    // The controller fails any runner that a status lacks, so all are found before the first.
    shared.notes.load(&shared.cluster)?.into_iter().for_each(|note| table.adopt(note));
    helpers.spawn(keep_surveying(shared.clone(), assignment.clone(), surveys));
    timeout(FIRST_SURVEY, survey.changed()).await.ok();
    adopt_strays(table, &survey.borrow());

    let mut host = Host::new(shared.tart.home())?;
    let capacity = host.capacity(&shared.options);
    let compose =
        |table: &Table, host: &Host, usage, survey: &Survey, images: &Vec<_>| NodeStatus {
            version: env!("CARGO_PKG_VERSION").into(),
            capacity,
            macos: None,
            has_softnet: false,
            shared_folders: shared.options.share_folders.clone(),
            passed_test: None,
            usage,
            vms: table.reports(),
            foreign_vms: survey.foreign_vms,
            images: images.clone(),
            checks: vec![
                survey.check.clone(),
                host.disk_check(&usage, shared.options.min_free_disk_gb),
            ],
        };
    let (mut usage, mut last_beat) = (host.usage(), Instant::now());
    let status = watch::Sender::new(compose(table, &host, usage, &survey.borrow(), &Vec::new()));
    log_checks(&NodeStatus::default(), &status.borrow());

    let keeper = Images::new(shared.clone(), image_reports);
    helpers.spawn(keeper.keep(survey.clone()));
    helpers.spawn(crate::logs::serve(shared.clone(), assignment.clone(), status.subscribe()));
    helpers.spawn(programs::keep(shared.clone()));
    let link = Link {
        shared: shared.clone(),
        status: status.subscribe(),
        assignment: assignments,
        connection: connections,
    };
    helpers.spawn(link.keep_open());

    loop {
        let next_beat = last_beat + heartbeat_interval(assignment.borrow().as_ref());
        let mut beat = false;
        tokio::select! {
            // First, so that an assignment is never taken to answer a report made after it came.
            biased;
            Ok(()) = assignment.changed() => {
                if let Some(assignment) = &*assignment.borrow_and_update() {
                    shared.programs.announce(assignment);
                    shared.disk.announce(assignment);
                    table.obey(&assignment.runners);
                }
            }
            () = sleep_until(next_beat) => {
                (usage, last_beat, beat) = (host.usage(), Instant::now(), true);
            }
            changed = table.changed() => changed?,
            Ok(()) = survey.changed() => adopt_strays(table, &survey.borrow_and_update()),
            Ok(()) = images.changed() => {}
            Ok(()) = connection.changed() => {}
            Some(ended) = helpers.join_next() => bail!("a part of tarter has stopped: {ended:?}"),
        }
        let latest = compose(table, &host, usage, &survey.borrow(), &images.borrow());
        shared.metrics.vms.set(table.live().len().try_into().unwrap_or(i64::MAX));
        show_readiness(probes, &connection.borrow(), &latest);
        if beat || latest != *status.borrow() {
            log_checks(&status.borrow(), &latest);
            status.send_replace(latest);
        }
    }
}

fn adopt_strays(table: &mut Table, survey: &Survey) {
    survey.strays.iter().for_each(|note| table.adopt(note.clone()));
}

fn log_checks(before: &NodeStatus, now: &NodeStatus) {
    for check in &now.checks {
        let failed = before.checks.iter().any(|old| old.name == check.name && !old.allows_work());
        match (failed, check.allows_work()) {
            (false, false) => tracing::error!(check = check.name, "no new work: {}", check.detail),
            (true, true) => tracing::info!(check = check.name, "passing again: {}", check.detail),
            _ => {}
        }
    }
}

fn show_readiness(probes: &Probes, connection: &Connection, status: &NodeStatus) {
    match (connection, status.checks.iter().find(|check| !check.allows_work())) {
        (Err(why), _) => probes.set_not_ready(why),
        (Ok(()), Some(check)) => probes.set_not_ready(&check.detail),
        (Ok(()), None) => probes.set_ready(),
    }
}
