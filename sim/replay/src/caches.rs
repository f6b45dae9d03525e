//! Build caches in a replay. The controller's real code grants them and plans their transfers. The
//! Macs here are a model: every master has one size, and nothing fails.

use std::{collections::BTreeMap, time::Duration};

use tartfleet_model::base::{ByteSize, Checksum, Period, RunnerName, Time};
use tartfleet_model::cache::{
    CacheAssignment, CacheOrder, CacheStatus, CloneFate, CloneReport, LONGEST_IDLE, Master,
    Transfer, TransferOutcome, TransferReport, Trust,
};

/// What a trace does not say.
#[derive(Clone, Copy, Debug)]
pub struct CacheAssumptions {
    pub master: ByteSize,
    /// How much of a Mac's cache volume its masters may take.
    pub room: ByteSize,
    /// One job in this many is of the default branch. The rest are of pull requests, and all pass.
    pub writers_one_in: u64,
}

/// What the caches did in the scored period.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct CacheScore {
    pub cold_jobs: u32,
    /// For each warm job, how long ago its master was written.
    pub ages: Vec<Duration>,
    pub uploaded: ByteSize,
    pub downloaded: ByteSize,
}

impl CacheScore {
    pub fn warm_share(&self) -> f64 {
        let warm = self.ages.len() as f64;
        warm / (warm + f64::from(self.cold_jobs)).max(1.0)
    }
}

/// What the Macs of one replay have in common.
pub struct Caching {
    pub assumed: CacheAssumptions,
    pub scored: Period,
    pub score: CacheScore,
    pub lineages: u64,
}

/// One Mac's caches.
#[derive(Default)]
pub struct MacCaches {
    pub status: CacheStatus,
    /// The transfer that is under way, and when it ends.
    transfer: Option<(Transfer, Time)>,
    /// The master that each job cloned.
    parents: BTreeMap<RunnerName, Option<Master>>,
}

impl MacCaches {
    pub fn new(room: ByteSize) -> Self {
        Self { status: CacheStatus { room, ..CacheStatus::default() }, ..Self::default() }
    }

    /// Returns when a transfer that begins now will end.
    pub fn follow(
        &mut self,
        assigned: &CacheAssignment,
        all: &mut Caching,
        now: Time,
    ) -> Option<Time> {
        let is_ordered =
            |runner: &RunnerName| assigned.orders.iter().any(|order| order.runner == *runner);
        self.status.clones.retain(|clone| clone.fate.is_none() || is_ordered(&clone.runner));
        self.status.masters.retain(|master| {
            !assigned.evict.contains(&master.cache) && now.since(master.used) < LONGEST_IDLE
        });
        for order in &assigned.orders {
            if self.status.clones.iter().all(|clone| clone.runner != order.runner) {
                self.clone_master(order, all, now);
            }
            if order.passed.is_some() {
                self.end_clone(order, all, now);
            }
        }
        let id = assigned.transfer.as_ref().map(|transfer| transfer.id);
        self.transfer.take_if(|(transfer, _)| Some(transfer.id) != id);
        self.status.transfer.take_if(|report| Some(report.id) != id);
        let is_idle = self.transfer.is_none() && self.status.transfer.is_none();
        let transfer = assigned.transfer.clone().filter(|_| is_idle)?;
        let ends =
            now + Duration::from_secs(1 + transfer.master.size.0 / transfer.bandwidth.0.max(1));
        self.transfer = Some((transfer, ends));
        Some(ends)
    }

    /// Ends the transfer, if it is due to end.
    pub fn end_transfer(&mut self, all: &mut Caching, now: Time) {
        let Some((transfer, _)) = self.transfer.take_if(|(_, ends)| *ends <= now) else {
            return;
        };
        if all.is_scoring(now) {
            let score = &mut all.score;
            let total =
                if transfer.is_upload() { &mut score.uploaded } else { &mut score.downloaded };
            *total = *total + transfer.master.size;
        }
        if !transfer.is_upload() {
            self.install(transfer.master.downloaded(now));
        }
        let sha256 = "0".repeat(64).parse::<Checksum>().ok().filter(|_| transfer.is_upload());
        let (outcome, error) = (TransferOutcome::Done, String::new());
        self.status.transfer = Some(TransferReport { id: transfer.id, outcome, sha256, error });
    }

    fn clone_master(&mut self, order: &CacheOrder, all: &mut Caching, now: Time) {
        let mut masters = self.status.masters.iter_mut();
        let parent = masters.find(|master| Some(&master.cache) == order.grant.cache.as_ref());
        let parent = parent.map(|master| {
            master.used = now;
            master.clone()
        });
        if all.is_scoring(now) {
            all.score.ages.extend(parent.as_ref().map(|master| now.since(master.written)));
            all.score.cold_jobs += u32::from(parent.is_none());
        }
        self.status.clones.push(CloneReport {
            runner: order.runner.clone(),
            cloned: parent.as_ref().map(|master| master.generation),
            is_warm: parent.is_some(),
            detail: String::new(),
            fate: None,
            fate_detail: String::new(),
        });
        self.parents.insert(order.runner.clone(), parent);
    }

    fn end_clone(&mut self, order: &CacheOrder, all: &mut Caching, now: Time) {
        let Some(parent) = self.parents.remove(&order.runner) else { return };
        let generation = |master: Option<&Master>| master.map(|master| master.generation);
        let written = order.grant.cache.clone().filter(|cache| {
            order.grant.trust == Trust::Write
                && order.passed == Some(true)
                && generation(self.status.master(cache)) == generation(parent.as_ref())
        });
        let fate = if written.is_some() { CloneFate::Promoted } else { CloneFate::Discarded };
        if let Some(cache) = written {
            all.lineages += 1;
            self.install(Master::promoted(
                cache,
                parent.as_ref(),
                all.assumed.master,
                all.lineages,
                now,
            ));
        }
        let clones = self.status.clones.iter_mut().filter(|clone| clone.runner == order.runner);
        clones.for_each(|clone| clone.fate = Some(fate));
    }

    /// The least recently used masters make room.
    fn install(&mut self, master: Master) {
        let masters = &mut self.status.masters;
        masters.retain(|other| other.cache != master.cache);
        masters.push(master);
        masters.sort_by_key(|master| std::cmp::Reverse(master.used));
        let mut total = ByteSize::default();
        masters.retain(|master| {
            total = total + master.size;
            total <= self.status.room
        });
    }
}

impl Caching {
    fn is_scoring(&self, now: Time) -> bool {
        (self.scored.since..self.scored.until).contains(&now)
    }
}
