//! Turns records into the store's rows and back, and commits transactions for the journal.

use std::{pin::pin, sync::Arc, time::Duration};

use anyhow::Context;
use prometheus::Histogram;
use tartfleet_core::{Change, Record};
use tartfleet_store::{
    Error, Row, Term, Transaction,
    writes::{Refusal, Write},
};
use tokio::time::{sleep, timeout};
use tracing::{error, info};

use crate::health::Health;

const RETRY: Duration = Duration::from_millis(250);
const SLOW: Duration = Duration::from_secs(1);

/// A term's access to the store, and the places where the store's trouble is reported.
pub struct Writer {
    pub term: Arc<dyn Term>,
    pub health: Arc<Health>,
    pub commit_seconds: Histogram,
}

impl Writer {
    /// Repeats a transaction until its outcome is known. Nothing else is written meanwhile.
    pub async fn settle(&self, transaction: Transaction) -> Result<(), Error> {
        let _timer = self.commit_seconds.start_timer();
        let mut failing = false;
        loop {
            let mut commit = pin!(self.term.commit(&transaction));
            let result = match timeout(SLOW, &mut commit).await {
                Ok(result) => result,
                Err(_) => {
                    let slow = || {
                        format!(
                            "the store is slow: a write has taken more than {}s",
                            SLOW.as_secs()
                        )
                    };
                    self.health.store_fault.lock().get_or_insert_with(slow);
                    commit.await
                }
            };
            match result {
                Err(error @ Error::Unavailable(_)) => {
                    if !failing {
                        error!(%error, "cannot store changes; running jobs go on, and new ones wait");
                    }
                    failing = true;
                    *self.health.store_fault.lock() = Some(error.to_string());
                    self.health.probes.set_not_ready(error);
                    sleep(RETRY).await;
                }
                known => {
                    *self.health.store_fault.lock() = None;
                    if failing && known.is_ok() {
                        info!("the store is back");
                        self.health.probes.set_ready();
                    }
                    return known;
                }
            }
        }
    }

    /// Withdraws any earlier report that the store refused one of these records.
    pub fn clear_refusals(&self, writes: &[Write]) {
        if self.health.has_problems() {
            writes.iter().for_each(|(key, _)| self.health.set_problem(&subject(key), None, ""));
        }
    }
}

/// `place` names where the rows came from, for the error.
pub fn decode(rows: Vec<Row>, place: &str) -> anyhow::Result<Vec<Record>> {
    let record = |(key, bytes): Row| {
        Record::decode(&bytes).with_context(|| format!("cannot read {key} in the {place}"))
    };
    rows.into_iter().map(record).collect()
}

pub fn encode(change: &Change) -> Write {
    match change {
        Change::Put(record) => (record.key().to_string(), Some(record.encode())),
        Change::Delete(key) => (key.to_string(), None),
    }
}

/// Shows in `status` each write that the store will never accept. Such a write is left out, so that
/// all others go on.
pub fn report_refusals(refusals: Vec<Refusal>, health: &Health) {
    for (key, error) in refusals {
        let what =
            format!("the record `{key}` is not stored, and would not outlast this leader: {error}");
        health.set_problem(
            &subject(&key),
            Some(what),
            "give etcd its default limits, or higher ones",
        );
    }
}

fn subject(key: &str) -> String {
    format!("record {key}")
}
