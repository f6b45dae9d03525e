//! Which revision each runner gets, and which runners have one that is no longer wanted.

use tartfleet_model::{
    Node, Pool, Revision, Rollout, Runner, RunnerRevision, RunnerSpec, Stage, Template,
    fleet::Strategy,
};

use crate::Cluster;

impl Cluster {
    /// What a pool's next runner is placed by.
    pub(crate) fn spec_of(&self, pool: &Pool) -> RunnerSpec {
        let spec = RunnerSpec { must_resolve: self.fleet.name_to_resolve(pool), ..pool.spec() };
        let Some(rollout) = self.rollouts.get(&pool.name) else { return spec };
        let spec = self.revised(spec, rollout.base());
        let Some(new) = rollout.on_trial() else { return spec };
        // The room that is found for it must do for either revision, or a larger one would get none.
        let size = self.template_of(new).map(Template::resources).unwrap_or_default();
        let (cpu, memory) = (spec.cpu.max(size.cpu), spec.memory.max(size.memory));
        RunnerSpec { or_image: Some(new.reference().clone()), cpu, memory, ..spec }
    }

    /// `spec` with the image and settings of `revision`.
    pub(crate) fn revised(&self, spec: RunnerSpec, revision: &Revision) -> RunnerSpec {
        let spec = RunnerSpec { image: revision.reference().clone(), or_image: None, ..spec };
        match self.template_of(revision) {
            Some(template) => template.shape(spec),
            None => spec,
        }
    }

    /// What a pending runner becomes on `node`. It gets the new revision if it is its turn for that.
    pub(crate) fn spec_on(&mut self, runner: &Runner, node: &Node) -> RunnerSpec {
        let usual = RunnerSpec { or_image: None, ..runner.spec.clone() };
        let rollout = self.rollouts.get(&runner.pool).filter(|_| !runner.is_smoke_test);
        let Some((rollout, new)) = rollout.and_then(|it| Some((it, it.on_trial()?))) else {
            return usual;
        };
        let (old, newer) = (rollout.base().reference(), self.revised(usual.clone(), new));
        let memory = self.pools.entry(runner.pool.clone()).or_default();
        // If the old image fails, or is not there, the new one may be the cure.
        let rescue =
            !node.can_clone(old) || memory.failing.as_ref().is_some_and(|it| it.image == *old);
        memory.credit = (memory.credit + rollout.share()).min(199);
        if node.refusal(&newer).is_some() || !(memory.credit >= 100 || rescue) {
            return usual;
        }
        memory.credit = memory.credit.saturating_sub(100);
        newer
    }

    /// As it is now, since a change of settings alone also reaches the VMs that are warm.
    pub(crate) fn revision_of(
        &self,
        runner: &Runner,
    ) -> Option<(RunnerRevision, Option<&Template>)> {
        let rollout = self.rollouts.get(&runner.pool)?;
        let revision @ Revision { number, image, .. } = rollout.revision_of(&runner.spec.image)?;
        let is_canary = *number == rollout.new.number && (1..100).contains(&rollout.share());
        let label = RunnerRevision { number: *number, image: image.clone(), is_canary };
        Some((label, self.template_of(revision)))
    }

    /// Whether a runner has a revision that no further job may get.
    pub(crate) fn has_barred_image(&self, runner: &Runner) -> bool {
        let Some(rollout) = self.rollouts.get(&runner.pool) else { return false };
        let is_its = |it: &Revision| *it.reference() == runner.spec.image;
        // A runner that has its config also has the `env` of that time.
        let number = runner.revision.as_ref().filter(|_| runner.is_claimed()).map(|it| it.number);
        if rollout.is_called_off() && number == Some(rollout.new.number) {
            return true;
        }
        if is_its(rollout.base()) || rollout.on_trial().is_some_and(is_its) {
            return false;
        }
        // At the end of an ordinary canary, a job need not wait for a second VM to boot.
        let may_mix = || {
            let strategy = self.fleet.pool(&runner.pool).map(|it| it.rollout.strategy);
            strategy == Some(Strategy::Canary) && rollout.is_settled() && !rollout.new.is_trusted
        };
        rollout.revisions().any(is_its) && !(rollout.old.iter().any(is_its) && may_mix())
    }

    /// Whether a warm runner is not what its node would be given now. `usual` is its pool's spec.
    pub(crate) fn is_outdated(&self, runner: &Runner, usual: &RunnerSpec) -> bool {
        let (image, node) = (&runner.spec.image, runner.node.as_ref());
        if node.is_some_and(|node| self.disks.leaves_out(node, image)) {
            return true;
        }
        let Some(new) = self.rollouts.get(&runner.pool).and_then(Rollout::on_trial) else {
            return *image != usual.image || !runner.spec.is_like(usual);
        };
        if image == new.reference() {
            return !runner.spec.is_like(&self.revised(usual.clone(), new));
        }
        let is_finishing = self.rollouts.get(&runner.pool).is_some_and(|it| it.share() == 100);
        *image != usual.image
            || !runner.spec.is_like(usual)
            || (is_finishing && self.could_replace(runner, new))
    }

    /// Whether a warm runner should make way for the first of a new image, among its pool's `runners`.
    pub(crate) fn should_become_canary(&self, runner: &Runner, runners: &[&Runner]) -> bool {
        let rollout = self.rollouts.get(&runner.pool);
        let rollout = rollout.filter(|it| (it.stage, it.brake) == (Stage::Canary, None));
        rollout.is_some_and(|Rollout { new, .. }| {
            self.pools.get(&runner.pool).is_some_and(|memory| memory.credit >= 100)
                && runners.iter().all(|it| it.spec.image != *new.reference())
                && self.could_replace(runner, new)
        })
    }

    /// Whether a runner's node could have a VM of `revision` in its place.
    fn could_replace(&self, runner: &Runner, revision: &Revision) -> bool {
        let node = runner.node.as_ref().and_then(|name| self.presence.get(name));
        node.is_some_and(|it| it.has_fetched(revision) && !it.is_too_old_for(revision))
    }
}
