//! Rate limits, and the headers that report them.

use std::time::Duration;

use axum::http::StatusCode;
use jiff::Timestamp;

use crate::github::Endpoint;
use crate::github::call::whole_seconds;
use crate::github::reply::Reply;

const WINDOW: Duration = Duration::from_secs(3600);

pub struct Allowances {
    core: Allowance,
    registration: Allowance,
}

/// One hourly bucket.
#[derive(Clone, Copy)]
pub(super) struct Allowance {
    resource: &'static str,
    limit: u32,
    used: u32,
    /// In seconds since the epoch.
    reset: i64,
}

impl Allowances {
    pub fn new(calls_per_hour: u32) -> Self {
        let bucket = |resource, limit| Allowance { resource, limit, used: 0, reset: 0 };
        Self {
            core: bucket("core", calls_per_hour),
            registration: bucket("actions_runner_registration", calls_per_hour.saturating_mul(2)),
        }
    }

    /// Counts a call against its bucket, which is the error if it was already empty.
    pub(super) fn charge(&mut self, endpoint: Endpoint) -> Result<Allowance, Allowance> {
        let registers = endpoint == Endpoint::GenerateJitConfig;
        let bucket = if registers { &mut self.registration } else { &mut self.core };
        if Timestamp::now().as_second() >= bucket.reset {
            (bucket.used, bucket.reset) = (0, second_after(WINDOW));
        }
        if bucket.used >= bucket.limit {
            return Err(*bucket);
        }
        bucket.used += 1;
        Ok(*bucket)
    }
}

impl Allowance {
    pub fn spent_for(self, wait: Duration) -> Self {
        Self { used: self.limit, reset: second_after(wait), ..self }
    }

    pub fn refusal(self) -> Reply {
        self.stamp(Reply::error(StatusCode::FORBIDDEN, "API rate limit exceeded for user ID 1."))
    }

    pub fn stamp(self, reply: Reply) -> Reply {
        reply
            .header("x-ratelimit-resource", self.resource)
            .header("x-ratelimit-limit", self.limit)
            .header("x-ratelimit-used", self.used)
            .header("x-ratelimit-remaining", self.limit - self.used)
            .header("x-ratelimit-reset", self.reset)
    }
}

pub fn secondary_refusal(wait: Duration) -> Reply {
    Reply::error(StatusCode::TOO_MANY_REQUESTS, "You have exceeded a secondary rate limit.")
        .header("retry-after", whole_seconds(wait))
}

fn second_after(wait: Duration) -> i64 {
    Timestamp::now().as_second().saturating_add(whole_seconds(wait))
}
