//! The scaler's rounds, and when each is held.

use std::time::Duration;

use tartfleet_capacity::{ScalerState, Snapshot, WIND_DOWN, calls, decide, notice};
use tartfleet_harness::Driver;
use tartfleet_model::base::{Invalid, Time};
use tartfleet_model::host::{Host, HostInventory, HostState, Intent};
use tartfleet_model::placement::PoolPolicy;
use tartfleet_model::runner::Phase;

use crate::{agenda::floor, aws::Aws};

/// The real scaler's pauses: between rounds, and after a round that changed something.
const INTERVAL: Duration = Duration::from_secs(15);
const PROMPTLY: Duration = Duration::from_secs(2);
/// While nothing waits and no job comes or goes, rounds are held only at multiples of this.
const QUIET_INTERVAL: Duration = Duration::from_mins(10);

pub struct Scaler {
    pub state: ScalerState,
    pub next_round: Time,
    /// Whether to hold every round, as the real scaler does, however quiet it is.
    skips_nothing: bool,
    /// The inventory, for as long as it agrees with AWS and no node can change it. A round can then
    /// skip its survey and its calls.
    steady: Option<HostInventory>,
}

impl Scaler {
    pub fn new(start: Time, skips_nothing: bool) -> Self {
        Self { state: ScalerState::default(), next_round: start, skips_nothing, steady: None }
    }

    pub fn node_joined(&mut self) {
        self.steady = None;
    }

    /// Holds the next round when the real scaler would, as something has happened that it would see.
    pub fn wake(&mut self, now: Time) {
        self.next_round = self.next_round.min(next(now, INTERVAL));
    }

    pub fn round(&mut self, cluster: &mut Driver, aws: &mut Aws, now: Time) -> Result<(), Invalid> {
        let may_skip = !self.skips_nothing && now != floor(now, QUIET_INTERVAL);
        let steady = self.steady.take().filter(|_| may_skip);
        let (is_steady, mut changed) = (steady.is_some(), false);
        let mut inventory = steady.unwrap_or_else(|| {
            let facts = notice(&cluster.host_inventory(), &aws.surveys, now);
            changed = facts.iter().any(|intent| !matches!(intent, Intent::Surveyed { .. }));
            cluster.submit_intents(&facts, now);
            aws.drop_released();
            cluster.host_inventory()
        });

        let (pools, runners) = (cluster.policies(), cluster.live_runners().collect());
        let nodes = cluster.watched_nodes();
        let snapshot =
            Snapshot { inventory: &inventory, surveys: &aws.surveys, pools, nodes, runners, now };
        let decision = decide(&snapshot, &mut self.state);
        let is_waiting = is_waiting(&snapshot);
        cluster.set_plan(decision.plan);
        if !decision.intents.is_empty() {
            changed |=
                (cluster.submit_intents(&decision.intents, now) as usize) < decision.intents.len();
            inventory = cluster.host_inventory();
        }

        let may_differ = changed || !is_steady;
        for group in inventory.groups.iter().filter(|_| may_differ) {
            let survey =
                aws.surveys.get(&group.settings.id()).and_then(|result| result.as_ref().ok());
            for call in calls(group, &inventory, survey, now) {
                aws.call(&group.settings, call, now)?;
                changed = true;
            }
        }
        let due = match (changed, is_waiting || self.skips_nothing) {
            (true, _) => Some(now + PROMPTLY),
            (false, true) => Some(next(now, INTERVAL)),
            (false, false) => next_deadline(&inventory, now),
        };
        self.next_round = due.into_iter().fold(next(now, QUIET_INTERVAL), Time::min);
        let is_draining = inventory.hosts.iter().any(|host| host.state == HostState::Draining);
        self.steady = (!changed && !is_draining).then_some(inventory);
        Ok(())
    }
}

fn next(now: Time, step: Duration) -> Time {
    floor(now, step) + step
}

/// Whether any runner or warm target lacks room.
fn is_waiting(Snapshot { pools, runners, .. }: &Snapshot) -> bool {
    let is_cold = |pool: &PoolPolicy| {
        let warm = runners.iter().filter(|runner| runner.is_warm() && runner.pool == pool.name);
        pool.warm_demand.is_none() && warm.count() < pool.warm_limit as usize
    };
    runners.iter().any(|runner| runner.phase == Phase::Pending) || pools.iter().any(is_cold)
}

/// The first round in which a host's age alone could change what is decided.
fn next_deadline(inventory: &HostInventory, now: Time) -> Option<Time> {
    let releasable = inventory.hosts.iter().filter_map(Host::releasable_from);
    let left = releasable.map(|from| from.since(now));
    let deadlines = left.flat_map(|left| [left.saturating_sub(WIND_DOWN), left]);
    deadlines.filter(|left| !left.is_zero()).min().map(|left| now + left)
}
