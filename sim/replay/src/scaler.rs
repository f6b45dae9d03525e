//! The scaler's rounds, and when each is held.

use std::time::Duration;

use tartfleet_capacity::{ScalerState, Snapshot, WIND_DOWN, calls, decide, notice};
use tartfleet_harness::Driver;
use tartfleet_model::base::{Invalid, Time, count};
use tartfleet_model::fleet::{Fleet, NodeGroup};
use tartfleet_model::host::{Host, HostInventory, HostState, Intent};
use tartfleet_model::placement::PoolPolicy;

use crate::{agenda::floor, aws::Aws, github::Backlog, pace::Pace};

/// The real scaler's pauses: between rounds, and after a round that changed something.
const INTERVAL: Duration = Duration::from_secs(15);
const PROMPTLY: Duration = Duration::from_secs(2);
/// While jobs come and go, and none has waited for `grow_after`, a round only samples the need.
const BUSY_INTERVAL: Duration = Duration::from_mins(5);
/// While no job comes or goes, rounds are held only at multiples of this.
const QUIET_INTERVAL: Duration = Duration::from_mins(10);
const HOSTS_PER_INTERVAL: u32 = 25;
/// AWS changes only as we ask, so a survey is needed only for what depends on a host's age.
const SURVEY_INTERVAL: Duration = Duration::from_hours(1);

pub struct Scaler {
    pub state: ScalerState,
    pub next_round: Time,
    /// Whether to hold every round, as the real scaler does, however quiet it is.
    skips_nothing: bool,
    /// The inventory, for as long as it agrees with AWS and no node can change it. A round can then
    /// skip its survey and its calls.
    steady: Option<HostInventory>,
    next_survey: Time,
    /// `None` if no job could change the number of hosts.
    grow_after: Option<Duration>,
    /// What the month has cost is brought up to date only by a survey.
    has_budget: bool,
    /// How soon to look again if a job ends, as that may let a draining host go.
    after_job: Duration,
    pace: Pace,
}

impl Scaler {
    pub fn new(start: Time, fleet: &Fleet) -> Self {
        Self {
            state: ScalerState::default(),
            next_round: start,
            skips_nothing: false,
            steady: None,
            next_survey: start,
            grow_after: fleet.node_groups.iter().any(can_grow).then_some(fleet.scaling.grow_after),
            has_budget: fleet.scaling.monthly_budget.is_some(),
            after_job: BUSY_INTERVAL,
            pace: Pace::default(),
        }
    }

    pub fn skip_nothing(&mut self) {
        self.skips_nothing = true;
    }

    /// The next round sees the node, so that its host is not taken to have been slower than it was.
    pub fn node_joined(&mut self, now: Time) {
        self.steady = None;
        self.next_round = self.next_round.min(next(now, self.pace.of(INTERVAL)));
    }

    /// Jobs have come or gone. The next round is held when the real scaler could first act on that.
    pub fn wake(&mut self, backlog: Backlog, now: Time) {
        let sampling = self.grow_after.map(|_| next(now, self.pace.of(self.after_job)));
        let due = sampling.into_iter().chain(self.round_for(backlog, now));
        self.next_round = due.fold(self.next_round, Time::min);
    }

    /// The first round that could buy a host for a job that is queued.
    fn round_for(&self, backlog: Backlog, now: Time) -> Option<Time> {
        let due = backlog.since? + self.grow_after?;
        Some(next(due.max(now), self.pace.of(INTERVAL)))
    }

    pub fn round(
        &mut self,
        cluster: &mut Driver,
        aws: &mut Aws,
        backlog: Backlog,
        now: Time,
    ) -> Result<(), Invalid> {
        self.pace.follow(backlog.jobs);
        let quiet = next(now, QUIET_INTERVAL.max(self.pace.of(INTERVAL)));
        let may_skip = !self.skips_nothing && now < self.next_survey;
        if aws.surveys.is_empty()
            || (may_skip && self.grow_after.is_none() && self.steady.is_some())
        {
            self.next_round = quiet;
            return Ok(());
        }
        let steady = self.steady.take().filter(|_| may_skip);
        let (is_steady, mut changed) = (steady.is_some(), false);
        let mut inventory = steady.unwrap_or_else(|| {
            let facts = notice(&cluster.host_inventory(), &aws.surveys, now);
            changed = facts.iter().any(|intent| !matches!(intent, Intent::Surveyed { .. }));
            cluster.submit_intents(&facts, now);
            aws.drop_released();
            self.next_survey =
                next(now, if self.has_budget { QUIET_INTERVAL } else { SURVEY_INTERVAL });
            cluster.host_inventory()
        });

        let (pools, runners) = (cluster.policies(), cluster.live_runners().collect());
        let nodes = cluster.watched_nodes();
        let snapshot =
            Snapshot { inventory: &inventory, surveys: &aws.surveys, pools, nodes, runners, now };
        let decision = decide(&snapshot, &mut self.state);
        let is_cold = self.grow_after.is_some() && is_cold(&snapshot);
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
        // A large fleet's hosts are released in batches, or each would cost a look at all the others.
        let batch = INTERVAL * (count(&inventory.hosts) / HOSTS_PER_INTERVAL).max(1);
        let deadline = next_deadline(&inventory, now).filter(|_| self.grow_after.is_some());
        let due = [
            changed.then(|| now + PROMPTLY),
            (is_cold || self.skips_nothing).then(|| next(now, self.pace.of(INTERVAL))),
            self.round_for(backlog, now),
            deadline.map(|at| if batch > INTERVAL { next(at, batch) } else { at }),
        ];
        self.next_round = due.into_iter().flatten().fold(quiet, Time::min);
        let is_draining = inventory.hosts.iter().any(|host| host.state == HostState::Draining);
        self.after_job = if is_draining { batch * 4 } else { BUSY_INTERVAL };
        self.steady = (!changed && !is_draining).then_some(inventory);
        Ok(())
    }
}

/// Whether the number of its hosts can ever change.
pub fn can_grow(group: &NodeGroup) -> bool {
    group.min_hosts < group.max_hosts || group.schedule.is_some()
}

fn next(now: Time, step: Duration) -> Time {
    floor(now, step) + step
}

/// Whether any pool has fewer warm VMs than its target.
fn is_cold(Snapshot { pools, runners, .. }: &Snapshot) -> bool {
    pools.iter().filter(|pool| pool.warm_demand.is_none()).any(
        |PoolPolicy { name, warm_limit, .. }| {
            let warm = runners.iter().filter(|runner| runner.is_warm() && runner.pool == *name);
            warm.count() < *warm_limit as usize
        },
    )
}

/// The first round in which a host's age alone could change what is decided.
fn next_deadline(inventory: &HostInventory, now: Time) -> Option<Time> {
    let releasable = inventory.hosts.iter().filter_map(Host::releasable_from);
    let left = releasable.map(|from| from.since(now));
    let deadlines = left.flat_map(|left| [left.saturating_sub(WIND_DOWN), left]);
    deadlines.filter(|left| !left.is_zero()).min().map(|left| now + left)
}
