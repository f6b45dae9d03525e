//! Moments and durations. The time is always passed in: nothing here reads a clock.

use std::{fmt, num::NonZeroU64, ops::Add, str::FromStr, time::Duration, time::SystemTime};

use jiff::Timestamp;

use super::{Invalid, serde_as_text};

/// The range of a [`Timestamp`], in Unix milliseconds.
const EARLIEST: i64 = -377_705_023_201_000;
const LATEST: i64 = 253_402_207_200_999;

/// A moment, to the millisecond. Its arithmetic saturates, so no input can overflow it.
///
/// It counts from 1 at the earliest moment, so that an `Option<Time>` takes no more room.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Time(NonZeroU64);

impl Time {
    /// Later than any other.
    pub const MAX: Self = Self(NonZeroU64::MIN.saturating_add(LATEST.abs_diff(EARLIEST)));

    #[inline]
    pub fn from_unix_millis(millis: i64) -> Self {
        Self(NonZeroU64::MIN.saturating_add(millis.clamp(EARLIEST, LATEST).abs_diff(EARLIEST)))
    }

    #[inline]
    pub fn unix_millis(self) -> i64 {
        EARLIEST + (self.0.get() - 1).cast_signed()
    }

    fn timestamp(self) -> Timestamp {
        Timestamp::from_millisecond(self.unix_millis()).unwrap_or(Timestamp::MAX)
    }

    pub fn whole_seconds(self) -> Self {
        Self::from_unix_millis(self.unix_millis().div_euclid(1000) * 1000)
    }

    pub(crate) fn in_zone(self, zone: &jiff::tz::TimeZone) -> jiff::ZonedDateTime {
        self.timestamp().to_zoned_datetime(zone.clone())
    }

    /// Zero if `earlier` is in fact later.
    #[inline]
    pub fn since(self, earlier: Self) -> Duration {
        Duration::from_millis(self.0.get().saturating_sub(earlier.0.get()))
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

/// The start of 1970.
impl Default for Time {
    #[inline]
    fn default() -> Self {
        Self::from_unix_millis(0)
    }
}

impl Add<Duration> for Time {
    type Output = Self;

    #[inline]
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
        self.timestamp().fmt(f)
    }
}

impl fmt::Debug for Time {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Time({self})")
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

#[test]
fn every_time_can_be_written_and_read_again() {
    let ends = [i64::MIN, i64::MAX].map(Time::from_unix_millis);
    assert_eq!(ends.map(Time::timestamp).map(Timestamp::as_second), {
        [Timestamp::MIN, Timestamp::MAX].map(Timestamp::as_second)
    });
    for time in ends.into_iter().chain([-1, 0, 1].map(Time::from_unix_millis)) {
        assert_eq!(time.to_string().parse(), Ok(time));
    }
    assert_eq!(Time::MAX + Duration::MAX, Time::MAX);
}
