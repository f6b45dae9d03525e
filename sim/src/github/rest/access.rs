//! Who is calling the REST API, and what they may reach.

use axum::http::StatusCode;
use jiff::Timestamp;

use super::route::Route;
use crate::github::call::Call;
use crate::github::reply::Reply;
use crate::github::world::{Grant, World};
use crate::github::{Access, App, Endpoint, Flow, PERSON, Scope};

pub enum Caller {
    /// Has an allowance.
    Account(Account),
    /// Holds a JWT of the App's.
    App,
    /// Holds a registration token for this scope.
    Registrant(Scope),
    /// Has no credentials.
    Anyone,
}

#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub enum Account {
    Person,
    /// The App, as installed on this owner.
    Installation(String),
}

/// Each endpoint takes one kind of credential.
pub fn authenticate(world: &World, call: &Call) -> Result<Caller, Reply> {
    let refusal = |message| Reply::error(StatusCode::UNAUTHORIZED, message);
    if call.header("user-agent").is_none_or(str::is_empty) {
        let message = "Request forbidden by administrative rules. \
                       Please make sure your request has a User-Agent header";
        return Err(Reply::error(StatusCode::FORBIDDEN, message));
    }
    if !call.request.has_credentials {
        return match (call.request.endpoint, world.settings.flow) {
            // A GitHub Enterprise Server in private mode shows its accounts to no stranger.
            (Some(Endpoint::ConvertManifest), _)
            | (Some(Endpoint::GetAccount), Flow::GitHubCom) => Ok(Caller::Anyone),
            _ => Err(refusal("Requires authentication")),
        };
    }
    let grant = |token: Option<&str>| world.tokens.grant(token?).cloned();
    let caller = match call.request.endpoint {
        Some(Endpoint::GetApp | Endpoint::GetInstallation | Endpoint::InstallationToken) => {
            let app =
                world.settings.app.as_ref().ok_or_else(|| refusal("Integration not found"))?;
            app.verify(call.credential("bearer").unwrap_or_default()).map_err(refusal)?;
            Some(Caller::App)
        }
        Some(Endpoint::ExchangeToken) => match grant(call.credential("remoteauth")) {
            Some(Grant::Registration(scope)) => Some(Caller::Registrant(scope)),
            _ => None,
        },
        _ => {
            let token = call.credential("bearer").or(call.credential("token"));
            let is_personal = token == Some(&world.settings.token)
                && world.settings.token_expires.is_none_or(|at| Timestamp::now() < at);
            match grant(token) {
                Some(Grant::Installation(owner)) => Some(Account::Installation(owner)),
                _ => is_personal.then_some(Account::Person),
            }
            .map(Caller::Account)
        }
    };
    caller.ok_or_else(|| refusal("Bad credentials"))
}

/// What the owner in the path refuses, whatever the caller's permissions.
pub fn check_owner(world: &World, caller: &Caller, route: &Route) -> Result<(), Reply> {
    let Some(scope) = &route.scope else { return Ok(()) };
    if matches!(scope, Scope::Organisation(_)) && scope.is_under(PERSON) {
        return Err(Reply::not_found());
    }
    if world.faults.outside_ip_allow_list && !matches!(caller, Caller::Anyone) {
        let message = format!("`{}` has an IP allow list enabled, which lacks you", scope.name());
        return Err(Reply::error(StatusCode::FORBIDDEN, message));
    }
    Ok(())
}

pub fn authorise(world: &World, account: &Account, route: &Route) -> Result<(), Reply> {
    use Endpoint::*;

    let reach = match (account, &route.scope) {
        (Account::Installation(_), Some(Scope::Enterprise(_))) => Access::Forbidden,
        (Account::Installation(owner), Some(scope)) if !scope.is_under(owner) => Access::Hidden,
        (Account::Person, _) if route.endpoint == ListInstallationRepositories => Access::Forbidden,
        (Account::Installation(_), _)
            if world.settings.app.as_ref().is_some_and(|app| !permits(app, route)) =>
        {
            Access::Forbidden
        }
        _ => Access::Granted,
    };
    let repository = route.scope.as_ref().and_then(|scope| world.repository(scope.name()));
    let is_public = repository.is_some_and(|repository| repository.is_public);
    let permission = match route.endpoint {
        GetJob | ListRuns | GetRun | ListRunJobs => world.faults.actions_permission,
        RerunJob | RerunFailedJobs if world.faults.actions_are_read_only => Access::Forbidden,
        RerunJob | RerunFailedJobs => world.faults.actions_permission,
        CompareCommits if !world.faults.may_read_contents && !is_public => Access::Forbidden,
        GetRepository | ListTags | CompareCommits => Access::Granted,
        ListRepositories | ListInstallationRepositories | GetRateLimit | GetAccount => {
            Access::Granted
        }
        _ => world.faults.runners_permission,
    };
    let holder = match account {
        Account::Person => "personal access token",
        Account::Installation(_) => "integration",
    };
    match if reach == Access::Granted { permission } else { reach } {
        Access::Granted => Ok(()),
        Access::Forbidden => {
            Err(Reply::error(StatusCode::FORBIDDEN, format!("Resource not accessible by {holder}")))
        }
        Access::Hidden => Err(Reply::not_found()),
    }
}

/// Whether an App was given the permission that an endpoint needs.
fn permits(app: &App, route: &Route) -> bool {
    use Endpoint::*;

    let may_write = |name| app.permissions.get(name).is_some_and(|level| level == "write");
    match (route.endpoint, &route.scope) {
        (GetJob | ListRuns | GetRun | ListRunJobs, _) => app.permissions.contains_key("actions"),
        (RerunJob | RerunFailedJobs, _) => may_write("actions"),
        (ListRepositories | GetRepository | ListTags | CompareCommits, _) | (_, None) => true,
        (_, Some(Scope::Repository(_))) => may_write("administration"),
        (_, Some(_)) => may_write("organization_self_hosted_runners"),
    }
}
