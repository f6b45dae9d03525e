//! Asks AWS STS who signed a call, so that an EC2 instance can join by its IAM role.
//!
//! The caller is untrusted until STS has answered. So we choose the address, the action and the
//! headers, and take only the signature from the caller. `limiter` bounds these calls.

mod limiter;

use std::{env, net::IpAddr, sync::OnceLock, time::Duration};

use anyhow::{Context, anyhow, bail, ensure};
use limiter::Limiter;
use reqwest::{StatusCode, header::HeaderValue, redirect::Policy};
use serde::Deserialize;
use tartfleet_model::base::Region;
use tartfleet_proto::{IdentityCall, pb::AwsSignature};
use tartfleet_service::chain;
use tokio::time::timeout;

/// This includes the time spent waiting in the limiter.
const CALL_TIMEOUT: Duration = Duration::from_secs(15);
const MAX_ANSWER_BYTES: usize = 16 << 10;

#[derive(Default)]
pub struct Sts {
    /// The client is made when first needed, as most clusters never call STS.
    http: OnceLock<reqwest::Result<reqwest::Client>>,
    limiter: Limiter,
}

#[derive(Debug, thiserror::Error)]
pub enum Unproven {
    #[error("the signature is malformed")]
    Malformed,
    #[error("the signature does not cover the header {0}")]
    Unsigned(&'static str),
    #[error("too many joins from this address are under way")]
    Busy,
    #[error("STS refused the signature: {0}")]
    Refused(String),
    #[error("the controller cannot ask STS: {0:#}")]
    Unanswered(anyhow::Error),
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
enum Answer {
    GetCallerIdentityResponse {
        #[serde(rename = "GetCallerIdentityResult")]
        result: Caller,
    },
    ErrorResponse {
        #[serde(rename = "Error")]
        error: Complaint,
    },
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Caller {
    arn: String,
}

/// STS's error. Its message is left out, as it can quote the session token.
#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Complaint {
    code: String,
}

/// Returns the region's STS endpoint, unless the variables that the AWS SDKs read give another.
pub fn url(region: &Region) -> String {
    let given = ["AWS_ENDPOINT_URL_STS", "AWS_ENDPOINT_URL"].into_iter().flat_map(env::var);
    let given = given.map(|url| url.trim().to_owned()).find(|url| !url.is_empty());
    given.unwrap_or_else(|| format!("https://sts.{region}.amazonaws.com/"))
}

impl Sts {
    /// Returns the ARN of whoever signed `call`.
    pub async fn signer(
        &self,
        call: &IdentityCall,
        signature: &AwsSignature,
        from: Option<IpAddr>,
    ) -> Result<String, Unproven> {
        // STS ignores a header that is not signed, so each of ours has to be.
        let signed = signed_headers(&signature.authorization).ok_or(Unproven::Malformed)?;
        if let Some((name, _)) = call.headers().iter().find(|(name, _)| !signed.contains(name)) {
            return Err(Unproven::Unsigned(name));
        }
        let http =
            self.http.get_or_init(|| reqwest::Client::builder().redirect(Policy::none()).build());
        let http = http.as_ref().map_err(|error| Unproven::Unanswered(anyhow!(chain(error))))?;
        let mut request = http.post(&call.url).body(IdentityCall::BODY);
        let theirs = [
            ("authorization", signature.authorization.clone()),
            ("x-amz-date", signature.date.clone()),
            ("x-amz-security-token", signature.security_token.clone()),
        ];
        for (name, value) in call.headers().into_iter().chain(theirs) {
            let value = HeaderValue::try_from(value).map_err(|_| Unproven::Malformed)?;
            request = request.header(name, value);
        }

        let answer = timeout(CALL_TIMEOUT, self.limiter.run(from, send(request))).await;
        let answer = answer.context("it did not answer in time").map_err(Unproven::Unanswered)?;
        answer.ok_or(Unproven::Busy)?.map_err(Unproven::Unanswered)?.map_err(Unproven::Refused)
    }
}

/// Returns the caller's ARN, or else the code with which STS refused the signature.
async fn send(request: reqwest::RequestBuilder) -> anyhow::Result<Result<String, String>> {
    let mut response = request.send().await?;
    let (status, mut body) = (response.status(), Vec::new());
    while let Some(chunk) = response.chunk().await? {
        body.extend(chunk);
        ensure!(body.len() <= MAX_ANSWER_BYTES, "its answer is too long");
    }
    match (status, quick_xml::de::from_reader(&*body)) {
        (StatusCode::OK, Ok(Answer::GetCallerIdentityResponse { result })) => Ok(Ok(result.arn)),
        (StatusCode::FORBIDDEN, Ok(Answer::ErrorResponse { error })) => Ok(Err(error.code)),
        (_, Ok(Answer::ErrorResponse { error })) => bail!("it answered {status}: {}", error.code),
        _ => bail!("it answered {status}, and named no caller"),
    }
}

/// Returns the names of the signed headers. It accepts only the exact form that AWS's signers
/// write, so that STS cannot read a different list from the same value.
fn signed_headers(authorization: &str) -> Option<Vec<&str>> {
    let rest = authorization.strip_prefix("AWS4-HMAC-SHA256 Credential=")?;
    let (credential, rest) = rest.split_once(", SignedHeaders=")?;
    let (names, signature) = rest.split_once(", Signature=")?;
    let plain = |part: &str| part.chars().all(|c| c.is_ascii_alphanumeric() || "/-_;".contains(c));
    [credential, names, signature].into_iter().all(plain).then(|| names.split(';').collect())
}
