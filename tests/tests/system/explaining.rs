//! `why`.

use serde_json::Value;
use tartfleet_sim::{
    JobSpec,
    github::{Hook, JobId, JobState},
};
use tartfleet_tests::{Deployment, Source, eventually, on_every_source};

pub fn url(fleet: &Deployment, job: JobId) -> String {
    let run = fleet.github.records().job(job).unwrap().run_id();
    format!("{}/acme/app/actions/runs/{run}/job/{}?pr=7", fleet.github.url(), job.0)
}

pub async fn why_says(fleet: &Deployment, job: &str, words: &[&str]) {
    let mut said = String::new();
    eventually(&format!("why says {words:?}"), async || {
        let now = fleet.tartfleet(&["why", job]).await.unwrap_or_else(|error| error);
        if now != std::mem::replace(&mut said, now.clone()) {
            println!("{now}");
        }
        words.iter().all(|word| said.contains(word))
    })
    .await;
}

async fn why_follows_a_job_from_its_wait_to_its_end(source: Source) {
    let fleet = Deployment::on(source, "idle_timeout: 2s", 1).await;
    if source != Source::Webhooks {
        drop(fleet.github.capture_webhooks(Hook::default()));
    }
    fleet.tartfleet(&["cordon", "mac-1"]).await.unwrap();
    let (name, branch) = ("build \u{1b}[31m".into(), "fix/\u{202e}it".into());
    let job = fleet.github.queue(JobSpec { name, branch, ..JobSpec::new(["macos"]).endless() });
    let (url, id) = (url(&fleet, job), job.0.to_string());
    let title = "build  [31m in acme/app, on fix/ it";
    why_says(&fleet, &url, &[title, "queued in macos", "1 node: 1 cordoned", "uncordon"]).await;
    why_says(&fleet, url.split("/job/").next().unwrap(), &["1 job waits"]).await;

    let mistyped = fleet.github.queue(JobSpec::new(["mac-os"]));
    why_says(&fleet, &mistyped.0.to_string(), &["No pool has", "runs-on: macos"]).await;
    fleet.github.cancel(mistyped).unwrap();

    fleet.tartfleet(&["uncordon", "mac-1"]).await.unwrap();
    fleet.github_sees(|records| records.is(job, JobState::InProgress)).await;
    why_says(&fleet, &id, &["running on mac-1"]).await;
    fleet.github.release(job).unwrap();
    let story = ["on mac-1", "ci/xcode:26@", "VM booted", "job ended: success", "runner gone"];
    why_says(&fleet, &url, &story).await;
    let ours = fleet.get("jobs").await[0]["id"].as_str().unwrap().to_owned();
    why_says(&fleet, &ours, &story).await;
    let json = fleet.tartfleet(&["why", &url, "-o", "json"]).await.unwrap();
    let json: Value = serde_json::from_str(&json).unwrap();
    assert_eq!((&json["verdict"], &json["job"]["id"]), (&"ended".into(), &ours.into()));
    assert_eq!(json["job"]["branch"], "fix/ it");

    for (query, cure) in [
        ("nonsense", "the URL"),
        ("1", "its URL"),
        (&url.replace("acme", "beta"), "no github block"),
    ] {
        let refusal = fleet.tartfleet(&["why", query]).await.unwrap_err();
        assert!(refusal.contains(cure), "{refusal}");
    }
}

on_every_source!(why_follows_a_job_from_its_wait_to_its_end);

#[tokio::test]
async fn why_tells_of_a_job_that_github_has_not_offered() {
    let fleet = Deployment::on(Source::GITHUB_COM, "max_runners: 1", 0).await;
    fleet.github.queue(JobSpec { name: "first".into(), ..JobSpec::new(["macos"]) });
    eventually("it is assigned", async || fleet.get("jobs").await.len() == 1).await;
    let beyond = fleet.github.queue(JobSpec::new(["macos"]));
    why_says(&fleet, &url(&fleet, beyond), &["has not offered it", "max_runners is 1"]).await;
}
