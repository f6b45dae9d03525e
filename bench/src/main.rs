//! Measures the control plane beside that of Kubernetes. `docs/design/performance.md` gives the method.
//!
//! - `measures/`: the parts of the benchmark.
//! - `rig`: a real controller and scheduler on an etcd of their own, and the ways to load them.
//! - `setup`, `ledger`: the fleets that are measured, and the past jobs that fill a ledger.
//! - `node`, `swarm`, `github/`: light fakes of the nodes and of GitHub.
//! - `baseline`: the same measures of Kubernetes.
//! - `usage`, `report`: the CPU and memory of processes, and the tables of results.

mod baseline;
mod github;
mod ledger;
mod measures;
mod node;
mod report;
mod rig;
mod setup;
mod swarm;
mod usage;

use std::{
    io::Write,
    num::NonZeroUsize,
    path::PathBuf,
    process::ExitCode,
    time::{Duration, Instant},
};

use anyhow::Context;
use clap::{Parser, ValueEnum};
use tartfleet_service::{allow_many_connections, shutdown_signal};

use crate::{report::Report, setup::Setup};

/// The load shares the cores with what is measured, so it should take little of them.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

/// Measure tartfleet's speed and scale. Run it with scripts/bench
#[derive(Parser)]
struct Cli {
    /// What to measure, separated by commas [default: all]
    #[arg(long, value_delimiter = ',')]
    only: Vec<Part>,
    /// The fleets that the speed and scale parts measure, separated by commas
    #[arg(long, value_delimiter = ',', default_value = "defaults,webhooks")]
    setup: Vec<Setup>,
    /// How often to repeat the speed part, which reports medians [default: 3, or 1 with --small]
    #[arg(long)]
    rounds: Option<NonZeroUsize>,
    /// A fiftieth of the nodes for a few seconds, to see that the benchmark works. No target is judged
    #[arg(long)]
    small: bool,
    #[arg(short, long, default_value = "table")]
    output: Output,
    /// The script that measures Kubernetes. Without it there are no ratios
    #[arg(long, hide = true, requires = "kube_bin")]
    kube_baseline: Option<PathBuf>,
    /// The folder of kube-apiserver, kube-scheduler and etcd
    #[arg(long, hide = true)]
    kube_bin: Option<PathBuf>,
}

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
enum Part {
    /// One job at a time and a burst, beside Kubernetes
    Speed,
    /// A large fleet at rest, at work, and through a restart
    Scale,
    /// The cost of a job as the fleet and the queue grow
    Growth,
    /// Every command and page, and a scaler's round, on a small fleet and on a large one
    Wide,
    /// Memory as jobs go on running, with the ledger and the history at their limits
    Memory,
    /// The node daemon with two VMs
    Tarter,
}

#[derive(Clone, Copy, ValueEnum)]
enum Output {
    /// Tables in Markdown
    Table,
    Json,
}

/// Turns the sizes of the full benchmark into those of this run.
#[derive(Clone, Copy)]
pub struct Size {
    small: bool,
}

impl Size {
    pub fn of(self, count: usize) -> usize {
        if self.small { count.div_ceil(50).max(10) } else { count }
    }

    pub fn time(self, seconds: u64) -> Duration {
        Duration::from_secs(if self.small { 1 } else { seconds })
    }
}

fn main() -> ExitCode {
    let cli = Cli::parse();
    tartfleet_service::main(async {
        allow_many_connections();
        // Dropping a part stops the processes that it has started.
        let report = shutdown_signal()?.run_until_cancelled(measure(&cli)).await;
        let report = report.context("interrupted")??;
        let text = match cli.output {
            Output::Table => report.tables()?,
            Output::Json => serde_json::to_string_pretty(&report)?,
        };
        writeln!(std::io::stdout(), "{}", text.trim_end())?;
        report.verdict()
    })
}

async fn measure(cli: &Cli) -> anyhow::Result<Report> {
    let (size, mut report) = (Size { small: cli.small }, Report::new(!cli.small));
    for part in if cli.only.is_empty() { Part::value_variants() } else { &cli.only } {
        let began = Instant::now();
        match part {
            Part::Speed => {
                let kube = cli.kube_baseline.as_deref().zip(cli.kube_bin.as_deref());
                let rounds = cli.rounds.map_or(if cli.small { 1 } else { 3 }, NonZeroUsize::get);
                measures::speed(size, &cli.setup, kube, rounds, &mut report).await?;
            }
            Part::Scale => measures::scale(size, &cli.setup, &mut report).await?,
            Part::Wide => measures::wide(size, &mut report).await?,
            Part::Memory => measures::memory(size, &mut report).await?,
            Part::Growth => measures::growth(size, &mut report).await?,
            Part::Tarter => measures::tarter(size, &mut report).await?,
        }
        eprintln!("That part took {} s.", began.elapsed().as_secs());
    }
    Ok(report)
}
