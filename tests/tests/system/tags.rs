//! A tag that moves in a real registry, which wants a login.

use std::{fs, path::Path};

use nix::sys::signal::Signal;
use serde_json::json;
use tartfleet_service::Daemon;
use tartfleet_sim::github::JobState;
use tartfleet_tests::{eventually, free_port, http_client, program_at};

use crate::rollouts::{fleet_of, rollout, under_load};

const PASSWORD: &str = "hunter2-pull";
const HTPASSWD: &str = "ci:$2b$04$abcdefghijklmnopqrstuuA54UOWIoteQgvVwyhCXB2JyNiFFsVcC";
/// Of `{}`.
const CONFIG: &str = "sha256:44136fa355b3678a1146ad16f7e8649e94fb4fc21fe77e8310c060f61caaff8a";

async fn start_registry(folder: &Path, host: &str) -> Daemon {
    fs::write(folder.join("htpasswd"), HTPASSWD).unwrap();
    let config = json!({
        "version": 0.1,
        "storage": {"filesystem": {"rootdirectory": folder.join("blobs")}},
        "http": {"addr": host},
        "auth": {"htpasswd": {"realm": "test", "path": folder.join("htpasswd")}},
    });
    fs::write(folder.join("config.yml"), config.to_string()).unwrap();
    let path = std::env::var_os("PATH").unwrap();
    let program = std::env::split_paths(&path)
        .map(|dir| dir.join("docker-registry"))
        .find(|path| path.is_file());
    let mut command = program_at(&program.expect("docker-registry is not on PATH"));
    command.arg("serve").arg(folder.join("config.yml")).env("OTEL_TRACES_EXPORTER", "none");
    let daemon = Daemon::spawn(&mut command, folder.join("log")).unwrap();
    let ping = async || http_client().get(format!("http://{host}/v2/")).send().await.is_ok();
    eventually("the registry answers", ping).await;
    daemon
}

/// Moves `ci/xcode:26` to a new manifest, and returns that with the digest that the registry gives it.
async fn push(host: &str, build: &str) -> (String, String) {
    let (http, url) = (http_client(), format!("http://{host}/v2/ci/xcode"));
    let send = async |request: reqwest::RequestBuilder, header| {
        let answer = request.basic_auth("ci", Some(PASSWORD)).send().await.unwrap();
        answer.error_for_status().unwrap().headers()[header].to_str().unwrap().to_owned()
    };
    let upload = send(http.post(format!("{url}/blobs/uploads/")), "location").await;
    send(http.put(format!("{upload}&digest={CONFIG}")).body("{}"), "location").await;
    let kind = "application/vnd.oci.image.manifest.v1+json";
    let config = json!({"mediaType": "application/vnd.oci.image.config.v1+json", "size": 2, "digest": CONFIG});
    let manifest = json!({
        "schemaVersion": 2, "mediaType": kind, "config": config, "layers": [], "annotations": {"build": build},
    });
    let put = http.put(format!("{url}/manifests/26")).header("content-type", kind);
    (manifest.to_string(), send(put.body(manifest.to_string()), "docker-content-digest").await)
}

#[tokio::test]
#[ignore = "needs docker-registry"]
async fn a_moved_tag_reaches_twenty_nodes_and_the_login_reaches_no_store() {
    let (folder, host) = (tempfile::tempdir().unwrap(), format!("127.0.0.1:{}", free_port()));
    let _registry = start_registry(folder.path(), &host).await;
    let (tag, (manifest, first)) = (format!("{host}/ci/xcode:26"), push(&host, "1").await);
    let mut fleet = fleet_of(20).await;
    for node in &mut fleet.nodes {
        let manifest = Some(manifest.clone());
        node.mac
            .change(|mac| mac.images.entry(tag.clone()).or_default().manifest = manifest)
            .unwrap();
        node.tarter.stop(Signal::SIGTERM).await.unwrap();
        node.restart_with(&["--insecure-registry", &host]);
    }
    eventually("all are back", async || {
        let nodes = fleet.admin.nodes().await.unwrap();
        nodes.iter().all(|view| view.node.is_schedulable())
    })
    .await;
    let apply = async |registries: &str| {
        let pool = format!("name: macos, image: '{tag}', warm: 0, idle_timeout: 5s");
        let yaml =
            format!("github: {{{}}}\n{registries}\npools: [{{{pool}}}]", fleet.github_keys());
        fleet.apply(&yaml).await.unwrap();
    };
    apply("").await;
    fleet.tartfleet(&["rollout", "status", "macos", "--wait"]).await.unwrap();
    under_load(&fleet, 6, async || fleet.github.records().count(JobState::Completed) > 0).await;
    let refresh = async || fleet.tartfleet(&["rollout", "refresh", "macos"]).await;
    assert!(refresh().await.is_err());
    assert!(rollout(&fleet).await["tag"]["error"].as_str().unwrap().contains("refused the login"));

    fleet.write_secret("pull-password", PASSWORD);
    apply(&format!("registries: [{{host: '{host}', username: ci, password_file: pull-password}}]"))
        .await;
    let short = |digest: &str| format!("{tag}@{:.8}", digest.trim_start_matches("sha256:"));
    assert!(refresh().await.unwrap().starts_with(&format!("macos runs {}.", short(&first))));
    let (_, second) = push(&host, "2").await;
    assert!(refresh().await.unwrap().contains(&format!("new {}", short(&second))));
    under_load(&fleet, 6, async || rollout(&fleet).await["stage"] == "done").await;
    let done = rollout(&fleet).await;
    assert_eq!((&done["fetched"], &done["new"]["change"]), (&20.into(), &"the tag moved".into()));
    assert_eq!(done["new"]["pinned"], format!("{host}/ci/xcode@{second}"));
    fleet.assert_all_ran().await;

    let backup = fleet.path("backup");
    fleet.tartfleet(&["backup", backup.to_str().unwrap()]).await.unwrap();
    assert!(!(fs::read_to_string(backup).unwrap() + &fleet.logs()).contains(PASSWORD));
}
