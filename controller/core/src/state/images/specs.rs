//! Which revision each runner gets, and which runners have one that is no longer wanted.

use tartfleet_model::base::ImageRef;
use tartfleet_model::fleet::{Fleet, Pool, Strategy};
use tartfleet_model::node::Node;
use tartfleet_model::rollout::{Revision, Rollout, RunnerRevision, Stage, Template};
use tartfleet_model::runner::{Runner, RunnerSpec};

use super::{Images, ONE_RUNNER};
use crate::state::{nodes::Nodes, pools::Pools};

/// Whether a runner's node could have a VM of `revision` in its place.
fn could_replace(runner: &Runner, revision: &Revision, nodes: &Nodes) -> bool {
    let session = runner.node.as_ref().and_then(|name| nodes.session(name));
    session.is_some_and(|node| node.has_fetched(revision) && !node.is_too_old_for(revision))
}

impl Images {
    /// The spec that a pool's next runner is placed by.
    pub fn spec_of(&self, pool: &Pool, fleet: &Fleet) -> RunnerSpec {
        let spec = fleet.spec_of(pool);
        let Some(rollout) = self.get(&pool.name) else { return spec };
        let spec = self.revised(spec, rollout.base());
        let Some(new) = rollout.on_trial() else { return spec };
        // The room that is found for it must do for either revision, or a larger one would get
        // none.
        let size = self.template_of(new).map(Template::resources).unwrap_or_default();
        let (cpu, memory) = (spec.cpu.max(size.cpu), spec.memory.max(size.memory));
        spec.with(|spec| {
            spec.or_image = Some(new.reference().clone());
            spec.cpu = cpu;
            spec.memory = memory;
        })
    }

    /// The image of that spec.
    pub fn image_of<'a>(&'a self, pool: &'a Pool) -> &'a ImageRef {
        self.get(&pool.name).map_or(&pool.image, |rollout| rollout.base().reference())
    }

    /// Gives `spec` the image and the settings of `revision`.
    pub fn revised(&self, mut spec: RunnerSpec, revision: &Revision) -> RunnerSpec {
        spec.image = revision.reference().clone();
        spec.or_image = None;
        match self.template_of(revision) {
            Some(template) => template.shape(spec),
            None => spec,
        }
    }

    /// Chooses a revision for a runner that is being bound to `node`, and returns its final spec.
    pub fn choose_revision(&mut self, runner: &Runner, node: &Node, pools: &Pools) -> RunnerSpec {
        let usual = runner.spec.with(|spec| spec.or_image = None);
        let Some(rollout) = self.get(&runner.pool).filter(|_| !runner.is_smoke_test) else {
            return usual;
        };
        let Some(new) = rollout.on_trial() else { return usual };
        let newer = self.revised(usual.clone(), new);
        // If the old image fails, or is not there, the new one may be the cure.
        let old = rollout.base().reference();
        let is_rescue = !node.can_clone(old)
            || pools.failing(&runner.pool).is_some_and(|failing| failing.image == *old);
        let share = rollout.share();
        let credit = &mut self.canary(&runner.pool).credit;
        *credit = (*credit + share).min(2 * ONE_RUNNER - 1);
        if node.refusal(&newer).is_some() || !(*credit >= ONE_RUNNER || is_rescue) {
            return usual;
        }
        *credit = credit.saturating_sub(ONE_RUNNER);
        newer
    }

    /// The latest revision that has a runner's image. So a change of settings alone also reaches
    /// the VMs that are already warm.
    pub fn revision_of(&self, runner: &Runner) -> Option<(RunnerRevision, Option<&Template>)> {
        let rollout = self.get(&runner.pool)?;
        let revision @ Revision { number, image, .. } = rollout.revision_of(&runner.spec.image)?;
        let is_canary = *number == rollout.new.number && (1..100).contains(&rollout.share());
        let label = RunnerRevision { number: *number, image: image.clone(), is_canary };
        Some((label, self.template_of(revision)))
    }

    /// Whether a runner has a revision that no further job may get.
    pub fn is_barred(&self, runner: &Runner, fleet: &Fleet) -> bool {
        let Some(rollout) = self.get(&runner.pool) else { return false };
        let is_its = |revision: &Revision| *revision.reference() == runner.spec.image;
        // A runner that has been claimed also has the `env` of the revision of that time.
        let claimed = runner.revision.as_ref().filter(|_| runner.is_claimed());
        if rollout.is_called_off()
            && claimed.is_some_and(|claimed| claimed.number == rollout.new.number)
        {
            return true;
        }
        if is_its(rollout.base()) || rollout.on_trial().is_some_and(is_its) {
            return false;
        }
        // At the end of an ordinary canary, a job need not wait for a second VM to boot.
        let may_mix = || {
            let strategy = fleet.pool(&runner.pool).map(|pool| pool.rollout.strategy);
            strategy == Some(Strategy::Canary) && rollout.is_settled() && !rollout.new.is_trusted
        };
        rollout.revisions().any(is_its) && !(rollout.old.iter().any(is_its) && may_mix())
    }

    /// Whether a warm runner is not what its node would be given now. `usual` is its pool's spec.
    pub fn is_outdated(&self, runner: &Runner, usual: &RunnerSpec, nodes: &Nodes) -> bool {
        let image = &runner.spec.image;
        if runner.node.as_ref().is_some_and(|node| self.disks.leaves_out(node, image)) {
            return true;
        }
        let is_unusual = || *image != usual.image || !runner.spec.is_like(usual);
        let Some(rollout) = self.get(&runner.pool) else { return is_unusual() };
        match rollout.on_trial() {
            None => is_unusual(),
            Some(new) if image == new.reference() => {
                !runner.spec.is_like(&self.revised(usual.clone(), new))
            }
            Some(new) => {
                is_unusual() || (rollout.share() == 100 && could_replace(runner, new, nodes))
            }
        }
    }

    /// Whether a warm runner should make way for the first VM of a new image. `runners` are its
    /// pool's.
    pub fn should_become_canary(
        &self,
        runner: &Runner,
        runners: &[&Runner],
        nodes: &Nodes,
    ) -> bool {
        self.get(&runner.pool).is_some_and(|Rollout { new, stage, brake, .. }| {
            *stage == Stage::Canary
                && brake.is_none()
                && self.canaries.get(&runner.pool).is_some_and(|canary| canary.credit >= ONE_RUNNER)
                && runners.iter().all(|other| other.spec.image != *new.reference())
                && could_replace(runner, new, nodes)
        })
    }
}
