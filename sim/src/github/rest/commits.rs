//! A repository's tags, and where its commits are. Each run has a commit of its own.

use axum::http::StatusCode;
use serde_json::json;

use super::listing::page;
use crate::github::reply::{Outcome, Reply};
use crate::github::world::World;
use crate::github::{Head, Job, Request, Scope};

pub fn tags(world: &World, scope: &Scope, request: &Request) -> Outcome {
    let repository = world.repository(scope.name()).ok_or_else(Reply::not_found)?;
    let all = Vec::from_iter(repository.tags.iter().rev());
    Ok(page(world, request, None, &all, |name| json!({"name": name})))
}

/// `range` is `BASE...HEAD`, where the base is a branch or a tag and the head is a run's commit.
pub fn compare(world: &World, scope: &Scope, range: &str) -> Outcome {
    let repository = world.repository(scope.name()).ok_or_else(Reply::not_found)?;
    let range = decode(range);
    let (base, commit) = range.split_once("...").ok_or_else(Reply::not_found)?;
    let branch = base.strip_prefix("refs/heads/").or(base.strip_prefix("heads/"));
    // As in Git, a tag wins a bare name.
    let (kind, name) = match branch {
        None if repository.tags.contains(base) => (Head::Tag, base),
        _ => (Head::Branch, branch.unwrap_or(base)),
    };
    let jobs = repository.runs.values().filter_map(|run| world.records.job(*run.jobs.first()?));
    let is_on_base = |job: &&Job| job.spec.head == kind && job.spec.branch == name;
    let tip = jobs.clone().rfind(is_on_base);
    let head = jobs.clone().find(|job| job.commit() == commit).ok_or_else(Reply::not_found)?;
    let status = match tip {
        None if name != repository.default_branch => return Err(Reply::not_found()),
        _ if head.spec.head == Head::OrphanTag => {
            let message = format!("No common ancestor between {base} and {commit}.");
            return Err(Reply::error(StatusCode::NOT_FOUND, message));
        }
        Some(tip) if tip.id == head.id => "identical",
        _ if is_on_base(&head) => "behind",
        _ => "diverged",
    };
    Ok(Reply::ok(json!({"status": status, "commits": []})))
}

fn decode(path: &str) -> String {
    // In a path, unlike a form, these three stand for themselves.
    let form = path.replace('+', "%2B").replace('&', "%26").replace('=', "%3D");
    form_urlencoded::parse(form.as_bytes()).map(|(text, _)| text).collect()
}
