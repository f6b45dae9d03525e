//! The calls to S3. The controller's own go through presigned URLs too, as the nodes' do.

use std::{
    sync::OnceLock,
    time::{Duration, SystemTime},
};

use reqwest::{RequestBuilder, StatusCode, header::HeaderMap, redirect::Policy};
use serde::Deserialize;
use tartfleet_model::base::ByteSize;
use tartfleet_model::cache::CacheBucket;
use tokio::time::sleep;
use url::Url;

use super::{address, credentials::CachedCredentials, error::Error, presign::Action};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(5);
const CALL_TIMEOUT: Duration = Duration::from_secs(30);
/// The waits before each further try of a call. S3 fails a few calls even when it is well.
const RETRIES: [Duration; 2] = [Duration::from_millis(200), Duration::from_secs(1)];
/// A page of 1,000 of the longest keys fits in this.
const MAX_ANSWER_BYTES: usize = 8 << 20;
/// A listing with more pages than this is taken never to end.
const MAX_PAGES: usize = 1000;

#[derive(Default)]
pub struct S3 {
    /// The client is made when first needed, as many clusters have no bucket.
    http: OnceLock<Result<reqwest::Client, Error>>,
    credentials: CachedCredentials,
}

#[derive(Deserialize)]
#[serde(rename_all_fields = "PascalCase")]
enum Answer {
    ListBucketResult {
        #[serde(default)]
        contents: Vec<Listed>,
        is_truncated: bool,
        next_continuation_token: Option<String>,
    },
    Error {
        code: String,
        region: Option<String>,
    },
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Listed {
    key: String,
}

impl S3 {
    pub async fn presign(&self, bucket: &CacheBucket, action: Action<'_>) -> Result<Url, Error> {
        let address = address::of(bucket)?;
        let credentials = self.credentials.get(&bucket.region).await?;
        let url = action.signed_url(&address, &bucket.region, credentials, SystemTime::now());
        url.map_err(|error| Error::Signing(error.to_string()))
    }

    pub async fn put(&self, bucket: &CacheBucket, key: &str, body: &[u8]) -> Result<(), Error> {
        let length = ByteSize(body.len() as u64);
        self.call(bucket, Action::Put { key, length }, Some(body)).await.map(drop)
    }

    pub async fn get(&self, bucket: &CacheBucket, key: &str) -> Result<Vec<u8>, Error> {
        self.call(bucket, Action::Get { key }, None).await
    }

    pub async fn get_without_credentials(
        &self,
        bucket: &CacheBucket,
        key: &str,
    ) -> Result<Vec<u8>, Error> {
        let action = Action::Get { key };
        send(self.http()?.get(action.unsigned_url(&address::of(bucket)?)), action).await
    }

    /// It is no error if the object is already gone.
    pub async fn delete(&self, bucket: &CacheBucket, key: &str) -> Result<(), Error> {
        match self.call(bucket, Action::Delete { key }, None).await {
            Err(Error::Refused { code: Some(code), .. }) if code == "NoSuchKey" => Ok(()),
            answer => answer.map(drop),
        }
    }

    /// Returns what `read_key` makes of the keys that begin with `prefix`. It fails unless the
    /// listing is complete.
    pub async fn list<T>(
        &self,
        bucket: &CacheBucket,
        prefix: &str,
        read_key: impl Fn(&str) -> Option<T>,
    ) -> Result<Vec<T>, Error> {
        let (mut found, mut page) = (Vec::new(), None::<String>);
        for _ in 0..MAX_PAGES {
            let action = Action::List { prefix, page: page.as_deref() };
            let body = self.call(bucket, action, None).await?;
            let Ok(Answer::ListBucketResult { contents, is_truncated, next_continuation_token }) =
                quick_xml::de::from_reader(&*body)
            else {
                return Err(Error::Malformed("it is not a listing"));
            };
            found.extend(contents.iter().filter_map(|listed| read_key(&listed.key)));
            if !is_truncated {
                return Ok(found);
            }
            let next = next_continuation_token.filter(|next| Some(next) != page.as_ref());
            page = Some(next.ok_or(Error::Malformed("its listing names no next page"))?);
        }
        Err(Error::Malformed("its listing does not end"))
    }

    async fn call(
        &self,
        bucket: &CacheBucket,
        action: Action<'_>,
        body: Option<&[u8]>,
    ) -> Result<Vec<u8>, Error> {
        let url = self.presign(bucket, action).await?;
        let mut waits = RETRIES.into_iter();
        loop {
            let mut request = self.http()?.request(action.method(), url.clone());
            if let Some(body) = body {
                request = request.body(body.to_vec());
            }
            match (send(request, action).await, waits.next()) {
                (Err(error), Some(wait)) if error.is_worth_retrying() => sleep(wait).await,
                (answer, _) => return answer,
            }
        }
    }

    fn http(&self) -> Result<&reqwest::Client, Error> {
        let build = || {
            let builder = reqwest::Client::builder().redirect(Policy::none());
            Ok(builder.connect_timeout(CONNECT_TIMEOUT).timeout(CALL_TIMEOUT).build()?)
        };
        self.http.get_or_init(build).as_ref().map_err(Error::clone)
    }
}

/// Returns the body of a successful answer.
async fn send(request: RequestBuilder, action: Action<'_>) -> Result<Vec<u8>, Error> {
    let (mut response, mut body) = (request.send().await?, Vec::new());
    while let Some(chunk) = response.chunk().await? {
        body.extend_from_slice(&chunk);
        if body.len() > MAX_ANSWER_BYTES {
            return Err(Error::Malformed("it is too long"));
        }
    }
    match response.status() {
        status if status.is_success() => Ok(body),
        status => Err(refusal(action, status, response.headers(), &body)),
    }
}

fn refusal(action: Action<'_>, status: StatusCode, headers: &HeaderMap, body: &[u8]) -> Error {
    let (code, in_body) = match quick_xml::de::from_reader(body) {
        Ok(Answer::Error { code, region }) => (Some(code), region),
        _ => (None, None),
    };
    let code = code.filter(|code| code.len() <= 64 && code.chars().all(char::is_alphanumeric));
    let in_header = headers.get("x-amz-bucket-region").and_then(|region| region.to_str().ok());
    let region = in_header.or(in_body.as_deref()).and_then(|region| region.parse().ok());
    Error::Refused { permission: action.permission(), status, code, region }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// moto gives none of these answers.
    #[test]
    fn a_refusal_gets_its_cure_and_quotes_nothing_but_the_code() {
        let bucket = CacheBucket::new("acme".parse().unwrap(), "us-east-1".parse().unwrap());
        let region = "<Region>eu-west-1</Region>";
        for (status, code, more, header, cure) in [
            (301, "PermanentRedirect", "", Some("eu-west-1"), "region to eu-west-1"),
            (400, "AuthorizationQueryParametersError", region, None, "region to eu-west-1"),
            (403, "AccessDenied", "", Some("us-east-1"), "s3:ListBucket on the bucket acme"),
            (403, "SignatureDoesNotMatch", "", None, "replace the controller's AWS credentials"),
        ] {
            let body = format!(
                "<?xml version=\"1.0\"?>\n<Error><Code>{code}</Code><Message>a-token</Message>{more}</Error>"
            );
            let mut headers = HeaderMap::new();
            if let Some(region) = header {
                headers.insert("x-amz-bucket-region", region.parse().unwrap());
            }
            let action = Action::List { prefix: "", page: None };
            let error = refusal(action, status.try_into().unwrap(), &headers, body.as_bytes());
            let said = format!("{error}; {}", error.cure(&bucket));
            assert!(
                said.contains(code) && said.contains(cure) && !said.contains("a-token"),
                "{said}"
            );
        }
    }
}
