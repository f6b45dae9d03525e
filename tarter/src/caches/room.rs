//! How much room caches get, and which master goes first. These rules do no I/O.

use std::collections::BTreeSet;

use tartfleet_model::base::{ByteSize, CacheId, Time};
use tartfleet_model::cache::{LONGEST_IDLE, MASTERS_PER_NODE, Master};

const TWO_GB: ByteSize = ByteSize(2_000_000_000);

/// The limit of the cache volume.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Quota(pub ByteSize);

impl Quota {
    pub fn default_for(disk: ByteSize) -> Self {
        Self(
            ByteSize::gib(disk.0 / 3 / ByteSize::gib(1).0)
                .clamp(ByteSize::gib(20), ByteSize::gib(512)),
        )
    }

    /// What masters may take. The rest is for jobs to write to.
    pub fn for_masters(self) -> ByteSize {
        self.0.saturating_sub(ByteSize::gib(16).min(ByteSize(self.0.0 / 4)))
    }

    /// With less than this free, a guest's writes may be lost without an error.
    pub fn low_mark(self) -> ByteSize {
        TWO_GB.min(ByteSize(self.0.0 / 16))
    }
}

/// An image can hold twice its cache's size, so that a job which outgrows that does not fail.
pub fn capacity(size: ByteSize) -> ByteSize {
    size.times(2)
}

/// The free room that a job needs. Its clone is expected to reach 1.5 times the `last` size, of
/// which it shares that much with its master.
pub fn reservation(last: ByteSize, size: ByteSize) -> ByteSize {
    ByteSize(last.0 / 2).max(TWO_GB.min(size))
}

/// The master to evict first: the least recently used. Those `in_use` come last, as deleting a
/// master frees little while a clone of it lives.
pub fn next_to_go<'a>(
    masters: impl IntoIterator<Item = &'a Master>,
    in_use: &BTreeSet<CacheId>,
) -> Option<&'a Master> {
    masters.into_iter().min_by_key(|master| (in_use.contains(&master.cache), master.used))
}

/// The masters that have idled for too long, or that exceed the node's limits.
pub fn surplus<'a>(
    masters: impl IntoIterator<Item = &'a Master>,
    quota: Quota,
    now: Time,
) -> Vec<CacheId> {
    let mut masters = Vec::from_iter(masters);
    masters.sort_by_key(|master| std::cmp::Reverse(master.used));
    let (mut kept, mut total, mut surplus) = (0, ByteSize(0), Vec::new());
    for master in masters {
        let fits = kept < MASTERS_PER_NODE && total + master.size <= quota.for_masters();
        if fits && now.since(master.used) < LONGEST_IDLE {
            kept += 1;
            total = total + master.size;
        } else {
            surplus.push(master.cache.clone());
        }
    }
    surplus
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;

    fn master(id: u64, size: ByteSize, used_hour: u64) -> Master {
        let used = Time::default() + Duration::from_hours(used_hour);
        Master::promoted(CacheId::new(id), None, size, id, used)
    }

    #[test]
    fn the_quota_is_a_third_of_the_disk_within_bounds() {
        for (disk, quota, for_masters) in [(30, 20, 15), (300, 100, 84), (4000, 512, 496)] {
            let found = Quota::default_for(ByteSize::gib(disk));
            assert_eq!([found.0, found.for_masters()], [quota, for_masters].map(ByteSize::gib));
        }
    }

    #[test]
    fn a_reservation_follows_the_last_size() {
        assert_eq!(reservation(ByteSize(0), ByteSize::gib(20)), TWO_GB);
        assert_eq!(reservation(ByteSize::gib(18), ByteSize::gib(20)), ByteSize::gib(9));
        assert_eq!(reservation(ByteSize::mib(1), ByteSize::mib(64)), ByteSize::mib(64));
    }

    #[test]
    fn idle_masters_go_and_then_the_least_recently_used() {
        let (quota, now) = (Quota(ByteSize::gib(20)), Time::default() + Duration::from_hours(200));
        let sized = [(1, 1, 31), (2, 8, 100), (3, 8, 150)];
        let masters = sized.map(|(id, gib, used)| master(id, ByteSize::gib(gib), used));
        assert_eq!(surplus(&masters, quota, now), [2, 1].map(CacheId::new));
        assert_eq!(next_to_go(&masters, &[CacheId::new(1)].into()), Some(&masters[1]));

        let many = Vec::from_iter((0..=200).map(|id| master(id, ByteSize(1), 100 + id)));
        assert_eq!(surplus(&many, quota, now), [CacheId::new(0)]);
    }
}
