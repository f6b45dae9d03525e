//! The REST API. Each call is recorded, authenticated, charged and exposed to faults here, and
//! only then reaches its endpoint.

mod allowance;
mod endpoints;
mod reply;

use std::future::pending;

use axum::Router;
use axum::body::Bytes;
use axum::extract::State;
use axum::http::header::{AUTHORIZATION, USER_AGENT};
use axum::http::{HeaderMap, Method, StatusCode, Uri};
use axum::routing::any;
use jiff::Timestamp;

pub use self::allowance::Allowances;
use self::endpoints::Route;
use self::reply::Reply;
use super::{Effect, Request, Shared};

const PREFIX: &str = "/api/v3";

pub fn routes() -> Router<Shared> {
    Router::new().route(&format!("{PREFIX}/{{*path}}"), any(handle))
}

async fn handle(
    State(shared): State<Shared>,
    method: Method,
    uri: Uri,
    headers: HeaderMap,
    body: Bytes,
) -> Reply {
    let path = uri.path().strip_prefix(PREFIX).unwrap_or_default();
    let route = Route::parse(method.as_str(), path);
    let request = Request {
        at: Timestamp::now(),
        endpoint: route.as_ref().map(Route::endpoint),
        method: method.to_string(),
        path: path.to_owned(),
        query: uri.query().unwrap_or_default().to_owned(),
        body: String::from_utf8_lossy(&body).into_owned(),
        status: None,
    };
    let position = shared.change(|world| {
        world.records.requests.push(request.clone());
        world.records.requests.len() - 1
    });
    // In a task of its own, since a call goes on even if its caller hangs up.
    let call = shared.clone().spawn(async move {
        let reply = answer(&shared, route, &request, &headers).await.unwrap_or_else(|error| error);
        shared.change(|world| {
            if let Some(request) = world.records.requests.get_mut(position) {
                request.status = Some(reply.status.as_u16());
            }
        });
        reply
    });
    call.await.ok().flatten().unwrap_or_else(|| Reply::status(StatusCode::SERVICE_UNAVAILABLE))
}

async fn answer(
    shared: &Shared,
    route: Option<Route>,
    request: &Request,
    headers: &HeaderMap,
) -> Result<Reply, Reply> {
    authenticate(headers, &shared.world.borrow().settings.token)?;
    let route = route.ok_or_else(Reply::not_found)?;
    let (allowance, effect) = shared.change(|world| {
        let allowance = world.allowances.charge(route.endpoint());
        let allowance = allowance.map_err(|spent| spent.refusal())?;
        Ok::<_, Reply>((allowance, world.faults.strike(route.endpoint(), &mut world.rng)))
    })?;

    let act = || shared.change(|world| route.act(world, request)).unwrap_or_else(|error| error);
    let injected =
        |code| Reply::status(StatusCode::from_u16(code).unwrap_or(StatusCode::BAD_GATEWAY));
    let reply = match effect {
        None => act(),
        Some(Effect::Slow(delay)) => {
            tokio::time::sleep(delay).await;
            act()
        }
        Some(Effect::Status(code)) => injected(code),
        Some(Effect::Hang) => pending().await,
        Some(Effect::ActThenStatus(code)) => {
            act();
            injected(code)
        }
        Some(Effect::ActThenHang) => {
            act();
            pending().await
        }
        Some(Effect::RateLimit(wait)) => return Err(allowance.spent_for(wait).refusal()),
        Some(Effect::SecondaryRateLimit(wait)) => allowance::secondary_refusal(wait),
    };
    Ok(allowance.stamp(reply))
}

fn authenticate(headers: &HeaderMap, token: &str) -> Result<(), Reply> {
    if headers.get(USER_AGENT).is_none_or(|agent| agent.is_empty()) {
        let message = "Request forbidden by administrative rules. \
                       Please make sure your request has a User-Agent header";
        return Err(Reply::error(StatusCode::FORBIDDEN, message));
    }
    let is_scheme = |word: &str| ["bearer", "token"].contains(&word.to_lowercase().as_str());
    match headers.get(AUTHORIZATION).and_then(|value| value.to_str().ok()?.split_once(' ')) {
        Some((scheme, given)) if is_scheme(scheme) && given == token => Ok(()),
        Some(_) => Err(Reply::error(StatusCode::UNAUTHORIZED, "Bad credentials")),
        None => Err(Reply::error(StatusCode::UNAUTHORIZED, "Requires authentication")),
    }
}
