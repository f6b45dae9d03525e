//! Measures how long work waits when the active copy of a service fails, with default settings.
//! It fails if a target is missed.
#![allow(clippy::unwrap_used, clippy::indexing_slicing)]

use std::{process::ExitCode, time::Duration};

use tartfleet_sim::github::JobState;
use tartfleet_tests::{Fault, Layout, Part, Replicated, Source, eventually};
use tokio::time::{Instant, sleep};

/// Lets the last victim return to standby, and clients forget that they had to try again.
const SETTLE: Duration = Duration::from_secs(6);

/// The longest that work may wait after each fault.
const TARGETS: [(Fault, Duration); 3] = [
    (Fault::Kill, Duration::from_secs(15)),
    (Fault::Pause, Duration::from_secs(15)),
    (Fault::Stop, Duration::from_secs(1)),
];

/// From a job being queued until its VM is on a Mac.
async fn placing(fleet: &Replicated, source: Source) -> Duration {
    let began = Instant::now();
    let job = fleet.github.queue(Replicated::job(source));
    eventually("a VM is cloned", async || !fleet.macs[0].vms().unwrap().is_empty()).await;
    let took = began.elapsed();
    fleet.until_job(job, JobState::Completed).await;
    took
}

#[tokio::main]
async fn main() -> ExitCode {
    let mut misses = Vec::new();
    let mut fleet = Replicated::start(Layout::default()).await;
    println!("{:42}{:>8}{:>8}{:>8}", "Seconds until", "killed", "paused", "stopped");
    for (what, part, source) in [
        ("controller: a webhook's job is placed", Part::Controller, Some(Source::Webhooks)),
        ("scheduler: a job is placed", Part::Scheduler, Some(Source::Webhooks)),
        ("scaler: another is active", Part::Scaler, None),
        ("etcd's leader: a job is placed", Part::Etcd, Some(Source::Webhooks)),
        ("controller: a scale set's job (no target)", Part::Controller, Some(Source::GITHUB_COM)),
    ] {
        let mut row = format!("{what:42}");
        for (fault, target) in TARGETS {
            sleep(SETTLE).await;
            fleet.assert_all_ran().await;
            let copy = if part == Part::Etcd {
                fleet.etcd.leader().await
            } else {
                fleet.active(part).await
            };
            let began = Instant::now();
            fleet.strike(part, copy, fault);
            // Or the job could get in before the signal does.
            sleep(Duration::from_millis(20)).await;
            let took = match source {
                Some(source) => began.elapsed() + placing(&fleet, source).await,
                None => {
                    fleet.active(part).await;
                    began.elapsed()
                }
            };
            row += &format!("{:8.2}", took.as_secs_f64());
            // How long a dead leader's session lingers is up to GitHub.
            if took > target && source != Some(Source::GITHUB_COM) {
                misses.push(format!("{what} {took:.2?} after {fault:?}; the target is {target:?}"));
            }
            fleet.copies(part)[copy].recover().await;
        }
        println!("{row}");
    }
    fleet.assert_all_ran().await;
    misses.iter().for_each(|miss| eprintln!("Missed: {miss}"));
    if misses.is_empty() { ExitCode::SUCCESS } else { ExitCode::FAILURE }
}
