//! What each REST endpoint does.

use std::collections::BTreeMap;

use axum::http::StatusCode;
use serde::Deserialize;
use serde_json::{Value, json};

use super::{PREFIX, parse, registration};
use crate::github::reply::Reply;
use crate::github::world::World;
use crate::github::{Endpoint, GroupId, JobId, Registration, Request, RunnerId, Scope};

/// An endpoint, with the parameters from its path.
pub enum Route {
    GenerateJitConfig(Scope),
    ListRunners(Scope),
    GetRunner(Scope, RunnerId),
    DeleteRunner(Scope, RunnerId),
    GetJob(Scope, JobId),
    RegistrationToken(Scope),
    ListDownloads,
}

impl Route {
    pub fn parse(method: &str, path: &str) -> Option<Self> {
        let segments: Vec<_> = path.split('/').skip(1).collect();
        let (scope, rest) = match segments.as_slice() {
            ["repos", owner, name, rest @ ..] => {
                (Scope::Repository(format!("{owner}/{name}")), rest)
            }
            ["orgs", name, rest @ ..] => (Scope::Organisation((*name).to_owned()), rest),
            ["enterprises", name, rest @ ..] => (Scope::Enterprise((*name).to_owned()), rest),
            _ => return None,
        };
        Some(match (method, rest.strip_prefix(&["actions"])?) {
            ("POST", ["runners", "generate-jitconfig"]) => Self::GenerateJitConfig(scope),
            ("POST", ["runners", "registration-token"]) => Self::RegistrationToken(scope),
            ("GET", ["runners", "downloads"]) => Self::ListDownloads,
            ("GET", ["runners"]) => Self::ListRunners(scope),
            ("GET", ["runners", id]) => Self::GetRunner(scope, RunnerId(id.parse().ok()?)),
            ("DELETE", ["runners", id]) => Self::DeleteRunner(scope, RunnerId(id.parse().ok()?)),
            ("GET", ["jobs", id]) if matches!(scope, Scope::Repository(_)) => {
                Self::GetJob(scope, JobId(id.parse().ok()?))
            }
            _ => return None,
        })
    }

    pub fn endpoint(&self) -> Endpoint {
        match self {
            Self::GenerateJitConfig(_) => Endpoint::GenerateJitConfig,
            Self::ListRunners(_) => Endpoint::ListRunners,
            Self::GetRunner(..) => Endpoint::GetRunner,
            Self::DeleteRunner(..) => Endpoint::DeleteRunner,
            Self::RegistrationToken(_) => Endpoint::RegistrationToken,
            Self::ListDownloads => Endpoint::ListDownloads,
            Self::GetJob(..) => Endpoint::GetJob,
        }
    }

    pub fn act(&self, world: &mut World, request: &Request) -> Result<Reply, Reply> {
        match self {
            Self::GenerateJitConfig(scope) => generate_jit_config(world, scope, request),
            Self::RegistrationToken(scope) => Ok(registration::token(world, scope)),
            Self::ListDownloads => crate::github::downloads::list(world),
            Self::ListRunners(scope) => Ok(list_runners(world, scope, request)),
            Self::GetRunner(scope, id) => {
                Ok(Reply::json(StatusCode::OK, describe(world, find(world, scope, *id)?)))
            }
            Self::DeleteRunner(scope, id) => delete_runner(world, scope, *id),
            Self::GetJob(scope, id) => {
                let job = world.records.job(*id).filter(|job| scope.admits(&job.spec.repository));
                Ok(Reply::json(
                    StatusCode::OK,
                    job.ok_or_else(Reply::not_found)?.to_wire(&world.url),
                ))
            }
        }
    }
}

fn generate_jit_config(
    world: &mut World,
    scope: &Scope,
    request: &Request,
) -> Result<Reply, Reply> {
    #[derive(Deserialize)]
    struct Body {
        name: String,
        runner_group_id: GroupId,
        labels: Vec<String>,
    }

    let Body { name, runner_group_id, labels } = parse(request)?;
    if !(1..=100).contains(&labels.len()) {
        return Err(Reply::invalid("labels must have 1 to 100 items"));
    }
    if !Registration::NAME_LENGTHS.contains(&name.chars().count()) {
        return Err(Reply::invalid("name must have 1 to 64 characters"));
    }
    world.group(scope, runner_group_id).ok_or_else(Reply::not_found)?;
    let config =
        world.register(scope.clone(), runner_group_id, None, &name, labels).ok_or_else(|| {
            let message = format!("Already exists - A runner with the name {name} already exists.");
            Reply::error(StatusCode::CONFLICT, message)
        })?;
    let runner = describe(world, find(world, scope, config.runner_id)?);
    let body = json!({"runner": runner, "encoded_jit_config": config.encoded});
    Ok(Reply::json(StatusCode::CREATED, body))
}

fn list_runners(world: &World, scope: &Scope, request: &Request) -> Reply {
    let query: BTreeMap<_, _> = form_urlencoded::parse(request.query.as_bytes()).collect();
    let number = |key: &str| query.get(key)?.parse().ok().filter(|&number: &usize| number > 0);
    let (page, per_page) = (number("page").unwrap_or(1), number("per_page").unwrap_or(30).min(100));
    let is_wanted = |runner: &&Registration| {
        runner.scope == *scope && query.get("name").is_none_or(|name| runner.name == *name)
    };
    let all: Vec<_> = world.records.registrations.iter().filter(is_wanted).collect();
    let shown = all.chunks(per_page).nth(page - 1).unwrap_or_default();
    let runners: Vec<_> = shown.iter().map(|runner| describe(world, runner)).collect();
    let reply = Reply::json(StatusCode::OK, json!({"total_count": all.len(), "runners": runners}));

    let link = |(relation, page): (&str, usize)| {
        let mut to = form_urlencoded::Serializer::new(String::new());
        to.extend_pairs(query.iter().filter(|(key, _)| *key != "page"));
        let query = to.append_pair("page", &page.to_string()).finish();
        format!("<{}{PREFIX}{}?{query}>; rel=\"{relation}\"", world.url, request.path)
    };
    let last = all.len().div_ceil(per_page);
    let back = (page > 1).then(|| [("prev", page - 1), ("first", 1)]);
    let on = (page < last).then(|| [("next", page + 1), ("last", last)]);
    let links: Vec<_> = back.into_iter().chain(on).flatten().map(link).collect();
    if links.is_empty() { reply } else { reply.header("link", links.join(", ")) }
}

fn delete_runner(world: &mut World, scope: &Scope, id: RunnerId) -> Result<Reply, Reply> {
    let runner = find(world, scope, id)?;
    if world.looks_busy(runner) {
        let message = format!(
            "Bad request - Runner {} is currently running a job and cannot be deleted.",
            runner.name
        );
        return Err(Reply::error(StatusCode::UNPROCESSABLE_ENTITY, message));
    }
    world.unregister(id);
    Ok(Reply::no_content())
}

fn find<'a>(world: &'a World, scope: &Scope, id: RunnerId) -> Result<&'a Registration, Reply> {
    world.records.registration(id).filter(|it| it.scope == *scope).ok_or_else(Reply::not_found)
}

fn describe(world: &World, runner: &Registration) -> Value {
    let label = |name| json!({"id": 0, "name": name, "type": "read-only"});
    json!({
        "id": runner.id,
        "name": runner.name,
        "os": if runner.online { "macOS" } else { "unknown" },
        "status": if runner.online { "online" } else { "offline" },
        "busy": world.looks_busy(runner),
        "ephemeral": true,
        "runner_group_id": runner.group,
        "labels": runner.labels.iter().map(label).collect::<Vec<_>>(),
    })
}
