//! What share of jobs the typical week may have late, given the waits that jobs really had.
//!
//! The target is to hold over any six weeks. So the aim leaves a margin for bad luck, and falls
//! when some six weeks that are under way have used up theirs. The typical week is only a model, so
//! the aim also moves against the difference between real waits and those that were meant.

use std::time::Duration;

use crate::{
    Past, Subject, fade,
    lateness::{ALLOWED, Pair},
    past::{KEPT, Step, WEEK},
};

/// The weeks over which a target is kept.
const SPAN: f32 = 6.0;
/// Jobs are late in clumps. A clump has `CLUMP_JOBS`, plus the share `CLUMP_SHARE` of a week's jobs.
const CLUMP_JOBS: f32 = 15.0;
const CLUMP_SHARE: f32 = 0.001;
/// For the smallest teams, a clump is capped at this share of a week's jobs.
const LARGEST_CLUMP: f32 = 0.05;
/// The half-life of the weight that a past wait has in correcting the model.
const MEMORY: Duration = Duration::from_hours(3 * 7 * 24);
/// The model is trusted as if so many weeks, and so many clumps, had gone just as was meant.
const PRIOR_WEEKS: f32 = 0.25;
const PRIOR_CLUMPS: f32 = 3.0;
/// How strongly the aim is corrected for p90 and for p99. The longest waits are too few to be sure of.
const GAIN: Pair = [4.0, 1.0];
/// The limits on the factor by which the aim moves, as waits have other causes than a lack of hosts.
const LEAST_CORRECTION: f32 = 0.25;
const MOST_CORRECTION: f32 = 3.0;

/// The jobs of one day whose waits are known.
struct Day {
    /// In steps.
    ago: i64,
    jobs: f32,
    late: f32,
}

/// `weekly` is how many jobs the typical week has.
pub fn shares(weekly: f32, past: &Past, subject: &Subject, now: Step) -> Pair {
    let mut jobs = past.jobs(subject, now + -KEPT..now).peekable();
    // The first week's waits were those of a fleet that was still learning.
    let learnt = jobs.peek().map_or(now, |(first, ..)| *first + WEEK);
    let waits = jobs
        .filter(|(step, ..)| *step >= learnt)
        .filter_map(|(step, job, _)| Some((step, u64::from(job.wait?))));
    let waits: Vec<_> = waits.collect();
    let aim = |allowed: f32, limit: Duration, gain| {
        let days = waits.chunk_by(|one, other| one.0.day() == other.0.day()).rev();
        let days = days.filter_map(|day| {
            let late = day.iter().filter(|(_, wait)| *wait > limit.as_secs()).count() as f32;
            // No number of hosts would have helped on a freak day, so none counts for more than
            // two weeks' share.
            let late = late.min(2.0 * allowed * weekly);
            Some(Day { ago: now - day.first()?.0, jobs: day.len() as f32, late })
        });
        share(&days.collect::<Vec<_>>(), weekly, allowed, gain)
    };
    let ([often, seldom], [firmly, gently]) = (ALLOWED, GAIN);
    [aim(often, subject.target.p90, firmly), aim(seldom, subject.target.p99, gently)]
}

/// `days` has the latest first.
fn share(days: &[Day], weekly: f32, allowed: f32, gain: f32) -> f32 {
    let clump = (CLUMP_JOBS + CLUMP_SHARE * weekly).min(LARGEST_CLUMP * weekly);
    // With so many late jobs to spare, the share that leaves one standard deviation in hand.
    let affordable = |spare: f32, weeks: f32| {
        let room = (spare + allowed * weekly * weeks).max(0.0);
        ((room + clump / 4.0).sqrt() - clump.sqrt() / 2.0).powi(2) / (weekly * weeks)
    };
    let meant = affordable(0.0, SPAN);
    let under_way = days.iter().scan(0.0, |spare, day| {
        *spare += allowed * day.jobs - day.late;
        let left = SPAN - day.ago as f32 / WEEK as f32;
        // A few days could not make up for much, whatever was spent on them.
        (left >= 0.0).then(|| affordable(*spare, left.max(1.0)))
    });
    let tightest = under_way.fold(meant, f32::min);

    let prior = PRIOR_WEEKS * weekly * meant + PRIOR_CLUMPS * clump;
    let (late, due) = days.iter().fold((prior, prior), |(late, due), day| {
        let weight = fade(day.ago, MEMORY);
        (late + weight * day.late, due + weight * day.jobs * meant)
    });
    meant * (tightest / meant * (due / late).powf(gain)).clamp(LEAST_CORRECTION, MOST_CORRECTION)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::past::DAY;

    /// The aim for p99, with no correction of the model, after days of 1,000 jobs.
    fn after(late: &[f32]) -> f32 {
        let days = (1..).zip(late).map(|(ago, &late)| Day { ago: ago * DAY, jobs: 1000.0, late });
        share(&days.collect::<Vec<_>>(), 7000.0, 0.01, 0.0)
    }

    #[test]
    fn a_bad_day_is_made_up_for_until_it_is_six_weeks_old() {
        let usual = after(&[]);
        assert!((0.007..0.009).contains(&usual), "{usual}");
        let bad_day_before = |days| after(&[vec![8.0; days], vec![140.0]].concat());
        assert!(bad_day_before(0) < 0.7 * usual && bad_day_before(40) < 0.7 * usual);
        assert!(bad_day_before(42) > 0.9 * usual);
    }

    #[test]
    fn good_weeks_are_not_spent_in_the_next() {
        assert!(after(&[0.0; 28]) <= after(&[]) * 1.001);
    }
}
