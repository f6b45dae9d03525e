//! What this leader remembers of each pool's recent past. None of it is stored.
//!
//! - `failing` is the back-off after failed starts.
//! - `rounds` times runners that idle beside waiting jobs.
//! - `usage` has how many jobs a pool gets, and how long they take.
//! - `warm` has how many warm VMs it may have.

mod failing;
mod rounds;
mod usage;
mod warm;

use std::{cmp::Reverse, collections::BTreeMap, time::Duration};

pub use failing::Failing;
pub use rounds::{EndedRound, LONGEST_PROBE_PAUSE, Rounds};
use tartfleet_model::base::{PoolName, Time};
use tartfleet_model::fleet::Fleet;
use tartfleet_model::placement::PoolPolicy;
use tartfleet_model::runner::{FailureCause, Phase, Reason, Runner};
use usage::{JobLength, RecentJobs};
pub use warm::WarmCount;

use crate::demand::Pace;

/// How long a place in the queue is kept for a runner's successor.
const KEEP_PLACE: Duration = Duration::from_mins(1);

#[derive(Debug, Default)]
pub struct Pools {
    by_name: BTreeMap<PoolName, PoolState>,
    policies: Vec<PoolPolicy>,
    policies_changed: bool,
}

#[derive(Debug, Default)]
pub struct PoolState {
    /// Whether a runner has been passed over since the last job began.
    pub passed_over: bool,
    /// Why the job source last refused to register a runner; `None` if it has registered one since.
    pub refusal: Option<String>,
    pub failing: Option<Failing>,
    pub rounds: Rounds,
    /// Since when the pool has had waiting jobs.
    pub waiting_since: Option<Time>,
    pub recent_jobs: RecentJobs,
    pub warm_target: Option<u32>,
    /// How many more warm VMs the scheduler may boot before the next reconcile pass.
    warm_room: i64,
    job_length: JobLength,
    places: Vec<Place>,
}

/// The place in the queue of a runner that has gone without a job.
#[derive(Debug)]
struct Place {
    wanted: Time,
    left: Time,
}

impl PoolState {
    fn clear_failures(&mut self) {
        self.failing = None;
        self.refusal = None;
        self.passed_over = false;
    }
}

impl Pools {
    pub fn get(&self, pool: &PoolName) -> Option<&PoolState> {
        self.by_name.get(pool)
    }

    pub fn failing(&self, pool: &PoolName) -> Option<&Failing> {
        self.get(pool)?.failing.as_ref()
    }

    pub fn pace_of(&self, pool: &PoolName, now: Time) -> Pace {
        self.failing(pool).map_or(Pace::Free, |failing| failing.pace(now))
    }

    /// Counts the jobs of earlier leaders, so that a new one shares the slots as the last did.
    pub fn recall<'a>(&mut self, runners: impl Iterator<Item = &'a Runner>) {
        for runner in runners {
            if let Some(began) = runner.timeline.job_started {
                let state = self.state_mut(&runner.pool);
                state.recent_jobs.add(began);
                state.job_length.add(runner);
            }
        }
    }

    /// Ends every back-off, as a change to the fleet may be the cure for what held a pool back.
    pub fn fleet_changed(&mut self) {
        for state in self.by_name.values_mut() {
            state.clear_failures();
            state.rounds = Rounds::default();
        }
    }

    /// Forgets the pools that have been removed, and the places that nobody has taken.
    pub fn expire(&mut self, fleet: &Fleet, now: Time) {
        self.by_name.retain(|name, state| {
            state.places.retain(|place| now.since(place.left) < KEEP_PLACE);
            fleet.pool(name).is_some()
        });
    }

    pub fn job_began(&mut self, pool: &PoolName, now: Time) {
        let state = self.state_mut(pool);
        state.clear_failures();
        state.recent_jobs.add(now);
    }

    /// A runner `on_trial` had an image that is being rolled out, so its failure delays no other
    /// start.
    pub fn runner_ended(&mut self, runner: &Runner, on_trial: bool, now: Time) {
        use Reason::*;
        self.state_mut(&runner.pool).job_length.add(runner);
        let Some(outcome) = runner.outcome.clone().filter(|_| !runner.took_job()) else { return };
        let was_awaited = !runner.is_probe
            && !runner.is_smoke_test
            && (runner.timeline.taken.is_some() || !runner.began_warm);
        if was_awaited && (runner.phase == Phase::Failed || outcome.reason == Drained) {
            self.keep_place(runner, now);
        }
        let state = self.state_mut(&runner.pool);
        state.passed_over |= outcome.reason == PassedOver;
        // The scheduler avoids a Mac whose macOS is too old, so there is nothing to wait out.
        let is_excused = on_trial || outcome.blame == Some(FailureCause::HostTooOld);
        if matches!(outcome.reason, StartFailed | VmLost | ExitedIdle) && !is_excused {
            state.failing = Some(Failing::after(state.failing.take(), runner, outcome, now));
        }
    }

    /// Keeps a runner's place, so that a failed start or a brief dip in demand sends no job to the
    /// back of the queue.
    pub fn keep_place(&mut self, runner: &Runner, now: Time) {
        self.state_mut(&runner.pool)
            .places
            .push(Place { wanted: runner.timeline.wanted, left: now });
    }

    /// When each of a pool's next runners counts as wanted from. The longest wait comes first.
    pub fn take_places(&mut self, pool: &PoolName, count: u32, now: Time) -> Vec<Time> {
        let places = &mut self.state_mut(pool).places;
        places.sort_by_key(|place| Reverse(place.wanted));
        (0..count).map(|_| places.pop().map_or(now, |place| place.wanted)).collect()
    }

    pub fn set_waiting_since(&mut self, pool: &PoolName, since: Option<Time>) {
        self.state_mut(pool).waiting_since = since;
    }

    pub fn set_refusal(&mut self, pool: &PoolName, why: Option<String>) {
        self.state_mut(pool).refusal = why;
    }

    pub fn set_rounds(&mut self, pool: &PoolName, rounds: Rounds) {
        self.state_mut(pool).rounds = rounds;
    }

    fn state_mut(&mut self, pool: &PoolName) -> &mut PoolState {
        self.by_name.entry(pool.clone()).or_default()
    }
}
