//! The world's clock. Moments are kept as time since an origin, so moving the origin ages them all.

use std::time::Duration;

use jiff::Timestamp;

/// Time since the clock's origin.
pub type Moment = Duration;

#[derive(Clone, Copy)]
pub struct Clock {
    origin: Timestamp,
    /// `None` follows the wall clock.
    manual: Option<Timestamp>,
}

impl Clock {
    pub fn new() -> Self {
        Self { origin: Timestamp::now(), manual: None }
    }

    pub fn now(&self) -> Moment {
        let now = self.manual.unwrap_or_else(Timestamp::now);
        now.duration_since(self.origin).try_into().unwrap_or_default()
    }

    pub fn date(&self, moment: Moment) -> Timestamp {
        self.origin + moment
    }

    pub fn set(&mut self, now: Timestamp) {
        if self.manual.is_none() {
            self.origin = now - self.now();
        }
        self.manual = Some(now);
    }

    pub fn age(&mut self, by: Duration) {
        self.origin -= by;
    }
}
