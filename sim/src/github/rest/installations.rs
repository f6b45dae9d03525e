//! The endpoints that take an App's JWT.

use axum::http::StatusCode;
use serde_json::{Value, json};

use crate::github::reply::{Outcome, Reply};
use crate::github::world::{Grant, World};
use crate::github::{Access, Scope};

pub fn find(world: &World, scope: &Scope) -> Outcome {
    let app = world.settings.app.as_ref().ok_or_else(Reply::not_found)?;
    let installation = app.installations().find(|(_, owner)| scope.is_under(owner));
    let (id, owner) = installation.ok_or_else(Reply::not_found)?;
    Ok(Reply::ok(json!({
        "id": id,
        "app_id": app.id,
        "client_id": app.client_id(),
        "account": {"login": owner, "type": "Organization"},
        "repository_selection": "all",
        "permissions": permissions(world),
        "suspended_at": null,
    })))
}

pub fn token(world: &mut World, installation: u64) -> Outcome {
    let app = world.settings.app.as_ref().ok_or_else(Reply::not_found)?;
    let (_, owner) =
        app.installations().find(|(id, _)| *id == installation).ok_or_else(Reply::not_found)?;
    let lifetime = world.settings.installation_token_lifetime;
    let (token, expires) = world.tokens.issue(Grant::Installation(owner.clone()), lifetime);
    let body = json!({"token": token, "expires_at": expires, "permissions": permissions(world)});
    Ok(Reply::json(StatusCode::CREATED, body))
}

fn permissions(world: &World) -> Value {
    let (runners, actions) = (world.faults.runners_permission, world.faults.actions_permission);
    let all = [
        ("metadata", "read", Access::Granted),
        ("actions", "read", actions),
        ("administration", "write", runners),
        ("organization_self_hosted_runners", "write", runners),
    ];
    let granted = all.into_iter().filter(|(.., access)| *access == Access::Granted);
    granted.map(|(name, level, _)| (name, level)).collect()
}
