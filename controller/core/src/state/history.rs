//! The jobs and runners that have ended, newest last. The oldest go when it outgrows its size.
//!
//! The history is also how a late or repeated event for a finished job is recognised.

use std::{collections::BTreeMap, sync::Arc};

use foldhash::HashMap;
use serde::{Deserialize, Serialize};
use tartfleet_model::base::{JobId, PoolName, RunnerName, Time};
use tartfleet_model::job::Job;
use tartfleet_model::runner::Runner;

use super::clock::mend_runner;
use super::lost_jobs::Retry;
use crate::{
    encoding::stored_bytes,
    table::{Changed, Table},
};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Past {
    pub(crate) number: u64,
    ended: Ended,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
enum Ended {
    Job(Arc<EndedJob>),
    Runner(Arc<Runner>),
}

/// A job, with what its live record needs in case it is reopened.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct EndedJob {
    #[serde(flatten)]
    pub job: Job,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub aliases: Vec<JobId>,
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub passed_over: BTreeMap<PoolName, u32>,
    /// `None` unless it was lost in a pool with `retry_lost_jobs`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub retry: Option<Retry>,
}

impl EndedJob {
    fn ids(&self) -> impl Iterator<Item = &JobId> {
        self.aliases.iter().chain([&self.job.id])
    }
}

impl Past {
    pub(crate) fn job(&self) -> Option<&EndedJob> {
        match &self.ended {
            Ended::Job(job) => Some(job),
            Ended::Runner(_) => None,
        }
    }

    pub(crate) fn runner(&self) -> Option<&Runner> {
        match &self.ended {
            Ended::Runner(runner) => Some(runner),
            Ended::Job(_) => None,
        }
    }
}

#[derive(Debug, Default)]
pub struct History {
    table: Table<u64, Past>,
    /// The sum of `sizes`.
    bytes: usize,
    /// The size of each entry, but for those that have come since the history was last trimmed.
    sizes: HashMap<u64, usize>,
    next: u64,
    jobs: HashMap<JobId, u64>,
    runners: HashMap<RunnerName, u64>,
}

impl History {
    pub fn load(&mut self, past: Past) {
        self.index(&past);
        self.table.load(past.number, past);
    }

    pub fn push_job(&mut self, job: EndedJob) {
        self.push(Ended::Job(job.into()));
    }

    pub fn push_runner(&mut self, runner: Runner) {
        self.push(Ended::Runner(runner.into()));
    }

    fn push(&mut self, ended: Ended) {
        let past = Past { number: self.next, ended };
        self.index(&past);
        self.table.put(past.number, past);
    }

    /// Corrects a runner that has ended, which moves it to the end of the history.
    pub fn edit_runner(&mut self, name: &RunnerName, edit: impl FnOnce(&mut Runner)) {
        if let Some(mut runner) = self.take_runner(name) {
            edit(&mut runner);
            self.push_runner(runner);
        }
    }

    /// Corrects a job that has ended, which moves it to the end of the history.
    pub fn edit_job(&mut self, id: &JobId, edit: impl FnOnce(&mut EndedJob)) {
        if let Some(mut job) = self.take_job(id) {
            edit(&mut job);
            self.push_job(job);
        }
    }

    /// A runner that has ended may still have a registration, and may even turn out to be alive.
    pub fn mend_times(&mut self, now: Time) {
        let is_wrong = |past: &&Runner| {
            let mut mended = (*past).clone();
            mend_runner(&mut mended, now);
            mended.timeline != past.timeline
        };
        for name in Vec::from_iter(self.runners().filter(is_wrong).map(|past| past.name.clone())) {
            self.edit_runner(&name, |runner| mend_runner(runner, now));
        }
    }

    /// Takes a runner back out, because it turns out to be alive.
    pub fn take_runner(&mut self, name: &RunnerName) -> Option<Runner> {
        self.remove(*self.runners.get(name)?)?.runner().cloned()
    }

    /// Takes a job back out, because it turns out not to have ended.
    pub fn take_job(&mut self, id: &JobId) -> Option<EndedJob> {
        self.remove(*self.jobs.get(id)?)?.job().cloned()
    }

    pub fn trim(&mut self, cap: usize) {
        // Measuring is slow, so it stops once the newest entries alone are over the cap. The entries
        // that it skips are older than those, so all of them are dropped below.
        let older = self.bytes;
        for (&number, past) in self.table.iter().rev() {
            if self.sizes.contains_key(&number) || self.bytes - older > cap {
                break;
            }
            self.bytes += *self.sizes.entry(number).or_insert(stored_bytes("past", past));
        }
        while self.bytes > cap
            && let Some(&oldest) = self.table.keys().next()
        {
            self.remove(oldest);
        }
    }

    /// Finds a job by its own id, or by any of its aliases.
    pub fn job(&self, id: &JobId) -> Option<&Job> {
        self.ended_job(id).map(|ended| &ended.job)
    }

    pub fn ended_job(&self, id: &JobId) -> Option<&EndedJob> {
        self.table.get(self.jobs.get(id)?)?.job()
    }

    pub fn runner(&self, name: &RunnerName) -> Option<&Runner> {
        self.table.get(self.runners.get(name)?)?.runner()
    }

    pub fn jobs(&self) -> impl DoubleEndedIterator<Item = &Job> {
        self.table.values().filter_map(Past::job).map(|ended| &ended.job)
    }

    pub fn runners(&self) -> impl DoubleEndedIterator<Item = &Runner> {
        self.table.values().filter_map(Past::runner)
    }

    /// As [`Self::jobs`], for a caller that keeps them.
    pub fn shared_jobs(&self) -> impl DoubleEndedIterator<Item = &Arc<EndedJob>> {
        self.table.values().filter_map(|past| match &past.ended {
            Ended::Job(job) => Some(job),
            Ended::Runner(_) => None,
        })
    }

    /// As [`Self::runners`], for a caller that keeps them.
    pub fn shared_runners(&self) -> impl Iterator<Item = &Arc<Runner>> {
        self.table.values().filter_map(|past| match &past.ended {
            Ended::Runner(runner) => Some(runner),
            Ended::Job(_) => None,
        })
    }

    pub fn take_changed(&mut self) -> Changed<u64, Past> {
        self.table.take_changed()
    }

    fn index(&mut self, past: &Past) {
        self.next = self.next.max(past.number.saturating_add(1));
        match &past.ended {
            Ended::Job(job) => self.jobs.extend(job.ids().map(|id| (id.clone(), past.number))),
            Ended::Runner(runner) => self.runners.extend([(runner.name.clone(), past.number)]),
        }
    }

    fn remove(&mut self, number: u64) -> Option<Past> {
        let past = self.table.remove(&number)?;
        self.bytes -= self.sizes.remove(&number).unwrap_or_default();
        match &past.ended {
            Ended::Job(job) => {
                for id in job.ids() {
                    self.jobs.remove(id);
                }
            }
            Ended::Runner(runner) => {
                self.runners.remove(&runner.name);
            }
        }
        Some(past)
    }
}
