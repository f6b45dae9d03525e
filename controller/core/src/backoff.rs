//! How long to wait before another try at something that has failed.

use std::{collections::BTreeMap, time::Duration};

use tartfleet_model::base::Time;

/// The wait is 1 s after the first failure, and doubles up to `limit`.
pub fn backoff(failures: u32, limit: Duration) -> Duration {
    doubling(Duration::from_secs(1), failures, limit)
}

/// The wait is `first` the first time, and doubles up to `limit`.
pub fn doubling(first: Duration, times: u32, limit: Duration) -> Duration {
    first.saturating_mul(2_u32.saturating_pow(times.saturating_sub(1))).min(limit)
}

/// Spaces out the tries of a call for each key, and allows only one of them in flight.
#[derive(Debug)]
pub struct Retries<K>(BTreeMap<K, Retry>);

#[derive(Debug, Default)]
struct Retry {
    failures: u32,
    in_flight: bool,
    not_before: Time,
}

impl<K> Default for Retries<K> {
    fn default() -> Self {
        Self(BTreeMap::new())
    }
}

impl<K: Ord + Clone> Retries<K> {
    /// Whether a try may start now. If so, it counts as started.
    pub fn start(&mut self, key: &K, now: Time) -> bool {
        let retry = self.0.entry(key.clone()).or_default();
        let due = !retry.in_flight && now >= retry.not_before;
        retry.in_flight |= due;
        due
    }

    pub fn failed(&mut self, key: &K, longest_wait: Duration, now: Time) {
        if let Some(retry) = self.0.get_mut(key) {
            retry.failures += 1;
            retry.in_flight = false;
            retry.not_before = now + backoff(retry.failures, longest_wait);
        }
    }

    pub fn failures(&self, key: &K) -> u32 {
        self.0.get(key).map_or(0, |retry| retry.failures)
    }

    /// Lets the next try start at once, as things have changed.
    pub fn hurry(&mut self, key: &K) {
        if let Some(retry) = self.0.get_mut(key) {
            retry.failures = 0;
            retry.not_before = Time::default();
        }
    }

    pub fn forget(&mut self, key: &K) {
        self.0.remove(key);
    }
}
