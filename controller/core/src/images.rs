//! Which images each node should hold, and whose turn it is to fetch one.

use std::collections::{BTreeMap, BTreeSet};

use tartfleet_model::{
    Admission, ImageRef, ImageReport, ImageState, NodeName, Pool, PoolName, Revision, Rollout,
    Template, WantedImage, count, fleet::Registry,
};

use crate::{Cluster, nodes::Presence, rollouts::Spread};

/// How many images nodes keep for each pool's undo, as far as their disks allow.
const SPARE_IMAGES: usize = 3;
/// An image is fetched by this many nodes at once, or by a tenth of a larger fleet.
const FEW: usize = 3;

/// What a node is to do about an image. The most urgent is first.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Need {
    Fetch,
    Keep,
    /// Keep it unless the room is needed.
    Spare,
}

/// A node's standing in the line for an image. Earlier ones go first.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Rank {
    /// It may fetch, and takes no other's turn.
    Uncounted,
    UnderWay,
    Waiting,
}

#[derive(Debug, Default)]
pub struct Turns {
    granted: BTreeMap<ImageRef, BTreeSet<NodeName>>,
    /// Whether anything has happened that could give another node its turn.
    pub stale: bool,
}

impl Presence {
    fn reports(&self) -> impl Iterator<Item = &ImageReport> {
        self.status.iter().flat_map(|status| &status.images)
    }

    /// Each by its digest, as a tag may mean something else on the next node.
    pub fn ready_images(&self) -> impl Iterator<Item = &ImageRef> {
        self.reports()
            .filter(|it| it.state == ImageState::Ready)
            .filter_map(|it| it.pinned.as_ref())
    }

    pub fn has_fetched(&self, revision: &Revision) -> bool {
        self.ready_images().any(|image| Some(image) == revision.pinned.as_ref())
    }

    /// Whether it is still pulling by the tag, as it was when another node pinned the digest.
    /// Reports cross assignments, so to follow the latest alone could swap the two names for ever.
    fn pulls_tag_of(&self, revision: &Revision) -> bool {
        !self.knows_digests.contains(revision.reference())
            && self
                .reports()
                .any(|it| it.image == revision.image && it.state == ImageState::Fetching)
    }

    fn report_on(&self, revision: &Revision) -> Option<&ImageReport> {
        let name = if self.pulls_tag_of(revision) { &revision.image } else { revision.reference() };
        self.reports().find(|report| report.image == *name)
    }

    pub fn is_too_old_for(&self, revision: &Revision) -> bool {
        let macos = self.status.as_ref().and_then(|status| status.macos.as_ref());
        match macos {
            Some(macos) => revision.too_old.as_ref().is_some_and(|too_old| macos <= too_old),
            None => self.could_not_host.contains(revision.reference()),
        }
    }
}

impl Cluster {
    pub(crate) fn images_changed(&mut self) {
        self.turns.stale = true;
        self.touched_nodes.extend(self.nodes.keys().cloned());
    }

    /// The first node to hold an image settles what it is.
    pub(crate) fn pin_images(&mut self, reports: &[ImageReport]) {
        for pool in self.rollouts.keys_where(|rollout| rollout.new.pinned.is_none()) {
            self.edit_rollout(&pool, |Rollout { new, .. }| {
                let ready = reports
                    .iter()
                    .find(|it| it.image == new.image && it.state == ImageState::Ready);
                new.pinned = ready.and_then(|it| it.pinned.clone()).filter(ImageRef::is_pinned);
            });
        }
    }

    pub(crate) fn note_known_digests(&mut self, node: &NodeName, reports: &[ImageReport]) {
        let Some(Presence { knows_digests, .. }) = self.presence.get_mut(node) else { return };
        let revisions = self.rollouts.values().flat_map(Rollout::revisions);
        *knows_digests = (revisions.filter_map(|revision| revision.pinned.as_ref()))
            .filter(|pin| knows_digests.contains(pin) || reports.iter().any(|it| it.image == **pin))
            .cloned()
            .collect();
    }

    /// The revisions that a node has a use for, the most urgent first. An image is tens of
    /// gigabytes, so a node gets only those that it could run.
    pub(crate) fn revisions_for(&self, node: &NodeName) -> Vec<(&Revision, Need)> {
        let Some(presence) = self.presence.get(node) else { return Vec::new() };
        let mut revisions = Vec::new();
        for pool in &self.fleet.pools {
            let Some(rollout) = self.rollouts.get(&pool.name) else { continue };
            let need =
                |fetch| if fetch && pool.max_runners != Some(0) { Need::Fetch } else { Need::Keep };
            let coming =
                (!rollout.is_settled() && !rollout.is_called_off()).then_some(&rollout.new);
            let coming = coming.map(|it| (need(rollout.brake.is_none()), true, it));
            let mut its =
                Vec::from_iter([(need(true), false, rollout.base())].into_iter().chain(coming));
            let most = its.len() + SPARE_IMAGES;
            for revision in rollout.revisions().filter(|it| it.pinned.is_some()) {
                // Leaving it out ends its pull.
                let is_coming =
                    presence.report_on(revision).is_some_and(|it| it.state == ImageState::Fetching);
                let is_listed = its.iter().any(|(.., it)| it.reference() == revision.reference());
                if its.len() < most && !is_coming && !is_listed {
                    its.push((Need::Spare, true, revision));
                }
            }
            revisions.extend(its.into_iter().filter(|(.., it)| self.could_run(node, pool, it)));
        }
        revisions.sort_by_key(|&(need, is_not_base, _)| (need, is_not_base));
        revisions.into_iter().map(|(need, _, revision)| (revision, need)).collect()
    }

    fn could_run(&self, name: &NodeName, pool: &Pool, revision: &Revision) -> bool {
        let size = self.template_of(revision).map_or(pool.resources(), Template::resources);
        let fits = self.nodes.get(name).filter(|it| it.capacity.covers(size));
        fits.is_some_and(|node| pool.selector.selects(&node.labels))
            && self.presence.get(name).is_some_and(|it| !it.is_too_old_for(revision))
            && !self.disks.leaves_out(name, revision.reference())
    }

    pub(crate) fn wanted_images(&self, node: &NodeName) -> Vec<WantedImage> {
        let mut wanted: Vec<WantedImage> = Vec::new();
        for (revision, need) in self.revisions_for(node) {
            let by_tag = self.presence.get(node).is_some_and(|it| it.pulls_tag_of(revision));
            let has_turn =
                self.turns.granted.get(revision.reference()).is_some_and(|it| it.contains(node));
            // A pull by tag is left to finish, as it most likely brings the same digest.
            let image = if by_tag { &revision.image } else { revision.reference() };
            if wanted.iter().all(|it| it.image != *image) {
                wanted.push(WantedImage {
                    image: image.clone(),
                    fetch: has_turn,
                    is_spare: need == Need::Spare,
                });
            }
        }
        wanted
    }

    pub(crate) fn grant_turns(&mut self) {
        if !std::mem::take(&mut self.turns.stale) {
            return;
        }
        let mut lacking = BTreeMap::<&ImageRef, Vec<(Rank, &NodeName)>>::new();
        for (name, presence) in self.presence.iter().filter(|(_, it)| it.attending) {
            for (revision, _) in self
                .revisions_for(name)
                .into_iter()
                .filter(|(it, need)| *need == Need::Fetch && !presence.has_fetched(it))
            {
                let had_turn = self
                    .turns
                    .granted
                    .get(revision.reference())
                    .is_some_and(|it| it.contains(name));
                let rank = match presence.report_on(revision).map(|report| report.state) {
                    // One that is between tries takes no bandwidth, and holds up no other.
                    Some(ImageState::Failed) => Rank::Uncounted,
                    Some(ImageState::Fetching) => Rank::UnderWay,
                    // One with no image at all can do nothing else.
                    _ if presence.ready_images().next().is_none() => Rank::Uncounted,
                    _ if had_turn => Rank::UnderWay,
                    _ => Rank::Waiting,
                };
                lacking.entry(revision.reference()).or_default().push((rank, name));
            }
        }
        let limit = FEW.max(self.nodes.len() / 10);
        let granted: BTreeMap<_, BTreeSet<_>> = (lacking.into_iter())
            .map(|(image, mut nodes)| {
                nodes.sort();
                nodes.dedup();
                let uncounted = nodes.partition_point(|(rank, _)| *rank == Rank::Uncounted);
                (
                    image.clone(),
                    nodes
                        .into_iter()
                        .take(uncounted + limit)
                        .map(|(_, name)| name.clone())
                        .collect(),
                )
            })
            .collect();
        for turns in [&granted, &self.turns.granted] {
            self.touched_nodes.extend(turns.values().flatten().cloned());
        }
        self.turns.granted = granted;
    }

    /// The nodes in service that could run a pool's new image.
    fn nodes_for<'a>(
        &'a self,
        rollout: &'a Rollout,
    ) -> impl Iterator<Item = (&'a NodeName, &'a Presence)> {
        let pool = self.fleet.pool(&rollout.pool);
        self.presence.iter().filter(move |(name, _)| {
            self.is_serving(name) && pool.is_some_and(|it| self.could_run(name, it, &rollout.new))
        })
    }

    pub(crate) fn is_serving(&self, name: &NodeName) -> bool {
        let node = self.nodes.get(name).filter(|it| it.admission() == Admission::Open);
        node.is_some_and(|it| it.quarantine.is_none())
            && self.presence.get(name).is_some_and(|it| it.attending)
    }

    pub(crate) fn spread(&self, pool: &PoolName) -> Spread {
        let Some(rollout) = self.rollouts.get(pool) else { return Spread::default() };
        let nodes = Vec::from_iter(self.nodes_for(rollout));
        let fetched = nodes.iter().filter(|(_, presence)| presence.has_fetched(&rollout.new));
        Spread { nodes: count(&nodes), fetched: count(fetched) }
    }

    /// The nodes that are fetching a pool's new image, or have failed to.
    pub(crate) fn fetches<'a>(
        &'a self,
        rollout: &'a Rollout,
    ) -> impl Iterator<Item = (&'a NodeName, &'a ImageReport)> {
        let reports = self
            .nodes_for(rollout)
            .filter_map(|(name, it)| Some((name, it.report_on(&rollout.new)?)));
        reports.filter(|(_, it)| matches!(it.state, ImageState::Fetching | ImageState::Failed))
    }

    pub(crate) fn holders_of(&self, revision: &Revision) -> u32 {
        count(self.presence.values().filter(|it| it.attending && it.has_fetched(revision)))
    }

    /// The registry's entry, if a node has been told to fetch the image or to look it up.
    pub fn registry_for(&self, node: &NodeName, image: &ImageRef) -> Option<&Registry> {
        let revisions = self.revisions_for(node);
        let mut needed = revisions.iter().filter(|(_, need)| *need != Need::Spare);
        let is_asked = needed.any(|(it, _)| it.image == *image || it.reference() == image)
            || self.tag_look_ups(node).iter().any(|it| it.image == *image);
        self.fleet.registry_of(image).filter(|_| is_asked)
    }
}
