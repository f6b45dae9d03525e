//! Lines, tables and JSON on standard output; remarks and progress on standard error.

use std::{
    io::{self, Write},
    os::fd::AsFd,
    time::Duration,
};

use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};
use serde::Serialize;
use tabwriter::TabWriter;
use tartfleet_model::base::printable;
use tartfleet_model::view::{PoolView, Problem};
use tokio::{io::Interest, net::unix::pipe::Sender};

const MAX_CELL_CHARS: usize = 400;

/// Like `println!`, but a closed pipe is an error to return, not a panic.
macro_rules! say {
    ($($text:tt)*) => {
        std::io::Write::write_fmt(&mut std::io::stdout(), format_args!("{}\n", format_args!($($text)*)))
            .map_err(anyhow::Error::from)
    };
}
pub(crate) use say;

/// Like `eprintln!`, but it ignores a closed pipe.
macro_rules! remark {
    ($($text:tt)*) => {{
        std::io::Write::write_fmt(&mut std::io::stderr(), format_args!("{}\n", format_args!($($text)*))).ok();
    }};
}
pub(crate) use remark;

/// Returns when the reader of standard output has closed it. A command that may write nothing for
/// hours would not notice otherwise.
pub async fn reader_has_gone() {
    // The unchecked constructor leaves the descriptor in blocking mode. It fails for a plain file,
    // which has no reader to lose.
    let stdout =
        io::stdout().as_fd().try_clone_to_owned().and_then(Sender::from_owned_fd_unchecked);
    if let Ok(stdout) = stdout {
        while let Ok(ready) = stdout.ready(Interest::WRITABLE).await {
            if ready.is_write_closed() {
                return;
            }
            // Clear the readiness, so that the next wait lasts until something changes.
            stdout.try_io(|| Err::<(), _>(io::ErrorKind::WouldBlock.into())).ok();
        }
    }
    std::future::pending().await
}

/// Shows on a terminal what is going on and for how long, until `work` is done.
pub async fn with_spinner<T>(doing: &'static str, work: impl Future<Output = T>) -> T {
    let style = ProgressStyle::with_template("{spinner} {msg} ({elapsed})");
    let spinner = ProgressBar::new_spinner()
        .with_style(style.unwrap_or_else(|_| ProgressStyle::default_spinner()))
        .with_message(doing)
        .with_finish(ProgressFinish::AndClear);
    spinner.enable_steady_tick(Duration::from_millis(100));
    work.await
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub enum Format {
    Text,
    /// Text, with more columns for `get nodes`
    Wide,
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
            Format::Text | Format::Wide => text(),
        }
    }

    /// Prints a line in text mode only.
    pub fn tell(self, line: &str) -> anyhow::Result<()> {
        if self.format != Format::Json { say!("{line}") } else { Ok(()) }
    }
}

pub fn json(value: &impl Serialize) -> anyhow::Result<()> {
    say!("{}", serde_json::to_string_pretty(value)?)
}

pub fn table<const N: usize>(
    headings: [&str; N],
    rows: impl IntoIterator<Item = [String; N]>,
) -> anyhow::Result<()> {
    let mut stdout = io::BufWriter::new(io::stdout().lock());
    for line in lay_out(std::iter::once(headings.map(String::from)).chain(rows))? {
        writeln!(stdout, "{line}")?;
    }
    Ok(stdout.flush()?)
}

/// A line for each row, in columns.
pub fn lay_out<const N: usize>(
    rows: impl IntoIterator<Item = [String; N]>,
) -> anyhow::Result<Vec<String>> {
    let mut table = TabWriter::new(Vec::new());
    for row in rows {
        writeln!(table, "{}", row.map(|cell| printable(&cell, MAX_CELL_CHARS)).join("\t"))?;
    }
    Ok(String::from_utf8(table.into_inner()?)?.lines().map(|line| line.trim_end().into()).collect())
}

pub fn problems(problems: &[Problem]) -> anyhow::Result<()> {
    for Problem { what, cure } in problems {
        say!("  - {}", printable(what, 1000))?;
        cure.iter().try_for_each(|cure| say!("    Cure: {}", printable(cure, 1000)))?;
    }
    Ok(())
}

/// Formats a pool's booted warm VMs and its target, as in `2/3`.
pub fn warm(pool: &PoolView) -> String {
    format!("{}/{}", pool.warm, pool.warm_target.map_or("auto".into(), |target| target.to_string()))
}

/// A pool's reserve, what is amiss in it, and why its jobs wait.
pub fn note(pool: &PoolView) -> String {
    let troubles =
        [(pool.stuck, "stuck"), (pool.unservable, "unservable"), (pool.stranded, "stranded")];
    let troubles = troubles
        .iter()
        .filter(|(count, _)| *count > 0)
        .map(|(count, trouble)| format!("{count} {trouble}"));
    let reserve =
        (pool.reserve > 0).then(|| format!("{} of {} reserved", pool.reserved, pool.reserve));
    Vec::from_iter(reserve.into_iter().chain(troubles).chain(pool.waiting.clone())).join("; ")
}

/// A cell for a value that may be absent.
pub fn or_dash(value: Option<impl ToString>) -> String {
    value.map_or_else(|| "-".into(), |value| value.to_string())
}
