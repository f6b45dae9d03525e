//! Pools' scale sets: which should exist, and what each says of its jobs.

use std::{collections::BTreeSet, time::Duration};

use serde::{Deserialize, Serialize};
use tartfleet_model::{
    Demand, EventKind, Fleet, GitHub, Label, PoolName, Runner, ScaleSetId, ScaleSetName,
    ScaleSetNews, SessionId, Time, count,
};

use crate::{Cluster, Source, queue::SETTLED, recreation::Recreation, registrations::Via};

/// GitHub itself deletes a set that nobody has connected to for a week.
pub const GIVE_UP: Duration = Duration::from_hours(8 * 24);

/// Stored before the set is made, and kept until it has been deleted, so that none is forgotten.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct ScaleSet {
    pub wanted: WantedSet,
    /// `None` until we have made it or held its session.
    pub id: Option<ScaleSetId>,
    /// Kept so that the next leader can close it, rather than wait for GitHub to.
    pub session: Option<SessionId>,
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

impl ScaleSet {
    /// Whether this cluster may relabel or delete it unasked. One that it only adopted, it may not.
    pub fn is_ours(&self) -> bool {
        self.recreation.created_for.is_some()
    }
}

/// Says what becomes of each of the `sets` that is in use now, and that `fleet` has no pool for.
pub(crate) fn farewells<'a>(
    sets: impl Iterator<Item = &'a ScaleSet>,
    fleet: &Fleet,
) -> Vec<String> {
    let pools = fleet.pools_with_github().filter(|(it, _)| it.demand == Demand::ScaleSet);
    let kept = BTreeSet::from_iter(pools.map(|(pool, github)| ScaleSetName::of(pool, github)));
    let in_use = sets.filter(|set| set.id.is_some() && set.wanted.unwanted_since.is_none());
    let farewell = |set: &ScaleSet| match set.is_ours() {
        true => format!("delete the scale set {} once its jobs have ended", set.wanted.name),
        false => format!("leave the adopted scale set {} in place", set.wanted.name),
    };
    in_use.filter(|set| !kept.contains(&set.wanted.name)).map(farewell).collect()
}

impl Cluster {
    pub fn scale_set(&self, name: &ScaleSetName) -> Option<&ScaleSet> {
        self.scale_sets.get(name)
    }

    pub fn wanted_sets(&self) -> impl Iterator<Item = &WantedSet> {
        self.scale_sets.values().map(|set| &set.wanted)
    }

    pub(crate) fn plan_scale_sets(&mut self, now: Time) {
        let pools = self.fleet.pools_with_github().filter(|(it, _)| it.demand == Demand::ScaleSet);
        let mut in_use = BTreeSet::new();
        for (pool, github) in pools {
            let name = ScaleSetName::of(pool, github);
            let capacity = pool.max_runners.unwrap_or(u32::MAX);
            in_use.insert(name.clone());
            if self.scale_sets.get(&name).is_some_and(|ScaleSet { wanted, .. }| {
                (&wanted.github, &wanted.labels, wanted.capacity, wanted.unwanted_since)
                    == (github, &pool.labels, capacity, None)
            }) {
                continue;
            }
            let wanted = WantedSet {
                name: name.clone(),
                github: github.clone(),
                labels: pool.labels.clone(),
                capacity,
                unwanted_since: None,
            };
            let set = match self.scale_sets.get(&name).cloned() {
                Some(set) => ScaleSet { wanted, ..set },
                None => ScaleSet {
                    wanted,
                    id: None,
                    session: None,
                    assigned: 0,
                    running: None,
                    stale_count: 0,
                    is_yielding: false,
                    gave_back: None,
                    recreation: Recreation::default(),
                },
            };
            self.scale_sets.put(name, set);
        }
        for name in self.scale_sets.keys_where(|set| !in_use.contains(&set.wanted.name)) {
            let mut since = now;
            self.scale_sets.edit(&name, |ScaleSet { wanted, .. }| {
                since = *wanted.unwanted_since.get_or_insert(now);
                wanted.capacity = 0;
                wanted.github = self.fleet.successor_of(&wanted.github).clone();
            });
            if self.is_sure_of_time() && now.since(since) > GIVE_UP {
                self.scale_set_deleted(&name, now);
            }
        }
        self.plan_serving(now);
        self.plan_drains(now);
        for name in in_use {
            self.note_room(&name, now);
        }
    }

    /// Returns whether the set has lately been full, so that GitHub may have hidden jobs from it.
    fn note_room(&mut self, name: &ScaleSetName, now: Time) -> bool {
        let Some(set) = self.scale_sets.get(name).filter(|it| it.wanted.unwanted_since.is_none())
        else {
            return false;
        };
        let is_full = set.is_full();
        let memory = self.memory(&name.pool);
        if is_full {
            memory.last_full = now;
            memory.full_since.get_or_insert(now);
        }
        // A set has room for a moment whenever one of its jobs ends.
        memory.full_since.take_if(|_| now.since(memory.last_full) >= SETTLED);
        memory.full_since.is_some()
    }

    /// Whether a set is unwanted and has no runner left, and so can be deleted.
    pub fn is_drained(&self, name: &ScaleSetName) -> bool {
        let via = Via::ScaleSet(name.clone());
        let may_go = |set: &ScaleSet| set.wanted.unwanted_since.is_some() && !set.traps_jobs();
        self.scale_sets.get(name).is_some_and(may_go)
            && !self.other_sets_of(self.server_of(name)).any(|set| set.wanted.name == *name)
            && !self.registrations.values().any(|registration| registration.via == via)
            && self.runners_in_set(name).next().is_none()
    }

    pub fn scale_set_deleted(&mut self, name: &ScaleSetName, now: Time) {
        // The pool may have come back while the call was in flight. Its set is then made again.
        if self.scale_sets.get(name).is_some_and(|set| set.wanted.unwanted_since.is_some()) {
            self.scale_sets.remove(name);
            if self.set_in_use(&name.pool).is_none() {
                self.return_jobs(&name.pool, now);
            }
        }
    }

    /// Stores that a set is about to be created with `labels`, or with `None`, that GitHub refused.
    pub fn set_creating(&mut self, name: &ScaleSetName, labels: Option<BTreeSet<Label>>) {
        self.scale_sets.edit(name, |set| set.recreation.creating_for = labels);
    }

    /// A set has appeared since we asked for one. It is ours if it has the labels that we asked for.
    pub fn settle_creation(
        &mut self,
        name: &ScaleSetName,
        id: ScaleSetId,
        labels: BTreeSet<Label>,
    ) {
        match self.scale_sets.get(name).and_then(|set| set.recreation.creating_for.as_ref()) {
            Some(asked) if *asked == labels => self.set_created(name, id, labels),
            Some(_) => self.set_creating(name, None),
            None => {}
        }
    }

    /// This cluster has just created a set, for a pool that had `labels`.
    pub fn set_created(&mut self, name: &ScaleSetName, id: ScaleSetId, labels: BTreeSet<Label>) {
        let recreation = Recreation { created_for: Some(labels), ..Recreation::default() };
        let is_successor = self.scale_sets.get(name).is_some_and(|set| set.id.is_some());
        self.scale_sets.edit(name, |set| {
            (set.id, set.recreation) = (Some(id), recreation);
            (set.assigned, set.running, set.stale_count) = (0, None, 0);
        });
        if is_successor {
            self.return_jobs(&name.pool, self.last_planned);
        }
    }

    /// GitHub has a set of that name. If we knew it by another, as when its group has been renamed,
    /// it carries on under the new one.
    pub fn set_found(&mut self, name: &ScaleSetName, id: ScaleSetId) {
        let same = |it: &ScaleSet| {
            it.id == Some(id)
                && it.wanted.name.url == name.url
                && it.wanted.unwanted_since.is_some()
        };
        for former in self.scale_sets.keys_where(|it| same(it) && it.wanted.name != *name) {
            let Some(old) = self.scale_sets.remove(&former) else { continue };
            self.scale_sets.edit(name, |set| {
                (set.id, set.session, set.recreation) = (Some(id), old.session, old.recreation);
            });
            for runner in
                self.registrations.keys_where(|it| it.via == Via::ScaleSet(former.clone()))
            {
                self.registrations.edit(&runner, |it| it.via = Via::ScaleSet(name.clone()));
            }
        }
    }

    /// The sets besides its own whose jobs a pool serves: those that it has moved out of, and those
    /// whose own pools cannot serve.
    pub(crate) fn other_sets_of(&self, pool: &PoolName) -> impl Iterator<Item = &ScaleSet> {
        let serving = self.fleet.pool(pool).is_some_and(|pool| pool.max_runners != Some(0));
        self.scale_sets.values().filter(move |ScaleSet { wanted, assigned, .. }| {
            let source = || self.sources.get(&Source::ScaleSet(wanted.name.clone()));
            serving
                && *assigned > 0
                && (wanted.unwanted_since.is_some() || wanted.name.pool != *pool)
                && self.server_of(&wanted.name) == pool
                && source().is_none_or(|source| source.error.is_none())
        })
    }

    /// One of those that has more jobs than runners.
    pub(crate) fn set_owed_a_runner(&self, pool: &PoolName) -> Option<&ScaleSet> {
        self.other_sets_of(pool).find(|set| {
            let is_free = |it: &&Runner| !it.took_job() && it.retiring.is_none();
            let queue = self.queue_in(set, self.load_of(set));
            count(self.runners_in_set(&set.wanted.name).filter(is_free))
                < queue.waiting.max(queue.unservable.min(1))
        })
    }

    /// Whether a runner idles in its pool's own set, and counts for a job that another set has.
    pub(crate) fn keeps_a_set_waiting(&self, runner: &Runner) -> bool {
        let is_in_own_set = || {
            let own = self.set_in_use(&runner.pool).filter(|it| self.set_of(runner) == Some(it));
            own.is_some_and(|set| self.queue_in(set, self.load_of(set)).waiting == 0)
        };
        runner.timeline.listening.is_some()
            && self.set_owed_a_runner(&runner.pool).is_some()
            && is_in_own_set()
    }

    pub fn session_opened(&mut self, name: &ScaleSetName, id: ScaleSetId, session: SessionId) {
        // It is new to us, or someone else has replaced the set that we knew.
        let is_adopted = self.scale_sets.get(name).is_some_and(|set| set.id != Some(id));
        if is_adopted {
            let detail = format!(
                "the scale set {name} was there already; it is used as it is, and is never \
                 relabelled or deleted without `tartfleet recreate {}`",
                name.pool
            );
            self.note(EventKind::Adopted, &name.pool, &detail, self.last_planned);
        }
        self.scale_sets.edit(name, |set| {
            if is_adopted {
                set.recreation = Recreation::default();
            }
            (set.id, set.session) = (Some(id), Some(session));
        });
    }

    pub fn scale_set_news(&mut self, name: &ScaleSetName, news: ScaleSetNews, now: Time) {
        let was_full = self.note_room(name, now);
        for job in news.jobs {
            self.set_job_news(name, job, was_full, now);
        }
        let Some(assigned) = news.assigned else { return };
        self.scale_sets.edit(name, |set| {
            (set.assigned, set.running) = (assigned, news.running.map(|n| (n, now)));
            // A count that has fallen is not stuck.
            if assigned.saturating_sub(news.running.unwrap_or(0)) < set.stale_count {
                set.stale_count = 0;
            }
        });
        self.note_room(name, now);
        self.close_job_records(&name.pool, now);
        self.plan_drains(now);
        // So that its runners are stored with the news.
        if self.scale_sets.has_changed() {
            self.plan_pools(now);
        }
    }

    pub(crate) fn set_in_use(&self, pool: &PoolName) -> Option<&ScaleSet> {
        let pool = self.fleet.pool(pool).filter(|pool| pool.demand == Demand::ScaleSet)?;
        self.scale_sets.get(&ScaleSetName::of(pool, self.fleet.github_of(pool)?))
    }
}
