//! Stores changes in the order in which they were made. Those that are ready together share a
//! transaction, and each node's assignment is released as the change behind it becomes durable.

use std::{collections::VecDeque, pin::pin, sync::Arc, time::Duration};

use tartfleet_core::Change;
use tartfleet_model::Assignment;
use tartfleet_store::{
    Error, MAX_BYTES, MAX_WRITES, Term, Transaction,
    writes::{Refusal, Write, commit_all, size},
};
use tokio::{
    sync::{mpsc, watch},
    time::{sleep, timeout},
};
use tracing::{error, info};

use crate::{backups::Chore, leader::Outbox, process::Shared};

const RETRY: Duration = Duration::from_millis(250);
const SLOW: Duration = Duration::from_secs(1);

/// What one update changed.
pub struct Entry {
    pub number: u64,
    /// Those that are yet to be stored.
    pub writes: VecDeque<Write>,
    pub assignments: Vec<(Outbox, Arc<Assignment>)>,
    /// To do once this and all before it are stored.
    pub chore: Option<Chore>,
}

pub struct Journal {
    entries: mpsc::UnboundedReceiver<Entry>,
    stored: watch::Sender<u64>,
}

impl Journal {
    /// Also returns where to send entries, and where to see the number of the last one stored.
    pub fn new() -> (Self, mpsc::UnboundedSender<Entry>, watch::Receiver<u64>) {
        let ((sender, entries), (stored, progress)) =
            (mpsc::unbounded_channel(), watch::channel(0));
        (Self { entries, stored }, sender, progress)
    }

    /// Returns when the term is over, because the store says so or for a restore.
    pub async fn store(mut self, term: &dyn Term, shared: &Shared) {
        let (mut queue, mut number) = (VecDeque::new(), 0);
        loop {
            if queue.is_empty() {
                let Some(entry) = self.entries.recv().await else { return };
                queue.push_back(entry);
            }
            while queue.len() < MAX_WRITES
                && let Ok(entry) = self.entries.try_recv()
            {
                queue.push_back(entry);
            }

            let mut writes = Vec::new();
            let done = fill(&mut writes, &mut queue);
            if !shared.problems.lock().is_empty() {
                writes.iter().for_each(|(key, _)| shared.set_problem(&subject(key), None, ""));
            }
            match commit_all(writes, &mut number, |it| settle(term, it, shared)).await {
                Ok(refusals) => report(refusals, shared),
                Err(_) => return,
            }
            let (mut last, mut chores) = (None, Vec::new());
            for entry in done {
                for (outbox, assignment) in entry.assignments {
                    outbox.send_replace(Some(assignment));
                }
                last = Some(entry.number);
                chores.extend(entry.chore);
            }
            // Once, as it wakes every caller that waits.
            if let Some(last) = last {
                self.stored.send_replace(last);
            }
            for chore in chores {
                if chore.run(term, &mut number, shared).await.is_err() {
                    return;
                }
            }
        }
    }
}

pub fn encode(change: &Change) -> Write {
    match change {
        Change::Put(record) => (record.key().to_string(), Some(record.encode())),
        Change::Delete(key) => (key.to_string(), None),
    }
}

/// The writes that the store will never take are left out, so that all others go on.
pub fn report(refusals: Vec<Refusal>, shared: &Shared) {
    for (key, error) in refusals {
        let what =
            format!("the record `{key}` is not stored, and would not outlast this leader: {error}");
        shared.set_problem(
            &subject(&key),
            Some(what),
            "give etcd its default limits, or higher ones",
        );
    }
}

fn subject(key: &str) -> String {
    format!("record {key}")
}

/// Moves a transaction's worth of writes from the front of the queue, and returns the entries that it
/// completes. An entry is split only if it would not fit in a transaction of its own.
fn fill(transaction: &mut Vec<Write>, queue: &mut VecDeque<Entry>) -> Vec<Entry> {
    let (mut done, mut writes, mut bytes) = (Vec::new(), 0, 0);
    while let Some(entry) = queue.front_mut() {
        let fitting = entry.writes.iter().take_while(|write| {
            (writes, bytes) = (writes + 1, bytes + size(write));
            writes == 1 || (writes <= MAX_WRITES && bytes <= MAX_BYTES)
        });
        let fitting = fitting.count();
        if fitting < entry.writes.len() {
            if transaction.is_empty() {
                transaction.extend(entry.writes.drain(..fitting));
            }
            break;
        }
        transaction.extend(entry.writes.drain(..));
        let has_chore = entry.chore.is_some();
        done.extend(queue.pop_front());
        if has_chore {
            break;
        }
    }
    done
}

/// Repeats a transaction until its outcome is known. Nothing else is written meanwhile.
pub async fn settle(
    term: &dyn Term,
    transaction: Transaction,
    shared: &Shared,
) -> Result<(), Error> {
    let _timer = shared.metrics.commit_seconds.start_timer();
    let mut failing = false;
    loop {
        let mut commit = pin!(term.commit(&transaction));
        let result = match timeout(SLOW, &mut commit).await {
            Ok(result) => result,
            Err(_) => {
                let slow = || {
                    format!("the store is slow: a write has taken more than {}s", SLOW.as_secs())
                };
                shared.store_fault.lock().get_or_insert_with(slow);
                commit.await
            }
        };
        match result {
            Err(error @ Error::Unavailable(_)) => {
                if !failing {
                    error!(%error, "cannot store changes; running jobs go on, and new ones wait");
                }
                failing = true;
                *shared.store_fault.lock() = Some(error.to_string());
                shared.probes.set_not_ready(error);
                sleep(RETRY).await;
            }
            known => {
                *shared.store_fault.lock() = None;
                if failing && known.is_ok() {
                    info!("the store is back");
                    shared.probes.set_ready();
                }
                return known;
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use futures::FutureExt;
    use tartfleet_core::{Cluster, Record, Token};
    use tartfleet_model::{ClusterId, Role, Time};
    use tartfleet_service::Probes;
    use tartfleet_store::{FileStore, Store};

    use super::*;
    use crate::{
        leader::{Leader, MAX_BACKLOG},
        metrics::Metrics,
    };

    #[tokio::test]
    async fn past_the_backlog_only_the_latest_of_a_record_waits_and_is_not_acknowledged_early() {
        let folder = tempfile::tempdir().unwrap();
        let term = FileStore::open(&folder.path().join("store")).unwrap().lead("").await.unwrap();
        let (id, at) = (ClusterId::new([0; 4]), Time::default());
        let cluster = Cluster::load(id, "", Default::default(), [], 0, at).unwrap();
        let metrics = Metrics::register(&Probes::default()).unwrap();
        let (leader, mut journal) = Leader::new(cluster, term, metrics);
        let token = |uses_left| Token {
            hash: String::new(),
            role: Role::Node,
            expires: at,
            uses_left,
            lifetime: None,
        };
        for uses in 0..=30_000 {
            leader.update(|cluster, _| cluster.add_token(token(uses)));
        }
        assert_eq!(journal.entries.len() as u64, MAX_BACKLOG);

        let mut stored = pin!(leader.stored());
        assert!((&mut stored).now_or_never().is_none());
        while let Ok(entry) = journal.entries.try_recv() {
            journal.stored.send_replace(entry.number);
        }
        assert!((&mut stored).now_or_never().is_none());

        leader.update(|_, _| ());
        let entry = journal.entries.try_recv().unwrap();
        assert_eq!(entry.writes, [encode(&Change::Put(Record::Token(token(30_000))))]);
        journal.stored.send_replace(entry.number);
        stored.await.unwrap();
    }
}
