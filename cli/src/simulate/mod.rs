//! `simulate`: what a trace would have cost and waited, beside two simpler ways to run a fleet.
//!
//! - `results`: each policy's figures and verdicts.
//! - `page`, `chart`: the HTML report, and its SVG chart.

mod chart;
mod page;
mod results;

use std::{
    fs,
    path::{Path, PathBuf},
    thread::{self, ScopedJoinHandle},
};

use anyhow::{Context, anyhow};
use indicatif::{MultiProgress, ProgressBar, ProgressFinish, ProgressStyle};
use tartfleet_model::{base::Time, fleet::Fleet, job::Mapping};
use tartfleet_replay::{Error, Fixed, History, OfficeHours, Replay, Scenario, can_grow};

use self::results::{Kind, Policy, Results};
use crate::{
    fleet_file,
    output::{self, Format, Output, say},
    trace_file,
};

#[derive(clap::Args)]
pub struct Args {
    /// The jobs, as CSV from `tartfleet export` or `tartfleet import`
    #[arg(long, value_name = "FILE")]
    trace: PathBuf,
    /// The fleet.yaml. No secret is read.
    #[arg(long, short = 'f', value_name = "FILE")]
    config: PathBuf,
    /// Run the jobs that have a label in a pool, as in macos-15=macos-xcode-26. May be repeated.
    #[arg(long, value_name = "LABEL=POOL")]
    map: Vec<Mapping>,
    /// Write report.html, chart.svg, hosts.csv and jobs.csv there
    #[arg(long, value_name = "DIR")]
    out: Option<PathBuf>,
    /// Replay only the fleet as it is
    #[arg(long)]
    no_baselines: bool,
    #[command(flatten)]
    output: Output,
}

impl Args {
    pub fn run(self) -> anyhow::Result<()> {
        let (_, fleet) = fleet_file::read(&self.config)?;
        let trace = trace_file::read(&self.trace)?;
        let scenario = Scenario::new(&fleet, &trace, &self.map)?;
        let cannot_write = |folder: &Path| format!("cannot write in {}", folder.display());
        if let Some(folder) = &self.out {
            fs::create_dir_all(folder).with_context(|| cannot_write(folder))?;
        }

        // The baselines are other ways to rent.
        let results = replay_all(&scenario, !self.no_baselines && !fleet.node_groups.is_empty())?;
        if let Some(folder) = &self.out {
            self.write(&results, folder).with_context(|| cannot_write(folder))?;
        }
        if self.output.format == Format::Json {
            return output::json(&results.to_json());
        }
        say!("{}\n", results.scope())?;
        output::table(results::HEADINGS, results.policies().map(|policy| results.row(policy)))?;
        say!("\n{}", results.verdicts().join("\n"))?;
        self.out.iter().try_for_each(|path| say!("Report: {}", path.join("report.html").display()))
    }

    fn write(&self, results: &Results, folder: &Path) -> std::io::Result<()> {
        let name = self.trace.file_name().unwrap_or_default().to_string_lossy();
        let chart = chart::draw(results);
        results.own.history.write_csv(folder)?;
        fs::write(folder.join("report.html"), page::render(&name, results, &chart).0)?;
        fs::write(folder.join("chart.svg"), chart.0)
    }
}

fn replay_all(scenario: &Scenario, with_baselines: bool) -> anyhow::Result<Results<'_>> {
    let progress = Progress::new(scenario)?;
    let own = || {
        let fleet = &scenario.fleet;
        let history = run(Replay::new(scenario, fleet)?, scenario, progress.bar(Kind::Configured))?;
        Ok::<_, Error>(Policy::new(Kind::Configured, &renting_of(fleet), history, scenario))
    };
    let office_hours = || {
        let office = OfficeHours::of(scenario)?;
        let replay = Replay::with_head_start(scenario, &office.fleet)?;
        let history = run(replay, scenario, progress.bar(Kind::OfficeHours))?;
        Ok(Policy::new(Kind::OfficeHours, &office.to_string(), history, scenario))
    };
    let fixed = || {
        let show = progress.bar(Kind::Fixed);
        let found = Fixed::smallest(scenario, |hosts, now| show(now, format!("trying {hosts}")))?;
        Ok(found.map(|Fixed { hosts, history }| {
            Policy::new(Kind::Fixed, &format!("always {hosts}"), history, scenario)
        }))
    };
    thread::scope(|scope| {
        let office_hours = with_baselines.then(|| scope.spawn(office_hours));
        let fixed = with_baselines.then(|| scope.spawn(fixed));
        Ok(Results {
            scenario,
            own: own()?,
            office_hours: office_hours.map(join).transpose()?,
            fixed: fixed.map(join).transpose()?.flatten(),
        })
    })
}

fn renting_of(fleet: &Fleet) -> String {
    let groups = || fleet.node_groups.iter();
    match (groups().any(can_grow), fleet.scaling.predict) {
        (false, _) => {
            format!("always {}", groups().map(|group| u64::from(group.min_hosts)).sum::<u64>())
        }
        (true, true) => "predictive".into(),
        (true, false) => "reactive".into(),
    }
}

fn join<T>(thread: ScopedJoinHandle<Result<T, Error>>) -> anyhow::Result<T> {
    thread.join().map_err(|_| anyhow!("it crashed"))?.context("cannot replay a baseline")
}

fn run(
    mut replay: Replay,
    scenario: &Scenario,
    show: impl Fn(Time, String),
) -> Result<History, Error> {
    for now in scenario.whole.days() {
        replay.run_until(now)?;
        show(now, String::new());
    }
    replay.finish()
}

/// Progress bars, which are shown only on a terminal.
struct Progress<'a> {
    scenario: &'a Scenario,
    bars: MultiProgress,
    style: ProgressStyle,
}

impl<'a> Progress<'a> {
    fn new(scenario: &'a Scenario) -> anyhow::Result<Self> {
        let style = ProgressStyle::with_template("{prefix:14} {bar:30} {percent:>3}% {msg}")?;
        Ok(Self { scenario, bars: MultiProgress::new(), style })
    }

    fn bar(&self, kind: Kind) -> impl Fn(Time, String) {
        let whole = self.scenario.whole;
        let bar = ProgressBar::new(whole.length().as_secs()).with_style(self.style.clone());
        let bar = self.bars.add(bar.with_prefix(kind.name()).with_finish(ProgressFinish::AndClear));
        move |now, note| {
            bar.set_message(note);
            bar.set_position(now.since(whole.since).as_secs());
        }
    }
}
