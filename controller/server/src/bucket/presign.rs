//! Presigned URLs. Whoever holds one can take one action on one object, with no other credentials.

use std::time::{Duration, SystemTime};

use aws_credential_types::Credentials;
use aws_sigv4::{
    http_request::{
        self, PercentEncodingMode, SignableBody, SignableRequest, SignatureLocation,
        SigningSettings, UriPathNormalizationMode,
    },
    sign::v4,
};
use reqwest::Method;
use tartfleet_model::base::{ByteSize, Region};
use url::Url;

/// S3 checks this as a request begins, so a slow transfer may take longer.
const LIFETIME: Duration = Duration::from_mins(15);

#[derive(Clone, Copy)]
pub enum Action<'a> {
    Get {
        key: &'a str,
    },
    /// S3 refuses a body of any other length.
    Put {
        key: &'a str,
        length: ByteSize,
    },
    Delete {
        key: &'a str,
    },
    /// `page` is the token from the page before.
    List {
        prefix: &'a str,
        page: Option<&'a str>,
    },
}

impl Action<'_> {
    pub fn method(self) -> Method {
        match self {
            Self::Get { .. } | Self::List { .. } => Method::GET,
            Self::Put { .. } => Method::PUT,
            Self::Delete { .. } => Method::DELETE,
        }
    }

    /// The IAM action that allows this.
    pub fn permission(self) -> &'static str {
        match self {
            Self::Get { .. } => "s3:GetObject",
            Self::Put { .. } => "s3:PutObject",
            Self::Delete { .. } => "s3:DeleteObject",
            Self::List { .. } => "s3:ListBucket",
        }
    }

    pub fn unsigned_url(self, bucket: &Url) -> Url {
        let mut url = bucket.clone();
        match self {
            Self::Get { key } | Self::Put { key, .. } | Self::Delete { key } => {
                url.set_path(&format!("{}{key}", bucket.path()));
            }
            Self::List { prefix, page } => {
                (url.query_pairs_mut().append_pair("list-type", "2").append_pair("prefix", prefix))
                    .extend_pairs(page.map(|page| ("continuation-token", page)));
            }
        }
        url
    }

    pub fn signed_url(
        self,
        bucket: &Url,
        region: &Region,
        credentials: Credentials,
        now: SystemTime,
    ) -> anyhow::Result<Url> {
        let mut settings = SigningSettings::default();
        settings.signature_location = SignatureLocation::QueryParams;
        settings.expires_in = Some(LIFETIME);
        // Unlike AWS's other services, S3 signs a path exactly as it is sent.
        settings.percent_encoding_mode = PercentEncodingMode::Single;
        settings.uri_path_normalization_mode = UriPathNormalizationMode::Disabled;
        let identity = credentials.into();
        let params = v4::SigningParams::builder()
            .identity(&identity)
            .region(region.as_str())
            .name("s3")
            .time(now)
            .settings(settings)
            .build()?;

        let length = match self {
            Self::Put { length, .. } => Some(length.0.to_string()),
            _ => None,
        };
        let headers = length.iter().map(|length| ("content-length", length.as_str()));
        let (method, mut url) = (self.method(), self.unsigned_url(bucket));
        let body = SignableBody::UnsignedPayload;
        let request = SignableRequest::new(method.as_str(), url.as_str(), headers, body)?;
        let (added, _) = http_request::sign(request, &params.into())?.into_parts();
        url.query_pairs_mut().extend_pairs(added.params());
        Ok(url)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// botocore 1.45.11 made these signatures with `S3SigV4QueryAuth`, from the same inputs.
    #[test]
    fn each_action_is_signed_as_botocore_signs_it() {
        let (aws, other) =
            ("https://acme.s3.eu-west-1.amazonaws.com/", "http://minio.test:9000/acme/");
        let key = "tartfleet/0123abcd/00000000000000ff/1";
        let list = Action::List { prefix: "tartfleet/0123abcd/", page: Some("a+b/c=") };
        let put = Action::Put { key, length: ByteSize(1234) };
        for (bucket, action, signature) in [
            (
                aws,
                Action::Get { key },
                "cecd638cceae60e886fd0962ed6f557ff659fb5d7c57fe4fcef63050b36405d9",
            ),
            (aws, put, "49e053bd258f060482ee90242ca471ad2d06d487845f6825f408fd2b4cf7117c"),
            (
                other,
                Action::Delete { key },
                "f94b6ee11807eae7f1775d157a829646686e5b269d97027eed8e059ac1e2b1f4",
            ),
            (other, list, "eabec686fa309e0acfbb773f4eaf2d722941fe4f1bd4451009523b410cec7b22"),
        ] {
            let token = Some("to/ken+=".into());
            let credentials = Credentials::new("testing", "dummy-secret", token, None, "test");
            let (bucket, region) = (bucket.parse().unwrap(), "eu-west-1".parse().unwrap());
            let now = SystemTime::UNIX_EPOCH + Duration::from_secs(1_800_000_000);
            let url = action.signed_url(&bucket, &region, credentials, now).unwrap();
            let pairs = Vec::from_iter(url.query().unwrap().split('&'));
            assert!(pairs.contains(&&*format!("X-Amz-Signature={signature}")), "{url}");
            assert!(pairs.contains(&"X-Amz-Security-Token=to%2Fken%2B%3D"), "{url}");
        }
    }
}
