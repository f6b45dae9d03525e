//! Rollouts as people are shown them.

use tartfleet_model::base::{ImageRef, PoolName};
use tartfleet_model::node::ImageState;
use tartfleet_model::rollout::{
    Holders, PauseState, Revision, Rollout, RolloutCounts, RolloutView,
};
use tartfleet_model::view::Problem;

use super::blockers::fetch_cure;
use crate::{
    cluster::Cluster,
    state::images::stages::{CANARY_JOBS, Spread, awaits_promotion},
};

const MOST_FETCHES: usize = 20;

impl Cluster {
    /// The pools that have a rollout which is `wanted`, in the fleet's order.
    pub fn pools_with_rollout(&self, wanted: fn(&Rollout) -> bool) -> Vec<PoolName> {
        let names = self.fleet.pools.iter().map(|pool| &pool.name);
        names.filter(|name| self.images.get(*name).is_some_and(wanted)).cloned().collect()
    }

    /// This takes a look at every node, so a caller should not hold the cluster for many pools' views.
    pub fn rollout_view(&self, pool: &PoolName) -> Option<RolloutView> {
        let (pool, rollout) = self.fleet.pool(pool).zip(self.images.get(pool))?;
        let Spread { nodes, fetched } = self.images.spread(&rollout.pool, self.seen());
        let fetches = self.images.fetches(rollout, self.seen()).take(MOST_FETCHES);
        let (states, fetching): (Vec<_>, Vec<_>) = fetches
            .map(|(node, report)| (report.state, format!("{node}: {}", report.detail)))
            .unzip();
        // `status` leaves this out, as it reports the failed pull under each node.
        let is_unfetchable =
            fetched == 0 && !states.is_empty() && !states.contains(&ImageState::Fetching);
        let unfetchable = is_unfetchable.then(|| Problem {
            what: format!("pool {}: no node can fetch {}", pool.name, rollout.new.title()),
            cure: Some(fetch_cure(&rollout.new.image).into()),
        });
        let holders =
            |held: &Revision| Holders { revision: held.number, nodes: self.nodes.holders_of(held) };
        Some(RolloutView {
            rollout: rollout.clone(),
            share: rollout.share(),
            nodes,
            fetched,
            fetching,
            awaits_promotion: awaits_promotion(rollout, &pool.rollout),
            problem: self.rollout_problem(rollout).or(unfetchable),
            holders: rollout.revisions().map(holders).collect(),
            tag: self.images.tag_view(&pool.image),
        })
    }

    /// An image by its tag, if it is that of some revision.
    pub fn image_title(&self, image: &ImageRef) -> String {
        let revision = self.images.values().find_map(|rollout| rollout.revision_of(image));
        revision.map_or_else(|| image.with_short_digest(image), Revision::title)
    }

    pub(super) fn rollout_problem(&self, rollout: &Rollout) -> Option<Problem> {
        let Rollout { pool, new, .. } = rollout;
        let (base, RolloutCounts { jobs_passed, jobs_failed, .. }) = (rollout.base(), new.tally);
        let command = |verb| format!("`tartfleet rollout {verb} {pool}`");
        let (what, cure) = match (rollout.brake, &rollout.slowdown, &rollout.tag_moved_to) {
            (Some(PauseState::Halted), ..) => (
                format!(
                    "the rollout of {} has halted: {}",
                    new.title(),
                    rollout.last_failure.as_deref().unwrap_or_default()
                ),
                format!(
                    "jobs get the old revision; push or apply a mended image, or try this one again with {}",
                    command("resume")
                ),
            ),
            (Some(PauseState::Undone), ..) if base.image != new.image => (
                format!("it runs {} since an undo, but fleet.yaml names {}", base.image, new.image),
                format!(
                    "apply `image: {}` with its settings, or run {}",
                    base.image,
                    command("resume")
                ),
            ),
            (Some(PauseState::Undone), ..) if base.reference() != new.reference() => (
                format!(
                    "it runs {} since an undo, but that tag means {}",
                    base.title(),
                    new.title()
                ),
                format!(
                    "move the tag back, apply `image: {}`, or run {}",
                    base.reference(),
                    command("resume")
                ),
            ),
            (Some(PauseState::Undone), ..) => (
                format!(
                    "it runs revision {} since an undo, but fleet.yaml has other settings",
                    base.number
                ),
                format!("apply the settings that you want, or run {}", command("resume")),
            ),
            (_, Some(evidence), _) => (
                format!("the rollout of {} is paused, as {evidence}", new.title()),
                format!(
                    "accept that with {}, or go back with {}",
                    command("resume"),
                    command("undo")
                ),
            ),
            _ if rollout.on_trial().is_some() && jobs_passed == 0 && jobs_failed >= CANARY_JOBS => {
                (
                    format!(
                        "{jobs_failed} jobs have failed on {} and none has passed, so its rollout waits",
                        new.title()
                    ),
                    format!(
                        "compare with {}, and undo it if the image is at fault",
                        command("status")
                    ),
                )
            }
            _ if self.images.is_homeless(base.reference()) => (
                format!(
                    "no disk has room for {} beside the other pools' images, so a job must wait for a pull",
                    base.title()
                ),
                "free some disk space, or add a Mac".into(),
            ),
            _ if self.images.is_homeless(new.reference()) => (
                format!(
                    "no disk has room for {} beside the images in use, so its rollout waits",
                    new.title()
                ),
                format!(
                    "free some disk space, or let jobs wait for the pull with {}",
                    command("promote")
                ),
            ),
            (.., Some(moved)) => (
                format!(
                    "it runs {}, but that tag has moved to {}",
                    new.title(),
                    new.image.with_short_digest(moved)
                ),
                format!(
                    "follow it with {}, or apply `image: {}`",
                    command("refresh"),
                    new.reference()
                ),
            ),
            _ => return None,
        };
        Some(Problem { what: format!("pool {pool}: {what}"), cure: Some(cure) })
    }
}
