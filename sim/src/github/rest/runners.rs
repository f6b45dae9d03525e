//! The endpoints for runners.

use axum::http::StatusCode;
use serde::Deserialize;
use serde_json::{Value, json};

use super::listing::page;
use super::parse;
use crate::github::reply::{Outcome, Reply};
use crate::github::world::World;
use crate::github::{GroupId, Registration, Request, RunnerId, Scope};

pub fn generate_jit_config(world: &mut World, scope: &Scope, request: &Request) -> Outcome {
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

pub fn list(world: &World, scope: &Scope, request: &Request) -> Reply {
    let name = request.parameter("name");
    let is_wanted = |runner: &&Registration| {
        runner.scope == *scope && name.as_ref().is_none_or(|name| runner.name == *name)
    };
    let all: Vec<_> = world.records.registrations.iter().filter(is_wanted).collect();
    page(world, request, Some("runners"), &all, |runner| describe(world, runner))
}

pub fn get(world: &World, scope: &Scope, id: RunnerId) -> Outcome {
    Ok(Reply::ok(describe(world, find(world, scope, id)?)))
}

pub fn delete(world: &mut World, scope: &Scope, id: RunnerId) -> Outcome {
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
    world
        .records
        .registration(id)
        .filter(|registration| registration.scope == *scope)
        .ok_or_else(Reply::not_found)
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
