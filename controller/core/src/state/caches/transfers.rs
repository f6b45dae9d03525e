//! The transfers that are under way. Only this leader knows of them: a new leader orders its own,
//! and the sweep of the bucket deletes what an abandoned upload has left.

use std::{cmp::Reverse, collections::BTreeSet, time::Duration};

use tartfleet_model::base::{ByteSize, CacheId, NodeName, Time, printable};
use tartfleet_model::cache::{
    CacheBucket, CacheStatus, Transfer, TransferId, TransferOutcome, TransferReport,
};
use tartfleet_model::node::Health;

use super::{
    CacheCount, Caches, StoredMaster,
    plan::{self, Candidate, Step},
    traffic::{Purpose, Traffic},
};
use crate::{backoff::doubling, state::seen::Seen};

/// A node is planned for this often, and at once when its masters or the bucket's have changed.
const PLAN_EVERY: Duration = Duration::from_mins(1);
/// One pass plans for no more nodes than this, so that it stays short in a large fleet.
const NODES_PER_PASS: usize = 200;
const FIRST_RETRY: Duration = Duration::from_secs(5);
const LONGEST_RETRY: Duration = Duration::from_hours(1);
/// A transfer is given this long for each of its parts. The node itself notices a stall sooner.
const LONGEST_PART: Duration = Duration::from_mins(30);
/// Another node may take over an upload once its node has been silent for this long.
const LONGEST_SILENCE: Duration = Duration::from_mins(2);

#[derive(Debug, Default)]
pub struct NodeTransfers {
    active: Option<Active>,
    traffic: Traffic,
    plan_at: Time,
    retry_at: Time,
    /// How many transfers in a row have failed, and the last one's error.
    pub failures: u32,
    pub last_error: String,
    /// Whether it lacks a master only because its daily traffic is used up.
    pub is_out_of_traffic: bool,
}

#[derive(Debug)]
pub(super) struct Active {
    pub transfer: Transfer,
    pub bucket: CacheBucket,
    object: TransferId,
    evict: Vec<CacheId>,
    deadline: Time,
}

/// One object of a transfer, for which the server presigns a URL.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct CachePart {
    pub bucket: CacheBucket,
    pub object: TransferId,
    pub is_upload: bool,
    pub length: ByteSize,
}

impl NodeTransfers {
    fn fail(&mut self, error: &str, now: Time) {
        self.failures = self.failures.saturating_add(1);
        self.last_error = printable(error, 300);
        self.retry_at = now + doubling(FIRST_RETRY, self.failures, LONGEST_RETRY);
    }
}

impl Caches {
    pub fn transfers(&self) -> impl Iterator<Item = (&NodeName, &NodeTransfers)> {
        self.nodes.iter()
    }

    /// A node's transfer, and the masters that are to make room for it.
    pub fn transfer_on(&self, node: &NodeName) -> Option<(&Transfer, &[CacheId])> {
        self.active_on(node).map(|active| (&active.transfer, active.evict.as_slice()))
    }

    pub fn part(&self, node: &NodeName, id: TransferId, part: u32) -> Option<CachePart> {
        let active = self.active_on(node).filter(|active| active.transfer.id == id)?;
        let bytes = active.transfer.parts().nth(part.try_into().ok()?)?;
        Some(CachePart {
            bucket: active.bucket.clone(),
            object: active.object,
            is_upload: active.transfer.is_upload(),
            length: ByteSize(bytes.end - bytes.start),
        })
    }

    /// The objects that hold a cache's master, or that a node is sending or receiving.
    pub fn objects(&self) -> BTreeSet<TransferId> {
        let active = self.active().map(|active| active.object);
        self.values().filter_map(|cache| cache.object()).chain(active).collect()
    }

    /// Takes in a node's status. `last` is the one that it sent before.
    pub fn observe_transfers(
        &mut self,
        node: &NodeName,
        status: &CacheStatus,
        last: Option<&CacheStatus>,
        now: Time,
    ) {
        let state = self.nodes.entry(node.clone()).or_default();
        if last.is_none_or(|last| last.masters != status.masters || last.room != status.room) {
            state.plan_at = Time::default();
        }
        if let Some(report) = &status.transfer
            && let Some(active) = state.active.take_if(|active| active.transfer.id == report.id)
        {
            self.finish(node, active, report, now);
        }
    }

    /// Gives up the transfers that are overdue, and orders new ones. Returns the nodes whose
    /// assignments have changed.
    pub fn plan_transfers(
        &mut self,
        seen: Seen,
        rng: &mut fastrand::Rng,
        now: Time,
    ) -> Vec<NodeName> {
        self.nodes.retain(|node, _| seen.nodes.contains_key(node));
        let Some(bucket) = &seen.fleet.cache_bucket else {
            self.nodes.values_mut().for_each(|state| *state = NodeTransfers::default());
            return Vec::new();
        };
        let mut changed = self.give_up_overdue(seen, now);
        let due = self.nodes.iter().filter(|(node, state)| {
            state.active.is_none()
                && state.plan_at.max(state.retry_at) <= now
                && is_ready(node, seen)
        });
        let mut due = Vec::from_iter(due.map(|(node, state)| (state.plan_at, node.clone())));
        if due.is_empty() {
            return changed;
        }
        due.sort();
        let mut busiest = Vec::from_iter(self.table.values().map(|cache| (cache.jobs(now), cache)));
        busiest.sort_by_key(|(jobs, _)| Reverse(*jobs));
        let uploads = self.active().filter(|active| active.transfer.is_upload());
        let mut uploading: BTreeSet<_> =
            uploads.map(|active| active.transfer.master.cache.clone()).collect();

        for (_, name) in due.into_iter().take(NODES_PER_PASS) {
            let Some(state) = self.nodes.get_mut(&name) else { continue };
            state.plan_at = now + PLAN_EVERY;
            let status = seen.nodes.status(&name).and_then(|status| status.caches.as_deref());
            let status = status.filter(|status| status.unavailable.is_none());
            let Some((record, status)) = seen.nodes.get(&name).zip(status) else { continue };
            let pools = seen.fleet.pools.iter().filter(|pool| record.could_hold(pool));
            let pools = BTreeSet::from_iter(pools.map(|pool| &pool.name));
            let candidates: Vec<_> = (busiest.iter())
                .filter(|(_, cache)| pools.contains(&cache.owner.pool))
                .map(|&(jobs, cache)| Candidate {
                    cache,
                    jobs,
                    is_uploading: uploading.contains(&cache.id),
                })
                .collect();
            let node = plan::Node { status, traffic: &state.traffic, is_open: record.is_open() };
            let steps = plan::steps(&node, &candidates, bucket, now);
            let is_needed = steps.iter().any(|step| step.purpose == Purpose::Supply);
            // While a master is missing, no traffic goes on making others fresher.
            let step = steps.into_iter().find(|step| {
                (step.purpose == Purpose::Supply || !is_needed)
                    && state.traffic.has_room_for(step.master.size, bucket, now)
            });
            state.is_out_of_traffic = is_needed && step.is_none();
            if let Some(step) = step {
                uploading.extend(step.stored.is_none().then(|| step.master.cache.clone()));
                state.traffic.spend(step.purpose, step.master.size, bucket, now);
                state.active = Some(Active::new(step, bucket, TransferId(rng.u64(..)), now));
                changed.push(name);
            }
        }
        changed
    }

    pub(super) fn plan_all_soon(&mut self) {
        self.nodes.values_mut().for_each(|state| state.plan_at = Time::default());
    }

    pub(super) fn cancel_transfers(&mut self, which: impl Fn(&Active) -> bool) {
        for state in self.nodes.values_mut() {
            state.active.take_if(|active| which(active));
        }
    }

    /// The fleet has changed, which may have cured whatever made transfers fail.
    pub fn retry_transfers(&mut self) {
        self.nodes.values_mut().for_each(|state| state.retry_at = Time::default());
    }

    fn active(&self) -> impl Iterator<Item = &Active> {
        self.nodes.values().filter_map(|state| state.active.as_ref())
    }

    fn active_on(&self, node: &NodeName) -> Option<&Active> {
        self.nodes.get(node)?.active.as_ref()
    }

    fn give_up_overdue(&mut self, seen: Seen, now: Time) -> Vec<NodeName> {
        let mut changed = Vec::new();
        for (node, state) in &mut self.nodes {
            let is_silent =
                || seen.nodes.heard(node).is_none_or(|at| now.since(at) >= LONGEST_SILENCE);
            if state.active.take_if(|active| now >= active.deadline).is_some() {
                state.fail("the transfer took too long", now);
                changed.push(node.clone());
            } else if state.active.take_if(|_| !is_ready(node, seen) && is_silent()).is_some() {
                changed.push(node.clone());
            }
        }
        changed
    }

    fn finish(&mut self, node: &NodeName, active: Active, report: &TransferReport, now: Time) {
        let Active { transfer, bucket, object, .. } = active;
        let (is_upload, size) = (transfer.is_upload(), transfer.master.size);
        let is_done = report.outcome == TransferOutcome::Done;
        if report.outcome != TransferOutcome::Superseded {
            self.publish(CacheCount::Transfer { is_upload, size, is_done });
        }
        if let Some(state) = self.nodes.get_mut(node) {
            state.plan_at = Time::default();
            match report.outcome {
                TransferOutcome::Done => state.failures = 0,
                TransferOutcome::Superseded => {}
                TransferOutcome::Damaged | TransferOutcome::Failed => {
                    state.fail(&report.error, now)
                }
            }
        }
        if let Some(sha256) = report.sha256.clone().filter(|_| is_done && is_upload) {
            let stored =
                StoredMaster { bucket, object, master: transfer.master, sha256, uploaded: now };
            self.table.edit(&stored.master.cache.clone(), |cache| cache.stored = Some(stored));
            self.plan_all_soon();
        } else if report.outcome == TransferOutcome::Damaged && !is_upload {
            self.withdraw_objects(&[object].into());
        }
    }
}

fn is_ready(node: &NodeName, seen: Seen) -> bool {
    seen.nodes.connected(node).is_some()
        && seen.nodes.get(node).is_some_and(|record| record.health == Health::Ready)
}

impl Active {
    fn new(step: Step, bucket: &CacheBucket, id: TransferId, now: Time) -> Self {
        let transfer = Transfer {
            id,
            master: step.master.clone(),
            sha256: step.stored.map(|stored| stored.sha256.clone()),
            bandwidth: bucket.bandwidth,
        };
        let parts = u32::try_from(transfer.parts().count()).unwrap_or(u32::MAX);
        Self {
            deadline: now + LONGEST_PART.saturating_mul(parts.max(1)),
            object: step.stored.map_or(id, |stored| stored.object),
            bucket: bucket.clone(),
            evict: step.evict,
            transfer,
        }
    }
}
