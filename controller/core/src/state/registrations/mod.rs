//! Runners' registrations at their job source. `github` and `gitlab` say where each is.
//!
//! A registration is stored before it is asked for, and is kept until the source says that it is
//! gone. It outlives its runner if need be, so none leaks, whatever fails or crashes in between.

pub mod github;
pub mod gitlab;

use std::{ops::Deref, time::Duration};

use serde::{Deserialize, Serialize};
use tartfleet_model::base::{RunnerName, Time};
use tartfleet_model::runner::{RegistrationId, Runner};
use tartfleet_model::source::SourceRules;

use super::clock::{not_ahead, restart_if_older};
use crate::{
    backoff::Retries,
    table::{Changed, Table},
};

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Registration {
    pub runner: RunnerName,
    #[serde(flatten)]
    pub place: Place,
    /// `None` if the source's answer has not come, in which case it may exist all the same.
    pub id: Option<RegistrationId>,
    pub(crate) requested: Time,
    /// Whether a listing has shown it since its runner ended.
    pub(crate) seen_offline: bool,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(untagged)]
pub enum Place {
    GitHub(github::AtGitHub),
    GitLab(gitlab::AtGitLab),
}

impl Registration {
    pub(crate) fn new(runner: &RunnerName, place: Place, requested: Time) -> Self {
        Self { runner: runner.clone(), place, id: None, requested, seen_offline: false }
    }
}

/// What came of trying to delete a registration.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Deregistration {
    /// It was deleted, now or earlier, so the runner can be given no further job.
    Gone,
    /// We have no id, and the source lists no runner of that name.
    NotListed,
    /// The runner has a job, so its registration stays.
    Busy,
    Failed,
}

#[derive(Debug, Default)]
pub struct Registrations {
    table: Table<RunnerName, Registration>,
    deletions: Retries<RunnerName>,
}

impl Deref for Registrations {
    type Target = Table<RunnerName, Registration>;

    fn deref(&self) -> &Self::Target {
        &self.table
    }
}

impl Registrations {
    pub fn load(&mut self, registration: Registration) {
        self.table.load(registration.runner.clone(), registration);
    }

    pub fn put(&mut self, mut registration: Registration) {
        let other = self.values().next().and_then(Registration::at_github);
        if let (Place::GitHub(place), Some(other)) = (&mut registration.place, other) {
            place.github.share_with(&other.github);
        }
        self.table.put(registration.runner.clone(), registration);
    }

    /// The source has made the registration, and has given it this id.
    pub fn confirm(&mut self, name: &RunnerName, id: RegistrationId) {
        self.table.edit(name, |registration| registration.id = Some(id));
        self.hurry_deletion(name);
    }

    pub fn forget(&mut self, name: &RunnerName) {
        self.table.remove(name);
        self.deletions.forget(name);
    }

    /// Whether a runner may have a registration of which there is no record.
    pub fn lacks_record_of(&self, runner: &Runner) -> bool {
        runner.is_claimed()
            && runner.timeline.withdrawn.is_none()
            && !self.contains_key(&runner.name)
    }

    /// Whether a try at deleting the registration may start now. If so, it counts as started.
    pub fn start_deletion(&mut self, name: &RunnerName, now: Time) -> bool {
        self.deletions.start(name, now)
    }

    pub fn deletion_failed(&mut self, name: &RunnerName, longest_wait: Duration, now: Time) {
        self.deletions.failed(name, longest_wait, now);
    }

    /// A call that was one step of several has worked, so the next may start at once.
    pub fn deletion_advanced(&mut self, name: &RunnerName) {
        self.deletions.forget(name);
    }

    /// Ends the back-off, as something has changed that may let the deletion work.
    pub fn hurry_deletion(&mut self, name: &RunnerName) {
        self.deletions.hurry(name);
    }

    pub fn failed_deletions(&self, name: &RunnerName) -> u32 {
        self.deletions.failures(name)
    }

    pub fn mend_times(&mut self, now: Time) {
        self.table.edit_all(|Registration { requested, .. }| {
            restart_if_older(requested, SourceRules::ANY.offline_registration, now);
            not_ahead(now)(requested);
        });
    }

    pub fn take_changed(&mut self) -> Changed<RunnerName, Registration> {
        self.table.take_changed()
    }
}
