//! Entering imported jobs, without doubling any that the ledger has.

use std::{
    collections::{BTreeSet, HashMap},
    time::Duration,
};

use tartfleet_model::{base::Time, job::LedgerJob};

use super::{Ledger, page};

/// A job is queued at its source before we want a runner for it, but hardly by more than this.
const NEAR: Duration = Duration::from_hours(6);

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Seeded {
    pub entered: usize,
    /// How many of the oldest imported jobs, new or not, had to go for want of room.
    pub dropped: usize,
}

impl Ledger {
    pub fn seed(&mut self, mut jobs: Vec<LedgerJob>) -> Seeded {
        let seconds = |time: Time| time.unix_millis().div_euclid(1000);
        let times = || jobs.iter().map(|LedgerJob { job, .. }| seconds(job.queued));
        let (Some(first), Some(last)) = (times().min(), times().max()) else {
            return Seeded::default();
        };
        let near = NEAR.as_secs() as i64;

        // An imported job is recognised by its exact times. One that ran here has our own clock's
        // times, so nothing is imported for a repository around the times that it ran jobs here.
        let mut imported = HashMap::<_, u32>::new();
        let mut ran = HashMap::<_, BTreeSet<_>>::new();
        let entries = self.book.from(0).map(|(_, entry)| entry);
        for entry in entries.filter(|entry| (first - near..=last + near).contains(&entry.queued_s))
        {
            if entry.wait_ms.is_none() {
                *imported.entry((entry.queued_s, entry.length_s, entry.repository)).or_default() +=
                    1;
            } else {
                for repository in [None, Some(entry.repository.to_lowercase())] {
                    ran.entry(repository).or_default().insert(entry.queued_s);
                }
            }
        }
        let is_new = jobs.iter().map(|LedgerJob { job, repository }| {
            let (queued, repository) = (seconds(job.queued), page::kept(repository));
            let key = (queued, page::whole_seconds(job.length), repository.unwrap_or(""));
            if let Some(count @ 1..) = imported.get_mut(&key) {
                *count -= 1;
                return false;
            }
            let alike = [repository.map(str::to_lowercase), Some(String::new())];
            let mut times = alike.iter().filter_map(|repository| ran.get(repository));
            !times.any(|times| times.range(queued - near..=queued + near).next().is_some())
        });
        let mut is_new = Vec::from_iter(is_new).into_iter();
        jobs.retain(|_| is_new.next() == Some(true));
        let entered = jobs.len();
        for mut new in jobs {
            new.job.wait = None;
            self.book.append(new, None);
        }
        Seeded { entered, dropped: self.book.trim(self.max_bytes) }
    }
}
