//! Moving a pool from one revision to the next, and what an operator can do about it.
//!
//! A runner is placed by either revision, and gets one that its node holds as it is bound. So a
//! rollout can make no job wait.

mod evidence;
mod revisions;
mod runners;
mod smoke_tests;
mod stages;
mod tags;
mod views;

use tartfleet_model::{
    Brake, EventKind, Fleet, PoolName, Revision, RevisionNumber, Rollout, Stage, Steer, Tally, Time,
};

pub use self::{revisions::StoredTemplate, stages::Spread, tags::LookUp};
use crate::Cluster;

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum RolloutError {
    #[error("there is no pool called {0}; `tartfleet get pools` lists them")]
    Unknown(PoolName),
    #[error("{0} has no earlier revision to go back to")]
    NoOldRevision(PoolName),
    #[error("{0} has no revision {1}; `tartfleet rollout history {0}` lists them")]
    UnknownRevision(PoolName, RevisionNumber),
    #[error(
        "no node holds {0}, so jobs would wait for it; put it in fleet.yaml and apply, which \
         fetches it first"
    )]
    NotHeld(String),
    #[error(
        "revision {1} is the newest of {0}; `tartfleet rollout promote {0}` gives it every job"
    )]
    NotEarlier(PoolName, RevisionNumber),
    #[error("the rollout of {0} is not under way")]
    NotUnderWay(PoolName),
    #[error("the image of {0} is a digest or a local VM, so it has no tag to look up")]
    NoTag(PoolName),
}

/// Makes the new revision earn its share afresh.
fn start_again(rollout: &mut Rollout, now: Time) {
    rollout.revisions_mut().for_each(|revision| revision.tally = Tally::default());
    let new = Revision { too_old: None, is_trusted: false, ..rollout.new.clone() };
    *rollout = Rollout {
        old: rollout.old.take(),
        history: std::mem::take(&mut rollout.history),
        tag_moved_to: rollout.tag_moved_to.take(),
        stage: Stage::Fetching,
        ..Rollout::done(rollout.pool.clone(), new, now)
    };
}

impl Cluster {
    pub(crate) fn advance_rollouts(&mut self, now: Time) {
        for pool in self.rollouts.keys_where(|it| it.stage != Stage::Done && it.brake.is_none()) {
            // Right after a failover, the nodes that lack the image may just be unheard.
            let policy = self.fleet.pool(&pool).filter(|_| self.has_heard_every_ready_node());
            let Some(policy) = policy.map(|it| it.rollout.clone()) else { continue };
            let spread = self.spread(&pool);
            self.edit_rollout(&pool, |rollout| stages::advance(rollout, &policy, spread, now));
        }
        self.plan_smoke_tests(now);
        self.plan_look_ups(now);
    }

    /// A rollout that failed its smoke test gets another try if the pool has changed in `next`.
    pub(crate) fn retry_smoke_tests(&mut self, next: &Fleet, now: Time) {
        let has_failed =
            |it: &Rollout| (it.stage, it.brake) == (Stage::Testing, Some(Brake::Halted));
        for pool in self.rollouts.keys_where(has_failed) {
            if self.fleet.pool(&pool) != next.pool(&pool) {
                self.edit_rollout(&pool, |rollout| start_again(rollout, now));
            }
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
                return Err(RolloutError::NoOldRevision(pool.clone()));
            }
            Steer::Undo
                if let Some(old) = rollout.old.as_ref().filter(|it| self.is_gone(it, rollout)) =>
            {
                return Err(RolloutError::NotHeld(old.title()));
            }
            Steer::Pause if rollout.stage == Stage::Done || rollout.is_called_off() => {
                return Err(RolloutError::NotUnderWay(pool.clone()));
            }
            Steer::Refresh if rollout.new.image.is_pinned() => {
                return Err(RolloutError::NoTag(pool.clone()));
            }
            Steer::Refresh => self.refresh_tag(rollout.new.image.clone(), pool),
            Steer::Pause => self.edit_rollout(pool, |it| it.brake = Some(Brake::Paused)),
            Steer::Undo => self.edit_rollout(pool, |it| {
                (it.brake, it.slowdown, it.new.is_trusted) = (Some(Brake::Undone), None, false);
            }),
            Steer::Resume | Steer::Promote => self.edit_rollout(pool, |it| {
                if it.is_called_off() {
                    start_again(it, now);
                }
                it.accepts_slowdown |= it.slowdown.take().is_some();
                it.is_promoted |= steer == Steer::Promote && it.stage != Stage::Done;
                it.brake = None;
            }),
        }
        self.memory(pool).credit = 100;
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
        let rollout = self.rollouts.get(pool).ok_or_else(|| RolloutError::Unknown(pool.clone()))?;
        let target = rollout.revisions().find(|it| it.number == number).cloned();
        let target = target.ok_or_else(|| RolloutError::UnknownRevision(pool.clone(), number))?;
        if self.is_gone(&target, rollout) {
            return Err(RolloutError::NotHeld(target.title()));
        }
        if number == rollout.new.number {
            return match rollout.brake {
                Some(Brake::Undone) => self.steer_rollout(pool, Steer::Promote, now),
                _ => Err(RolloutError::NotEarlier(pool.clone(), number)),
            };
        }
        self.edit_rollout(pool, |rollout| {
            let Some(place) = rollout.history.iter().position(|it| it.number == number) else {
                return;
            };
            rollout.history.remove(place);
            // The operator has turned away from a revision that came after the one they want.
            let passed_over = rollout.old.replace(target).map(|it| match it.number > number {
                true => Revision { is_trusted: false, called_off: Some(Brake::Undone), ..it },
                false => it,
            });
            rollout.history.extend(passed_over);
            rollout.history.sort_by_key(|it| std::cmp::Reverse(it.number));
        });
        self.steer_rollout(pool, Steer::Undo, now)
    }

    /// Whether going back to a revision would leave jobs waiting for a pull.
    fn is_gone(&self, revision: &Revision, rollout: &Rollout) -> bool {
        self.holders_of(revision) == 0 && self.holders_of(rollout.base()) > 0
    }

    pub(crate) fn edit_rollout(&mut self, pool: &PoolName, edit: impl FnOnce(&mut Rollout)) {
        let to_nodes = |it: &Rollout| {
            let images = it.revisions().map(|it| (it.pinned.clone(), it.too_old.clone()));
            (Vec::from_iter(images), it.brake, it.stage == Stage::Done)
        };
        let state = |it: &Rollout| (it.new.number, it.base().number, it.brake, it.stage);
        let Some(old) = self.rollouts.get(pool).cloned() else { return };
        if self.rollouts.edit(pool, edit)
            && let Some(new) = self.rollouts.get(pool).cloned()
        {
            if to_nodes(&new) != to_nodes(&old) {
                self.images_changed();
            }
            if state(&new) != state(&old) {
                let why = new.last_failure.as_ref().filter(|_| new.brake == Some(Brake::Halted));
                let news = match (new.brake, why.or(new.slowdown.as_ref())) {
                    (Some(brake), Some(why)) => format!("{brake}: {why}"),
                    (Some(Brake::Undone), _) => {
                        format!("undone, to revision {}", new.base().number)
                    }
                    (Some(brake), None) => brake.to_string(),
                    (None, _) => new.stage.to_string(),
                };
                let detail = format!("{}: {news}", new.new.title());
                self.note(EventKind::Rollout, pool, &detail, self.last_planned);
            }
        }
    }
}
