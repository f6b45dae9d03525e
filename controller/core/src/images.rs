//! Which images each node should hold, and whose turn it is to fetch one.

use std::collections::{BTreeMap, BTreeSet};

use tartfleet_model::{
    Admission, ImageRef, ImageReport, ImageState, NodeName, Pool, PoolName, Release, Rollout,
    RolloutView, RunnerSpec, WantedImage, count,
};

use crate::{Cluster, nodes::Presence, rollouts::Spread};

/// An image is fetched by this many nodes at once, or by a tenth of a larger fleet.
const FEW: usize = 3;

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

    pub fn has_fetched(&self, release: &Release) -> bool {
        self.ready_images().any(|image| Some(image) == release.pinned.as_ref())
    }

    /// Whether it is still pulling by the tag, as it was when another node pinned the digest.
    /// Reports cross assignments, so to follow the latest alone could swap the two names for ever.
    fn pulls_tag_of(&self, release: &Release) -> bool {
        !self.knows_digests.contains(release.reference())
            && self
                .reports()
                .any(|it| it.image == release.image && it.state == ImageState::Fetching)
    }

    fn report_on(&self, release: &Release) -> Option<&ImageReport> {
        let name = if self.pulls_tag_of(release) { &release.image } else { release.reference() };
        self.reports().find(|report| report.image == *name)
    }

    pub fn is_too_old_for(&self, release: &Release) -> bool {
        let macos = self.status.as_ref().and_then(|status| status.macos.as_ref());
        match macos {
            Some(macos) => release.too_old.as_ref().is_some_and(|too_old| macos <= too_old),
            None => self.could_not_host.contains(release.reference()),
        }
    }
}

impl Cluster {
    /// What a pool's next runner is placed by.
    pub(crate) fn spec_of(&self, pool: &Pool) -> RunnerSpec {
        let spec = RunnerSpec { must_resolve: self.fleet.name_to_resolve(pool), ..pool.spec() };
        let Some(rollout) = self.rollouts.get(&pool.name) else { return spec };
        let or_image = rollout.on_trial().map(|release| release.reference().clone());
        RunnerSpec { image: rollout.base().reference().clone(), or_image, ..spec }
    }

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
        let releases = self.rollouts.values().flat_map(Rollout::releases);
        *knows_digests = (releases.filter_map(|release| release.pinned.as_ref()))
            .filter(|pin| knows_digests.contains(pin) || reports.iter().any(|it| it.image == **pin))
            .cloned()
            .collect();
    }

    /// The releases that a node has a use for, each with whether to fetch it or only to keep it.
    /// An image is tens of gigabytes, so a node gets only those that it could run.
    fn releases_for(&self, node: &NodeName) -> Vec<(&Release, bool)> {
        let mut releases = Vec::new();
        for rollout in self.fleet.pools.iter().filter_map(|pool| self.rollouts.get(&pool.name)) {
            // Leaving it out ends its pull.
            let abandoned = |it: &Release| {
                let is_there =
                    self.presence.get(node).is_some_and(|presence| presence.has_fetched(it));
                rollout.is_called_off() && it.image != rollout.base().image && !is_there
            };
            let in_use = self.fleet.pool(&rollout.pool).is_some_and(|it| it.max_runners != Some(0));
            releases.extend(
                rollout
                    .releases()
                    .filter(|it| self.could_run(node, &rollout.pool, it) && !abandoned(it))
                    .map(|it| {
                        let is_base = it.image == rollout.base().image;
                        let is_coming = it.image == rollout.new.image && rollout.brake.is_none();
                        (!is_base, it, in_use && (is_base || is_coming))
                    }),
            );
        }
        releases.sort_by_key(|&(is_not_base, _, fetch)| (!fetch, is_not_base));
        releases.into_iter().map(|(_, release, fetch)| (release, fetch)).collect()
    }

    fn could_run(&self, node: &NodeName, pool: &PoolName, release: &Release) -> bool {
        let fits = self.nodes.get(node).zip(self.fleet.pool(pool));
        fits.is_some_and(|(node, pool)| node.could_hold(pool))
            && self.presence.get(node).is_some_and(|it| !it.is_too_old_for(release))
    }

    pub(crate) fn wanted_images(&self, node: &NodeName) -> Vec<WantedImage> {
        let mut wanted: Vec<WantedImage> = Vec::new();
        for (release, _) in self.releases_for(node) {
            let by_tag = self.presence.get(node).is_some_and(|it| it.pulls_tag_of(release));
            let has_turn =
                self.turns.granted.get(release.reference()).is_some_and(|it| it.contains(node));
            // A pull by tag is left to finish, as it most likely brings the same digest.
            let image = if by_tag { &release.image } else { release.reference() };
            if wanted.iter().all(|it| it.image != *image) {
                wanted.push(WantedImage { image: image.clone(), fetch: has_turn });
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
            for (release, _) in self
                .releases_for(name)
                .into_iter()
                .filter(|(it, fetch)| *fetch && !presence.has_fetched(it))
            {
                let had_turn =
                    self.turns.granted.get(release.reference()).is_some_and(|it| it.contains(name));
                let rank = match presence.report_on(release).map(|report| report.state) {
                    // One that is between tries takes no bandwidth, and holds up no other.
                    Some(ImageState::Failed) => Rank::Uncounted,
                    Some(ImageState::Fetching) => Rank::UnderWay,
                    // One with no image at all can do nothing else.
                    _ if presence.ready_images().next().is_none() => Rank::Uncounted,
                    _ if had_turn => Rank::UnderWay,
                    _ => Rank::Waiting,
                };
                lacking.entry(release.reference()).or_default().push((rank, name));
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
        self.presence.iter().filter(|(name, presence)| {
            let in_service = |it: &crate::nodes::NodeRecord| {
                it.admission() == Admission::Open && it.quarantine.is_none()
            };
            presence.attending
                && self.nodes.get(name).is_some_and(in_service)
                && self.could_run(name, &rollout.pool, &rollout.new)
        })
    }

    pub(crate) fn spread(&self, pool: &PoolName) -> Spread {
        let Some(rollout) = self.rollouts.get(pool) else { return Spread::default() };
        let nodes = Vec::from_iter(self.nodes_for(rollout));
        let fetched = nodes.iter().filter(|(_, presence)| presence.has_fetched(&rollout.new));
        Spread { nodes: count(&nodes), fetched: count(fetched) }
    }

    pub fn rollout_views(&self) -> Vec<RolloutView> {
        self.rollout_views_where(|_| true)
    }

    /// Each takes a look at every node.
    pub fn rollout_views_where(&self, wanted: fn(&Rollout) -> bool) -> Vec<RolloutView> {
        let rollouts = self.fleet.pools.iter().filter_map(|pool| self.rollouts.get(&pool.name));
        let views = rollouts.filter(|it| wanted(it)).map(|rollout| {
            let Spread { nodes, fetched } = self.spread(&rollout.pool);
            let fetching = self.nodes_for(rollout).filter_map(|(name, presence)| {
                let report = presence.report_on(&rollout.new)?;
                let at_it = matches!(report.state, ImageState::Fetching | ImageState::Failed);
                at_it.then(|| format!("{name}: {}", report.detail))
            });
            let fetching = fetching.take(20).collect();
            RolloutView {
                rollout: rollout.clone(),
                share: rollout.share(),
                nodes,
                fetched,
                fetching,
            }
        });
        views.collect()
    }
}
