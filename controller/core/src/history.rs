//! Jobs and runners that have ended, newest last, capped in bytes.
//!
//! It is also how a late or repeated event for a finished job is recognised.

use std::collections::HashMap;

use serde::{Deserialize, Serialize};
use tartfleet_model::{Job, JobId, Runner, RunnerName};

use crate::{Key, Record, table::Table};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Past {
    pub(crate) number: u64,
    ended: Ended,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
enum Ended {
    Job(Box<Job>),
    Runner(Box<Runner>),
}

impl Past {
    /// The key that it had while it was live.
    pub(crate) fn subject(&self) -> Key {
        match &self.ended {
            Ended::Job(job) => Key::Job(job.id.clone()),
            Ended::Runner(runner) => Key::Runner(runner.name.clone()),
        }
    }

    fn bytes(&self) -> usize {
        Record::Past(self.clone()).encode().len()
    }

    fn job(&self) -> Option<&Job> {
        match &self.ended {
            Ended::Job(job) => Some(job),
            Ended::Runner(_) => None,
        }
    }

    fn runner(&self) -> Option<&Runner> {
        match &self.ended {
            Ended::Runner(runner) => Some(runner),
            Ended::Job(_) => None,
        }
    }
}

#[derive(Debug, Default)]
pub struct History {
    table: Table<u64, Past>,
    bytes: usize,
    /// By number, so that none has to be encoded again to be dropped.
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

    pub fn push_job(&mut self, job: Job) {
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

    /// Takes a runner back out, to correct it or because it turns out to be alive.
    pub fn take_runner(&mut self, name: &RunnerName) -> Option<Runner> {
        self.remove(*self.runners.get(name)?)?.runner().cloned()
    }

    pub fn forget_job(&mut self, id: &JobId) {
        if let Some(&number) = self.jobs.get(id) {
            self.remove(number);
        }
    }

    pub fn trim(&mut self, cap: usize) {
        while self.bytes > cap
            && let Some(&oldest) = self.table.keys().next()
        {
            self.remove(oldest);
        }
    }

    pub fn job(&self, id: &JobId) -> Option<&Job> {
        self.table.get(self.jobs.get(id)?)?.job()
    }

    pub fn runner(&self, name: &RunnerName) -> Option<&Runner> {
        self.table.get(self.runners.get(name)?)?.runner()
    }

    pub fn jobs(&self) -> impl DoubleEndedIterator<Item = &Job> {
        self.table.values().filter_map(Past::job)
    }

    pub fn runners(&self) -> impl DoubleEndedIterator<Item = &Runner> {
        self.table.values().filter_map(Past::runner)
    }

    pub fn table(&mut self) -> &mut Table<u64, Past> {
        &mut self.table
    }

    fn index(&mut self, past: &Past) {
        self.bytes += *self.sizes.entry(past.number).or_insert(past.bytes());
        self.next = self.next.max(past.number.saturating_add(1));
        match &past.ended {
            Ended::Job(job) => self.jobs.insert(job.id.clone(), past.number),
            Ended::Runner(runner) => self.runners.insert(runner.name.clone(), past.number),
        };
    }

    fn remove(&mut self, number: u64) -> Option<Past> {
        let past = self.table.remove(&number)?;
        self.bytes -= self.sizes.remove(&number).unwrap_or_default();
        match &past.ended {
            Ended::Job(job) => self.jobs.remove(&job.id),
            Ended::Runner(runner) => self.runners.remove(&runner.name),
        };
        Some(past)
    }
}
