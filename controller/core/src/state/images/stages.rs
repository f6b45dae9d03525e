//! When a rollout moves on, and when its results stop it.

use std::time::Duration;

use tartfleet_model::base::Time;
use tartfleet_model::fleet::{RolloutPolicy, Strategy};
use tartfleet_model::rollout::{PauseState, Rollout, Stage};

/// The jobs that must have passed on the new revision to leave the canary, and then the half.
pub const CANARY_JOBS: u32 = 3;
const HALF_JOBS: u32 = 10;
/// The log-odds that the new revision is worse must also have fallen to these: 1 to 55, and 1 to
/// 90.
const CANARY_SUSPICION: f64 = -4.0;
const HALF_SUSPICION: f64 = -4.5;
/// A quiet pool leaves the canary stage after this, to get its results sooner. The half stage has
/// no such limit, and ends only by results.
const SOAK: Duration = Duration::from_hours(1);

/// How many of the nodes that could run a pool's new revision have its image.
#[derive(Clone, Copy, Debug, Default)]
pub struct Spread {
    pub nodes: u32,
    pub fetched: u32,
}

/// The result of one job of a pool whose rollout is under way.
#[derive(Clone, Copy)]
pub struct Finished {
    pub started: Time,
    pub is_new: bool,
    pub failed: bool,
    /// `None` for a job that failed, and for one whose usual length is not known.
    pub was_slow: Option<bool>,
}

/// Takes a rollout through every stage that is over.
pub fn advance(rollout: &mut Rollout, policy: &RolloutPolicy, spread: Spread, now: Time) {
    if spread.nodes == 0 && rollout.new.too_old.is_some() {
        rollout.brake = Some(PauseState::Halted);
        rollout.last_failure.get_or_insert("it needs a newer macOS than any node has".into());
        return;
    }
    while let Some(stage) = next_stage(rollout, policy, spread, now) {
        rollout.stage = stage;
        rollout.stage_began = now;
        for comparison in [&mut rollout.failures, &mut rollout.slow_jobs] {
            if !comparison.is_empty() {
                comparison.begin_period(now);
            }
        }
    }
}

pub fn awaits_promotion(rollout: &Rollout, policy: &RolloutPolicy) -> bool {
    matches!(rollout.stage, Stage::Staged | Stage::Canary | Stage::Half)
        && !(policy.auto_promote || is_vouched_for(rollout) || rollout.is_called_off())
}

fn is_vouched_for(rollout: &Rollout) -> bool {
    rollout.is_promoted || rollout.new.is_trusted
}

fn next_stage(
    rollout: &Rollout,
    policy: &RolloutPolicy,
    spread: Spread,
    now: Time,
) -> Option<Stage> {
    use Stage::*;
    let Rollout { new, stage, .. } = rollout;
    let is_everywhere = spread.fetched == spread.nodes.max(1);
    let is_tested = policy.smoke_test.is_none() || rollout.has_passed_smoke_test || new.is_trusted;
    let is_slow = rollout.slow_jobs.suspicion() > 0.0 && !rollout.accepts_slowdown;
    let has_earned = |passes, suspicion| {
        new.tally.jobs_passed >= passes && rollout.failures.suspicion() <= suspicion && !is_slow
    };
    // If the old image has never started a job, there is no reason to leave it gradually.
    let needs_no_trial = is_vouched_for(rollout) || !rollout.base().proven;
    match (stage, policy.strategy) {
        (Done, _) => None,
        _ if rollout.base().reference() == new.reference() => Some(Done),
        (Fetching, _) => (spread.fetched > 0).then_some(Testing),
        (Testing, _) if !is_tested => None,
        (Testing | Canary | Half, Strategy::BlueGreen) => Some(Staged),
        (Testing | Staged, Strategy::Canary) => Some(Canary),
        _ if awaits_promotion(rollout, policy) => None,
        (Staged, _) => {
            (is_everywhere || (rollout.is_promoted && spread.fetched > 0)).then_some(Done)
        }
        (Canary | Half, _) if needs_no_trial => Some(Finishing),
        (Canary, _) => {
            let has_soaked =
                now.since(rollout.stage_began) >= SOAK && rollout.failures_in_a_row == 0;
            (has_earned(CANARY_JOBS, CANARY_SUSPICION) || (has_soaked && has_earned(1, 0.0)))
                .then_some(Half)
        }
        (Half, _) => has_earned(HALF_JOBS, HALF_SUSPICION).then_some(Finishing),
        (Finishing, _) => is_everywhere.then_some(Done),
    }
}

/// The comparison begins with the new revision's first job.
pub fn note_first_job(rollout: &mut Rollout, now: Time) {
    if rollout.on_trial().is_some() && rollout.failures.is_empty() {
        rollout.failures.begin_period(now);
        rollout.slow_jobs.begin_period(now);
    }
}

/// Halts the rollout of a revision that fails more jobs than the old one, and pauses a slower one.
pub fn evaluate_job(rollout: &mut Rollout, job: Finished, now: Time) {
    if rollout.on_trial().is_none() || is_vouched_for(rollout) {
        return;
    }
    rollout.failures.add(job.started, job.is_new, job.failed, now);
    if let Some(was_slow) = job.was_slow {
        rollout.slow_jobs.add(job.started, job.is_new, was_slow, now);
    }
    if rollout.failures.is_worse() {
        let (new, old) = rollout.failures.totals();
        rollout.brake = Some(PauseState::Halted);
        rollout.slowdown = None;
        rollout.last_failure = Some(format!(
            "it failed {} of {} jobs, while the old revision failed {} of {}",
            new.failed, new.jobs, old.failed, old.jobs
        ));
    } else if !rollout.accepts_slowdown && rollout.brake.is_none() && rollout.slow_jobs.is_worse() {
        let (new, old) = rollout.slow_jobs.totals();
        rollout.brake = Some(PauseState::Paused);
        rollout.slowdown = Some(format!(
            "{} of its {} jobs took at least half as long again as usual, against {} of {} on the \
             old revision",
            new.failed, new.jobs, old.failed, old.jobs
        ));
    }
}

#[cfg(test)]
mod tests;
