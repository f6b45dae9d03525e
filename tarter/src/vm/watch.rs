//! When a VM that may have a job is stopped, and why: a pure function of what was heard, and when.

use std::time::Duration;

use semver::Version;
use tartfleet_model::{Outcome, Reason, Time};

use super::step::Step;
use crate::{
    guest::line::{Event, OUTDATED, runner_version},
    tart::WORDLESS,
};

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
    /// Whether an earlier tarter made the hand-over, or died making it.
    adopted: bool,
    listened: bool,
    removed: bool,
    /// By the last line that gave a result, as the job's name can imitate an earlier one.
    job_failed: bool,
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
            adopted: false,
            listened: false,
            removed: false,
            job_failed: false,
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

    /// Whether its job has failed and its runner has exited, so that it can take no other.
    pub fn has_failed(&self) -> bool {
        self.job_started.is_some() && self.job_failed && self.end.is_some()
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
            Event::JobEnded { failed } => self.job_failed = failed,
            Event::Removed => self.removed = true,
            Event::Fatal(line) => self.fatal = self.fatal.take().or(Some(line)),
            Event::Said(line) => self.last_line = Some(line),
            Event::Exited(status) => self.end = Some(End::Exited(status)),
            Event::Absent if self.job_started.is_none() => self.end = Some(End::NeverStarted),
            // With a job, it means that the job has tidied our files away.
            Event::Absent => {}
            Event::Ready
            | Event::Version(_)
            | Event::Installed(_)
            | Event::Network(_)
            | Event::Prepared
            | Event::Warning(_)
            | Event::Keepalive
            | Event::Skipped(_)
            | Event::Diagnostics => {}
        }
    }

    pub fn lose_contact(&mut self, now: Time) {
        if self.is_heard() {
            self.contact = Contact::SilentSince(now);
        }
    }

    pub fn adopt(&mut self) {
        self.adopted = true;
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
    /// as `supervise.sh` does, long after its runner has exited. One that went without a word then
    /// most likely went with the host.
    pub fn power_off(&self, last_words: Option<String>, away: bool) -> Outcome {
        match (last_words.as_deref(), self.job_started) {
            (Some(SHUT_DOWN), Some(_)) if away => Reason::JobEnded.into(),
            (Some(SHUT_DOWN), None) if away => Reason::ExitedIdle.into(),
            (None, _) if away => Outcome::new(
                Reason::NodeLost,
                "tarter came back to find the VM off, as after a crash or restart of the host",
            ),
            (words, None) if !self.listened => Outcome {
                reason: Reason::VmLost,
                ..Step::Runner.lost_power(words.unwrap_or(WORDLESS))
            },
            (words, _) => Outcome::new(Reason::VmLost, words.unwrap_or(WORDLESS)),
        }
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
            _ if self.job_started.is_some() => Outcome::new(Reason::JobEnded, self.mishap(end)),
            _ if self.removed => Reason::ExitedIdle.into(),
            End::Exited(Some(0)) if clean => Reason::ExitedIdle.into(),
            // With its registration deleted it was bound to fail, through no fault of the node's.
            _ if self.retired.is_some() => Reason::Unwanted.into(),
            End::Exited(Some(OUTDATED_STATUS)) => self.outdated(),
            _ if self.fatal.as_ref().is_some_and(|line| line.contains(OUTDATED)) => self.outdated(),
            End::NeverStarted if self.adopted => {
                Outcome::new(Reason::NodeLost, "tarter restarted during the hand-over")
            }
            End::NeverStarted => self.failed("the hand-over did not reach it"),
            End::Exited(None) => self.failed("it vanished"),
            End::Exited(Some(0)) => self.failed("it gave up"),
            End::Exited(Some(status)) => self.failed(&format!("it exited with status {status}")),
        }
    }

    /// What went wrong with a runner that had a job. Empty if nothing did.
    fn mishap(&self, end: End) -> String {
        match (end, &self.fatal) {
            (_, Some(line)) => format!("the runner gave up: {line}"),
            (End::Exited(Some(0)), None) => String::new(),
            (End::Exited(Some(status)), None) => format!("the runner exited with status {status}"),
            (End::Exited(None) | End::NeverStarted, None) => "the runner vanished".into(),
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
        match self.fatal.as_ref().or(self.last_line.as_ref()) {
            Some(line) => Step::Runner.failed(format!("{what}: {line}")),
            None => Step::Runner.failed(what),
        }
    }
}

#[cfg(test)]
mod tests;
