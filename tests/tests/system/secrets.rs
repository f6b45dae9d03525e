//! Secrets are planted, used, and then looked for.

use std::{fs, os::unix::fs::PermissionsExt, time::Duration};

use tartfleet_model::Role;
use tartfleet_sim::github::{App, AppKey, Settings, TOKEN};
use tartfleet_tests::{Deployment, SECRET, Source, run};
use tokio::process::Command;

use crate::access::join;

#[tokio::test]
async fn no_secret_is_in_the_store_a_log_a_metric_or_an_argument_list() {
    let key = AppKey::generate().unwrap();
    let settings = Settings { app: Some(App::new(123, key.clone())), ..Settings::default() };
    let mut fleet = Deployment::start(Source::Webhooks, settings, &[]).await;
    fleet.write_secret("app.pem", &key.pkcs8_pem);
    let (github, keys) = (fleet.github_keys(), fleet.pool_keys());
    let app = github.replace("token_file: github-token", "app: {id: 123, key_file: app.pem}");
    let other =
        format!("{{name: other, {keys}, github: {{{}}}}}", github.replace("/acme", "/acme/web"));
    let yaml = format!("github: {{{app}}}\npools: [{{name: macos, {keys}}}, {other}]");
    fleet.apply(&yaml).await.unwrap();
    fleet.add_node(Default::default()).await;
    let token = fleet.admin.create_token(Role::Viewer, Duration::from_mins(5), 2).await.unwrap();
    join(&fleet, &token, Role::Viewer, "ada", "ada").await.unwrap();
    fleet.admin.revoke_token(&token).await.expect_err("a token is not its id");
    fleet.wait_for_sweeps().await;
    fleet.start_held_job().await;

    let mut metrics = String::new();
    let http = reqwest::Client::builder().no_proxy().tls_certs_only([]).build().unwrap();
    for service in [&mut fleet.controller, &mut fleet.scheduler, &mut fleet.nodes[0].tarter] {
        let url = format!("http://{}/metrics", service.address("http").await.unwrap());
        metrics += &http.get(url).send().await.unwrap().text().await.unwrap();
    }
    let processes = run(Command::new("ps").args(["-A", "-ww", "-o", "args="])).await.unwrap();
    let folder = fleet.path("").display().to_string();
    let ours = String::from_iter(processes.lines().filter(|line| line.contains(&folder)));
    let arguments = format!("{ours}{:?}", fleet.nodes[0].mac.record().unwrap().calls());
    let store = format!("{:?}", fleet.etcd.dump().await);

    let configs = fleet.github.records().jit_configs;
    let secrets = [
        ("the GitHub token", TOKEN),
        ("the App's key", key.pkcs8_pem.lines().nth(5).unwrap()),
        ("the webhook's secret", SECRET),
        ("the join token", token.split_at(token.len() - 30).1),
        ("the JIT config", &configs[0].encoded),
    ];
    // What is no secret and went the same way is found, so the search would find one that is.
    let runner = fleet.admin.runners(false).await.unwrap()[0].runner.name.to_string();
    for (place, text, decoy) in [
        ("the store", &store, "app.pem"),
        ("the logs", &fleet.logs(), "ada"),
        ("the metrics", &metrics, "macos"),
        ("the processes", &ours, &runner),
        ("the arguments", &arguments, &runner),
    ] {
        let sought = secrets.iter().copied().chain([("the decoy", decoy)]);
        let found = sought.filter(|(_, secret)| text.contains(secret)).map(|(what, _)| what);
        assert_eq!(Vec::from_iter(found), ["the decoy"], "in {place}");
    }
}

#[tokio::test]
async fn keys_are_written_private_and_a_secret_that_is_not_is_named() {
    let fleet = Deployment::with_pool("", 1).await;
    for file in ["data/ca/ca-key.pem", "data/admin/key.pem", "mac-1/node/key.pem", "data/ca"] {
        let mode = fs::metadata(fleet.path(file)).unwrap().permissions().mode();
        assert_eq!(mode & 0o077, 0, "{file}");
    }
    let yaml = fs::read_to_string(fleet.path("fleet.yaml")).unwrap();
    for (mode, is_named) in [(0o644, true), (0o600, false)] {
        let file = fleet.path("data/secrets/github-token");
        fs::set_permissions(file, fs::Permissions::from_mode(mode)).unwrap();
        let warnings = fleet.admin.apply(&yaml, true).await.unwrap().warnings;
        assert_eq!(warnings.iter().any(|it| it.contains("github-token is open")), is_named);
    }
}
