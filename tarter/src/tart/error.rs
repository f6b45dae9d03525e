//! How a `tart` command fails. Its exit codes are ambiguous, so failures are told by their text.

use std::{io, path::PathBuf, process::ExitStatus, time::Duration};

use tartfleet_model::base::{brief, printable};

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("cannot run {}: {cause}", program.display())]
    CannotRun { program: PathBuf, cause: io::Error },
    #[error("`tart {verb}` took longer than {}", brief(*limit))]
    TimedOut { verb: &'static str, limit: Duration },
    #[error("`tart {verb}` made no progress for {}", brief(*limit))]
    Stalled { verb: &'static str, limit: Duration },
    #[error("`tart {verb}` failed: {complaint}")]
    Failed { verb: &'static str, complaint: String },
    #[error("{0}")]
    Guest(String),
    #[error("the output of `tart {verb}` cannot be read: {cause}")]
    Unreadable { verb: &'static str, cause: serde_json::Error },
}

impl Error {
    /// Turns the way that a command ended into its result.
    pub(super) fn check(verb: &'static str, status: ExitStatus, stderr: &str) -> Result<(), Self> {
        if status.success() {
            return Ok(());
        }
        let harmless = |line: &str| line.starts_with("Failed to perform garbage collection");
        let lines: Vec<_> = stderr.lines().filter(|line| !harmless(line)).collect();
        let complaint = match lines.join(" ").trim() {
            "" => status.to_string(),
            words => printable(words, 1000),
        };
        Err(Self::Failed { verb, complaint })
    }

    pub(super) fn says(&self, words: &str) -> bool {
        matches!(self, Self::Failed { complaint, .. } if complaint.contains(words))
    }

    /// The VM is off, or `tart run` has yet to take it.
    pub fn is_not_running(&self) -> bool {
        self.says("is not running")
    }
}
