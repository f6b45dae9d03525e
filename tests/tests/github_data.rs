//! Checks against data that GitHub publishes. `GITHUB_DATA` names its folder.
#![allow(clippy::unwrap_used, clippy::expect_used, clippy::indexing_slicing)]

use std::{fs, path::PathBuf};

use serde_json::json;
use tartfleet_tests::{Deployment, eventually};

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
    assert_eq!(fleet.admin.jobs(true).await.unwrap().len(), 2, "the held job is remembered");
    for path in fs::read_dir(data("webhooks")).unwrap().map(|entry| entry.unwrap().path()) {
        assert!(
            fed.contains(&path) || path.extension().unwrap() != "json",
            "{path:?} was not fed in"
        );
    }
}
