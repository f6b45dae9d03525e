//! The price of lateness: the lowest at which the typical week meets the target.
//!
//! The typical week is only a model, so what is aimed at moves with the waits that jobs really had.

use std::time::Duration;

use crate::{
    Past, Subject, Supply, fade,
    lateness::{ALLOWED, Pair},
    layers::{self, Terms},
    past::{DAY, KEPT, STEP, Step, WEEK},
    rhythm::Week,
};

/// The prices that are searched between, and in how many halvings.
const RANGE: (f32, f32) = (0.001, 30.0);
const HALVINGS: u32 = 10;
/// How fast past waits stop counting.
const MEMORY: Duration = Duration::from_hours(3 * 7 * 24);
/// How far they can move the aim. Waits have other causes than a lack of hosts.
const CORRECTION: (f32, f32) = (0.2, 2.5);

#[derive(Clone, Copy, Debug)]
pub struct Price {
    /// In the rent of one rung for one step.
    pub per_loss: f32,
    /// The most rungs to rent.
    pub most: usize,
    pub is_limited_by_budget: bool,
}

pub fn find(week: &Week, past: &Past, subject: &Subject, supply: &Supply, now: Step) -> Price {
    // A day to either side of the week keeps its ends from looking cheaper than they are.
    let steps = || (-DAY..WEEK + DAY).map(|ahead| now + ahead);
    let losses: Vec<_> = steps().map(|step| week.loss(step)).collect();
    let terms = || Terms::of(week, supply, subject.lead);
    let Terms { given, most, .. } = terms();
    let plan = |price, most| {
        let rungs = layers::cheapest(&losses, price / week.rung as f32, &Terms { most, ..terms() });
        steps().zip(rungs).skip(DAY as usize).take(WEEK as usize)
    };

    let [often, seldom] = aim(week, past, subject, now).map(|share| share * week.jobs());
    let (_, enough) = bisect(RANGE, |price| {
        let late = plan(price, most).map(|(step, rungs)| week.at(step).late.at(rungs));
        let [late, very_late] = late.fold(Pair::default(), |[a, b], [c, d]| [a + c, b + d]);
        late <= often && very_late <= seldom
    });
    let is_too_dear = |price, most| {
        supply.allowance.is_some_and(|(hours, until)| {
            let hosts: Vec<_> =
                plan(price, most).map(|(_, rungs)| supply.hosts_for(rungs, week)).collect();
            let steps = hosts.iter().cycle().take((Step::of(until) - now).max(0) as usize);
            steps.map(|&hosts| hosts as f32).sum::<f32>()
                * STEP.div_duration_f32(Duration::from_hours(1))
                > hours
        })
    };
    if !is_too_dear(enough, most) {
        return Price { per_loss: enough / week.rung as f32, most, is_limited_by_budget: false };
    }
    // At a much lower price no host would seem worth having, so past that the peak is cut instead.
    let (price, _) = bisect((enough / 4.0, enough), |price| is_too_dear(price, most));
    let peaks: Vec<_> =
        (given + 1..=plan(price, most).map(|(_, it)| it).max().unwrap_or(0)).collect();
    let most = given + peaks.partition_point(|&most| !is_too_dear(price, most));
    Price { per_loss: price / week.rung as f32, most, is_limited_by_budget: true }
}

/// Narrows a range of prices down to where `holds` begins to.
fn bisect((mut low, mut high): (f32, f32), holds: impl Fn(f32) -> bool) -> (f32, f32) {
    for _ in 0..HALVINGS {
        let middle = (low * high).sqrt();
        if holds(middle) { high = middle } else { low = middle }
    }
    (low, high)
}

/// The shares of jobs that the typical week may have late.
fn aim(week: &Week, past: &Past, subject: &Subject, now: Step) -> Pair {
    let mut jobs = past.jobs(subject, now + -KEPT..now).peekable();
    // The first week's waits were those of a fleet that was still learning.
    let learnt = jobs.peek().map_or(now, |(first, ..)| *first + WEEK);
    let waits = jobs
        .filter(|(step, ..)| *step >= learnt)
        .filter_map(|(step, job, _)| Some((step, job.wait?)));
    let waits: Vec<_> = waits.collect();
    let days = || waits.chunk_by(|one, other| one.0.day() == other.0.day());
    let weigh = |day: &[(Step, u16)], jobs: f32| {
        day.first().map_or(0.0, |(step, _)| jobs * fade(now - *step, MEMORY))
    };
    let all: f32 = days().map(|day| weigh(day, day.len() as f32)).sum();
    let correct = |meant: f32, limit: Duration, gain: f32| {
        let over = |day: &[(Step, u16)]| {
            day.iter().filter(|it| u64::from(it.1) > limit.as_secs()).count() as f32
        };
        // No number of hosts would have helped on a freak day, so none counts for more than two weeks' share.
        let late: f32 =
            days().map(|day| weigh(day, over(day).min(2.0 * meant * week.jobs()))).sum();
        // As if there had been one more week, which went just as it was meant to.
        let used = (late / meant + week.jobs()) / (all + week.jobs());
        meant * used.powf(-gain).clamp(CORRECTION.0, CORRECTION.1)
    };
    // The longest waits come in a few clumps. So their margin is the wider the fewer the jobs, and
    // they are corrected for more gently.
    let [often, seldom] = ALLOWED;
    let margin = 1.0 / (1.0 + (1000.0 / week.jobs()).sqrt());
    [
        correct(often * 0.9, subject.target.p90, 2.0),
        correct(seldom * margin, subject.target.p99, 1.0),
    ]
}
