//! Problems reach a webhook, whose URL reaches nothing else.

use nix::sys::signal::Signal;
use serde_json::Value;
use tartfleet_sim::github::Settings;
use tartfleet_tests::{Deployment, Source, in_time};
use tokio::{
    io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader},
    net::TcpListener,
};

const SECRET_PATH: &str = "/services/T0/B0/hush";

/// Answers one request with `status`, and returns the text of its message.
async fn receive(webhook: &TcpListener, status: &str) -> String {
    let mut stream = BufReader::new(in_time(webhook.accept()).await.unwrap().0);
    let mut head = String::new();
    while !head.ends_with("\r\n\r\n") {
        assert_ne!(stream.read_line(&mut head).await.unwrap(), 0);
    }
    assert!(head.starts_with(&format!("POST {SECRET_PATH} ")), "{head}");
    let length = head.lines().find_map(|line| line.strip_prefix("content-length: ")).unwrap();
    let mut body = vec![0; length.parse().unwrap()];
    stream.read_exact(&mut body).await.unwrap();
    let answer = format!("HTTP/1.1 {status}\r\ncontent-length: 0\r\n\r\n");
    stream.write_all(answer.as_bytes()).await.unwrap();
    serde_json::from_slice::<Value>(&body).unwrap()["text"].as_str().unwrap().into()
}

async fn until_told(webhook: &TcpListener, words: &str) {
    while !receive(webhook, "200 OK").await.contains(words) {}
}

#[tokio::test]
async fn a_problem_that_opens_and_clears_is_posted_to_the_webhook() {
    let flags = ["--heartbeat-interval=1s"];
    let mut fleet =
        Deployment::start(Source::Webhooks, Settings::default(), &flags).await.and("", 1).await;
    let webhook = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let yaml = std::fs::read_to_string(fleet.path("fleet.yaml")).unwrap();
    let yaml = format!("{yaml}\nnotifications: {{webhook_url_file: slack}}");
    assert!(fleet.apply(&yaml).await.unwrap_err().contains("no such file"));
    let address = webhook.local_addr().unwrap();
    fleet.write_secret("slack", &format!("\u{feff}http://{address}{SECRET_PATH}\r\n"));
    fleet.apply(&yaml).await.unwrap();

    receive(&webhook, "404 Not Found").await;
    let screen = fleet.status_says("notifications cannot be sent: the webhook answered 404").await;
    until_told(&webhook, "will be reported here").await;
    fleet.scheduler.stop(Signal::SIGTERM).await.unwrap();
    until_told(&webhook, "Opened: no scheduler is running\n    To fix it: start").await;
    fleet.restart_scheduler();
    until_told(&webhook, "Cleared: no scheduler is running").await;

    let store = format!("{:?}", fleet.etcd.dump().await);
    assert!([screen, store, fleet.logs()].iter().all(|text| !text.contains("hush")));
}
