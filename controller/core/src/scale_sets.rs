//! Pools' scale sets: which should exist, and what each says of its jobs.

use std::{collections::BTreeSet, time::Duration};

use serde::{Deserialize, Serialize};
use tartfleet_model::{
    Demand, GitHub, Job, JobEvent, JobState, Label, Phase, PoolName, Runner, ScaleSetId,
    ScaleSetName, ScaleSetNews, SessionId, Time, count,
};

use crate::{Cluster, Source, recreation::Recreation, registrations::Via};

/// GitHub itself deletes a set that nobody has connected to for a week.
const GIVE_UP: Duration = Duration::from_hours(8 * 24);
/// Statistics and job messages agree with what guests show within this.
const SETTLED: Duration = Duration::from_mins(1);

/// Stored before the set is made, and kept until it has been deleted, so that none is forgotten.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct ScaleSet {
    pub wanted: WantedSet,
    /// `None` until we have made it or held its session.
    pub id: Option<ScaleSetId>,
    /// Kept so that the next leader can close it, rather than wait for GitHub to.
    pub session: Option<SessionId>,
    pub(crate) assigned: u32,
    /// The running part of `assigned`, and when that last changed.
    running: Option<(u32, Time)>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub(crate) recreation: Recreation,
}

fn is_default(recreation: &Recreation) -> bool {
    *recreation == Recreation::default()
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
            if now.since(since) > GIVE_UP {
                self.scale_set_deleted(&name, now);
            }
        }
        self.plan_drains(now);
    }

    /// Whether a set is unwanted and has no runner left, and so can be deleted.
    pub fn is_drained(&self, name: &ScaleSetName) -> bool {
        let via = Via::ScaleSet(name.clone());
        self.scale_sets.get(name).is_some_and(|set| set.wanted.unwanted_since.is_some())
            && !self.sets_left_by(&name.pool).any(|set| set.wanted.name == *name)
            && !self.registrations.values().any(|registration| registration.via == via)
            && self.runners_in_set(name).next().is_none()
    }

    /// The live runners that are registered in a set, or may be.
    pub(crate) fn runners_in_set(&self, name: &ScaleSetName) -> impl Iterator<Item = &Runner> {
        let via = Via::ScaleSet(name.clone());
        self.runners.values().filter(move |runner| {
            runner.pool == name.pool
                && runner.is_claimed()
                && self.registrations.get(&runner.name).is_none_or(|it| it.via == via)
        })
    }

    pub fn scale_set_deleted(&mut self, name: &ScaleSetName, now: Time) {
        // The pool may have come back while the call was in flight. Its set is then made again.
        if self.scale_sets.get(name).is_some_and(|set| set.wanted.unwanted_since.is_some()) {
            self.scale_sets.remove(name);
            if self.set_in_use(&name.pool).is_none() {
                self.close_job_records(&name.pool, 0, now);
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
        self.scale_sets.edit(name, |set| (set.id, set.recreation) = (Some(id), recreation));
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

    /// The sets that a pool has moved out of, and that still have jobs. No call gives those back,
    /// so the pool goes on serving them for as long as it can.
    pub(crate) fn sets_left_by(&self, pool: &PoolName) -> impl Iterator<Item = &ScaleSet> {
        let serving = self.fleet.pool(pool).is_some_and(|pool| pool.max_runners != Some(0));
        self.scale_sets.values().filter(move |ScaleSet { wanted, assigned, .. }| {
            let source = || self.sources.get(&Source::ScaleSet(wanted.name.clone()));
            serving
                && (&wanted.name.pool, wanted.unwanted_since.is_some(), *assigned > 0)
                    == (pool, true, true)
                && source().is_none_or(|source| source.error.is_none())
        })
    }

    /// A set that the pool has left, and that has more jobs than runners.
    pub(crate) fn set_owed_a_runner(&self, pool: &PoolName) -> Option<&ScaleSet> {
        self.sets_left_by(pool).find(|set| {
            let via = Via::ScaleSet(set.wanted.name.clone());
            let its = self.registrations.values().filter(|it| it.via == via);
            count(
                its.filter(|it| {
                    self.runners.get(&it.runner).is_some_and(|it| it.retiring.is_none())
                }),
            ) < set.assigned
        })
    }

    pub fn session_opened(&mut self, name: &ScaleSetName, id: ScaleSetId, session: SessionId) {
        self.scale_sets.edit(name, |set| {
            // Someone else has replaced the set that we knew, so this one is adopted.
            if set.id != Some(id) {
                set.recreation = Recreation::default();
            }
            (set.id, set.session) = (Some(id), Some(session));
        });
    }

    pub fn scale_set_news(&mut self, name: &ScaleSetName, news: ScaleSetNews, now: Time) {
        for mut job in news.jobs {
            job.pool = Some(name.pool.clone());
            // A runner that an assignment was taken back from is still free.
            let taken_back = job.conclusion.as_deref() == Some("cancelled");
            if job
                .runner
                .take_if(|it| taken_back && self.runner(it).is_some_and(|it| !it.took_job()))
                .is_some()
            {
                job.started_at = None;
            }
            if job.state == JobState::Queued && self.find_job(&job.id).is_none() {
                self.carry_over_wait(&mut job, now);
            }
            let event = JobEvent { job, origin: name.url.origin().into(), enterprise: None };
            self.record_job(event, Demand::ScaleSet, now);
        }
        let Some(assigned) = news.assigned else { return };
        self.scale_sets.edit(name, |set| {
            (set.assigned, set.running) = (assigned, news.running.map(|n| (n, now)))
        });
        let sets = self.scale_sets.values().filter(|set| set.wanted.name.pool == name.pool);
        self.close_job_records(
            &name.pool,
            sets.map(|set| set.assigned).fold(0, u32::saturating_add),
            now,
        );
        self.plan_drains(now);
        // So that its runners are stored with the news.
        if self.scale_sets.has_changed() {
            self.plan_pools(now);
        }
    }

    /// GitHub cancels an assignment that has waited five minutes and makes it again under a new id.
    /// To people it is one job, with one wait.
    fn carry_over_wait(&mut self, job: &mut Job, now: Time) {
        let recent = self.history.jobs().rev().take(200);
        let earlier =
            recent.filter(|it| it.github_id.is_none() && it.started_at.is_none()).find(|it| {
                it.is_named_like(job) && it.completed_at.is_some_and(|at| now.since(at) < SETTLED)
            });
        if let Some((id, queued_at)) = earlier.map(|it| (it.id.clone(), it.queued_at)) {
            job.queued_at = job.queued_at.min(queued_at);
            self.history.forget_job(&id);
        }
    }

    /// Ends the records that the count shows to have missed their last message.
    fn close_job_records(&mut self, pool: &PoolName, assigned: u32, now: Time) {
        let records = self.jobs.values().filter(|it| it.demand == Demand::ScaleSet);
        let records: Vec<_> = records.filter(|it| it.job.pool.as_ref() == Some(pool)).collect();
        let excess = records.len().saturating_sub(assigned as usize);
        let mut over: Vec<_> = (records.into_iter())
            .filter(|it| {
                now.since(it.heard) > SETTLED || self.scale_sets.keys().all(|set| set.pool != *pool)
            })
            .filter(|it| it.job.runner.as_ref().is_none_or(|name| !self.runners.contains_key(name)))
            .map(|it| (it.job.state == JobState::Queued, it.heard, it.job.id.clone()))
            .collect();
        over.sort();
        for (.., id) in over.into_iter().take(excess) {
            if let Some(record) = self.jobs.remove(&id) {
                let job = Job { state: JobState::Completed, completed_at: Some(now), ..record.job };
                self.history.push_job(job);
            }
        }
    }

    pub(crate) fn set_in_use(&self, pool: &PoolName) -> Option<&ScaleSet> {
        let pool = self.fleet.pool(pool).filter(|pool| pool.demand == Demand::ScaleSet)?;
        self.scale_sets.get(&ScaleSetName::of(pool, self.fleet.github_of(pool)?))
    }

    /// The set's count covers running jobs too, so those that `runners` hold are taken off.
    pub(crate) fn waiting_in_set(&self, set: &ScaleSet, runners: &[&Runner]) -> u32 {
        let pool = &set.wanted.name.pool;
        let holders = runners.iter().filter(|runner| {
            let ours = |via: &Via| matches!(via, Via::ScaleSet(name) if *name == set.wanted.name);
            runner.phase < Phase::Stopping
                && runner.timeline.job_ended.is_none()
                && self.registrations.get(&runner.name).is_none_or(|it| ours(&it.via))
        });
        let started: Vec<_> = holders.filter_map(|runner| runner.timeline.job_started).collect();
        // A guest that hangs after a job whose end we never heard of must not hide a waiting one.
        let hung = set.running.map_or(0, |(running, at)| {
            count(started.iter().filter(|&&start| at.since(start) > SETTLED))
                .saturating_sub(running)
        });
        let leaving = self.pools.get(pool).map_or(0, |memory| count(memory.leaving.keys()));
        set.assigned.saturating_sub(count(&started) - hung + leaving)
    }
}
