//! `apply` and `diff`.

use std::{
    fs::File,
    io::{self, BufRead, BufReader, IsTerminal, Write},
    path::{Path, PathBuf},
    process::ExitCode,
};

use anyhow::{Context, anyhow, ensure};
use clap::builder::NonEmptyStringValueParser;
use serde_json::{Value, json};
use similar::TextDiff;
use tartfleet_model::{base::printable, fleet::Fleet};
use tartfleet_proto::{Applied, Client, ControllerArgs, Error, pb::FleetSection};
use tonic::Code;

use crate::{
    admin::Admin,
    fleet_file::{self, difference, summary},
    output::{Format, Output, remark, say},
};

#[derive(clap::Args)]
pub struct ApplyArgs {
    /// The fleet.yaml, or - for standard input
    #[arg(short, long)]
    file: PathBuf,
    /// Show the difference, and change nothing
    #[arg(long)]
    dry_run: bool,
    /// Do not ask before removing a pool or a node group. Only a terminal is ever asked
    #[arg(short, long)]
    yes: bool,
    /// Change nothing unless the applied fleet has this version, which `get fleet` and `diff` show
    #[arg(long, value_name = "VERSION", value_parser = NonEmptyStringValueParser::new())]
    if_version: Option<String>,
    #[command(flatten)]
    output: Output,
    #[command(flatten)]
    controller: ControllerArgs,
}

#[derive(clap::Args)]
pub struct DiffArgs {
    /// The fleet.yaml, or - for standard input
    #[arg(short, long)]
    file: PathBuf,
    #[command(flatten)]
    output: Output,
    #[command(flatten)]
    controller: ControllerArgs,
}

impl ApplyArgs {
    pub async fn run(self, admin: &Admin) -> anyhow::Result<()> {
        let (yaml, _) = fleet_file::read(&self.file)?;
        let client = &admin.client(&self.controller)?;
        let may_ask = !self.yes && !self.dry_run && self.has_terminal();
        let (mut version, mut is_shown) = (self.if_version.clone(), false);
        if may_ask || version.is_some() {
            let preview = self.call(client, &yaml, true, version.as_deref()).await?;
            ensure!(
                version.is_none() || !preview.version.is_empty(),
                "the controller is too old to check --if-version; upgrade it"
            );
            if may_ask && !preview.removals.is_empty() {
                self.confirm(&preview)?;
                is_shown = true;
            }
            // If someone else applies meanwhile, this file could remove what nobody was asked about.
            version = version.or(Some(preview.version));
        }
        let applied = self.call(client, &yaml, self.dry_run, version.as_deref()).await?;
        if !is_shown {
            warn(&applied);
        }
        self.output.show(&outcome(&applied, self.dry_run), || {
            let shown = if is_shown { String::new() } else { report(&applied) };
            match (differs(&applied), self.dry_run) {
                (false, _) => say!("No changes."),
                (true, true) => say!("{shown}Not applied, as this is a dry run."),
                (true, false) => say!("{shown}Applied."),
            }
        })
    }

    async fn call(
        &self,
        client: &Client,
        yaml: &str,
        dry_run: bool,
        version: Option<&str>,
    ) -> anyhow::Result<Applied> {
        client.apply_if(yaml, dry_run, version).await.map_err(|error| explain(&self.file, error))
    }

    /// A file that comes through a pipe takes up standard input, and a person may still be there.
    fn has_terminal(&self) -> bool {
        io::stdin().is_terminal() || (self.file == *"-" && io::stderr().is_terminal())
    }

    /// Shows the changes, and fails unless the person agrees to the removals.
    fn confirm(&self, preview: &Applied) -> anyhow::Result<()> {
        let own_terminal = || File::options().read(true).write(true).open("/dev/tty");
        let mut screen: Box<dyn Write> = match own_terminal() {
            Ok(terminal) if !io::stderr().is_terminal() => Box::new(terminal),
            _ => Box::new(io::stderr()),
        };
        warn(preview);
        let is_on_stdout = self.output.format != Format::Json;
        if is_on_stdout {
            // A closed pipe would otherwise count as a success.
            say!("{}", report(preview).trim_end()).map_err(|error| anyhow!("{error}"))?;
        }
        if !is_on_stdout || !io::stdout().is_terminal() {
            write!(screen, "{}", summary(&preview.changes))?;
        }
        write!(screen, "Remove {}? [y/N] ", preview.removals.join(", "))?;
        let mut answer = String::new();
        if io::stdin().is_terminal() {
            io::stdin().read_line(&mut answer)?;
        } else {
            let terminal = own_terminal().context("cannot ask on the terminal; give --yes")?;
            BufReader::new(terminal).read_line(&mut answer)?;
        }
        ensure!(["y", "yes"].contains(&&*answer.trim().to_lowercase()), "nothing was applied");
        Ok(())
    }
}

impl DiffArgs {
    /// Sets `exit` as `kubectl diff` does: 0 for no difference, 1 for one, and 2 for an error.
    pub async fn run(self, admin: &Admin, exit: &mut Option<ExitCode>) -> anyhow::Result<()> {
        *exit = Some(ExitCode::from(2));
        let (yaml, _) = fleet_file::read_with(&self.file, Fleet::parse_with_hidden)?;
        let preview = admin.client(&self.controller)?.diff(&yaml).await;
        let preview = preview.map_err(|error| explain(&self.file, error))?;
        warn(&preview);
        let shown = self.output.show(&outcome(&preview, true), || {
            if !preview.differs {
                // Standard output stays empty, for scripts that test it.
                remark!("No changes. The applied fleet has version {}.", preview.version);
                return Ok(());
            }
            say!("{}", report(&preview).trim_end())?;
            if let Some(what) = &preview.admins_change {
                say!("Applying this needs an admin, as it changes {what}.")?;
            }
            say!("The applied fleet has version {}.", preview.version)
        });
        let is_closed_pipe = |error: &anyhow::Error| {
            error.downcast_ref().map(io::Error::kind) == Some(io::ErrorKind::BrokenPipe)
        };
        if shown.as_ref().err().is_none_or(is_closed_pipe) {
            *exit = Some(ExitCode::from(u8::from(preview.differs)));
        }
        shown
    }
}

fn explain(file: &Path, error: Error) -> anyhow::Error {
    match error {
        Error::Refused { code: Code::InvalidArgument, message } => {
            anyhow!("{}: {message}", file.display())
        }
        Error::Refused { code: Code::Unimplemented, .. } => {
            anyhow!("the controller is too old for `diff`; upgrade it, or use `apply --dry-run`")
        }
        other => other.into(),
    }
}

fn warn(applied: &Applied) {
    applied.warnings.iter().for_each(|warning| remark!("warning: {warning}"));
}

/// An older controller gives only the two texts.
fn differs(applied: &Applied) -> bool {
    applied.differs || applied.before != applied.after
}

fn outcome(applied: &Applied, dry_run: bool) -> Value {
    let Applied { warnings, changes, version, removals, admins_change, .. } = applied;
    json!({
        "dry_run": dry_run, "differs": differs(applied), "difference": hunks(applied),
        "changes": changes, "removals": removals, "needs_admin": admins_change,
        "warnings": warnings, "version": version,
    })
}

/// The summary, and then the lines that change.
fn report(applied: &Applied) -> String {
    let lines = hunks(applied);
    let lines = lines.lines().map(|line| printable(line, usize::MAX) + "\n");
    format!("{}\n{}", summary(&applied.changes), String::from_iter(lines))
}

/// A unified diff in which each hunk is headed by the name of its pool or block.
fn hunks(applied: &Applied) -> String {
    if applied.sections.is_empty() {
        return difference(&applied.before, &applied.after);
    }
    let mut text = String::new();
    for FleetSection { title, before, after } in &applied.sections {
        let diff = TextDiff::from_lines(before, after);
        for hunk in diff.unified_diff().iter_hunks() {
            text += &format!("@@ {title} @@\n");
            text.extend(hunk.iter_changes().map(|line| format!("{}{line}", line.tag())));
        }
    }
    text
}
