//! Whether one group of jobs fails more than another by more than chance would explain.

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Sample {
    pub jobs: u32,
    pub failed: u32,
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

/// The chance that `suspect` would have at least its share of all the failures, if both groups were
/// equally likely to fail. This is Fisher's exact test, so it needs no guess at the usual rate.
pub fn chance_of_so_many_failures(suspect: Sample, others: Sample) -> f64 {
    let failed = suspect.failed + others.failed;
    let all = ln_choose(suspect.jobs + others.jobs, failed);
    let chance_of =
        |its| (ln_choose(suspect.jobs, its) + ln_choose(others.jobs, failed - its) - all).exp();
    (suspect.failed..=suspect.jobs.min(failed)).map(chance_of).sum()
}

fn ln_choose(all: u32, chosen: u32) -> f64 {
    (0..chosen)
        .map(|taken| (f64::from(all.saturating_sub(taken)) / f64::from(taken + 1)).ln())
        .sum()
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
            let chance = chance_of_so_many_failures(Sample { jobs, failed }, others);
            assert!((chance - want).abs() < 1e-9, "{failed} of {jobs}: {chance}");
        }
    }
}
