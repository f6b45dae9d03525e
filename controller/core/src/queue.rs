//! How many jobs wait in each pool. The planners, `status`, `why` and the metrics all ask here.

use std::{collections::BTreeMap, time::Duration};

use tartfleet_model::{
    Demand, Health, JobState, Phase, PoolName, Runner, ScaleSetName, Time, count,
};

use crate::{Cluster, ScaleSet, demand, registrations::Via};

/// Statistics and job messages agree with what guests show within this.
pub const SETTLED: Duration = Duration::from_mins(1);

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Queue {
    /// Jobs that a runner would be given.
    pub waiting: u32,
    /// Jobs that GitHub counts, and has given to none of the runners that idled beside them.
    pub unservable: u32,
    /// The part of the other two that is only a scale set's count, with no job that we know of.
    pub unnamed: u32,
    /// Jobs that GitHub has queued and assigns to no scale set, although this pool's has room.
    pub stranded: u32,
    /// The same, with those that a set may be counting unnamed. That is a guess, so all get probes.
    pub maybe_stranded: u32,
    /// Jobs that are known to be queued outside the pool's scale set, as it has no room for them.
    pub unassigned: u32,
    /// Jobs that its scale set counts as running, and that no runner is known to have. Their Macs
    /// may be silent, and the items that named their runners lost.
    pub untracked: u32,
    /// Whether the pool's scale set has no room, so that GitHub tells it of no further job.
    pub is_hidden: bool,
}

impl Queue {
    /// The jobs that are known to wait for a runner, as people are shown them.
    pub fn length(self) -> u32 {
        self.waiting.saturating_add(self.stranded).saturating_add(self.unassigned)
    }

    /// Whether it has jobs that only a probe tries.
    pub fn needs_probes(self) -> bool {
        self.unservable > 0 || self.maybe_stranded > 0
    }
}

/// The jobs that our runners hold in one scale set.
#[derive(Clone, Copy, Debug, Default)]
pub struct Load {
    held: u32,
    /// Those that began well before the set's last count, which should therefore have them.
    settled: u32,
    /// Those of `settled` that are on nodes which are not heard.
    silent: u32,
    /// Those of `settled` and `fresh` that only we vouch for: their nodes are silent, or GitHub never
    /// named them.
    doubtful: u32,
    /// Those that began too lately to be settled, and that GitHub had named by its last count.
    fresh: u32,
    /// Those that are said to have ended, and whose VMs still run. They are no part of `held`.
    outliving: u32,
    /// The runners that are shown as busy, which those that are stopping still are.
    shown: u32,
}

/// Of every set. It takes a look at every runner, so a pass works it out once.
pub struct Loads<'a>(BTreeMap<&'a ScaleSetName, Load>);

impl Loads<'_> {
    pub fn of(&self, set: &ScaleSet) -> Load {
        self.0.get(&set.wanted.name).copied().unwrap_or_default()
    }
}

impl Load {
    fn add(&mut self, runner: &Runner, is_silent: bool, set: &ScaleSet) {
        let Some(started) = runner.timeline.job_started else { return };
        self.shown += u32::from(!is_silent || runner.timeline.job_ended.is_none());
        if runner.phase < Phase::Stopping && runner.timeline.job_ended.is_some() {
            self.outliving += 1;
        } else if runner.phase < Phase::Stopping {
            let is_settled = set.running.is_some_and(|(_, at)| at.since(started) > SETTLED);
            self.held += 1;
            self.settled += u32::from(is_settled);
            self.silent += u32::from(is_settled && is_silent);
            let is_counted = set.running.is_some_and(|(_, at)| at >= started);
            let is_fresh = !is_settled && is_counted && runner.job.is_some();
            self.fresh += u32::from(is_fresh);
            self.doubtful +=
                u32::from((is_settled || is_fresh) && (is_silent || runner.job.is_none()));
        }
    }

    /// How many of these jobs the set does not count as running, as when their end was never told.
    pub fn unconfirmed_by(self, set: &ScaleSet) -> u32 {
        set.running.map_or(0, |(running, _)| self.settled.saturating_sub(running))
    }

    /// Whether the set's count is too low to have both these jobs and so many `others`.
    pub fn overfills(self, set: &ScaleSet, others: u32) -> bool {
        set.running.is_some_and(|(running, _)| self.settled.saturating_add(others) > running)
    }

    /// Whether the set's count leaves no job for any runner on a silent node.
    pub fn excludes_the_silent(self, set: &ScaleSet) -> bool {
        self.silent > 0 && self.unconfirmed_by(set) >= self.silent
    }
}

/// How many of a set's jobs have no runner. Its count covers running jobs too, so those are taken
/// off: as many as our runners hold, or as the set says are running if that is more. `leaving`
/// jobs have just ended in their guests, and `named` ones are known by their messages to wait.
fn waiting_in(set: &ScaleSet, load: Load, leaving: u32, named: u32) -> u32 {
    let running = set.running.map_or(0, |(running, _)| running);
    // A job that has just begun must not pass for an older one that the set no longer counts.
    let displaced = (load.settled + load.fresh).saturating_sub(running).min(load.doubtful);
    let uncounted = load.unconfirmed_by(set).max(displaced);
    // A set may say that a job has ended, and go on counting it until it has.
    let held = (load.held - uncounted).max(running.min(load.held + load.outliving));
    let by_us = set.assigned.saturating_sub(held + leaving);
    let by_github = set.assigned.saturating_sub(running);
    by_us.min(by_github.max(named))
}

impl Cluster {
    /// For each pool that has jobs or a scale set, whether or not it is still in the fleet.
    pub(crate) fn queues(&self) -> BTreeMap<PoolName, Queue> {
        let (loads, mut busy) = (self.loads(), BTreeMap::<_, u32>::new());
        for runner in
            self.runners.values().filter(|it| it.took_job() && !self.is_on_silent_node(it))
        {
            *busy.entry(&runner.pool).or_default() += 1;
        }
        let mut queues = BTreeMap::<_, Queue>::new();
        for (pool, waiting) in self.waiting_by_webhook(|pool| busy.get(pool).copied().unwrap_or(0))
        {
            queues.entry(pool).or_default().waiting = waiting;
        }
        for (pool, tally) in &self.jobs.index().by_pool {
            let queue = queues.entry(pool.clone()).or_default();
            (queue.stranded, queue.unassigned) = (tally.stranded, tally.unassigned);
            (queue.unservable, queue.maybe_stranded) =
                (tally.unservable_by_webhook, tally.stranded);
        }
        for (name, set) in self.scale_sets.iter() {
            let of_set = self.queue_in(set, loads.of(set));
            self.discount_reassigned(set, of_set.unnamed, &mut queues);
            let queue = queues.entry(self.server_of(name).clone()).or_default();
            queue.waiting = queue.waiting.saturating_add(of_set.waiting);
            queue.unservable = queue.unservable.saturating_add(of_set.unservable);
            queue.unnamed = queue.unnamed.saturating_add(of_set.unnamed);
            let own = queues.entry(name.pool.clone()).or_default();
            own.untracked = own.untracked.saturating_add(of_set.untracked);
            own.is_hidden |= set.wanted.unwanted_since.is_none() && set.is_full();
        }
        queues
    }

    /// A job that a set counts and has not named may be one that we take to be in no set, as the
    /// item that assigned it again was lost. It must not be counted twice.
    fn discount_reassigned(
        &self,
        set: &ScaleSet,
        unnamed: u32,
        queues: &mut BTreeMap<PoolName, Queue>,
    ) {
        let mut left = unnamed.saturating_sub(set.stale_count);
        if left == 0 {
            return;
        }
        // The set's own pool comes first, as the labels of one that has been removed are not known.
        let mut queues = Vec::from_iter(queues);
        queues.sort_by_key(|(name, _)| **name != set.wanted.name.pool);
        for (name, Queue { stranded, unassigned, .. }) in queues {
            let could_be_its = || {
                self.fleet
                    .pool(name)
                    .is_none_or(|pool| !pool.labels.is_disjoint(&set.wanted.labels))
            };
            // A set that takes no jobs is not where one that GitHub stopped assigning has gone.
            let kinds = (set.capacity() > 0).then_some(stranded).into_iter().chain([unassigned]);
            for jobs in kinds.filter(|it| **it > 0 && could_be_its()) {
                let same = left.min(*jobs);
                (*jobs, left) = (*jobs - same, left - same);
            }
        }
    }

    /// The jobs that are assigned to one set, and have no runner.
    pub(crate) fn queue_in(&self, set: &ScaleSet, load: Load) -> Queue {
        let name = &set.wanted.name;
        let tally = self.jobs.index().by_pool.get(&name.pool).copied().unwrap_or_default();
        let memory = self.pools.get(self.server_of(name));
        let leaving = memory.map_or(0, |it| count(it.leaving.keys()));
        let named =
            tally.assigned.saturating_sub(memory.map_or(0, |it| count(it.unconfirmed.keys())));
        let all = waiting_in(set, load, leaving, named);
        // A job that has only just come is never mistaken for one of those that were passed over.
        let unservable =
            set.stale_count.saturating_add(tally.unservable).min(all.saturating_sub(named));
        let unnamed = all.saturating_sub(named.saturating_add(tally.unservable));
        let running = set.running.map_or(0, |(running, _)| running);
        let untracked = running.saturating_sub(load.shown + leaving);
        Queue { waiting: all - unservable, unservable, unnamed, untracked, ..Queue::default() }
    }

    pub(crate) fn loads(&self) -> Loads<'_> {
        let mut loads = BTreeMap::<_, Load>::new();
        for runner in self.runners.values().filter(|runner| runner.took_job()) {
            if let Some(set) = self.set_of(runner) {
                loads.entry(&set.wanted.name).or_default().add(
                    runner,
                    self.is_on_silent_node(runner),
                    set,
                );
            }
        }
        Loads(loads)
    }

    pub(crate) fn load_of(&self, set: &ScaleSet) -> Load {
        self.loads().of(set)
    }

    /// The scale set that a runner is registered in or, if that is no longer known, its pool's.
    pub(crate) fn set_of(&self, runner: &Runner) -> Option<&ScaleSet> {
        match self.registrations.get(&runner.name).map(|it| &it.via) {
            Some(Via::ScaleSet(name)) => self.scale_sets.get(name),
            Some(Via::Rest { .. }) => None,
            None => self.set_in_use(&runner.pool).or_else(|| {
                self.scale_sets.values().find(|set| set.wanted.name.pool == runner.pool)
            }),
        }
    }

    /// The live runners that are registered in a set, or may be.
    pub(crate) fn runners_in_set(&self, name: &ScaleSetName) -> impl Iterator<Item = &Runner> {
        self.runners.values().filter(move |runner| {
            runner.is_claimed()
                && match self.registrations.get(&runner.name).map(|it| &it.via) {
                    Some(via) => matches!(via, Via::ScaleSet(its) if its == name),
                    None => runner.pool == name.pool,
                }
        })
    }

    pub(crate) fn is_on_silent_node(&self, runner: &Runner) -> bool {
        self.node_of(runner).is_some_and(|node| node.health != Health::Ready)
    }

    /// Each pool's share of the queued webhook jobs, given how many of its runners are `busy`.
    pub(crate) fn waiting_by_webhook(
        &self,
        busy: impl Fn(&PoolName) -> u32,
    ) -> BTreeMap<PoolName, u32> {
        let unconfirmed =
            |pool: &PoolName| self.pools.get(pool).map_or(0, |it| count(it.unconfirmed.keys()));
        let room = |name: &PoolName| {
            let limit = self.fleet.pool(name).and_then(|pool| pool.max_runners).unwrap_or(u32::MAX);
            limit.saturating_sub(busy(name)).saturating_add(unconfirmed(name))
        };
        let mut waiting = demand::spread(&self.jobs.index().by_route, &self.serving.unable, room);
        waiting.iter_mut().for_each(|(pool, jobs)| *jobs = jobs.saturating_sub(unconfirmed(pool)));
        waiting
    }

    /// How many jobs each pool's full scale set hides, as far as their webhooks have told us.
    pub(crate) fn hidden_jobs<'a>(
        &self,
        queues: impl Iterator<Item = (&'a PoolName, Queue)> + Clone,
        now: Time,
    ) -> BTreeMap<PoolName, u32> {
        let mut hidden = BTreeMap::new();
        let hiding = Vec::from_iter(queues.clone().filter(|it| it.1.is_hidden).map(|it| it.0));
        if hiding.is_empty() {
            return hidden;
        }
        let (in_sets, by_webhook): (Vec<_>, Vec<_>) =
            self.jobs.values().partition(|it| it.demand == Demand::ScaleSet);
        let mut shown = BTreeMap::<_, u32>::new();
        in_sets.iter().for_each(|it| *shown.entry((it.job.run_id, &it.job.name)).or_default() += 1);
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
            // A job that was queued while the set had room was assigned, and its later events were lost.
            let hides = |pool: &&PoolName| {
                let full_since = self.pools.get(*pool).and_then(|it| it.full_since).unwrap_or(now);
                full_since.since(record.heard) < SETTLED
            };
            let pools = Vec::from_iter(record.candidates(&self.fleet).map(|pool| &pool.name));
            if let Some(pool) = pools.iter().copied().filter(|it| hiding.contains(it)).find(hides) {
                jobs.push((pool, pools));
            }
        }
        // A job that any of its pools' sets counts and has not named is likely among these.
        let mut unnamed = BTreeMap::from_iter(queues.map(|(pool, queue)| (pool, queue.unnamed)));
        jobs.sort_by_key(|(_, pools)| pools.len());
        for (pool, pools) in jobs {
            match unnamed.iter_mut().find(|(it, left)| **left > 0 && pools.contains(it)) {
                Some((_, left)) => *left -= 1,
                None => *hidden.entry(pool.clone()).or_default() += 1,
            }
        }
        hidden
    }
}
