//! `why`, `init` and `doctor`.

use std::fs;

use serde_json::Value;
use tartfleet_sim::{
    GitHub, JobSpec,
    github::{Access, Hook, JobId, JobState, Settings, TOKEN},
};
use tartfleet_tests::{Deployment, Source, eventually, on_every_source, program, run};

fn url(fleet: &Deployment, job: JobId) -> String {
    let run = fleet.github.records().job(job).unwrap().run_id();
    format!("{}/acme/app/actions/runs/{run}/job/{}?pr=7", fleet.github.url(), job.0)
}

async fn why_says(fleet: &Deployment, job: &str, words: &[&str]) {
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
    fleet.github_sees(|it| it.is(job, JobState::InProgress)).await;
    why_says(&fleet, &id, &["running on mac-1"]).await;
    fleet.github.release(job).unwrap();
    let story = ["on mac-1", "ci/xcode@sha256:", "VM booted", "job ended: success", "runner gone"];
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

#[tokio::test]
async fn init_writes_a_file_that_doctor_guides_to_health() {
    let (folder, github) =
        (tempfile::tempdir().unwrap(), GitHub::start(Settings::default()).await.unwrap());
    let tartfleet = |arguments: &[&str]| {
        let mut command = program("tartfleet");
        command.current_dir(folder.path()).args(arguments);
        command
    };
    let doctor = async |healthy: bool, words: &str| {
        let output = tartfleet(&["doctor", "-f", "fleet.yaml"]).output().await.unwrap();
        let said = String::from_utf8(output.stdout).unwrap();
        assert!(output.status.success() == healthy && said.contains(words), "{words:?}: {said}");
        said
    };
    let url = format!("{}/acme/", github.url());
    run(&mut tartfleet(&["init", &url])).await.unwrap();
    assert!(run(&mut tartfleet(&["init", &url])).await.unwrap_err().contains("exists already"));

    let (token, file) = (folder.path().join("github-token"), folder.path().join("fleet.yaml"));
    let said = doctor(false, "there is no such file; create it").await;
    assert_eq!(said.matches("github-token").count(), 1, "{said}");
    fs::write(&token, "wrong").unwrap();
    doctor(false, "put a valid token in token_file").await;
    fs::write(&token, TOKEN).unwrap();
    for access in [Access::Forbidden, Access::Hidden] {
        github.change_faults(|faults| faults.runners_permission = access);
        doctor(false, "grant Self-hosted runners: write").await;
    }
    github.change_faults(|faults| faults.runners_permission = Access::Granted);
    doctor(true, "its scale set will be made").await;
    assert!(github.records().scale_sets.is_empty(), "it changes nothing");

    let yaml = fs::read_to_string(&file).unwrap();
    fs::write(&file, yaml.replace("# runner_group", "runner_group")).unwrap();
    doctor(false, "there is no runner group \"iOS\"").await;

    let hooked = yaml.replace("    cpu:", "    demand: webhook\n    cpu:");
    fs::write(
        &file,
        hooked.replace("  token_file", "  webhook_secret_file: github-token\n  token_file"),
    )
    .unwrap();
    github.add_repository("acme/app");
    github.change_faults(|faults| faults.actions_permission = Access::Forbidden);
    doctor(false, "grant Actions: read").await;
}
