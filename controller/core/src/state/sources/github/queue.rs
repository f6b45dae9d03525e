//! How many jobs wait in each pool. Every correction to GitHub's counts is made here.

use std::collections::BTreeMap;

use tartfleet_model::base::{PoolName, Time, count};
use tartfleet_model::fleet::Fleet;
use tartfleet_model::github::ScaleSetName;
use tartfleet_model::job::JobState;

use super::{
    GitHubState,
    running::Load,
    scale_set::{SETTLED, ScaleSet},
};
use crate::{
    demand::{self, Queue, RunnerCounts},
    state::{jobs::Counting, seen::Seen},
};

/// How many of a set's jobs have no runner. Its count covers running jobs too, so those are taken
/// off: as many as our runners hold, or as the set says are running if that is more. `leaving`
/// jobs have just ended in their guests, and `named` ones are known by their messages to wait.
fn waiting_in(set: &ScaleSet, load: Load, leaving: u32, named: u32) -> u32 {
    let running = set.running_jobs();
    // If we hold more jobs than the set counts as running, the doubtful ones are taken to be over.
    // Jobs that have just begun are included, or each would hide an older one that has ended.
    let displaced = (load.settled + load.fresh).saturating_sub(running).min(load.doubtful);
    let uncounted = load.uncounted_by(set).max(displaced);
    // A set may say that a job has ended, and go on counting it until it really has.
    let held = (load.held - uncounted).max(running.min(load.held + load.outliving));
    let by_us = set.assigned.saturating_sub(held + leaving);
    let by_github = set.assigned.saturating_sub(running);
    by_us.min(by_github.max(named))
}

/// A job that a set counts and has not named may be one that we take to be in no set, because the
/// message that assigned it again was lost. It must not be counted twice.
fn discount_reassigned(
    set: &ScaleSet,
    unnamed: u32,
    queues: &mut BTreeMap<PoolName, Queue>,
    fleet: &Fleet,
) {
    let mut left = unnamed.saturating_sub(set.stale_count);
    if left == 0 {
        return;
    }
    // The set's own pool comes first, as the labels of one that has been removed are not known.
    let mut queues = Vec::from_iter(queues);
    queues.sort_by_key(|(name, _)| **name != set.wanted.name.pool);
    for (name, Queue { stranded, unassigned, .. }) in queues {
        let could_be_its =
            || fleet.pool(name).is_none_or(|pool| !pool.labels.is_disjoint(&set.wanted.labels));
        // A stranded job cannot have been assigned to a set that takes no jobs.
        let kinds = (set.capacity() > 0).then_some(stranded).into_iter().chain([unassigned]);
        for jobs in kinds.filter(|jobs| **jobs > 0 && could_be_its()) {
            let same = left.min(*jobs);
            *jobs -= same;
            left -= same;
        }
    }
}

impl GitHubState {
    pub fn queues(&self, seen: Seen) -> BTreeMap<PoolName, Queue> {
        let busy = |pool: &PoolName| {
            let silent = seen.nodes.unready().flat_map(|node| seen.runners.on(node));
            let silent = count(silent.filter(|runner| runner.pool == *pool && runner.took_job()));
            seen.runners.counts().get(pool).map_or(0, |counts| counts.busy).saturating_sub(silent)
        };
        let mut queues = BTreeMap::<_, Queue>::new();
        for (pool, waiting) in self.waiting_by_record(busy, seen) {
            queues.entry(pool).or_default().waiting = waiting;
        }
        for (pool, counts) in &seen.jobs.index().by_pool {
            let queue = queues.entry(pool.clone()).or_default();
            queue.stranded = counts.stranded;
            queue.maybe_stranded = counts.stranded;
            queue.unassigned = counts.unassigned;
            queue.unservable = counts.unservable_by_record;
        }
        let running = self.running_counts(seen);
        for (name, set) in self.sets.iter() {
            let of_set = self.queue_with_load(set, running.load_of(set), seen);
            discount_reassigned(set, of_set.unnamed, &mut queues, seen.fleet);
            let queue = queues.entry(self.server_of(name).clone()).or_default();
            queue.waiting = queue.waiting.saturating_add(of_set.waiting);
            queue.unservable = queue.unservable.saturating_add(of_set.unservable);
            queue.unnamed = queue.unnamed.saturating_add(of_set.unnamed);
            let own = queues.entry(name.pool.clone()).or_default();
            own.untracked = own.untracked.saturating_add(of_set.untracked);
            own.is_hidden |= set.is_wanted() && set.is_full();
        }
        queues
    }

    /// The jobs that are assigned to one set, and have no runner.
    pub(super) fn queue_in(&self, set: &ScaleSet, seen: Seen) -> Queue {
        self.queue_with_load(set, self.running_counts(seen).load_of(set), seen)
    }

    /// How many of a set's jobs have no runner, found without a look at any runner. It is too low
    /// only while we hold jobs that the set does not count.
    ///
    /// Returns `None` if the set is draining, or if its runners may not be just those of its pool.
    pub fn surely_waiting(&self, name: &ScaleSetName, seen: Seen) -> Option<u32> {
        let set = self.sets.get(name)?;
        let is_plain = self.has_no_borrowed_runners
            && set.is_wanted()
            && set.recreation.drain.is_none()
            && self.sets.keys().all(|other| other.pool != name.pool || other == name);
        let RunnerCounts { working, outliving, .. } =
            seen.runners.counts().get(&name.pool).copied().unwrap_or_default();
        let load = Load { held: working - outliving, outliving, ..Load::default() };
        is_plain.then(|| self.queue_with_load(set, load, seen).waiting)
    }

    fn queue_with_load(&self, set: &ScaleSet, load: Load, seen: Seen) -> Queue {
        let name = &set.wanted.name;
        let counts = seen.jobs.index().by_pool.get(&name.pool).copied().unwrap_or_default();
        let leaving = self.leaving_in(self.server_of(name));
        let named = counts.assigned.saturating_sub(self.unconfirmed_in(self.server_of(name)));
        let all = waiting_in(set, load, leaving, named);
        // A job that has only just come is never mistaken for one of those that were passed over.
        let unservable =
            set.stale_count.saturating_add(counts.unservable).min(all.saturating_sub(named));
        let unnamed = all.saturating_sub(named.saturating_add(counts.unservable));
        let untracked = set.running_jobs().saturating_sub(load.shown + leaving);
        Queue { waiting: all - unservable, unservable, unnamed, untracked, ..Queue::default() }
    }

    /// Each pool's share of the jobs that are counted by their records, given how many of its runners are `busy`.
    pub fn waiting_by_record(
        &self,
        busy: impl Fn(&PoolName) -> u32,
        seen: Seen,
    ) -> BTreeMap<PoolName, u32> {
        let room = |name: &PoolName| {
            let limit = seen.fleet.pool(name).and_then(|pool| pool.max_runners).unwrap_or(u32::MAX);
            limit.saturating_sub(busy(name)).saturating_add(self.unconfirmed_in(name))
        };
        let mut waiting = demand::spread(&seen.jobs.index().by_route, &self.unable, room);
        for (pool, jobs) in &mut waiting {
            *jobs = jobs.saturating_sub(self.unconfirmed_in(pool));
        }
        waiting
    }

    /// How many jobs each pool's full scale set hides, as far as their webhooks have told us.
    pub fn hidden_jobs(
        &self,
        queues: &[(&PoolName, Queue)],
        seen: Seen,
        now: Time,
    ) -> BTreeMap<PoolName, u32> {
        let mut hidden = BTreeMap::new();
        let hiding = Vec::from_iter(
            queues.iter().filter(|(_, queue)| queue.is_hidden).map(|(pool, _)| *pool),
        );
        if hiding.is_empty() {
            return hidden;
        }
        let (in_sets, by_webhook): (Vec<_>, Vec<_>) =
            seen.jobs.values().partition(|record| record.counting == Counting::BySource);
        let mut shown = BTreeMap::<_, u32>::new();
        for record in in_sets {
            *shown.entry((record.job.run_id, &record.job.name)).or_default() += 1;
        }
        let mut jobs = Vec::new();
        for record in by_webhook {
            let job = &record.job;
            if job.state != JobState::Queued || !record.pools.is_empty() || record.was_assigned {
                continue;
            }
            if let Some(left @ 1..) = shown.get_mut(&(job.run_id, &job.name)) {
                *left -= 1;
                continue;
            }
            // A job that was queued while the set had room was assigned, and its later events were
            // lost.
            let hides = |pool: &&PoolName| {
                hiding.contains(pool)
                    && self.full_since(pool).unwrap_or(now).since(record.heard) < SETTLED
            };
            let pools = Vec::from_iter(record.candidates(seen.fleet).map(|pool| &pool.name));
            if let Some(pool) = pools.iter().copied().find(hides) {
                jobs.push((pool, pools));
            }
        }
        // A job that any of its pools' sets counts and has not named is likely among these.
        let mut unnamed =
            BTreeMap::from_iter(queues.iter().map(|(pool, queue)| (*pool, queue.unnamed)));
        jobs.sort_by_key(|(_, pools)| pools.len());
        for (pool, pools) in jobs {
            match unnamed.iter_mut().find(|(other, left)| **left > 0 && pools.contains(other)) {
                Some((_, left)) => *left -= 1,
                None => *hidden.entry(pool.clone()).or_default() += 1,
            }
        }
        hidden
    }

    pub fn mark_count_stale(&mut self, pool: &PoolName, mut jobs: u32, seen: Seen) {
        for name in Vec::from_iter(self.sets_served_by(pool).map(|set| set.wanted.name.clone())) {
            let stale =
                self.sets.get(&name).map_or(0, |set| self.queue_in(set, seen).unnamed).min(jobs);
            jobs -= stale;
            self.sets.edit(&name, |set| set.stale_count = set.stale_count.max(stale));
        }
    }

    pub fn trust_count_again(&mut self, pool: &PoolName) {
        let stale = self.sets_served_by(pool).filter(|set| set.stale_count > 0);
        for name in Vec::from_iter(stale.map(|set| set.wanted.name.clone())) {
            self.sets.edit(&name, |set| set.stale_count = 0);
        }
    }
}
