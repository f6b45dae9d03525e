//! Runs the demand planner over each pool, and carries out its plans.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use tartfleet_model::{
    Admission, Blame, Health, ImageRef, NodeName, Order, Outcome, Phase, Pool, PoolName, Reason,
    Runner, RunnerName, Time,
};

use crate::{
    Cluster,
    demand::{self, Pace, Snapshot},
    errands::{backoff, doubling},
    unservable::Rounds,
    warm::WarmMemory,
};

/// How long GitHub's events are allowed to trail what a guest shows.
pub const EVENT_LAG: Duration = Duration::from_secs(30);
/// The same for a scale set's count, which comes with no queue in between.
const COUNT_LAG: Duration = Duration::from_secs(5);
/// How long a place in the queue is kept for a runner's successor.
const KEEP_PLACE: Duration = Duration::from_mins(1);
const MAX_START_BACKOFF: Duration = Duration::from_secs(30);
/// After so many rounds of failed starts that are no one node's fault, one runner starts at a time.
const ROUNDS_TO_PROBE: u32 = 3;
/// A pool that has failed for this long is tried less often.
const ROUNDS_TO_SLOW: u32 = 12;
const SLOW_START_BACKOFF: Duration = Duration::from_mins(2);

/// What this leader remembers of a pool's recent past.
#[derive(Debug, Default)]
pub struct PoolMemory {
    /// Runners whose guests have shown a job that GitHub has yet to tell us of. That job still
    /// counts as queued, so without these each start would summon a needless VM.
    pub unconfirmed: BTreeMap<RunnerName, Time>,
    /// Likewise, runners that have finished a job which their scale set still counts.
    pub leaving: BTreeMap<RunnerName, Time>,
    /// Whether a runner has been passed over since the last job began.
    pub passed_over: bool,
    pub rounds: Rounds,
    /// Since when its scale set has had no room, and when it last had none.
    pub full_since: Option<Time>,
    pub last_full: Time,
    /// Towards the next runner of a new image, which takes 100.
    pub credit: u32,
    /// Where that image has failed since it last worked, as far as it takes to tell one from several.
    pub trial_failed_on: BTreeSet<NodeName>,
    pub warm: WarmMemory,
    pub warm_target: Option<u32>,
    pub job_length: JobLength,
    waiting_since: Option<Time>,
    /// Why GitHub last refused a JIT config; `None` if it has given one since.
    pub refusal: Option<String>,
    pub failing: Option<Failing>,
    /// When runners that went without a job were first wanted, and when they went.
    places: Vec<(Time, Time)>,
}

/// Starts that have failed since the last job began.
#[derive(Debug)]
pub struct Failing {
    pub rounds: u32,
    pub at: Time,
    pub outcome: Outcome,
    pub image: ImageRef,
    /// Where it has failed, as far as it takes to tell one node from several.
    pub nodes: BTreeSet<NodeName>,
}

impl Failing {
    /// No job is waiting on a warm VM, and a loop of boots would use up the host's addresses.
    pub fn warm_retry_at(&self) -> Time {
        self.at + backoff(self.rounds, Duration::from_mins(15))
    }

    /// One failure is retried at once, as it is most likely its node's alone.
    fn retry_at(&self) -> Time {
        match self.rounds {
            ..=1 => self.at,
            ROUNDS_TO_SLOW.. if self.is_general() => self.at + SLOW_START_BACKOFF,
            rounds => self.at + backoff(rounds - 1, MAX_START_BACKOFF),
        }
    }

    /// Whether the pool's starts keep failing, and not on one node alone.
    fn is_general(&self) -> bool {
        self.rounds >= ROUNDS_TO_PROBE
            && (self.nodes.len() > 1
                || matches!(self.outcome.blame, Some(Blame::Image | Blame::GitHub)))
    }

    /// Whether its jobs are better off in another pool for now. It then gets them again, as a test.
    pub fn is_resting(&self, now: Time) -> bool {
        let times = self.rounds.checked_sub(ROUNDS_TO_PROBE - 1).filter(|times| *times > 0);
        let rest = |times| doubling(Duration::from_mins(1), times, Duration::from_mins(15));
        times.is_some_and(|times| now < self.at + rest(times))
    }
}

/// The mean length of a pool's last few dozen jobs.
#[derive(Debug, Default)]
pub struct JobLength {
    jobs: u32,
    mean: Duration,
    /// Follows `mean` in steps, so that watchers are not told of every job.
    pub roughly: Option<Duration>,
}

impl JobLength {
    pub fn count(&mut self, runner: &Runner) {
        let Some((began, ended)) = runner.timeline.job_started.zip(runner.timeline.ended) else {
            return;
        };
        self.jobs = (self.jobs + 1).min(50);
        self.mean = self.mean - self.mean / self.jobs + ended.since(began) / self.jobs;
        if self.roughly.is_none_or(|it| it.abs_diff(self.mean) > it / 5) {
            self.roughly = Some(self.mean);
        }
    }
}

impl PoolMemory {
    pub fn forgive(&mut self) {
        (self.failing, self.refusal, self.passed_over) = (None, None, false);
    }

    /// So that a brief dip in demand, or a failed start, sends no job to the back of the queue.
    pub fn keep_place(&mut self, runner: &Runner, now: Time) {
        self.places.push((runner.timeline.wanted, now));
    }

    /// A runner `on_trial` had an image that is being rolled out, and holds the pool back in nothing.
    pub fn runner_ended(&mut self, runner: &Runner, on_trial: bool, now: Time) {
        use Reason::*;
        self.job_length.count(runner);
        let Some(outcome) = runner.outcome.clone().filter(|_| !runner.took_job()) else { return };
        let was_awaited = !runner.is_probe
            && !runner.is_smoke_test
            && (runner.timeline.taken.is_some() || !runner.began_warm);
        if was_awaited && (runner.phase == Phase::Failed || outcome.reason == Drained) {
            self.keep_place(runner, now);
        }
        self.passed_over |= outcome.reason == PassedOver;
        // Placement learns from a host that is too old, so there is nothing to wait out.
        let passing = on_trial || outcome.blame == Some(Blame::HostTooOld);
        if matches!(outcome.reason, StartFailed | VmLost | ExitedIdle) && !passing {
            let (image, nodes) = (runner.spec.image.clone(), BTreeSet::new());
            let failing = self.failing.get_or_insert(Failing {
                rounds: 0,
                at: now,
                outcome: outcome.clone(),
                image,
                nodes,
            });
            // Runners that set out together and fail together are one round.
            if failing.rounds == 0 || runner.timeline.scheduled >= Some(failing.at) {
                (failing.rounds, failing.at) = (failing.rounds.saturating_add(1), now);
            }
            if failing.nodes.len() < 2 && outcome.blame.is_none() {
                failing.nodes.extend(runner.node.clone());
            }
            (failing.outcome, failing.image) = (outcome, runner.spec.image.clone());
        }
    }

    fn expire(&mut self, now: Time) {
        self.unconfirmed.retain(|_, seen| now.since(*seen) < EVENT_LAG);
        self.leaving.retain(|_, seen| now.since(*seen) < COUNT_LAG);
        self.places.retain(|(_, left)| now.since(*left) < KEEP_PLACE);
    }

    /// When each of the next runners counts as wanted from, longest wait first.
    fn take_places(&mut self, count: u32, now: Time) -> Vec<Time> {
        self.places.sort_by_key(|&(wanted, _)| std::cmp::Reverse(wanted));
        (0..count).map(|_| self.places.pop().map_or(now, |(wanted, _)| wanted)).collect()
    }
}

impl Cluster {
    pub(crate) fn memory(&mut self, pool: &PoolName) -> &mut PoolMemory {
        self.pools.entry(pool.clone()).or_default()
    }

    pub(crate) fn plan_pools(&mut self, now: Time) {
        self.pools.retain(|name, _| self.fleet.pool(name).is_some());
        self.pools.values_mut().for_each(|memory| memory.expire(now));

        let supply = self.runners.values().filter(|it| demand::is_supply(it));
        let unfit = supply.filter_map(|it| {
            let is_draining =
                self.node_of(it).is_some_and(|it| it.admission() == Admission::Draining);
            let is_outdated = || {
                (it.is_claimed() && (self.is_misregistered(it) || self.keeps_a_set_waiting(it)))
                    || self.has_barred_image(it)
            };
            let reason = if is_draining {
                Some(Reason::Drained)
            } else {
                is_outdated().then_some(Reason::Unwanted)
            };
            reason.map(|reason| (it.name.clone(), reason))
        });
        let revived = self.runners.values().filter(|it| self.has_revived(it));
        let unfit = unfit.chain(revived.map(|it| (it.name.clone(), Reason::Unwanted)));
        for (name, reason) in unfit.collect::<Vec<_>>() {
            self.retire(&name, reason, now);
        }

        let plans = self.snapshots(now).into_iter().map(|(name, it)| {
            let has_probe = it.waiting > it.queue.waiting
                || it.runners.iter().any(|it| it.is_probe && demand::is_supply(it));
            (
                name.clone(),
                it.waiting_since,
                has_probe.then_some(it.queue.waiting),
                demand::plan(&it, now),
            )
        });
        for (pool, waiting_since, jobs, plan) in plans.collect::<Vec<_>>() {
            self.memory(&pool).waiting_since = waiting_since;
            for (name, reason) in plan.retire {
                self.retire(&name, reason, now);
            }
            self.create_runners(&pool, plan.create, now);
            jobs.into_iter().for_each(|jobs| self.mark_probe(&pool, jobs));
        }
    }

    /// A probing pool's runners beyond one for each of its waiting `jobs` are probes.
    fn mark_probe(&mut self, pool: &PoolName, jobs: u32) {
        let supply = self.runners.values().filter(|it| it.pool == *pool && demand::is_supply(it));
        let mut supply: Vec<_> =
            supply.map(|it| (it.is_probe, it.timeline.wanted, it.name.clone())).collect();
        supply.sort();
        for (place, (.., name)) in (0..).zip(supply) {
            self.edit_runner(&name, |runner| runner.is_probe = place >= jobs);
        }
    }

    pub(crate) fn create_runners(&mut self, pool: &PoolName, count: u32, now: Time) {
        let Some(spec) = self.fleet.pool(pool).map(|pool| self.spec_of(pool)) else { return };
        for wanted in self.memory(pool).take_places(count, now) {
            let name = RunnerName::new(&self.id, self.rng.u64(..));
            self.put_runner(Runner::pending(name, pool.clone(), spec.clone(), wanted));
        }
        self.curb_warmth(pool);
    }

    pub(crate) fn pace_of(&self, pool: &Pool, now: Time) -> Pace {
        match self.pools.get(&pool.name).and_then(|memory| memory.failing.as_ref()) {
            Some(failing) if now < failing.retry_at() => Pace::Paused,
            Some(failing) if failing.is_general() => Pace::OneAtATime,
            _ => Pace::Free,
        }
    }

    /// Every pool in the fleet, and every removed one that still has runners or jobs.
    pub(crate) fn snapshots(&self, now: Time) -> BTreeMap<PoolName, Snapshot<'_>> {
        let mut snapshots = BTreeMap::<_, Snapshot>::new();
        for pool in &self.fleet.pools {
            let snapshot = Snapshot {
                pool: Some(pool),
                spec: Some(self.spec_of(pool)),
                pace: self.pace_of(pool, now),
                ..Snapshot::default()
            };
            snapshots.insert(pool.name.clone(), snapshot);
        }
        let mut lacking_room = BTreeSet::new();
        // A warm runner is no supply, and makes way under `max_runners`.
        for runner in self.runners.values().filter(|it| it.order != Order::Warm) {
            if !snapshots.contains_key(&runner.pool) {
                snapshots.insert(runner.pool.clone(), Snapshot::default());
            }
            let Some(snapshot) = snapshots.get_mut(&runner.pool) else { continue };
            match self.node_of(runner).map(|node| node.health) {
                None | Some(Health::Ready) => snapshot.runners.push(runner),
                Some(health) => {
                    snapshot.silent += u32::from(demand::may_still_run(runner, health));
                    let has_job = runner.took_job() && runner.timeline.job_ended.is_none();
                    snapshot.unheard_jobs += u32::from(has_job);
                }
            }
            if runner.phase == Phase::Pending && lacking_room.len() < 2 {
                lacking_room.insert(&runner.pool);
            }
        }
        for (name, queue) in self.queues() {
            snapshots.entry(name).or_default().queue = queue;
        }
        for (name, snapshot) in &mut snapshots {
            let (memory, queue) = (self.pools.get(name), snapshot.queue);
            let is_probing = memory.is_some_and(|it| it.rounds.is_probing) && queue.needs_probes();
            snapshot.waiting = queue.waiting.saturating_add(is_probing.into());
            let since = memory.and_then(|memory| memory.waiting_since);
            snapshot.waiting_since = (snapshot.waiting > 0).then(|| since.unwrap_or(now));
            let should_yield = (is_probing || memory.is_some_and(|it| it.rounds.has_begun()))
                && lacking_room.iter().any(|pool| *pool != name);
            snapshot.patience =
                snapshot.pool.map(|it| demand::patience(it, should_yield)).unwrap_or_default();
        }
        snapshots
    }
}
