//! The endpoints for an App: its creation from a manifest, and those that take its JWT.

use axum::http::StatusCode;
use serde_json::{Value, json};

use super::accounts;
use crate::github::reply::{Outcome, Reply};
use crate::github::world::{Grant, World};
use crate::github::{Access, App, Scope};

/// The code works once, so this is the only time that the key is given out.
pub fn convert(world: &mut World, code: &str) -> Outcome {
    let app = world.unconverted_apps.remove(code).ok_or_else(Reply::not_found)?;
    let mut body = describe(world, &app);
    if let Some(fields) = body.as_object_mut() {
        fields.insert("pem".into(), json!(app.key.pkcs1_pem));
        fields.insert("client_secret".into(), json!("stand-in-client-secret"));
        fields.insert("webhook_secret".into(), Value::Null);
    }
    world.settings.app = Some(app);
    Ok(Reply::json(StatusCode::CREATED, body))
}

pub fn get(world: &World) -> Outcome {
    Ok(Reply::ok(describe(world, world.settings.app.as_ref().ok_or_else(Reply::not_found)?)))
}

fn describe(world: &World, app: &App) -> Value {
    json!({
        "id": app.id,
        "client_id": app.client_id(),
        "name": app.name,
        "slug": app.slug(),
        "owner": accounts::describe(&app.registered_by),
        "html_url": format!("{}/github-apps/{}", world.url, app.slug()),
        "permissions": app.permissions,
    })
}

pub fn installation(world: &World, scope: &Scope) -> Outcome {
    let app = world.settings.app.as_ref().ok_or_else(Reply::not_found)?;
    let installation = app.installations().find(|(_, owner)| scope.is_under(owner));
    let (id, owner) = installation.ok_or_else(Reply::not_found)?;
    Ok(Reply::ok(json!({
        "id": id,
        "app_id": app.id,
        "client_id": app.client_id(),
        "account": accounts::describe(owner),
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
    let access = |name: &str| match name {
        "metadata" => Access::Granted,
        "actions" => world.faults.actions_permission,
        _ => world.faults.runners_permission,
    };
    let asked = world.settings.app.iter().flat_map(|app| &app.permissions);
    let granted = asked.filter(|(name, _)| access(name) == Access::Granted);
    granted.map(|(name, level)| (name.as_str(), level.as_str())).collect()
}
