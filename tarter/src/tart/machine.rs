//! A `tart run` process, which is the VM's power. It outlives this daemon.

use std::{fs, fs::File, io, path::Path};

use process_wrap::tokio::{ChildWrapper, CommandWrap, ProcessSession};
use tartfleet_model::printable;
use tokio::process::Command;

/// Dropping it leaves the VM running.
pub struct Machine(Box<dyn ChildWrapper>);

impl Machine {
    /// In a session of its own and with no pipe to us, nothing that ends this process reaches it.
    pub(super) fn spawn(mut command: Command, log: &Path) -> io::Result<Self> {
        let log = File::create(log)?;
        command.stdout(log.try_clone()?).stderr(log);
        Ok(Self(CommandWrap::from(command).wrap(ProcessSession).spawn()?.into_inner()))
    }

    /// Waits until the VM is off. The exit code says nothing: it is 0 for a crash too.
    pub async fn ended(&mut self) {
        self.0.wait().await.ok();
    }

    /// Does nothing if it has already ended.
    pub fn kill(&mut self) {
        self.0.start_kill().ok();
    }
}

/// The last line that `tart run` wrote to `log`, which says why the VM is off.
pub fn last_words(log: &Path) -> Option<String> {
    let log = fs::read(log).ok()?;
    let log = String::from_utf8_lossy(&log);
    log.lines().rfind(|line| !line.trim().is_empty()).map(|line| printable(line, 500))
}
