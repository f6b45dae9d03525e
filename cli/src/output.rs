//! Writing to standard output: lines, tables and JSON.

use std::io::{self, Write};

use serde::Serialize;
use tabwriter::TabWriter;
use tartfleet_model::{PoolView, Problem, printable};

const MAX_CELL_CHARS: usize = 400;

/// Like `println!`, but a closed pipe is an error to return, not a panic.
macro_rules! say {
    ($($text:tt)*) => {
        std::io::Write::write_fmt(&mut std::io::stdout(), format_args!("{}\n", format_args!($($text)*)))
            .map_err(anyhow::Error::from)
    };
}
pub(crate) use say;

#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub enum Format {
    Text,
    Json,
}

#[derive(Clone, Copy, Debug, clap::Args)]
pub struct Output {
    /// How to print the result
    #[arg(short = 'o', long = "output", value_name = "FORMAT", default_value = "text")]
    pub format: Format,
}

impl Output {
    /// Prints `value` if JSON is asked for, and otherwise leaves it to `text`.
    pub fn show(
        self,
        value: &impl Serialize,
        text: impl FnOnce() -> anyhow::Result<()>,
    ) -> anyhow::Result<()> {
        match self.format {
            Format::Json => json(value),
            Format::Text => text(),
        }
    }
}

pub fn json(value: &impl Serialize) -> anyhow::Result<()> {
    say!("{}", serde_json::to_string_pretty(value)?)
}

pub fn table<const N: usize>(
    headings: [&str; N],
    rows: impl IntoIterator<Item = [String; N]>,
) -> anyhow::Result<()> {
    let mut table = TabWriter::new(Vec::new());
    for row in std::iter::once(headings.map(String::from)).chain(rows) {
        writeln!(table, "{}", row.map(|cell| printable(&cell, MAX_CELL_CHARS)).join("\t"))?;
    }
    let mut stdout = io::BufWriter::new(io::stdout().lock());
    for line in String::from_utf8(table.into_inner()?)?.lines() {
        writeln!(stdout, "{}", line.trim_end())?;
    }
    Ok(stdout.flush()?)
}

pub fn problems(problems: &[Problem]) -> anyhow::Result<()> {
    for Problem { what, cure } in problems {
        say!("  - {}", printable(what, 1000))?;
        cure.iter().try_for_each(|cure| say!("    Cure: {}", printable(cure, 1000)))?;
    }
    Ok(())
}

/// A pool's booted warm VMs, over its target.
pub fn warm(pool: &PoolView) -> String {
    format!("{}/{}", pool.warm, pool.warm_target.map_or("auto".into(), |target| target.to_string()))
}

/// A cell for a value that may be absent.
pub fn or_dash(value: Option<impl ToString>) -> String {
    value.map_or_else(|| "-".into(), |value| value.to_string())
}
