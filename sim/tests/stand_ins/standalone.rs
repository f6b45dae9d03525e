//! The stand-in GitHub as a process: its flags and its control API.

use std::fs;
use std::process::Stdio;

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use reqwest::Method;
use tartfleet_sim::github::{AppKey, Conclusion, Records};
use tokio::io::{AsyncBufReadExt, BufReader};

use crate::api::{RUNNERS, client, send, trusting};
use crate::credentials::jwt;
use crate::host::SIM;
use crate::listener::text;

#[tokio::test]
async fn it_runs_by_itself_under_the_control_api() {
    let mut command = tokio::process::Command::new(SIM);
    command.args(["github", "--token", "t"]).stdout(Stdio::piped()).kill_on_drop(true);
    let mut server = command.spawn().unwrap();
    let mut output = BufReader::new(server.stdout.take().unwrap()).lines();
    let (url, http) = (output.next_line().await.unwrap().unwrap(), client());
    let control = |method, path: &str, body: &'static str| {
        send(http.request(method, format!("{url}/_sim/{path}")).body(body))
    };

    assert_eq!(control(Method::POST, "jobs", r#"{"lables":[]}"#).await.status, 400);
    let job = control(Method::POST, "jobs", r#"{"labels":["macos"],"duration":"2s"}"#).await;
    let cancel = format!("jobs/{}/cancel", job.body["id"]);
    assert_eq!(control(Method::POST, &cancel, "").await.status, 204);
    assert_eq!(control(Method::POST, &cancel, "").await.status, 409);

    let faults = r#"{"rest":[{"effect":{"status":502},"endpoint":"list-runners"}]}"#;
    assert_eq!(control(Method::PUT, "faults", faults).await.status, 204);
    let list =
        http.get(format!("{url}/api/v3{RUNNERS}")).bearer_auth("t").header("user-agent", "t");
    assert_eq!(send(list).await.status, 502);

    let records = control(Method::GET, "records", "").await.body;
    let records: Records = serde_json::from_value(records).unwrap();
    assert_eq!(records.jobs[0].conclusion, Some(Conclusion::Cancelled));
    kill(Pid::from_raw(server.id().unwrap().cast_signed()), Signal::SIGTERM).unwrap();
    assert!(server.wait().await.unwrap().success());
}

#[tokio::test]
async fn it_has_flags_and_controls_for_tls_apps_and_scale_sets() {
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
