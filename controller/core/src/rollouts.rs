//! Moving a pool from one image to the next, a share of its jobs at a time.
//!
//! A runner is placed by either image, and gets one that its node holds as it is bound. So a
//! rollout can make no job wait.

use std::time::Duration;

use tartfleet_model::{
    Blame, Brake, EventKind, ImageRef, Node, Outcome, Pool, PoolName, Release, Rollout, Runner,
    Stage, Steer, Tally, Time,
};

use crate::Cluster;

/// The jobs that must have passed on the new image to leave the canary, and then the half.
const CANARY_JOBS: u32 = 3;
const HALF_JOBS: u32 = 10;
/// A quiet pool moves on after this, if any job has passed on the new image.
const SOAK: Duration = Duration::from_mins(15);
const FAILURES_TO_HALT: u32 = 3;

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum RolloutError {
    #[error("there is no pool called {0}; `tartfleet get pools` lists them")]
    Unknown(PoolName),
    #[error("{0} has had no other image that ran a job")]
    NoOldImage(PoolName),
    #[error("the rollout of {0} is not under way")]
    NotUnderWay(PoolName),
}

/// How many of the nodes that could run a pool's new image have it.
#[derive(Clone, Copy, Debug, Default)]
pub struct Spread {
    pub nodes: u32,
    pub fetched: u32,
}

#[derive(Clone, Copy)]
enum Count {
    Start,
    Result,
}

/// The rollout that makes `image` a pool's, given the one that it has.
fn aim_at(pool: &PoolName, last: Option<&Rollout>, image: Release, now: Time) -> Rollout {
    let fresh = |release: Release| Release { tally: Tally::default(), ..release };
    // Nothing is gained by easing off an image that has never worked.
    let old = last.map(Rollout::base).filter(|old| old.proven && old.image != image.image);
    let stage = if old.is_some() { Stage::Fetching } else { Stage::Done };
    let (new, old) = (fresh(image), old.cloned().map(fresh));
    let (brake, failures_in_a_row, last_failure) = Default::default();
    Rollout {
        pool: pool.clone(),
        new,
        old,
        stage,
        stage_began: now,
        brake,
        failures_in_a_row,
        last_failure,
    }
}

fn next_stage(rollout: &Rollout, spread: Spread, now: Time) -> Option<Stage> {
    let passed = rollout.new.tally.jobs_passed;
    let soaked =
        passed > 0 && rollout.failures_in_a_row == 0 && now.since(rollout.stage_began) >= SOAK;
    match rollout.stage {
        Stage::Fetching => (spread.fetched > 0).then_some(Stage::Canary),
        Stage::Canary => (passed >= CANARY_JOBS || soaked).then_some(Stage::Half),
        Stage::Half => (passed >= HALF_JOBS || soaked).then_some(Stage::Finishing),
        Stage::Finishing => (spread.fetched == spread.nodes.max(1)).then_some(Stage::Done),
        Stage::Done => None,
    }
}

/// Whether so many jobs have failed on the new image, with none passing, that someone should look.
pub(crate) fn is_stuck(rollout: &Rollout) -> bool {
    let Tally { jobs_passed, jobs_failed, .. } = rollout.new.tally;
    rollout.on_trial().is_some() && jobs_passed == 0 && jobs_failed >= CANARY_JOBS
}

impl Cluster {
    /// Gives each pool a rollout whose new image is the fleet's.
    pub(crate) fn aim_rollouts(&mut self, now: Time) {
        for pool in &self.fleet.pools {
            let Some(rollout) = self.next_rollout(pool, now) else { continue };
            self.rollouts.put(pool.name.clone(), rollout);
            self.pools.entry(pool.name.clone()).or_default().credit = 100;
        }
        for name in self.rollouts.keys_where(|rollout| self.fleet.pool(&rollout.pool).is_none()) {
            self.rollouts.remove(&name);
        }
    }

    /// `None` if the pool's rollout is aimed at its image already.
    pub(crate) fn next_rollout(&self, pool: &Pool, now: Time) -> Option<Rollout> {
        let last = self.rollouts.get(&pool.name);
        if last.is_some_and(|last| last.new.image == pool.image) {
            return None;
        }
        // A tag that is in use, or kept for an undo, goes on meaning what it did.
        let rollouts = last.into_iter().chain(self.rollouts.values());
        let known = rollouts.flat_map(Rollout::releases).find(|it| it.image == pool.image).cloned();
        Some(aim_at(&pool.name, last, known.unwrap_or(Release::new(pool.image.clone())), now))
    }

    pub(crate) fn advance_rollouts(&mut self, now: Time) {
        for pool in self.rollouts.keys_where(|it| it.stage != Stage::Done && it.brake.is_none()) {
            let spread = self.spread(&pool);
            // Right after a failover, the nodes that lack the image may just be unheard.
            let settled = self.has_heard_every_ready_node();
            self.edit_rollout(&pool, |rollout| {
                if spread.nodes == 0 && rollout.new.too_old.is_some() && settled {
                    rollout.brake = Some(Brake::Halted);
                } else if let Some(stage) = next_stage(rollout, spread, now).filter(|_| settled) {
                    (rollout.stage, rollout.stage_began) = (stage, now);
                }
            });
        }
    }

    pub fn steer_rollout(
        &mut self,
        pool: &PoolName,
        steer: Steer,
        now: Time,
    ) -> Result<(), RolloutError> {
        let rollout = self.rollouts.get(pool).ok_or_else(|| RolloutError::Unknown(pool.clone()))?;
        match steer {
            Steer::Undo if rollout.old.is_none() => {
                return Err(RolloutError::NoOldImage(pool.clone()));
            }
            Steer::Pause if rollout.stage == Stage::Done || rollout.is_called_off() => {
                return Err(RolloutError::NotUnderWay(pool.clone()));
            }
            _ => {}
        }
        self.edit_rollout(pool, |rollout| {
            if steer == Steer::Resume && rollout.is_called_off() {
                // It has to earn its share afresh.
                (rollout.stage, rollout.stage_began, rollout.failures_in_a_row) =
                    (Stage::Fetching, now, 0);
                rollout.releases_mut().for_each(|release| release.tally = Tally::default());
                rollout.new.too_old = None;
            }
            rollout.brake = match steer {
                Steer::Pause => Some(Brake::Paused),
                Steer::Undo => Some(Brake::Undone),
                Steer::Resume => None,
            };
        });
        self.memory(pool).credit = 100;
        Ok(())
    }

    /// The new image, if it is this runner's turn for it and `node` holds it.
    pub(crate) fn image_to_try(&mut self, pool: &PoolName, node: &Node) -> Option<ImageRef> {
        let rollout = self.rollouts.get(pool)?;
        let (old, image) = (rollout.base().reference(), rollout.on_trial()?.reference());
        let memory = self.pools.entry(pool.clone()).or_default();
        // If the old image fails, or is not there, the new one may be the cure.
        let rescue =
            !node.can_clone(old) || memory.failing.as_ref().is_some_and(|it| it.image == *old);
        memory.credit = (memory.credit + rollout.share()).min(199);
        (node.can_clone(image) && (memory.credit >= 100 || rescue)).then(|| {
            memory.credit = memory.credit.saturating_sub(100);
            image.clone()
        })
    }

    /// Whether a runner has an image that was halted or undone.
    pub(crate) fn has_barred_image(&self, runner: &Runner) -> bool {
        self.rollouts.get(&runner.pool).is_some_and(|it| {
            it.is_called_off()
                && *it.new.reference() == runner.spec.image
                && *it.base().reference() != runner.spec.image
        })
    }

    /// Whether a warm runner's image is one that its node would not be given now.
    pub(crate) fn has_outdated_image(&self, runner: &Runner) -> bool {
        let Some(rollout) = self.rollouts.get(&runner.pool) else { return false };
        let (image, new) = (&runner.spec.image, rollout.new.reference());
        if image == new {
            return self.has_barred_image(runner);
        }
        let presence = runner.node.as_ref().and_then(|node| self.presence.get(node));
        let superseded = rollout.share() == 100
            && presence
                .is_some_and(|it| it.has_fetched(&rollout.new) && !it.is_too_old_for(&rollout.new));
        superseded || image != rollout.base().reference()
    }

    /// Whether a warm runner should make way for the first of a new image, among its pool's `runners`.
    pub(crate) fn should_become_canary(&self, runner: &Runner, runners: &[&Runner]) -> bool {
        let rollout = self
            .rollouts
            .get(&runner.pool)
            .filter(|it| (it.stage, it.brake) == (Stage::Canary, None));
        rollout.is_some_and(|Rollout { new, .. }| {
            self.pools.get(&runner.pool).is_some_and(|memory| memory.credit >= 100)
                && runner
                    .node
                    .as_ref()
                    .and_then(|it| self.presence.get(it))
                    .is_some_and(|it| it.has_fetched(new) && !it.is_too_old_for(new))
                && runners.iter().all(|it| it.spec.image != *new.reference())
        })
    }

    pub(crate) fn count_job_start(&mut self, runner: &Runner) {
        self.edit_rollout(&runner.pool, |rollout| {
            let is_its = |release: &&mut Release| *release.reference() == runner.spec.image;
            rollout.releases_mut().filter(is_its).for_each(|release| release.proven = true);
            if *rollout.new.reference() == runner.spec.image && !rollout.is_called_off() {
                (rollout.failures_in_a_row, rollout.last_failure) = (0, None);
            }
        });
        if self.rollouts.get(&runner.pool).is_some_and(|rollout| rollout.failures_in_a_row == 0) {
            self.memory(&runner.pool).trial_failed_on.clear();
        }
        self.tally(runner, Count::Start, |tally| &mut tally.jobs_started);
    }

    /// A job's result halts no image, as the fault may be the job's. It only earns it no more jobs.
    pub(crate) fn count_job_result(&mut self, runner: &Runner, conclusion: &str) {
        match conclusion {
            "success" => self.tally(runner, Count::Result, |tally| &mut tally.jobs_passed),
            "failure" | "timed_out" => {
                self.tally(runner, Count::Result, |tally| &mut tally.jobs_failed)
            }
            _ => return,
        }
        self.count_job_on_host(runner, conclusion == "success");
    }

    /// Returns whether it was a try of the new image, which says nothing of the pool's usual one.
    pub(crate) fn count_failed_start(&mut self, runner: &Runner, outcome: &Outcome) -> bool {
        let its_fault = matches!(outcome.blame, None | Some(Blame::Image));
        if its_fault {
            self.tally(runner, Count::Start, |tally| &mut tally.failed_starts);
        }
        let on_trial = self.rollouts.get(&runner.pool).is_some_and(|it| {
            *it.new.reference() == runner.spec.image && *it.base().reference() != runner.spec.image
        });
        if on_trial {
            // One sick node must not condemn it, unless there is no other to try.
            let alone = self.spread(&runner.pool).nodes <= 1;
            let failed_on = &mut self.memory(&runner.pool).trial_failed_on;
            failed_on.extend(runner.node.clone().filter(|_| its_fault && failed_on.len() < 2));
            let convincing = alone || failed_on.len() > 1 || outcome.blame == Some(Blame::Image);
            let node = runner.node.as_ref().map(|node| format!("on {node}, ")).unwrap_or_default();
            self.edit_rollout(&runner.pool, |rollout| {
                rollout.last_failure = Some(format!("{node}{}", outcome.detail));
                rollout.failures_in_a_row += u32::from(its_fault);
                if rollout.failures_in_a_row >= FAILURES_TO_HALT
                    && convincing
                    && !rollout.is_called_off()
                {
                    rollout.brake = Some(Brake::Halted);
                }
            });
            // The job that it failed gets the old image, and the next try comes soon after.
            let share = self.rollouts.get(&runner.pool).map_or(0, Rollout::share);
            self.memory(&runner.pool).credit = 99_u32.saturating_sub(share);
        }
        on_trial
    }

    /// Only while there is something to compare, so that a settled pool's jobs write nothing here.
    /// Jobs that had started by then still get their results.
    fn tally(&mut self, runner: &Runner, kind: Count, counter: fn(&mut Tally) -> &mut u32) {
        self.edit_rollout(&runner.pool, |rollout| {
            let comparing = rollout.stage != Stage::Done && !rollout.is_called_off();
            let counts = |Release { tally, .. }: &Release| match kind {
                Count::Start => comparing,
                Count::Result => {
                    tally.jobs_passed.saturating_add(tally.jobs_failed) < tally.jobs_started
                }
            };
            let is_its = |release: &Release| *release.reference() == runner.spec.image;
            for release in rollout.releases_mut().filter(|it| is_its(it) && counts(it)) {
                let count = counter(&mut release.tally);
                *count = count.saturating_add(1);
            }
        });
    }

    pub(crate) fn edit_rollout(&mut self, pool: &PoolName, edit: impl FnOnce(&mut Rollout)) {
        let to_nodes = |it: &Rollout| {
            let releases: Vec<_> =
                it.releases().map(|it| (it.pinned.clone(), it.too_old.clone())).collect();
            (releases, it.brake, it.stage == Stage::Done)
        };
        let news = |it: &Rollout| match it.brake {
            Some(brake) => format!("{}: {brake}", it.new.image),
            None => format!("{}: {}", it.new.image, it.stage),
        };
        let Some(old) = self.rollouts.get(pool).cloned() else { return };
        if self.rollouts.edit(pool, edit)
            && let Some(new) = self.rollouts.get(pool).cloned()
        {
            if to_nodes(&new) != to_nodes(&old) {
                self.images_changed();
            }
            if news(&new) != news(&old) {
                self.note(EventKind::Rollout, pool, &news(&new), self.last_planned);
            }
        }
    }
}
