//! The VM in which a pool's smoke test runs. It is placed like any runner, so it finds room in a
//! fleet that is full of warm VMs, but GitHub never hears of it.

use tartfleet_model::{
    Brake, HandOver, JitConfig, NodeName, Outcome, Phase, Reason, Rollout, Runner, RunnerName,
    Stage, Time,
};

use super::evidence::FAILURES_TO_HALT;
use crate::Cluster;

fn wants_test(rollout: &Rollout) -> bool {
    (rollout.stage, rollout.brake, rollout.has_passed_smoke_test) == (Stage::Testing, None, false)
}

impl Cluster {
    pub(super) fn plan_smoke_tests(&mut self, now: Time) {
        let mut untested = self.rollouts.keys_where(wants_test);
        for name in self.runners.keys_where(|it| it.is_smoke_test && it.retiring.is_none()) {
            match self.runners.get(&name).filter(|it| self.is_testing_new_image(it)) {
                Some(runner) => untested.retain(|pool| *pool != runner.pool),
                None => self.stop(&name, Reason::Unwanted, now),
            }
        }
        for name in untested {
            let Some((pool, rollout)) = self.fleet.pool(&name).zip(self.rollouts.get(&name)) else {
                continue;
            };
            let spec = self.revised(self.spec_of(pool), &rollout.new);
            let runner =
                Runner::pending(RunnerName::new(&self.id, self.rng.u64(..)), name, spec, now);
            self.put_runner(Runner { is_smoke_test: true, ..runner });
        }
    }

    fn is_testing_new_image(&self, runner: &Runner) -> bool {
        let rollout = self.rollouts.get(&runner.pool).filter(|it| wants_test(it));
        rollout.is_some_and(|it| *it.new.reference() == runner.spec.image)
    }

    /// What a VM gets in place of a JIT config, if it is for a smoke test. It gets no secret.
    pub fn smoke_test_for(&self, node: &NodeName, name: &RunnerName) -> Option<HandOver> {
        let runner = self.runners.get(name).filter(|it| it.is_smoke_test)?;
        runner.node.as_ref().filter(|it| *it == node)?;
        let script = self.fleet.pool(&runner.pool)?.rollout.smoke_test.clone()?;
        let env = self.revision_of(runner)?.1?.env.clone();
        Some(HandOver {
            env,
            smoke_test: Some(script),
            ..HandOver::of(JitConfig::new(String::new()))
        })
    }

    pub(crate) fn smoke_test_ended(&mut self, runner: &Runner, outcome: &Outcome) {
        if !self.is_testing_new_image(runner) {
            return;
        }
        let node = runner.node.as_ref().map(|node| format!("on {node}, ")).unwrap_or_default();
        self.edit_rollout(&runner.pool, |rollout| match outcome.reason {
            Reason::SmokeTestPassed => {
                rollout.has_passed_smoke_test = true;
                (rollout.failures_in_a_row, rollout.last_failure) = (0, None);
            }
            // A VM that did not get as far as the script is tried again, but not for ever.
            reason if reason.phase() == Phase::Failed => {
                rollout.failures_in_a_row += 1;
                rollout.last_failure = Some(format!("{node}{outcome}"));
                if reason == Reason::SmokeTestFailed
                    || rollout.failures_in_a_row >= FAILURES_TO_HALT
                {
                    rollout.brake = Some(Brake::Halted);
                }
            }
            _ => {}
        });
    }
}
