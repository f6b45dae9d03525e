//! Stores changes in the order in which they were made. Those that are ready together share a
//! transaction, and each node's assignment is released as the change behind it becomes durable.

use std::{collections::VecDeque, sync::Arc, time::Duration};

use tartfleet_model::node::Assignment;
use tartfleet_store::{
    MAX_BYTES, MAX_WRITES,
    writes::{Write, commit_all, size},
};
use tokio::{
    sync::{mpsc, watch},
    time::timeout,
};

use super::{
    task::JournalTask,
    writer::{Writer, report_refusals},
};

/// How long new runners wait for the scheduler's answer. Stored with that, they take one commit to
/// reach their nodes instead of two.
const PLACEMENT_WAIT: Duration = Duration::from_millis(1);

/// A node's newest stored assignment, which its stream sends on.
pub type Outbox = watch::Sender<Option<Arc<Assignment>>>;

/// What one update changed.
pub struct Entry {
    pub number: u64,
    /// The writes that have not been stored yet.
    pub writes: VecDeque<Write>,
    pub assignments: Vec<(Outbox, Arc<Assignment>)>,
    /// Whether it has a runner that the scheduler has yet to place.
    pub awaits_placement: bool,
    /// A task to run once this entry and all earlier ones are stored.
    pub task: Option<JournalTask>,
}

pub struct Journal {
    pub(super) entries: mpsc::UnboundedReceiver<Entry>,
    pub(super) stored: watch::Sender<u64>,
}

impl Journal {
    /// Also returns where to send entries, and where to see the number of the last one stored.
    pub fn new() -> (Self, mpsc::UnboundedSender<Entry>, watch::Receiver<u64>) {
        let (sender, entries) = mpsc::unbounded_channel();
        let (stored, progress) = watch::channel(0);
        (Self { entries, stored }, sender, progress)
    }

    /// Stores entries until the term is over, either because the store says so or because a restore
    /// has been staged.
    pub async fn store(mut self, writer: Writer) {
        let (mut queue, mut number) = (VecDeque::new(), 0);
        loop {
            if queue.is_empty() {
                let Some(entry) = self.entries.recv().await else { return };
                let awaits_placement = entry.awaits_placement;
                queue.push_back(entry);
                if awaits_placement {
                    queue.extend(timeout(PLACEMENT_WAIT, self.entries.recv()).await.ok().flatten());
                }
            }
            while queue.len() < MAX_WRITES
                && let Ok(entry) = self.entries.try_recv()
            {
                queue.push_back(entry);
            }

            let mut writes = Vec::new();
            let done = fill(&mut writes, &mut queue);
            writer.clear_refusals(&writes);
            match commit_all(writes, &mut number, |transaction| writer.settle(transaction)).await {
                Ok(refusals) => report_refusals(refusals, &writer.health),
                Err(_) => return,
            }
            let (mut last, mut tasks) = (None, Vec::new());
            for entry in done {
                for (outbox, assignment) in entry.assignments {
                    outbox.send_replace(Some(assignment));
                }
                last = Some(entry.number);
                tasks.extend(entry.task);
            }
            // This is sent once for each transaction, as it wakes every waiting caller.
            if let Some(last) = last {
                self.stored.send_replace(last);
            }
            for task in tasks {
                if task.run(&writer, &mut number).await.is_err() {
                    return;
                }
            }
        }
    }
}

/// Moves a transaction's worth of writes from the front of the queue, and returns the entries that it
/// completes. An entry is split only if it would not fit in a transaction of its own.
fn fill(transaction: &mut Vec<Write>, queue: &mut VecDeque<Entry>) -> Vec<Entry> {
    let (mut done, mut writes, mut bytes) = (Vec::new(), 0, 0);
    while let Some(entry) = queue.front_mut() {
        let fitting = entry.writes.iter().take_while(|write| {
            writes += 1;
            bytes += size(write);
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
        let has_task = entry.task.is_some();
        done.extend(queue.pop_front());
        if has_task {
            break;
        }
    }
    done
}

#[cfg(test)]
mod tests {
    use std::pin::pin;

    use futures::poll;
    use prometheus::{Histogram, HistogramOpts};
    use tartfleet_service::Probes;
    use tartfleet_store::{FileStore, Store};

    use super::*;
    use crate::health::Health;

    /// How many commits it takes to store so many entries, each of which comes a moment after the last.
    async fn commits_for(awaits_placement: &[bool]) -> u64 {
        let folder = tempfile::tempdir().unwrap();
        let term = FileStore::open(&folder.path().join("store")).unwrap().lead("").await.unwrap();
        let commits = Histogram::with_opts(HistogramOpts::new("commits", "Commits")).unwrap();
        let health = Health::new(Probes::default()).into();
        let (journal, entries, stored) = Journal::new();
        let mut storing =
            pin!(journal.store(Writer { term, health, commit_seconds: commits.clone() }));
        for (number, &awaits_placement) in (1..).zip(awaits_placement) {
            let (writes, assignments) = ([("key".into(), Some(vec![1]))].into(), Vec::new());
            entries
                .send(Entry { number, writes, assignments, awaits_placement, task: None })
                .unwrap();
            assert!(poll!(&mut storing).is_pending());
        }
        let (mut stored, last) = (stored, awaits_placement.len() as u64);
        tokio::select! {
            () = storing => panic!("the term has ended"),
            _ = stored.wait_for(|stored| *stored == last) => commits.get_sample_count(),
        }
    }

    #[tokio::test]
    async fn a_new_runner_shares_a_commit_with_its_placement_and_is_stored_without_one() {
        assert_eq!(commits_for(&[true, false]).await, 1);
        assert_eq!(commits_for(&[false, false]).await, 2);
        assert_eq!(commits_for(&[true]).await, 1);
    }
}
