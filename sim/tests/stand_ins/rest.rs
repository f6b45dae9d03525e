//! The stand-in GitHub's REST API and its faults.

use std::time::Duration;

use base64::prelude::{BASE64_STANDARD, Engine};
use reqwest::Method;
use serde_json::{Value, json};
use tartfleet_sim::github::{Effect, Endpoint, JobSpec, RestFault, Settings};

use crate::api::{Api, RUNNERS, acme, send};

fn decode(encoded: &Value) -> Value {
    serde_json::from_slice(&BASE64_STANDARD.decode(encoded.as_str().unwrap()).unwrap()).unwrap()
}

#[tokio::test]
async fn runners_are_registered_listed_and_deleted_within_their_scope() {
    let api = Api::new().await;
    for scope in ["/repos/acme/app", "/orgs/acme", "/enterprises/big"] {
        let runners = format!("{scope}/actions/runners");
        let made = send(api.registration(&runners, "r1")).await;
        assert_eq!((made.status, &made.body["runner"]["status"]), (201, &json!("offline")));
        assert_eq!(made.headers["x-ratelimit-resource"], "actions_runner_registration");
        assert_eq!(decode(&decode(&made.body["encoded_jit_config"])[".runner"])["AgentName"], "r1");
        assert_eq!(send(api.registration(&runners, "r1")).await.body["status"], "409");

        let id = made.body["runner"]["id"].as_u64().unwrap();
        let runner = format!("{runners}/{id}");
        assert_eq!(api.get(&runner).await.body, made.body["runner"]);
        assert_eq!(api.get(&runners).await.body["total_count"], 1);
        assert_eq!(api.delete(&format!("/orgs/other/actions/runners/{id}")).await.status, 404);
        assert_eq!(api.delete(&runner).await.status, 204);
        assert_eq!(api.delete(&runner).await.status, 404);
    }
    let records = api.github.records();
    assert_eq!((records.registrations.len(), records.jit_configs.len()), (0, 3));
    let first = &records.requests[0];
    assert_eq!(first.path, "/repos/acme/app/actions/runners/generate-jitconfig");
    assert!(first.status == Some(201) && first.body.contains("\"r1\""));
}

#[tokio::test]
async fn bad_requests_are_refused_as_github_refuses_them() {
    let api = Api::new().await;
    let bare = || api.client.get(format!("{}/api/v3{RUNNERS}", api.github.url()));
    let post = |body: &str| {
        api.request(Method::POST, &format!("{RUNNERS}/generate-jitconfig")).body(body.to_owned())
    };
    for (request, status, message) in [
        (bare(), 403, "User-Agent"),
        (bare().header("user-agent", "t"), 401, "Requires authentication"),
        (bare().header("user-agent", "t").bearer_auth("wrong"), 401, "Bad credentials"),
        (api.request(Method::GET, "/orgs/acme/actions/runners/x"), 404, "Not Found"),
        (post("{"), 400, "Problems parsing JSON"),
        (post(r#"{"name":"r","labels":["a"]}"#), 422, "runner_group_id"),
        (post(r#"{"name":"r","labels":[],"runner_group_id":1}"#), 422, "labels"),
        (post(r#"{"name":"r","labels":["a"],"runner_group_id":9}"#), 404, "Not Found"),
        (api.registration(RUNNERS, &"r".repeat(65)), 422, "64 characters"),
    ] {
        let answer = send(request).await;
        assert_eq!(answer.status, status, "{answer:?}");
        assert!(answer.body["message"].as_str().unwrap().contains(message), "{answer:?}");
    }
    assert!(api.github.records().registrations.is_empty());
}

#[tokio::test]
async fn listings_are_paged_and_filtered() {
    let api = Api::new().await;
    for number in 0..130 {
        api.github.register(acme(), &format!("r{number}"), &["macos"]).unwrap();
    }
    let length = |body: &Value| body["runners"].as_array().unwrap().len();
    assert_eq!(length(&api.get(RUNNERS).await.body), 30);
    assert_eq!(api.get(&format!("{RUNNERS}?name=r7")).await.body["total_count"], 1);

    let first = api.get(&format!("{RUNNERS}?per_page=500")).await;
    let next = format!("{RUNNERS}?per_page=500&page=2");
    assert!(first.headers["link"].to_str().unwrap().contains(&format!("{next}>; rel=\"next\"")));
    let second = api.get(&next).await;
    assert_eq!((length(&first.body), length(&second.body)), (100, 30));
    assert!(!second.headers["link"].to_str().unwrap().contains("next"));
}

#[tokio::test]
async fn a_job_is_found_only_under_its_repository() {
    let api = Api::new().await;
    let id = api.github.queue(JobSpec::new(["macos"]));
    let job = api.get(&format!("/repos/Acme/App/actions/jobs/{id}")).await.body;
    assert_eq!(json!([job["status"], job["runner_id"]]), json!(["queued", null]));
    assert!(job["started_at"].is_string());
    assert_eq!(api.get(&format!("/repos/acme/other/actions/jobs/{id}")).await.status, 404);
}

#[tokio::test]
async fn a_failed_call_may_or_may_not_have_worked() {
    let api = Api::new().await;
    let inject = |effect| {
        api.github.inject(RestFault::new(effect).on(Endpoint::GenerateJitConfig).times(1));
    };
    inject(Effect::Status(502));
    inject(Effect::ActThenStatus(500));
    assert_eq!(api.get(RUNNERS).await.status, 200);
    assert_eq!(send(api.registration(RUNNERS, "failed")).await.status, 502);
    assert_eq!(send(api.registration(RUNNERS, "worked")).await.status, 500);

    for (name, effect) in [
        ("hung", Effect::Hang),
        ("unanswered", Effect::ActThenHang),
        ("slow", Effect::Slow(Duration::from_millis(200))),
    ] {
        inject(effect);
        let call = tokio::spawn(api.registration(RUNNERS, name).send());
        api.until(|seen| seen.requests.iter().any(|request| request.body.contains(name))).await;
        call.abort();
    }
    let records = api.until(|seen| seen.requests[5].status.is_some()).await;
    assert!(records.registrations.iter().map(|registration| &registration.name).eq([
        "worked",
        "unanswered",
        "slow"
    ]));
    assert_eq!((records.requests[3].status, records.requests[4].status), (None, None));
}

#[tokio::test]
async fn rate_limits_say_how_long_to_wait() {
    let api = Api::with(Settings { calls_per_hour: 3, ..Settings::default() }).await;
    let minute = Duration::from_secs(60);
    api.github.inject(RestFault::new(Effect::SecondaryRateLimit(minute)).times(1));
    api.github.inject(RestFault::new(Effect::RateLimit(minute)).times(1));
    for (status, header, value) in [
        (429, "retry-after", "60"),
        (403, "x-ratelimit-remaining", "0"),
        (200, "x-ratelimit-used", "3"),
        (403, "x-ratelimit-remaining", "0"),
    ] {
        let answer = api.get(RUNNERS).await;
        assert!(answer.status == status && answer.headers[header] == value, "{answer:?}");
    }
    assert_eq!(send(api.registration(RUNNERS, "r")).await.status, 201, "a bucket of its own");
}

#[tokio::test]
async fn a_seed_replays_the_same_failures() {
    async fn statuses(seed: u64) -> Vec<u16> {
        let api = Api::with(Settings { seed, ..Settings::default() }).await;
        api.github.inject(RestFault::new(Effect::Status(503)).share(0.5));
        let mut statuses = Vec::new();
        for _ in 0..20 {
            statuses.push(api.get(RUNNERS).await.status);
        }
        statuses
    }
    let first = statuses(1).await;
    assert!(first.contains(&200) && first.contains(&503));
    assert_eq!(statuses(1).await, first);
    assert_ne!(statuses(2).await, first);
}
