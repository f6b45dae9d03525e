//! The web pages on which a person creates an App from a manifest, and installs it.
//!
//! [`PERSON`] is always signed in, owns every organisation, and confirms a new App at once.

use std::collections::BTreeMap;

use axum::extract::{Path, Query, State};
use axum::http::StatusCode;
use axum::response::{Html, Redirect};
use axum::routing::{get, post};
use axum::{Form, Router};
use reqwest::Url;
use serde::Deserialize;

use super::{App, AppKey, PERSON, Shared};

const MAX_NAME_CHARS: usize = 34;

type Answer<T> = Result<T, (StatusCode, String)>;

#[derive(Deserialize)]
struct Submitted {
    manifest: String,
    /// What the person typed in place of the manifest's name.
    name: Option<String>,
}

#[derive(Deserialize)]
struct Passed {
    state: Option<String>,
}

#[derive(Deserialize)]
struct Manifest {
    name: Option<String>,
    url: String,
    redirect_url: String,
    hook_attributes: Option<HookAttributes>,
    #[serde(default)]
    default_permissions: BTreeMap<String, String>,
}

#[derive(Deserialize)]
struct HookAttributes {
    url: String,
}

pub fn routes() -> Router<Shared> {
    Router::new()
        .route("/settings/apps/new", post(create))
        .route("/organizations/{name}/settings/apps/new", post(create))
        .route("/github-apps/{slug}/installations/new", get(offer).post(install))
}

async fn create(
    State(shared): State<Shared>,
    organisation: Option<Path<String>>,
    Query(passed): Query<Passed>,
    Form(form): Form<Submitted>,
) -> Answer<Redirect> {
    let registered_by = match organisation {
        Some(Path(name)) if name.eq_ignore_ascii_case(PERSON) => return Err(not_found()),
        Some(Path(name)) => name,
        None => PERSON.to_owned(),
    };
    let manifest: Manifest = serde_json::from_str(&form.manifest).map_err(invalid)?;
    for url in manifest.hook_attributes.iter().map(|hook| &hook.url).chain([&manifest.url]) {
        Url::parse(url).map_err(invalid)?;
    }
    let mut back = Url::parse(&manifest.redirect_url).map_err(invalid)?;
    let name = form.name.or(manifest.name).unwrap_or_default();
    if !(1..=MAX_NAME_CHARS).contains(&name.chars().count()) {
        return Err(invalid(format!("the name must have 1 to {MAX_NAME_CHARS} characters")));
    }

    let key = AppKey::generate().map_err(invalid)?;
    let code = hex::encode(fastrand::u128(..).to_be_bytes());
    shared.change(|world| {
        let (id, permissions) = (world.rng.u64(100_000..1_000_000), manifest.default_permissions);
        let app = App { id, key, name, registered_by, permissions, owners: Vec::new() };
        world.unconverted_apps.insert(code.clone(), app);
    });
    back.query_pairs_mut()
        .append_pair("code", &code)
        .extend_pairs(passed.state.map(|state| ("state", state)));
    Ok(Redirect::to(back.as_str()))
}

async fn offer(
    State(shared): State<Shared>,
    Path(slug): Path<String>,
) -> Answer<Html<&'static str>> {
    let exists = shared.world.borrow().settings.app.as_ref().is_some_and(|app| app.slug() == slug);
    let page =
        "<!doctype html><title>Install</title><form method=post><button>Install</button></form>";
    exists.then_some(Html(page)).ok_or_else(not_found)
}

/// A private App can be installed only on the account that it belongs to.
async fn install(State(shared): State<Shared>, Path(slug): Path<String>) -> Answer<&'static str> {
    shared.change(|world| {
        let app = world.settings.app.as_mut().filter(|app| app.slug() == slug);
        let app = app.ok_or_else(not_found)?;
        if app.installation_id(&app.registered_by).is_none() {
            app.owners.push(app.registered_by.clone());
        }
        Ok("The App is installed.\n")
    })
}

fn not_found() -> (StatusCode, String) {
    (StatusCode::NOT_FOUND, "Not Found\n".to_owned())
}

fn invalid(why: impl std::fmt::Display) -> (StatusCode, String) {
    (StatusCode::UNPROCESSABLE_ENTITY, format!("The manifest is not valid: {why}\n"))
}
