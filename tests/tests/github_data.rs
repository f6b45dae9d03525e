//! Checks against data that GitHub publishes. `GITHUB_DATA` names its folder.
#![allow(clippy::unwrap_used, clippy::expect_used, clippy::indexing_slicing)]

use std::{collections::HashSet, fs, path::PathBuf, process::Stdio};

use serde_json::json;
use tartfleet_github::{Archive, Clients, Priority, Timeouts};
use tartfleet_model::base::Period;
use tartfleet_model::fleet::{Demand, Fleet};
use tartfleet_model::github::{GitHubJobId, Registrar};
use tartfleet_service::Secrets;
use tartfleet_sim::{
    GitHub, JobSpec,
    github::{App, AppKey, Endpoint, Request, Scope, Settings, TOKEN},
};
use tartfleet_tests::{Deployment, eventually, free_port, http_client};
use tokio::process::Command;

fn data(path: &str) -> PathBuf {
    PathBuf::from(std::env::var_os("GITHUB_DATA").expect("set GITHUB_DATA")).join(path)
}

#[tokio::test]
#[ignore = "needs GitHub's example payloads; .ci/run runs it"]
async fn githubs_example_payloads_are_understood() {
    let fleet = Deployment::new().await;
    let pool = |name, owner, labels| {
        let github = fleet.github_keys().replace("/acme", owner);
        format!(
            "  - {{name: {name}, image: base, demand: webhook, labels: {labels}, github: {{{github}}}}}\n"
        )
    };
    let pools = pool("hello", "/Codertocat", "[ubuntu-latest]")
        + &pool("gated", "/lineville", "[self-hosted, k8s]");
    fleet.apply(&format!("pools:\n{pools}")).await.unwrap();

    // The stand-in has no such jobs, and a sweep would find that out.
    fleet.until_scopes_are_swept().await;

    let mut fed = Vec::new();
    for (file, jobs, runners) in [
        ("ping.with-organization", json!([]), 0),
        ("push", json!([]), 0),
        ("workflow_job.waiting", json!([]), 0),
        ("workflow_job.queued", json!([[289782451, "queued"]]), 1),
        ("workflow_job.in_progress", json!([[289782451, "running"]]), 0),
        ("workflow_job.completed.success.with-organization", json!([[289782451, "completed"]]), 0),
        ("workflow_job.queued", json!([[289782451, "completed"]]), 0),
    ] {
        let path = data(&format!("webhooks/{file}.json"));
        assert_eq!(
            fleet.post(file.split('.').next().unwrap(), fs::read(&path).unwrap()).await,
            200,
            "{file}"
        );
        let listed =
            fleet.get("jobs").await.into_iter().map(|job| json!([job["github_id"], job["state"]]));
        assert_eq!(json!(listed.collect::<Vec<_>>()), jobs, "{file}");
        eventually(file, async || fleet.get("runners").await.len() == runners).await;
        fed.push(path);
    }
    assert_eq!(fleet.admin.jobs(true).await.unwrap().len(), 2, "the unapproved job is remembered");
    for path in fs::read_dir(data("webhooks")).unwrap().map(|entry| entry.unwrap().path()) {
        assert!(
            fed.contains(&path) || path.extension().unwrap() != "json",
            "{path:?} was not fed in"
        );
    }
}

/// Drives every REST call that tartfleet has against the stand-in, then puts each to Prism, which
/// checks it against the description.
#[tokio::test]
#[ignore = "needs GitHub's API description; .ci/run runs it"]
async fn every_rest_request_fits_githubs_description() {
    let key = AppKey::generate().unwrap();
    let settings = Settings { app: Some(App::new(1, key.clone())), ..Settings::default() };
    let github = GitHub::start(settings).await.unwrap();
    let secrets = tempfile::tempdir().unwrap();
    fs::write(secrets.path().join("token"), TOKEN).unwrap();
    fs::write(secrets.path().join("key"), key.pkcs1_pem).unwrap();
    let clients = Clients::new(Secrets::new(secrets.path()), Timeouts::default());
    let job = github.queue(JobSpec::new(["other"]));
    github.add_runner_group(Scope::Organisation("acme".into()), "iOS", None);
    github.add_runner_group(Scope::Enterprise("big".into()), "iOS", None);

    let (token, app) = ("token_file: token", "app: {id: 1, key_file: key}");
    for (scope, login) in [
        ("acme/app", token),
        ("acme/app", app),
        ("acme", token),
        ("acme", app),
        ("enterprises/big", token),
    ] {
        let yaml = format!("github: {{url: '{}/{scope}', {login}}}\npools: []", github.url());
        let client = clients.get(&Fleet::parse(&yaml).unwrap().github.unwrap());
        let (name, demand) = ("tf-00000000-000000000000".parse().unwrap(), Demand::Webhook);
        let group = (scope != "acme/app").then(|| "iOS".parse().unwrap());
        let registrar = Registrar::Rest { labels: ["macos".parse().unwrap()].into(), group };
        let (id, _) = client.register(&name, &registrar).await.unwrap().into_parts();
        client.registrations(demand).await.unwrap();
        client.find_registration(demand, &name).await.unwrap();
        client.delete_registration(demand, &name, id).await.unwrap();
        client.registration_token().await.unwrap();
        client.runner_program(Priority::Start).await.unwrap();
        client.repositories(Priority::Start).await.unwrap();
        let run = client.active_runs(Priority::Start, "acme/app").await.unwrap()[0].id;
        client.jobs_of_run(Priority::Start, "acme/app", run).await.unwrap();
        client.job(Priority::Start, "acme/app", GitHubJobId(job.0)).await.unwrap();
        client.run_origin("acme/app", run).await.unwrap();
        let month = Period::month_of(tartfleet_service::now());
        Archive { client: &client, on_progress: &|_| () }.jobs("acme/app", month).await.unwrap();
    }
    let records = github.records();
    let endpoints: HashSet<_> =
        records.rest_calls().map(|call| format!("{:?}", call.endpoint.unwrap())).collect();
    assert_eq!(endpoints.len(), 17, "{endpoints:?}");

    let port = free_port().to_string();
    let mut prism = Command::new("prism");
    prism
        .args(["mock", "-h", "127.0.0.1", "-p", &port, "--multiprocess=false"])
        .arg(data("github-openapi.json"));
    let _prism = prism.stdout(Stdio::null()).kill_on_drop(true).spawn().expect("prism is missing");
    let http = http_client();
    let replay = async |call: &Request| {
        // The description's text asks for a range in `created`, and its schema allows only one time.
        let query = call.query.split_once("..").map(|(_, rest)| format!("created={rest}"));
        let query = query.as_ref().unwrap_or(&call.query);
        let url = format!("http://127.0.0.1:{port}{}?{query}", call.path);
        let mut request = http.request(call.method.parse().unwrap(), url);
        let headers = [
            ("Accept", &call.accept),
            ("Content-Type", &call.content_type),
            ("X-GitHub-Api-Version", &call.api_version),
        ];
        for (name, value) in headers {
            request = value.iter().fold(request, |request, value| request.header(name, value));
        }
        if !call.body.is_empty() {
            request = request.body(call.body.clone());
        }
        let answer = request.send().await.ok()?;
        // GitHub's own example answers break its description, which is not our concern.
        let violations =
            answer.headers().get("sl-violations").and_then(|value| value.to_str().ok());
        Some(
            answer.status().is_success()
                && !violations
                    .is_some_and(|violation| violation.contains(r#""location":["request""#)),
        )
    };
    let first = records.calls_to(Endpoint::GenerateJitConfig).next().unwrap();
    eventually("prism answers", async || replay(first).await.is_some()).await;
    // A cut-down description may lack the operations that only build caches use.
    let description = fs::read_to_string(data("github-openapi.json")).unwrap();
    let is_described = |call: &&Request| match call.endpoint.unwrap() {
        Endpoint::GetRepository => description.contains(r#""repos/get""#),
        Endpoint::ListTags => description.contains(r#""repos/list-tags""#),
        Endpoint::CompareCommits => description.contains("repos/compare-commits"),
        _ => true,
    };
    for call in records.rest_calls().filter(is_described) {
        assert_eq!(replay(call).await, Some(true), "{call:?}");
    }
    let broken = Request { body: first.body.replace("runner_group_id", "group"), ..first.clone() };
    assert_eq!(replay(&broken).await, Some(false), "the check can fail");
}
