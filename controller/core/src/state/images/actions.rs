//! Moving rollouts on, and what an operator can do about one.

use std::{cmp::Reverse, mem};

use tartfleet_model::base::{PoolName, Time};
use tartfleet_model::fleet::Fleet;
use tartfleet_model::rollout::{
    PauseState, Revision, RevisionNumber, Rollout, RolloutAction, RolloutCounts, Stage,
};

use super::{Images, ONE_RUNNER, stages};
use crate::state::{nodes::Nodes, seen::Seen};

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
    rollout.revisions_mut().for_each(|revision| revision.tally = RolloutCounts::default());
    let new = Revision { too_old: None, is_trusted: false, ..rollout.new.clone() };
    *rollout = Rollout {
        old: rollout.old.take(),
        history: mem::take(&mut rollout.history),
        tag_moved_to: rollout.tag_moved_to.take(),
        stage: Stage::Fetching,
        ..Rollout::done(rollout.pool.clone(), new, now)
    };
}

/// Refuses to go back to a revision if jobs would then have to wait for a pull.
fn check_held(revision: &Revision, rollout: &Rollout, nodes: &Nodes) -> Result<(), RolloutError> {
    let is_gone = nodes.holders_of(revision) == 0 && nodes.holders_of(rollout.base()) > 0;
    if is_gone { Err(RolloutError::NotHeld(revision.title())) } else { Ok(()) }
}

impl Images {
    pub fn advance_rollouts(&mut self, seen: Seen, now: Time) {
        for name in
            self.keys_where(|rollout| rollout.stage != Stage::Done && rollout.brake.is_none())
        {
            // Right after a failover, the nodes that lack the image may just be unheard.
            let pool = seen.fleet.pool(&name).filter(|_| seen.nodes.has_heard_every_ready_node());
            let Some(pool) = pool else { continue };
            let spread = self.spread(&name, seen);
            self.edit(&name, seen.clock.last_reconciled(), |rollout| {
                stages::advance(rollout, &pool.rollout, spread, now)
            });
        }
    }

    /// A rollout that failed its smoke test gets another try if its pool has changed in `next`.
    pub fn retry_smoke_tests(&mut self, next: &Fleet, seen: Seen, now: Time) {
        let has_failed = |rollout: &Rollout| {
            rollout.stage == Stage::Testing && rollout.brake == Some(PauseState::Halted)
        };
        for pool in self.keys_where(has_failed) {
            if seen.fleet.pool(&pool) != next.pool(&pool) {
                self.edit(&pool, seen.clock.last_reconciled(), |rollout| start_again(rollout, now));
            }
        }
    }

    pub fn act(
        &mut self,
        pool: &PoolName,
        action: RolloutAction,
        seen: Seen,
        now: Time,
    ) -> Result<(), RolloutError> {
        let rollout = self.get(pool).ok_or_else(|| RolloutError::Unknown(pool.clone()))?;
        let at = seen.clock.last_reconciled();
        match action {
            RolloutAction::Undo => {
                let old = rollout.old.as_ref();
                let old = old.ok_or_else(|| RolloutError::NoOldRevision(pool.clone()))?;
                check_held(old, rollout, seen.nodes)?;
                self.edit(pool, at, |rollout| {
                    rollout.brake = Some(PauseState::Undone);
                    rollout.slowdown = None;
                    rollout.new.is_trusted = false;
                });
            }
            RolloutAction::Pause if rollout.stage == Stage::Done || rollout.is_called_off() => {
                return Err(RolloutError::NotUnderWay(pool.clone()));
            }
            RolloutAction::Pause => {
                self.edit(pool, at, |rollout| rollout.brake = Some(PauseState::Paused))
            }
            RolloutAction::Refresh if rollout.new.image.is_pinned() => {
                return Err(RolloutError::NoTag(pool.clone()));
            }
            RolloutAction::Refresh => self.refresh_tag(rollout.new.image.clone(), pool),
            RolloutAction::Resume | RolloutAction::Promote => self.edit(pool, at, |rollout| {
                if rollout.is_called_off() {
                    start_again(rollout, now);
                }
                rollout.accepts_slowdown |= rollout.slowdown.take().is_some();
                rollout.is_promoted |=
                    action == RolloutAction::Promote && rollout.stage != Stage::Done;
                rollout.brake = None;
            }),
        }
        self.canary(pool).credit = ONE_RUNNER;
        Ok(())
    }

    /// Gets ready to give every new job the revision `number`, and returns the action that does it.
    pub fn prepare_undo(
        &mut self,
        pool: &PoolName,
        number: RevisionNumber,
        seen: Seen,
    ) -> Result<RolloutAction, RolloutError> {
        let rollout = self.get(pool).ok_or_else(|| RolloutError::Unknown(pool.clone()))?;
        let target = rollout.revisions().find(|revision| revision.number == number).cloned();
        let target = target.ok_or_else(|| RolloutError::UnknownRevision(pool.clone(), number))?;
        check_held(&target, rollout, seen.nodes)?;
        if number == rollout.new.number {
            return match rollout.brake {
                Some(PauseState::Undone) => Ok(RolloutAction::Promote),
                _ => Err(RolloutError::NotEarlier(pool.clone(), number)),
            };
        }
        self.edit(pool, seen.clock.last_reconciled(), |rollout| {
            let Some(place) = rollout.history.iter().position(|past| past.number == number) else {
                return;
            };
            rollout.history.remove(place);
            // If the old revision is later than the target, the operator has turned away from it.
            let replaced = rollout.old.replace(target).map(|old| match old.number > number {
                true => Revision { is_trusted: false, called_off: Some(PauseState::Undone), ..old },
                false => old,
            });
            rollout.history.extend(replaced);
            rollout.history.sort_by_key(|past| Reverse(past.number));
        });
        Ok(RolloutAction::Undo)
    }
}
