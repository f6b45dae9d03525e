//! `check`, and reading a `fleet.yaml` for any command.

use std::{
    fs::File,
    io::{self, Read},
    path::{Path, PathBuf},
};

use anyhow::Context;
use similar::TextDiff;
use tartfleet_model::fleet::{ConfigError, Fleet, MAX_FILE_BYTES};

use crate::output::{Output, remark, say};

#[derive(clap::Args)]
pub struct CheckArgs {
    /// The fleet.yaml, or - for standard input
    #[arg(short, long)]
    file: PathBuf,
    #[command(flatten)]
    output: Output,
}

/// Returns a `fleet.yaml` as text and as a fleet.
pub fn read(path: &Path) -> anyhow::Result<(String, Fleet)> {
    read_with(path, Fleet::parse)
}

pub fn read_with(
    path: &Path,
    parse: fn(&str) -> Result<Fleet, ConfigError>,
) -> anyhow::Result<(String, Fleet)> {
    let read = || {
        let file: Box<dyn Read> =
            if path == "-" { Box::new(io::stdin()) } else { Box::new(File::open(path)?) };
        // Read a little past the limit, so that the parser sees that the file is too long.
        io::read_to_string(file.take(MAX_FILE_BYTES as u64 + 4))
    };
    let yaml = read().with_context(|| format!("cannot read {}", path.display()))?;
    let fleet = parse(&yaml).with_context(|| path.display().to_string())?;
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

/// Formats a list of changes. It is empty if there are none.
pub fn summary(changes: &[String]) -> String {
    let lines = changes.iter().map(|change| format!("  {change}\n"));
    changes.first().map(|_| String::from("Changes:\n")).into_iter().chain(lines).collect()
}

/// Returns a unified diff, which is empty if the texts are equal.
pub fn difference(before: &str, after: &str) -> String {
    TextDiff::from_lines(before, after).unified_diff().to_string()
}
