//! What starts and jobs say of a pool's revisions.

use std::time::Duration;

use tartfleet_model::{Blame, Brake, Job, Outcome, Revision, Rollout, Runner, Stage, Tally, Time};

use super::stages::{self, Finished};
use crate::Cluster;

pub const FAILURES_TO_HALT: u32 = 3;
/// A job is slow if it takes half as long again as usual, and more than GitHub's rounding explains.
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

fn length(job: &Job) -> Option<Duration> {
    Some(job.completed_at?.since(job.started_at?))
}

impl Cluster {
    pub(crate) fn count_job_start(&mut self, runner: &Runner, now: Time) {
        self.count_start_on_host(runner, now);
        let is_its = |revision: &Revision| *revision.reference() == runner.spec.image;
        let has_nothing_to_learn =
            |it: &Rollout| it.is_settled() && it.new.proven && it.last_failure.is_none();
        if self.rollouts.get(&runner.pool).is_none_or(has_nothing_to_learn) {
            return;
        }
        self.edit_rollout(&runner.pool, |rollout| {
            rollout.revisions_mut().filter(|it| is_its(it)).for_each(|it| it.proven = true);
            if is_its(&rollout.new) && !rollout.is_called_off() {
                (rollout.failures_in_a_row, rollout.last_failure) = (0, None);
                stages::note_first_job(rollout, now);
            }
        });
        if self.rollouts.get(&runner.pool).is_some_and(|rollout| rollout.failures_in_a_row == 0) {
            self.memory(&runner.pool).trial_failed_on.clear();
        }
        self.tally(runner, Count::Start, |tally| &mut tally.jobs_started);
    }

    pub(crate) fn count_job_result(&mut self, runner: &Runner, job: &Job, now: Time) {
        let failed = match job.conclusion.as_deref() {
            Some("success") => false,
            Some("failure" | "timed_out") => true,
            _ => return,
        };
        match failed {
            true => self.tally(runner, Count::Result, |tally| &mut tally.jobs_failed),
            false => self.tally(runner, Count::Result, |tally| &mut tally.jobs_passed),
        }
        self.count_job_on_host(runner, !failed, now);
        let rollout = self.rollouts.get(&runner.pool).filter(|it| it.on_trial().is_some());
        let Some((rollout, started)) = rollout.zip(runner.timeline.job_started) else { return };
        let is_new = *rollout.new.reference() == runner.spec.image;
        if is_new || *rollout.base().reference() == runner.spec.image {
            let usual = (!failed).then(|| self.usual_length(job, rollout.base())).flatten();
            let is_slow = |(usual, its): (Duration, Duration)| {
                its >= usual + ROUNDING && its.div_duration_f64(usual) >= SLOW
            };
            let job =
                Finished { started, is_new, failed, was_slow: usual.zip(length(job)).map(is_slow) };
            self.edit_rollout(&runner.pool, |rollout| stages::judge(rollout, job, now));
        }
    }

    /// How long jobs of the same name and repository take to pass on `revision`.
    fn usual_length(&self, job: &Job, revision: &Revision) -> Option<Duration> {
        let alike = self.history.jobs().rev().take(LATEST_JOBS).filter(|it| {
            (&it.name, &it.repository) == (&job.name, &job.repository)
                && it.conclusion.as_deref() == Some("success")
                && (it.runner.as_ref().and_then(|name| self.runner(name)))
                    .is_some_and(|it| it.spec.image == *revision.reference())
        });
        let mut lengths = Vec::from_iter(alike.filter_map(length).take(PASSES));
        lengths.sort();
        lengths.get(lengths.len() / 2).copied()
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
                if rollout.is_called_off() {
                    return;
                }
                rollout.last_failure = Some(format!("{node}{}", outcome.detail));
                rollout.failures_in_a_row += u32::from(its_fault);
                if rollout.failures_in_a_row >= FAILURES_TO_HALT && convincing {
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
        let Some(rollout) = self.rollouts.get(&runner.pool) else { return };
        let is_comparing = rollout.stage != Stage::Done && !rollout.is_called_off();
        let counts = |Revision { tally, .. }: &&Revision| match kind {
            Count::Start => is_comparing,
            Count::Result => {
                tally.jobs_passed.saturating_add(tally.jobs_failed) < tally.jobs_started
            }
        };
        let revision = rollout.revision_of(&runner.spec.image).filter(counts);
        let Some(number) = revision.map(|it| it.number) else { return };
        self.edit_rollout(&runner.pool, |rollout| {
            for revision in rollout.revisions_mut().filter(|it| it.number == number) {
                let count = counter(&mut revision.tally);
                *count = count.saturating_add(1);
            }
        });
    }
}
