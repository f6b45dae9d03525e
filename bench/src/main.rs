//! Measures the control plane beside that of Kubernetes. `docs/design/performance.md` gives the method.
//!
//! - `measures/`: the parts of the benchmark.
//! - `rig`: a real controller and scheduler on an etcd of their own, and the ways to load them.
//! - `node`, `github`: light fakes of the nodes and of GitHub.
//! - `baseline`: the same measures of Kubernetes, and of etcd alone.
//! - `usage`, `report`: the CPU and memory of processes, and the table of results.

mod baseline;
mod github;
mod measures;
mod node;
mod report;
mod rig;
mod usage;

use std::{io::Write, path::PathBuf, process::ExitCode, time::Duration};

use anyhow::Context;
use clap::{Parser, ValueEnum};
use tartfleet_service::{allow_many_connections, shutdown_signal};

use crate::report::Report;

/// Measure tartfleet's speed and scale. Run it with scripts/bench
#[derive(Parser)]
struct Cli {
    /// What to measure, separated by commas [default: all]
    #[arg(long, value_delimiter = ',')]
    only: Vec<Part>,
    /// A fiftieth of the nodes for a few seconds, to see that the benchmark works. No target is judged
    #[arg(long)]
    small: bool,
    #[arg(short, long, default_value = "table")]
    output: Output,
    /// The script that measures Kubernetes
    #[arg(long, hide = true)]
    kube_baseline: PathBuf,
    /// The folder of kube-apiserver, kube-scheduler and etcd
    #[arg(long, hide = true)]
    kube_bin: PathBuf,
}

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
enum Part {
    /// One job at a time and a burst, beside Kubernetes and etcd alone
    Speed,
    /// A large fleet at rest, at work, and through a restart
    Scale,
    /// The cost of a job as the fleet and the queue grow
    Growth,
    /// The node daemon with two VMs
    Tarter,
}

#[derive(Clone, Copy, ValueEnum)]
enum Output {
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
        Duration::from_secs(if self.small { 2 } else { seconds })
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
            Output::Table => report.table()?,
            Output::Json => serde_json::to_string_pretty(&report)?,
        };
        writeln!(std::io::stdout(), "{}", text.trim_end())?;
        report.verdict()
    })
}

async fn measure(cli: &Cli) -> anyhow::Result<Report> {
    let (size, mut report) = (Size { small: cli.small }, Report::new(!cli.small));
    for part in if cli.only.is_empty() { Part::value_variants() } else { &cli.only } {
        match part {
            Part::Speed => {
                let kube = baseline::kubernetes(&cli.kube_baseline, &cli.kube_bin, size).await?;
                measures::speed(size, &kube, &mut report).await?;
            }
            Part::Scale => measures::scale(size, &mut report).await?,
            Part::Growth => measures::growth(size, &mut report).await?,
            Part::Tarter => measures::tarter(size, &mut report).await?,
        }
    }
    Ok(report)
}
