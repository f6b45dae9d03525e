//! One of the two guests, with a shell that stays open so that the steps need few connections.

use std::time::Duration;

use anyhow::{Context, bail, ensure};
use tokio::time::{Instant, sleep_until};

use crate::{
    agent::Agent,
    guest::{CONNECT_INTERVAL, Session, within},
    tart::{self, Output, Process, Tart, TestVm},
};

/// Runs each line that it is given. If `verify` is killed, the guest shuts itself down and so
/// frees its slot.
const SHELL: &str = r#"PATH=$PATH:/sbin
sudo -n shutdown -h +10 >/dev/null 2>&1
root='sudo -n'; $root true 2>/dev/null || root=
while read -r line; do (eval "$line") </dev/null 2>&1; printf '\ntartfleet done %s\n' $?; done"#;
/// No one command should take nearly this long.
const TIME_LIMIT: Duration = Duration::from_secs(40);
const MOST_LINES: usize = 200;

pub struct Guest<'a> {
    pub tart: &'a Tart,
    pub vm: &'a TestVm,
    shell: Option<Process>,
    next_connection: Instant,
}

impl<'a> Guest<'a> {
    pub fn new(tart: &'a Tart, vm: &'a TestVm) -> Self {
        Self { tart, vm, shell: None, next_connection: Instant::now() + CONNECT_INTERVAL }
    }

    /// Gives up on `work` if the guest takes too long.
    pub async fn in_time<T>(
        &self,
        work: impl Future<Output = Result<T, tart::Error>>,
    ) -> Result<T, tart::Error> {
        within(self.tart.command_timeout().min(TIME_LIMIT), work).await
    }

    /// Waits until it is safe to connect again.
    pub async fn pace(&mut self) {
        sleep_until(self.next_connection).await;
        self.next_connection = Instant::now() + CONNECT_INTERVAL;
    }

    /// A session like a job's, in which the guest waits for a JIT config.
    pub async fn session(&mut self) -> Result<Session, tart::Error> {
        self.pace().await;
        let mut session =
            Session::start(self.tart, self.vm, Agent::default(), Duration::from_mins(10))?;
        self.in_time(session.ready()).await?;
        Ok(session)
    }

    /// Runs a script in a connection of its own, and returns the lines of its standard output.
    pub async fn exec(
        &mut self,
        script: &str,
        args: &[&str],
        input: &[u8],
    ) -> Result<Vec<String>, tart::Error> {
        self.pace().await;
        let mut process = self.tart.exec(self.vm, script, args)?;
        self.in_time(async {
            // If the script does not read it all, its status or output shows that.
            process.send(input).await.ok();
            process.close_input();
            let mut lines = Vec::new();
            while let Some(output) = process.next().await {
                if let Output::Line(line) = output {
                    lines.push(line);
                }
            }
            process.finish().await.map(|()| lines)
        })
        .await
    }

    /// Runs one line of shell, in which `$root` is `sudo` if the guest allows that. Returns what
    /// it printed, and fails if it does.
    pub async fn run(&mut self, command: &str) -> anyhow::Result<String> {
        let (succeeded, output) = self.try_run(command).await?;
        ensure!(succeeded, "`{command}` failed in the guest: {output}");
        Ok(output)
    }

    /// Like [`Self::run`], but returns whether the command succeeded instead of failing.
    pub async fn try_run(&mut self, command: &str) -> anyhow::Result<(bool, String)> {
        // After an error the shell is dropped, so that its late output is not taken for the next
        // command's.
        let mut shell = match self.shell.take() {
            Some(shell) => shell,
            None => {
                self.pace().await;
                self.tart.exec(self.vm, SHELL, &[])?
            }
        };
        let answer = async {
            shell.send(format!("{command}\n").as_bytes()).await.context("the guest has gone")?;
            let mut lines = Vec::new();
            while let Some(Output::Line(line) | Output::Complaint(line)) = shell.next().await {
                match line.strip_prefix("tartfleet done ") {
                    Some(status) => return Ok((status == "0", lines.join("\n").trim().to_owned())),
                    None if lines.len() < MOST_LINES => lines.push(line),
                    None => {}
                }
            }
            bail!("the connection to the guest ended: {}", lines.join(" "))
        };
        let answer = self.in_time(async { Ok(answer.await) }).await??;
        self.shell = Some(shell);
        Ok(answer)
    }
}
