//! The REST API. Each call is recorded, authenticated, charged and exposed to faults here, and
//! only then reaches its endpoint.
//!
//! `route`, `access`, `allowance` and `listing` do what all calls share. The endpoints are in
//! `accounts`, `apps`, `commits`, `groups`, `registration`, `reruns`, `runners` and `runs`.

mod access;
mod accounts;
mod allowance;
mod apps;
mod commits;
mod groups;
mod listing;
mod registration;
mod reruns;
mod route;
mod runners;
mod runs;

use std::hash::{DefaultHasher, Hasher};

use axum::Router;
use axum::body::Bytes;
use axum::extract::State;
use axum::http::StatusCode;
use axum::http::request::Parts;
use axum::routing::any;
use serde::de::DeserializeOwned;
use serde_json::Value;

use self::access::{Account, Caller};
pub use self::allowance::Allowances;
use self::route::Route;
use super::call::Call;
use super::reply::{Outcome, Reply};
use super::world::World;
use super::{
    Effect, Endpoint, GroupId, JobId, Request, RunnerId, Scope, Shared, Surface, downloads,
};

pub const PREFIX: &str = "/api/v3";

pub fn routes() -> Router<Shared> {
    Router::new().route(&format!("{PREFIX}/{{*path}}"), any(handle))
}

async fn handle(State(shared): State<Shared>, head: Parts, body: Bytes) -> Reply {
    let path = head.uri.path().strip_prefix(PREFIX).unwrap_or_default();
    let route = Route::parse(head.method.as_str(), path);
    let endpoint = route.as_ref().map(|route| route.endpoint);
    let call = Call::record(shared.clone(), Surface::Rest, endpoint, path, &head, &body);
    shared.see_through(async move { call.conclude(answer(&call, route).await) }).await
}

async fn answer(call: &Call, route: Option<Route>) -> Outcome {
    let shared = &call.shared;
    call.check_length()?;
    let caller = access::authenticate(&shared.world.borrow(), call)?;
    let route = route.ok_or_else(Reply::not_found)?;
    let Caller::Account(account) = &caller else {
        return perform(call, &caller, &route, call.strike()).await;
    };

    let endpoint = route.endpoint;
    let charged = shared.change(|world| world.allowances.charge(account, endpoint));
    let mut allowance = charged.map_err(|spent| spent.refusal())?;
    if endpoint != Endpoint::GetRateLimit {
        call.amend(|request| request.counted = true);
    }
    let reply = match call.strike() {
        Some(Effect::RateLimit(wait)) => return Err(allowance.spent_for(wait).refusal()),
        effect => perform(call, &caller, &route, effect).await.unwrap_or_else(|error| error),
    };
    if reply.status == StatusCode::NOT_MODIFIED {
        allowance = shared.change(|world| world.allowances.refund(account, endpoint));
        call.amend(|request| request.counted = false);
    }
    let expires = shared.world.borrow().settings.token_expires;
    let reply = match expires.filter(|_| *account == Account::Person) {
        Some(at) => reply
            .header("github-authentication-token-expiration", at.strftime("%Y-%m-%d %H:%M:%S UTC")),
        None => reply,
    };
    Ok(allowance.stamp(reply))
}

async fn perform(call: &Call, caller: &Caller, route: &Route, effect: Option<Effect>) -> Outcome {
    if let Some(Effect::SecondaryRateLimit(wait)) = effect {
        return Err(allowance::secondary_refusal(wait));
    }
    let (shared, request) = (&call.shared, &call.request);
    let acting = async { shared.change(|world| act(world, caller, route, request)) };
    let reply = Call::suffer(effect, acting, Reply::status).await?;
    Ok(if effect == Some(Effect::ForeignLink) {
        let elsewhere = &shared.world.borrow().service_url;
        reply.header(
            "link",
            listing::link(elsewhere, request, "next", request.page().saturating_add(1)),
        )
    } else if request.method == "GET" {
        unless_unchanged(call, reply)
    } else {
        reply
    })
}

fn act(world: &mut World, caller: &Caller, route: &Route, request: &Request) -> Outcome {
    use Endpoint::*;

    access::check_owner(world, caller, route)?;
    if let Caller::Account(account) = caller {
        access::authorise(world, account, route)?;
    }
    redirect_if_renamed(world, route, request)?;
    let id = route.id;
    match (route.endpoint, &route.scope, caller) {
        (GenerateJitConfig, Some(scope), _) => runners::generate_jit_config(world, scope, request),
        (ListRunners, Some(scope), _) => Ok(runners::list(world, scope, request)),
        (GetRunner, Some(scope), _) => runners::get(world, scope, RunnerId(id)),
        (DeleteRunner, Some(scope), _) => runners::delete(world, scope, RunnerId(id)),
        (ListRunnerGroups, Some(scope), _) => Ok(groups::list(world, scope, request)),
        (ListGroupRepositories, Some(scope), _) => {
            groups::repositories(world, scope, GroupId(id), request)
        }
        (ListDownloads, ..) => downloads::list(world),
        (RegistrationToken, Some(scope), _) => Ok(registration::token(world, scope)),
        (ExchangeToken, _, Caller::Registrant(scope)) => {
            registration::exchange(world, scope, request)
        }
        (GetAccount, ..) => Ok(Reply::ok(accounts::describe(&route.name))),
        (ConvertManifest, ..) => apps::convert(world, &route.name),
        (GetApp, ..) => apps::get(world),
        (GetInstallation, Some(scope), _) => apps::installation(world, scope),
        (InstallationToken, ..) => apps::token(world, id),
        (ListRepositories, Some(scope), _) => Ok(runs::repositories(world, scope, None, request)),
        (ListInstallationRepositories, _, Caller::Account(Account::Installation(owner))) => {
            let owner = Scope::Organisation(owner.clone());
            Ok(runs::repositories(world, &owner, Some("repositories"), request))
        }
        (GetRepository, Some(scope), _) => runs::get_repository(world, scope),
        (ListTags, Some(scope), _) => commits::tags(world, scope, request),
        (CompareCommits, Some(scope), _) => commits::compare(world, scope, &route.name),
        (ListRuns, Some(scope), _) => Ok(runs::list(world, scope, request)),
        (GetRun, Some(scope), _) => runs::get(world, scope, id),
        (ListRunJobs, Some(scope), _) => runs::jobs(world, scope, id, request),
        (GetJob, Some(scope), _) => runs::job(world, scope, JobId(id)),
        (RerunJob, Some(scope), _) => reruns::job(world, scope, JobId(id)),
        (RerunFailedJobs, Some(scope), _) => reruns::failed_jobs(world, scope, id),
        (GetRateLimit, _, Caller::Account(account)) => Ok(world.allowances.report(account)),
        _ => Err(Reply::not_found()),
    }
}

fn redirect_if_renamed(world: &World, route: &Route, request: &Request) -> Result<(), Reply> {
    let Some(Scope::Repository(old)) = &route.scope else { return Ok(()) };
    let Some(renamed) = world.renamed_from(old) else { return Ok(()) };
    let path =
        request.path.replacen(&format!("/repos/{old}"), &format!("/repos/{}", renamed.name), 1);
    let status = match request.method.as_str() {
        "GET" => StatusCode::MOVED_PERMANENTLY,
        _ => StatusCode::TEMPORARY_REDIRECT,
    };
    Err(Reply::status(status)
        .header("location", format!("{}{PREFIX}{path}?{}", world.url, request.query)))
}

/// Tags a reply, or replaces it with a 304 if the caller has it already.
fn unless_unchanged(call: &Call, reply: Reply) -> Reply {
    let mut hasher = DefaultHasher::new();
    hasher.write(&reply.body);
    let tag = format!("\"{:016x}\"", hasher.finish());
    let mut known = call.header("if-none-match").unwrap_or_default().split(',');
    let is_known = known.any(|known| known.trim().trim_start_matches("W/") == tag);
    let reply = if is_known { Reply::empty(StatusCode::NOT_MODIFIED) } else { reply };
    reply.header("etag", format!("W/{tag}"))
}

fn parse<T: DeserializeOwned>(request: &Request) -> Result<T, Reply> {
    let json: Value = serde_json::from_str(&request.body)
        .map_err(|_| Reply::error(StatusCode::BAD_REQUEST, "Problems parsing JSON"))?;
    T::deserialize(json).map_err(Reply::invalid)
}
