//! The service's endpoints for runners, which it calls agents. They are those that REST lists.

use axum::http::StatusCode;
use serde::Deserialize;
use serde_json::{Value, json};

use super::wire::{bad_request, collection, exception, job_still_running, ok, parse};
use crate::github::reply::{Outcome, Reply};
use crate::github::world::World;
use crate::github::{Registration, Request, RunnerId, ScaleSet, Scope};

pub fn generate_jit_config(set: ScaleSet, world: &mut World, request: &Request) -> Outcome {
    #[derive(Deserialize)]
    struct Body {
        name: String,
    }

    let Body { name } = parse(request)?;
    if !Registration::NAME_LENGTHS.contains(&name.chars().count()) {
        return Err(bad_request("The name must have 1 to 64 characters."));
    }
    let config = world.register(set.scope, set.group, Some(set.id), &name, set.labels);
    let config = config.ok_or_else(|| {
        let message = format!("A runner with the name {name} already exists.");
        exception(StatusCode::CONFLICT, "AgentExistsException", message)
    })?;
    let runner = world
        .records
        .registration(config.runner_id)
        .map(|registration| describe(world, registration));
    Ok(ok(json!({"runner": runner, "encodedJITConfig": config.encoded})))
}

pub fn list(world: &World, scope: &Scope, request: &Request) -> Reply {
    let in_scope =
        world.records.registrations.iter().filter(|registration| registration.scope == *scope);
    let named = in_scope.filter(|runner| request.selects("agentName", &runner.name));
    collection(named.map(|runner| describe(world, runner)))
}

pub fn get(world: &World, scope: &Scope, id: &str) -> Outcome {
    Ok(ok(describe(world, find(world, scope, id)?)))
}

pub fn delete(world: &mut World, scope: &Scope, id: &str) -> Outcome {
    let runner = find(world, scope, id)?;
    if world.looks_busy(runner) {
        return Err(job_still_running(format!("Runner {}", runner.name)));
    }
    world.unregister(runner.id);
    Ok(Reply::no_content())
}

fn find<'a>(world: &'a World, scope: &Scope, id: &str) -> Result<&'a Registration, Reply> {
    let runner = id.parse().ok().and_then(|id| world.records.registration(RunnerId(id)));
    runner.filter(|runner| runner.scope == *scope).ok_or_else(|| {
        let message = format!("No agent found with identifier {id}.");
        exception(StatusCode::NOT_FOUND, "AgentNotFoundException", message)
    })
}

fn describe(world: &World, runner: &Registration) -> Value {
    json!({
        "id": runner.id,
        "name": runner.name,
        "runnerScaleSetId": runner.scale_set,
        // The service is not known to keep to one type here.
        "status": if runner.online { json!("online") } else { json!(0) },
        "busy": world.looks_busy(runner),
        "ephemeral": true,
        "enabled": true,
    })
}
