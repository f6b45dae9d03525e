//! How one stand-in starts another, whichever binary carries them.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result};

/// A program, and the arguments that lead to its [`StandIn`](crate::StandIn) subcommands.
#[derive(Debug, Clone)]
pub struct Launcher {
    program: PathBuf,
    leading: Vec<String>,
}

impl Launcher {
    /// A program whose own subcommands are the stand-ins, such as `tartfleet-sim`.
    pub fn new(program: impl Into<PathBuf>) -> Self {
        Self { program: program.into(), leading: Vec::new() }
    }

    /// The running program.
    pub fn current() -> Result<Self> {
        Ok(Self::new(std::env::current_exe().context("cannot find the running program")?))
    }

    /// Adds an argument to go before the stand-in's name.
    #[must_use]
    pub fn arg(mut self, argument: impl Into<String>) -> Self {
        self.leading.push(argument.into());
        self
    }

    /// The launcher as words for a shell in any working folder.
    pub(crate) fn shell_words(&self) -> Result<String> {
        let program = self.program.canonicalize();
        let program = program.with_context(|| format!("cannot find {}", self.program.display()))?;
        let words: Vec<_> =
            std::iter::once(quote(program)).chain(self.leading.iter().map(quote)).collect();
        Ok(words.join(" "))
    }
}

/// Makes a path or argument one literal word for a shell.
pub(crate) fn quote(word: impl AsRef<Path>) -> String {
    format!("'{}'", word.as_ref().to_string_lossy().replace('\'', r"'\''"))
}
