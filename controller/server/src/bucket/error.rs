//! Why a call to S3 failed, and the cure. No error holds a URL, as that is a credential.

use reqwest::StatusCode;
use tartfleet_model::base::Region;
use tartfleet_model::cache::CacheBucket;
use tartfleet_service::chain;

use super::keys::ROOT;

#[derive(Clone, Debug, thiserror::Error)]
pub enum Error {
    #[error("the controller found no AWS credentials: {0}")]
    Credentials(String),
    #[error("S3's endpoint is not an http or https URL")]
    Endpoint,
    #[error("cannot sign a request: {0}")]
    Signing(String),
    #[error("cannot reach S3: {0}")]
    Unreachable(String),
    #[error("S3 answered {permission} with {status} ({})", code.as_deref().unwrap_or("no code"))]
    Refused {
        /// The IAM action that the call needs.
        permission: &'static str,
        status: StatusCode,
        /// S3's name for the error. Its message is left out, as that can quote the session token.
        code: Option<String>,
        /// Where S3 says that the bucket is.
        region: Option<Region>,
    },
    #[error("S3's answer cannot be used, as {0}")]
    Malformed(&'static str),
}

impl From<reqwest::Error> for Error {
    fn from(error: reqwest::Error) -> Self {
        Self::Unreachable(chain(&error.without_url()))
    }
}

impl Error {
    pub fn is_worth_retrying(&self) -> bool {
        match self {
            Self::Unreachable(_) => true,
            Self::Refused { status, .. } => status.is_server_error(),
            _ => false,
        }
    }

    pub fn cure(&self, bucket: &CacheBucket) -> String {
        const CHECK_THE_PATH: &str =
            "check cache_bucket's region and endpoint, and the controller's network and proxy";
        let name = &bucket.name;
        match self {
            Self::Credentials(_) | Self::Signing(_) => {
                "give the controller an IAM role, or AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY"
                    .into()
            }
            Self::Endpoint => {
                "correct cache_bucket.endpoint, AWS_ENDPOINT_URL_S3 or AWS_ENDPOINT_URL".into()
            }
            Self::Unreachable(_) | Self::Malformed(_) => CHECK_THE_PATH.into(),
            Self::Refused { region: Some(region), .. } if *region != bucket.region => {
                format!("set cache_bucket.region to {region}, where the bucket is")
            }
            Self::Refused { permission, status, code, .. } => match code
                .as_deref()
                .unwrap_or_default()
            {
                "NoSuchBucket" => format!("create the bucket {name}, or correct cache_bucket.name"),
                "ExpiredToken"
                | "InvalidAccessKeyId"
                | "InvalidToken"
                | "SignatureDoesNotMatch" => {
                    "replace the controller's AWS credentials, which S3 does not accept".into()
                }
                "RequestTimeTooSkewed" => "set the controller's clock".into(),
                _ if *status != StatusCode::FORBIDDEN => CHECK_THE_PATH.into(),
                _ if *permission == "s3:ListBucket" => {
                    format!("allow the controller {permission} on the bucket {name}")
                }
                _ => format!("allow the controller {permission} on {name}/{ROOT}*"),
            },
        }
    }
}
