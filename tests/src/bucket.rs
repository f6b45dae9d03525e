//! An S3 bucket in moto, and what its owner can do to it.

use reqwest::Method;

use crate::{Moto, http_client};

/// moto checks no signature, but it treats a request with none as a stranger's.
const OWNER: &str = "AWS4-HMAC-SHA256 Credential=testing/20270101/us-east-1/s3/aws4_request, \
    SignedHeaders=host, Signature=0";

/// Dropping it stops the server.
pub struct Bucket {
    moto: Moto,
}

impl Bucket {
    pub const NAME: &str = "acme-caches";

    pub async fn new() -> Self {
        let bucket = Self { moto: Moto::start().await };
        bucket.call(Method::PUT, "", Vec::new()).await;
        bucket
    }

    /// The line of `fleet.yaml` that names it, with `settings` added to it.
    pub fn line(&self, settings: &str) -> String {
        let (name, url) = (Self::NAME, &self.moto.url);
        format!("cache_bucket: {{name: {name}, region: us-east-1, endpoint: '{url}', {settings}}}")
    }

    pub async fn put(&self, key: &str, body: impl Into<Vec<u8>>) {
        self.call(Method::PUT, &format!("/{key}"), body.into()).await;
    }

    pub async fn delete(&self, key: &str) {
        self.call(Method::DELETE, &format!("/{key}"), Vec::new()).await;
    }

    /// Every key, in order.
    pub async fn keys(&self) -> Vec<String> {
        let listing = self.call(Method::GET, "?list-type=2&max-keys=1000", Vec::new()).await;
        let keys = listing.split("<Key>").skip(1);
        keys.map(|rest| rest.split_once("</Key>").unwrap().0.to_owned()).collect()
    }

    /// Gives it a policy that allows or denies one action to everyone.
    pub async fn set_policy(&self, effect: &str, action: &str) {
        let objects = format!("arn:aws:s3:::{}/*", Self::NAME);
        let policy = serde_json::json!({
            "Version": "2012-10-17",
            "Statement": [{"Effect": effect, "Principal": "*", "Action": action, "Resource": objects}],
        });
        self.call(Method::PUT, "?policy", policy.to_string().into()).await;
    }

    async fn call(&self, method: Method, rest: &str, body: Vec<u8>) -> String {
        let url = format!("{}/{}{rest}", self.moto.url, Self::NAME);
        let request = http_client().request(method, url).header("Authorization", OWNER);
        let answer = request.body(body).send().await.unwrap();
        answer.error_for_status().unwrap().text().await.unwrap()
    }
}
