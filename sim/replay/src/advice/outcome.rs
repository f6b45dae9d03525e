//! What one fleet's replay cost in a month, and how long its jobs waited.

use std::time::Duration;

use tartfleet_model::base::{MONTH, Money, Period};
use tartfleet_model::fleet::{Fleet, OwnedMacs, WaitTarget};

use super::months_of;
use crate::{Error, History, Replay, Scenario, Score, scaler::can_grow};

const HOUR: Duration = Duration::from_hours(1);

#[derive(Clone, Debug, PartialEq)]
pub struct Outcome {
    /// Of every kind.
    pub owned: u32,
    /// In a month.
    pub rented_hours: f64,
    /// How many hosts a Savings Plan pays for, whether they are rented or not.
    pub committed: u32,
    pub bill: Bill,
    pub p50: Duration,
    pub p90: Duration,
    pub p99: Duration,
    pub cancelled: usize,
    pub meets_target: bool,
    /// Whether some node group ever had all the hosts that it may.
    pub reached_max_hosts: bool,
    /// The host-hours of the first node group in each hour, and their price on demand.
    hourly: Vec<f64>,
    on_demand: Money,
    rent_on_demand: Money,
}

/// What a replay has to show, to be worth finishing.
#[derive(Clone, Copy, Debug)]
pub enum Need {
    /// A month costs no more than this.
    Under(Money),
    OnTarget,
}

/// For a month.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Bill {
    /// The owned Macs' price, spread over their lifetime.
    pub depreciation: Money,
    pub running: Money,
    pub rent: Money,
}

impl Bill {
    pub fn total(self) -> Money {
        Money(self.depreciation.0 + self.outgoings().0)
    }

    /// What is paid in the month, once the Macs are bought.
    pub fn outgoings(self) -> Money {
        Money(self.running.0 + self.rent.0)
    }

    /// The part that is known without a replay.
    pub(super) fn for_owning(kinds: &[OwnedMacs]) -> Self {
        let sum = |each: fn(&OwnedMacs) -> Money| {
            kinds.iter().map(|macs| Money(each(macs).0 * f64::from(macs.count))).sum()
        };
        Self {
            depreciation: sum(OwnedMacs::depreciation_per_month),
            running: sum(|macs| macs.running_cost_per_month),
            rent: Money::default(),
        }
    }
}

impl Outcome {
    /// Replays the scenario on the Macs of `fleet`. `None` if they could not run every job, or as
    /// soon as they are certain to fall short of the `need`. A Savings Plan could at best multiply
    /// the rent by `discount`.
    pub(super) fn of(
        scenario: &Scenario,
        fleet: &Fleet,
        need: Option<Need>,
        discount: f64,
    ) -> Result<Option<Self>, Error> {
        let fleet = scenario.with_macs_of(fleet)?;
        if !scenario.could_run_on(&fleet) {
            return Ok(None);
        }
        // Only a fleet that can grow has anything to learn.
        let shorter =
            (!fleet.node_groups.iter().any(can_grow)).then(|| scenario.without_learning());
        let scenario = shorter.as_ref().unwrap_or(scenario);
        let (scored, months) = (scenario.scored, months_of(scenario));
        let owning = Bill::for_owning(&fleet.owned_macs);
        let mut replay = Replay::with_head_start(scenario, &fleet)?;
        // A replay that is nearly done is finished, as even a near miss guides the search.
        for now in scored.days().take(scored.days().count() * 3 / 4) {
            replay.run_until(now)?;
            let falls_short = |need| match need {
                Need::Under(most) => {
                    owning.total().0 + replay.rent().0 / months * discount > most.0
                }
                Need::OnTarget => replay.has_missed(fleet.scaling.wait),
            };
            if need.is_some_and(falls_short) {
                return Ok(None);
            }
        }
        let history = match replay.finish() {
            Err(Error::NothingRan(_)) => return Ok(None),
            history => history?,
        };
        let score = Score::of(&history, scenario, scored);
        let rented: Duration = history.rented().map(|host| host.billed_in(scored)).sum();
        let rent = Money(history.rent_in(scored).0 / months);
        Ok(Some(Self {
            owned: fleet.owned_count(),
            rented_hours: rented.div_duration_f64(HOUR) / months,
            committed: 0,
            bill: Bill { rent, ..owning },
            p50: score.wait(50),
            p90: score.wait(90),
            p99: score.wait(99),
            cancelled: score.cancelled,
            meets_target: score.meets(fleet.scaling.wait),
            reached_max_hosts: fleet
                .node_groups
                .iter()
                .any(|group| history.most_hosts_in(&group.name) >= group.max_hosts),
            hourly: hourly(&history, &fleet, scored),
            on_demand: fleet
                .node_groups
                .first()
                .map(|group| group.price_per_hour)
                .unwrap_or_default(),
            rent_on_demand: rent,
        }))
    }

    /// A Savings Plan changes only the bill, so each commitment is priced on the same replay.
    pub(super) fn with_commitment(mut self, hosts: u32, price: Money) -> Self {
        let covered = (1..=hosts).map(|nth| self.use_of(nth)).sum::<f64>();
        let change = Money(price.0 * f64::from(hosts) - self.on_demand.0 * covered).over(MONTH);
        self.bill.rent = Money(self.rent_on_demand.0 + change.0);
        Self { committed: hosts, ..self }
    }

    pub(super) fn with_best_commitment(self, price: Option<Money>) -> Self {
        let Some(price) = price else { return self };
        let hosts = self.hosts_worth(price);
        self.with_commitment(hosts, price)
    }

    /// How many of its hosts are rented so often that they cost more than `price` in every hour.
    pub(super) fn hosts_worth(&self, price: Money) -> u32 {
        (1..).take_while(|&nth| self.use_of(nth) * self.on_demand.0 > price.0).last().unwrap_or(0)
    }

    /// The share of the time for which there was an `nth` host.
    fn use_of(&self, nth: u32) -> f64 {
        let used = self.hourly.iter().map(|hosts| (hosts - f64::from(nth - 1)).clamp(0.0, 1.0));
        used.sum::<f64>() / self.hourly.len().max(1) as f64
    }

    /// Those that meet the target come first, by their cost, and the rest by how far they miss it.
    pub(super) fn rank(&self, target: WaitTarget) -> (bool, f64) {
        (
            !self.meets_target,
            if self.meets_target { self.bill.total().0 } else { self.miss(target) },
        )
    }

    /// Its p90 or its p99 as a multiple of the target, whichever is the more. No wait is longer than
    /// a day, so each job that was cancelled after that adds one.
    pub(super) fn miss(&self, target: WaitTarget) -> f64 {
        let over = |wait: Duration, limit: Duration| wait.div_duration_f64(limit.max(HOUR / 3600));
        over(self.p90, target.p90).max(over(self.p99, target.p99)) + self.cancelled as f64
    }
}

fn hourly(history: &History, fleet: &Fleet, scored: Period) -> Vec<f64> {
    let first = fleet.node_groups.first().map(|group| &group.name);
    let hours = Vec::from_iter(scored.parts(HOUR));
    let mut hosts = vec![0.0; hours.len()];
    for host in history.rented().filter(|host| host.group.as_ref() == first) {
        let from = hours.partition_point(|hour| hour.until <= host.allocated);
        let billed = hours.iter().skip(from).map(|hour| host.billed_in(*hour));
        for (sum, time) in
            hosts.iter_mut().skip(from).zip(billed.take_while(|time| !time.is_zero()))
        {
            *sum += time.div_duration_f64(HOUR);
        }
    }
    hosts
}
