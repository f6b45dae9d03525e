//! Secrets are planted, used, and then looked for.

use std::{fs, os::unix::fs::PermissionsExt, time::Duration};

use tartfleet_model::access::Role;
use tartfleet_sim::{
    Behaviour, GitHub, JobSpec, Launcher, Mac,
    aws::{self, Aws, GroupSpec},
    github::{App, AppKey, JobState, Settings, TOKEN, TokenKind},
};
use tartfleet_tests::{
    AWS_SECRET_KEY, Deployment, PATIENCE, SECRET, Source, eventually, metrics_of, program, run,
};
use tokio::process::Command;

use crate::{members::join, up::Up};

/// What each is, and its text.
type Secrets = Vec<(String, String)>;

fn with_app(key: &AppKey) -> Settings {
    Settings { app: Some(App::new(123, key.clone())), ..Settings::default() }
}

/// The pool `macos` has an App and a scale set, and `other` has a token and webhooks.
fn fleet_yaml(github: &GitHub) -> String {
    let (url, keys) = (github.url(), "image: registry.example.com/ci/xcode:26, warm: 0");
    let files = "token_file: github-token, webhook_secret_file: webhook-secret";
    format!(
        "github: {{url: '{url}/acme', app: {{id: 123, key_file: app.pem}}}}
pools:
  - {{name: macos, {keys}}}
  - {{name: other, {keys}, demand: webhook, github: {{url: '{url}/acme/web', {files}}}}}
"
    )
}

/// Those that were planted, and those that GitHub has given out for a job that has started.
fn secrets(github: &GitHub, key: &AppKey, join_token: &str) -> Secrets {
    let configs = github.records().jit_configs;
    let planted = [
        ("the GitHub token", TOKEN),
        ("the App's key", key.pkcs8_pem.lines().nth(5).unwrap()),
        ("the webhook's secret", SECRET),
        ("the join token", join_token.split_at(join_token.len() - 30).1),
        ("the JIT config", &configs[0].encoded),
    ];
    let mut secrets = Vec::from_iter(planted.map(|(what, text)| (what.into(), text.into())));
    for kind in
        [TokenKind::Installation, TokenKind::Registration, TokenKind::Admin, TokenKind::Queue]
    {
        let tokens = github.tokens(kind);
        assert!(!tokens.is_empty(), "no {kind:?} token was used");
        secrets.extend(tokens.into_iter().map(|token| (format!("a {kind:?} token"), token)));
    }
    secrets
}

/// `decoy` is no secret and went the same way, so the search would find one that is.
fn assert_has_none(secrets: &Secrets, place: &str, text: &str, decoy: &str) {
    assert!(text.contains(decoy), "{decoy} is not in {place}");
    let found = secrets.iter().filter(|(_, secret)| text.contains(secret));
    assert_eq!(Vec::from_iter(found.map(|(what, _)| what.as_str())), [""; 0], "in {place}");
}

#[tokio::test]
async fn no_secret_is_in_the_store_a_log_a_metric_or_an_argument_list() {
    let (key, aws) =
        (AppKey::generate().unwrap(), Aws::start(aws::Settings::instant()).await.unwrap());
    let source = Source::ScaleSet(Settings::default().flow);
    let mut fleet = Deployment::start(source, with_app(&key), &[]).await;
    fleet.write_secret("app.pem", &key.pkcs8_pem);
    aws.add_group("us-east-1", "macs", GroupSpec::default());
    let group = "name: m2pro, cpu: 12, memory: 32GiB, price_per_hour: 1.56, min_hosts: 1, max_hosts: 1, \
        ec2: {region: us-east-1, auto_scaling_group: macs}";
    fleet.apply(&format!("{}node_groups: [{{{group}}}]", fleet_yaml(&fleet.github))).await.unwrap();
    fleet.add_node(Default::default()).await;
    fleet.join_scaler().await;
    let mut scaler = fleet.start_scaler(aws.url());
    let token = fleet.admin.create_token(Role::Viewer, Duration::from_mins(5), 2).await.unwrap();
    join(&fleet, &token, Role::Viewer, "ada", "ada").await.unwrap();
    fleet.admin.revoke_token(&token).await.expect_err("a token is not its id");
    fleet.until_scopes_are_swept().await;
    fleet.start_endless_job().await;
    eventually("the scaler has bought a host", async || !aws.records().hosts.is_empty()).await;

    let mut metrics = String::new();
    for service in [&mut fleet.controller, &mut fleet.scheduler, &mut fleet.nodes[0].tarter] {
        metrics += &metrics_of(service).await;
    }
    let processes = run(Command::new("ps").args(["-A", "-ww", "-o", "args="])).await.unwrap();
    let folder = fleet.path("").display().to_string();
    let ours = String::from_iter(processes.lines().filter(|line| line.contains(&folder)));
    let arguments = format!("{ours}{:?}", fleet.nodes[0].mac.record().unwrap().calls());
    let runner = fleet.admin.runners(false).await.unwrap()[0].runner.name.to_string();

    let mut secrets = secrets(&fleet.github, &key, &token);
    secrets.push(("the AWS key".into(), AWS_SECRET_KEY.into()));
    for (place, text, decoy) in [
        ("the store", format!("{:?}", fleet.etcd.dump().await), "app.pem"),
        ("the logs", fleet.logs(), "ada"),
        ("the metrics", metrics, "macos"),
        ("the processes", ours, &runner),
        ("the arguments", arguments, &runner),
        ("the scaler's log", scaler.logs(), "is the active one"),
        ("the scaler's metrics", metrics_of(&mut scaler).await, "m2pro"),
        ("the calls to AWS", format!("{:?}", aws.records().calls), "AllocateHosts"),
    ] {
        assert_has_none(&secrets, place, &text, decoy);
    }
}

#[tokio::test]
async fn no_secret_is_in_the_file_store_its_backup_or_the_log_of_up() {
    let key = AppKey::generate().unwrap();
    let github = GitHub::start(with_app(&key)).await.unwrap();
    let (up, yaml) = (Up::new(&github), fleet_yaml(&github));
    for (file, text) in [
        ("fleet.yaml", yaml.as_str()),
        ("app.pem", &key.pkcs8_pem),
        ("github-token", TOKEN),
        ("webhook-secret", SECRET),
    ] {
        fs::write(up.path(file), text).unwrap();
    }
    let launcher = Launcher::new(program("tartfleet-sim").as_std().get_program());
    let mac = Mac::create(up.path("mac"), &launcher, Behaviour::default()).unwrap();
    let daemon = up.start_on(&mac).await;
    let token = up.tartfleet(&["token", "create"]).await.unwrap();
    let job = github.queue(JobSpec::new(["macos"]).endless());
    github.wait_until(PATIENCE, |records| records.is(job, JobState::InProgress)).await.unwrap();
    up.tartfleet(&["backup", "backup"]).await.unwrap();
    mac.power_off().unwrap();

    let secrets = secrets(&github, &key, token.trim());
    let runner = &github.records().jit_configs[0].runner_name;
    // The file is read raw, so its freed pages are searched too.
    for file in ["data/store.redb", "backup"] {
        let bytes = fs::read(up.path(file)).unwrap();
        assert_has_none(&secrets, file, &String::from_utf8_lossy(&bytes), runner);
    }
    assert_has_none(&secrets, "the log", &daemon.logs(), runner);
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
        assert_eq!(
            warnings.iter().any(|warning| warning.contains("github-token is open")),
            is_named
        );
    }
}
