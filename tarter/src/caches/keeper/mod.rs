//! The task that owns the cache volume. Whenever anything happens, it brings the volume into line
//! with its ledger and the assignment. Slow work runs beside it, so that no job waits for that.
//!
//! - `jobs`: gives jobs their shares and clones, and settles the clones' fates.
//! - `space`: finds the volume, keeps room on it and on the host's disk, and sweeps it.
//! - `transfers`: follows the assignment's transfer.

mod jobs;
mod space;
mod transfers;

use std::{
    collections::{BTreeMap, BTreeSet},
    io,
    path::{Path, PathBuf},
    sync::Arc,
    time::Duration,
};

use tartfleet_model::base::{ByteSize, RunnerName};
use tartfleet_model::cache::{CacheAssignment, CacheStatus, TransferReport};
use tartfleet_model::node::Assignment;
use tokio::{
    sync::watch,
    task::JoinSet,
    time::{Instant, sleep},
};

use self::{jobs::Hearing, transfers::Running};
use super::{Inbox, Request, Summary, job::Stage, layout::Layout, ledger::Ledger, volume::CURE};
use crate::{
    Shared,
    link::{Connection, heartbeat_interval},
    publish,
};

/// How often the volume is measured while something writes to it.
const BUSY_INTERVAL: Duration = Duration::from_secs(1);
/// How often deadlines are looked at while a job waits for its answer.
const ANSWER_INTERVAL: Duration = Duration::from_millis(100);

pub struct Keeper {
    shared: Arc<Shared>,
    file: PathBuf,
    ledger: Ledger,
    /// The ledger as it is on disk.
    saved: Ledger,
    /// `None` while there is no usable volume.
    layout: Option<Layout>,
    /// Why that is so, once it has been looked for.
    trouble: Option<String>,
    /// The latest assignment's part about caches.
    orders: CacheAssignment,
    is_connected: bool,
    /// How often things are looked at while nothing happens.
    idle_interval: Duration,
    /// The VMs that have a task, and how well each has been heard.
    vms: BTreeMap<RunnerName, Hearing>,
    /// The empty images, by their cache's size.
    empties: BTreeMap<ByteSize, Empty>,
    transfer: Option<Running>,
    transfer_report: Option<TransferReport>,
    chores: JoinSet<Chore>,
    /// What the chores are deleting.
    deleting: BTreeSet<PathBuf>,
    last: LastTimes,
}

/// When each recurring thing was last done. `None` makes it due.
#[derive(Default)]
struct LastTimes {
    looked_for_volume: Option<Instant>,
    tried_to_make_volume: Option<Instant>,
    measured: Option<Instant>,
    swept: Option<Instant>,
}

enum Empty {
    Making,
    /// With the time at which a VM last wanted it.
    Ready(Instant),
    Failed(String, Instant),
}

/// The end of some work that ran beside the keeper.
enum Chore {
    MadeEmpty(ByteSize, anyhow::Result<()>),
    Deleted(PathBuf),
}

impl Keeper {
    /// `live` has the VMs that an earlier tarter left. The first summary is there when this returns.
    pub fn new(shared: Arc<Shared>, state_dir: &Path, live: BTreeSet<RunnerName>) -> Self {
        let file = state_dir.join("caches.json");
        let ledger = Ledger::load(&file);
        let keeper = Self {
            shared,
            file,
            saved: ledger.clone(),
            ledger,
            layout: None,
            trouble: None,
            orders: CacheAssignment::default(),
            is_connected: false,
            idle_interval: heartbeat_interval(None),
            vms: live.into_iter().map(|runner| (runner, Hearing::Broken)).collect(),
            empties: BTreeMap::new(),
            transfer: None,
            transfer_report: None,
            chores: JoinSet::new(),
            deleting: BTreeSet::new(),
            last: LastTimes::default(),
        };
        keeper.publish();
        keeper
    }

    pub async fn run(
        mut self,
        Inbox(mut inbox): Inbox,
        mut assignment: watch::Receiver<Option<Assignment>>,
        mut connection: watch::Receiver<Connection>,
    ) {
        let mut host_space = self.shared.disk.space();
        loop {
            // In this order, a connection is never seen without the assignment that came with it.
            self.is_connected = connection.borrow_and_update().is_ok();
            if let Some(assignment) = &*assignment.borrow_and_update() {
                self.orders.clone_from(&assignment.caches);
                self.idle_interval = heartbeat_interval(Some(assignment)).max(BUSY_INTERVAL);
                self.forget_jobs(assignment);
            }
            self.tend().await;
            let pause = self.pause();
            tokio::select! {
                biased;
                Ok(()) = assignment.changed() => {}
                Some(request) = inbox.recv() => self.serve(request).await,
                Some(Ok(chore)) = self.chores.join_next() => self.finish(chore),
                ended = transfers::ended(&mut self.transfer) => self.finish_transfer(ended).await,
                Ok(()) = connection.changed() => {}
                Ok(()) = host_space.changed() => {}
                () = sleep(pause) => {}
            }
            // However fast assignments come, they hold up no request.
            while let Ok(request) = inbox.try_recv() {
                self.serve(request).await;
            }
        }
    }

    async fn serve(&mut self, request: Request) {
        match request {
            Request::Share { runner, size, reply } => self.give_share(runner, size, reply).await,
            Request::Event(runner, event) => self.observe(&runner, event),
            Request::GiveWay { missing, reply } => {
                let has_freed = self.spare() >= missing && self.free_something(None).await;
                self.publish();
                reply.send(has_freed).ok();
            }
        }
    }

    fn finish(&mut self, chore: Chore) {
        match chore {
            Chore::MadeEmpty(size, made) => {
                let empty = match made {
                    Ok(()) => Empty::Ready(Instant::now()),
                    Err(error) => Empty::Failed(format!("{error:#}"), Instant::now()),
                };
                self.empties.insert(size, empty);
            }
            Chore::Deleted(path) => drop(self.deleting.remove(&path)),
        }
    }

    async fn tend(&mut self) {
        self.find_volume().await;
        for cache in self.orders.evict.clone() {
            self.evict(&cache, "ordered").await;
        }
        self.answer_jobs().await;
        self.prepare_empties();
        self.settle_jobs().await;
        self.keep_room().await;
        self.follow_transfer().await;
        if let Err(error) = self.commit().await {
            tracing::warn!(%error, "cannot save the list of caches");
        }
        self.sweep().await;
        self.publish();
    }

    /// Saves the ledger if it has changed.
    async fn commit(&mut self) -> io::Result<()> {
        if self.ledger != self.saved {
            self.last.swept = None;
            self.ledger.save(&self.file).await?;
            self.saved = self.ledger.clone();
        }
        Ok(())
    }

    /// Makes a change only if it can be saved.
    async fn commit_change(&mut self, change: impl FnOnce(&mut Ledger)) -> io::Result<()> {
        let before = self.ledger.clone();
        change(&mut self.ledger);
        self.commit().await.inspect_err(|_| self.ledger = before)
    }

    /// Whether something may be writing to the volume.
    fn is_busy(&self) -> bool {
        self.transfer.is_some() || self.ledger.loans().next().is_some()
    }

    fn pause(&self) -> Duration {
        if self.ledger.jobs.values().any(|job| matches!(job.stage, Stage::Asked { .. })) {
            ANSWER_INTERVAL
        } else if self.is_busy() {
            BUSY_INTERVAL
        } else {
            self.idle_interval
        }
    }

    fn is_wanted(&self) -> bool {
        self.orders.is_wanted || self.ledger.jobs.values().any(|job| job.gone.is_none())
    }

    fn publish(&self) {
        let Ledger { room, masters, jobs } = &self.ledger;
        let mut status = CacheStatus {
            clones: jobs.values().filter_map(|job| job.report.clone()).collect(),
            transfer: self.transfer_report.clone(),
            ..CacheStatus::default()
        };
        match &self.trouble {
            Some(cause) => {
                status.unavailable = self.is_wanted().then(|| format!("{cause}; {CURE}"))
            }
            None => {
                status.room = *room;
                status.masters = masters.values().cloned().collect();
            }
        }
        let writers = self.ledger.loans().filter(|(.., loan)| loan.may_be_promoted());
        let writers = writers.map(|(runner, ..)| runner.clone()).collect();
        let bytes = self.ledger.size_of_masters().0.try_into().unwrap_or(i64::MAX);
        self.shared.metrics.cache_bytes.set(bytes);
        publish(&self.shared.caches.summary, Summary { status, writers, spare: self.spare() });
    }
}

/// Whether `interval` has passed since `last`, which is then set to now.
fn is_due(last: &mut Option<Instant>, interval: Duration) -> bool {
    let is_due = last.is_none_or(|last| last.elapsed() >= interval);
    if is_due {
        *last = Some(Instant::now());
    }
    is_due
}
