//! Runs jobs on the real services while it kills, pauses and partitions them and etcd's members.
//! Meanwhile Macs fall sick, jobs turn on their guests, and failed jobs' VMs are held.
#![allow(clippy::unwrap_used, clippy::indexing_slicing)]

mod jobs;
mod sickness;

use std::{collections::BTreeMap, process::ExitCode, time::Duration};

use clap::Parser;
use fastrand::Rng;
use sickness::Sickness;
use tartfleet_model::view::EventKind;
use tartfleet_sim::{
    github::{JobState, Settings},
    mac::Event,
};
use tartfleet_tests::{Fault, Layout, Part, Process, Replicated, Verdict, eventually};
use tokio::time::{Instant, sleep, timeout};

const TICK: Duration = Duration::from_millis(250);
/// Longer than the slowest way in which anything is tidied up.
const PATIENCE: Duration = Duration::from_mins(11);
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
    /// Have one of the three pools hear of its jobs by webhook
    #[arg(long)]
    webhooks: bool,
}

struct Chaos {
    fleet: Replicated,
    random: Rng,
    began: Instant,
    /// Who is suffering, and until when.
    victims: Vec<(Part, usize, Instant)>,
    sick: Vec<(Sickness, Instant)>,
    faults: usize,
}

impl Chaos {
    async fn strike(&mut self, part: Part) {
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

    fn sicken(&mut self, only_quick: bool) {
        let mac = self.random.usize(..self.fleet.macs.len());
        let sickness = Sickness::begin(&self.fleet.macs[mac], only_quick, &mut self.random);
        let lasting = Duration::from_secs(self.random.u64(3..if only_quick { 8 } else { 60 }));
        let at = self.began.elapsed().as_secs();
        println!("{at:4} s  {:?} on node-{mac} for {lasting:.1?}", sickness.kind);
        self.sick.push((sickness, Instant::now() + lasting));
        self.faults += 1;
    }

    /// It is refused if no controller leads, or if there are too many holds.
    fn hold(&mut self) {
        let (admin, length) = (self.fleet.admin(), Duration::from_secs(self.random.u64(2..10)));
        let repository = jobs::FAILING_REPOSITORY.parse().ok();
        tokio::spawn(async move { timeout(length, admin.hold(None, repository, length)).await });
    }

    async fn heal(&mut self) {
        self.sick.extract_if(.., |entry| entry.1 <= Instant::now()).for_each(|entry| entry.0.end());
        for (part, copy, _) in self.victims.extract_if(.., |victim| victim.2 <= Instant::now()) {
            self.fleet.copies(part)[copy].recover().await;
        }
    }

    /// Keeps every slot wanted, under faults, until the last job is queued.
    async fn run(&mut self, jobs: usize) {
        let (mut next_fault, mut last_queued) = (Instant::now() + 4 * TICK, Instant::now());
        let (mut queued, mut strikes, mut specs) = (0, 0, self.random.fork());
        loop {
            let done = self.fleet.github.records().count(JobState::Completed);
            while queued < jobs.min(done + 3 * self.fleet.macs.len()) {
                self.fleet.github.queue(jobs::job(queued, &mut specs));
                (queued, last_queued) = (queued + 1, Instant::now());
            }
            let goes_on = queued < jobs && last_queued.elapsed() < PATIENCE;
            if !goes_on && self.victims.is_empty() && self.sick.is_empty() {
                return;
            }
            if goes_on && next_fault <= Instant::now() {
                match strikes % 3 {
                    0 => self.hold(),
                    1 => self.sicken(queued <= jobs::QUICK_JOBS),
                    _ => {}
                }
                // Parts take turns, so that even a short run strikes each.
                self.strike(PARTS[strikes % PARTS.len()]).await;
                strikes += 1;
                next_fault = Instant::now() + Duration::from_millis(self.random.u64(2000..8000));
            }
            self.heal().await;
            sleep(TICK).await;
        }
    }

    /// Lets the last jobs end on the defaults, and then takes away every reason for a VM to stay.
    async fn wind_down(&self, webhooks: bool) {
        let (github, pools) = (&self.fleet.github, jobs::pools(webhooks, true));
        let all_done = github.wait_until(PATIENCE, |records| {
            records.count(JobState::Completed) == records.jobs.len()
        });
        all_done.await.ok();
        eventually("the pools are changed", async || self.fleet.apply_pools(&pools).await.is_ok())
            .await;
    }

    /// Shows that the faults had their effect.
    async fn summarise(&self) {
        let (admin, mut ends) = (self.fleet.admin(), BTreeMap::<_, usize>::new());
        for view in admin.runners(true).await.unwrap_or_default() {
            let Some(outcome) = view.runner.outcome else { continue };
            *ends.entry(outcome.to_string().chars().take(110).collect::<String>()).or_default() +=
                1;
        }
        ends.iter().for_each(|(outcome, count)| println!("{count:5}  {outcome}"));
        let events = admin.events().await.unwrap_or_default();
        let [held, quarantined] = [EventKind::Held, EventKind::Quarantined]
            .map(|kind| events.iter().filter(|event| event.kind == kind).count());
        println!("VMs held: {held}. Nodes quarantined: {quarantined}.");

        let entries = self.fleet.macs.iter().flat_map(|mac| mac.record().unwrap().entries);
        let deleted: BTreeMap<_, _> = entries
            .filter_map(|entry| {
                if let Event::Deleted { name } = entry.event {
                    Some((name, entry.at))
                } else {
                    None
                }
            })
            .collect();
        let jobs = self.fleet.github.records().jobs.into_iter().filter(|job| job.times_run > 0);
        let stays = jobs.filter_map(|job| {
            let stay = deleted.get(job.runner_name.as_ref()?)?.duration_since(job.ended_at?);
            Some((stay.as_secs(), job.spec.repository))
        });
        if let Some((seconds, repository)) = stays.max() {
            println!("The longest that a VM outlasted its job was {seconds} s, for {repository}.");
        }
    }
}

#[tokio::main]
async fn main() -> ExitCode {
    let Args { jobs, nodes, seed, webhooks } = Args::parse();
    let seed = seed.unwrap_or_else(|| fastrand::u64(..1_000_000));
    println!("{jobs} jobs on {nodes} simulated nodes, with seed {seed}");
    let (second, defaults) = (Duration::from_secs(1), Layout::default());
    let layout = Layout {
        nodes: nodes.into(),
        max_hosts: 1,
        pools: jobs::pools(webhooks, false),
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
    fleet.github.change_faults(|faults| faults.lost_runner_timeout = 3 * second);
    let (victims, sick) = Default::default();
    let mut chaos = Chaos { fleet, random, began: Instant::now(), victims, sick, faults: 0 };
    chaos.run(jobs).await;
    chaos.wind_down(webhooks).await;

    let mut verdict = chaos.fleet.verdict(PATIENCE).await;
    chaos.summarise().await;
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
