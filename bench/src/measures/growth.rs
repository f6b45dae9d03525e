//! What a job costs as the fleet, and then the queue, grows tenfold.

use std::time::Duration;

use super::{BOOT, JOBS_A_SECOND, LARGE_FLEET, nearly_full};
use crate::{
    Size,
    report::{Report, Target::AtMost},
    rig::Rig,
};

const SHORT_QUEUE: usize = 5000;

pub async fn growth(size: Size, report: &mut Report) -> anyhow::Result<()> {
    let few = size.of(LARGE_FLEET / 10);
    let small = cpu_per_job(&filled(few).await?, size).await?;
    report.note(format!("CPU a job, {few} nodes"), small, "ms");
    let many = size.of(LARGE_FLEET);
    let rig = filled(many).await?;
    let large = cpu_per_job(&rig, size).await?;
    report.check(format!("CPU a job, {many} nodes"), large, "ms", AtMost(small * 2.0));

    rig.fill_to(many * 2).await?;
    let (few, many) = (size.of(SHORT_QUEUE), size.of(SHORT_QUEUE * 10));
    rig.queue(few).await?;
    let short = cpu_per_job(&rig, size).await?;
    report.note(format!("CPU a job, {few} waiting"), short, "ms");
    rig.queue(many - few).await?;
    let long = cpu_per_job(&rig, size).await?;
    report.check(format!("CPU a job, {many} waiting"), long, "ms", AtMost(short * 2.0));

    let last = rig.swarm.github.newest_job().0.to_string();
    let gets = ["pools", "nodes", "runners", "jobs"].map(|kind| ["get", kind]);
    for command in gets.into_iter().chain([["why", &last]]) {
        let took = rig.time_command(&command).await?.as_secs_f64();
        report.check(format!("tartfleet {}", command.join(" ")), took, "s", AtMost(1.0));
    }
    Ok(())
}

async fn filled(nodes: usize) -> anyhow::Result<Rig> {
    let rig = Rig::start(nodes).await?;
    rig.fill_to(nearly_full(nodes)).await?;
    *rig.swarm.boot.lock() = BOOT;
    Ok(rig)
}

/// Returns the services' CPU time in milliseconds, heartbeats included, divided by the jobs that
/// they ran.
async fn cpu_per_job(rig: &Rig, size: Size) -> anyhow::Result<f64> {
    let before = rig.usage()?;
    let jobs = rig.churn(size.of(JOBS_A_SECOND), size.time(30)).await?.len();
    Ok((rig.usage()?.cpu - before.cpu).div_duration_f64(Duration::from_millis(1)) / jobs as f64)
}
