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
use tartfleet_model::{LedgerJob, PastJob, Phase, Runner, Time, Timeline};

use crate::{Cluster, cluster::STALL};

/// A job is queued at GitHub before we want a runner for it, but hardly by more than this.
const NEAR: Duration = Duration::from_hours(6);
/// How long a job that was not watched waits for GitHub to say when it began and ended.
const TIMES_WAIT: Duration = Duration::from_mins(10);

/// What came of seeding.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Seeded {
    pub entered: usize,
    /// How many of the oldest imported jobs, new or not, had to go for want of room.
    pub dropped: usize,
}

impl Cluster {
    /// For a runner that has just ended.
    pub(crate) fn enter_job(&mut self, runner: &mut Runner, now: Time) {
        if !runner.took_job() || self.book.has_lost(&runner.name) {
            return;
        }
        let was_watched = self.was_watched(runner, now);
        if was_watched || runner.timeline.job_ended.is_some() {
            self.append_job(runner, was_watched);
        } else {
            runner.awaits_times = true;
            self.unentered.insert(runner.name.clone(), runner.clone());
        }
    }

    /// Whether this leader heard of each step of a runner's life as it happened.
    fn was_watched(&self, runner: &Runner, now: Time) -> bool {
        let presence = runner.node.as_ref().and_then(|node| self.presence.get(node));
        presence.filter(|it| it.attending).is_some_and(|presence| {
            runner.timeline.scheduled >= Some(presence.attending_since.max(self.listening_since))
                && now.since(self.last_planned) <= STALL
                && !self.is_on_silent_node(runner)
                && self.is_sure_of_time()
        })
    }

    /// For a new leader.
    pub(crate) fn recall_unentered(&mut self) {
        let waiting = self.history.runners().filter(|runner| runner.awaits_times);
        self.unentered = waiting.map(|runner| (runner.name.clone(), runner.clone())).collect();
    }

    /// Enters the jobs whose times GitHub has now given, or has failed to give.
    pub(crate) fn enter_timed_jobs(&mut self, now: Time) {
        for (name, as_it_ended) in std::mem::take(&mut self.unentered) {
            let runner = self.runner(&name).cloned().unwrap_or(as_it_ended);
            let Timeline { job_ended, ended, .. } = runner.timeline;
            if !runner.awaits_times {
                // It has turned out to be alive.
            } else if job_ended.is_none() && ended.is_some_and(|at| now.distance(at) < TIMES_WAIT) {
                self.unentered.insert(name, runner);
            } else {
                self.append_job(&runner, false);
                if let Some(past) = self.history.take_runner(&name) {
                    self.history.push_runner(Runner { awaits_times: false, ..past });
                }
            }
        }
    }

    /// Our own times are finer, and a scale set may announce a job's end too early. So GitHub's
    /// count only for a job that was not watched throughout.
    fn append_job(&mut self, runner: &Runner, was_watched: bool) {
        let timeline = &runner.timeline;
        let Some((started, (_, wait))) = timeline.job_started.zip(timeline.wait()) else { return };
        let is_lost = runner.phase == Phase::Failed;
        let is_cut_short = is_lost || timeline.stopped.is_some();
        let ended =
            timeline.job_ended.filter(|_| is_cut_short).or(timeline.ended).unwrap_or(started);
        let job = runner.job.as_ref().filter(|_| !was_watched).and_then(|id| self.find_job(id));
        let (started, ended) =
            job.and_then(|job| job.started_at.zip(job.completed_at)).unwrap_or((started, ended));
        let job = PastJob {
            pool: runner.pool.clone(),
            queued: started.shifted(started + wait, started),
            length: ended.since(started),
            wait: Some(wait),
        };
        let job = LedgerJob { job, repository: self.repository_of(runner).unwrap_or("").into() };
        self.book.append(job, is_lost.then(|| runner.name.clone()));
        self.book.trim(self.settings.ledger_bytes);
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

    /// Enters imported jobs, but for any that the ledger may have already.
    /// Jobs that were queued in the same second have to come in the same call.
    pub fn seed(&mut self, jobs: Vec<LedgerJob>) -> Seeded {
        let seconds = |time: Time| time.unix_millis().div_euclid(1000);
        let times = || jobs.iter().map(|it| seconds(it.job.queued));
        let (Some(first), Some(last)) = (times().min(), times().max()) else {
            return Seeded::default();
        };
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
        Seeded { entered, dropped: self.book.trim(self.settings.ledger_bytes) }
    }
}
