//! Which images each node should hold, and whose turn it is to fetch one.

use std::{
    collections::{BTreeMap, BTreeSet},
    mem,
};

use tartfleet_model::base::{ImageRef, NodeName, PoolName, count};
use tartfleet_model::fleet::Pool;
use tartfleet_model::node::{ImageReport, ImageState, WantedImage};
use tartfleet_model::rollout::{Revision, Rollout, Template};

use super::{Images, stages::Spread};
use crate::state::{
    nodes::{NodeRecord, NodeSession},
    seen::Seen,
};

/// How many images nodes keep for each pool's undo, as far as their disks allow.
const SPARE_IMAGES: usize = 3;
/// An image is fetched by this many nodes at once, or by a tenth of a larger fleet.
const PULLS_AT_ONCE: usize = 3;

/// What a node is to do about an image. The most urgent is first.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Need {
    Fetch,
    Keep,
    /// The node is to keep it unless the room is needed.
    Spare,
}

/// Among equal needs, the revisions that jobs run now come first.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Role {
    InUse,
    Other,
}

/// A node's place in the line for an image. Earlier ones go first.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Rank {
    /// The node may fetch, and uses up no slot.
    Uncounted,
    UnderWay,
    Waiting,
}

/// Limits how many nodes fetch one image at once, so that they do not starve each other.
#[derive(Debug, Default)]
pub struct PullSlots {
    granted: BTreeMap<ImageRef, BTreeSet<NodeName>>,
    /// Whether anything has happened that could give another node a slot.
    is_stale: bool,
}

impl PullSlots {
    fn has(&self, node: &NodeName, revision: &Revision) -> bool {
        self.granted.get(revision.reference()).is_some_and(|nodes| nodes.contains(node))
    }
}

impl Images {
    /// Has the pull slots granted afresh in the next reconcile pass.
    pub fn reconsider_pulls(&mut self) {
        self.pull_slots.is_stale = true;
    }

    pub fn has_pulls_to_reconsider(&self) -> bool {
        self.pull_slots.is_stale
    }

    /// The revisions that a node has a use for, the most urgent first. An image is tens of
    /// gigabytes, so a node gets only those that it could run.
    pub(super) fn revisions_for(&self, node: &NodeName, seen: Seen) -> Vec<(&Revision, Need)> {
        let Some((record, session)) = seen.nodes.get(node).zip(seen.nodes.session(node)) else {
            return Vec::new();
        };
        let (mut revisions, mut listed) = (Vec::new(), Vec::new());
        for pool in &seen.fleet.pools {
            let Some(rollout) = self.get(&pool.name) else { continue };
            let need =
                |fetch| if fetch && pool.max_runners != Some(0) { Need::Fetch } else { Need::Keep };
            listed.push((need(true), Role::InUse, rollout.base()));
            if !rollout.is_settled() && !rollout.is_called_off() {
                listed.push((need(rollout.brake.is_none()), Role::Other, &rollout.new));
            }
            let most = listed.len() + SPARE_IMAGES;
            for revision in rollout.revisions().filter(|revision| revision.pinned.is_some()) {
                // A spare image that is still being pulled is left out, which ends its pull.
                let is_coming = || {
                    let report = session.report_on(revision);
                    report.is_some_and(|report| report.state == ImageState::Fetching)
                };
                let is_listed =
                    listed.iter().any(|(.., other)| other.reference() == revision.reference());
                if listed.len() < most && !is_listed && !is_coming() {
                    listed.push((Need::Spare, Role::Other, revision));
                }
            }
            listed.retain(|(.., revision)| self.could_run(record, session, pool, revision));
            revisions.append(&mut listed);
        }
        revisions.sort_by_key(|&(need, role, _)| (need, role));
        revisions.into_iter().map(|(need, _, revision)| (revision, need)).collect()
    }

    fn could_run(
        &self,
        node: &NodeRecord,
        session: &NodeSession,
        pool: &Pool,
        revision: &Revision,
    ) -> bool {
        let size = self.template_of(revision).map_or(pool.resources(), Template::resources);
        node.capacity.covers(size)
            && pool.selector.selects(&node.labels)
            && !session.is_too_old_for(revision)
            && !self.disks.leaves_out(&node.name, revision.reference())
    }

    pub fn wanted_on(&self, node: &NodeName, seen: Seen) -> Vec<WantedImage> {
        let mut wanted = Vec::<WantedImage>::new();
        let Some(session) = seen.nodes.session(node) else { return wanted };
        for (revision, need) in self.revisions_for(node, seen) {
            let image = session.name_for(revision);
            if wanted.iter().all(|other| other.image != *image) {
                let fetch = self.pull_slots.has(node, revision);
                wanted.push(WantedImage {
                    image: image.clone(),
                    fetch,
                    is_spare: need == Need::Spare,
                });
            }
        }
        wanted
    }

    /// Whether a node has been told to fetch or to keep an image that is no mere spare.
    pub fn is_needed_on(&self, node: &NodeName, image: &ImageRef, seen: Seen) -> bool {
        self.revisions_for(node, seen).into_iter().any(|(revision, need)| {
            need != Need::Spare && (revision.image == *image || revision.reference() == image)
        })
    }

    pub fn grant_pull_slots(&mut self, seen: Seen) {
        if !mem::take(&mut self.pull_slots.is_stale) {
            return;
        }
        let mut lacking = BTreeMap::<&ImageRef, Vec<(Rank, &NodeName)>>::new();
        for (name, session) in seen.nodes.sessions().filter(|(_, session)| session.is_connected) {
            for (revision, need) in self.revisions_for(name, seen) {
                if need != Need::Fetch || session.has_fetched(revision) {
                    continue;
                }
                let rank = match session.report_on(revision).map(|report| report.state) {
                    // A node that is between tries takes no bandwidth, and must hold up no other.
                    Some(ImageState::Failed) => Rank::Uncounted,
                    Some(ImageState::Fetching) => Rank::UnderWay,
                    // A node with no image at all can do nothing else.
                    _ if session.ready_images.is_empty() => Rank::Uncounted,
                    _ if self.pull_slots.has(name, revision) => Rank::UnderWay,
                    _ => Rank::Waiting,
                };
                lacking.entry(revision.reference()).or_default().push((rank, name));
            }
        }
        let limit = PULLS_AT_ONCE.max(seen.nodes.len() / 10);
        let mut granted = BTreeMap::<_, BTreeSet<_>>::new();
        for (image, mut line) in lacking {
            line.sort();
            line.dedup();
            line.truncate(line.partition_point(|(rank, _)| *rank == Rank::Uncounted) + limit);
            granted.insert(image.clone(), line.into_iter().map(|(_, name)| name.clone()).collect());
        }
        self.changes.touched.extend(granted.values().flatten().cloned());
        let before = mem::replace(&mut self.pull_slots.granted, granted);
        self.changes.touched.extend(before.into_values().flatten());
    }

    /// The nodes in service that could run a pool's new image.
    fn nodes_for<'a>(
        &'a self,
        rollout: &'a Rollout,
        seen: Seen<'a>,
    ) -> impl Iterator<Item = (&'a NodeName, &'a NodeSession)> {
        let pool = seen.fleet.pool(&rollout.pool);
        let serving = seen.nodes.serving().filter(move |(node, session)| {
            pool.is_some_and(|pool| self.could_run(node, session, pool, &rollout.new))
        });
        serving.map(|(node, session)| (&node.name, session))
    }

    pub fn spread(&self, pool: &PoolName, seen: Seen) -> Spread {
        let Some(rollout) = self.get(pool) else { return Spread::default() };
        let nodes = Vec::from_iter(self.nodes_for(rollout, seen));
        let fetched = nodes.iter().filter(|(_, session)| session.has_fetched(&rollout.new));
        Spread { nodes: count(&nodes), fetched: count(fetched) }
    }

    /// The nodes that are fetching a pool's new image, or have failed to.
    pub fn fetches<'a>(
        &'a self,
        rollout: &'a Rollout,
        seen: Seen<'a>,
    ) -> impl Iterator<Item = (&'a NodeName, &'a ImageReport)> {
        self.nodes_for(rollout, seen)
            .filter_map(|(name, session)| Some((name, session.report_on(&rollout.new)?)))
            .filter(|(_, report)| matches!(report.state, ImageState::Fetching | ImageState::Failed))
    }
}
