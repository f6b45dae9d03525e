//! Moments and durations. The time is always passed in: nothing here reads a clock.

use std::{fmt, ops::Add, str::FromStr, time::Duration, time::SystemTime};

use jiff::Timestamp;

use super::{Invalid, serde_as_text};

/// A moment, to the millisecond. Its arithmetic saturates, so no input can overflow it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Time(Timestamp);

impl Time {
    /// Later than any other.
    pub const MAX: Self = Self(Timestamp::MAX);

    pub fn from_unix_millis(millis: i64) -> Self {
        let limit = if millis < 0 { Timestamp::MIN } else { Timestamp::MAX };
        Self(Timestamp::from_millisecond(millis).unwrap_or(limit))
    }

    pub fn unix_millis(self) -> i64 {
        self.0.as_millisecond()
    }

    pub fn whole_seconds(self) -> Self {
        Self::from_unix_millis(self.unix_millis().div_euclid(1000) * 1000)
    }

    pub(crate) fn in_zone(self, zone: &jiff::tz::TimeZone) -> jiff::ZonedDateTime {
        self.0.to_zoned_datetime(zone.clone())
    }

    /// Zero if `earlier` is in fact later.
    pub fn since(self, earlier: Self) -> Duration {
        self.0.duration_since(earlier.0).try_into().unwrap_or_default()
    }

    /// How far apart two moments are, whichever is the earlier.
    pub fn distance(self, other: Self) -> Duration {
        self.since(other).max(other.since(self))
    }

    /// Converts this moment to another clock, which read `to` when this one read `from`.
    pub fn shifted(self, from: Self, to: Self) -> Self {
        Self::from_unix_millis(self.unix_millis() - from.unix_millis() + to.unix_millis())
    }
}

impl Add<Duration> for Time {
    type Output = Self;

    fn add(self, duration: Duration) -> Self {
        let millis = duration.as_millis().try_into().unwrap_or(i64::MAX);
        Self::from_unix_millis(self.unix_millis().saturating_add(millis))
    }
}

impl From<SystemTime> for Time {
    fn from(time: SystemTime) -> Self {
        Self::default() + time.duration_since(SystemTime::UNIX_EPOCH).unwrap_or_default()
    }
}

impl FromStr for Time {
    type Err = Invalid;

    fn from_str(text: &str) -> Result<Self, Invalid> {
        text.parse()
            .map(|time: Timestamp| Self::from_unix_millis(time.as_millisecond()))
            .map_err(|_| Invalid::new(text, "a time", "write it as 2026-08-20T09:14:03Z"))
    }
}

impl fmt::Display for Time {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

serde_as_text!(Time);

/// Parses a duration as people write it: `90s`, `10 min`, `5 days`.
pub fn parse_duration(text: &str) -> Result<Duration, Invalid> {
    // Lower case, because to humantime `10M` is ten months.
    humantime::parse_duration(&text.trim().to_lowercase())
        .ok()
        .filter(|duration| !duration.is_zero())
        .ok_or_else(|| {
            Invalid::new(text, "a duration", "give a number above zero and a unit, as in 10m")
        })
}

/// Formats a duration in at most two units: `0.4s`, `42s`, `3m10s`, `2h5m`, `6d`.
pub fn brief(duration: Duration) -> String {
    let two = |large, unit, small, small_unit| match small {
        0 => format!("{large}{unit}"),
        _ => format!("{large}{unit}{small}{small_unit}"),
    };
    match duration.as_secs() {
        0..10 => format!("{:.1}s", duration.as_secs_f32()),
        s @ 10..60 => format!("{s}s"),
        s @ 60..3600 => two(s / 60, 'm', s % 60, 's'),
        s @ 3600..86400 => two(s / 3600, 'h', s % 3600 / 60, 'm'),
        s => two(s / 86400, 'd', s % 86400 / 3600, 'h'),
    }
}

/// For `#[serde(with)]`: a `Duration` in the form that [`parse_duration`] reads.
pub mod as_text {
    use serde::{Deserialize, Deserializer, Serializer, de::Error};

    use super::Duration;

    pub fn serialize<S: Serializer>(duration: &Duration, output: S) -> Result<S::Ok, S::Error> {
        output.collect_str(&humantime::format_duration(*duration))
    }

    pub fn deserialize<'de, D: Deserializer<'de>>(input: D) -> Result<Duration, D::Error> {
        super::parse_duration(&String::deserialize(input)?).map_err(Error::custom)
    }
}
