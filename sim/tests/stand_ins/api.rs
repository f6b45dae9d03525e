//! A plain HTTP client for the stand-in GitHub.

use reqwest::header::HeaderMap;
use reqwest::{Certificate, Client, Method, RequestBuilder};
use serde_json::{Value, json};
use tartfleet_sim::github::{GitHub, Records, Scope, Settings, TOKEN};

use crate::host::PATIENCE;

pub const BOM: &[u8] = b"\xef\xbb\xbf";
pub const RUNNERS: &str = "/orgs/acme/actions/runners";

pub struct Api {
    pub github: GitHub,
    pub client: Client,
}

#[derive(Debug)]
pub struct Answer {
    pub status: u16,
    pub headers: HeaderMap,
    pub bytes: Vec<u8>,
    /// Null unless the bytes are JSON, with or without a byte order mark.
    pub body: Value,
}

impl Api {
    pub async fn new() -> Self {
        Self::with(Settings::default()).await
    }

    pub async fn with(settings: Settings) -> Self {
        Self { github: GitHub::start(settings).await.unwrap(), client: client() }
    }

    pub fn anonymous(&self, method: Method, path: &str) -> RequestBuilder {
        let url = format!("{}/api/v3{path}", self.github.url());
        self.client.request(method, url).header("user-agent", "test")
    }

    pub fn request(&self, method: Method, path: &str) -> RequestBuilder {
        self.anonymous(method, path).bearer_auth(TOKEN)
    }

    pub fn registration(&self, runners: &str, name: &str) -> RequestBuilder {
        let body = json!({"name": name, "runner_group_id": 1, "labels": ["macos"]});
        self.request(Method::POST, &format!("{runners}/generate-jitconfig")).json(&body)
    }

    pub async fn get(&self, path: &str) -> Answer {
        send(self.request(Method::GET, path)).await
    }

    pub async fn delete(&self, path: &str) -> Answer {
        send(self.request(Method::DELETE, path)).await
    }

    pub async fn until(&self, condition: impl FnMut(&Records) -> bool) -> Records {
        self.github.wait_until(PATIENCE, condition).await.unwrap()
    }
}

pub fn acme() -> Scope {
    Scope::Organisation("acme".into())
}

pub fn client() -> Client {
    Client::builder().no_proxy().tls_certs_only([]).build().unwrap()
}

pub fn trusting(ca_pem: &str, proxy: &str) -> Client {
    let builder = Client::builder().proxy(reqwest::Proxy::all(proxy).unwrap());
    builder.tls_certs_only([Certificate::from_pem(ca_pem.as_bytes()).unwrap()]).build().unwrap()
}

pub async fn send(request: RequestBuilder) -> Answer {
    let response = request.send().await.unwrap();
    let (status, headers) = (response.status().as_u16(), response.headers().clone());
    let bytes = response.bytes().await.unwrap().to_vec();
    let body =
        serde_json::from_slice(bytes.strip_prefix(BOM).unwrap_or(&bytes)).unwrap_or_default();
    Answer { status, headers, bytes, body }
}
