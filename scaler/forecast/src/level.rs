//! How demand stands just now against the typical week, as on a holiday or before a release.

use std::time::Duration;

use tartfleet_model::Time;

use crate::{
    Past, Subject, fade,
    lateness::between,
    past::{DAY, STEP, Step},
    rhythm::Week,
};

/// How fast past hours stop counting, and how fast the level is expected to return to normal.
const MEMORY: Duration = Duration::from_hours(8);
const RETURN: Duration = Duration::from_hours(12);
/// As if this many more jobs had come just as expected, so that one burst is no surge.
const PRIOR: f32 = 100.0;
/// The fleet grows as this power of the jobs, since a larger one needs less to spare.
const STRETCH: f32 = 0.6;

/// Recent jobs over those that were expected, where the latest count for most.
pub fn now(week: &Week, past: &Past, subject: &Subject, unfinished: &[Time], now: Time) -> f32 {
    let (current, first) = (Step::of(now), Step::of(now) + -2 * DAY);
    let weight = |step| fade(current - step, MEMORY);
    let finished = past.jobs(subject, first..current + 1).map(|(step, ..)| step);
    let came: f32 =
        finished.chain(unfinished.iter().map(|&it| Step::of(it).min(current))).map(weight).sum();
    let expected = (first.0..=current.0).map(Step).map(|step| {
        let passed = now.since(step.start()).div_duration_f32(STEP).min(1.0);
        weight(step) * passed * week.at(step).jobs
    });
    (came + PRIOR) / (expected.sum::<f32>() + PRIOR)
}

/// What is left of a level so many steps later.
pub fn ahead(level: f32, steps: i64) -> f32 {
    level.powf(fade(steps, RETURN))
}

/// The losses by fleet size, with `level` times the jobs.
pub fn scale(loss: &[f32], level: f32) -> Vec<f32> {
    let stretch = level.powf(STRETCH);
    let at = |size: usize| {
        between(size as f32 / stretch, |it| loss.get(it).copied().unwrap_or_default())
    };
    (0..(loss.len() as f32 * stretch).ceil() as usize).map(|size| level * at(size)).collect()
}
