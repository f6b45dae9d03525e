//! The forecast: how many hosts to rent, and when, to meet a wait target at the least cost.
//!
//! 1. `queue_model` replays past jobs on fleets of every size, to find how many would have been late.
//! 2. `seasonality` averages that over like days into a typical week, and `level` scales it by how
//!    the last hours have gone.
//! 3. `rental` finds the cheapest way to rent hosts under the 24 h rule, given prices on lateness.
//! 4. `aim` says how many jobs may be late, going by real waits, and `price` finds the lowest
//!    prices that keep to it.
//!
//! `macs` is the fleet in `queue_model`, and `flow` is the solver that `rental` uses. `past` holds the
//! jobs, `lateness` is the table of late jobs by fleet size, and `outliers` caps unusual days. Time is
//! counted in steps of half an hour. Fleet sizes are counted in rungs: a rung is one Mac, or several
//! in a large fleet.
//!
//! All of it is worked out from the past jobs, so a new scaler forecasts as the last did.

mod aim;
mod flow;
mod lateness;
mod level;
mod macs;
mod outliers;
mod past;
mod price;
mod queue_model;
mod rental;
mod seasonality;

use std::{collections::BTreeMap, time::Duration};

pub use macs::{Macs, Shape};
pub use past::Past;
use tartfleet_model::base::{PoolName, Time};
use tartfleet_model::fleet::WaitTarget;
use tartfleet_model::host::ForecastHour;

use crate::{
    level::Level,
    past::{DAY, STEP, Step, WEEK},
    queue_model::QueueModel,
    rental::Terms,
    seasonality::{Losses, Week},
};

/// Jobs are learnt from once they are this many steps old, as by then nearly all have ended.
const SETTLING: i64 = 6;
/// The typical week and the price are worked out afresh after this many steps.
const RELEARN: i64 = 24;
/// How many steps ahead hosts are planned.
const HORIZON: i64 = 3 * DAY;
/// With fewer jobs than this in a week, no host is worth renting on the chance of one.
const FEWEST_JOBS: f32 = 10.0;

/// Pools that share one kind of host, and what is asked for them.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Subject {
    pub pools: BTreeMap<PoolName, Shape>,
    pub target: WaitTarget,
    /// How long before it can work a host has to be bought.
    pub lead: Duration,
}

/// The Macs that those pools have now, and the limits on more.
#[derive(Clone, Debug, Default)]
pub struct Supply {
    pub owned: u32,
    /// When each host can be released.
    pub hosts: Vec<Time>,
    pub min_hosts: u32,
    pub max_hosts: u32,
    /// The host-hours that may be spent until some time; `None` if there is no budget.
    pub allowance: Option<(f32, Time)>,
    /// When each job that has yet to end was queued.
    pub unfinished: Vec<Time>,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Advice {
    /// How many hosts to keep now, and how many to have by the time that a new one is ready.
    pub keep: u32,
    pub have: u32,
    /// The fewest hosts that are planned at any time in the next day.
    pub lasting: u32,
    /// Recent demand, as a share of what is usual.
    pub level: f32,
    /// How far the typical week was off in the last week, as a share of its jobs.
    pub error: Option<f32>,
    pub is_limited_by_budget: bool,
    pub hours: Vec<ForecastHour>,
}

#[derive(Debug)]
pub struct Forecaster {
    subject: Subject,
    queue_model: QueueModel,
    /// Each of these is `None` until it is first due, and then holds what was found at that step.
    learned: Option<(Step, Option<Learned>)>,
    advice: Option<(Step, Option<Advice>)>,
}

#[derive(Debug)]
struct Learned {
    week: Week,
    price: price::Price,
    /// At that price.
    losses: Losses,
    error: Option<f32>,
}

impl Forecaster {
    pub fn new(subject: Subject) -> Self {
        Self { subject, queue_model: QueueModel::default(), learned: None, advice: None }
    }

    pub fn subject(&self) -> &Subject {
        &self.subject
    }

    /// Forgets what it has worked out. Call it when the limits or the past jobs have changed.
    pub fn reconsider(&mut self) {
        self.learned = None;
        self.advice = None;
    }

    /// `None` while there is too little to go by. The advice changes twice an hour, and `supply`
    /// is called only then.
    pub fn advise(
        &mut self,
        past: &Past,
        supply: impl FnOnce() -> Supply,
        now: Time,
    ) -> Option<&Advice> {
        let ready = Step::of(now + self.subject.lead);
        if self.advice.as_ref().is_none_or(|(at, _)| *at != ready) {
            let (supply, step) = (supply(), Step::of(now));
            if self
                .learned
                .as_ref()
                .is_none_or(|(at, learned)| learned.is_none() || at.0 / RELEARN != step.0 / RELEARN)
            {
                self.learned = Some((step, self.learn(past, &supply, step)));
            }
            let learned = self.learned.as_ref().and_then(|(_, learned)| learned.as_ref());
            self.advice =
                Some((ready, learned.map(|learned| self.plan(learned, past, &supply, now))));
        }
        self.advice.as_ref()?.1.as_ref()
    }

    fn learn(&mut self, past: &Past, supply: &Supply, now: Step) -> Option<Learned> {
        let counts = past.counts(&self.subject, now + -SETTLING)?;
        if counts.len() < DAY
            || counts.jobs.iter().sum::<f32>()
                < FEWEST_JOBS * (counts.len() as f32 / WEEK as f32).max(1.0)
        {
            return None;
        }
        self.queue_model.update(past, &self.subject, &counts);
        let week =
            Week::learn(&counts, &self.queue_model.without_outliers(), self.queue_model.rung);
        let aim = aim::shares(week.jobs(), past, &self.subject, now);
        let price =
            price::find(&week, aim, self.queue_model.job_size, supply, self.subject.lead, now);
        Some(Learned {
            price,
            losses: week.losses(price.per_job),
            error: seasonality::error(&counts),
            week,
        })
    }

    fn plan(
        &self,
        Learned { week, price, losses, error }: &Learned,
        past: &Past,
        supply: &Supply,
        now: Time,
    ) -> Advice {
        let (start, ready) = (Step::of(now), Step::of(now + self.subject.lead));
        let level = Level::of(week, past, &self.subject, &supply.unfinished, now);
        let steps = || (0..HORIZON).map(|ahead| (start + ahead, level.ahead(ahead)));
        let losses: Vec<_> =
            steps().map(|(step, level)| level::scale(losses.at(step), level)).collect();

        // A rung is bound only while all of its hosts are, or more would be bought to fill it.
        let mut hosts = supply.hosts.clone();
        hosts.sort_by(|one, other| other.cmp(one));
        let rungs = hosts.get(supply.min_hosts as usize..).unwrap_or_default();
        let bound = rungs.chunks_exact(week.rung as usize).filter_map(<[Time]>::last);
        let terms = Terms {
            bound: bound.map(|&until| (Step::nearest(until) - start).max(0) as usize).collect(),
            first_purchase: (ready - start) as usize,
            most: price.most,
            ..Terms::of(week, supply, self.subject.lead)
        };
        let soon = terms.first_purchase;
        let rungs = rental::cheapest(&losses, &terms);
        let hosts: Vec<_> = rungs.iter().map(|&rungs| supply.hosts_for(rungs, week)).collect();
        let hours =
            steps().zip(&hosts).take(2 * DAY as usize).filter(|((step, _), _)| step.0 % 2 == 0);
        Advice {
            keep: hosts.iter().take(soon + 1).copied().max().unwrap_or_default(),
            have: hosts.get(soon).copied().unwrap_or_default(),
            lasting: hosts.iter().take(DAY as usize).copied().min().unwrap_or_default(),
            level: level.now,
            error: *error,
            is_limited_by_budget: price.is_limited_by_budget,
            hours: hours
                .map(|((step, level), &hosts)| {
                    let jobs = level * (week.at(step).jobs + week.at(step + 1).jobs);
                    ForecastHour { at: step.start(), jobs: jobs.round() as u32, hosts }
                })
                .collect(),
        }
    }
}

impl Supply {
    /// The owned Macs and the minimum of hosts, to the nearest rung. Rented rungs are counted on from
    /// those very Macs, so that no host is rented just to make them a whole number of rungs.
    fn given(&self, week: &Week) -> usize {
        let macs = self.owned.saturating_add(self.min_hosts);
        (macs.saturating_add((week.rung - 1) / 2) / week.rung) as usize
    }

    fn hosts_for(&self, rungs: usize, week: &Week) -> u32 {
        let rented = week.rung.saturating_mul(rungs.saturating_sub(self.given(week)) as u32);
        self.min_hosts.saturating_add(rented).min(self.max_hosts)
    }
}

/// What is left of a weight after `steps`, if it halves in `half_life`.
fn fade(steps: i64, half_life: Duration) -> f32 {
    0.5_f32.powf(steps as f32 * STEP.div_duration_f32(half_life))
}
