//! The scaler takes its AWS credentials from a single sign-on profile.

use std::fs;

use aws_lc_rs::digest::{SHA1_FOR_LEGACY_USE_ONLY, digest};
use axum::{Json, Router, http::HeaderMap, routing::get};
use serde_json::json;
use tokio::net::TcpListener;

use crate::{
    account::Account,
    doctor::{assert_all_pass, report},
};

const PROFILE: &str = "[profile ci]
sso_session = acme
sso_account_id = 123456789012
sso_role_name = Scaler

[sso-session acme]
sso_region = us-east-1
sso_start_url = https://acme.example.com/start
";

#[tokio::test]
async fn a_single_sign_on_profile_works_once_its_user_has_logged_in() {
    let portal = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let url = format!("http://{}", portal.local_addr().unwrap());
    let credentials = async |headers: HeaderMap| {
        assert_eq!(headers["x-amz-sso_bearer_token"], "dummy-token");
        Json(json!({"roleCredentials": {
            "accessKeyId": "from-the-portal", "secretAccessKey": "testing", "sessionToken": "testing",
            "expiration": 4_102_444_800_000_u64,
        }}))
    };
    let router = Router::new().route("/federation/credentials", get(credentials));
    tokio::spawn(axum::serve(portal, router).into_future());

    let account = Account::with_a_group(&[]).await;
    let home = account.folder.path();
    fs::write(home.join("config"), PROFILE).unwrap();
    let mut doctor = account.doctor();
    doctor
        .args(["-f", "fleet.yaml"])
        .env_remove("AWS_ACCESS_KEY_ID")
        .env_remove("AWS_SECRET_ACCESS_KEY");
    doctor.env("HOME", home).env("AWS_CONFIG_FILE", home.join("config")).env("AWS_PROFILE", "ci");
    doctor.env("AWS_ENDPOINT_URL_SSO", &url).env("AWS_ENDPOINT_URL_SSO_OIDC", &url);
    assert!(report(&mut doctor).await.contains("first run `aws sso login`"));

    // Where `aws sso login` leaves its token.
    let cache = home.join(".aws/sso/cache");
    let name = hex::encode(digest(&SHA1_FOR_LEGACY_USE_ONLY, b"acme"));
    let token = json!({"accessToken": "dummy-token", "expiresAt": "2100-01-01T00:00:00Z"});
    fs::create_dir_all(&cache).unwrap();
    fs::write(cache.join(format!("{name}.json")), token.to_string()).unwrap();
    account.front.script.lock().calls.clear();
    assert_all_pass(&report(&mut doctor).await);
    let calls = account.front.script.lock().calls.clone();
    assert!(calls.iter().all(|call| call.1.contains("Credential=from-the-portal/")), "{calls:?}");
}
