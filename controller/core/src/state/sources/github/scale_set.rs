//! The stored record of one scale set.

use std::{collections::BTreeSet, time::Duration};

use serde::{Deserialize, Serialize};
use tartfleet_model::base::{Label, Time};
use tartfleet_model::fleet::{Demand, Fleet};
use tartfleet_model::github::{GitHub, ScaleSetId, ScaleSetName, SessionId};

use crate::state::clock::{LONGEST_PAUSE, at_most_ahead, not_ahead, restart_if_older};

/// A set's statistics and its job messages agree with what guests show within this.
pub const SETTLED: Duration = Duration::from_mins(1);
/// GitHub itself deletes a set that nobody has connected to for a week.
pub const GIVE_UP: Duration = Duration::from_hours(8 * 24);

/// It is stored before the set is made, and kept until the set is deleted, so that none is
/// forgotten.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct ScaleSet {
    pub wanted: WantedSet,
    /// `None` until we have made it or held its session.
    pub id: Option<ScaleSetId>,
    /// This is kept so that the next leader can close it, and need not wait for GitHub to.
    pub session: Option<SessionId>,
    /// How many jobs GitHub says that it has, waiting and running.
    pub(crate) assigned: u32,
    /// The running part of `assigned`, and when GitHub last said so.
    pub(crate) running: Option<(u32, Time)>,
    /// The part of `assigned` that is no job we know of, and that no idle runner was ever given.
    #[serde(default, skip_serializing_if = "is_default")]
    pub(crate) stale_count: u32,
    /// Whether it takes no jobs, as its pool cannot serve them and another pool could.
    #[serde(default, skip_serializing_if = "is_default")]
    pub(crate) is_yielding: bool,
    /// When it last began to give its jobs back.
    #[serde(default, skip_serializing_if = "is_default")]
    pub(crate) gave_back: Option<Time>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub(crate) recreation: Recreation,
}

fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}

/// What the fleet asks of a set.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct WantedSet {
    pub name: ScaleSetName,
    pub github: GitHub,
    pub labels: BTreeSet<Label>,
    /// The most that the pool could grow to. GitHub hides any jobs beyond it.
    pub capacity: u32,
    /// When its pool was removed or moved; `None` while it is in use.
    pub unwanted_since: Option<Time>,
}

/// What decides whether a set is deleted and created again. It starts afresh when the set's id
/// changes.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Recreation {
    /// The labels that this cluster created the set for. `None` means that the set was adopted, or
    /// was stored by a release that did not record this.
    pub created_for: Option<BTreeSet<Label>>,
    /// The labels of a call to create the set that may have worked, though no answer has said so.
    pub creating_for: Option<BTreeSet<Label>>,
    /// `None` until this cluster has held the set's session.
    pub labels: Option<SeenLabels>,
    /// Whether a person has asked for the set to be recreated.
    pub is_requested: bool,
    /// Whether it is to be recreated so that its jobs go to a pool that can serve them.
    pub gives_back: bool,
    /// `None` while the set takes new jobs.
    pub drain: Option<Drain>,
    pub failure: Option<FailedDeletion>,
}

/// GitHub's answer to the last attempt to give a set its pool's labels.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct SeenLabels {
    pub asked: BTreeSet<Label>,
    pub actual: BTreeSet<Label>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Drain {
    /// Some of the set's runners have jobs.
    Busy,
    /// None has had a job since this time.
    Idle(Time),
    /// As `Idle`, and the wait is over: the set gets no more runners, and its idle ones are
    /// retired.
    Closing(Time),
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct FailedDeletion {
    pub error: String,
    pub retry_at: Time,
    pub count: u32,
}

impl ScaleSet {
    pub(super) fn new(wanted: WantedSet) -> Self {
        Self {
            wanted,
            id: None,
            session: None,
            assigned: 0,
            running: None,
            stale_count: 0,
            is_yielding: false,
            gave_back: None,
            recreation: Recreation::default(),
        }
    }

    /// Whether this cluster may relabel or delete it unasked. It may not if it only adopted the
    /// set.
    pub fn is_ours(&self) -> bool {
        self.recreation.created_for.is_some()
    }

    /// The capacity that its polls advertise.
    pub fn capacity(&self) -> u32 {
        if self.recreation.drain.is_some() || self.is_yielding { 0 } else { self.wanted.capacity }
    }

    /// The labels that it had at GitHub when it was last looked at.
    pub fn actual_labels(&self) -> Option<&BTreeSet<Label>> {
        self.recreation.labels.as_ref().map(|seen| &seen.actual)
    }

    /// Its actual labels, if GitHub has been asked for the pool's present ones and the set has
    /// others.
    pub(crate) fn wrong_labels(&self) -> Option<&BTreeSet<Label>> {
        let SeenLabels { asked, actual } = self.recreation.labels.as_ref()?;
        (*asked == self.wanted.labels && actual != asked).then_some(actual)
    }

    pub(crate) fn is_wanted(&self) -> bool {
        self.wanted.unwanted_since.is_none()
    }

    /// Whether GitHub assigns it no more jobs, and so hides any that wait.
    pub(crate) fn is_full(&self) -> bool {
        self.assigned >= self.capacity()
    }

    pub(super) fn running_jobs(&self) -> u32 {
        self.running.map_or(0, |(running, _)| running)
    }

    /// Whether jobs wait in it while GitHub counts another as running, and so would not delete it.
    /// That lasts for minutes after the running job's VM has gone.
    pub(super) fn traps_jobs(&self) -> bool {
        let running = self.running_jobs();
        running > 0 && self.assigned.saturating_sub(self.stale_count) > running
    }

    /// A set that was created for these very labels is left alone, as a new one would be no better.
    pub(crate) fn needs_recreating(&self) -> bool {
        let Recreation { created_for, is_requested, gives_back, .. } = &self.recreation;
        let is_ours_and_outdated =
            created_for.as_ref().is_some_and(|old| *old != self.wanted.labels);
        self.is_wanted()
            && (*is_requested
                || *gives_back
                || (is_ours_and_outdated && self.wrong_labels().is_some()))
    }

    pub(super) fn is_closing(&self) -> bool {
        matches!(self.recreation.drain, Some(Drain::Closing(_)))
    }

    /// Whether a deletion has failed, and it is too soon to try another.
    pub(super) fn is_backing_off(&self, now: Time) -> bool {
        self.recreation.failure.as_ref().is_some_and(|failure| now < failure.retry_at)
    }

    pub(super) fn mend_times(&mut self, now: Time) {
        self.wanted
            .unwanted_since
            .iter_mut()
            .for_each(|since| restart_if_older(since, GIVE_UP, now));
        let counted = self.running.iter_mut().map(|(_, at)| at);
        counted
            .chain(&mut self.wanted.unwanted_since)
            .chain(&mut self.gave_back)
            .for_each(not_ahead(now));
        if let Some(failure) = &mut self.recreation.failure {
            at_most_ahead(LONGEST_PAUSE, now)(&mut failure.retry_at);
        }
        if let Some(Drain::Idle(since) | Drain::Closing(since)) = &mut self.recreation.drain {
            not_ahead(now)(since);
        }
    }
}

/// Says what becomes of each of the `sets` that is in use now, and that `fleet` has no pool for.
pub fn removals<'a>(sets: impl Iterator<Item = &'a ScaleSet>, fleet: &Fleet) -> Vec<String> {
    let pools = fleet.pools_with_github().filter(|(pool, _)| pool.demand == Demand::ScaleSet);
    let kept = BTreeSet::from_iter(pools.map(|(pool, github)| ScaleSetName::of(pool, github)));
    let removed =
        sets.filter(|set| set.id.is_some() && set.is_wanted() && !kept.contains(&set.wanted.name));
    let fate = |set: &ScaleSet| match set.is_ours() {
        true => format!("delete the scale set {} once its jobs have ended", set.wanted.name),
        false => format!("leave the adopted scale set {} in place", set.wanted.name),
    };
    removed.map(fate).collect()
}
