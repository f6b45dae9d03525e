//! What starts, jobs and smoke tests say of a pool's revisions.

use std::time::Duration;

use tartfleet_model::base::{ImageRef, Time};
use tartfleet_model::job::{Conclusion, Job};
use tartfleet_model::node::{ImageReport, ImageState};
use tartfleet_model::rollout::{PauseState, Revision, Rollout, RolloutCounts, Stage};
use tartfleet_model::runner::{FailureCause, Outcome, Phase, Reason, Runner};

use super::{
    Images, ONE_RUNNER,
    stages::{self, Finished},
};
use crate::state::seen::Seen;

const FAILURES_TO_HALT: u32 = 3;
/// A job is slow if it takes half as long again as usual, and by more than rounding explains.
const SLOW: f64 = 1.5;
const ROUNDING: Duration = Duration::from_secs(2);
/// A job's usual length is the median of its last few passes, among the fleet's latest jobs.
const PASSES: usize = 9;
const LATEST_JOBS: usize = 3000;

#[derive(Clone, Copy)]
enum Count {
    Start,
    Result,
}

/// How long jobs of the same name and repository take to pass on `revision`.
fn usual_length(job: &Job, revision: &Revision, seen: Seen) -> Option<Duration> {
    let alike = seen.history.jobs().rev().take(LATEST_JOBS).filter(|past| {
        past.name == job.name
            && past.repository == job.repository
            && past.ending() == Some(Conclusion::Success)
            && (past.runner.as_ref().and_then(|name| seen.runner(name)))
                .is_some_and(|runner| runner.spec.image == *revision.reference())
    });
    let mut lengths = Vec::from_iter(alike.filter_map(Job::length).take(PASSES));
    lengths.sort();
    lengths.get(lengths.len() / 2).copied()
}

/// Says where a runner failed, as in "on mac-1, ".
fn place_of(runner: &Runner) -> String {
    runner.node.as_ref().map(|node| format!("on {node}, ")).unwrap_or_default()
}

fn clear_failed_starts(rollout: &mut Rollout) {
    rollout.failures_in_a_row = 0;
    rollout.last_failure = None;
}

impl Images {
    /// The first node to hold an image settles which digest its tag means.
    pub fn pin(&mut self, reports: &[ImageReport], seen: Seen) {
        for pool in self.keys_where(|rollout| rollout.new.pinned.is_none()) {
            self.edit(&pool, seen.clock.last_reconciled(), |Rollout { new, .. }| {
                let ready = (reports.iter())
                    .find(|report| report.image == new.image && report.state == ImageState::Ready);
                new.pinned =
                    ready.and_then(|report| report.pinned.clone()).filter(ImageRef::is_pinned);
            });
        }
    }

    /// A runner's image has turned out to need a newer macOS than its node has.
    pub fn needs_newer_macos(&mut self, runner: &Runner, seen: Seen) {
        let status = runner.node.as_ref().and_then(|node| seen.nodes.status(node));
        let macos = status.and_then(|status| status.macos.clone());
        for pool in self.keys_where(|_| true) {
            self.edit(&pool, seen.clock.last_reconciled(), |rollout| {
                for revision in rollout
                    .revisions_mut()
                    .filter(|revision| *revision.reference() == runner.spec.image)
                {
                    revision.too_old = revision.too_old.take().max(macos.clone());
                }
            });
        }
    }

    pub fn count_job_start(&mut self, runner: &Runner, seen: Seen, now: Time) {
        let is_its = |revision: &Revision| *revision.reference() == runner.spec.image;
        let has_nothing_to_learn = |rollout: &Rollout| {
            rollout.is_settled() && rollout.new.proven && rollout.last_failure.is_none()
        };
        if self.get(&runner.pool).is_none_or(has_nothing_to_learn) {
            return;
        }
        self.edit(&runner.pool, seen.clock.last_reconciled(), |rollout| {
            rollout.revisions_mut().for_each(|revision| revision.proven |= is_its(revision));
            if is_its(&rollout.new) && !rollout.is_called_off() {
                clear_failed_starts(rollout);
                stages::note_first_job(rollout, now);
            }
        });
        if self.get(&runner.pool).is_some_and(|rollout| rollout.failures_in_a_row == 0) {
            self.canary(&runner.pool).failed_on.clear();
        }
        self.tally(runner, Count::Start, |tally| &mut tally.jobs_started);
    }

    pub fn count_job_result(
        &mut self,
        runner: &Runner,
        job: &Job,
        failed: bool,
        seen: Seen,
        now: Time,
    ) {
        match failed {
            true => self.tally(runner, Count::Result, |tally| &mut tally.jobs_failed),
            false => self.tally(runner, Count::Result, |tally| &mut tally.jobs_passed),
        }
        let rollout = self.get(&runner.pool).filter(|rollout| rollout.on_trial().is_some());
        let Some((rollout, started)) = rollout.zip(runner.timeline.job_started) else { return };
        let is_new = *rollout.new.reference() == runner.spec.image;
        if is_new || *rollout.base().reference() == runner.spec.image {
            let usual = (!failed).then(|| usual_length(job, rollout.base(), seen)).flatten();
            let was_slow = usual.zip(job.length()).map(|(usual, length)| {
                length >= usual + ROUNDING && length.div_duration_f64(usual) >= SLOW
            });
            self.edit(&runner.pool, seen.clock.last_reconciled(), |rollout| {
                stages::evaluate_job(rollout, Finished { started, is_new, failed, was_slow }, now)
            });
        }
    }

    /// Returns whether it was a try of the new image, which says nothing of the pool's usual one.
    pub fn count_failed_start(&mut self, runner: &Runner, outcome: &Outcome, seen: Seen) -> bool {
        let (pool, image) = (&runner.pool, &runner.spec.image);
        let may_be_its_fault = matches!(outcome.blame, None | Some(FailureCause::Image));
        if may_be_its_fault {
            self.tally(runner, Count::Start, |tally| &mut tally.failed_starts);
        }
        let is_on_trial = |rollout: &Rollout| {
            rollout.new.reference() == image && rollout.base().reference() != image
        };
        if !self.get(pool).is_some_and(is_on_trial) {
            return false;
        }
        // One sick node must not condemn an image, unless there is no other node to try.
        let is_alone = self.spread(pool, seen).nodes <= 1;
        let failed_on = &mut self.canary(pool).failed_on;
        failed_on.extend(runner.node.clone().filter(|_| may_be_its_fault && failed_on.len() < 2));
        let is_convincing =
            is_alone || failed_on.len() > 1 || outcome.blame == Some(FailureCause::Image);
        self.edit(pool, seen.clock.last_reconciled(), |rollout| {
            if rollout.is_called_off() {
                return;
            }
            rollout.last_failure = Some(format!("{}{}", place_of(runner), outcome.detail));
            rollout.failures_in_a_row += u32::from(may_be_its_fault);
            if rollout.failures_in_a_row >= FAILURES_TO_HALT && is_convincing {
                rollout.brake = Some(PauseState::Halted);
            }
        });
        // The next runner is for the job that this one failed, so it gets the old image. The one
        // after it tries the new image again.
        let share = self.get(pool).map_or(0, Rollout::share);
        self.canary(pool).credit = (ONE_RUNNER - 1).saturating_sub(share);
        true
    }

    /// The rollouts that are waiting for a smoke test.
    pub fn awaiting_smoke_test(&self) -> impl Iterator<Item = &Rollout> {
        self.values().filter(|rollout| {
            rollout.stage == Stage::Testing
                && rollout.brake.is_none()
                && !rollout.has_passed_smoke_test
        })
    }

    /// Whether a smoke test's runner is the one that its pool's rollout is waiting for.
    pub fn awaits_smoke_test_by(&self, runner: &Runner) -> bool {
        self.awaiting_smoke_test().any(|rollout| {
            rollout.pool == runner.pool && *rollout.new.reference() == runner.spec.image
        })
    }

    pub fn smoke_test_ended(&mut self, runner: &Runner, outcome: &Outcome, seen: Seen) {
        if !self.awaits_smoke_test_by(runner) {
            return;
        }
        self.edit(&runner.pool, seen.clock.last_reconciled(), |rollout| match outcome.reason {
            Reason::SmokeTestPassed => {
                rollout.has_passed_smoke_test = true;
                clear_failed_starts(rollout);
            }
            // A VM that did not get as far as the script is tried again, but not for ever.
            reason if reason.phase() == Phase::Failed => {
                rollout.failures_in_a_row += 1;
                rollout.last_failure = Some(format!("{}{outcome}", place_of(runner)));
                if reason == Reason::SmokeTestFailed
                    || rollout.failures_in_a_row >= FAILURES_TO_HALT
                {
                    rollout.brake = Some(PauseState::Halted);
                }
            }
            _ => {}
        });
    }

    /// Starts are counted only while there are two revisions to compare, so that a settled pool's
    /// jobs write nothing. A job whose start was counted still has its result counted.
    fn tally(&mut self, runner: &Runner, kind: Count, counter: fn(&mut RolloutCounts) -> &mut u32) {
        let Some(rollout) = self.get(&runner.pool) else { return };
        let is_comparing = rollout.stage != Stage::Done && !rollout.is_called_off();
        let counts = |Revision { tally, .. }: &&Revision| match kind {
            Count::Start => is_comparing,
            Count::Result => {
                tally.jobs_passed.saturating_add(tally.jobs_failed) < tally.jobs_started
            }
        };
        let revision = rollout.revision_of(&runner.spec.image).filter(counts);
        let Some(number) = revision.map(|revision| revision.number) else { return };
        self.rollouts.edit(&runner.pool, |rollout| {
            for revision in rollout.revisions_mut().filter(|revision| revision.number == number) {
                let count = counter(&mut revision.tally);
                *count = count.saturating_add(1);
            }
        });
    }
}
