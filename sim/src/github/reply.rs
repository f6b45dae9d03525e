//! An answer to a call, and the shapes of the REST API's errors.

use axum::body::{Body, Bytes};
use axum::http::StatusCode;
use axum::response::{AppendHeaders, IntoResponse, Response};
use serde_json::{Value, json};

const JSON: &str = "application/json; charset=utf-8";

pub struct Reply {
    pub status: StatusCode,
    headers: Vec<(&'static str, String)>,
    pub body: Bytes,
}

/// The error is an answer too. It is kept apart so that `?` can return it.
pub type Outcome = Result<Reply, Reply>;

impl Reply {
    pub fn empty(status: StatusCode) -> Self {
        Self { status, headers: Vec::new(), body: Bytes::new() }
    }

    pub fn bytes(status: StatusCode, content_type: &str, body: impl Into<Bytes>) -> Self {
        Self { body: body.into(), ..Self::empty(status) }.header("content-type", content_type)
    }

    pub fn json(status: StatusCode, body: Value) -> Self {
        Self::bytes(status, JSON, body.to_string())
    }

    pub fn ok(body: Value) -> Self {
        Self::json(StatusCode::OK, body)
    }

    /// JSON after a byte order mark, as the scale set service writes it.
    pub fn marked(status: StatusCode, body: Value) -> Self {
        Self::bytes(status, JSON, format!("\u{feff}{body}"))
    }

    pub fn no_content() -> Self {
        Self::empty(StatusCode::NO_CONTENT)
    }

    pub fn error(status: StatusCode, message: impl AsRef<str>) -> Self {
        let body = json!({
            "message": message.as_ref(),
            "documentation_url": "https://docs.github.com/rest",
            "status": status.as_str(),
        });
        Self::json(status, body)
    }

    /// An error with nothing to say but its status.
    pub fn status(status: StatusCode) -> Self {
        Self::error(status, status.canonical_reason().unwrap_or("Server Error"))
    }

    pub fn not_found() -> Self {
        Self::status(StatusCode::NOT_FOUND)
    }

    pub fn invalid(problem: impl std::fmt::Display) -> Self {
        Self::error(StatusCode::UNPROCESSABLE_ENTITY, format!("Invalid request.\n\n{problem}"))
    }

    /// Sets a header, in place of any earlier value.
    pub fn header(mut self, name: &'static str, value: impl ToString) -> Self {
        self.headers.retain(|(earlier, _)| *earlier != name);
        self.headers.push((name, value.to_string()));
        self
    }
}

impl IntoResponse for Reply {
    fn into_response(self) -> Response {
        (self.status, AppendHeaders(self.headers), Body::from(self.body)).into_response()
    }
}
