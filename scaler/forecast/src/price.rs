//! The prices of lateness: the lowest at which the typical week meets both aims.
//!
//! Each target has its own, so one that is met with room to spare costs nothing.

use std::time::Duration;

use crate::{
    Supply,
    lateness::Pair,
    past::{DAY, STEP, Step, WEEK},
    rental::{self, Terms},
    rhythm::Week,
};

/// Prices are in the rent of one host for one step. The search starts from these.
const FIRST: Pair = [1.0, 15.0];
const RANGE: (f32, f32) = (0.001, 3000.0);
const ROUNDS: u32 = 9;
/// The most by which one round multiplies or divides a price.
const STRIDE: f32 = 4.0;
/// What is left of a search's pace each time that it overshoots.
const DAMPING: f32 = 0.6;
/// A budget cuts the prices to no less than this share, which is found in so many halvings.
const DEEPEST_CUT: f32 = 0.25;
const HALVINGS: u32 = 6;

#[derive(Clone, Copy, Debug)]
pub struct Price {
    /// Of a job that misses each target, in the rent of one rung for one step.
    pub per_job: Pair,
    /// The most rungs to rent.
    pub most: usize,
    pub is_limited_by_budget: bool,
}

/// `aim` is the share of jobs that may miss each target.
pub fn find(week: &Week, aim: Pair, supply: &Supply, lead: Duration, now: Step) -> Price {
    // A day to either side of the week keeps its ends from looking cheaper than they are.
    let steps = || (-DAY..WEEK + DAY).map(|ahead| now + ahead);
    let terms = || Terms::of(week, supply, lead);
    let Terms { given, most, .. } = terms();
    let per_rung = |prices: Pair| prices.map(|price| price / week.rung as f32);
    let plan = |prices, most| {
        let losses: Vec<_> = steps().map(|step| week.at(step).loss(prices)).collect();
        let rungs = rental::cheapest(&losses, &Terms { most, ..terms() });
        steps().zip(rungs).skip(DAY as usize).take(WEEK as usize)
    };

    let [often, seldom] = aim.map(|share| share * week.jobs());
    let enough = per_rung(search(|prices| {
        let late = plan(per_rung(prices), most).map(|(step, rungs)| week.at(step).late.at(rungs));
        late.fold(Pair::default(), |[a, b], [c, d]| [a + c / often, b + d / seldom])
    }));
    let is_too_dear = |prices, most| {
        supply.allowance.is_some_and(|(hours, until)| {
            let hosts: Vec<_> =
                plan(prices, most).map(|(_, rungs)| supply.hosts_for(rungs, week)).collect();
            let steps = hosts.iter().cycle().take((Step::of(until) - now).max(0) as usize);
            steps.map(|&hosts| hosts as f32).sum::<f32>()
                * STEP.div_duration_f32(Duration::from_hours(1))
                > hours
        })
    };
    if !is_too_dear(enough, most) {
        return Price { per_job: enough, most, is_limited_by_budget: false };
    }
    // At much lower prices no host would seem worth having, so past that the peak is cut instead.
    let cut = |share: f32| enough.map(|price| price * share);
    let per_job = cut(largest_share(|share| !is_too_dear(cut(share), most)));
    let peaks: Vec<_> =
        (given + 1..=plan(per_job, most).map(|(_, it)| it).max().unwrap_or(0)).collect();
    let most = given + peaks.partition_point(|&most| !is_too_dear(per_job, most));
    Price { per_job, most, is_limited_by_budget: true }
}

/// `used` gives the late jobs at some prices, over those that are aimed at. They go roughly
/// inversely as the price, so each price is multiplied by its own.
fn search(used: impl Fn(Pair) -> Pair) -> Pair {
    let (mut prices, mut courses) = (FIRST, [(1.0, 0.0); 2]);
    for _ in 0..ROUNDS {
        let used = used(prices);
        for ((price, (pace, last)), used) in prices.iter_mut().zip(&mut courses).zip(used) {
            let off = used.clamp(1.0 / STRIDE, STRIDE).ln();
            if off * std::mem::replace(last, off) < 0.0 {
                *pace *= DAMPING;
            }
            *price = (*price * (off * *pace).exp()).clamp(RANGE.0, RANGE.1);
        }
    }
    prices
}

/// The deepest cut, if even that does not fit.
fn largest_share(fits: impl Fn(f32) -> bool) -> f32 {
    let (mut low, mut high) = (DEEPEST_CUT, 1.0);
    for _ in 0..HALVINGS {
        let middle = (low * high).sqrt();
        if fits(middle) { low = middle } else { high = middle }
    }
    low
}
