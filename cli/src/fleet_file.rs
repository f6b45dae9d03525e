//! `check` and `apply`, and reading a `fleet.yaml` for any command.

use std::{
    fs::File,
    io::{self, Read},
    path::{Path, PathBuf},
};

use anyhow::{Context, anyhow};
use serde_json::json;
use similar::TextDiff;
use tartfleet_model::fleet::{Fleet, MAX_FILE_BYTES};
use tartfleet_proto::{Applied, ControllerArgs, Error};

use crate::{
    admin::Admin,
    output::{Output, remark, say},
};

#[derive(clap::Args)]
pub struct CheckArgs {
    /// The fleet.yaml, or - for standard input
    #[arg(short, long)]
    file: PathBuf,
    #[command(flatten)]
    output: Output,
}

#[derive(clap::Args)]
pub struct ApplyArgs {
    /// The fleet.yaml, or - for standard input
    #[arg(short, long)]
    file: PathBuf,
    /// Show the difference, and change nothing
    #[arg(long)]
    dry_run: bool,
    #[command(flatten)]
    output: Output,
    #[command(flatten)]
    controller: ControllerArgs,
}

/// Returns a `fleet.yaml` as text and as a fleet.
pub fn read(path: &Path) -> anyhow::Result<(String, Fleet)> {
    let read = || {
        let file: Box<dyn Read> =
            if path == "-" { Box::new(io::stdin()) } else { Box::new(File::open(path)?) };
        // Read a little past the limit, so that the parser sees that the file is too long.
        io::read_to_string(file.take(MAX_FILE_BYTES as u64 + 4))
    };
    let yaml = read().with_context(|| format!("cannot read {}", path.display()))?;
    let fleet = Fleet::parse(&yaml).with_context(|| path.display().to_string())?;
    Ok((yaml, fleet))
}

/// Where the secret files of a `fleet.yaml` are, when no controller says otherwise.
pub fn folder_of(path: &Path) -> std::io::Result<PathBuf> {
    Ok(std::path::absolute(path)?.with_file_name(""))
}

impl CheckArgs {
    pub fn run(self) -> anyhow::Result<()> {
        let (_, fleet) = read(&self.file)?;
        fleet.warnings().iter().for_each(|warning| remark!("warning: {warning}"));
        self.output.show(&fleet, || say!("{}", fleet.to_yaml()?.trim_end()))
    }
}

impl ApplyArgs {
    pub async fn run(self, admin: &Admin) -> anyhow::Result<()> {
        let (yaml, _) = read(&self.file)?;
        let applied = admin.client(&self.controller)?.apply(&yaml, self.dry_run).await;
        let applied = applied.map_err(|error| match error {
            Error::Refused { code: tonic::Code::InvalidArgument, message } => {
                anyhow!("{}: {message}", self.file.display())
            }
            other => other.into(),
        })?;
        applied.warnings.iter().for_each(|warning| remark!("warning: {warning}"));
        let lines = difference(&applied.before, &applied.after);
        let Applied { warnings, changes, .. } = &applied;
        let outcome = json!({
            "dry_run": self.dry_run, "difference": lines, "changes": changes, "warnings": warnings,
        });
        self.output.show(&outcome, || match (lines.is_empty(), self.dry_run) {
            (true, _) => say!("No changes."),
            (false, true) => say!("{lines}{}Not applied, as this is a dry run.", summary(changes)),
            (false, false) => say!("{lines}{}Applied.", summary(changes)),
        })
    }
}

/// Formats a list of changes. It is empty if there are none.
pub fn summary(changes: &[String]) -> String {
    let lines = changes.iter().map(|change| format!("  {change}\n"));
    changes.first().map(|_| String::from("Changes:\n")).into_iter().chain(lines).collect()
}

/// Returns a unified diff, which is empty if the texts are equal.
pub fn difference(before: &str, after: &str) -> String {
    TextDiff::from_lines(before, after).unified_diff().to_string()
}
