//! A process on a machine of its own, and what can go wrong with the two.

use std::{fs, path::PathBuf};

use nix::sys::signal::Signal;
use tartfleet_service::Daemon;
use tokio::process::Command;

use crate::Cable;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Fault {
    Kill,
    Stop,
    Pause,
    Partition,
}

pub struct Process {
    pub name: String,
    pub cable: Cable,
    /// `None` while nothing is wrong.
    pub fault: Option<Fault>,
    command: Command,
    daemon: Daemon,
    log: PathBuf,
}

impl Process {
    /// Logs to `log`, whose stem is its name.
    pub fn start(mut command: Command, cable: Cable, log: PathBuf) -> Self {
        let name = log.file_stem().unwrap().display().to_string();
        let daemon = Daemon::spawn(&mut command, log.clone()).unwrap();
        Self { name, cable, fault: None, command, daemon, log }
    }

    pub fn suffer(&mut self, fault: Fault) {
        self.fault = Some(fault);
        match fault {
            Fault::Kill => self.daemon.signal(Signal::SIGKILL).unwrap(),
            Fault::Stop => self.daemon.signal(Signal::SIGTERM).unwrap(),
            Fault::Pause => self.daemon.signal(Signal::SIGSTOP).unwrap(),
            Fault::Partition => self.cable.cut(),
        }
    }

    pub async fn recover(&mut self) {
        match self.fault.take() {
            Some(Fault::Kill | Fault::Stop) => {
                self.daemon.wait().await.unwrap();
                let earlier = self.log.with_extension("earlier.log");
                fs::write(
                    &earlier,
                    fs::read_to_string(&earlier).unwrap_or_default() + &self.logs(),
                )
                .unwrap();
                self.daemon = Daemon::spawn(&mut self.command, self.log.clone()).unwrap();
            }
            Some(Fault::Pause) => self.daemon.signal(Signal::SIGCONT).unwrap(),
            Some(Fault::Partition) => self.cable.mend(),
            None => {}
        }
    }

    /// Since its last start.
    pub fn logs(&self) -> String {
        self.daemon.logs()
    }

    /// How often it has become the active copy of its service, since its last start.
    pub fn terms(&self) -> usize {
        self.logs().lines().filter(|line| begins_term(line)).count()
    }

    /// Whether it is well, and by its own account the active copy of its service.
    pub fn is_active(&self) -> bool {
        let ends_term =
            |line: &str| line.contains("not leading") || line.contains("lost the watch");
        let logs = self.logs();
        let last = logs.lines().rfind(|line| begins_term(line) || ends_term(line));
        self.fault.is_none() && last.is_some_and(begins_term)
    }
}

fn begins_term(line: &str) -> bool {
    line.contains(r#""message":"leading""#) || line.contains("this copy is the active one")
}
