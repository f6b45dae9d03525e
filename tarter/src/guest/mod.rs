//! The one connection to a guest: a `tart exec` of the scripts in `guest/`, heard as events.

mod hand_over;
pub mod line;
mod transcript;

use std::{io, time::Duration};

use line::{Event, Offline};
use tartfleet_model::{HandOver, HoldOrder, RunnerName};
use tokio::{
    io::{AsyncRead, AsyncReadExt},
    time::{Instant, sleep, sleep_until, timeout},
};

use transcript::Transcript;

use crate::{
    logs::Log,
    tart::{self, OurVm, Output, Process, Tart},
};

const START: &str = include_str!("../../guest/start.sh");
const SUPERVISE: &str = include_str!("../../guest/supervise.sh");
const FOLLOW: &str = include_str!("../../guest/follow.sh");
const VERSION: &str = include_str!("../../guest/version.sh");
const INSTALL: &str = include_str!("../../guest/install.sh");
const NETWORK: &str = include_str!("../../guest/network.sh");

/// Connections to a guest in quick succession can crash `tart run`.
const KNOCK_INTERVAL: Duration = Duration::from_secs(1);
/// While `tart run` has yet to take the VM, a try makes no connection and can soon be repeated.
const POWER_ON_INTERVAL: Duration = Duration::from_millis(100);
const NETWORK_INTERVAL: Duration = Duration::from_millis(250);
/// A runner prints a dozen lines in its life. A guest that floods us is read no faster than this.
const LINES_PER_SECOND: u32 = 2000;

pub struct Session {
    process: Process,
    transcript: Transcript,
    lines_left: u32,
    next_allowance: Instant,
}

impl Session {
    /// No runner starts until the hand-over, so this can be tried again and again.
    pub fn start(tart: &Tart, vm: &impl OurVm, linger: Duration) -> Result<Self, tart::Error> {
        let [linger, hold] = [linger, HoldOrder::LONGEST].map(|it| it.as_secs().to_string());
        let arguments = [vm.as_str(), &linger, &hold, SUPERVISE, FOLLOW, VERSION, INSTALL, NETWORK];
        tart.exec(vm, START, &arguments).map(Self::new)
    }

    /// Replays the log of a runner that was started earlier, and goes on with it.
    pub fn follow(tart: &Tart, vm: &RunnerName) -> Result<Self, tart::Error> {
        Self::replay(tart, vm, "follow")
    }

    /// Replays the log and then the end of the runner's diagnostics, and ends.
    pub fn collect(tart: &Tart, vm: &RunnerName) -> Result<Self, tart::Error> {
        Self::replay(tart, vm, "collect")
    }

    /// Has the runner's lines kept in `log`, without their secrets.
    pub fn logging_to(mut self, log: &Log) -> Self {
        self.transcript.log = Some(log.clone());
        self
    }

    fn replay(tart: &Tart, vm: &RunnerName, mode: &str) -> Result<Self, tart::Error> {
        let mut process = tart.exec(vm, FOLLOW, &[vm.as_str(), mode])?;
        process.close_input();
        Ok(Self::new(process))
    }

    fn new(process: Process) -> Self {
        Self {
            process,
            transcript: Transcript::new(),
            lines_left: 0,
            next_allowance: Instant::now(),
        }
    }

    /// Waits until the guest asks for its JIT config.
    pub async fn ready(&mut self) -> Result<(), tart::Error> {
        while self.next().await? != Event::Ready {}
        Ok(())
    }

    /// Has a guest that is ready say so again.
    pub async fn ping(&mut self) -> Result<(), tart::Error> {
        self.request(b"ping\n".as_slice()).await?;
        self.ready().await
    }

    /// Waits until the guest has an address and a default route, and tells `lacking` what is amiss
    /// meanwhile. That it answers proves neither, as `tart exec` needs no network.
    pub async fn await_network(&mut self, lacking: impl Fn(Offline)) -> Result<(), tart::Error> {
        while let Err(offline) = self.ask_network().await? {
            lacking(offline);
            sleep(NETWORK_INTERVAL).await;
        }
        Ok(())
    }

    async fn ask_network(&mut self) -> Result<Result<(), Offline>, tart::Error> {
        self.request(b"network\n".as_slice()).await?;
        loop {
            if let Event::Network(state) = self.next().await? {
                return Ok(state);
            }
        }
    }

    /// What the guest's runner program gives as its version within `patience`.
    pub async fn ask_version(&mut self, patience: Duration) -> Result<String, tart::Error> {
        self.request(format!("version {}\n", patience.as_secs().max(1)).as_bytes()).await?;
        loop {
            if let Event::Version(answer) = self.next().await? {
                return Ok(answer);
            }
        }
    }

    /// Replaces the guest's runner program. After the inner error, the guest still has its own.
    pub async fn install(
        &mut self,
        archive: impl AsyncRead + Unpin,
        bytes: u64,
    ) -> Result<Result<(), String>, tart::Error> {
        self.request(format!("install {bytes}\n").as_bytes().chain(archive.take(bytes))).await?;
        loop {
            if let Event::Installed(result) = self.next().await? {
                return Ok(result);
            }
        }
    }

    async fn request(&mut self, request: impl AsyncRead + Unpin) -> Result<(), tart::Error> {
        match self.process.send(request).await {
            // After a broken pipe, reading on gives the reason.
            Err(error) if error.kind() != io::ErrorKind::BrokenPipe => {
                Err(tart::Error::Failed { verb: "exec", complaint: error.to_string() })
            }
            _ => Ok(()),
        }
    }

    /// Starts the runner. The session then goes on as one made by [`Session::follow`].
    pub async fn hand_over(&mut self, given: &HandOver) -> io::Result<()> {
        self.transcript.secrets = hand_over::secrets(given);
        let requests = hand_over::requests(given, &self.transcript.secrets);
        let sent = self.process.send(requests.as_bytes()).await;
        self.process.close_input();
        sent
    }

    /// An error means that the session is over. Safe to cancel.
    pub async fn next(&mut self) -> Result<Event, tart::Error> {
        loop {
            if self.lines_left == 0 {
                sleep_until(self.next_allowance).await;
                self.lines_left = LINES_PER_SECOND;
                self.next_allowance = Instant::now() + Duration::from_secs(1);
            }
            let Some(output) = self.process.next().await else {
                self.process.finish().await?;
                let complaint = "the guest's script ended".into();
                return Err(tart::Error::Failed { verb: "exec", complaint });
            };
            self.lines_left -= 1;
            let event = match output {
                Output::Line(line) => self.transcript.hear(&line),
                Output::Complaint(line) => Some(self.transcript.complaint(&line)),
            };
            if let Some(event) = event {
                return Ok(event);
            }
        }
    }
}

/// How long to wait for the next try at a guest that is booting.
pub fn pause_after(error: &tart::Error) -> Duration {
    if error.is_not_running() { POWER_ON_INTERVAL } else { KNOCK_INTERVAL }
}

/// Gives up on a session's `work` after `limit`.
pub async fn within<T>(
    limit: Duration,
    work: impl Future<Output = Result<T, tart::Error>>,
) -> Result<T, tart::Error> {
    timeout(limit, work).await.map_err(|_| tart::Error::TimedOut { verb: "exec", limit })?
}
