//! When the rollout of a group's new launch template moves on, and when it halts.

use std::time::Duration;

use tartfleet_model::base::Time;
use tartfleet_model::host::{AmiRollout, DisruptionReason, Group, Host, HostState};
use tartfleet_model::rollout::{PauseState, Stage};

/// The jobs that must pass on new nodes before the rest are replaced.
const CANARY_JOBS: u32 = 3;
/// In a quiet group, one passing job is enough once a new node has served for this long.
const SOAK: Duration = Duration::from_mins(30);
/// With no job at all, it is enough that a new node has been in service for this long.
const IDLE_SOAK: Duration = Duration::from_hours(24);

/// The rollout as it should now be; `None` if it stays as it is.
pub fn advance(group: &Group, hosts: &[&Host], now: Time) -> Option<AmiRollout> {
    let rollout = &group.rollout;
    let halt = |failure| {
        Some(AmiRollout {
            brake: Some(PauseState::Halted),
            failure: Some(failure),
            ..rollout.clone()
        })
    };
    if rollout.stage == Stage::Done {
        let again = AmiRollout::new(rollout.template.clone(), Stage::Canary, now);
        return hosts.iter().any(|host| host.is_outdated()).then_some(again);
    }
    // A halt for a node that failed to serve ends when that failure is forgiven.
    if rollout.is_halted() {
        let is_over = group.failed_nodes == 0 && !rollout.fails_jobs();
        return is_over.then(|| AmiRollout { brake: None, failure: None, ..rollout.clone() });
    }

    let new = hosts.iter().filter(|host| !host.is_outdated());
    let working = new.filter(|host| host.is_open() && host.unfit_since.is_none());
    let first = working.map(|host| host.since).min();
    // Once one new node works, one that does not is more likely its host's fault.
    if let Some(failure) = &group.evidence.failure
        && group.failed_nodes > u32::from(first.is_some())
        && failure.launched >= rollout.began
    {
        return halt(format!("a new node has failed to serve on {}", failure.what));
    }
    if rollout.fails_jobs() {
        let (new, old) = rollout.failures.totals();
        return halt(match rollout.failures.is_worse() {
            true => format!(
                "new nodes failed {} of {} jobs, while old ones failed {} of {}",
                new.failed, new.jobs, old.failed, old.jobs
            ),
            false => format!("{} jobs in a row failed on new nodes", rollout.failures_in_a_row),
        });
    }
    if rollout.stage == Stage::Finishing {
        let is_unfinished = |host: &&Host| {
            host.is_outdated()
                || host.departure == Some(DisruptionReason::Outdated)
                || matches!(host.state, HostState::Booting | HostState::Swapping)
        };
        let done = AmiRollout { stage: Stage::Done, brake: None, ..rollout.clone() };
        return (!hosts.iter().any(is_unfinished)).then_some(done);
    }
    let soak = match rollout.new.jobs_passed {
        0 => IDLE_SOAK,
        1..CANARY_JOBS => SOAK,
        _ => Duration::ZERO,
    };
    // A node from before the change shows that the template has only gone back to what it was.
    let is_proven = |since: Time| since < rollout.began || now.since(since) >= soak;
    let looks_sound = rollout.failures_in_a_row == 0 && rollout.failures.suspicion() <= 0.0;
    (first.is_some_and(is_proven) && looks_sound)
        .then(|| AmiRollout { stage: Stage::Finishing, ..rollout.clone() })
}
