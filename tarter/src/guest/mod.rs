//! The one connection to a guest. It is a `tart exec` of the scripts in `tarter/guest/`, whose
//! output becomes events.
//!
//! - `boot`: waits for a guest's first answer.
//! - `prepare`, `hand_over`: the requests that set a guest up, and that start its agent.
//! - `line`, `transcript`: parse the guest's output, mask its secrets, and keep its log.

mod boot;
mod hand_over;
pub mod line;
mod prepare;
mod transcript;

use std::{io, time::Duration};

use line::{Event, Offline};
use tartfleet_model::base::{Time, brief};
use tartfleet_model::runner::{GuestSettings, HandOver, HoldOrder, Softnet};
use tartfleet_service::clock::system_time;
use tartfleet_watch::Sign;
use tokio::{
    io::{AsyncRead, AsyncReadExt},
    time::{Instant, sleep, sleep_until, timeout},
};

use self::transcript::Transcript;
use crate::{
    agent::{Agent, Scripts},
    logs::Log,
    tart::{self, OurVm, Output, Process, Tart},
};

pub use boot::{BootError, Booting, Boots, CONNECT_INTERVAL};

const START: &str = include_str!("../../guest/start.sh");
const FOLLOW: &str = include_str!("../../guest/follow.pl");
const NETWORK: &str = include_str!("../../guest/network.sh");
const PREPARE: &str = include_str!("../../guest/prepare.sh");
const CLOCK: &str = include_str!("../../guest/clock.sh");

const NETWORK_INTERVAL: Duration = Duration::from_millis(250);
/// The most lines that are read in a second. `follow.pl` sends far fewer, so this only slows a
/// guest that floods us.
const LINES_PER_SECOND: u32 = 2000;

/// What comes before a guest's own words in an error.
pub const LAST_SAID: &str = "it last said: ";
/// How many of a session's warnings are kept.
pub const MOST_WARNINGS: usize = 10;

pub struct Session {
    process: Process,
    transcript: Transcript,
    /// How long the guest may take over one request.
    time_limit: Duration,
    last_words: Option<String>,
    lines_left: u32,
    next_allowance: Instant,
}

impl Session {
    /// Opens a session with a guest that has no runner yet. It starts nothing, so it is safe to
    /// repeat.
    pub fn start(
        tart: &Tart,
        vm: &impl OurVm,
        agent: Agent,
        linger: Duration,
    ) -> Result<Self, tart::Error> {
        let [linger, hold] = [linger, HoldOrder::LONGEST].map(|time| time.as_secs().to_string());
        let Scripts { version, install, .. } = agent.scripts();
        let arguments =
            [vm.as_str(), &linger, &hold, FOLLOW, version, install, NETWORK, PREPARE, CLOCK];
        tart.exec(vm, START, &arguments).map(|process| Self::new(tart, agent, process))
    }

    /// Replays the log of a runner that was started earlier, and goes on with it.
    pub fn follow(tart: &Tart, vm: &impl OurVm, agent: Agent) -> Result<Self, tart::Error> {
        Self::replay(tart, vm, agent, "follow")
    }

    /// Replays the log and then the end of the runner's diagnostics, and ends.
    pub fn collect(tart: &Tart, vm: &impl OurVm, agent: Agent) -> Result<Self, tart::Error> {
        Self::replay(tart, vm, agent, "collect")
    }

    /// Keeps the runner's lines in `log`, with their secrets masked.
    pub fn logging_to(mut self, log: &Log) -> Self {
        self.transcript.log = Some(log.clone());
        self
    }

    fn replay(tart: &Tart, vm: &impl OurVm, agent: Agent, mode: &str) -> Result<Self, tart::Error> {
        let mut process = tart.exec(vm, r#"exec perl -e "$@""#, &[FOLLOW, vm.as_str(), mode])?;
        process.close_input();
        Ok(Self::new(tart, agent, process))
    }

    fn new(tart: &Tart, agent: Agent, process: Process) -> Self {
        Self {
            process,
            transcript: Transcript::new(agent),
            time_limit: tart.guest_timeout(),
            last_words: None,
            lines_left: 0,
            next_allowance: Instant::now(),
        }
    }

    /// Waits until the guest asks for its JIT config.
    pub async fn ready(&mut self) -> Result<(), tart::Error> {
        while self.next().await? != Event::Ready {}
        Ok(())
    }

    /// Checks that a guest which was ready still answers.
    pub async fn ping(&mut self) -> Result<(), tart::Error> {
        self.request(b"ping\n".as_slice()).await?;
        self.ready().await
    }

    /// Turns off the services that the pool has not asked for, and gives a guest that cannot use the
    /// host's DNS server other ones. Returns what could not be done, which is also logged.
    pub async fn prepare(
        &mut self,
        settings: &GuestSettings,
        softnet: Option<&Softnet>,
    ) -> Result<Vec<String>, tart::Error> {
        self.warnings_of(&prepare::request(settings, softnet), Event::Prepared).await
    }

    /// Sets the guest's clock as a hand-over does, but to any time. Returns what went wrong.
    pub async fn set_clock(&mut self, time: Time) -> Result<Vec<String>, tart::Error> {
        self.warnings_of(&format!("{}ping\n", clock_request(time)), Event::Ready).await
    }

    async fn warnings_of(
        &mut self,
        request: &str,
        last: Event,
    ) -> Result<Vec<String>, tart::Error> {
        let mut warnings = Vec::new();
        self.ask(request.as_bytes(), |event| match event {
            Event::Warning(text) if warnings.len() < MOST_WARNINGS => {
                warnings.push(text);
                None
            }
            event => (event == last).then(|| std::mem::take(&mut warnings)),
        })
        .await
    }

    /// Waits until the guest has an address and a default route, and can resolve `name`. Meanwhile
    /// `lacking` is told what is missing. A guest can answer without any of these, as `tart exec`
    /// needs no network.
    pub async fn await_network(
        &mut self,
        name: Option<&str>,
        lacking: impl Fn(Offline),
    ) -> Result<(), tart::Error> {
        let (limit, mut lack) = (self.time_limit, None);
        let online = async {
            while let Err(offline) = self.ask_network(name).await? {
                lacking(*lack.insert(offline));
                sleep(NETWORK_INTERVAL).await;
            }
            Ok(())
        };
        let online = timeout(limit, online).await;
        online.unwrap_or_else(|_| Err(self.overdue(lack.map(|lack| lack.to_string()))))
    }

    pub async fn ask_network(
        &mut self,
        name: Option<&str>,
    ) -> Result<Result<(), Offline>, tart::Error> {
        let name = name.and_then(|name| name.split_whitespace().next()).unwrap_or_default();
        let state = |event| if let Event::Network(state) = event { Some(state) } else { None };
        self.ask(format!("network {name}\n").as_bytes(), state).await
    }

    /// Returns the version that the guest's runner program reports within `time_limit`.
    pub async fn ask_version(&mut self, time_limit: Duration) -> Result<String, tart::Error> {
        let answer = |event| if let Event::Version(answer) = event { Some(answer) } else { None };
        self.ask(format!("version {}\n", time_limit.as_secs().max(1)).as_bytes(), answer).await
    }

    /// Replaces the guest's runner program. The inner error means that this failed, and the guest
    /// still has its own.
    pub async fn install(
        &mut self,
        archive: impl AsyncRead + Unpin,
        bytes: u64,
    ) -> Result<Result<(), String>, tart::Error> {
        let result = |event| if let Event::Installed(result) = event { Some(result) } else { None };
        self.ask(format!("install {bytes}\n").as_bytes().chain(archive.take(bytes)), result).await
    }

    /// Makes a request, and waits for the event that `answer` takes.
    async fn ask<T>(
        &mut self,
        request: impl AsyncRead + Unpin,
        mut answer: impl FnMut(Event) -> Option<T>,
    ) -> Result<T, tart::Error> {
        let limit = self.time_limit;
        let answered = async {
            self.request(request).await?;
            loop {
                if let Some(answer) = answer(self.next().await?) {
                    return Ok(answer);
                }
            }
        };
        let answered = timeout(limit, answered).await;
        answered.unwrap_or_else(|_| Err(self.overdue(None)))
    }

    fn overdue(&mut self, why: Option<String>) -> tart::Error {
        let said = self.last_words.take().map(|words| format!("{LAST_SAID}{words}"));
        let why = why.or(said).unwrap_or_else(|| "it said nothing".into());
        tart::Error::Guest(format!(
            "the guest was not done within {}: {why}",
            brief(self.time_limit)
        ))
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

    /// Sets the guest's clock and starts the runner. The session then goes on as one made by
    /// [`Session::follow`].
    pub async fn hand_over(
        &mut self,
        given: &HandOver,
        settings: &GuestSettings,
        cache_files: Vec<(&'static str, String)>,
    ) -> io::Result<()> {
        let agent = self.transcript.agent;
        self.transcript.secrets = hand_over::secrets(agent, given);
        let requests =
            hand_over::requests(agent, given, settings, cache_files, &self.transcript.secrets);
        let requests = clock_request(system_time()) + &requests;
        let sent = self.process.send(requests.as_bytes()).await;
        self.process.close_input();
        sent
    }

    /// Waits for a smoke test that has been handed over. Returns its exit status and its last lines.
    pub async fn smoke_test_result(&mut self) -> Result<(u8, Vec<String>), tart::Error> {
        let mut lines = Vec::new();
        loop {
            match self.next().await? {
                Event::Tested(status) => return Ok((status, lines)),
                Event::Warning(line) => lines.push(line),
                _ => {}
            }
            lines.drain(..lines.len().saturating_sub(MOST_WARNINGS));
        }
    }

    /// Returns the next event. An error means that the session is over. Safe to cancel.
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
                Output::Line(line) => self.transcript.observe(&line),
                Output::Complaint(line) if line.is_empty() => None,
                Output::Complaint(line) => self.transcript.complaint(&line),
            };
            if let Some(Event::Warning(words) | Event::Sign(Sign::Said(words))) = &event {
                self.last_words = Some(words.clone());
            }
            if let Some(event) = event {
                return Ok(event);
            }
        }
    }
}

fn clock_request(time: Time) -> String {
    format!("clock {}\n", time.unix_millis() / 1000)
}

/// Gives up on a session's `work` after `limit`.
pub async fn within<T>(
    limit: Duration,
    work: impl Future<Output = Result<T, tart::Error>>,
) -> Result<T, tart::Error> {
    timeout(limit, work).await.map_err(|_| tart::Error::TimedOut { verb: "exec", limit })?
}
