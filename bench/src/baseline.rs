//! What tartfleet is compared with: Kubernetes, and etcd alone.

use std::{
    path::Path,
    time::{Duration, Instant},
};

use anyhow::ensure;
use etcd_client::{Client, Compare, CompareOp, Txn, TxnOp};
use serde::Deserialize;
use tartfleet_tests::Etcd;
use tokio::{process::Command, time::sleep};

use crate::{
    Size,
    measures::{BURST_JOBS, SINGLE_JOBS, SPEED_NODES},
    report::percentile,
};

#[derive(Deserialize)]
pub struct Kubernetes {
    pub single_ms: Percentiles,
    pub burst_per_s: f64,
    pub rss_mib: f64,
}

#[derive(Deserialize)]
pub struct Percentiles {
    pub p50: f64,
    pub p99: f64,
}

pub async fn kubernetes(script: &Path, bin: &Path, size: Size) -> anyhow::Result<Kubernetes> {
    let mut command = Command::new(script);
    // The script is not killed if we are stopped, because it stops its servers only when it ends by
    // itself.
    command.arg("--bin").arg(bin);
    for (flag, count) in [("nodes", SPEED_NODES), ("burst", BURST_JOBS), ("single", SINGLE_JOBS)] {
        command.arg(format!("--{flag}={}", size.of(count)));
    }
    let output = command.output().await?;
    let why = String::from_utf8_lossy(&output.stderr);
    ensure!(output.status.success(), "cannot measure Kubernetes: {why}");
    Ok(serde_json::from_slice(&output.stdout)?)
}

/// The median milliseconds of a compare-and-put of 1 KiB, with `pause` before each.
pub async fn commit_ms(count: usize, pause: Option<Duration>) -> anyhow::Result<f64> {
    let etcd = Etcd::new().await;
    let (mut client, mut times) = (Client::connect([&etcd.url], None).await?, Vec::new());
    for version in (0..).take(count) {
        if let Some(pause) = pause {
            sleep(pause).await;
        }
        let put = Txn::new()
            .when([Compare::version("key", CompareOp::Equal, version)])
            .and_then([TxnOp::put("key", [0; 1024], None)]);
        let began = Instant::now();
        ensure!(client.txn(put).await?.succeeded(), "etcd refused a commit");
        times.push(began.elapsed());
    }
    Ok(percentile(&times, 50))
}
