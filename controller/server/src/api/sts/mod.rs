//! Asks AWS STS who signed a call.
//!
//! The caller is a stranger until STS has answered. So the address, the action and the headers
//! are ours, and only the signature is theirs.

mod limiter;

use std::{env, net::IpAddr, sync::OnceLock, time::Duration};

use anyhow::{Context, anyhow, bail, ensure};
use limiter::Limiter;
use reqwest::{StatusCode, header::HeaderValue, redirect::Policy};
use serde::Deserialize;
use tartfleet_model::Region;
use tartfleet_proto::{IdentityCall, pb::AwsSignature};
use tartfleet_service::chain;
use tokio::time::timeout;

/// With the wait for a turn.
const CALL_TIMEOUT: Duration = Duration::from_secs(15);
const MAX_ANSWER_BYTES: usize = 16 << 10;

#[derive(Default)]
pub struct Sts {
    /// Made when first needed, as most clusters never call STS.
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

/// Its message is left out, as it can quote the session token.
#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Complaint {
    code: String,
}

/// The region's own endpoint, unless the variables that the AWS SDKs read give another.
pub fn url(region: &Region) -> String {
    let given = ["AWS_ENDPOINT_URL_STS", "AWS_ENDPOINT_URL"].into_iter().flat_map(env::var);
    let given = given.map(|url| url.trim().to_owned()).find(|url| !url.is_empty());
    given.unwrap_or_else(|| format!("https://sts.{region}.amazonaws.com/"))
}

impl Sts {
    /// The ARN of whoever signed `call`.
    pub async fn signer(
        &self,
        call: &IdentityCall,
        signature: &AwsSignature,
        from: Option<IpAddr>,
    ) -> Result<String, Unproven> {
        // STS ignores a header that is not signed.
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

/// The caller's ARN, or the code that STS refused it with.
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

/// Reads only the one form that signers write, so that STS cannot find another list in the value.
fn signed_headers(authorization: &str) -> Option<Vec<&str>> {
    let rest = authorization.strip_prefix("AWS4-HMAC-SHA256 Credential=")?;
    let (credential, rest) = rest.split_once(", SignedHeaders=")?;
    let (names, signature) = rest.split_once(", Signature=")?;
    let plain = |part: &str| part.chars().all(|c| c.is_ascii_alphanumeric() || "/-_;".contains(c));
    [credential, names, signature].into_iter().all(plain).then(|| names.split(';').collect())
}
