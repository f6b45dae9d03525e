//! Recreating a scale set, which is the only way to change its labels: GitHub ignores an update.
//!
//! The set is drained first. It advertises no capacity, so that new jobs stay in GitHub's queue,
//! and the jobs that it already has are run. Then it is deleted, and created again. Every step is
//! stored, so a new leader carries on where the last one stopped.

use std::{collections::BTreeSet, time::Duration};

use serde::{Deserialize, Serialize};
use tartfleet_model::{Label, PoolName, Runner, ScaleSetName, Time};

use crate::{Cluster, ScaleSet, errands::doubling};

/// How long a drained set must stay empty, so that a job which GitHub was just assigning is seen.
const QUIET: Duration = Duration::from_secs(2);
/// How long a drain waits for assigned jobs while none is running. The count may be stale, or no
/// node may fit the pool. Deleting the set puts such jobs back in GitHub's queue.
const STALLED: Duration = Duration::from_mins(10);
/// The wait after a deletion that failed starts at this, and doubles up to `LONGEST_RETRY`.
const FIRST_RETRY: Duration = Duration::from_secs(15);
const LONGEST_RETRY: Duration = Duration::from_hours(1);

/// What is known of one set at GitHub. It starts afresh whenever the set's id changes.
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
    /// Whether it is to be recreated for its jobs to go to a pool that can serve them.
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
    /// As `Idle`, and the wait is over: the set gets no more runners, and its idle ones are retired.
    Closing(Time),
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct FailedDeletion {
    pub error: String,
    pub retry_at: Time,
    count: u32,
}

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum RecreateError {
    #[error("there is no pool {0}")]
    NoPool(PoolName),
    #[error("the pool {0} has `demand: webhook`, so it has no scale set")]
    NoScaleSet(PoolName),
    #[error("this cluster has not connected to the scale set of {0} yet; see `tartfleet status`")]
    NotConnected(PoolName),
}

impl ScaleSet {
    /// What its polls advertise.
    pub fn capacity(&self) -> u32 {
        if self.recreation.drain.is_some() || self.is_yielding { 0 } else { self.wanted.capacity }
    }

    /// Whether GitHub assigns it no more jobs, and so hides any that wait.
    pub(crate) fn is_full(&self) -> bool {
        self.assigned >= self.capacity()
    }

    /// Whether jobs wait in it while GitHub counts another as running, and so would not delete it.
    /// That lasts for minutes after the running job's VM has gone.
    pub(crate) fn traps_jobs(&self) -> bool {
        let real = self.assigned.saturating_sub(self.stale_count);
        self.running.is_some_and(|(running, _)| running > 0 && real > running)
    }

    /// The labels that it had at GitHub when it was last looked at.
    pub fn actual_labels(&self) -> Option<&BTreeSet<Label>> {
        self.recreation.labels.as_ref().map(|seen| &seen.actual)
    }

    /// The same, if GitHub has been asked for the pool's present labels and the set has others.
    pub(crate) fn wrong_labels(&self) -> Option<&BTreeSet<Label>> {
        let SeenLabels { asked, actual } = self.recreation.labels.as_ref()?;
        (*asked == self.wanted.labels && actual != asked).then_some(actual)
    }

    /// A set that was created for these very labels is left alone, as a new one would be no better.
    pub(crate) fn needs_recreating(&self) -> bool {
        let Recreation { created_for, is_requested, gives_back, .. } = &self.recreation;
        let is_ours_and_outdated = created_for.as_ref().is_some_and(|it| *it != self.wanted.labels);
        self.wanted.unwanted_since.is_none()
            && (*is_requested
                || *gives_back
                || (is_ours_and_outdated && self.wrong_labels().is_some()))
    }

    pub(crate) fn is_closing(&self) -> bool {
        matches!(self.recreation.drain, Some(Drain::Closing(_)))
    }
}

impl Cluster {
    /// A person's request, which is the only way that an adopted set is recreated.
    pub fn recreate_set(&mut self, pool: &PoolName, now: Time) -> Result<(), RecreateError> {
        self.fleet.pool(pool).ok_or_else(|| RecreateError::NoPool(pool.clone()))?;
        let set = self.set_in_use(pool).ok_or_else(|| RecreateError::NoScaleSet(pool.clone()))?;
        set.id.ok_or_else(|| RecreateError::NotConnected(pool.clone()))?;
        self.scale_sets.edit(&set.wanted.name.clone(), |set| {
            (set.recreation.is_requested, set.recreation.failure) = (true, None);
        });
        self.plan_drains(now);
        Ok(())
    }

    /// GitHub was asked to give a set the labels `asked`, and it now has `actual`.
    pub fn set_labels_seen(
        &mut self,
        name: &ScaleSetName,
        asked: BTreeSet<Label>,
        actual: BTreeSet<Label>,
        now: Time,
    ) {
        self.scale_sets.edit(name, |ScaleSet { recreation, .. }| {
            if asked == actual {
                recreation.created_for.iter_mut().for_each(|labels| labels.clone_from(&actual));
            }
            recreation.labels = Some(SeenLabels { asked, actual });
        });
        self.plan_drains(now);
    }

    /// Whether a set has been drained, so that it can be deleted and created again.
    pub fn is_ready_to_recreate(&self, name: &ScaleSetName) -> bool {
        self.scale_sets.get(name).is_some_and(ScaleSet::is_closing)
            && self.runners_in_set(name).next().is_none()
            && self.has_heard_every_ready_node()
    }

    /// The set takes jobs again until the next try, so that the pool does not stand still.
    pub fn set_deletion_failed(&mut self, name: &ScaleSetName, error: String, now: Time) {
        self.scale_sets.edit(name, |ScaleSet { recreation, .. }| {
            let count = recreation.failure.as_ref().map_or(1, |it| it.count.saturating_add(1));
            let retry_at = now + doubling(FIRST_RETRY, count, LONGEST_RETRY);
            recreation.failure = Some(FailedDeletion { error, retry_at, count });
            recreation.drain = None;
        });
    }

    pub(crate) fn plan_drains(&mut self, now: Time) {
        let is_concerned = |set: &ScaleSet| {
            set.needs_recreating()
                || set.recreation.drain.is_some()
                || set.recreation.failure.is_some()
        };
        for name in self.scale_sets.keys_where(is_concerned) {
            let is_busy = self.runners_in_set(&name).any(Runner::took_job);
            let leading_since = self.listening_since;
            self.scale_sets.edit(&name, |set| {
                if !set.needs_recreating() {
                    set.recreation.failure = None;
                }
                set.recreation.drain = next_drain(set, is_busy, leading_since, now);
            });
        }
    }
}

/// No job could start while there was no leader, so only the time since `leading_since` counts.
fn next_drain(set: &ScaleSet, is_busy: bool, leading_since: Time, now: Time) -> Option<Drain> {
    let is_postponed = set.recreation.failure.as_ref().is_some_and(|it| now < it.retry_at);
    if !set.needs_recreating() || is_postponed {
        return None;
    }
    let since = match set.recreation.drain {
        _ if is_busy => return Some(Drain::Busy),
        Some(Drain::Idle(since) | Drain::Closing(since)) => since.max(leading_since),
        Some(Drain::Busy) | None => now,
    };
    let has_none_to_run = set.assigned <= set.stale_count || set.recreation.gives_back;
    let patience = if has_none_to_run { QUIET } else { STALLED };
    Some(if now.since(since) >= patience { Drain::Closing(since) } else { Drain::Idle(since) })
}
