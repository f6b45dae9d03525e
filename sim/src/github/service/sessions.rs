//! The service's endpoints for opening, refreshing and closing a scale set's session.

use axum::http::StatusCode;
use serde::Deserialize;
use serde_json::json;

use super::queue;
use super::wire::{exception, ok, parse};
use crate::github::reply::{Outcome, Reply};
use crate::github::world::{Grant, World};
use crate::github::{Flaw, Request, ScaleSet, ScaleSetId};

pub fn open(set: &ScaleSet, world: &mut World, request: &Request) -> Outcome {
    #[derive(Deserialize)]
    #[serde(rename_all = "camelCase")]
    struct Body {
        owner_name: String,
    }

    let Body { owner_name } = parse(request)?;
    let session = world.open_session(set.id, owner_name).ok_or_else(|| {
        let message =
            format!("The actions runner scaleset {} already has an active session.", set.name);
        exception(StatusCode::CONFLICT, "RunnerScaleSetSessionConflictException", message)
    })?;
    let url = if world.shows(Flaw::NoQueueUrl) { String::new() } else { queue::url(world, set.id) };
    Ok(describe(world, set.id, &session, &url))
}

pub fn refresh(set: ScaleSetId, world: &mut World, session: &str) -> Outcome {
    if world.lease(set, session).is_some() {
        world.keep_alive(set, session);
        let url = queue::url(world, set);
        Ok(describe(world, set, session, &url))
    } else if world
        .sets
        .get(&set)
        .is_some_and(|state| state.ended.iter().any(|ended| ended == session))
    {
        Err(expired(session))
    } else {
        Err(exception(StatusCode::NOT_FOUND, "RunnerAdminException", "The session was not found."))
    }
}

pub fn close(set: ScaleSetId, world: &mut World, session: &str) -> Outcome {
    world.lease(set, session).ok_or_else(|| expired(session))?;
    world.close_session(set);
    Ok(Reply::no_content())
}

fn expired(session: &str) -> Reply {
    let message = format!("The session identifier {session} is not valid.");
    exception(StatusCode::BAD_REQUEST, "RunnerScaleSetSessionExpiredException", message)
}

fn describe(world: &mut World, id: ScaleSetId, session: &str, queue_url: &str) -> Reply {
    let grant = Grant::Queue { set: id, session: session.to_owned() };
    let (token, _) = world.tokens.issue(grant, world.settings.queue_token_lifetime);
    let set = world.records.scale_set(id);
    ok(json!({
        "sessionId": session,
        "ownerName": set.map(|set| &set.session_owner),
        "runnerScaleSet": {"id": id, "name": set.map(|set| &set.name)},
        "messageQueueUrl": queue_url,
        "messageQueueAccessToken": token,
        "statistics": world.statistics(id),
    }))
}
