//! One of our services as a child process, for the demo and for tests.

use std::{fs, net::SocketAddr, path::PathBuf, process::ExitStatus, time::Duration};

use anyhow::{Context, bail};
use nix::{
    sys::signal::{Signal, kill},
    unistd::Pid,
};
use serde_json::Value;
use tokio::{
    process::{Child, Command},
    time::{sleep, timeout},
};

const TIME_LIMIT: Duration = Duration::from_secs(60);

/// Dropping it kills the process.
pub struct Daemon {
    child: Child,
    log: PathBuf,
}

impl Daemon {
    /// Starts `command` with its logs, as JSON, in a new file at `log`.
    pub fn spawn(command: &mut Command, log: PathBuf) -> anyhow::Result<Self> {
        let file = fs::File::create(&log)?;
        command.env("TARTFLEET_LOG_FORMAT", "json").env_remove("TARTFLEET_LOG");
        let child = command.stdout(file.try_clone()?).stderr(file).kill_on_drop(true).spawn();
        let program = command.as_std().get_program().display();
        Ok(Self { child: child.with_context(|| format!("cannot start {program}"))?, log })
    }

    /// Waits for the listener that `flag` asks for, whose port may have been given as 0.
    pub async fn address(&mut self, flag: &str) -> anyhow::Result<SocketAddr> {
        let wait = async {
            loop {
                if let Some(address) = Self::address_in(&self.logs(), flag) {
                    return Ok(address);
                }
                if let Some(status) = self.child.try_wait()? {
                    bail!("the service ended with {status}: {}", self.logs());
                }
                sleep(Duration::from_millis(10)).await;
            }
        };
        timeout(TIME_LIMIT, wait).await.with_context(|| format!("--{flag} never opened"))?
    }

    /// Where a service's `logs` say that the listener for `flag` has opened.
    pub fn address_in(logs: &str, flag: &str) -> Option<SocketAddr> {
        logs.lines().find_map(|line| {
            let fields = serde_json::from_str::<Value>(line).ok()?.get_mut("fields")?.take();
            (fields.get("flag")? == flag).then_some(fields.get("address")?.as_str()?.parse().ok()?)
        })
    }

    pub fn logs(&self) -> String {
        fs::read_to_string(&self.log).unwrap_or_default()
    }

    /// `None` once it has been waited for.
    pub fn id(&self) -> Option<u32> {
        self.child.id()
    }

    /// Does nothing if the process has ended.
    pub fn signal(&self, signal: Signal) -> nix::Result<()> {
        self.id().map_or(Ok(()), |id| kill(Pid::from_raw(id.cast_signed()), signal))
    }

    pub async fn wait(&mut self) -> anyhow::Result<ExitStatus> {
        Ok(timeout(TIME_LIMIT, self.child.wait()).await.context("the service does not end")??)
    }

    pub async fn stop(&mut self, signal: Signal) -> anyhow::Result<ExitStatus> {
        self.signal(signal)?;
        self.wait().await
    }
}
