//! `Runner.Worker`: the listener's child, which is there for as long as the job and runs its hooks.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{BufRead, BufReader, Write};
use std::path::Path;
use std::process::{Child, Command, Stdio};

use anyhow::Result;
use nix::sys::signal::{SigSet, SigmaskHow};

/// Runs each script that it is given the path of, and answers with its status. As with the real
/// one, a script that is under way goes on if the listener dies.
const SCRIPT: &str = r#"while read -r script; do bash -e "$script" </dev/null >&2; echo $?; done"#;

pub struct Worker(Child);

impl Worker {
    /// It stays in the listener's process group, and `ps` shows it with the real one's arguments.
    pub fn start(bin: &Path, environment: &BTreeMap<String, String>, log: File) -> Result<Self> {
        let mut shell = Command::new("/bin/sh");
        shell.args(["-c", SCRIPT]).arg(bin.join("Runner.Worker")).args(["spawnclient", "0", "1"]);
        shell.env_clear().envs(environment);
        shell.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(log);
        // A child would inherit the mask that diverts the listener's signals.
        let diverted = SigSet::empty().thread_swap_mask(SigmaskHow::SIG_SETMASK)?;
        let child = shell.spawn();
        diverted.thread_set_mask()?;
        Ok(Self(child?))
    }

    /// Whether the script succeeded.
    pub fn run(&mut self, script: &str) -> bool {
        let Child { stdin: Some(input), stdout: Some(output), .. } = &mut self.0 else {
            return false;
        };
        let mut status = String::new();
        let ran = writeln!(input, "{script}")
            .and_then(|()| BufReader::new(output).read_line(&mut status));
        ran.is_ok() && status.trim() == "0"
    }
}

impl Drop for Worker {
    fn drop(&mut self) {
        let _ = self.0.kill().and_then(|()| self.0.wait());
    }
}
