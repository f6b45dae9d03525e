//! The life of a listener, in the real one's words and exit codes.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::Write;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Result, bail};
use jiff::Timestamp;
use semver::Version;

use super::jit::Identity;
use super::link::{Event, Link};
use super::protocol::{Assignment, FromRunner, Refusal, ToRunner};
use super::worker::Worker;
use crate::console::{complain, say};
use crate::github::Conclusion;
use crate::guest::Boot;
use crate::mac::FaultKind;

/// The real runner retries for ever. So does this one in a guest, where it ends with its VM.
const CONNECT_ATTEMPTS: u32 = 30;
const RETRY_PAUSE: Duration = Duration::from_secs(1);

#[derive(Debug, Clone, Copy)]
pub enum Exit {
    Done = 0,
    Fatal = 1,
    SessionConflict = 5,
    Outdated = 7,
}

pub struct Listener {
    identity: Identity,
    version: Version,
    environment: BTreeMap<String, String>,
    diagnostics: PathBuf,
    link: Link,
}

impl Listener {
    pub fn new(
        identity: Identity,
        version: Version,
        environment: BTreeMap<String, String>,
        root: PathBuf,
    ) -> Result<Self> {
        let diagnostics = root.join("_diag");
        fs::create_dir_all(&diagnostics)?;
        Ok(Self { identity, version, environment, diagnostics, link: Link::new()? })
    }

    pub fn run(mut self) -> Result<Exit> {
        writeln!(self.log("Runner")?, "[{} INFO Listener] Version: {}", now(), self.version)?;
        let boot = Boot::current();
        if boot.as_ref().is_some_and(|boot| boot.suffers(FaultKind::RunnerHangs)) {
            self.link.next(None);
            return Ok(exiting());
        }
        for attempt in 0..boot.map_or(CONNECT_ATTEMPTS, |_| u32::MAX) {
            // The stand-in GitHub has an address, but the real one has only a name.
            let resolves = crate::guest::can_resolve_here("github.com");
            if resolves
                && self.link.connect(self.identity.server).is_ok()
                && let Some(exit) = self.session()?
            {
                return Ok(exit);
            }
            if attempt == 0 {
                let why = match resolves {
                    true => "Connection refused",
                    false => "nodename nor servname provided, or not known",
                };
                complain!("{}: Runner connect error: {why}. Retrying until reconnected.", now());
            }
            if let Event::Signal = self.link.next(Some(RETRY_PAUSE)) {
                return Ok(exiting());
            }
        }
        bail!("the stand-in for GitHub has gone")
    }

    /// `None` if the connection broke.
    fn session(&self) -> Result<Option<Exit>> {
        let (id, secret) = (self.identity.id, self.identity.secret.clone());
        self.link.send(&FromRunner::Hello { id, secret, version: self.version.clone() });
        loop {
            match self.link.next(None) {
                Event::Message(ToRunner::Welcome) => self.announce(),
                Event::Message(ToRunner::Refused(refusal)) => {
                    return Ok(Some(self.refused(refusal)));
                }
                Event::Message(ToRunner::Run(job)) => return self.work(&job),
                Event::Message(ToRunner::Removed) => {
                    complain!(
                        "The runner no longer exists on the server. Cleaning up local configuration."
                    );
                    return Ok(Some(Exit::Done));
                }
                Event::Signal => return Ok(Some(exiting())),
                Event::Disconnected => return Ok(None),
                Event::Message(ToRunner::End(_) | ToRunner::Goodbye) | Event::Timeout => {}
            }
        }
    }

    fn announce(&self) {
        say!("\n√ Connected to GitHub\n\nCurrent runner version: '{}'", self.version);
        say!("{}: Listening for Jobs", now());
    }

    fn refused(&self, refusal: Refusal) -> Exit {
        match refusal {
            Refusal::Unregistered => {
                say!("\n√ Connected to GitHub\n");
                complain!(
                    "Failed to create a session. The runner registration has been deleted from \
                     the server, please re-configure."
                );
                Exit::Fatal
            }
            Refusal::Conflict => {
                complain!("A session for this runner already exists.");
                Exit::SessionConflict
            }
            Refusal::Outdated => {
                // It looks healthy first.
                self.announce();
                complain!(
                    "An error occurred: Runner version v{} is deprecated and cannot receive messages.",
                    self.version
                );
                let asked =
                    self.environment.get("ACTIONS_RUNNER_RETURN_VERSION_DEPRECATED_EXIT_CODE");
                let able = self.version >= Version::new(2, 333, 0);
                if able && asked.is_some_and(|asked| asked == "1") {
                    Exit::Outdated
                } else {
                    Exit::Fatal
                }
            }
        }
    }

    /// `None` if the connection broke.
    fn work(&self, job: &Assignment) -> Result<Option<Exit>> {
        // Printed first, so that a job which GitHub shows as running is in the guest's log.
        say!("{}: Running job: {}", now(), job.name);
        let name = job.repository.rsplit('/').next().unwrap_or_default();
        fs::create_dir_all(self.diagnostics.with_file_name("_work").join(name).join(name))?;
        let mut log = self.log("Worker")?;
        writeln!(log, "[{} INFO Worker] Job: {}", now(), job.name)?;

        let mut environment = self.environment.clone();
        let work = self.diagnostics.with_file_name("_work").canonicalize()?;
        let tool_cache = environment.entry("RUNNER_TOOL_CACHE".into());
        fs::create_dir_all(tool_cache.or_insert(work.join("_tool").display().to_string()))?;
        let variables = work.join("_temp/set_env");
        fs::create_dir_all(work.join("_temp"))?;
        File::create(&variables)?;
        environment.extend([
            ("GITHUB_ENV".into(), variables.display().to_string()),
            ("GITHUB_REPOSITORY".into(), job.repository.clone()),
            ("GITHUB_RUN_ID".into(), job.run_id.to_string()),
            ("RUNNER_NAME".into(), self.identity.name.clone()),
        ]);
        let mut worker = Worker::start(&self.diagnostics.with_file_name("bin"), &environment, log)?;
        self.link.send(&FromRunner::Started);
        let mut hook = |variable| environment.get(variable).is_none_or(|script| worker.run(script));

        let ready = hook("ACTIONS_RUNNER_HOOK_JOB_STARTED");
        let outcome = match ready.then(|| self.link.next(job.duration)) {
            None => Some(Conclusion::Failure),
            Some(Event::Disconnected) => return Ok(None),
            Some(Event::Signal) => None,
            Some(Event::Message(ToRunner::End(conclusion))) => Some(conclusion),
            Some(Event::Timeout | Event::Message(_)) => Some(job.conclusion),
        };
        let tidied = hook("ACTIONS_RUNNER_HOOK_JOB_COMPLETED");
        let outcome = outcome.map(|result| if tidied { result } else { Conclusion::Failure });

        self.link.send(&outcome.map_or(FromRunner::Interrupted, FromRunner::Finished));
        // Exiting before GitHub has the result could get the VM stopped under a running job.
        while !matches!(
            self.link.next(None),
            Event::Message(ToRunner::Goodbye) | Event::Disconnected
        ) {}
        drop(worker);
        let result = match outcome {
            Some(Conclusion::Success) => "Succeeded",
            Some(Conclusion::Failure) => "Failed",
            Some(Conclusion::Cancelled) | None => "Canceled",
        };
        say!("{}: Job {} completed with result: {result}", now(), job.name);
        Ok(Some(Exit::Done))
    }

    fn log(&self, process: &str) -> std::io::Result<File> {
        let name = format!("{process}_{}-utc.log", Timestamp::now().strftime("%Y%m%d-%H%M%S"));
        File::options().create(true).append(true).open(self.diagnostics.join(name))
    }
}

fn exiting() -> Exit {
    say!("Exiting...");
    Exit::Done
}

fn now() -> String {
    Timestamp::now().strftime("%Y-%m-%d %H:%M:%SZ").to_string()
}
