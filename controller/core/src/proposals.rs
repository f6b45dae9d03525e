//! The scheduler's proposals. Each is checked again, as the scheduler's view may be old.

use tartfleet_model::{Order, Phase, Proposal, Reason, Runner, RunnerName, Time};

use crate::Cluster;

impl Cluster {
    /// Carries out one of the scheduler's proposals. False if it no longer holds.
    pub fn propose(&mut self, proposal: &Proposal, now: Time) -> bool {
        match proposal {
            Proposal::Bind { runner, node } => self.bind(runner, node, now),
            Proposal::Take { runner, warm } => self.take(runner, warm, now),
            Proposal::Evict { warm } => {
                let Some(pool) =
                    self.runners.get(warm).filter(|it| it.is_warm()).map(|it| it.pool.clone())
                else {
                    return false;
                };
                self.memory(&pool).warm.vacate();
                self.stop(warm, Reason::Evicted, now);
                true
            }
            Proposal::Warm { pool, node } => {
                let spec = self.fleet.pool(pool).map(|pool| self.spec_of(pool));
                let Some(spec) = spec.filter(|_| self.memory(pool).warm.room > 0) else {
                    return false;
                };
                let name = RunnerName::new(&self.id, self.rng.u64(..));
                let fits = self.node(node).is_some_and(|node| node.refusal(&spec).is_none());
                if fits {
                    self.memory(pool).warm.room -= 1;
                    let runner = Runner::pending(name.clone(), pool.clone(), spec, now);
                    self.put_runner(Runner { order: Order::Warm, began_warm: true, ..runner });
                    self.bind(&name, node, now);
                }
                fits
            }
        }
    }

    fn take(&mut self, pending: &RunnerName, warm: &RunnerName, now: Time) -> bool {
        let pending = self.runners.get(pending).filter(|it| it.phase == Phase::Pending);
        let Some((pending, runner)) = pending.zip(self.runners.get(warm)) else { return false };
        let node = runner.node.as_ref().and_then(|node| self.node(node));
        let able =
            runner.is_warm() && runner.can_stand_in_for(pending) && !self.has_barred_image(runner);
        if !able || !node.is_some_and(|node| node.is_schedulable() && !node.throttled) {
            return false;
        }
        let (name, wanted, is_probe) =
            (pending.name.clone(), pending.timeline.wanted, pending.is_probe);
        if let Some(node) = runner.node.clone() {
            self.work_given(&runner.pool.clone(), &node, now);
        }
        self.runners.remove(&name).into_iter().for_each(|it| self.memory(&it.pool).warm.vacate());
        self.edit_runner(warm, |runner| {
            (runner.order, runner.timeline.wanted, runner.timeline.taken) =
                (Order::Run, wanted, Some(now));
            runner.is_probe = is_probe;
        });
        true
    }
}
