//! The budget for demand that runners cannot satisfy.
//!
//! GitHub may count a job and give it to no runner: the count is stale, or the runner group does not
//! admit the repository. Each time that listening runners have idled beside the same jobs is a
//! round. A webhook job moves to its next pool after a round. After two rounds in each of its pools
//! a job is unservable. It is then no demand, and only one probe at a time tries it, ever less often.

use std::{cell::LazyCell, collections::BTreeSet, time::Duration};

use tartfleet_model::{
    Demand, EventKind, JobState, Node, NodeName, Phase, PoolName, Refusal, Runner, RunnerSpec, Time,
};

use crate::{
    Cluster, ScaleSet,
    demand::{Snapshot, is_supply},
    errands::doubling,
    job_record::JobRecord,
    queue::SETTLED,
};

pub const ROUNDS: u32 = 2;
/// Stands for the rounds of a pool that cannot start a runner to try a job with.
const SKIPPED: u32 = u32::MAX;
/// The scheduler may put a probe on the same node again, so only this many skip their pause.
const HURRIED_PROBES: u32 = 3;
const LONGEST_PAUSE: Duration = Duration::from_mins(15);
/// Demand that comes back within this carries on with the pauses that it had reached.
const MEMORY: Duration = Duration::from_hours(1);
/// The runners for a second round are listening within this.
const BETWEEN_ROUNDS: Duration = Duration::from_mins(5);
/// A probe gets the room that was found for it within this, even if a warm VM has to go first.
const PLACING: Duration = Duration::from_mins(1);
const MAX_REPOSITORIES: usize = 1000;

/// What one pool's runners have lately been passed over for.
#[derive(Clone, Debug, Default)]
pub struct Rounds {
    current: Option<Round>,
    /// When the last one ended, and how many of its jobs were only a count.
    last: Option<(Time, u32)>,
    /// How many have ended while the pool had unservable jobs.
    probes: u32,
    /// Where runners idled, as far as it takes to tell one node from several.
    nodes: BTreeSet<NodeName>,
    /// Whether the pool is to have a probe just now.
    pub is_probing: bool,
    /// Whether the jobs that still count may be about to turn out unservable.
    pub is_in_doubt: bool,
}

#[derive(Clone, Debug)]
struct Round {
    since: Time,
    idled: Duration,
    /// The fewest jobs that were only a count at any time.
    unnamed: u32,
}

impl Rounds {
    /// Whether runners have been passed over for the demand that the pool has now.
    pub fn has_begun(&self) -> bool {
        self.last.is_some() && !self.nodes.is_empty()
    }

    /// Counts the time that has `passed`. Returns a round that has now ended.
    fn advance(&mut self, snapshot: &Snapshot, passed: Duration, now: Time) -> Option<Round> {
        let (queue, patience) = (snapshot.queue, snapshot.patience);
        let is_between_rounds = self.last.is_some_and(|(at, _)| now.since(at) < BETWEEN_ROUNDS);
        self.is_in_doubt = is_between_rounds && self.has_begun() && queue.unservable == 0;
        if queue.waiting == 0 && !queue.needs_probes() {
            (self.current, self.nodes) = Default::default();
            self.last = self.last.filter(|(at, _)| now.since(*at) < MEMORY).map(|(at, _)| (at, 0));
            self.probes *= u32::from(self.last.is_some());
            return None;
        }
        // Every runner idles for a moment, which in a busy pool would add up.
        let idle = snapshot.runners.iter().filter(|runner| {
            is_supply(runner)
                && runner.timeline.listening.is_some_and(|at| now.since(at) >= patience / 8)
        });
        let nodes: Vec<_> = idle.filter_map(|runner| runner.node.as_ref()).take(2).collect();
        if let Some(round) = &mut self.current {
            round.unnamed = round.unnamed.min(queue.unnamed);
        }
        if nodes.is_empty() {
            return None;
        }
        self.is_in_doubt = true;
        self.current.iter_mut().for_each(|round| round.idled += passed);
        let fresh = Round { since: now, idled: Duration::ZERO, unnamed: queue.unnamed };
        self.current.get_or_insert(fresh);
        // It ends a little before its runners are retired, at the end of their patience. A probe is
        // timed by itself, or with a short patience it would be gone first, and another be needed.
        let length = patience * 3 / 4;
        let probes = snapshot.runners.iter().filter(|it| it.is_probe && is_supply(it));
        let has_probed = (probes.filter_map(|it| it.timeline.listening))
            .any(|at| now.since(at) >= length && self.last.is_none_or(|(ended, _)| at >= ended));
        let round = self.current.take_if(|round| has_probed || round.idled >= length)?;
        let untold = 2_usize.saturating_sub(self.nodes.len());
        self.nodes.extend(nodes.into_iter().take(untold).cloned());
        Some(round)
    }

    fn next_probe(&self, patience: Duration) -> Time {
        let pause = doubling(patience, self.probes.saturating_add(1), LONGEST_PAUSE);
        self.last.map_or(Time::default(), |(at, _)| at + pause)
    }
}

impl Cluster {
    pub(crate) fn judge_demand(&mut self, passed: Duration, now: Time) {
        self.skip_unable_pools();
        // Each pool's rounds are changed on a copy, as the snapshots borrow the cluster.
        let mut all: Vec<_> =
            self.pools.iter().map(|(name, it)| (name.clone(), it.rounds.clone())).collect();
        let snapshots = self.snapshots(now);
        let wanting_room = LazyCell::new(|| {
            let pending =
                self.runners.values().filter(|it| it.phase == Phase::Pending && !it.is_probe);
            pending.map(|runner| &runner.spec).collect::<BTreeSet<_>>()
        });
        let mut ended = Vec::new();
        for (pool, rounds) in &mut all {
            let Some(snapshot) = snapshots.get(pool) else { continue };
            let queue = snapshot.queue;
            if let Some(round) = rounds.advance(snapshot, passed, now) {
                let stale = rounds.last.map_or(0, |(_, before)| before.min(round.unnamed));
                rounds.last = Some((now, round.unnamed));
                rounds.probes = rounds.probes.saturating_add(u32::from(rounds.is_probing));
                ended.push((pool.clone(), round.since, stale));
            }
            let is_under_way = |it: &&Runner| {
                it.is_probe
                    && is_supply(it)
                    && (it.phase > Phase::Pending || now.since(it.timeline.wanted) < PLACING)
            };
            let has_ended = ended.last().is_some_and(|it| it.0 == *pool);
            rounds.is_probing = queue.needs_probes()
                && ((rounds.is_probing && !has_ended && snapshot.runners.iter().any(is_under_way))
                    || self.may_probe(snapshot, rounds, &wanting_room, now));
        }
        drop(wanting_room);
        for (pool, rounds) in all {
            self.memory(&pool).rounds = rounds;
        }
        for (pool, since, stale) in ended {
            self.pass_over(&pool, since, stale, now);
        }
    }

    /// A webhook job that one pool has tried in vain does not wait for its turn in a pool that
    /// cannot serve. It is unservable, and so is probed, until that pool can.
    fn skip_unable_pools(&mut self) {
        if self.jobs.index().passed_over == 0 {
            return;
        }
        let changed = self.jobs.values().filter(|it| !it.passed_over.is_empty()).filter_map(|it| {
            let mut rounds = it.passed_over.clone();
            rounds.retain(|_, rounds| *rounds != SKIPPED);
            let has_tried =
                |pool: &PoolName| rounds.get(pool).is_some_and(|rounds| *rounds >= ROUNDS);
            if it.pools.iter().any(has_tried) {
                let unable = it.pools.iter().filter(|pool| self.serving.unable.contains(*pool));
                let skipped = Vec::from_iter(unable.filter(|pool| !has_tried(pool)).cloned());
                rounds.extend(skipped.into_iter().map(|pool| (pool, SKIPPED)));
            }
            (rounds != it.passed_over).then(|| JobRecord { passed_over: rounds, ..it.clone() })
        });
        for record in Vec::from_iter(changed) {
            self.file_job(record);
        }
    }

    /// `wanting_room` is what the runners for real jobs that have no node yet need.
    fn may_probe(
        &self,
        snapshot: &Snapshot,
        rounds: &Rounds,
        wanting_room: &BTreeSet<&RunnerSpec>,
        now: Time,
    ) -> bool {
        let (Some(spec), due) = (&snapshot.spec, rounds.next_probe(snapshot.patience)) else {
            return false;
        };
        // If runners idled on one node alone, that node may be at fault, so another is tried at once.
        let is_hurried = rounds.nodes.len() == 1 && rounds.probes < HURRIED_PROBES;
        let may_try =
            |node: &Node| now >= due || (is_hurried && !rounds.nodes.contains(&node.name));
        let fits = |node: &Node, spec| self.lasting_refusal(node, spec).is_none();
        let is_spare =
            |node: &Node| fits(node, spec) && !wanting_room.iter().any(|it| fits(node, it));
        // In a fleet that is never idle, it takes its turn like any runner, as the jobs may be real.
        let queues_for = |node: &Node| {
            now.since(due) >= LONGEST_PAUSE && node.refusal(spec) == Some(Refusal::Full)
        };
        (now >= due || is_hurried)
            && self.each_node().any(|node| may_try(&node) && (is_spare(&node) || queues_for(&node)))
    }

    /// Notes a round against each job that has waited for the pool `since` it began.
    fn pass_over(&mut self, pool: &PoolName, since: Time, stale: u32, now: Time) {
        let unservable = |it: &Self| it.queues().get(pool).map_or(0, |queue| queue.unservable);
        let before = unservable(self);
        let sets = self.scale_sets.keys_where(|set| self.server_of(&set.wanted.name) == pool);
        let waited = |record: &JobRecord| {
            let is_its = match record.demand {
                Demand::Webhook => record.pools.contains(pool),
                Demand::ScaleSet => sets.iter().any(|set| Some(&set.pool) == record.set_pool()),
            };
            is_its && record.job.state == JobState::Queued && record.heard <= since
        };
        for id in self.jobs.keys_where(waited) {
            if let Some(mut record) = self.jobs.get(&id).cloned() {
                let rounds = record.passed_over.entry(pool.clone()).or_default();
                *rounds = rounds.saturating_add(1);
                self.file_job(record);
            }
        }
        let mut left = stale;
        for name in sets {
            let Some(set) = self.scale_sets.get(&name) else { continue };
            let its = self.queue_in(set, self.load_of(set)).unnamed.min(left);
            left -= its;
            self.scale_sets.edit(&name, |set| set.stale_count = set.stale_count.max(its));
        }
        if let jobs @ 1.. = unservable(self).saturating_sub(before) {
            let detail =
                format!("GitHub counts {jobs} waiting, and gave idle runners none of them");
            self.note(EventKind::Unservable, pool, &detail, now);
        }
    }

    /// A job `began` in `pool`. `waited` is its record until now, if it had one.
    pub(crate) fn learn_from_start(
        &mut self,
        pool: &PoolName,
        waited: Option<&JobRecord>,
        repository: &str,
        began: Time,
    ) {
        let repository = repository.to_lowercase();
        let passed_in = || waited.into_iter().flat_map(|it| it.passed_over.keys());
        if passed_in().any(|it| it != pool) && self.shunned.len() < MAX_REPOSITORIES {
            self.shunned.entry(repository.clone()).or_default().extend(passed_in().cloned());
        }
        if let Some(shunned) = self.shunned.get_mut(&repository) {
            shunned.remove(pool);
        }

        // It was among those that were passed over, so the others may well be served now too.
        let is_set = || self.scale_sets.keys().any(|set| self.server_of(set) == pool);
        // Late news of a start says nothing against the rounds that have passed since.
        let last = self.pools.get(pool).and_then(|it| it.rounds.last);
        let is_news = last.is_none_or(|(ended, _)| ended.since(began) < SETTLED);
        if is_news && (passed_in().any(|it| it == pool) || (waited.is_none() && is_set())) {
            self.forgive_demand(pool);
        }
    }

    fn forgive_demand(&mut self, pool: &PoolName) {
        self.memory(pool).rounds = Rounds::default();
        let marked = self.jobs.index().passed_over > 0;
        let marked = marked.then(|| self.jobs.keys_where(|it| it.passed_over.contains_key(pool)));
        for id in marked.into_iter().flatten() {
            if let Some(mut record) = self.jobs.get(&id).cloned() {
                record.passed_over.remove(pool);
                self.file_job(record);
            }
        }
        let is_stale =
            |it: &ScaleSet| it.stale_count > 0 && self.server_of(&it.wanted.name) == pool;
        for name in self.scale_sets.keys_where(is_stale) {
            self.scale_sets.edit(&name, |set| set.stale_count = 0);
        }
    }
}
