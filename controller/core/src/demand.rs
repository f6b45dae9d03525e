//! The demand planner: from counts of waiting jobs to the runners to make and to retire.
//!
//! It never sees a job. GitHub gives a job to any runner that matches, so only the counts matter.

use std::{collections::BTreeMap, time::Duration};

use tartfleet_model::{
    Order, Phase, Pool, PoolName, Reason, Runner, RunnerName, RunnerSpec, Time, count,
};

/// A runner that GitHub gives nothing for this long, while jobs wait, is unknown to it or cut off.
const PASSED_OVER: Duration = Duration::from_mins(2);

/// How long a started runner may take to listen. Only its guest says so, so it may yet have a job.
const MUTE: Duration = Duration::from_mins(5);

/// One pool at one moment.
#[derive(Clone, Debug, Default)]
pub struct Snapshot<'a> {
    /// `None` if it has been removed from the fleet.
    pub pool: Option<&'a Pool>,
    /// What its next runner would be.
    pub spec: Option<RunnerSpec>,
    /// Its jobs that no runner has taken.
    pub waiting: u32,
    /// Since when it has had some; `None` if it has none.
    pub waiting_since: Option<Time>,
    /// Its live runners, but for those on silent nodes.
    pub runners: Vec<&'a Runner>,
    /// Those on nodes that are silent and not yet lost. They count only towards `max_runners`.
    pub silent: u32,
    /// Whether starts have been failing, and it is too soon to try again.
    pub backing_off: bool,
}

/// A pool's runners in numbers.
#[derive(Clone, Copy, Debug, Default)]
pub struct Census {
    /// Those that count towards `max_runners`.
    pub live: u32,
    pub supply: u32,
    pub busy: u32,
}

impl Census {
    pub fn add(&mut self, runner: &Runner) {
        self.live += 1;
        self.supply += u32::from(is_supply(runner));
        self.busy += u32::from(runner.took_job());
    }

    /// For a runner as it was added.
    pub fn remove(&mut self, runner: &Runner) {
        self.live -= 1;
        self.supply -= u32::from(is_supply(runner));
        self.busy -= u32::from(runner.took_job());
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Plan {
    pub create: u32,
    pub retire: Vec<(RunnerName, Reason)>,
    /// Why some waiting jobs get no runner; `None` if all do.
    pub shortfall: Option<Shortfall>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Shortfall {
    MaxRunners(u32),
    BackingOff,
}

/// Whether a runner is, or will become, free to take a job.
pub fn is_supply(runner: &Runner) -> bool {
    runner.order != Order::Warm
        && !runner.took_job()
        && runner.retiring.is_none()
        && runner.phase < Phase::Stopping
}

pub fn plan(snapshot: &Snapshot, now: Time) -> Plan {
    let mut plan = Plan::default();
    let mut supply: Vec<_> = snapshot.runners.iter().copied().filter(|it| is_supply(it)).collect();
    let Some(pool) = snapshot.pool else {
        plan.retire.extend(supply.iter().map(|runner| (runner.name.clone(), Reason::Unwanted)));
        return plan;
    };
    let limit = pool.max_runners.unwrap_or(u32::MAX);
    let busy = count(snapshot.runners.iter().filter(|runner| runner.took_job()));

    // Those furthest along and longest awaited are kept first.
    supply.sort_by_key(|runner| (std::cmp::Reverse(runner.phase), runner.timeline.wanted));
    let (mut kept, mut dropped) = (0, 0);
    for runner in supply {
        let pending = runner.phase == Phase::Pending;
        let idle = runner.timeline.listening.map(|since| now.since(since));
        let ignored =
            idle.zip(snapshot.waiting_since).map(|(idle, since)| idle.min(now.since(since)));
        // A surplus VM is left for the next job. A surplus pending runner never gets one.
        let surplus =
            pending && (kept >= snapshot.waiting || Some(&runner.spec) != snapshot.spec.as_ref());
        let mute =
            idle.is_none() && runner.timeline.running.is_some_and(|at| now.since(at) >= MUTE);
        if mute {
            plan.retire.push((runner.name.clone(), Reason::StartFailed));
        } else if ignored >= Some(PASSED_OVER.min(pool.idle_timeout)) {
            plan.retire.push((runner.name.clone(), Reason::PassedOver));
        } else if idle >= Some(pool.idle_timeout) {
            plan.retire.push((runner.name.clone(), Reason::IdleTimeout));
        } else if surplus || busy + kept >= limit {
            plan.retire.push((runner.name.clone(), Reason::Unwanted));
            dropped += u32::from(pending);
        } else {
            kept += 1;
        }
    }

    // A VM counts towards the limit until it is gone.
    let live = count(&snapshot.runners) - dropped + snapshot.silent;
    let census = Census { live, supply: kept, busy };
    (plan.create, plan.shortfall) = lack(pool, snapshot.waiting, census, snapshot.backing_off);
    plan
}

/// How many runners to make for `waiting` jobs, and why that is not enough if it is not.
pub fn lack(
    pool: &Pool,
    waiting: u32,
    census: Census,
    backing_off: bool,
) -> (u32, Option<Shortfall>) {
    let limit = pool.max_runners.unwrap_or(u32::MAX);
    let room = limit.saturating_sub(census.live);
    match waiting.saturating_sub(census.supply) {
        0 => (0, None),
        _ if backing_off => (0, Some(Shortfall::BackingOff)),
        lacking if lacking > room => (room, Some(Shortfall::MaxRunners(limit))),
        lacking => (lacking, None),
    }
}

/// Shares out webhook jobs, given how many are `queued` for each list of matching pools. A job
/// counts for the first of its pools that has `room`, or for the very first if none has.
pub fn spread(
    queued: &BTreeMap<Vec<PoolName>, u32>,
    room: impl Fn(&PoolName) -> u32,
) -> BTreeMap<PoolName, u32> {
    // Jobs with few pools go first, or those with a choice would take their only room.
    let mut queued: Vec<_> = queued.iter().collect();
    queued.sort_by_key(|(pools, _)| pools.len());
    let mut counts = BTreeMap::<PoolName, u32>::new();
    for (pools, &jobs) in queued {
        let mut left = jobs;
        for pool in pools {
            let counted = counts.entry(pool.clone()).or_default();
            let taken = left.min(room(pool).saturating_sub(*counted));
            *counted += taken;
            left -= taken;
        }
        if let Some(first) = pools.first() {
            *counts.entry(first.clone()).or_default() += left;
        }
    }
    counts
}
