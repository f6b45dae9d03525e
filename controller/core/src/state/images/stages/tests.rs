//! A seeded simulation of rollouts in a busy pool, judged by the real rules.
#![allow(clippy::unwrap_used, clippy::indexing_slicing)]

use fastrand::Rng;
use tartfleet_model::rollout::Revision;

use super::*;

const TRIALS: u64 = 2000;
const BASE_RATES: [f64; 4] = [0.0, 0.1, 0.2, 0.3];

/// A job starts every 10 s. One that passes takes up to 10 min, and one that fails up to 5.
/// `fails` gives a job's chance of failing, by its number and by whether it has the new revision.
/// Returns how many of the new revision's jobs had ended when it was halted.
fn halt(seed: u64, fails: impl Fn(u64, bool) -> f64) -> Option<u32> {
    let revision = |image: &str| Revision { proven: true, ..Revision::new(image.parse().unwrap()) };
    let done = Rollout::done("ios".parse().unwrap(), revision("new"), Time::default());
    let mut rollout = Rollout { old: Some(revision("old")), stage: Stage::Fetching, ..done };
    let (mut rng, mut running, mut credit) =
        (Rng::with_seed(seed), Vec::<(u64, Finished)>::new(), 100);
    for step in 0.. {
        let now = Time::default() + Duration::from_secs(10 * step);
        for (_, job) in running.extract_if(.., |(ends, _)| *ends <= step) {
            let tally = &mut rollout.new.tally;
            tally.jobs_failed += u32::from(job.is_new && job.failed);
            tally.jobs_passed += u32::from(job.is_new && !job.failed);
            evaluate_job(&mut rollout, job, now);
        }
        if rollout.is_called_off() {
            return Some(rollout.new.tally.jobs_failed + rollout.new.tally.jobs_passed);
        }
        advance(&mut rollout, &RolloutPolicy::default(), Spread { nodes: 1, fetched: 1 }, now);
        if rollout.is_settled() {
            break;
        }
        assert!(step < 20_000, "the rollout never ends: {rollout:?}");
        credit += rollout.share();
        let is_new = credit >= 100;
        if is_new {
            credit -= 100;
            note_first_job(&mut rollout, now);
        }
        let failed = rng.f64() < fails(step, is_new);
        let ends = step + if failed { rng.u64(1..=30) } else { rng.u64(20..=60) };
        running.push((ends, Finished { started: now, is_new, failed, was_slow: None }));
    }
    None
}

#[test]
fn an_image_that_fails_half_of_its_jobs_is_halted_early() {
    for (base, in_time) in BASE_RATES.into_iter().zip([0.95, 0.95, 0.9, 0.75]) {
        let fails = |_, is_new| if is_new { (1.0 + base) / 2.0 } else { base };
        let mut jobs =
            Vec::from_iter((0..TRIALS).map(|seed| halt(seed, fails).unwrap_or(u32::MAX)));
        jobs.sort();
        let share = |most| jobs.partition_point(|needed| *needed <= most) as f64 / TRIALS as f64;
        let (median, late) = (jobs[jobs.len() / 2], jobs[jobs.len() * 19 / 20]);
        let (early, ever) = (share(25), share(u32::MAX - 1));
        println!("base {base}: median {median}, 95th {late}, by 25 {early}, ever {ever}");
        assert!(early >= in_time && ever >= 0.98);
    }
}

#[test]
fn an_equal_image_is_halted_less_than_once_in_fifty() {
    for base in BASE_RATES {
        let halts = (0..TRIALS).filter_map(|seed| halt(seed, |_, _| base)).count();
        println!("base {base}: {halts} of {TRIALS} halted");
        assert!(halts < TRIALS as usize / 50);
    }
}

#[test]
fn a_broken_main_branch_halts_no_rollout() {
    for length in [15, 60, 600] {
        let broken = |seed: u64| seed % 200..seed % 200 + length;
        let fails = |seed| move |job, _| f64::from(u8::from(broken(seed).contains(&job)));
        let halts = (0..TRIALS).filter_map(|seed| halt(seed, fails(seed))).count();
        assert_eq!(halts, 0, "with {length} jobs in a row broken");
    }
}
