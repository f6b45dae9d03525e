//! Rate limits, and the headers that report them.

use std::collections::BTreeMap;
use std::time::Duration;

use axum::http::StatusCode;
use jiff::Timestamp;
use serde_json::{Value, json};

use super::access::Account;
use crate::github::Endpoint;
use crate::github::call::whole_seconds;
use crate::github::reply::Reply;

const WINDOW: Duration = Duration::from_secs(3600);
const CORE: &str = "core";
const REGISTRATION: &str = "actions_runner_registration";

pub struct Allowances {
    calls_per_hour: u32,
    buckets: BTreeMap<(Account, &'static str), Allowance>,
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
        Self { calls_per_hour, buckets: BTreeMap::new() }
    }

    /// Counts a call against its bucket, which is the error if it was already empty.
    /// Asking about the limits is free.
    pub(super) fn charge(
        &mut self,
        account: &Account,
        endpoint: Endpoint,
    ) -> Result<Allowance, Allowance> {
        let bucket = self.bucket(account, resource(endpoint));
        if endpoint != Endpoint::GetRateLimit {
            if bucket.used >= bucket.limit {
                return Err(*bucket);
            }
            bucket.used += 1;
        }
        Ok(*bucket)
    }

    pub(super) fn refund(&mut self, account: &Account, endpoint: Endpoint) -> Allowance {
        let bucket = self.bucket(account, resource(endpoint));
        bucket.used = bucket.used.saturating_sub((endpoint != Endpoint::GetRateLimit).into());
        *bucket
    }

    pub(super) fn report(&mut self, account: &Account) -> Reply {
        let [core, registration] =
            [CORE, REGISTRATION].map(|bucket| self.bucket(account, bucket).describe());
        Reply::ok(json!({"resources": {CORE: core, REGISTRATION: registration}, "rate": core}))
    }

    fn bucket(&mut self, account: &Account, resource: &'static str) -> &mut Allowance {
        let limit = self.calls_per_hour.saturating_mul(if resource == CORE { 1 } else { 2 });
        let fresh = Allowance { resource, limit, used: 0, reset: second_after(WINDOW) };
        let bucket = self.buckets.entry((account.clone(), resource)).or_insert(fresh);
        if Timestamp::now().as_second() >= bucket.reset {
            *bucket = fresh;
        }
        bucket
    }
}

fn resource(endpoint: Endpoint) -> &'static str {
    if endpoint == Endpoint::GenerateJitConfig { REGISTRATION } else { CORE }
}

impl Allowance {
    pub fn spent_for(self, wait: Duration) -> Self {
        Self { used: self.limit, reset: second_after(wait), ..self }
    }

    pub fn refusal(self) -> Reply {
        self.stamp(Reply::error(StatusCode::FORBIDDEN, "API rate limit exceeded for user ID 1."))
    }

    fn describe(self) -> Value {
        let Self { limit, used, reset, .. } = self;
        json!({"limit": limit, "used": used, "remaining": limit - used, "reset": reset})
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
