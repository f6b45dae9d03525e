//! One node's traffic with the bucket, and what it may still send or receive.

use std::{collections::VecDeque, time::Duration};

use tartfleet_model::base::{ByteSize, Time};
use tartfleet_model::cache::CacheBucket;

const DAY: Duration = Duration::from_hours(24);
/// Transfers that begin within this are entered as one, so that a day has few entries.
const ENTRY: Duration = Duration::from_mins(10);

/// Why a master is copied.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Purpose {
    /// The node has no master of the cache, or the bucket has none. Jobs are cold without this.
    Supply,
    /// The bucket gets a newer master.
    Publish,
    /// The node gets a newer master.
    Refresh,
}

#[derive(Debug, Default)]
pub struct Traffic {
    /// When each entry began, and its size. A failed transfer counts in full.
    entries: VecDeque<(Time, ByteSize)>,
    next_publish: Time,
    next_refresh: Time,
}

/// How long to wait after replacing one master with a newer one. At this pace, publishing and
/// refreshing each take a quarter of the daily traffic, which leaves half for missing masters. So a
/// small cache is kept fresh within seconds, and one of 5 GiB within hours.
pub fn pause_after(size: ByteSize, bucket: &CacheBucket) -> Duration {
    let share = size.0 as f64 / bucket.daily_traffic.0.max(1) as f64;
    DAY.mul_f64((4.0 * share).min(1.0))
}

impl Traffic {
    pub fn has_room_for(&self, size: ByteSize, bucket: &CacheBucket, now: Time) -> bool {
        let recent = self.entries.iter().filter(|(began, _)| now.since(*began) < DAY + ENTRY);
        recent.map(|(_, size)| *size).sum::<ByteSize>() + size <= bucket.daily_traffic
    }

    pub fn is_due(&self, purpose: Purpose, now: Time) -> bool {
        match purpose {
            Purpose::Supply => true,
            Purpose::Publish => now >= self.next_publish,
            Purpose::Refresh => now >= self.next_refresh,
        }
    }

    pub fn spend(&mut self, purpose: Purpose, size: ByteSize, bucket: &CacheBucket, now: Time) {
        self.entries.retain(|(began, _)| now.since(*began) < DAY + ENTRY);
        match self.entries.back_mut().filter(|(began, _)| now.since(*began) < ENTRY) {
            Some((_, spent)) => *spent = *spent + size,
            None => self.entries.push_back((now, size)),
        }
        match purpose {
            Purpose::Supply => {}
            Purpose::Publish => self.next_publish = now + pause_after(size, bucket),
            Purpose::Refresh => self.next_refresh = now + pause_after(size, bucket),
        }
    }
}
