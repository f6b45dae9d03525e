//! A range of time, such as the one that a bill or a replay covers.

use std::{iter::successors, time::Duration};

use jiff::tz::TimeZone;
use serde::Serialize;

use super::Time;

const DAY: Duration = Duration::from_hours(24);

/// It includes `since` and excludes `until`. Days and months are in UTC, as on AWS's bill.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize)]
pub struct Period {
    pub since: Time,
    pub until: Time,
}

impl Period {
    pub fn day_of(time: Time) -> Self {
        let since = midnight(time, 0);
        Self { since, until: since + DAY }
    }

    pub fn month_of(time: Time) -> Self {
        let first = |time: Time| midnight(time, i64::from(time.in_zone(&TimeZone::UTC).day()) - 1);
        Self { since: first(time), until: first(first(time) + DAY * 31) }
    }

    pub fn contains(self, time: Time) -> bool {
        (self.since..self.until).contains(&time)
    }

    pub fn length(self) -> Duration {
        self.until.since(self.since)
    }

    /// Splits the period into parts of that length. The last may reach past the period's end.
    pub fn parts(self, length: Duration) -> impl Iterator<Item = Self> {
        let starts = successors(Some(self.since), move |&since| Some(since + length));
        let starts = starts.take_while(move |&since| since < self.until);
        starts.map(move |since| Self { since, until: since + length })
    }

    /// The end of each of its days.
    pub fn days(self) -> impl Iterator<Item = Time> {
        self.parts(DAY).map(|day| day.until)
    }

    pub fn overlap(self, other: Self) -> Duration {
        self.until.min(other.until).since(self.since.max(other.since))
    }
}

fn midnight(time: Time, days_before: i64) -> Time {
    let day = DAY.as_millis() as i64;
    Time::from_unix_millis((time.unix_millis().div_euclid(day) - days_before) * day)
}
