//! The endpoints that lead from an owner to its jobs: repositories, runs and jobs.

use jiff::Timestamp;
use serde_json::{Value, json};

use super::listing::page;
use crate::github::reply::{Outcome, Reply};
use crate::github::webhook::describe_repository;
use crate::github::world::{Repository, Run, World};
use crate::github::{Head, JobId, Request, Scope};

const MOST_FILTERED_RUNS: usize = 1000;
/// Added to a repository's id, this gives its fork's.
const FORK_OFFSET: u64 = 1_000_000_000;

/// `key` is as for [`page`].
pub fn repositories(world: &World, owner: &Scope, key: Option<&str>, request: &Request) -> Reply {
    let only_public = request.parameter("type").is_some_and(|value| value == "public");
    let owned = world.repositories.values().filter(|repository| owner.admits(&repository.name));
    let all: Vec<_> = owned.filter(|repository| repository.is_public || !only_public).collect();
    page(world, request, key, &all, |repository| {
        let pushed =
            repository.runs.values().next_back().map_or(repository.added, |run| run.created);
        let mut json = describe_repository(repository, &world.url);
        if let Some(fields) = json.as_object_mut() {
            fields.insert("pushed_at".to_owned(), time(pushed));
        }
        json
    })
}

pub fn get_repository(world: &World, scope: &Scope) -> Outcome {
    let repository = repository(world, scope).ok_or_else(Reply::not_found)?;
    Ok(Reply::ok(describe_repository(repository, &world.url)))
}

/// Newest first.
pub fn list(world: &World, scope: &Scope, request: &Request) -> Reply {
    let wanted = request.parameter("status").map(|status| json!(status));
    let has_status = |run: &Run| {
        wanted
            .as_ref()
            .is_none_or(|wanted| *wanted == json!(run.state) || *wanted == json!(run.conclusion))
    };
    // Both ends are included. A range that cannot be read matches nothing.
    let created = request.parameter("created").map(|range| {
        let second = |text: &str| text.parse().ok().map(Timestamp::as_second);
        range.split_once("..").and_then(|(first, last)| Some(second(first)?..=second(last)?))
    });
    let is_in_range = |run: &Run| {
        created
            .as_ref()
            .is_none_or(|range| range.iter().any(|range| range.contains(&run.created.as_second())))
    };
    let runs =
        repository(world, scope).into_iter().flat_map(|repository| repository.runs.iter().rev());
    let most = if wanted.is_some() || created.is_some() { MOST_FILTERED_RUNS } else { usize::MAX };
    let all: Vec<_> =
        runs.filter(|(_, run)| has_status(run) && is_in_range(run)).take(most).collect();
    page(world, request, Some("workflow_runs"), &all, |(id, run)| describe(world, scope, **id, run))
}

pub fn get(world: &World, scope: &Scope, id: u64) -> Outcome {
    Ok(Reply::ok(describe(world, scope, id, find(world, scope, id)?)))
}

pub fn jobs(world: &World, scope: &Scope, id: u64, request: &Request) -> Outcome {
    let jobs = find(world, scope, id)?.jobs.iter().filter_map(|job| world.records.job(*job));
    let latest = jobs.clone().map(|job| job.spec.attempt).max();
    let all = request.parameter("filter").is_some_and(|value| value == "all");
    let jobs = jobs.filter(|job| all || Some(job.spec.attempt) == latest);
    Ok(page(world, request, Some("jobs"), &Vec::from_iter(jobs), |job| job.to_wire(&world.url)))
}

pub fn job(world: &World, scope: &Scope, id: JobId) -> Outcome {
    let job = world.records.job(id).filter(|job| scope.admits(&job.spec.repository));
    Ok(Reply::ok(job.ok_or_else(Reply::not_found)?.to_wire(&world.url)))
}

fn repository<'a>(world: &'a World, scope: &Scope) -> Option<&'a Repository> {
    world.repository(scope.name())
}

pub fn latest_attempt(world: &World, run: &Run) -> u32 {
    let jobs = run.jobs.iter().filter_map(|job| world.records.job(*job));
    jobs.map(|job| job.spec.attempt).max().unwrap_or(1)
}

pub fn find<'a>(world: &'a World, scope: &Scope, id: u64) -> Result<&'a Run, Reply> {
    repository(world, scope)
        .and_then(|repository| repository.runs.get(&id))
        .ok_or_else(Reply::not_found)
}

fn describe(world: &World, scope: &Scope, id: u64, run: &Run) -> Value {
    let path = format!("{}/actions/runs/{id}", scope.name());
    let first = run.jobs.first().and_then(|&job| world.records.job(job));
    // Within a run, GitHub leaves out a repository's default branch.
    let brief = |id: u64, name: &str| json!({"id": id, "full_name": name});
    let own = repository(world, scope);
    let head = first.filter(|job| job.spec.head != Head::DeletedFork);
    let head_repository = own.zip(head).map(|(own, job)| match job.spec.head {
        Head::Fork => brief(own.id + FORK_OFFSET, "stranger/fork"),
        _ => brief(own.id, &own.name),
    });
    json!({
        "id": id,
        "name": "CI",
        "event": first.map(|job| &job.spec.event),
        "head_branch": head.map(|job| &job.spec.branch),
        "head_sha": first.map(|job| job.commit()),
        "head_repository": head_repository,
        "run_attempt": latest_attempt(world, run),
        "status": run.state,
        "conclusion": run.conclusion,
        "created_at": time(run.created),
        "updated_at": time(run.updated),
        "url": format!("{}/api/v3/repos/{path}", world.url),
        "jobs_url": format!("{}/api/v3/repos/{path}/jobs", world.url),
        "html_url": format!("{}/{path}", world.url),
        "repository": own.map(|own| brief(own.id, &own.name)),
    })
}

/// In whole seconds, so two changes can leave the same time.
fn time(at: Timestamp) -> Value {
    json!(format!("{at:.0}"))
}
