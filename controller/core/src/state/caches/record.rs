//! What is stored of one cache.

use std::time::Duration;

use serde::{Deserialize, Serialize};
use tartfleet_model::base::{CacheId, Checksum, PoolName, Time};
use tartfleet_model::cache::{CacheBucket, CacheSettings, Master, TransferId};
use tartfleet_model::fleet::Fleet;

const DAY: Duration = Duration::from_hours(24);
/// A cache's jobs are counted for this long.
const COUNTED_FOR: Duration = Duration::from_hours(7 * 24);
/// A cache that has outgrown its size this often within a day is too small to be of use.
const OUTGROWN_TOO_OFTEN: usize = 3;

/// Whose cache it is. No job of another pool or another repository is ever granted it.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct CacheOwner {
    pub pool: PoolName,
    /// The host of the job source, as each host numbers its own repositories.
    pub origin: String,
    pub repository_id: u64,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Cache {
    pub(crate) id: CacheId,
    pub(crate) owner: CacheOwner,
    /// The repository's name when it last had a job. It is only for people.
    pub(crate) repository: String,
    pub(crate) settings: CacheSettings,
    pub(crate) last_used: Time,
    /// The oldest comes first.
    days: Vec<Day>,
    /// The last few times that it outgrew its size.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub(crate) outgrown: Vec<Time>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) stored: Option<StoredMaster>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
struct Day {
    began: Time,
    warm: u32,
    cold: u32,
}

/// The master that the bucket has.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct StoredMaster {
    pub bucket: CacheBucket,
    pub object: TransferId,
    pub master: Master,
    pub sha256: Checksum,
    pub uploaded: Time,
}

/// `None` unless the pool has a cache, and still takes its jobs from `origin`.
pub fn settings_of<'a>(
    pool: &PoolName,
    origin: &str,
    fleet: &'a Fleet,
) -> Option<&'a CacheSettings> {
    let mut pools = fleet.pools_with_source();
    pools.find(|(its, source)| its.name == *pool && source.origin() == origin)?.0.cache.as_ref()
}

impl Cache {
    pub(super) fn new(
        id: CacheId,
        owner: CacheOwner,
        repository: &str,
        settings: &CacheSettings,
        now: Time,
    ) -> Self {
        Self {
            id,
            owner,
            repository: repository.into(),
            settings: settings.clone(),
            last_used: now,
            days: Vec::new(),
            outgrown: Vec::new(),
            stored: None,
        }
    }

    /// The cache that follows this one when it has outgrown its size.
    pub(super) fn emptied(mut self, id: CacheId, now: Time) -> Self {
        self.outgrown.push(now);
        self.outgrown.drain(..self.outgrown.len().saturating_sub(OUTGROWN_TOO_OFTEN));
        Self { id, stored: None, ..self }
    }

    /// Whether the fleet still has this cache. New settings end it, as an image is made for one size,
    /// and would go on holding a folder that is no longer to be cached.
    pub(super) fn is_in(&self, fleet: &Fleet) -> bool {
        settings_of(&self.owner.pool, &self.owner.origin, fleet) == Some(&self.settings)
    }

    pub(crate) fn is_too_small(&self, now: Time) -> bool {
        self.outgrown.iter().filter(|at| now.since(**at) < DAY).count() >= OUTGROWN_TOO_OFTEN
    }

    pub(crate) fn object(&self) -> Option<TransferId> {
        self.stored.as_ref().map(|stored| stored.object)
    }

    pub(super) fn count_job(&mut self, is_warm: bool, now: Time) {
        self.days.retain(|day| day.began.distance(now) < COUNTED_FOR);
        if self.days.last().is_none_or(|day| day.began.distance(now) >= DAY) {
            self.days.push(Day { began: now, warm: 0, cold: 0 });
        }
        if let Some(day) = self.days.last_mut() {
            let jobs = if is_warm { &mut day.warm } else { &mut day.cold };
            *jobs = jobs.saturating_add(1);
        }
    }

    pub(crate) fn warm_jobs(&self, now: Time) -> u32 {
        self.total(|day| day.warm, now)
    }

    pub(crate) fn cold_jobs(&self, now: Time) -> u32 {
        self.total(|day| day.cold, now)
    }

    /// How busy it has been lately.
    pub(crate) fn jobs(&self, now: Time) -> u32 {
        self.total(|day| day.warm.saturating_add(day.cold), now)
    }

    fn total(&self, jobs: fn(&Day) -> u32, now: Time) -> u32 {
        let recent = self.days.iter().filter(|day| now.since(day.began) < COUNTED_FOR);
        recent.map(jobs).fold(0, u32::saturating_add)
    }
}
