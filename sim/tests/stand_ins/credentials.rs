//! Apps, rotation and permissions.

use std::time::Duration;

use aws_lc_rs::rand::SystemRandom;
use aws_lc_rs::signature::{RSA_PKCS1_SHA256, RsaKeyPair};
use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine};
use jiff::Timestamp;
use reqwest::Method;
use serde_json::{Value, json};
use tartfleet_sim::github::{Access, App, AppKey, Settings, TOKEN, TokenKind};

use crate::api::{Answer, Api, RUNNERS, send};
use crate::listener::text;

const INSTALLATION: &str = "/orgs/acme/installation";

fn sign(key: &AppKey, issuer: Value, issued: i64, expires: i64) -> String {
    let now = Timestamp::now().as_second();
    let claims = json!({"iss": issuer, "iat": now + issued, "exp": now + expires});
    let signed = [json!({"alg": "RS256"}), claims]
        .map(|part| BASE64_URL_SAFE_NO_PAD.encode(part.to_string()))
        .join(".");
    let pair = RsaKeyPair::from_der(pem::parse(&key.pkcs1_pem).unwrap().contents()).unwrap();
    let mut signature = vec![0; pair.public_modulus_len()];
    pair.sign(&RSA_PKCS1_SHA256, &SystemRandom::new(), signed.as_bytes(), &mut signature).unwrap();
    format!("{signed}.{}", BASE64_URL_SAFE_NO_PAD.encode(signature))
}

/// A JWT that App 7 would send.
pub fn jwt(key: &AppKey) -> String {
    sign(key, json!("7"), -60, 480)
}

async fn with_app(settings: Settings) -> (Api, App) {
    let app = App::new(7, AppKey::generate().unwrap());
    (Api::with(Settings { app: Some(app.clone()), ..settings }).await, app)
}

async fn get(api: &Api, path: &str, token: &str) -> Answer {
    send(api.anonymous(Method::GET, path).bearer_auth(token)).await
}

async fn installation_token(api: &Api, app: &App) -> Value {
    let path = format!("/app/installations/{}/access_tokens", app.installation_id("acme").unwrap());
    let answer = send(api.anonymous(Method::POST, &path).bearer_auth(jwt(&app.key))).await;
    assert_eq!(answer.status, 201);
    answer.body
}

#[tokio::test]
async fn an_apps_jwt_needs_the_right_key_and_claims() {
    let (api, app) = with_app(Settings::default()).await;
    let (key, other) = (&app.key, AppKey::generate().unwrap());
    assert!(key.pkcs8_pem.starts_with("-----BEGIN PRIVATE KEY-----\n"));
    assert_eq!(AppKey::from_pem(&key.pkcs8_pem).unwrap().pkcs1_pem, key.pkcs1_pem);
    for (token, complaint) in [
        (TOKEN.to_owned(), "could not be decoded"),
        (jwt(&other), "could not be decoded"),
        (sign(key, json!("8"), -60, 480), "'iss'"),
        (sign(key, json!(7), -60, 480), "'iss'"),
        (sign(key, json!("7"), 100, 480), "'iat'"),
        (sign(key, json!("7"), -60, -1), "'exp'"),
        (sign(key, json!("7"), -60, 3600), "too far"),
    ] {
        let answer = get(&api, INSTALLATION, &token).await;
        assert!(
            answer.status == 401 && text(&answer.body["message"]).contains(complaint),
            "{answer:?}"
        );
    }

    let token = sign(key, json!(app.client_id()), -60, 480);
    for path in [INSTALLATION, "/repos/Acme/app/installation"] {
        assert_eq!(get(&api, path, &token).await.body["id"].as_u64(), app.installation_id("acme"));
    }
    for (path, status) in [("/orgs/other/installation", 404), (RUNNERS, 401)] {
        assert_eq!(get(&api, path, &token).await.status, status);
    }
    api.github.rotate_app_key(other.clone()).unwrap();
    assert_eq!(get(&api, INSTALLATION, &token).await.status, 401);
    assert_eq!(get(&api, INSTALLATION, &jwt(&other)).await.status, 200);
}

#[tokio::test]
async fn an_installation_token_reaches_only_its_owner_on_an_allowance_of_its_own() {
    let (api, app) = with_app(Settings::default()).await;
    let issued = installation_token(&api, &app).await;
    let token = text(&issued["token"]);
    assert!(token.starts_with("ghs_") && token.len() > 500 && token.contains('.'), "{token}");
    for (scope, status) in [
        ("orgs/acme", 200),
        ("repos/acme/app", 200),
        ("orgs/other", 404),
        ("enterprises/acme", 403),
    ] {
        assert_eq!(get(&api, &format!("/{scope}/actions/runners"), token).await.status, status);
    }
    api.github.add_repository("acme/docs");
    api.github.add_repository("other/docs");
    assert_eq!(get(&api, "/installation/repositories", token).await.body["total_count"], 1);
    let personal = api.get("/installation/repositories").await;
    assert!(personal.status == 403 && personal.headers["x-ratelimit-used"] == "1");

    api.github.revoke_tokens(TokenKind::Installation);
    assert_eq!(get(&api, RUNNERS, token).await.status, 401);
}

#[tokio::test]
async fn an_installation_token_expires_when_it_says() {
    let settings = Settings { installation_token_lifetime: Duration::ZERO, ..Settings::default() };
    let (api, app) = with_app(settings).await;
    let issued = installation_token(&api, &app).await;
    let expiry: Timestamp = text(&issued["expires_at"]).parse().unwrap();
    while get(&api, "/rate_limit", text(&issued["token"])).await.status == 200 {
        assert!(Timestamp::now() < expiry + Duration::from_secs(30), "the token never expired");
    }
    assert!(Timestamp::now() >= expiry);
}

#[tokio::test]
async fn permissions_and_the_personal_token_can_be_taken_away() {
    let api = Api::new().await;
    for (runners, actions, expected) in [
        (Access::Forbidden, Access::Granted, [403, 200]),
        (Access::Hidden, Access::Forbidden, [404, 403]),
        (Access::Granted, Access::Hidden, [200, 404]),
    ] {
        api.github.change_faults(|faults| {
            (faults.runners_permission, faults.actions_permission) = (runners, actions)
        });
        let runs = api.get("/repos/acme/app/actions/runs").await;
        assert_eq!([api.get(RUNNERS).await.status, runs.status], expected);
    }
    api.github.rotate_token("new");
    assert_eq!((api.get(RUNNERS).await.status, get(&api, RUNNERS, "new").await.status), (401, 200));
}
