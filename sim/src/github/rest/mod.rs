//! The REST API. Each call is recorded, authenticated, charged and exposed to faults here, and
//! only then reaches its endpoint.

mod allowance;
mod endpoints;
mod registration;

use axum::Router;
use axum::body::Bytes;
use axum::extract::State;
use axum::http::StatusCode;
use axum::http::request::Parts;
use axum::routing::any;
use serde::de::DeserializeOwned;
use serde_json::Value;

pub use self::allowance::Allowances;
use self::endpoints::Route;
use super::call::Call;
use super::reply::{Outcome, Reply};
use super::{Effect, Endpoint, Request, Shared, Surface};

const PREFIX: &str = "/api/v3";

pub fn routes() -> Router<Shared> {
    Router::new().route(&format!("{PREFIX}/{{*path}}"), any(handle))
}

async fn handle(State(shared): State<Shared>, head: Parts, body: Bytes) -> Reply {
    let path = head.uri.path().strip_prefix(PREFIX).unwrap_or_default();
    let route = Route::parse(head.method.as_str(), path);
    let exchanges = head.method == "POST" && path == "/actions/runner-registration";
    let endpoint =
        route.as_ref().map(Route::endpoint).or(exchanges.then_some(Endpoint::ExchangeToken));
    let call = Call::record(shared.clone(), Surface::Rest, endpoint, path, &head, &body);
    shared.see_through(async move { call.conclude(answer(&call, route).await) }).await
}

async fn answer(call: &Call, route: Option<Route>) -> Outcome {
    let shared = &call.shared;
    if call.header("user-agent").is_none_or(str::is_empty) {
        let message = "Request forbidden by administrative rules. \
                       Please make sure your request has a User-Agent header";
        return Err(Reply::error(StatusCode::FORBIDDEN, message));
    }
    if call.request.endpoint == Some(Endpoint::ExchangeToken) {
        let act = async { shared.change(|world| registration::exchange(world, call)) };
        return Call::suffer(call.strike(), act, Reply::status).await;
    }
    authenticate(call)?;
    let route = route.ok_or_else(Reply::not_found)?;
    let allowance = shared.change(|world| world.allowances.charge(route.endpoint()));
    let allowance = allowance.map_err(|spent| spent.refusal())?;
    call.amend(|request| request.counted = true);

    let act = async { shared.change(|world| route.act(world, &call.request)) };
    let outcome = match call.strike() {
        Some(Effect::RateLimit(wait)) => return Err(allowance.spent_for(wait).refusal()),
        Some(Effect::SecondaryRateLimit(wait)) => Err(allowance::secondary_refusal(wait)),
        effect => Call::suffer(effect, act, Reply::status).await,
    };
    Ok(allowance.stamp(outcome.unwrap_or_else(|error| error)))
}

fn authenticate(call: &Call) -> Result<(), Reply> {
    match call.credential("bearer").or(call.credential("token")) {
        Some(given) if given == call.shared.world.borrow().settings.token => Ok(()),
        Some(_) => Err(Reply::error(StatusCode::UNAUTHORIZED, "Bad credentials")),
        None => Err(Reply::error(StatusCode::UNAUTHORIZED, "Requires authentication")),
    }
}

fn parse<T: DeserializeOwned>(request: &Request) -> Result<T, Reply> {
    let json: Value = serde_json::from_str(&request.body)
        .map_err(|_| Reply::error(StatusCode::BAD_REQUEST, "Problems parsing JSON"))?;
    T::deserialize(json).map_err(Reply::invalid)
}
