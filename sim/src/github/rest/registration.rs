//! The way from a REST credential to the scale set service.

use std::time::Duration;

use axum::http::StatusCode;
use reqwest::Url;
use serde::Deserialize;
use serde_json::json;

use super::parse;
use crate::github::reply::{Outcome, Reply};
use crate::github::service::TENANT;
use crate::github::world::{Grant, World};
use crate::github::{Request, Scope};

pub fn token(world: &mut World, scope: &Scope) -> Reply {
    let grant = Grant::Registration(scope.clone());
    let (token, expires) = world.tokens.issue(grant, Duration::from_hours(1));
    Reply::json(StatusCode::CREATED, json!({"token": token, "expires_at": expires}))
}

pub fn exchange(world: &mut World, scope: &Scope, request: &Request) -> Outcome {
    #[derive(Deserialize)]
    struct Body {
        url: String,
        runner_event: String,
    }

    let Body { url, runner_event } = parse(request)?;
    if runner_event != "register" {
        return Err(Reply::invalid("runner_event must be register"));
    }
    let url = Url::parse(&url).map_err(Reply::invalid)?;
    if Scope::from_web_path(url.path()).is_none_or(|named| named != *scope) {
        return Err(Reply::not_found());
    }
    let (token, _) =
        world.tokens.issue(Grant::Admin(scope.clone()), world.settings.admin_token_lifetime);
    let slash = if world.rng.bool() { "/" } else { "" };
    let url = format!("{}{TENANT}{slash}", world.service_url);
    let body = json!({"url": url, "token": token, "token_schema": "OAuthAccessToken"});
    Ok(Reply::marked(StatusCode::OK, body))
}
