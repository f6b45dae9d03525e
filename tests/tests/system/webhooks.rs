//! What `POST /webhook` makes of good and bad deliveries.

use serde_json::json;
use tartfleet_sim::github::JobSpec;
use tartfleet_tests::{Deployment, Queue, SECRET, eventually, in_time, sign};
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::TcpStream,
};

pub fn event(id: u64, status: &str, repository: &str, labels: &[&str]) -> String {
    let job =
        json!({"id": id, "status": status, "labels": labels, "created_at": "2026-08-20T09:14:03Z"});
    json!({"action": status, "workflow_job": job, "repository": {"full_name": repository}})
        .to_string()
}

#[tokio::test]
async fn only_a_true_queued_job_in_scope_makes_demand() {
    let fleet = Deployment::with_pool("labels: [self-hosted]", 0).await;
    // These jobs are made up, and a sweep would find that out.
    fleet.until_scopes_are_swept().await;
    let queued = |id| event(id, "queued", "acme/app", &["macos"]);

    let forged = queued(1);
    for signature in
        [None, Some(sign("another secret", forged.as_bytes())), Some("sha256=zz".into())]
    {
        let request = signature.into_iter().fold(fleet.webhook(), |request, signature| {
            request.header("X-Hub-Signature-256", signature)
        });
        assert_eq!(request.body(forged.clone()).send().await.unwrap().status(), 401);
    }
    for (why, event_name, body, status) in [
        ("not JSON", "workflow_job", "{".into(), 400),
        ("no job", "workflow_job", "{}".into(), 400),
        ("a mistyped id", "workflow_job", queued(2).replace(":2,", ":\"2\","), 400),
        ("a ping", "ping", r#"{"zen":"Hi"}"#.into(), 200),
        ("a new action", "workflow_job", event(3, "paused", "acme/app", &["macos"]), 200),
        ("unapproved", "workflow_job", event(4, "waiting", "acme/app", &["macos"]), 200),
        (
            "queued but unapproved",
            "workflow_job",
            queued(5).replace("s\":\"queued", "s\":\"waiting"),
            200,
        ),
        ("out of scope", "workflow_job", event(6, "queued", "acme-evil/app", &["macos"]), 200),
        (
            "a label too many",
            "workflow_job",
            event(7, "queued", "acme/app", &["macos", "gpu"]),
            200,
        ),
        ("no label", "workflow_job", event(8, "queued", "acme/app", &[]), 200),
        ("over first", "workflow_job", event(9, "completed", "acme/app", &["macos"]), 200),
        ("queued late", "workflow_job", queued(9), 200),
        ("the one", "workflow_job", event(10, "queued", "ACME/app", &["Self-Hosted"]), 200),
        ("its repeat", "workflow_job", event(10, "queued", "ACME/app", &["Self-Hosted"]), 200),
    ] {
        assert_eq!(fleet.post(event_name, body).await, status, "{why}");
    }

    let jobs = fleet.get("jobs").await;
    let states: Vec<_> = jobs.iter().map(|job| json!([job["github_id"], job["state"]])).collect();
    assert_eq!(states, [json!([9, "completed"]), json!([10, "queued"])]);
    assert_eq!(fleet.get("pools").await[0]["queued"], 1);
    eventually("it has a runner", async || fleet.get("runners").await.len() == 1).await;
}

#[tokio::test]
async fn a_delivery_over_the_limit_is_refused_before_it_is_sent() {
    let fleet = Deployment::with_pool("", 0).await;
    let host = fleet.webhook_url.split('/').nth(2).unwrap();
    let mut socket = TcpStream::connect(host).await.unwrap();
    let head = format!("POST /webhook HTTP/1.1\r\nHost: {host}\r\nContent-Length: 1048577\r\n\r\n");
    socket.write_all(head.as_bytes()).await.unwrap();
    let mut status = [0; 12];
    in_time(socket.read_exact(&mut status)).await.unwrap();
    assert_eq!(&status, b"HTTP/1.1 413");

    let mut largest = event(1, "queued", "acme/app", &["macos"]).into_bytes();
    largest.resize(1 << 20, b' ');
    assert_eq!(fleet.post("workflow_job", largest).await, 200);
}

#[tokio::test]
async fn a_wrong_secret_shows_in_status_until_it_is_put_right() {
    let fleet = Deployment::with_pool("", 0).await;
    fleet.write_secret("webhook-secret", "a slip");
    assert_eq!(fleet.post("ping", "{}").await, 401);
    fleet.status_says("Cure: make webhook_secret_file hold").await;
    fleet.write_secret("webhook-secret", SECRET);
    assert_eq!(fleet.post("ping", "{}").await, 200);
    assert!(!fleet.tartfleet(&["status"]).await.unwrap().contains("webhook_secret_file"));
}

#[tokio::test]
async fn messages_that_cannot_be_checked_hold_up_no_other() {
    let (fleet, queue) = tokio::join!(Deployment::new(), Queue::new());
    fleet.write_secret("other-secret", "other");
    let (keys, pool) = (fleet.github_keys(), fleet.pool_keys());
    let other = keys.replace("webhook-secret", "other-secret");
    let pools = format!("[{{name: macos, {pool}}}, {{name: other, {pool}, github: {{{other}}}}}]");
    fleet
        .apply(&format!("github: {{{keys}, sqs_queue_url: '{}'}}\npools: {pools}", queue.url))
        .await
        .unwrap();
    std::fs::remove_file(fleet.path("data/secrets/other-secret")).unwrap();
    for _ in 0..100 {
        queue.send("{}", &[("signature", "sha256=00")]).await;
    }
    let good = event(1, "completed", "acme/app", &["macos"]);
    queue.send(&good, &[("signature", &sign(SECRET, good.as_bytes()))]).await;
    eventually("the good one is stored", async || fleet.get("jobs").await.len() == 1).await;
    assert!(!queue.is_empty().await, "the others may yet be good");
}

#[tokio::test]
async fn a_label_cannot_drive_a_terminal() {
    let fleet = Deployment::with_pool("", 0).await;
    fleet.github.queue(JobSpec::new(["evil\u{202e}label"]));
    eventually("the job is heard of", async || !fleet.admin.jobs(true).await.unwrap().is_empty())
        .await;
    let job = fleet.admin.jobs(true).await.unwrap().remove(0).id;
    let refusal = fleet.tartfleet(&["logs", job.as_str()]).await.unwrap_err();
    assert!(refusal.contains("evil label"), "{refusal:?}");
}
