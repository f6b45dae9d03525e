//! One job at a time, and a burst, each as the baseline does it.

use std::time::{Duration, Instant};

use anyhow::Context;
use tokio::time::sleep;

use crate::{
    Size,
    baseline::{Kubernetes, commit_ms},
    report::{
        Report,
        Target::{AtLeast, AtMost},
        percentile,
    },
    rig::Rig,
};

pub const SPEED_NODES: usize = 1000;
pub const SINGLE_JOBS: usize = 200;
pub const BURST_JOBS: usize = 2000;
const BETWEEN_JOBS: Duration = Duration::from_millis(20);

pub async fn speed(size: Size, kube: &Kubernetes, report: &mut Report) -> anyhow::Result<()> {
    let commit = commit_ms(size.of(1000), None).await?;
    report.note("etcd: one commit after another, p50", commit, "ms");
    let rested = commit_ms(size.of(SINGLE_JOBS), Some(BETWEEN_JOBS)).await?;
    report.note("etcd: one commit after a pause, p50", rested, "ms");
    report.note("Kubernetes: one pod at a time, p50", kube.single_ms.p50, "ms");
    report.note("Kubernetes: one pod at a time, p99", kube.single_ms.p99, "ms");
    report.note("Kubernetes: burst", kube.burst_per_s, "a second");
    report.note("Kubernetes: memory after it", kube.rss_mib, "MiB");

    let rig = Rig::start(size.of(SPEED_NODES)).await?;
    let times = one_at_a_time(&rig, size.of(SINGLE_JOBS)).await?;
    let floor = 2.0 * commit;
    let target = AtMost(floor + (kube.single_ms.p50 - floor) / 3.0);
    report.check("One job at a time, p50", percentile(&times, 50), "ms", target);
    report.check(
        "One job at a time, p99",
        percentile(&times, 99),
        "ms",
        AtMost(kube.single_ms.p99),
    );

    let jobs = size.of(BURST_JOBS);
    report.check("Burst", burst(&rig, jobs).await?, "a second", AtLeast(kube.burst_per_s * 10.0));
    report.check("Memory after it", rig.usage()?.resident_mib, "MiB", AtMost(kube.rss_mib / 5.0));
    rig.until("the jobs run", |seen| seen.running.len() == jobs).await?;
    report.note("Memory once its jobs run", rig.usage()?.resident_mib, "MiB");
    Ok(())
}

async fn one_at_a_time(rig: &Rig, jobs: usize) -> anyhow::Result<Vec<Duration>> {
    let mut times = Vec::new();
    for _ in 0..=jobs {
        let (before, began) = (rig.assigned(), Instant::now());
        rig.fill_to(1).await?;
        times.extend(rig.assigned_since(before).first().map(|assigned| *assigned - began));
        rig.fill_to(0).await?;
        sleep(BETWEEN_JOBS).await;
    }
    // The first may have waited for the scheduler to start.
    Ok(times.split_off(1))
}

/// Assignments a second, from the first webhook to the last assignment.
async fn burst(rig: &Rig, jobs: usize) -> anyhow::Result<f64> {
    *rig.swarm.boot.lock() = Duration::from_secs(5);
    let (before, began) = (rig.assigned(), Instant::now());
    rig.queue(jobs).await?;
    rig.until("the jobs are placed", |seen| seen.assigned.len() == before + jobs).await?;
    let last = rig.assigned_since(before).pop().context("no runner was assigned")?;
    Ok(jobs as f64 / (last - began).as_secs_f64())
}
