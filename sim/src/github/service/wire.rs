//! The shapes of the service's answers and errors.

use std::fmt::Display;

use axum::http::StatusCode;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use crate::github::Request;
use crate::github::reply::Reply;

pub fn ok(body: Value) -> Reply {
    Reply::marked(StatusCode::OK, body)
}

pub fn collection(items: impl IntoIterator<Item = Value>) -> Reply {
    let items = Vec::from_iter(items);
    ok(json!({"count": items.len(), "value": items}))
}

pub fn exception(status: StatusCode, name: &str, message: impl Display) -> Reply {
    const ASSEMBLY: &str = "GitHub.Actions.Runtime.WebApi";
    let body = json!({
        "$id": "1",
        "innerException": null,
        "typeName": format!("{ASSEMBLY}.{name}, {ASSEMBLY}"),
        "message": message.to_string(),
        "errorCode": 0,
    });
    Reply::marked(status, body)
}

pub fn bad_request(message: impl Display) -> Reply {
    exception(StatusCode::BAD_REQUEST, "InvalidArgumentException", message)
}

pub fn job_still_running(holder: impl Display) -> Reply {
    let message = format!("{holder} is still running a job.");
    exception(StatusCode::BAD_REQUEST, "JobStillRunningException", message)
}

/// An error that is not JSON, as a gateway would send.
pub fn plain(status: StatusCode) -> Reply {
    Reply::bytes(status, "text/plain", status.canonical_reason().unwrap_or_default())
}

pub fn parse<T: DeserializeOwned>(request: &Request) -> Result<T, Reply> {
    serde_json::from_str(&request.body).map_err(bad_request)
}
