//! What is due when.

use std::{collections::BTreeMap, time::Duration};

use tartfleet_model::base::Time;

/// Things that are due together come in the order in which they were added.
pub struct Agenda<T> {
    due: BTreeMap<(Time, u64), T>,
    added: u64,
}

impl<T> Default for Agenda<T> {
    fn default() -> Self {
        Self { due: BTreeMap::new(), added: 0 }
    }
}

impl<T> Agenda<T> {
    pub fn add(&mut self, at: Time, what: T) {
        self.due.insert((at, self.added), what);
        self.added += 1;
    }

    pub fn next(&self) -> Option<Time> {
        self.due.first_key_value().map(|((at, _), _)| *at)
    }

    pub fn pop(&mut self, now: Time) -> Option<T> {
        self.due.first_entry().filter(|entry| entry.key().0 <= now).map(|entry| entry.remove())
    }
}

/// The last whole `step` of the clock, in UTC.
pub fn floor(time: Time, step: Duration) -> Time {
    let (millis, step) = (time.unix_millis(), (step.as_millis() as i64).max(1));
    Time::from_unix_millis(millis - millis.rem_euclid(step))
}
