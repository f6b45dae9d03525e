//! Releases of the runner: their listing in the REST API, and the files, which another origin serves.

use std::collections::BTreeMap;
use std::collections::btree_map::Entry;
use std::time::Duration;

use aws_lc_rs::digest::{SHA256, digest};
use axum::Router;
use axum::body::Bytes;
use axum::extract::{Path, State};
use axum::http::StatusCode;
use axum::http::request::Parts;
use axum::routing::get;
use serde_json::json;

use super::call::Call;
use super::reply::{Outcome, Reply};
use super::world::{Grant, World};
use super::{Effect, Endpoint, Shared, Surface};
use crate::runner::archive::{foreign_archive, runner_archive};

/// The one that works comes neither first for its system nor first for its processor.
const PLATFORMS: [(&str, &str); 5] =
    [("osx", "x64"), ("linux", "x64"), ("linux", "arm64"), ("osx", "arm64"), ("linux", "arm")];

/// Every file that has been listed, by name. An older release stays available.
pub type Published = BTreeMap<String, Bytes>;

pub fn routes() -> Router<Shared> {
    Router::new().route("/releases/{file}", get(handle))
}

pub fn list(world: &mut World) -> Outcome {
    let version = world.settings.runner_version.clone();
    let token = world
        .settings
        .downloads_need_token
        .then(|| world.tokens.issue(Grant::Download, Duration::from_hours(1)).0);
    let mut listing = Vec::new();
    for (os, architecture) in PLATFORMS {
        let platform = format!("{os}-{architecture}");
        let filename = format!("actions-runner-{platform}-{version}.tar.gz");
        let file = match world.published.entry(filename.clone()) {
            Entry::Occupied(entry) => entry.into_mut(),
            Entry::Vacant(entry) => {
                let works = platform == "osx-arm64";
                let file = if works {
                    runner_archive(&version)
                } else {
                    foreign_archive(&version, &platform)
                };
                entry.insert(
                    file.map_err(|_| Reply::status(StatusCode::INTERNAL_SERVER_ERROR))?.into(),
                )
            }
        };
        let mut download = BTreeMap::from([
            ("os", os.to_owned()),
            ("architecture", architecture.to_owned()),
            ("download_url", format!("{}/releases/{filename}", world.service_url)),
            ("sha256_checksum", hex::encode(digest(&SHA256, file))),
            ("filename", filename),
        ]);
        download.extend(token.clone().map(|token| ("temp_download_token", token)));
        listing.push(download);
    }
    Ok(Reply::ok(json!(listing)))
}

async fn handle(State(shared): State<Shared>, Path(name): Path<String>, head: Parts) -> Reply {
    let (endpoint, path) = (Some(Endpoint::DownloadRunner), head.uri.path());
    let call = Call::record(shared.clone(), Surface::Download, endpoint, path, &head, &[]);
    shared.see_through(async move { call.conclude(answer(&call, &name).await) }).await
}

async fn answer(call: &Call, name: &str) -> Outcome {
    let mut file = find(call, name)?.to_vec();
    let effect = call.strike();
    let middle = file.len() / 2;
    if let (Some(Effect::Corrupt), Some(byte)) = (effect, file.get_mut(middle)) {
        *byte = !*byte;
    }
    let act = async { Ok(Reply::bytes(StatusCode::OK, "application/octet-stream", file)) };
    Call::suffer(effect, act, Reply::empty).await
}

fn find(call: &Call, name: &str) -> Result<Bytes, Reply> {
    let world = call.shared.world.borrow();
    let grant = call.credential("bearer").and_then(|token| world.tokens.grant(token));
    if world.settings.downloads_need_token && !matches!(grant, Some(Grant::Download)) {
        return Err(Reply::empty(StatusCode::UNAUTHORIZED));
    }
    world.published.get(name).cloned().ok_or_else(|| Reply::empty(StatusCode::NOT_FOUND))
}
