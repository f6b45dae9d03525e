//! A REST answer, with errors in GitHub's shape.

use axum::Json;
use axum::http::StatusCode;
use axum::response::{AppendHeaders, IntoResponse, Response};
use serde_json::{Value, json};

pub struct Reply {
    pub status: StatusCode,
    headers: Vec<(&'static str, String)>,
    body: Option<Value>,
}

impl Reply {
    pub fn json(status: StatusCode, body: Value) -> Self {
        Self { status, headers: Vec::new(), body: Some(body) }
    }

    pub fn no_content() -> Self {
        Self { status: StatusCode::NO_CONTENT, headers: Vec::new(), body: None }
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

    pub fn header(mut self, name: &'static str, value: impl ToString) -> Self {
        self.headers.push((name, value.to_string()));
        self
    }
}

impl IntoResponse for Reply {
    fn into_response(self) -> Response {
        let head = (self.status, AppendHeaders(self.headers));
        match self.body {
            Some(body) => (head.0, head.1, Json(body)).into_response(),
            None => head.into_response(),
        }
    }
}
