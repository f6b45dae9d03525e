//! Tests whether one group of jobs fails more often than another by more than chance explains.
//!
//! The same exact test is used for nodes, revisions and AMIs. It compares only jobs of the same
//! period, so a broken branch, which fails jobs in both groups, is not held against either.

use serde::{Deserialize, Serialize};

use super::Time;

/// A new period begins after this many results. Late ones may fill it up to `MOST_PERIOD_JOBS`.
const PERIOD_JOBS: u32 = 50;
const MOST_PERIOD_JOBS: u32 = 200;
const PERIODS: usize = 20;
/// The test is repeated after every result, so each must be far stricter than the overall false
/// alarm rate of 1 in 50. Once the suspect has had `USUAL_JOBS` jobs, it grows stricter still.
const SIGNIFICANCE: f64 = 0.0035;
const USUAL_JOBS: f64 = 30.0;
/// A failure rate that is higher by less than this is not worth stopping for.
const LEAST_EXCESS: f64 = 0.1;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Sample {
    pub jobs: u32,
    pub failed: u32,
}

/// The jobs that started in one period.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Stratum {
    pub began: Time,
    pub suspect: Sample,
    pub others: Sample,
}

/// A sequential test of something new against what it replaces. The latest period is last.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Comparison(pub Vec<Stratum>);

impl Comparison {
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Call this at the suspect's first job, and whenever its share of the jobs changes.
    pub fn begin_period(&mut self, now: Time) {
        self.0.push(Stratum { began: now, ..Stratum::default() });
        self.0.drain(..self.0.len().saturating_sub(PERIODS));
    }

    /// Adds a job to the period in which it `started`, because jobs that fail tend to end first.
    pub fn add(&mut self, started: Time, is_suspect: bool, failed: bool, now: Time) {
        let size = |period: &Stratum| period.suspect.jobs + period.others.jobs;
        let period = self.0.iter_mut().rfind(|period| period.began <= started);
        if let Some(period) = period.filter(|period| size(period) < MOST_PERIOD_JOBS) {
            if is_suspect { &mut period.suspect } else { &mut period.others }.add(failed);
        }
        if self.0.last().is_some_and(|period| size(period) >= PERIOD_JOBS) {
            self.begin_period(now);
        }
    }

    /// The totals for the suspect, and then for the others.
    pub fn totals(&self) -> (Sample, Sample) {
        let sum = |of: fn(&Stratum) -> Sample| Sample {
            jobs: self.0.iter().map(|period| of(period).jobs).sum(),
            failed: self.0.iter().map(|period| of(period).failed).sum(),
        };
        (sum(|period| period.suspect), sum(|period| period.others))
    }

    pub fn is_worse(&self) -> bool {
        let (suspect, others) = self.totals();
        let strictness = (f64::from(suspect.jobs) / USUAL_JOBS).max(1.0).powi(2);
        suspect.failure_rate() - others.failure_rate() >= LEAST_EXCESS
            && chance_of_so_many_failures(
                self.0.iter().map(|period| (period.suspect, period.others)),
            ) <= SIGNIFICANCE / strictness
    }

    /// The log-likelihood ratio of two hypotheses: that the suspect fails half of the jobs that the
    /// others would pass, and that it is as good as they are. Below 0, the suspect looks healthy.
    pub fn suspicion(&self) -> f64 {
        let (Sample { jobs, failed }, others) = self.totals();
        let usual = f64::from(others.failed + 1) / f64::from(others.jobs + 2);
        f64::from(failed) * ((1.0 + usual) / 2.0 / usual).ln()
            + f64::from(jobs.saturating_sub(failed)) * 0.5_f64.ln()
    }
}

impl Sample {
    pub fn add(&mut self, failed: bool) {
        self.jobs += 1;
        self.failed += u32::from(failed);
    }

    /// 0 for a sample with no jobs.
    pub fn failure_rate(self) -> f64 {
        f64::from(self.failed) / f64::from(self.jobs.max(1))
    }
}

/// The chance that the suspect would have at least its share of all the failures, if within each
/// period it were as likely to fail as the others. For one period this is Fisher's exact test, so it
/// needs no guess at the usual rate.
pub fn chance_of_so_many_failures(periods: impl IntoIterator<Item = (Sample, Sample)>) -> f64 {
    // The chance of each number of failures, from 0 up.
    let (mut chances, mut seen) = (vec![1.0], 0);
    for (suspect, others) in periods {
        let failed = suspect.failed + others.failed;
        let mut ln_factorials = vec![0.0];
        ln_factorials.extend((1..=suspect.jobs + others.jobs).scan(0.0, |sum, n| {
            *sum += f64::from(n).ln();
            Some(*sum)
        }));
        let ln_choose = |all: u32, chosen: u32| {
            let of = |n: u32| ln_factorials.get(n as usize).copied().unwrap_or_default();
            all.checked_sub(chosen)
                .map_or(f64::NEG_INFINITY, |left| of(all) - of(chosen) - of(left))
        };
        let all = ln_choose(suspect.jobs + others.jobs, failed);
        let most = suspect.jobs.min(failed);
        let mut sums = vec![0.0; chances.len() + most as usize];
        for its in 0..=most {
            let ways = ln_choose(suspect.jobs, its) + ln_choose(others.jobs, failed - its);
            let chance = (ways - all).exp();
            for (sum, before) in sums.iter_mut().skip(its as usize).zip(&chances) {
                *sum += before * chance;
            }
        }
        chances = sums;
        seen += suspect.failed as usize;
    }
    chances.iter().skip(seen).sum()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_chance_is_that_of_drawing_the_failures_at_random() {
        for ((jobs, failed), (other_jobs, others_failed), want) in [
            ((4, 4), (4, 0), 1.0 / 70.0),
            ((4, 3), (4, 1), 17.0 / 70.0),
            ((4, 0), (4, 2), 1.0),
            ((5, 5), (9, 9), 1.0),
            ((5, 5), (0, 0), 1.0),
        ] {
            let others = Sample { jobs: other_jobs, failed: others_failed };
            let chance = chance_of_so_many_failures([(Sample { jobs, failed }, others)]);
            assert!((chance - want).abs() < 1e-9, "{failed} of {jobs}: {chance}");
        }
    }

    #[test]
    fn periods_are_not_mixed() {
        let sample = |jobs, failed| Sample { jobs, failed };
        let before_and_after_a_break =
            [(sample(4, 0), sample(36, 0)), (sample(9, 9), sample(9, 9))];
        assert!((chance_of_so_many_failures(before_and_after_a_break) - 1.0).abs() < 1e-9);
        let twice = chance_of_so_many_failures([(sample(1, 1), sample(9, 0)); 2]);
        assert!((twice - 0.01).abs() < 1e-9, "{twice}");
    }
}
