//! When a VM that may have a job is stopped, and why: a pure function of what was heard, and when.

use std::time::Duration;

use semver::Version;
use tartfleet_model::{Outcome, Reason, Time};

use crate::guest::line::{Event, OUTDATED, runner_version};

/// A broken session is reopened within this, so a shorter silence says nothing about the guest.
const PASSING_SILENCE: Duration = Duration::from_secs(10);
/// All that `tart run` says when a guest shuts down. After a crash it goes on to give the error.
const SHUT_DOWN: &str = "guest has stopped the virtual machine";
/// What `run.sh` exits with when GitHub refuses its version, from release 2.333.0.
const OUTDATED_STATUS: u8 = 7;

#[derive(Clone, Copy)]
pub struct Limits {
    pub job: Duration,
    pub retire_grace: Duration,
}

#[derive(Debug, PartialEq, Eq)]
pub enum Verdict {
    Stop(Outcome),
    /// Only news can change this.
    Wait,
    WaitUntil(Time),
}

#[derive(Clone, Copy)]
enum Contact {
    HeardSince(Time),
    SilentSince(Time),
}

#[derive(Clone, Copy)]
enum End {
    NeverStarted,
    Exited(Option<u8>),
}

pub struct Watch {
    limits: Limits,
    handed_over: Time,
    job_started: Option<Time>,
    retired: Option<Time>,
    contact: Contact,
    /// When the latest pulse came.
    pulse: Option<Time>,
    listened: bool,
    removed: bool,
    /// The first fatal line, which has the cause. Later ones only say that it is exiting.
    fatal: Option<String>,
    last_line: Option<String>,
    /// The runner program's, once it has given it.
    version: Option<Version>,
    end: Option<End>,
}

impl Watch {
    pub fn new(limits: Limits, handed_over: Time, job_started: Option<Time>, now: Time) -> Self {
        Self {
            limits,
            handed_over,
            job_started,
            retired: None,
            contact: Contact::SilentSince(now),
            pulse: None,
            listened: false,
            removed: false,
            fatal: None,
            last_line: None,
            version: None,
            end: None,
        }
    }

    pub fn is_heard(&self) -> bool {
        matches!(self.contact, Contact::HeardSince(_))
    }

    pub fn has_listened(&self) -> bool {
        self.listened
    }

    pub fn job_started(&self) -> Option<Time> {
        self.job_started
    }

    /// Every session replays the log, so hearing a thing again changes nothing.
    pub fn hear(&mut self, event: Event, now: Time) {
        if let Event::Said(line) | Event::Fatal(line) = &event {
            self.version = runner_version(line).or(self.version.take());
        }
        match event {
            Event::Following { .. } => self.contact = Contact::HeardSince(now),
            Event::Pulse => self.pulse = Some(now),
            Event::Listening => self.listened = true,
            Event::JobStarted => self.job_started = self.job_started.or(Some(now)),
            Event::Removed => self.removed = true,
            Event::Fatal(line) => self.fatal = self.fatal.take().or(Some(line)),
            Event::Said(line) => self.last_line = Some(line),
            Event::Exited(status) => self.end = Some(End::Exited(status)),
            Event::Absent if self.job_started.is_none() => self.end = Some(End::NeverStarted),
            // With a job, it means that the job has tidied our files away.
            Event::Absent => {}
            Event::Ready | Event::Version(_) | Event::Installed(_) => {}
        }
    }

    pub fn lose_contact(&mut self, now: Time) {
        if self.is_heard() {
            self.contact = Contact::SilentSince(now);
        }
    }

    pub fn retire(&mut self, now: Time) {
        self.retired.get_or_insert(now);
    }

    pub fn verdict(&self, now: Time) -> Verdict {
        if let Some(end) = self.end {
            return Verdict::Stop(self.outcome_of(end));
        }
        match self.deadline() {
            Some((due, outcome)) if due <= now => Verdict::Stop(outcome),
            Some((due, _)) => Verdict::WaitUntil(due),
            None => Verdict::Wait,
        }
    }

    /// The outcome of a VM that went off by itself. One that shut down while tarter was `away` did
    /// as `supervise.sh` does, long after its runner has exited.
    pub fn power_off(&self, last_words: String, away: bool) -> Outcome {
        let reason = match self.job_started {
            _ if !(away && last_words == SHUT_DOWN) => Reason::VmLost,
            Some(_) => Reason::JobEnded,
            None => Reason::ExitedIdle,
        };
        Outcome::new(reason, last_words)
    }

    /// The next moment at which the VM is stopped if nothing more is heard.
    fn deadline(&self) -> Option<(Time, Outcome)> {
        let Limits { job, retire_grace } = self.limits;
        match (self.job_started, self.contact) {
            (Some(started), _) => Some((started + job, Reason::JobTimeout.into())),
            // It counts as busy, with a job that may have begun at once.
            (None, Contact::SilentSince(silent)) => {
                let due = (self.handed_over + job).max(silent + PASSING_SILENCE);
                let detail = "its guest could not be heard";
                Some((due, Outcome::new(Reason::JobTimeout, detail)))
            }
            // A stream that has stalled shows no job either, so only a pulse ends the grace. That
            // counts from when the guest was heard, as the rest of the log may yet show a job.
            (None, Contact::HeardSince(heard)) => {
                let due = self.retired?.max(heard) + retire_grace;
                (self.pulse? >= due).then(|| (due, Reason::Unwanted.into()))
            }
        }
    }

    fn outcome_of(&self, end: End) -> Outcome {
        let clean = self.listened && self.fatal.is_none();
        match end {
            _ if self.job_started.is_some() => Reason::JobEnded.into(),
            _ if self.removed => Reason::ExitedIdle.into(),
            End::Exited(Some(0)) if clean => Reason::ExitedIdle.into(),
            // With its registration deleted it was bound to fail, through no fault of the node's.
            _ if self.retired.is_some() => Reason::Unwanted.into(),
            End::Exited(Some(OUTDATED_STATUS)) => self.outdated(),
            _ if self.fatal.as_ref().is_some_and(|line| line.contains(OUTDATED)) => self.outdated(),
            End::NeverStarted => self.failed("the hand-over did not reach it"),
            End::Exited(None) => self.failed("it vanished"),
            End::Exited(Some(0)) => self.failed("it gave up"),
            End::Exited(Some(status)) => self.failed(&format!("it exited with status {status}")),
        }
    }

    fn outdated(&self) -> Outcome {
        let version = self.version.as_ref().map_or("its version".into(), Version::to_string);
        self.failed(&format!(
            "GitHub refuses {version} as outdated, and the node had no newer runner to supply \
             (let the controller download runner releases from GitHub, or update \
             ~/actions-runner in the image)"
        ))
    }

    fn failed(&self, what: &str) -> Outcome {
        let detail = match self.fatal.as_ref().or(self.last_line.as_ref()) {
            Some(line) => format!("starting the runner: {what}: {line}"),
            None => format!("starting the runner: {what}"),
        };
        Outcome::new(Reason::StartFailed, detail)
    }
}

#[cfg(test)]
mod tests;
