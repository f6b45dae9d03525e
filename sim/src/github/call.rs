//! One HTTP call to any of the stand-in's servers: its record, and what a fault does to it.

use std::future::pending;
use std::time::Duration;

use axum::http::request::Parts;
use axum::http::{HeaderMap, StatusCode};
use jiff::Timestamp;

use super::reply::{Outcome, Reply};
use super::{Effect, Endpoint, Request, Shared, Surface};

pub struct Call {
    pub shared: Shared,
    pub request: Request,
    headers: HeaderMap,
    /// Its position in the records.
    position: usize,
}

impl Call {
    pub fn record(
        shared: Shared,
        surface: Surface,
        endpoint: Option<Endpoint>,
        path: &str,
        head: &Parts,
        body: &[u8],
    ) -> Self {
        let header = |name: &str| Some(head.headers.get(name)?.to_str().ok()?.to_owned());
        let request = Request {
            at: Timestamp::now(),
            surface,
            endpoint,
            method: head.method.to_string(),
            path: path.to_owned(),
            query: head.uri.query().unwrap_or_default().to_owned(),
            accept: header("accept"),
            content_type: header("content-type"),
            api_version: header("x-github-api-version"),
            has_credentials: head.headers.contains_key("authorization"),
            body: String::from_utf8_lossy(body).into_owned(),
            counted: false,
            status: None,
        };
        let position = shared.change(|world| {
            world.records.requests.push(request.clone());
            world.records.requests.len() - 1
        });
        Self { shared, request, headers: head.headers.clone(), position }
    }

    pub fn amend(&self, amend: impl FnOnce(&mut Request)) {
        self.shared.change(|world| world.records.requests.get_mut(self.position).map(amend));
    }

    /// Notes the answer's status.
    pub fn conclude(&self, outcome: Outcome) -> Reply {
        let reply = outcome.unwrap_or_else(|error| error);
        self.amend(|request| request.status = Some(reply.status.as_u16()));
        reply
    }

    pub fn header(&self, name: &str) -> Option<&str> {
        self.headers.get(name)?.to_str().ok()
    }

    /// What follows `scheme` in the `Authorization` header.
    pub fn credential(&self, scheme: &str) -> Option<&str> {
        let (given, credential) = self.header("authorization")?.split_once(' ')?;
        given.eq_ignore_ascii_case(scheme).then_some(credential)
    }

    /// Applies [`Faults::needs_content_length`](super::Faults::needs_content_length).
    pub fn check_length(&self) -> Result<(), Reply> {
        let is_refused = self.shared.world.borrow().faults.needs_content_length
            && matches!(self.request.method.as_str(), "POST" | "PATCH")
            && self.header("content-length").is_none();
        if is_refused { Err(Reply::empty(StatusCode::LENGTH_REQUIRED)) } else { Ok(()) }
    }

    pub fn strike(&self) -> Option<Effect> {
        self.shared.change(|world| world.faults.strike(&self.request, &mut world.rng))
    }

    /// Runs `act` as far as `effect` lets it. `failure` words an injected error.
    pub async fn suffer(
        effect: Option<Effect>,
        act: impl Future<Output = Outcome>,
        failure: fn(StatusCode) -> Reply,
    ) -> Outcome {
        let injected =
            |code| failure(StatusCode::from_u16(code).unwrap_or(StatusCode::BAD_GATEWAY));
        match effect {
            // The endpoints that these can strike see to them.
            None | Some(Effect::Corrupt | Effect::ForeignLink) => act.await,
            Some(Effect::Slow(delay)) => {
                tokio::time::sleep(delay).await;
                act.await
            }
            Some(Effect::Status(code) | Effect::LaterPagesFail(code)) => Err(injected(code)),
            Some(Effect::Hang) => pending().await,
            Some(Effect::ActThenStatus(code)) => {
                let _ = act.await;
                Err(injected(code))
            }
            Some(Effect::ActThenHang) => {
                let _ = act.await;
                pending().await
            }
            Some(Effect::RateLimit(wait) | Effect::SecondaryRateLimit(wait)) => {
                Err(injected(429).header("retry-after", whole_seconds(wait)))
            }
        }
    }
}

impl Shared {
    /// Answers in a task of its own, since a call goes on even if its caller hangs up.
    pub(super) async fn see_through(
        &self,
        answer: impl Future<Output = Reply> + Send + 'static,
    ) -> Reply {
        self.spawn(answer).await.ok().flatten().unwrap_or_else(stopping)
    }
}

pub fn stopping() -> Reply {
    Reply::status(StatusCode::SERVICE_UNAVAILABLE)
}

pub fn whole_seconds(wait: Duration) -> i64 {
    wait.as_millis().div_ceil(1000).try_into().unwrap_or(i64::MAX)
}
