//! Notices caches that keep failing. A failure only makes a job cold, so nobody else would.

use std::{collections::BTreeMap, time::Duration};

use tartfleet_model::base::{NodeName, PoolName, Time, printable};
use tartfleet_model::fleet::Fleet;

/// This many failures in a row are a problem. Fewer happen by chance.
const STREAK: u32 = 5;
/// A streak ends when it has had no job for this long, as its repository or node may be gone.
const FORGOTTEN_AFTER: Duration = Duration::from_hours(24);
const MAX_STREAKS: usize = 10_000;

#[derive(Debug, Default)]
pub struct Trouble {
    streaks: BTreeMap<(Failure, PoolName, Scope), Streak>,
    /// Why the controller cannot use the bucket.
    pub bucket: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Failure {
    /// The job source did not say who started a job, or said so too late.
    LookUp,
    /// A job was cold, though it was trusted and its node had a master.
    Read,
    /// A job of the default branch did not fail, and yet its writes were not kept.
    Write,
}

/// Whose jobs are counted together. Each job counts for both, so that a healthy repository hides no
/// failing node, and a healthy node no failing repository.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Scope {
    Repository(String),
    Node(NodeName),
}

/// The failures since the last success.
#[derive(Debug)]
pub struct Streak {
    pub jobs: u32,
    pub last_cause: String,
    last: Time,
}

impl Trouble {
    pub fn add(
        &mut self,
        kind: Failure,
        pool: &PoolName,
        scopes: &[Scope],
        result: Result<(), &str>,
        now: Time,
    ) {
        for scope in scopes {
            let key = (kind, pool.clone(), scope.clone());
            let before = self.streaks.remove(&key).map_or(0, |streak| streak.jobs);
            if let Some(cause) = result.err().filter(|_| self.streaks.len() < MAX_STREAKS) {
                let (jobs, last_cause) = (before.saturating_add(1), printable(cause, 300));
                self.streaks.insert(key, Streak { jobs, last_cause, last: now });
            }
        }
    }

    /// The streaks that are problems.
    pub fn long(&self) -> impl Iterator<Item = (&(Failure, PoolName, Scope), &Streak)> {
        self.streaks.iter().filter(|(_, streak)| streak.jobs >= STREAK)
    }

    pub(super) fn expire(&mut self, now: Time) {
        self.streaks.retain(|_, streak| now.since(streak.last) < FORGOTTEN_AFTER);
    }

    pub(super) fn follow_fleet(&mut self, fleet: &Fleet) {
        self.streaks
            .retain(|(_, pool, _), _| fleet.pool(pool).is_some_and(|pool| pool.cache.is_some()));
        self.bucket.take_if(|_| fleet.cache_bucket.is_none());
    }
}
