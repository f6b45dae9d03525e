//! The control API under `/_sim/`: what the library's handle does, for a shell.

use axum::body::Bytes;
use axum::extract::{Path, State};
use axum::http::StatusCode;
use axum::routing::{get, post};
use axum::{Json, Router};
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use super::world::World;
use super::{Faults, JobId, Records, Shared};

type Answer<T> = Result<T, (StatusCode, String)>;

pub fn routes() -> Router<Shared> {
    Router::new()
        .route("/_sim/jobs", post(queue))
        .route("/_sim/jobs/{id}/{verb}", post(steer))
        .route("/_sim/faults", get(faults).put(set_faults))
        .route("/_sim/records", get(records))
}

async fn queue(State(shared): State<Shared>, body: Bytes) -> Answer<(StatusCode, Json<Value>)> {
    let spec = parse(&body)?;
    let id = shared.change(|world| world.queue(spec));
    Ok((StatusCode::CREATED, Json(json!({ "id": id }))))
}

async fn steer(
    State(shared): State<Shared>,
    Path((id, verb)): Path<(JobId, String)>,
) -> Answer<StatusCode> {
    let act = match verb.as_str() {
        "approve" => World::approve,
        "release" => World::release,
        "cancel" => World::cancel,
        _ => return Err((StatusCode::NOT_FOUND, "use approve, release or cancel\n".to_owned())),
    };
    match shared.change(|world| act(world, id)) {
        Ok(()) => Ok(StatusCode::NO_CONTENT),
        Err(error) => Err((StatusCode::CONFLICT, format!("{error}\n"))),
    }
}

async fn faults(State(shared): State<Shared>) -> Json<Faults> {
    Json(shared.world.borrow().faults.clone())
}

async fn set_faults(State(shared): State<Shared>, body: Bytes) -> Answer<StatusCode> {
    let faults = parse(&body)?;
    shared.change(|world| world.faults = faults);
    Ok(StatusCode::NO_CONTENT)
}

async fn records(State(shared): State<Shared>) -> Json<Records> {
    Json(shared.world.borrow().records.clone())
}

/// Ignores the content type, so that a plain `curl -d` works.
fn parse<T: DeserializeOwned>(body: &[u8]) -> Answer<T> {
    serde_json::from_slice(body).map_err(|error| (StatusCode::BAD_REQUEST, format!("{error}\n")))
}
