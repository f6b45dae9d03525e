//! The last few days' work, which says how many hosts a halted group should keep.

use std::{collections::BTreeMap, time::Duration};

use tartfleet_model::base::{PoolName, Time};
use tartfleet_model::job::PastJob;

/// This is long enough to reach from a Monday morning back to Friday's peak.
pub const SPAN: Duration = Duration::from_hours(4 * 24);
const STEP: Duration = Duration::from_mins(30);

/// For each half hour, how long each pool's jobs ran in all.
#[derive(Debug, Default)]
pub struct Recent(BTreeMap<i64, BTreeMap<PoolName, Duration>>);

fn step_of(time: Time) -> i64 {
    time.unix_millis().div_euclid(STEP.as_millis() as i64)
}

impl Recent {
    pub fn add(&mut self, job: &PastJob) {
        let (mut left, mut step) = (job.length.min(SPAN), step_of(job.queued));
        while !left.is_zero() {
            let part = left.min(STEP);
            *self.0.entry(step).or_default().entry(job.pool.clone()).or_default() += part;
            left -= part;
            step += 1;
        }
    }

    pub fn forget_old(&mut self, now: Time) {
        let first = step_of(now) - SPAN.div_duration_f64(STEP) as i64;
        while self.0.first_key_value().is_some_and(|(step, _)| *step < first) {
            self.0.pop_first();
        }
    }

    /// The hosts that the busiest half hour kept busy, if each pool's VM takes its `share` of one.
    pub fn peak(&self, share: impl Fn(&PoolName) -> f64) -> u32 {
        let hosts = self.0.values().map(|pools| {
            pools.iter().map(|(pool, time)| share(pool) * time.div_duration_f64(STEP)).sum::<f64>()
        });
        hosts.fold(0.0, f64::max).ceil() as u32
    }
}
