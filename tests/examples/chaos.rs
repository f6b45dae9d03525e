//! Runs jobs on the real services while it kills, pauses and partitions them and etcd's members.
#![allow(clippy::unwrap_used, clippy::indexing_slicing)]

use std::{process::ExitCode, time::Duration};

use clap::Parser;
use fastrand::Rng;
use tartfleet_sim::github::{JobState, Settings};
use tartfleet_tests::{Fault, Layout, Part, Process, Replicated, Source, Verdict};
use tokio::time::{Instant, sleep};

const TICK: Duration = Duration::from_millis(250);
/// Longer than the slowest way in which anything is tidied up.
const PATIENCE: Duration = Duration::from_mins(6);
const PARTS: [Part; 5] = [Part::Controller, Part::Etcd, Part::Scheduler, Part::Node, Part::Scaler];
const FAULTS: [Fault; 4] = [Fault::Kill, Fault::Pause, Fault::Partition, Fault::Stop];

#[derive(Parser)]
#[command(name = "scripts/chaos")]
struct Args {
    #[arg(long, default_value_t = 1000)]
    jobs: usize,
    #[arg(long, default_value_t = 20, value_parser = clap::value_parser!(u8).range(1..))]
    nodes: u8,
    /// Chooses the faults. Timing is the machine's, so a run does not repeat exactly
    #[arg(long)]
    seed: Option<u64>,
}

struct Chaos {
    fleet: Replicated,
    random: Rng,
    began: Instant,
    /// Who is suffering, and until when.
    victims: Vec<(Part, usize, Instant)>,
    faults: usize,
}

impl Chaos {
    /// Parts take turns, so that even a short run strikes each.
    async fn strike(&mut self) {
        let part = PARTS[self.faults % PARTS.len()];
        let fault = FAULTS[self.random.usize(..FAULTS.len())];
        // Some are over before a lease or a ping runs out, and some are not.
        let lasting = Duration::from_millis(self.random.u64(500..14_000));
        let copies = self.fleet.copies(part);
        let any = self.random.usize(..copies.len());
        let copy = copies.iter().position(Process::is_active).unwrap_or(any);
        self.faults += 1;
        copies[copy].recover().await;
        let (at, name) = (self.began.elapsed().as_secs(), &copies[copy].name);
        println!("{at:4} s  {fault:?} {name} for {lasting:.1?}");
        self.fleet.strike(part, copy, fault);
        self.victims.push((part, copy, Instant::now() + lasting));
    }

    async fn heal(&mut self) {
        for (part, copy, _) in self.victims.extract_if(.., |victim| victim.2 <= Instant::now()) {
            self.fleet.copies(part)[copy].recover().await;
        }
    }

    /// Keeps every slot wanted, under faults, until the last job is queued.
    async fn run(&mut self, jobs: usize) {
        let (mut next_fault, mut last_queued) = (Instant::now() + 4 * TICK, Instant::now());
        let (mut queued, mut lengths) = (0, self.random.fork());
        while (queued < jobs && last_queued.elapsed() < PATIENCE) || !self.victims.is_empty() {
            let done = self.fleet.github.records().count(JobState::Completed);
            while queued < jobs.min(done + 3 * self.fleet.macs.len()) {
                let source = [Source::Webhooks, Source::GITHUB_COM][queued % 2];
                let lasting = Duration::from_millis(lengths.u64(..3000));
                self.fleet.github.queue(Replicated::job(source).lasting(lasting));
                (queued, last_queued) = (queued + 1, Instant::now());
            }
            let goes_on = queued < jobs && last_queued.elapsed() < PATIENCE;
            if goes_on && next_fault <= Instant::now() {
                self.strike().await;
                next_fault = Instant::now() + Duration::from_millis(self.random.u64(2000..8000));
            }
            self.heal().await;
            sleep(TICK).await;
        }
    }
}

#[tokio::main]
async fn main() -> ExitCode {
    let Args { jobs, nodes, seed } = Args::parse();
    let seed = seed.unwrap_or_else(|| fastrand::u64(..1_000_000));
    println!("{jobs} jobs on {nodes} simulated nodes, with seed {seed}");
    let (second, defaults) = (Duration::from_secs(1), Layout::default());
    let layout = Layout {
        nodes: nodes.into(),
        max_hosts: 1,
        github: Settings {
            seed,
            long_poll: 2 * second,
            session_timeout: 10 * second,
            ..defaults.github
        },
        controller_flags: &["--sweep-interval=5s", "--etcd-compact-interval=5s"],
        ..defaults
    };
    let (fleet, random) = (Replicated::start(layout).await, Rng::with_seed(seed));
    let mut chaos = Chaos { fleet, random, began: Instant::now(), victims: Vec::new(), faults: 0 };
    chaos.run(jobs).await;

    let mut verdict = chaos.fleet.verdict(PATIENCE).await;
    let records = chaos.fleet.github.records();
    verdict.jobs_lost += jobs - records.jobs.len();
    let (done, took) = (records.count(JobState::Completed), chaos.began.elapsed());
    println!("{done} jobs ended in {took:.0?}, under {} faults\n{verdict:#?}", chaos.faults);
    if verdict == Verdict::default() {
        return ExitCode::SUCCESS;
    }
    chaos.fleet.folder.disable_cleanup(true);
    println!("The logs are in {}", chaos.fleet.folder.path().display());
    ExitCode::FAILURE
}
