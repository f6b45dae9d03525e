//! The endpoints that start a new attempt of a run.

use axum::http::StatusCode;
use serde_json::json;

use super::runs::{find, latest_attempt};
use crate::github::reply::{Outcome, Reply};
use crate::github::world::World;
use crate::github::{Conclusion, Job, JobId, JobSpec, JobState, Scope};

pub fn job(world: &mut World, scope: &Scope, id: JobId) -> Outcome {
    let job = world.records.job(id).filter(|job| scope.admits(&job.spec.repository));
    let run = job.ok_or_else(Reply::not_found)?.run_id();
    let busy = "The workflow run containing this job is already running";
    rerun(world, scope, run, busy, |job| job.id == id)
}

pub fn failed_jobs(world: &mut World, scope: &Scope, run: u64) -> Outcome {
    let busy = "This workflow is already running";
    rerun(world, scope, run, busy, |job| job.conclusion != Some(Conclusion::Success))
}

fn rerun(
    world: &mut World,
    scope: &Scope,
    id: u64,
    busy: &str,
    is_wanted: impl Fn(&Job) -> bool,
) -> Outcome {
    let run = find(world, scope, id)?;
    if run.state != JobState::Completed {
        return Err(Reply::error(StatusCode::FORBIDDEN, busy));
    }
    let attempt = latest_attempt(world, run);
    let jobs = run.jobs.iter().filter_map(|job| world.records.job(*job));
    let again = jobs.filter(|job| job.spec.attempt == attempt && is_wanted(job)).map(|job| {
        JobSpec { in_run_of: Some(job.id), attempt: attempt.saturating_add(1), ..job.spec.clone() }
    });
    let again = Vec::from_iter(again);
    if again.is_empty() {
        let message = "Only jobs from the current attempt can be re-run";
        return Err(Reply::error(StatusCode::FORBIDDEN, message));
    }
    for spec in again {
        world.queue(spec);
    }
    Ok(Reply::json(StatusCode::CREATED, json!({})))
}
