//! Chooses one node's next transfer. This is a pure function.

use std::{collections::BTreeMap, time::Duration};

use tartfleet_model::base::{ByteSize, CacheId, Time};
use tartfleet_model::cache::{CacheBucket, CacheStatus, MASTERS_PER_NODE, Master};

use super::{
    Cache, StoredMaster,
    traffic::{Purpose, Traffic, pause_after},
};

/// If no node has built upon the bucket's master for this long, an unrelated one may replace it.
const ABANDONED_AFTER: Duration = Duration::from_hours(24);

/// A cache of a pool that could run on the node.
#[derive(Clone, Copy)]
pub struct Candidate<'a> {
    pub cache: &'a Cache,
    pub jobs: u32,
    /// Whether some node is uploading it. Only one may, which makes an upload a compare-and-swap.
    pub is_uploading: bool,
}

pub struct Node<'a, 't> {
    pub status: &'a CacheStatus,
    pub traffic: &'t Traffic,
    /// Whether it takes new jobs. One that does not still uploads.
    pub is_open: bool,
}

pub struct Step<'a> {
    pub purpose: Purpose,
    pub master: &'a Master,
    /// What to download. `None` for an upload.
    pub stored: Option<&'a StoredMaster>,
    /// The masters that make room for a download.
    pub evict: Vec<CacheId>,
}

/// The transfers that are of use to the node, the most urgent first. `candidates` must have the
/// busiest first. The caller takes the first that the node's daily traffic allows.
pub fn steps<'a>(
    node: &Node<'a, '_>,
    candidates: &[Candidate<'a>],
    bucket: &CacheBucket,
    now: Time,
) -> Vec<Step<'a>> {
    let held =
        BTreeMap::from_iter(node.status.masters.iter().map(|master| (&master.cache, master)));
    let room = Room::of(node.status, candidates, &held);
    let mut steps = Vec::new();
    for &Candidate { cache, jobs, is_uploading } in candidates {
        let upload = |purpose, master| Step { purpose, master, stored: None, evict: Vec::new() };
        let download = |purpose, stored: &'a StoredMaster, own: Option<&Master>| {
            let evict = room.make_for(&stored.master, own, jobs).filter(|_| node.is_open)?;
            Some(Step { purpose, master: &stored.master, stored: Some(stored), evict })
        };
        let (step, behind) = match (held.get(&cache.id).copied(), &cache.stored) {
            (None, None) => continue,
            (None, Some(stored)) => (download(Purpose::Supply, stored, None), Duration::ZERO),
            (Some(own), None) => (Some(upload(Purpose::Supply, own)), Duration::ZERO),
            (Some(own), Some(stored)) => {
                let step = match newer_for(own, stored, bucket, now) {
                    Some(purpose @ Purpose::Publish) => Some(upload(purpose, own)),
                    Some(purpose) => download(purpose, stored, Some(own)),
                    None => None,
                };
                (step, own.written.distance(stored.master.written))
            }
        };
        let is_allowed = |step: &Step| {
            node.traffic.is_due(step.purpose, now) && (step.stored.is_some() || !is_uploading)
        };
        // What matters is how many jobs would get a stale master, and how stale.
        let worth = behind.as_secs().saturating_mul(jobs.into());
        steps.extend(step.filter(is_allowed).map(|step| (worth, step)));
    }
    // The sort is stable, so the missing masters stay in order of their jobs.
    steps.sort_by_key(|(worth, step)| (step.purpose != Purpose::Supply, std::cmp::Reverse(*worth)));
    steps.into_iter().map(|(_, step)| step).collect()
}

/// Whether the node's master or the bucket's should replace the other, and why.
fn newer_for(
    own: &Master,
    stored: &StoredMaster,
    bucket: &CacheBucket,
    now: Time,
) -> Option<Purpose> {
    let theirs = &stored.master;
    let pause = pause_after(own.size.max(theirs.size), bucket);
    // Of two unrelated masters, a far thinner one may hold only what one small job needed. It wins
    // only when the fuller one is so much older that the cache must really have shrunk.
    let outweighs = |full: &Master, thin: &Master| {
        full.size > thin.size.times(2) && thin.written.since(full.written) < ABANDONED_AFTER
    };
    // The pause is for the master that is replaced, so that a thin one cannot hold a full one off.
    let may_publish = now.since(stored.uploaded) >= pause_after(theirs.size, bucket);
    if own.generation == theirs.generation {
        None
    } else if own.includes(theirs.generation) || outweighs(own, theirs) {
        may_publish.then_some(Purpose::Publish)
    } else if outweighs(theirs, own) {
        Some(if own.base.is_none() { Purpose::Supply } else { Purpose::Refresh })
    } else if theirs.written > own.written {
        (theirs.written.since(own.written) >= pause).then_some(Purpose::Refresh)
    } else {
        (now.since(stored.uploaded) >= ABANDONED_AFTER).then_some(Purpose::Publish)
    }
}

/// The room on a node, and the masters that could give way, the least busy first.
struct Room<'a> {
    free: ByteSize,
    is_at_limit: bool,
    evictable: Vec<(u32, &'a Master)>,
}

impl<'a> Room<'a> {
    fn of(
        status: &'a CacheStatus,
        candidates: &[Candidate],
        held: &BTreeMap<&CacheId, &'a Master>,
    ) -> Self {
        let used = status.masters.iter().map(|master| master.size).sum();
        let evictable = (candidates.iter().rev())
            .filter_map(|candidate| Some((candidate.jobs, *held.get(&candidate.cache.id)?)));
        Self {
            free: status.room.saturating_sub(used),
            is_at_limit: status.masters.len() >= MASTERS_PER_NODE,
            evictable: evictable.collect(),
        }
    }

    /// The masters to evict for `wanted`, or `None` if it does not fit. Only those with under half
    /// of its `jobs` give way, so that two caches which are about as busy do not take turns.
    fn make_for(&self, wanted: &Master, own: Option<&Master>, jobs: u32) -> Option<Vec<CacheId>> {
        let mut free = self.free + own.map(|own| own.size).unwrap_or_default();
        let mut quieter = self.evictable.iter().take_while(|(theirs, _)| *theirs < jobs / 2);
        let mut evict = Vec::new();
        while free < wanted.size || (self.is_at_limit && own.is_none() && evict.is_empty()) {
            let (_, master) = quieter.next()?;
            free = free + master.size;
            evict.push(master.cache.clone());
        }
        Some(evict)
    }
}
