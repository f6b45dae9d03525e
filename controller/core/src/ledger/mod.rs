//! What has run and what it cost: every job in a few bytes, and each day's use of rented hosts.

mod bill;
mod book;
mod meter;
mod page;

use std::{
    collections::{BTreeSet, HashMap},
    time::Duration,
};

pub use bill::Forgotten;
pub use book::Book;
pub use meter::{Meter, Usage};
pub use page::Page;
use tartfleet_model::{LedgerJob, PastJob, Phase, Runner, Time};

use crate::Cluster;

/// A job is queued at GitHub before we want a runner for it, but hardly by more than this.
const NEAR: Duration = Duration::from_hours(6);

impl Cluster {
    /// For a runner that has just ended.
    pub(crate) fn enter_job(&mut self, runner: &Runner, now: Time) {
        let timeline = &runner.timeline;
        let Some((started, (queued, wait))) = timeline.job_started.zip(timeline.wait()) else {
            return;
        };
        let is_lost = runner.phase == Phase::Failed;
        // A scale set may announce the end too early, so GitHub's word counts only if the VM gave none.
        let ended = timeline.job_ended.filter(|_| is_lost || timeline.stopped.is_some());
        let job = PastJob {
            pool: runner.pool.clone(),
            queued,
            length: ended.unwrap_or(now).since(started),
            wait: Some(wait),
        };
        let job = LedgerJob { job, repository: self.repository_of(runner).unwrap_or("").into() };
        if !self.book.has_lost(&runner.name) {
            self.book.append(job, is_lost.then(|| runner.name.clone()));
            self.book.trim(self.settings.ledger_bytes);
        }
    }

    fn repository_of(&self, runner: &Runner) -> Option<&str> {
        page::kept(&self.find_job(runner.job.as_ref()?)?.repository)
    }

    /// Up to `limit` jobs in the order in which they were entered, and the cursor for the next. The
    /// first cursor is 0.
    pub fn ledger(&self, cursor: u64, limit: usize) -> (Vec<LedgerJob>, u64) {
        let mut next = cursor;
        let jobs = self.book.from(cursor).take(limit).map(|(number, entry)| {
            next = number + 1;
            LedgerJob { job: entry.job(), repository: entry.repository.into() }
        });
        (jobs.collect(), next)
    }

    /// As [`Self::ledger`], for the forecast.
    pub fn past_jobs(&self, cursor: u64, limit: usize) -> (Vec<PastJob>, u64) {
        let (jobs, next) = self.ledger(cursor, limit);
        (jobs.into_iter().map(|it| it.job).collect(), next)
    }

    /// Enters imported jobs, but for any that the ledger may have already, and returns how many it
    /// entered. Jobs that were queued in the same second have to come in the same call.
    pub fn seed(&mut self, jobs: Vec<LedgerJob>) -> usize {
        let seconds = |time: Time| time.unix_millis().div_euclid(1000);
        let times = || jobs.iter().map(|it| seconds(it.job.queued));
        let (Some(first), Some(last)) = (times().min(), times().max()) else { return 0 };
        let near = NEAR.as_secs() as i64;

        // An imported job is known by its times. One that ran here has others, by our own clock.
        let (mut imported, mut ran) = (HashMap::<_, u32>::new(), HashMap::<_, BTreeSet<_>>::new());
        let entries = self.book.from(0).map(|(_, entry)| entry);
        for it in entries.filter(|it| (first - near..=last + near).contains(&it.queued_s)) {
            if it.wait_ms.is_none() {
                *imported.entry((it.queued_s, it.length_s, it.repository)).or_default() += 1;
            } else {
                for repository in [None, Some(it.repository.to_lowercase())] {
                    ran.entry(repository).or_default().insert(it.queued_s);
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
            let mut times = alike.iter().filter_map(|it| ran.get(it));
            !times.any(|it| it.range(queued - near..=queued + near).next().is_some())
        });
        let is_new: Vec<_> = is_new.collect();
        let mut entered = 0;
        for (mut it, _) in jobs.into_iter().zip(is_new).filter(|(_, is_new)| *is_new) {
            it.job.wait = None;
            self.book.append(it, None);
            entered += 1;
        }
        self.book.trim(self.settings.ledger_bytes);
        entered
    }
}
