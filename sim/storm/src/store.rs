//! A store that takes one term's writes, and is sometimes away.

use std::{
    collections::{BTreeMap, BTreeSet},
    hash::{DefaultHasher, Hash},
};

use tartfleet_core::{Change, Key, Record};
use tartfleet_harness::MemoryStore;
use tartfleet_model::base::{HoldId, RunnerName, Time};
use tartfleet_model::runner::Hold;

use crate::env::Env;

#[derive(Default)]
pub struct Store {
    pub memory: MemoryStore,
    pub term: u64,
    pub away_until: Time,
    pub digest: DefaultHasher,
    /// Every VM that a hold has had, and which holds.
    pub held: BTreeMap<RunnerName, BTreeSet<HoldId>>,
}

impl Store {
    /// Returns false, and changes nothing, if `term` is over.
    pub fn commit(&mut self, term: u64, changes: &[Change], env: &Env) -> bool {
        if term != self.term {
            return false;
        }
        for change in changes {
            self.memory.write(change);
            match change {
                Change::Put(record) => {
                    let Some(bytes) = self.memory.rows.get(&record.key().to_string()) else {
                        continue;
                    };
                    if env.is_logged() {
                        let text = String::from_utf8_lossy(bytes);
                        env.say(format_args!("term {term} stores {text}"));
                    }
                    bytes.hash(&mut self.digest);
                    if let Record::Hold(Hold { id, vm: Some(vm), .. }) = record {
                        self.held.entry(vm.runner.clone()).or_default().insert(id.clone());
                    }
                }
                Change::Delete(key) => {
                    env.say(format_args!("term {term} deletes {key}"));
                    key.to_string().hash(&mut self.digest);
                }
            }
        }
        true
    }

    /// Whether a hold has this runner's VM now.
    pub fn is_held(&self, runner: &RunnerName) -> bool {
        let mut holds = self.held.get(runner).into_iter().flatten();
        holds.any(|hold| self.memory.rows.contains_key(&Key::Hold(hold.clone()).to_string()))
    }
}
