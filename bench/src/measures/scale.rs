//! A large fleet at rest, at work, and through a restart of its controller.

use std::time::Instant;

use nix::sys::signal::Signal;
use tartfleet_model::runner::Reason;
use tokio::time::sleep;

use super::{BOOT, JOBS_A_SECOND, LARGE_FLEET, nearly_full};
use crate::{
    Size,
    report::{Report, Target::AtMost, percentile},
    rig::Rig,
};

/// The fleet is filled and emptied this many times first, which brings the history to its size
/// limit.
const ROUNDS_TO_AGE: usize = 3;

pub async fn scale(size: Size, report: &mut Report) -> anyhow::Result<()> {
    let nodes = size.of(LARGE_FLEET);
    let mut rig = Rig::start(nodes).await?;
    for _ in 0..ROUNDS_TO_AGE {
        rig.fill_to(nodes * 2).await?;
        rig.fill_to(0).await?;
    }
    rig.fill_to(nodes * 2).await?;
    at_rest(&rig, size, report).await?;
    rig.fill_to(nearly_full(nodes)).await?;
    at_work(&rig, size, report).await?;
    restart(&mut rig, nodes, report).await
}

async fn at_rest(rig: &Rig, size: Size, report: &mut Report) -> anyhow::Result<()> {
    sleep(size.time(15)).await;
    let (revision, before) = (rig.store_revision().await?, rig.usage()?);
    sleep(size.time(60)).await;
    let (after, writes) = (rig.usage()?, rig.store_revision().await? - revision);
    report.check("At rest: CPU", after.percent_since(before), "% of a core", AtMost(10.0));
    report.check("At rest: memory", after.resident_mib, "MiB", AtMost(500.0));
    report.check("At rest: store writes", writes as f64, "", AtMost(0.0));
    Ok(())
}

async fn at_work(rig: &Rig, size: Size, report: &mut Report) -> anyhow::Result<()> {
    *rig.swarm.boot.lock() = BOOT;
    // Memory is measured from the end of the first minute, when filling the fleet no longer affects
    // it.
    let mut times = rig.churn(size.of(JOBS_A_SECOND), size.time(60)).await?;
    let before = rig.usage()?;
    times.extend(rig.churn(size.of(JOBS_A_SECOND), size.time(240)).await?);
    let after = rig.usage()?;
    report.note("At work: webhook to assignment, p50", percentile(&times, 50), "ms");
    report.check(
        "At work: webhook to assignment, p99",
        percentile(&times, 99),
        "ms",
        AtMost(100.0),
    );
    report.note("At work: CPU", after.percent_since(before), "% of a core");
    let growth = 100.0 * (after.resident_mib / before.resident_mib - 1.0);
    report.check("At work: growth of memory", growth, "%", AtMost(2.0));
    Ok(())
}

async fn restart(rig: &mut Rig, nodes: usize, report: &mut Report) -> anyhow::Result<()> {
    let (revision, began) = (rig.store_revision().await?, Instant::now());
    rig.deployment.controller.stop(Signal::SIGKILL).await?;
    rig.until("every node has noticed", |seen| seen.connected == 0).await?;
    rig.deployment.restart_controller();
    rig.until("every node is back", |seen| seen.connected == nodes).await?;
    let before = rig.assigned();
    rig.queue(1).await?;
    rig.until("a job is placed", |seen| seen.assigned.len() > before).await?;
    let took = began.elapsed().as_secs_f64();
    report.check("Controller killed: all nodes back, and a job placed", took, "s", AtMost(30.0));

    let runners = rig.deployment.admin.runners(true).await?.into_iter();
    let failed = runners
        .filter_map(|view| view.runner.outcome)
        .filter(|outcome| outcome.reason != Reason::JobEnded);
    let lost = rig.nodes_written_since(revision).await? + failed.count();
    report.check("Controller killed: nodes marked, runners lost", lost as f64, "", AtMost(0.0));
    Ok(())
}
