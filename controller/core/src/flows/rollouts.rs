//! Moving pools' rollouts on, and running their smoke tests.
//!
//! A smoke test's VM is placed like any runner, so it finds room in a fleet that is full of warm
//! VMs. No job source ever hears of it.

use tartfleet_model::base::{PoolName, Time};
use tartfleet_model::rollout::{RevisionNumber, RolloutAction};
use tartfleet_model::runner::{Reason, Runner};

use crate::{
    cluster::{Cluster, seen},
    state::images::RolloutError,
};

impl Cluster {
    pub fn act_on_rollout(
        &mut self,
        pool: &PoolName,
        action: RolloutAction,
        now: Time,
    ) -> Result<(), RolloutError> {
        self.update_images(|images, seen| images.act(pool, action, seen, now))?;
        self.advance_rollouts(now);
        Ok(())
    }

    /// Gives every new job one of the pool's revisions, at once.
    pub fn undo_to(
        &mut self,
        pool: &PoolName,
        number: RevisionNumber,
        now: Time,
    ) -> Result<(), RolloutError> {
        let action = self.update_images(|images, seen| images.prepare_undo(pool, number, seen))?;
        self.act_on_rollout(pool, action, now)
    }

    pub(super) fn advance_rollouts(&mut self, now: Time) {
        self.update_images(|images, seen| images.advance_rollouts(seen, now));
        self.run_smoke_tests(now);
        self.images.start_look_ups(seen!(self), &mut self.rng, now);
        self.pass_on_image_changes();
    }

    /// Gives each rollout that waits for a smoke test one runner for it, and stops any other.
    fn run_smoke_tests(&mut self, now: Time) {
        let mut untested =
            Vec::from_iter(self.images.awaiting_smoke_test().map(|rollout| rollout.pool.clone()));
        for name in
            self.runners.keys_where(|runner| runner.is_smoke_test && runner.retiring.is_none())
        {
            match self.runners.get(&name).filter(|runner| self.images.awaits_smoke_test_by(runner))
            {
                Some(runner) => untested.retain(|pool| *pool != runner.pool),
                None => self.stop(&name, Reason::Unwanted, now),
            }
        }
        for name in untested {
            let Some((pool, rollout)) = self.fleet.pool(&name).zip(self.images.get(&name)) else {
                continue;
            };
            let spec = self.images.revised(self.spec_of(pool), &rollout.new);
            let runner = Runner { is_smoke_test: true, ..self.new_runner(&name, spec, now) };
            self.put_runner(runner);
        }
    }
}
