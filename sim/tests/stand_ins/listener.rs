//! A plain client of the scale set service, which takes each step by hand.

use std::time::Duration;

use reqwest::{Method, RequestBuilder, Url};
use serde_json::{Value, json};
use tartfleet_sim::github::{JobId, JobSpec, ScaleSetId, Settings};

use crate::api::{Answer, Api, RUNNERS, send};

pub const SETS: &str = "runtime/runnerscalesets";
pub const AGENTS: &str = "distributedtask/pools/0/agents";
pub const SOON: Duration = Duration::from_millis(100);

/// Holds the session of a set named `mac`.
pub struct Listener {
    pub api: Api,
    pub service: String,
    pub admin_token: String,
    pub set: ScaleSetId,
    pub session: Value,
}

/// Settings under which a poll with nothing to say ends soon.
pub fn brisk() -> Settings {
    Settings { long_poll: SOON, ..Settings::default() }
}

impl Listener {
    pub async fn with(settings: Settings) -> Self {
        Self::on(Api::with(settings).await).await
    }

    pub async fn on(api: Api) -> Self {
        let (service, admin_token) = Default::default();
        let mut this = Self { api, service, admin_token, set: ScaleSetId(0), session: Value::Null };
        this.exchange().await;
        let labels = [json!({"type": "System", "name": "mac"}), json!({"name": "xcode"})];
        let set = json!({"name": "mac", "runnerGroupId": 1, "labels": labels});
        let made = send(this.admin(Method::POST, SETS).json(&set)).await;
        assert_eq!(made.status, 200, "{made:?}");
        this.set = ScaleSetId(made.body["id"].as_u64().unwrap());
        this.session = this.open().await.body;
        this
    }

    pub async fn exchange(&mut self) {
        let path = format!("{RUNNERS}/registration-token");
        let token = send(self.api.request(Method::POST, &path)).await.body["token"].take();
        let answer = self.exchange_with(&format!("RemoteAuth {}", text(&token)), "acme").await.body;
        self.service = text(&answer["url"]).trim_end_matches('/').to_owned();
        self.admin_token = text(&answer["token"]).to_owned();
    }

    pub async fn exchange_with(&self, authorization: &str, scope: &str) -> Answer {
        let url = format!("{}/{scope}", self.api.github.url());
        let request = self.api.anonymous(Method::POST, "/actions/runner-registration");
        let body = json!({"url": url, "runner_event": "register"});
        send(request.header("authorization", authorization).json(&body)).await
    }

    pub fn call(&self, method: Method, path: &str, token: &str) -> RequestBuilder {
        let request = self.api.client.request(method, format!("{}/_apis/{path}", self.service));
        request.query(&[("api-version", "6.0-preview")]).bearer_auth(token)
    }

    pub fn admin(&self, method: Method, path: &str) -> RequestBuilder {
        self.call(method, path, &self.admin_token)
    }

    /// The path of the set, with `rest` after it.
    pub fn path(&self, rest: &str) -> String {
        format!("{SETS}/{}{rest}", self.set)
    }

    pub async fn open(&self) -> Answer {
        let body = json!({"ownerName": "ctl"});
        send(self.admin(Method::POST, &self.path("/sessions")).json(&body)).await
    }

    /// `PATCH` refreshes the session, and `DELETE` closes it.
    pub async fn on_session(&self, method: Method) -> Answer {
        let path = self.path(&format!("/sessions/{}", text(&self.session["sessionId"])));
        send(self.admin(method, &path)).await
    }

    pub fn queue_token(&self) -> &str {
        text(&self.session["messageQueueAccessToken"])
    }

    pub fn polling(&self, capacity: u32) -> RequestBuilder {
        let request = self.api.client.get(text(&self.session["messageQueueUrl"]));
        let request = request.header("accept", "application/json; api-version=6.0-preview");
        request.bearer_auth(self.queue_token()).header("X-ScaleSetMaxCapacity", capacity)
    }

    pub async fn poll(&self, capacity: u32) -> Answer {
        send(self.polling(capacity)).await
    }

    pub async fn acknowledge(&self, message: &Value) {
        let mut url = Url::parse(text(&self.session["messageQueueUrl"])).unwrap();
        url.path_segments_mut().unwrap().push(&message["messageId"].to_string());
        let request = self.api.client.delete(url).bearer_auth(self.queue_token());
        assert_eq!(send(request).await.status, 204);
    }

    /// Polls until a message comes, and acknowledges it.
    pub async fn next(&self, capacity: u32) -> Value {
        for _ in 0..300 {
            let Answer { status, body, .. } = self.poll(capacity).await;
            if status != 202 {
                assert_eq!(status, 200);
                self.acknowledge(&body).await;
                return body;
            }
        }
        panic!("no message came");
    }

    pub async fn jit_config(&self, name: &str) -> Answer {
        let body = json!({"name": name, "workFolder": ""});
        send(self.admin(Method::POST, &self.path("/generatejitconfig")).json(&body)).await
    }

    pub fn queue(&self) -> JobId {
        self.api.github.queue(JobSpec::new(["mac"]).endless())
    }
}

pub fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_else(|| panic!("{value} is no string"))
}

/// A message's items, without the one of unknown type.
pub fn items(message: &Value) -> Vec<Value> {
    let items: Vec<Value> = serde_json::from_str(text(&message["body"])).unwrap();
    items.into_iter().filter(|item| item["jobId"].is_string()).collect()
}

pub fn kinds(message: &Value) -> Vec<String> {
    items(message).iter().map(|item| text(&item["messageType"]).to_owned()).collect()
}

pub fn assigned(message: &Value) -> u64 {
    message["statistics"]["totalAssignedJobs"].as_u64().unwrap()
}

#[track_caller]
pub fn assert_exception(answer: &Answer, status: u16, name: &str) {
    assert!(answer.status == status && text(&answer.body["typeName"]).contains(name), "{answer:?}");
}
