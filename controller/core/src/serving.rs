//! Keeping jobs away from a pool that cannot serve them while another pool could.
//!
//! A webhook job is simply counted for the other pool. A scale set's jobs are its own, so the set
//! first stops taking any. It then gives back those that it has, by being deleted and created again.
//! GitHub refuses that while a job runs in the set, and then the other pool's runners join the set.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use tartfleet_model::{
    Admission, Demand, EventKind, Health, Job, JobState, Node, Pool, PoolName, Runner,
    ScaleSetName, Time,
};

use crate::{Cluster, ScaleSet, job_record::JobRecord, set_jobs::Unassigned};

/// A set gives its jobs back no more often than this, in case GitHub assigns it more all the same.
const GIVE_BACK_EVERY: Duration = Duration::from_mins(5);

#[derive(Debug, Default)]
pub struct Serving {
    /// The pools that have rivals, and could not start a job however long it waited for a slot.
    pub unable: BTreeSet<PoolName>,
    /// The sets whose jobs another pool's runners take, and that pool.
    lent: BTreeMap<ScaleSetName, PoolName>,
}

/// What is done about the jobs that a set has.
enum Relief {
    None,
    GiveBack,
    Lend(PoolName),
}

impl Cluster {
    /// The pool whose runners take a set's jobs.
    pub(crate) fn server_of<'a>(&'a self, set: &'a ScaleSetName) -> &'a PoolName {
        self.serving.lent.get(set).unwrap_or(&set.pool)
    }

    pub(crate) fn plan_serving(&mut self, now: Time) {
        // Until then, a pool's nodes may only be unheard.
        let is_known = self.has_heard_every_ready_node();
        let (able, unable): (Vec<_>, Vec<_>) =
            self.pools_with_rivals().partition(|pool| self.can_serve(pool, is_known, now));
        let unable: BTreeSet<_> = unable.into_iter().map(|pool| pool.name.clone()).collect();

        let plans = self.scale_sets.values().filter_map(|set| {
            let own = &set.wanted.name.pool;
            let is_unserved = unable.contains(own)
                || (set.wanted.unwanted_since.is_some() && self.fleet.pool(own).is_none());
            let rivals = able.iter().copied().filter(|pool| self.overlaps(set, pool));
            let rivals: Vec<_> = if is_unserved { rivals.collect() } else { Vec::new() };
            let relief = self.relief(set, &rivals, now);
            let is_concerned = !rivals.is_empty() || set.is_yielding || set.recreation.gives_back;
            is_concerned.then(|| (set.wanted.name.clone(), !rivals.is_empty(), relief))
        });
        let plans: Vec<_> = plans.collect();

        self.serving = Serving { unable, lent: BTreeMap::new() };
        let mut has_changed = false;
        for (name, is_yielding, relief) in plans {
            let gives_back = matches!(relief, Relief::GiveBack);
            if gives_back && self.scale_sets.get(&name).is_some_and(|it| !it.recreation.gives_back)
            {
                let detail =
                    "its scale set gives its jobs back, as only another pool can serve them";
                self.note(EventKind::Returned, &name.pool, detail, now);
            }
            self.scale_sets.edit(&name, |set| {
                has_changed |= set.is_yielding != is_yielding;
                if gives_back {
                    set.gave_back =
                        set.gave_back.filter(|_| set.recreation.gives_back).or(Some(now));
                }
                (set.is_yielding, set.recreation.gives_back) = (is_yielding, gives_back);
            });
            if let Relief::Lend(pool) = relief {
                self.serving.lent.insert(name, pool);
            }
        }
        if has_changed {
            self.match_jobs();
        }
    }

    /// Those that share a label with another pool, or with the set of one that has been removed.
    fn pools_with_rivals(&self) -> impl Iterator<Item = &Pool> {
        let left = self.scale_sets.values().filter(|set| set.wanted.unwanted_since.is_some());
        let all =
            self.fleet.pools.iter().map(|it| &it.labels).chain(left.map(|it| &it.wanted.labels));
        let mut seen = BTreeSet::new();
        let shared: BTreeSet<_> = all.flatten().filter(|label| !seen.insert(*label)).collect();
        self.fleet.pools.iter().filter(move |pool| pool.labels.iter().any(|it| shared.contains(it)))
    }

    fn can_serve(&self, pool: &Pool, are_nodes_known: bool, now: Time) -> bool {
        let failing = self.pools.get(&pool.name).and_then(|memory| memory.failing.as_ref());
        if pool.max_runners == Some(0) || failing.is_some_and(|it| it.is_resting(now)) {
            return false;
        }
        let spec = self.spec_of(pool);
        if !are_nodes_known {
            let was_yielding = self.set_in_use(&pool.name).is_some_and(|set| set.is_yielding);
            return !was_yielding && self.fits_somewhere(pool, &self.fleet);
        }
        // A node that has only just fallen silent is likely to be back soon.
        let serves = |node: &Node| {
            node.health != Health::Lost
                && node.admission == Admission::Open
                && node.quarantine.is_none()
                && node.checks_pass
                && node.suits(&spec)
                && node.has_image_for(&spec)
        };
        self.groups().any(|group| group.could_hold(&spec))
            || self.each_node().any(|node| serves(&node))
    }

    /// Whether some job could go to either the set or the pool.
    fn overlaps(&self, set: &ScaleSet, pool: &Pool) -> bool {
        let name = &set.wanted.name;
        pool.name != name.pool
            && !pool.labels.is_disjoint(&set.wanted.labels)
            && self.fleet.github_of(pool).is_some_and(|it| it.url.overlaps(&name.url))
    }

    fn relief(&self, set: &ScaleSet, rivals: &[&Pool], now: Time) -> Relief {
        if rivals.is_empty() || set.assigned == 0 {
            return Relief::None;
        }
        let name = &set.wanted.name;
        let queue = self.queue_in(set, self.load_of(set));
        let records = self.jobs.values().filter(|it| {
            it.demand == Demand::ScaleSet
                && it.set_pool() == Some(&name.pool)
                && it.unassigned.is_none()
        });
        let jobs: Vec<&Job> =
            records.map(|it| &it.job).filter(|job| job.state == JobState::Queued).collect();
        // Lost items can leave the count right and the names wrong, so a stranded job may be here.
        let may_be_here = |it: &JobRecord| {
            it.unassigned == Some(Unassigned::Stranded)
                && it.job.labels.iter().all(|label| set.wanted.labels.contains(label))
                && rivals.iter().any(|pool| pool.matches(&it.job.labels))
        };
        let is_wanted_elsewhere = queue.unnamed > 0
            || self.jobs.values().any(may_be_here)
            || jobs.iter().any(|job| rivals.iter().any(|pool| pool.matches(&job.labels)));
        if queue.waiting.max(queue.unservable) == 0 || !is_wanted_elsewhere {
            return Relief::None;
        }

        let is_left = set.wanted.unwanted_since.is_some();
        let is_idle =
            !(self.runners_in_set(name).any(Runner::took_job) || is_left && set.traps_jobs());
        if is_idle && is_left {
            // It is deleted as any unwanted set is.
            return Relief::None;
        }
        let may_recreate = set.is_ours()
            && set.recreation.failure.as_ref().is_none_or(|it| now >= it.retry_at)
            && (set.recreation.gives_back
                || set.gave_back.is_none_or(|at| now.since(at) >= GIVE_BACK_EVERY));
        if is_idle && may_recreate {
            return Relief::GiveBack;
        }
        // GitHub gives a runner any of the set's jobs, so the pool must be entitled to each of them.
        let takes_all = |pool: &&&Pool| {
            queue.unnamed == 0
                && pool.runner_group == name.group
                && self.fleet.github_of(pool).is_some_and(|it| it.url == name.url)
                && jobs.iter().all(|job| pool.matches(&job.labels))
        };
        rivals.iter().find(takes_all).map_or(Relief::None, |pool| Relief::Lend(pool.name.clone()))
    }
}
