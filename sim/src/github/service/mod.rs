//! The scale set service and its message queues, on a listener of their own. Each call is
//! recorded, authenticated and exposed to faults here, and only then reaches its endpoint.
//!
//! `route` has the paths, and `wire` the answers. The endpoints are in `sets`, `sessions`, `queue` and
//! `agents`.

mod agents;
mod queue;
mod route;
mod sessions;
mod sets;
mod wire;

use axum::Router;
use axum::body::Bytes;
use axum::extract::State;
use axum::http::StatusCode;
use axum::http::request::Parts;

use self::route::Route;
use self::wire::{bad_request, plain};
use super::call::{Call, stopping};
use super::reply::{Outcome, Reply};
use super::world::{Grant, World};
use super::{Endpoint, Scope, Shared, Surface, rest};

/// The path of the service's URL.
pub const TENANT: &str = "/Zk4tenantQ7";
const API_VERSION: &str = "6.0-preview";

pub fn routes() -> Router<Shared> {
    Router::new().fallback(handle)
}

async fn handle(State(shared): State<Shared>, head: Parts, body: Bytes) -> Reply {
    let path = head.uri.path();
    let route = Route::parse(head.method.as_str(), path);
    let endpoint = route.as_ref().map(|route| route.endpoint);
    let surface =
        if path.starts_with(rest::PREFIX) { Surface::Elsewhere } else { Surface::Service };
    let call = Call::record(shared.clone(), surface, endpoint, path, &head, &body);
    let answering = async move { call.conclude(answer(&call, route).await) };
    if endpoint == Some(Endpoint::GetMessage) {
        // A poll ends when its caller hangs up, which is how a session comes to be abandoned.
        shared.stopping.run_until_cancelled(answering).await.unwrap_or_else(stopping)
    } else {
        shared.see_through(answering).await
    }
}

async fn answer(call: &Call, route: Option<Route>) -> Outcome {
    call.check_length()?;
    let route = route.ok_or_else(|| plain(StatusCode::NOT_FOUND))?;
    let grant = authenticate(call, &route)?;
    check_form(call, &route)?;
    let act = async {
        match &grant {
            Grant::Queue { session, .. } => queue::act(call, &route, session).await,
            Grant::Admin(scope) => {
                call.shared.change(|world| administer(world, scope, &route, call))
            }
            _ => Err(unauthorised()),
        }
    };
    Call::suffer(call.strike(), act, plain).await
}

fn authenticate(call: &Call, route: &Route) -> Result<Grant, Reply> {
    let world = call.shared.world.borrow();
    let grant = call.credential("bearer").and_then(|token| world.tokens.grant(token));
    let fits = |grant: &&Grant| match grant {
        Grant::Admin(_) => !route.takes_queue_token(),
        Grant::Queue { set, session } => {
            route.takes_queue_token() && *set == route.set && world.lease(*set, session).is_some()
        }
        _ => false,
    };
    grant.filter(fits).cloned().ok_or_else(unauthorised)
}

fn check_form(call: &Call, route: &Route) -> Result<(), Reply> {
    let request = &call.request;
    let in_query = request.parameter("api-version").is_some_and(|value| value == API_VERSION);
    let in_header = request.accept.as_ref().is_some_and(|accept| accept.contains(API_VERSION));
    let is_versioned = match route.endpoint {
        Endpoint::GetMessage => in_header,
        Endpoint::DeleteMessage => true,
        _ => in_query,
    };
    if !is_versioned {
        return Err(bad_request(format!("The api-version must be {API_VERSION}.")));
    }
    let is_json =
        request.content_type.as_ref().is_some_and(|kind| kind.starts_with("application/json"));
    if !request.body.is_empty() && !is_json {
        return Err(plain(StatusCode::UNSUPPORTED_MEDIA_TYPE));
    }
    Ok(())
}

fn administer(world: &mut World, scope: &Scope, route: &Route, call: &Call) -> Outcome {
    let request = &call.request;
    let set = || sets::find(world, scope, route.set).cloned();
    match route.endpoint {
        Endpoint::FindRunnerGroup => Ok(sets::groups(world, scope, request)),
        Endpoint::ListScaleSets => Ok(sets::list(world, scope, request)),
        Endpoint::CreateScaleSet => sets::put(None, world, scope, request),
        Endpoint::GetScaleSet => Ok(wire::ok(sets::describe(world, &set()?))),
        Endpoint::UpdateScaleSet => sets::put(Some(set()?), world, scope, request),
        Endpoint::DeleteScaleSet => sets::delete(set()?.id, world),
        Endpoint::ListAcquirableJobs => Ok(sets::acquirable_jobs(world, set()?.id)),
        Endpoint::OpenSession => sessions::open(&set()?, world, request),
        Endpoint::RefreshSession => sessions::refresh(set()?.id, world, &route.item),
        Endpoint::CloseSession => sessions::close(set()?.id, world, &route.item),
        Endpoint::GenerateScaleSetJitConfig => agents::generate_jit_config(set()?, world, request),
        Endpoint::ListAgents => Ok(agents::list(world, scope, request)),
        Endpoint::GetAgent => agents::get(world, scope, &route.item),
        Endpoint::DeleteAgent => agents::delete(world, scope, &route.item),
        _ => Err(plain(StatusCode::NOT_FOUND)),
    }
}

fn unauthorised() -> Reply {
    Reply::empty(StatusCode::UNAUTHORIZED)
}
