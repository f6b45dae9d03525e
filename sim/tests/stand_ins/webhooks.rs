//! Webhook deliveries and their faults.

use std::time::Duration;

use aws_lc_rs::hmac;
use axum::http::{HeaderMap, StatusCode};
use serde_json::{Value, json};
use tartfleet_sim::github::{Delivery, Fate, Hook, JobSpec, WebhookFaults};
use tokio::net::TcpListener;
use tokio::sync::mpsc::{self, UnboundedReceiver};

use crate::api::Api;
use crate::host::PATIENCE;

async fn next<T>(channel: &mut UnboundedReceiver<T>) -> T {
    tokio::time::timeout(PATIENCE, channel.recv()).await.unwrap().unwrap()
}

fn payload(delivery: &Delivery) -> Value {
    serde_json::from_str(&delivery.body).unwrap()
}

#[tokio::test]
async fn a_form_is_signed_over_its_raw_bytes_and_a_failure_is_not_retried() {
    let (sender, mut posts) = mpsc::unbounded_channel();
    let refuse = async move |headers: HeaderMap, body: String| {
        sender.send((headers, body)).unwrap();
        StatusCode::INTERNAL_SERVER_ERROR
    };
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let url = format!("http://{}/webhook", listener.local_addr().unwrap());
    let routes = axum::Router::new().route("/webhook", axum::routing::post(refuse));
    tokio::spawn(axum::serve(listener, routes).into_future());

    let api = Api::new().await;
    api.github.send_webhooks(url, Hook::signed("secret").as_form());
    api.github.cancel(api.github.queue(JobSpec::new(["macos"]))).unwrap();
    for action in ["queued", "completed"] {
        let (headers, body) = next(&mut posts).await;
        let tag = headers["x-hub-signature-256"].to_str().unwrap().strip_prefix("sha256=").unwrap();
        let key = hmac::Key::new(hmac::HMAC_SHA256, b"secret");
        hmac::verify(&key, body.as_bytes(), &hex::decode(tag).unwrap()).unwrap();
        assert_eq!(headers["content-type"], "application/x-www-form-urlencoded");

        let (field, json) = form_urlencoded::parse(body.as_bytes()).next().unwrap();
        let event: Value = serde_json::from_str(&json).unwrap();
        let seen = json!([field, event["action"], event["repository"]["full_name"]]);
        assert_eq!(seen, json!(["payload", action, "acme/app"]));
    }
    let records =
        api.until(|seen| seen.webhooks.iter().all(|webhook| !webhook.answers.is_empty())).await;
    assert!(records.webhooks.iter().all(|webhook| webhook.answers == [Some(500)]));
}

#[tokio::test]
async fn a_job_behind_an_approval_is_queued_twice() {
    let api = Api::new().await;
    let mut deliveries = api.github.capture_webhooks(Hook::default());
    api.github.approve(api.github.queue(JobSpec::new(["macos"]).needing_approval())).unwrap();
    for status in ["queued", "waiting", "queued"] {
        let delivery = next(&mut deliveries).await;
        assert_eq!(payload(&delivery)["workflow_job"]["status"], status);
        assert!(!delivery.headers.contains_key("X-Hub-Signature-256"));
    }
}

#[tokio::test]
async fn events_are_dropped_repeated_delayed_or_reordered() {
    let none = WebhookFaults::default();
    for (faults, fate, expected) in [
        (WebhookFaults { drop: 1.0, ..none }, Fate::Dropped, &["completed"][..]),
        (WebhookFaults { repeat: 1.0, ..none }, Fate::Repeated, &["queued", "queued", "completed"]),
        (WebhookFaults { delay: 1.0, ..none }, Fate::Delayed, &["completed", "queued"]),
        (
            WebhookFaults { reorder: 1.0, lateness: Duration::from_secs(3600), ..none },
            Fate::Reordered,
            &["completed", "queued"],
        ),
    ] {
        let api = Api::new().await;
        let mut deliveries = api.github.capture_webhooks(Hook::default());
        api.github.change_faults(|all| all.webhooks = faults);
        let job = api.github.queue(JobSpec::new(["macos"]));
        api.github.change_faults(|all| all.webhooks = none);
        api.github.cancel(job).unwrap();

        let queued = api.github.records().webhooks.remove(0);
        assert_eq!(queued.fate, fate);
        for &action in expected {
            let delivery = next(&mut deliveries).await;
            assert_eq!(payload(&delivery)["action"], action, "{fate:?}");
            assert_eq!(delivery.headers["X-GitHub-Delivery"] == queued.guid, action == "queued");
        }
    }
}
