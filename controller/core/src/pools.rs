//! Runs the demand planner over each pool, and carries out its plans.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use tartfleet_model::{
    Admission, Blame, Health, ImageRef, NodeName, Order, Outcome, Phase, Pool, PoolName, Reason,
    Runner, RunnerName, Time, count,
};

use crate::{
    Cluster,
    demand::{self, Snapshot},
    errands::backoff,
    warm::WarmMemory,
};

/// How long GitHub's events are allowed to trail what a guest shows.
pub const EVENT_LAG: Duration = Duration::from_secs(30);
/// The same for a scale set's count, which comes with no queue in between.
const COUNT_LAG: Duration = Duration::from_secs(5);
/// How long a place in the queue is kept for a runner's successor.
const KEEP_PLACE: Duration = Duration::from_mins(1);
const MAX_START_BACKOFF: Duration = Duration::from_secs(30);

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
    rounds: u32,
    at: Time,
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
            rounds => self.at + backoff(rounds - 1, MAX_START_BACKOFF),
        }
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
        let was_awaited = runner.timeline.taken.is_some() || !runner.began_warm;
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
            let is_outdated =
                || (it.is_claimed() && self.is_misregistered(it)) || self.has_barred_image(it);
            let reason = if is_draining {
                Some(Reason::Drained)
            } else {
                is_outdated().then_some(Reason::Unwanted)
            };
            reason.map(|reason| (it.name.clone(), reason))
        });
        for (name, reason) in unfit.collect::<Vec<_>>() {
            self.retire(&name, reason, now);
        }

        let snapshots = self.snapshots(now).into_iter();
        let plans =
            snapshots.map(|(name, it)| (name.clone(), it.waiting_since, demand::plan(&it, now)));
        for (pool, waiting_since, plan) in plans.collect::<Vec<_>>() {
            self.memory(&pool).waiting_since = waiting_since;
            for (name, reason) in plan.retire {
                self.retire(&name, reason, now);
            }
            self.create_runners(&pool, plan.create, now);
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

    pub(crate) fn is_backing_off(&self, pool: &Pool, now: Time) -> bool {
        let failing = self.pools.get(&pool.name).and_then(|memory| memory.failing.as_ref());
        failing.is_some_and(|failing| now < failing.retry_at())
    }

    /// Every pool in the fleet, and every removed one that still has runners.
    pub(crate) fn snapshots(&self, now: Time) -> BTreeMap<&PoolName, Snapshot<'_>> {
        let mut snapshots = BTreeMap::<_, Snapshot>::new();
        for pool in &self.fleet.pools {
            let snapshot = Snapshot {
                pool: Some(pool),
                spec: Some(self.spec_of(pool)),
                backing_off: self.is_backing_off(pool, now),
                ..Snapshot::default()
            };
            snapshots.insert(&pool.name, snapshot);
        }
        // A warm runner is no supply, and makes way under `max_runners`.
        for runner in self.runners.values().filter(|it| it.order != Order::Warm) {
            let snapshot = snapshots.entry(&runner.pool).or_default();
            match self.node_of(runner).map(|node| node.health) {
                None | Some(Health::Ready) => snapshot.runners.push(runner),
                Some(Health::NotReady) => snapshot.silent += 1,
                Some(Health::Lost) => {}
            }
        }

        let by_webhook = self.waiting_by_webhook(|pool| {
            let runners = snapshots.get(pool).into_iter().flat_map(|it| &it.runners);
            count(runners.filter(|runner| runner.took_job()))
        });
        for (name, snapshot) in &mut snapshots {
            let sets = self.set_in_use(name).into_iter().chain(self.sets_left_by(name));
            let in_sets = sets.map(|set| self.waiting_in_set(set, &snapshot.runners));
            let by_webhook = by_webhook.get(*name).copied().unwrap_or_default();
            snapshot.waiting = in_sets.fold(by_webhook, u32::saturating_add);
            let since = self.pools.get(*name).and_then(|memory| memory.waiting_since);
            snapshot.waiting_since = (snapshot.waiting > 0).then(|| since.unwrap_or(now));
        }
        snapshots
    }

    /// Each pool's share of the queued webhook jobs, given how many of its runners are `busy`.
    pub(crate) fn waiting_by_webhook(
        &self,
        busy: impl Fn(&PoolName) -> u32,
    ) -> BTreeMap<PoolName, u32> {
        let unconfirmed = |pool: &PoolName| {
            self.pools.get(pool).map_or(0, |memory| memory.unconfirmed.len() as u32)
        };
        let room = |name: &PoolName| {
            // Its jobs are better off in a later pool whose VMs fit somewhere.
            let pool = self.fleet.pool(name).filter(|pool| self.fits_somewhere(pool, &self.fleet));
            pool.map_or(0, |pool| {
                let limit = pool.max_runners.unwrap_or(u32::MAX);
                limit.saturating_sub(busy(name)).saturating_add(unconfirmed(name))
            })
        };
        let mut waiting = demand::spread(&self.jobs.index().0, room);
        waiting.iter_mut().for_each(|(pool, jobs)| *jobs = jobs.saturating_sub(unconfirmed(pool)));
        waiting
    }
}
