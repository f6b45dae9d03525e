//! TLS under a private CA, the proxy, and the process that has both.

use std::collections::BTreeSet;
use std::fs;
use std::process::Stdio;

use reqwest::{Certificate, Client, Method};
use tartfleet_sim::Proxy;
use tartfleet_sim::github::{AppKey, GitHub, Settings};
use tokio::io::{AsyncBufReadExt, BufReader};

use crate::api::{Api, RUNNERS, client, send};
use crate::credentials::jwt;
use crate::host::SIM;
use crate::listener::{Listener, assigned, brisk, text};

fn trusting(ca_pem: &str, proxy: &str) -> Client {
    let builder = Client::builder().proxy(reqwest::Proxy::all(proxy).unwrap());
    builder.tls_certs_only([Certificate::from_pem(ca_pem.as_bytes()).unwrap()]).build().unwrap()
}

#[tokio::test]
async fn every_server_is_reached_by_tls_through_the_proxy() {
    let github = GitHub::start(Settings { tls: true, ..brisk() }).await.unwrap();
    let refusal = client().get(github.url()).send().await.unwrap_err();
    assert!(format!("{refusal:?}").contains("UnknownIssuer"), "{refusal:?}");

    let proxy = Proxy::start().await.unwrap();
    let client = trusting(github.ca_pem().unwrap(), &proxy.url());
    let it = Listener::on(Api { github, client }).await;
    it.queue();
    assert_eq!(assigned(&it.next(1).await), 1);
    let downloads = it.api.get(&format!("{RUNNERS}/downloads")).await.body;
    let url = text(&downloads[0]["download_url"]);
    assert!(url.starts_with("https://") && send(it.api.client.get(url)).await.status == 200);
    assert_eq!(BTreeSet::from_iter(proxy.tunnels()).len(), 2);

    let plain = it.api.client.get(it.api.github.url().replace("https", "http"));
    assert_eq!(send(plain).await.status, 405, "the proxy has only CONNECT");
}

#[tokio::test]
async fn the_process_has_flags_and_controls_for_all_of_it() {
    let (dir, key) = (tempfile::tempdir().unwrap(), AppKey::generate().unwrap());
    fs::write(dir.path().join("app.pem"), &key.pkcs1_pem).unwrap();
    let flags =
        "github --flow ghes --long-poll 1s --tls-ca ca.pem --proxy --app-id 7 --app-key app.pem";
    let mut command = tokio::process::Command::new(SIM);
    command.args(flags.split(' ')).current_dir(&dir).stdout(Stdio::piped()).kill_on_drop(true);
    let mut server = command.spawn().unwrap();
    let mut output = BufReader::new(server.stdout.take().unwrap()).lines();
    let mut line = async || output.next_line().await.unwrap().unwrap();
    let (url, proxy) = (line().await, line().await);
    let http = trusting(&fs::read_to_string(dir.path().join("ca.pem")).unwrap(), &proxy);
    let get = |path: &str, token: &str| {
        send(http.get(format!("{url}{path}")).bearer_auth(token).header("user-agent", "t"))
    };
    assert_eq!(get("/api/v3/orgs/acme/installation", &jwt(&key)).await.status, 200);

    let in_acme = |name| format!(r#"{{"scope": {{"organisation": "acme"}}, "name": "{name}"}}"#);
    for (method, path, body, status) in [
        (Method::POST, "runner-groups", in_acme("macs"), 201),
        (Method::POST, "scale-sets", in_acme("gone"), 201),
        (Method::POST, "scale-sets", in_acme("kept"), 201),
        (Method::POST, "scale-sets", in_acme("kept"), 409),
        (Method::POST, "scale-sets/1/forget", String::new(), 204),
        (Method::POST, "scale-sets/1/lose-session", String::new(), 409),
        (Method::POST, "tokens/admin/revoke", String::new(), 204),
        (Method::PUT, "repositories/acme/docs", String::new(), 204),
        (Method::PUT, "token", "new\n".into(), 204),
        (Method::PUT, "app-key", "no key".into(), 400),
        (Method::PUT, "app-key", AppKey::generate().unwrap().pkcs8_pem, 204),
        (Method::PUT, "runner-version", "2.340.0".into(), 204),
        (Method::PUT, "faults", r#"{"feed": {"flaws": [{"flaw": "no-statistics"}]}}"#.into(), 204),
    ] {
        let answer = send(http.request(method, format!("{url}/_sim/{path}")).body(body)).await;
        assert_eq!(answer.status, status, "{path}");
    }
    assert_eq!(get("/api/v3/orgs/acme/installation", &jwt(&key)).await.status, 401);
    for (path, pointer, expected) in [
        ("/_sim/records", "/scale_sets/0/name", "kept"),
        ("/api/v3/orgs/acme/repos", "/0/name", "docs"),
        ("/api/v3/orgs/acme/actions/runner-groups", "/runner_groups/1/name", "macs"),
        ("/api/v3/orgs/acme/actions/runners/downloads", "/0/filename", "2.340.0"),
    ] {
        assert!(
            text(get(path, "new").await.body.pointer(pointer).unwrap()).contains(expected),
            "{path}"
        );
    }
}
