//! `maintain`: takes nodes through the operator's own command, a few at a time.
//!
//! The controller keeps the run's state and decides whose turn it is. This process only runs the
//! command, so any other can resume the run.

use std::{
    collections::BTreeMap,
    ffi::OsString,
    io, mem,
    os::fd::AsFd,
    process::{Command, Stdio},
    time::Duration,
};

use anyhow::{Context, bail, ensure};
use aws_lc_rs::{digest, rand};
use tartfleet_model::base::{Invalid, NodeName, brief, parse_duration, printable};
use tartfleet_model::operations::{
    CommandEnd, MaintenanceLimits, MaintenanceProgress, MaintenanceStage as Stage, MaintenanceStep,
};
use tartfleet_proto::{Client, ControllerArgs, Error};
use tokio::{
    signal::unix::{SignalKind, signal},
    time::{Instant, sleep},
};

use super::{command::RunningCommand, selection::Selection};
use crate::{
    admin::Admin,
    output::{Format, Output, remark, say},
};

const POLL: Duration = Duration::from_millis(250);
/// Without `--timeout`, this limits the waits that need never end by themselves.
const USUAL_TIMEOUT: Duration = Duration::from_mins(30);
const RESUME: &str = "run the same command again to resume";

#[derive(clap::Args)]
pub struct Args {
    /// As `tartfleet get nodes` names them
    #[arg(value_name = "NODE")]
    nodes: Vec<NodeName>,
    #[command(flatten)]
    selection: Selection,
    /// How many of the nodes may be out of service at once, for any reason
    #[arg(long, value_name = "N", default_value = "1", value_parser = clap::value_parser!(u32).range(1..))]
    max_unavailable: u32,
    /// The limit for each step of each node [default: none for a drain or the command, 30m otherwise]
    #[arg(long, value_name = "TIME", value_parser = parse_duration)]
    timeout: Option<Duration>,
    /// How long a node may take to go down after the command has ended. Its checks wait for this, or for its restart
    #[arg(long, value_name = "TIME", default_value = "15s", value_parser = parse_settle)]
    settle: Duration,
    /// Also take the nodes that an unfinished run of this command has finished
    #[arg(long)]
    restart: bool,
    #[command(flatten)]
    output: Output,
    #[command(flatten)]
    controller: ControllerArgs,
    /// What to run here for each node. Its name replaces {} and is in TARTFLEET_NODE
    #[arg(last = true, required = true)]
    command: Vec<String>,
}

struct Run<'a> {
    args: &'a Args,
    step: MaintenanceStep,
    commands: BTreeMap<NodeName, RunningCommand>,
    /// What was last said of each node, and of the run as a whole.
    progress: Vec<MaintenanceProgress>,
    hindrance: String,
    /// When a node was last under way.
    last_busy: Instant,
}

impl Args {
    pub async fn run(self, admin: &Admin) -> anyhow::Result<()> {
        let client = admin.client(&self.controller)?;
        let step = self.first_step(self.selection.nodes(&self.nodes, &client).await?)?;
        let program = self.command.first().filter(|program| !program.contains("{}"));
        if let Some(program) = program {
            ensure!(
                is_program(program),
                "cannot run {program:?}, as there is no such program here"
            );
        }
        let mut interrupts = signal(SignalKind::interrupt())?;
        let mut terminations = signal(SignalKind::terminate())?;
        let mut hang_ups = signal(SignalKind::hangup())?;
        let finished = client.begin_maintenance(&step.run, &step.nodes, self.restart).await?;
        if !finished.is_empty() {
            let (done, all) = (finished.len(), step.nodes.len());
            remark!(
                "Resuming: {done} of {all} nodes are done already. --restart takes them again."
            );
        }
        let mut run = Run {
            args: &self,
            step,
            commands: BTreeMap::new(),
            progress: Vec::new(),
            hindrance: String::new(),
            last_busy: Instant::now(),
        };
        loop {
            tokio::select! {
                biased;
                _ = interrupts.recv() => run.interrupt()?,
                _ = terminations.recv() => run.interrupt()?,
                // A closed terminal may send several, and must cut no command short.
                _ = hang_ups.recv() => run.step.is_interrupted = true,
                is_over = run.advance(&client) => if is_over? {
                    return run.conclude();
                },
            }
        }
    }

    fn first_step(&self, nodes: Vec<NodeName>) -> anyhow::Result<MaintenanceStep> {
        let hash = digest::digest(&digest::SHA256, self.command.join("\0").as_bytes());
        let mut random = [0; 8];
        rand::fill(&mut random).ok().context("cannot get a random number")?;
        Ok(MaintenanceStep {
            run: hex::encode(hash).parse()?,
            process: u64::from_le_bytes(random),
            nodes,
            limits: MaintenanceLimits {
                max_unavailable: self.max_unavailable,
                drain: self.timeout,
                check: self.timeout.unwrap_or(USUAL_TIMEOUT),
                settle: self.settle,
            },
            ended: Vec::new(),
            is_winding_down: false,
            is_interrupted: false,
        })
    }

    fn spawn(&self, node: &NodeName) -> io::Result<RunningCommand> {
        let mut words = self.command.iter().map(|word| word.replace("{}", node.as_str()));
        let mut command = Command::new(words.next().unwrap_or_default());
        command.args(words).env("TARTFLEET_NODE", node.as_str());
        // Several commands cannot share the input, and none may spoil the JSON.
        command.stdin(Stdio::null());
        if self.output.format == Format::Json {
            command.stdout(io::stderr().as_fd().try_clone_to_owned()?);
        }
        RunningCommand::spawn(&mut command)
    }
}

/// Unlike other durations, this one may be zero.
fn parse_settle(text: &str) -> Result<Duration, Invalid> {
    if matches!(text, "0" | "0s") { Ok(Duration::ZERO) } else { parse_duration(text) }
}

/// A mistyped program is caught before any node is drained for it.
fn is_program(name: &str) -> bool {
    let path = std::env::var_os("PATH").unwrap_or_else(|| OsString::from("/usr/bin:/bin"));
    match name.contains('/') {
        true => std::path::Path::new(name).is_file(),
        false => std::env::split_paths(&path).any(|folder| folder.join(name).is_file()),
    }
}

impl Run<'_> {
    fn interrupt(&mut self) -> anyhow::Result<()> {
        if !mem::replace(&mut self.step.is_interrupted, true) {
            remark!(
                "Starting no more nodes, and waiting for running commands. Ctrl-C again kills them."
            );
            return Ok(());
        }
        ensure!(!self.commands.is_empty(), "interrupted; {RESUME}");
        // The next step tells the controller, so that it does not go on showing them as running.
        let killed = mem::take(&mut self.commands).into_keys();
        let failure = Some("its command was killed on an interrupt".to_owned());
        self.step.ended.extend(killed.map(|node| CommandEnd { node, failure: failure.clone() }));
        Ok(())
    }

    /// Takes one step, and returns whether the run is over. Safe to cancel.
    async fn advance(&mut self, client: &Client) -> anyhow::Result<bool> {
        self.collect_ends();
        match client.advance_maintenance(&self.step).await {
            Ok(progress) => {
                self.step.ended.clear();
                self.show(progress);
                self.start_commands();
                if self.is_over()? {
                    return Ok(true);
                }
            }
            // A run outlasts a failover.
            Err(error @ Error::Unreachable(_)) => {
                self.last_busy = Instant::now();
                self.hindered_by("Waiting for a controller.".into());
                if self.step.is_interrupted && self.commands.is_empty() {
                    bail!("interrupted while {error}; {RESUME}");
                }
            }
            // A command that is cut short could leave a Mac half updated.
            Err(error) if !self.commands.is_empty() => {
                self.hindered_by(format!("Waiting for the running commands, as {error}"));
            }
            Err(error) => return Err(error.into()),
        }
        sleep(POLL).await;
        Ok(false)
    }

    fn collect_ends(&mut self) {
        self.commands.retain(|node, command| {
            let end = match (command.poll(), self.args.timeout) {
                (Some(end), _) => end,
                (None, Some(limit)) if command.elapsed() > limit => {
                    Err(format!("was killed after {}", brief(limit)))
                }
                (None, _) => return true,
            };
            let failure = end.err().map(|how| format!("its command {how}"));
            self.step.ended.push(CommandEnd { node: node.clone(), failure });
            false
        });
    }

    fn start_commands(&mut self) {
        for MaintenanceProgress { node, stage, is_yours, .. } in &self.progress {
            if *stage != Stage::Running || !is_yours || self.commands.contains_key(node) {
                continue;
            }
            let started = match self.step.is_interrupted {
                true => Err(io::ErrorKind::Interrupted.into()),
                false => self.args.spawn(node),
            };
            match started {
                Ok(command) => drop(self.commands.insert(node.clone(), command)),
                Err(error) => {
                    let failure = Some(format!("its command did not start: {error}"));
                    self.step.ended.push(CommandEnd { node: node.clone(), failure });
                }
            }
        }
    }

    fn show(&mut self, progress: Vec<MaintenanceProgress>) {
        let before = mem::replace(&mut self.progress, progress);
        let (done, all) = (self.count(Stage::Done), self.progress.len());
        for (place, now) in self.progress.iter().enumerate() {
            let is_news = match before.get(place) {
                Some(last) if matches!(now.stage, Stage::Waiting | Stage::Done) => {
                    last.stage != now.stage
                }
                Some(last) => last != now,
                None => !matches!(now.stage, Stage::Waiting | Stage::Done),
            };
            let stage = match now.stage {
                _ if !is_news => continue,
                Stage::Waiting => {
                    remark!("[{done}/{all}] {}: called off", now.node);
                    continue;
                }
                Stage::Running => "running the command".into(),
                stage => stage.to_string(),
            };
            let comma = if now.detail.is_empty() { "" } else { ", " };
            remark!("[{done}/{all}] {}: {stage}{comma}{}", now.node, printable(&now.detail, 500));
        }
    }

    fn is_over(&mut self) -> anyhow::Result<bool> {
        self.step.is_winding_down |= self.count(Stage::Failed) > 0;
        let has_own = |wanted: fn(Stage) -> bool| {
            self.progress.iter().any(|node| node.is_yours && wanted(node.stage))
        };
        if !self.commands.is_empty() || !self.step.ended.is_empty() {
            self.last_busy = Instant::now();
            return Ok(false);
        }
        if self.step.is_interrupted {
            // The controller finishes the checks by itself.
            return Ok(!has_own(|stage| matches!(stage, Stage::Draining | Stage::Running)));
        }
        if self.step.is_winding_down {
            return Ok(!has_own(Stage::is_under_way));
        }
        if self.progress.iter().any(|node| node.stage.is_under_way()) {
            self.last_busy = Instant::now();
            self.hindrance.clear();
            return Ok(false);
        }
        let Some(next) = self.progress.iter().find(|node| node.stage == Stage::Waiting) else {
            return Ok(true);
        };
        let limit = self.args.max_unavailable;
        let why = format!("--max-unavailable is {limit}, and these are out: {}", next.detail);
        ensure!(
            self.last_busy.elapsed() <= self.step.limits.check,
            "no node could start for {}, as {why}; bring them back, leave them out or raise the limit, and {RESUME}",
            brief(self.step.limits.check)
        );
        self.hindered_by(format!("Waiting, as {why}."));
        Ok(false)
    }

    fn hindered_by(&mut self, hindrance: String) {
        if self.hindrance != hindrance {
            remark!("{hindrance}");
            self.hindrance = hindrance;
        }
    }

    fn count(&self, stage: Stage) -> usize {
        self.progress.iter().filter(|node| node.stage == stage).count()
    }

    fn conclude(&self) -> anyhow::Result<()> {
        let (done, all) = (self.count(Stage::Done), self.progress.len());
        self.args.output.show(&self.progress, || say!("{done} of {all} nodes are done."))?;
        let failed = self.progress.iter().filter(|node| node.stage == Stage::Failed);
        let failed = failed.map(|node| format!("{} failed, as {}", node.node, node.detail));
        let failed = printable(&Vec::from_iter(failed).join("; "), 2000);
        ensure!(failed.is_empty(), "{failed}; {RESUME}");
        ensure!(done + self.count(Stage::Skipped) == all, "interrupted; {RESUME}");
        Ok(())
    }
}
