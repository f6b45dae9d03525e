//! The calls that take the queue token: polling, acknowledging and acquiring.

use std::future::pending;

use axum::http::StatusCode;
use serde_json::json;
use tokio::time::timeout;

use super::route::Route;
use super::unauthorised;
use super::wire::{bad_request, collection, ok, parse};
use crate::github::call::Call;
use crate::github::reply::{Outcome, Reply};
use crate::github::world::World;
use crate::github::{Endpoint, Flaw, JobId, ScaleSetId, Shared};

pub fn url(world: &World, set: ScaleSetId) -> String {
    format!("{}/queues/{set}/messages?shard=east%2F2", world.service_url)
}

pub async fn act(call: &Call, route: &Route, session: &str) -> Outcome {
    let set = route.set;
    if route.endpoint == Endpoint::AcquireJobs {
        return acquire(call, set);
    }
    if call.request.parameter("shard").is_none_or(|shard| shard != "east/2") {
        return Err(bad_request("The queue's URL has lost its query."));
    }
    if route.endpoint == Endpoint::GetMessage {
        return poll(call, set, session).await;
    }
    let message = route.item.parse().map_err(bad_request)?;
    call.shared.change(|world| {
        world.keep_alive(set, session);
        world.acknowledge(set, message);
    });
    Ok(Reply::no_content())
}

fn acquire(call: &Call, set: ScaleSetId) -> Outcome {
    let mut requests: Vec<u64> = parse(&call.request)?;
    call.shared.change(|world| {
        requests.retain(|&request| world.acquire(set, JobId::from_request_id(request)));
        world.fill(set);
    });
    Ok(collection(requests.into_iter().map(|request| json!(request))))
}

async fn poll(call: &Call, set: ScaleSetId, session: &str) -> Outcome {
    let shared = &call.shared;
    let capacity = call.header("x-scalesetmaxcapacity").map(str::parse);
    let capacity = capacity.transpose().map_err(bad_request)?;
    let seen = call.request.parameter("lastMessageId").map_or(Ok(0), |id| id.parse());
    let seen = seen.map_err(bad_request)?;

    let _open = OpenPoll::begin(shared, set, session);
    if let Some(capacity) = capacity {
        shared.change(|world| world.advertise(set, capacity));
    }
    if shared.change(|world| world.shows(Flaw::EmptyAnswer)) {
        return Ok(Reply::empty(StatusCode::OK));
    }

    let token = call.credential("bearer").unwrap_or_default();
    let is_cut_off =
        |world: &World| world.lease(set, session).is_none() || world.tokens.is_revoked(token);
    let is_over = |world: &World| {
        world.faults.feed.hangs || is_cut_off(world) || world.has_message(set, seen)
    };
    let patience = shared.world.borrow().settings.long_poll;
    let _ = timeout(patience, shared.world.subscribe().wait_for(is_over)).await;
    if shared.world.borrow().faults.feed.hangs {
        return pending().await;
    }
    shared.change(|world| {
        if is_cut_off(world) {
            return Err(unauthorised());
        }
        Ok(world.deliver(set, seen).map_or_else(|| Reply::empty(StatusCode::ACCEPTED), ok))
    })
}

/// Keeps a session from expiring until the poll is answered or its caller hangs up.
struct OpenPoll<'a> {
    shared: &'a Shared,
    set: ScaleSetId,
    session: &'a str,
}

impl<'a> OpenPoll<'a> {
    fn begin(shared: &'a Shared, set: ScaleSetId, session: &'a str) -> Self {
        shared.change(|world| world.begin_poll(set, session));
        Self { shared, set, session }
    }
}

impl Drop for OpenPoll<'_> {
    fn drop(&mut self) {
        self.shared.change(|world| world.end_poll(self.set, self.session));
    }
}
