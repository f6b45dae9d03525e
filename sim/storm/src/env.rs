//! The clock and the luck that every part shares.

use std::{collections::VecDeque, fmt, ops::RangeInclusive, time::Duration};

use tartfleet_model::Time;

use crate::Sabotage;

pub struct Env {
    pub now: Time,
    pub rng: fastrand::Rng,
    /// Whether faults still happen.
    pub is_stormy: bool,
    pub sabotage: Option<Sabotage>,
    pub log: Option<fn(Time, fmt::Arguments)>,
}

impl Env {
    /// Whether a fault that strikes once in so many tries does so now.
    pub fn fails(&mut self, one_in: u32) -> bool {
        self.is_stormy && self.rng.u32(..one_in) == 0
    }

    pub fn after(&mut self, seconds: RangeInclusive<u64>) -> Time {
        self.now + Duration::from_secs(self.rng.u64(seconds))
    }

    /// When a message that is sent now arrives.
    pub fn arrival(&mut self) -> Time {
        if self.fails(12) { self.after(1..=25) } else { self.now }
    }

    /// How far some machine's clock is off, in milliseconds.
    pub fn skew(&mut self) -> i64 {
        if self.fails(2) { self.rng.i64(-90_000..=90_000) } else { 0 }
    }

    pub fn skewed(&self, skew: i64) -> Time {
        Time::from_unix_millis(self.now.unix_millis() + skew)
    }

    pub fn say(&self, what: fmt::Arguments) {
        self.log.inspect(|log| log(self.now, what));
    }
}

/// Messages on their way.
pub struct Post<T>(VecDeque<(Time, T)>);

impl<T> Default for Post<T> {
    fn default() -> Self {
        Self(VecDeque::new())
    }
}

impl<T> Post<T> {
    pub fn send(&mut self, message: T, env: &mut Env) {
        self.0.push_back((env.arrival(), message));
    }

    /// As on one stream, where a late message holds up those behind it.
    pub fn next_in_order(&mut self, now: Time) -> Option<T> {
        self.0.pop_front_if(|(due, _)| *due <= now).map(|(_, message)| message)
    }

    /// As with separate requests, which overtake each other.
    pub fn next(&mut self, now: Time) -> Option<T> {
        let place = self.0.iter().position(|(due, _)| *due <= now)?;
        self.0.remove(place).map(|(_, message)| message)
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }
}
