//! The Actions runner's listener: it connects, runs one job, and exits.
//!
//! A guest's `run.sh` starts it, and maps its exit codes as the real script does.
//!
//! `listener` and `worker` are its two processes. `link` and `protocol` connect it to the stand-in
//! GitHub, `jit` is its config, and `archive` packs it as GitHub does.

pub mod archive;
pub mod jit;
mod link;
mod listener;
pub mod protocol;
mod worker;

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::{Context, Result};
use semver::Version;

use self::jit::Identity;
use self::listener::{Exit, Listener};
use crate::console::{complain, say};

const JIT_VARIABLE: &str = "ACTIONS_RUNNER_INPUT_JITCONFIG";

#[derive(Debug, clap::Args)]
pub struct Args {
    /// The runner's folder
    #[arg(long, default_value = ".")]
    root: PathBuf,
    /// The runner release to act as
    #[arg(long, default_value = "2.336.0")]
    release: Version,
    /// The listener's own arguments: `run [--jitconfig BLOB]`, or `--version`
    #[arg(last = true)]
    argv: Vec<String>,
}

impl Args {
    pub(crate) fn run(self) -> ExitCode {
        if self.argv.iter().any(|word| word == "--version") {
            say!("{}", self.release);
            return ExitCode::SUCCESS;
        }
        let exit = self.listen().unwrap_or_else(|error| {
            complain!("An error occurred: {error:#}");
            Exit::Fatal
        });
        ExitCode::from(exit as u8)
    }

    fn listen(self) -> Result<Exit> {
        let mut environment = environment(&self.root);
        let variable = environment.remove(JIT_VARIABLE);
        let flag = self.argv.into_iter().skip_while(|word| word != "--jitconfig").nth(1);
        let encoded = flag.or(variable).context("Not configured")?;
        let identity = Identity::unpack(&encoded, &self.root)?;
        Listener::new(identity, self.release, environment, self.root)?.run()
    }
}

/// This process's variables, and over them those of the runner's `.env` file.
fn environment(root: &Path) -> BTreeMap<String, String> {
    let inherited = std::env::vars_os()
        .filter_map(|(key, value)| Some((key.into_string().ok()?, value.into_string().ok()?)));
    let file = fs::read_to_string(root.join(".env")).unwrap_or_default();
    let listed = file.lines().filter_map(|line| line.split_once('='));
    inherited.chain(listed.map(|(key, value)| (key.to_owned(), value.to_owned()))).collect()
}
