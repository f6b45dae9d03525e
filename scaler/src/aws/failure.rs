//! A request that failed: how to say so, and whether it is certain to have had no effect.

use std::{error::Error, fmt};

use aws_sdk_ec2::error::{ProvideErrorMetadata, SdkError};
use tartfleet_capacity::Reply;
use tartfleet_service::chain;

/// Codes that mean "not now" rather than "no".
const PASSING: [&str; 8] = [
    "RequestLimitExceeded",
    "RequestThrottled",
    "RequestTimeout",
    "ResourceContention",
    "ScalingActivityInProgress",
    "Throttling",
    "ThrottlingException",
    "TooManyRequestsException",
];

pub struct Failure {
    /// The action by its name in IAM, as in `ec2:DescribeHosts`.
    action: &'static str,
    /// `None` if AWS gave none, or never answered.
    code: Option<String>,
    message: String,
    refused: bool,
}

/// Returns a function for `map_err`, which makes a failure of this action's error.
pub fn failed<E>(action: &'static str) -> impl Fn(SdkError<E>) -> Failure
where
    E: ProvideErrorMetadata + Error + 'static,
{
    move |error| {
        let status = error.raw_response().map(|response| response.status());
        let Some(code) = error.code() else {
            return Failure::unknown(
                action,
                match status {
                    Some(status) => {
                        format!("an answer that cannot be read, with HTTP status {status}")
                    }
                    None => chain(&error),
                },
            );
        };
        let refused = match code {
            // EC2 reports a lack of stock as a server error, though it is a definite refusal.
            "InsufficientHostCapacity" | "InsufficientCapacity" => true,
            // The token has been used, so there is a host.
            "IdempotentParameterMismatch" => false,
            _ => status.is_some_and(|status| status.is_client_error()) && !PASSING.contains(&code),
        };
        Failure { refused, ..Failure::refusal(action, Some(code), error.message()) }
    }
}

impl Failure {
    pub fn refusal(action: &'static str, code: Option<&str>, message: Option<&str>) -> Self {
        let message = message.unwrap_or("no reason given").to_owned();
        Self { action, code: code.map(str::to_owned), message, refused: true }
    }

    pub fn unknown(action: &'static str, message: impl Into<String>) -> Self {
        Self { action, code: None, message: message.into(), refused: false }
    }

    /// Marks the failure of a call that has already done part of its work.
    pub fn midway(self) -> Self {
        Self { refused: false, ..self }
    }

    /// Whether AWS said no, and would again.
    pub fn is_refusal(&self) -> bool {
        self.refused
    }

    /// Whether what the request named does not exist.
    pub fn is_not_found(&self) -> bool {
        self.code.as_ref().is_some_and(|code| code.contains("NotFound"))
    }

    /// Auto Scaling has one code for most refusals, so only its words tell them apart.
    pub fn is_invalid_for(&self, words: &str) -> bool {
        self.code.as_deref() == Some("ValidationError") && self.message.contains(words)
    }

    fn cure(&self) -> Option<String> {
        let cure = match self.code.as_deref()? {
            "UnauthorizedOperation"
            | "AccessDenied"
            | "AccessDeniedException"
            | "ForbiddenException" => {
                let tags =
                    if self.action == "ec2:AllocateHosts" { " and ec2:CreateTags" } else { "" };
                return Some(format!("allow {}{tags} in the scaler's IAM policy", self.action));
            }
            "AuthFailure"
            | "InvalidClientTokenId"
            | "UnrecognizedClientException"
            | "ExpiredToken"
            | "ExpiredTokenException" => {
                "check the scaler's AWS credentials, and that the account has this region enabled"
            }
            "HostLimitExceeded" => "raise the quota for this family of hosts in Service Quotas",
            "UnsupportedHostConfiguration" => "move the group to a zone that has its instance type",
            _ => return None,
        };
        Some(cure.to_owned())
    }
}

impl fmt::Display for Failure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}: ", self.action)?;
        if let Some(code) = &self.code {
            write!(f, "{code}: ")?;
        }
        // Cut off the kilobyte of encrypted detail that ends a denial.
        let message =
            self.message.split("Encoded authorization failure").next().unwrap_or_default();
        f.write_str(
            message.split_whitespace().collect::<Vec<_>>().join(" ").trim_end_matches('.'),
        )?;
        self.cure().map_or(Ok(()), |cure| write!(f, "; {cure}"))
    }
}

impl From<Failure> for Reply {
    fn from(failure: Failure) -> Self {
        let reply = if failure.refused { Self::Refused } else { Self::Unknown };
        reply(failure.to_string())
    }
}
