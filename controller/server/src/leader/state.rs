//! The cluster during one term, and the path by which every change to it is published.
//!
//! A change takes effect in memory at once. The scheduler and the scaler see it then, which is safe
//! because all that they propose is checked again. Nodes and callers learn of it only once it is
//! stored. If the term ends first, the change is lost, and nobody has acted on it.

use std::{
    collections::{HashMap, HashSet, VecDeque},
    mem,
    sync::Arc,
    time::Duration,
};

use parking_lot::{Mutex, MutexGuard};
use tartfleet_core::{Change, Changes, Cluster, JobResult, Key, Record, StreamId};
use tartfleet_model::access::{AuditEntry, Credential};
use tartfleet_model::base::{NodeName, Time};
use tartfleet_model::fleet::Fleet;
use tartfleet_model::node::{LogRequest, Node, ShellRequest};
use tartfleet_model::placement::PoolPolicy;
use tartfleet_model::runner::Runner;
use tartfleet_model::view::Event;
use tartfleet_proto::{Fingerprint, Identity, pb, wire::Wire};
use tartfleet_service::{clock, now};
use tartfleet_store::{Error, Term, Transaction, writes::size};
use tokio::{
    sync::{Notify, broadcast, mpsc, watch},
    time::timeout,
};
use tokio_util::sync::CancellationToken;
use tonic::Status;
use tracing::info;

use super::{
    callbacks::{Callbacks, LogUpload, MAX_LOG_READERS, MAX_SHELLS, NodeShell},
    challenges::Challenges,
    journal::{Entry, Journal, Outbox},
    leases::Leases,
    task::JournalTask,
    writer::encode,
};
use crate::metrics::Metrics;

/// With this many changes unstored, new work is refused, and the journal takes no more.
const MAX_BACKLOG: u64 = 20_000;
/// Every store accepts a record below this size, so it needs no dry run.
const SURELY_FITS: usize = 16 << 10;
/// A watcher further behind than this has to list again.
const WATCH_BUFFER: usize = 4096;
/// How long a caller waits for the store. It is less than the 10 s that GitHub waits for a
/// webhook's answer.
const STORE_WAIT: Duration = Duration::from_secs(8);

#[derive(Debug, thiserror::Error)]
pub enum CommitError {
    #[error("the store is not keeping up; the change may still take effect")]
    Slow,
    #[error("the store is not keeping up, so nothing new is taken")]
    Backlog,
    #[error("this controller is no longer leading")]
    Deposed,
}

/// Why a node gets no stream.
pub enum NoStream {
    /// The cluster does not know the node by this key.
    Removed,
    /// Another Mac with the same identity already has a stream.
    Duplicate,
}

/// All that the scheduler and the scaler see, at one moment.
pub struct Watched {
    pub revision: u64,
    pub pools: Vec<PoolPolicy>,
    pub nodes: Vec<Node>,
    pub runners: Vec<Arc<Runner>>,
}

pub struct Leader {
    state: Mutex<State>,
    term: Arc<dyn Term>,
    journal: mpsc::UnboundedSender<Entry>,
    /// The number of the last stored entry.
    stored: watch::Receiver<u64>,
    events: broadcast::Sender<Box<pb::WatchEvent>>,
    pub fleet: watch::Sender<Arc<Fleet>>,
    /// Wakes the reconcile loop.
    pub wake: Notify,
    /// Changes when some credentials are revoked or expire.
    revocations: watch::Sender<()>,
    pub leases: Leases,
    pub logs: Callbacks<LogRequest, LogUpload>,
    pub shells: Callbacks<ShellRequest, NodeShell>,
    pub challenges: Challenges,
    /// The keys that have shown a certificate of the new CA, during a rotation.
    pub rotated: Mutex<HashSet<String>>,
    metrics: Metrics,
    /// Cancelled when this term ends.
    pub ended: CancellationToken,
}

struct State {
    cluster: Cluster,
    outboxes: HashMap<NodeName, Outbox>,
    /// The numbers of the last journal entry and the last watch event.
    journaled: u64,
    revision: u64,
    /// Whether changes are being held back because the journal is full. They wait in the cluster,
    /// which keeps only the latest version of each record.
    withholding: bool,
}

impl Leader {
    pub fn new(cluster: Cluster, term: Arc<dyn Term>, metrics: Metrics) -> (Arc<Self>, Journal) {
        let (journal, entries, stored) = Journal::new();
        let fleet = watch::Sender::new(Arc::new(cluster.fleet().clone()));
        let leader = Self {
            state: Mutex::new(State {
                cluster,
                outboxes: HashMap::new(),
                journaled: 0,
                revision: 0,
                withholding: false,
            }),
            term,
            journal: entries,
            stored,
            events: broadcast::Sender::new(WATCH_BUFFER),
            fleet,
            wake: Notify::new(),
            revocations: watch::Sender::default(),
            leases: Leases::default(),
            logs: Callbacks::up_to(MAX_LOG_READERS),
            shells: Callbacks::up_to(MAX_SHELLS),
            challenges: Challenges::default(),
            rotated: Mutex::default(),
            metrics,
            ended: CancellationToken::new(),
        };
        (Arc::new(leader), journal)
    }

    pub fn read<T>(&self, read: impl FnOnce(&Cluster) -> T) -> T {
        self.read_state(|state| read(&state.cluster))
    }

    fn read_state<T>(&self, read: impl FnOnce(&State) -> T) -> T {
        let state = self.state.lock();
        let timer = self.metrics.read_seconds.start_timer();
        let result = read(&state);
        timer.observe_duration();
        // Whoever has waited goes next, or a page's reads would hold the lock end to end.
        MutexGuard::unlock_fair(state);
        result
    }

    /// Changes the cluster without waiting for the store.
    pub fn update<T>(&self, change: impl FnOnce(&mut Cluster, Time) -> T) -> T {
        let mut state = self.state.lock();
        let now = now();
        state.cluster.set_clock(clock::standing(), now);
        let result = change(&mut state.cluster, now);
        self.publish(&mut state, now);
        result
    }

    /// Changes the cluster, and returns once that is stored.
    pub async fn commit<T>(
        &self,
        change: impl FnOnce(&mut Cluster, Time) -> T,
    ) -> Result<T, CommitError> {
        if self.has_backlog() {
            return Err(CommitError::Backlog);
        }
        let result = self.update(change);
        self.stored_in_time().await?;
        Ok(result)
    }

    /// Returns once every change made so far is stored. Like [`Self::commit`], it fails at once if
    /// the store has a backlog.
    pub async fn flush(&self) -> Result<(), CommitError> {
        if self.has_backlog() {
            return Err(CommitError::Backlog);
        }
        // Changes that were withheld during a backlog reach the journal only when published.
        self.publish(&mut self.state.lock(), now());
        self.stored_in_time().await
    }

    /// Like [`Self::stored`], but gives up after a few seconds.
    pub async fn stored_in_time(&self) -> Result<(), CommitError> {
        timeout(STORE_WAIT, self.stored()).await.map_err(|_| CommitError::Slow)?
    }

    /// Returns once every change made so far is stored. Even a call that changed nothing must wait
    /// for this, as it may repeat one that is still on its way.
    pub async fn stored(&self) -> Result<(), CommitError> {
        let last = {
            let state = self.state.lock();
            state.journaled + u64::from(state.withholding)
        };
        let mut stored = self.stored.clone();
        let wait = self.ended.run_until_cancelled(stored.wait_for(|stored| *stored >= last));
        wait.await.and_then(Result::ok).map(drop).ok_or(CommitError::Deposed)?;
        self.still_leads()
    }

    /// Checks that the term is still ours. A process that wakes from a pause has stale state, and
    /// if it has nothing to write, the store's fence never tells it so.
    pub fn still_leads(&self) -> Result<(), CommitError> {
        if !self.term.is_current() {
            self.end();
        }
        if self.ended.is_cancelled() { Err(CommitError::Deposed) } else { Ok(()) }
    }

    /// Fails if the store would never take this record. It may take a moment to find out.
    pub async fn check_size(&self, record: Record) -> Result<(), Error> {
        let write = encode(&Change::Put(record));
        if size(&write) < SURELY_FITS {
            return Ok(());
        }
        match self.term.dry_run(&Transaction { number: 0, writes: [write].into() }).await {
            refused @ Err(Error::TooLarge(_)) => refused,
            _ => Ok(()),
        }
    }

    pub fn queue_task(&self, task: JournalTask) {
        let state = self.state.lock();
        let entry = Entry {
            number: state.journaled,
            writes: VecDeque::new(),
            assignments: Vec::new(),
            awaits_placement: false,
            task: Some(task),
        };
        self.journal.send(entry).ok();
    }

    /// Runs a caller's stream, until its key is revoked or its last certificate expires.
    pub async fn while_authorized<T>(
        &self,
        caller: &Identity,
        stream: impl Future<Output = T>,
    ) -> Result<T, Status> {
        tokio::select! {
            biased;
            refusal = self.until_revoked(caller.key) => Err(refusal),
            ended = stream => Ok(ended),
        }
    }

    /// Like [`Self::while_authorized`], for a relay from a node. It also ends when `answers` is
    /// closed or this term ends.
    pub async fn relay_while_wanted<T>(
        &self,
        caller: &Identity,
        answers: &mpsc::Sender<T>,
        relay: impl Future<Output = Result<(), Status>>,
    ) -> Result<(), Status> {
        tokio::select! {
            relayed = self.while_authorized(caller, relay) => relayed.flatten(),
            () = answers.closed() => Ok(()),
            () = self.ended.cancelled() => Err(Status::aborted("the controller is no longer leading; try again")),
        }
    }

    /// Waits until a key is revoked or expires, and returns the error to give its holder.
    pub async fn until_revoked(&self, key: Fingerprint) -> Status {
        let (mut revocations, key) = (self.revocations.subscribe(), key.to_string());
        while self.read(|cluster| cluster.is_valid(&key)) {
            revocations.changed().await.ok();
        }
        let why = "these credentials are revoked or have expired; run `tartfleet login`, or join again with a new token";
        Status::permission_denied(why)
    }

    pub fn has_backlog(&self) -> bool {
        self.is_behind(&self.state.lock())
    }

    fn is_behind(&self, state: &State) -> bool {
        state.journaled.saturating_sub(*self.stored.borrow()) >= MAX_BACKLOG
    }

    /// Makes a new stream the node's only one.
    pub fn connect(
        &self,
        node: &NodeName,
        key: &str,
        outbox: Outbox,
    ) -> Result<StreamId, NoStream> {
        let mut state = self.state.lock();
        if !state.cluster.knows_node(node, key) {
            return Err(NoStream::Removed);
        }
        if !state.cluster.admits_stream(node, now()) {
            return Err(NoStream::Duplicate);
        }
        let stream = state.cluster.connect(node);
        state.outboxes.insert(node.clone(), outbox);
        self.publish(&mut state, now());
        Ok(stream)
    }

    pub fn disconnect(&self, node: &NodeName, stream: StreamId) {
        let mut state = self.state.lock();
        if state.cluster.disconnect(node, stream) {
            state.outboxes.remove(node);
        }
        self.publish(&mut state, now());
    }

    /// Returns false if the node is not connected.
    pub fn resend_assignment(&self, node: &NodeName) -> bool {
        self.state.lock().outboxes.get(node).inspect(|outbox| outbox.send_modify(|_| ())).is_some()
    }

    /// Returns the state that watchers see as it is now, and a receiver for every later event.
    pub fn watch(&self) -> (Watched, broadcast::Receiver<Box<pb::WatchEvent>>) {
        self.read_state(|State { cluster, revision, .. }| {
            let whole = Watched {
                revision: *revision,
                pools: cluster.policies().to_vec(),
                nodes: cluster.nodes().collect(),
                runners: cluster.shared_runners(),
            };
            (whole, self.events.subscribe())
        })
    }

    pub fn revision(&self) -> u64 {
        self.state.lock().revision
    }

    pub fn end(&self) {
        self.ended.cancel();
    }

    /// Takes the cluster's changes, and sends them to the metrics, the log, the watchers and the
    /// journal.
    fn publish(&self, state: &mut State, now: Time) {
        let is_behind = self.is_behind(state);
        let is_awaited = mem::replace(&mut state.withholding, is_behind);
        if is_behind {
            return;
        }
        let Changes { records, assignments, nodes, policies, job_results, cache_counts } =
            state.cluster.finish_update(now);
        for JobResult { pool, node, conclusion } in job_results {
            self.metrics.job_results.count(&pool, &node, &conclusion);
        }
        cache_counts.into_iter().for_each(|count| self.metrics.caches.count(count));
        let pools = policies.map(|policies| pb::PoolPolicies { pools: policies.to_wire() });
        let mut event =
            pb::WatchEvent { pools, nodes: nodes.to_wire(), ..pb::WatchEvent::default() };
        for change in &records {
            match change {
                Change::Put(Record::Runner(runner)) => event.runners.push(runner.to_wire()),
                Change::Delete(Key::Runner(name)) => {
                    event.removed_runners.push(name.to_wire());
                    if let Some(runner) = state.cluster.runner(name)
                        && let (Some(node), Some(outcome)) = (&runner.node, &runner.outcome)
                    {
                        self.metrics.runner_ended(runner, outcome);
                        info!(runner = %name, pool = %runner.pool, %node, "runner ended, as {outcome}");
                    }
                }
                Change::Delete(Key::Node(name)) => {
                    event.removed_nodes.push(name.to_wire());
                    state.outboxes.remove(name);
                }
                Change::Put(Record::Event(Event { kind, subject, detail, .. })) => {
                    info!(%subject, "{kind}: {detail}");
                }
                Change::Put(Record::Audit(AuditEntry {
                    name, role, id, action, refusal, ..
                })) => {
                    info!(%name, %role, id, refusal, "audit: {action}");
                }
                Change::Put(Record::Credential(Credential { revoked: Some(_), .. }))
                | Change::Delete(Key::Credential(_)) => self.revocations.send_replace(()),
                Change::Put(Record::Fleet(fleet)) => {
                    drop(self.fleet.send_replace(fleet.clone().into()))
                }
                _ => {}
            }
        }
        if event != pb::WatchEvent::default() {
            state.revision += 1;
            self.events.send(pb::WatchEvent { revision: state.revision, ..event }.into()).ok();
        }
        if !records.is_empty() || state.cluster.wants_reconcile() {
            self.wake.notify_one();
        }
        if !records.is_empty() || !assignments.is_empty() || is_awaited {
            let assignments = assignments.into_iter().filter_map(|(node, assignment)| {
                Some((state.outboxes.get(&node)?.clone(), assignment))
            });
            let mut assignments: Vec<_> = assignments.collect();
            assignments.shrink_to_fit();
            let writes = VecDeque::from_iter(records.iter().map(encode));
            state.journaled += 1;
            let awaits_placement = records.iter().any(
                |change| matches!(change, Change::Put(Record::Runner(runner)) if runner.node.is_none()),
            );
            let entry = Entry {
                number: state.journaled,
                writes,
                assignments,
                awaits_placement,
                task: None,
            };
            self.journal.send(entry).ok();
        }
    }
}

#[cfg(test)]
mod tests {
    use std::pin::pin;

    use futures::FutureExt;
    use tartfleet_core::Token;
    use tartfleet_model::{access::Role, base::ClusterId};
    use tartfleet_service::Probes;
    use tartfleet_store::{FileStore, Store};

    use super::*;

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
            scope: Default::default(),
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
