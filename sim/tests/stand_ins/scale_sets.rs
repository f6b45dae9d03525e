//! The scale set service: its tokens, sets, sessions and agents.

use std::time::Duration;

use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine};
use jiff::Timestamp;
use reqwest::Method;
use serde_json::{Value, json};
use tartfleet_sim::github::{
    Effect, Endpoint, Flaw, GroupId, RestFault, Settings, Surface, TOKEN, TokenKind,
};

use crate::api::{BOM, RUNNERS, acme, send};
use crate::listener::{AGENTS, Listener, SETS, assert_exception, assigned, brisk, text};

#[tokio::test]
async fn the_service_is_reached_only_as_the_protocol_says() {
    let listener = Listener::with(brisk()).await;
    let path = format!("{RUNNERS}/registration-token");
    let token = send(listener.api.request(Method::POST, &path)).await.body["token"].take();
    let token = text(&token);
    for (authorization, scope, status) in [
        (format!("Bearer {token}"), "acme", 401),
        (format!("RemoteAuth {TOKEN}"), "acme", 401),
        (format!("RemoteAuth {token}"), "other", 404),
        (format!("RemoteAuth {token}"), "ACME/", 200),
    ] {
        assert_eq!(
            listener.exchange_with(&authorization, scope).await.status,
            status,
            "{authorization}"
        );
    }

    let (origin, _tenant) = listener.service.rsplit_once('/').unwrap();
    assert_ne!(origin, listener.api.github.url());
    let get = |url: String| listener.api.client.get(url).bearer_auth(&listener.admin_token);
    for (request, status) in [
        (get(format!("{}/_apis/{SETS}", listener.service)), 400),
        (get(format!("{origin}/_apis/{SETS}?api-version=6.0-preview")), 404),
        (listener.call(Method::GET, SETS, listener.queue_token()), 401),
        (listener.admin(Method::POST, SETS).body("{}"), 415),
        (listener.admin(Method::POST, &listener.path("/generate-jitconfig")), 404),
    ] {
        assert_eq!(send(request).await.status, status);
    }
    assert!(send(listener.admin(Method::GET, SETS)).await.bytes.starts_with(BOM));

    let records = listener.api.github.records();
    let made = records.calls_to(Endpoint::CreateScaleSet).next().unwrap();
    assert_eq!((made.surface, made.counted, made.status), (Surface::Service, false, Some(200)));
    assert_eq!(records.rest_calls().filter(|call| call.counted).count(), 2);
}

#[tokio::test]
async fn tokens_expire_when_they_say() {
    let brief = Duration::from_secs(2);
    let settings = Settings { admin_token_lifetime: brief, queue_token_lifetime: brief, ..brisk() };
    let mut listener = Listener::with(settings).await;
    let claims =
        BASE64_URL_SAFE_NO_PAD.decode(listener.queue_token().split('.').nth(1).unwrap()).unwrap();
    let expiry = serde_json::from_slice::<Value>(&claims).unwrap()["exp"].as_i64().unwrap();
    while listener.poll(1).await.status == 202 {
        assert!(Timestamp::now().as_second() < expiry + 30, "the token never expired");
    }
    assert!(Timestamp::now().as_second() >= expiry);
    assert_eq!(listener.on_session(Method::PATCH).await.status, 401);

    listener.exchange().await;
    listener.session = listener.on_session(Method::PATCH).await.body;
    assert_eq!(listener.poll(1).await.status, 202);
}

#[tokio::test]
async fn tokens_can_be_revoked() {
    let listener = Listener::with(brisk()).await;
    assert_eq!(listener.poll(1).await.status, 202);
    listener.api.github.revoke_tokens(TokenKind::Queue);
    assert_eq!(listener.poll(1).await.status, 401);
    assert_eq!(listener.on_session(Method::PATCH).await.status, 200);
    listener.api.github.revoke_tokens(TokenKind::Admin);
    assert_eq!(listener.on_session(Method::PATCH).await.status, 401);
}

#[tokio::test]
async fn a_set_is_found_by_group_and_name_then_changed_and_deleted() {
    let listener = Listener::with(brisk()).await;
    let get = async |path: &str| send(listener.admin(Method::GET, path)).await;
    let group = listener.api.github.add_runner_group(acme(), "Big & fast", None);
    let found = get("runtime/runnergroups/?groupName=Big%20%26%20fast").await.body;
    assert_eq!(found["value"][0]["id"], group.0);
    assert_eq!(get("runtime/runnergroups/?groupName=none").await.body["count"], 0);

    let by_name = format!("{SETS}?runnerGroupId={}&name=mac", group.0);
    assert_eq!(get(&by_name).await.body["count"], 0);
    let earlier = listener.api.github.create_scale_set(acme(), group, "mac", &[]).unwrap();
    assert_eq!(get(&by_name).await.body["value"][0]["id"], earlier.0);

    let patch =
        async |body| send(listener.admin(Method::PATCH, &listener.path("")).json(&body)).await;
    assert_exception(&patch(json!({"runnerGroupId": group})).await, 400, "Exists");
    assert_eq!(patch(json!({"RunnerSetting": {"disableUpdate": true}})).await.status, 200);
    assert_eq!(patch(json!({"labels": [{"name": "ignored"}]})).await.status, 200);
    let set = listener.api.github.records().scale_sets.remove(0);
    assert!(set.disable_update && set.group == GroupId::DEFAULT && set.labels == ["mac", "xcode"]);

    listener.queue();
    listener.next(1).await;
    listener.jit_config("unused").await;
    assert_eq!(send(listener.admin(Method::DELETE, &listener.path(""))).await.status, 204);
    assert_exception(&listener.open().await, 404, "RunnerScaleSetNotFoundException");
    let records = listener.api.github.records();
    assert!(records.registrations.is_empty() && records.jobs[0].scale_set.is_none());
}

#[tokio::test]
async fn an_older_server_drops_extra_labels_silently() {
    let listener = Listener::with(Settings { drops_extra_labels: true, ..brisk() }).await;
    assert_eq!(listener.api.github.records().scale_sets[0].labels, ["mac"]);
}

#[tokio::test]
async fn a_set_has_one_session_which_can_be_closed_or_lost() {
    let mut listener = Listener::with(brisk()).await;
    assert_exception(&listener.open().await, 409, "RunnerScaleSetSessionConflictException");
    listener.queue();
    let message = listener.poll(5).await.body;
    assert_eq!(listener.on_session(Method::DELETE).await.status, 204);
    for method in [Method::PATCH, Method::DELETE] {
        assert_exception(&listener.on_session(method).await, 400, "SessionExpiredException");
    }

    listener.session = listener.open().await.body;
    assert_eq!(assigned(&listener.session), 1);
    let stale = listener.polling(5).query(&[("lastMessageId", &message["messageId"])]);
    assert_eq!(send(stale).await.status, 202, "an id from another session hides the message");
    assert_eq!(listener.poll(5).await.body, message);

    listener.api.github.lose_session(listener.set);
    assert_eq!(listener.poll(5).await.status, 401);
    assert_exception(&listener.on_session(Method::PATCH).await, 404, "RunnerAdminException");
    listener.api.github.inject_flaw(Flaw::NoQueueUrl.times(1));
    assert_eq!(listener.open().await.body["messageQueueUrl"], "");
    listener.api.github.forget_scale_set(listener.set);
    assert_exception(&listener.open().await, 404, "RunnerScaleSetNotFoundException");
}

#[tokio::test]
async fn a_session_outlasts_its_timeout_only_while_a_poll_is_open() {
    let session_timeout = Duration::from_secs(1);
    let listener = Listener::with(Settings { session_timeout, ..Settings::default() }).await;
    let poll = tokio::spawn(listener.polling(1).send());
    let ended = listener
        .api
        .github
        .wait_until(session_timeout * 2, |seen| seen.scale_sets[0].session_owner.is_none());
    assert!(ended.await.is_err());
    poll.abort();
    listener.api.until(|seen| seen.scale_sets[0].session_owner.is_none()).await;
    assert_eq!(listener.open().await.status, 200);
}

#[tokio::test]
async fn agents_are_found_by_name_after_a_call_that_seemed_to_fail() {
    let listener = Listener::with(brisk()).await;
    for effect in [Effect::RateLimit(Duration::from_secs(3)), Effect::ActThenStatus(502)] {
        listener
            .api
            .github
            .inject(RestFault::new(effect).on(Endpoint::GenerateScaleSetJitConfig).times(1));
    }
    assert_eq!(listener.jit_config("r1").await.headers["retry-after"], "3");
    assert_eq!(listener.jit_config("r1").await.bytes, b"Bad Gateway");
    assert_exception(&listener.jit_config("r1").await, 409, "AgentExistsException");

    listener.api.github.register(acme(), "stranger", &["mac"]).unwrap();
    assert_eq!(send(listener.admin(Method::GET, AGENTS)).await.body["count"], 2);
    assert_eq!(listener.api.get(RUNNERS).await.body["total_count"], 2);
    let found = send(listener.admin(Method::GET, &format!("{AGENTS}?agentName=r1"))).await.body;
    assert_eq!(
        json!([found["count"], found["value"][0]["runnerScaleSetId"]]),
        json!([1, listener.set])
    );
    let agent = format!("{AGENTS}/{}", found["value"][0]["id"]);
    assert_eq!(send(listener.admin(Method::DELETE, &agent)).await.status, 204);
    assert_exception(
        &send(listener.admin(Method::GET, &agent)).await,
        404,
        "AgentNotFoundException",
    );
}
