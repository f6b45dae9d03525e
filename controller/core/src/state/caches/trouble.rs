//! Notices caches that keep failing. A failure only makes a job cold, so nobody else would.

use std::collections::BTreeMap;

use tartfleet_model::base::{PoolName, printable};
use tartfleet_model::fleet::Fleet;

/// This many failures in a row are a problem. Fewer happen by chance.
const STREAK: u32 = 5;

#[derive(Debug, Default)]
pub struct Trouble {
    /// The runs that the job source could not describe.
    pub look_ups: Streaks,
    /// The jobs that were cold, though they were trusted and their node had a master.
    pub reads: Streaks,
    /// The passing writers whose clones were not promoted.
    pub writes: Streaks,
    /// Why the controller cannot use the bucket.
    pub bucket: Option<String>,
}

/// For each pool, how many failures there have been since the last success, and the last one's cause.
#[derive(Debug, Default)]
pub struct Streaks(BTreeMap<PoolName, (u32, String)>);

impl Streaks {
    pub fn add(&mut self, pool: &PoolName, result: Result<(), &str>) {
        let before = self.0.remove(pool).map_or(0, |(failures, _)| failures);
        if let Err(cause) = result {
            self.0.insert(pool.clone(), (before.saturating_add(1), printable(cause, 300)));
        }
    }

    /// Each pool whose streak is a problem, with its length and its last cause.
    pub fn long(&self) -> impl Iterator<Item = (&PoolName, u32, &str)> {
        let long = self.0.iter().filter(|(_, (failures, _))| *failures >= STREAK);
        long.map(|(pool, (failures, cause))| (pool, *failures, cause.as_str()))
    }
}

impl Trouble {
    pub(super) fn follow_fleet(&mut self, fleet: &Fleet) {
        for Streaks(streaks) in [&mut self.look_ups, &mut self.reads, &mut self.writes] {
            streaks.retain(|pool, _| fleet.pool(pool).is_some_and(|pool| pool.cache.is_some()));
        }
        self.bucket.take_if(|_| fleet.cache_bucket.is_none());
    }
}
