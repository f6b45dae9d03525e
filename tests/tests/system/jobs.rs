//! The main job: from a queued job to a fresh VM, and back to nothing.

use std::{collections::BTreeSet, time::Duration};

use nix::sys::signal::Signal;
use tartfleet_sim::{
    Behaviour, JobSpec,
    github::{Effect, Endpoint, Hook, JobState, RestFault, TOKEN},
    mac::{Fault, FaultKind, TART_2_35, TART_2_41},
};
use tartfleet_tests::{Deployment, Queue, SECRET, Source, eventually, on_every_source};

#[tokio::test]
async fn jobs_from_sqs_each_run_in_a_fresh_vm_and_leave_nothing() {
    let (mut fleet, queue) = tokio::join!(Deployment::new(), Queue::new());
    let yaml = format!(
        "github: {{{}, sqs_queue_url: '{}'}}
pools:
  - {{name: small, image: registry.example.com/ci/xcode:26, demand: webhook, warm: 0, idle_timeout: 2s,
     labels: [self-hosted, macOS]}}
  - {{name: large, image: registry.example.com/ci/xcode:27, demand: webhook, warm: 0, idle_timeout: 2s,
     cpu: 8, memory: 16GB}}",
        fleet.github_keys(),
        queue.url
    );
    fleet.apply(&yaml).await.unwrap();
    for version in [TART_2_35, TART_2_41] {
        fleet.add_node(Behaviour { version, ..Behaviour::default() }).await;
    }
    fleet.until_nodes_have_images().await;

    // Bad messages come first, and must not block the good ones.
    queue.send("not even JSON", &[]).await;
    queue.send(r#"{"action":"queued"}"#, &[("signature", "sha256=00")]).await;
    queue.forward(fleet.github.capture_webhooks(Hook::signed(SECRET)));
    for labels in [&["Self-Hosted", "macos"][..], &["small"], &["large"]].repeat(3) {
        fleet.github.queue(JobSpec::new(labels.to_vec()).lasting(Duration::from_millis(300)));
    }
    fleet.assert_all_ran().await;
    eventually("the queue is empty", async || queue.is_empty().await).await;

    let github = fleet.github.records();
    let macs: Vec<_> =
        fleet.nodes.iter().map(|node| node.mac.record().unwrap().without_test_vms()).collect();
    assert!(macs.iter().all(|mac| !mac.booted().is_empty() && mac.pulled().len() == 2));
    let booted: Vec<_> = macs.iter().flat_map(|mac| mac.booted()).collect();
    let runners: BTreeSet<_> = github.jobs.iter().map(|job| &job.runner_name).collect();
    assert_eq!(runners.len(), 9, "no VM ran two jobs");
    for job in &github.jobs {
        let (cpu, mib) = if job.spec.labels == ["large"] { (8, 16384) } else { (4, 8192) };
        assert!(booted.contains(&(job.runner_name.as_deref().unwrap(), cpu, mib)), "{job:?}");
    }
    eventually("every job is listed as completed", async || {
        let jobs = fleet.get("jobs").await;
        jobs.len() == 9 && jobs.iter().all(|job| job["state"] == "completed")
    })
    .await;
    eventually("only the history is stored", async || {
        let live = ["/runners/", "/registrations/", "/jobs/"];
        fleet
            .etcd
            .dump()
            .await
            .iter()
            .all(|(key, _)| !live.iter().any(|secret| key.contains(secret)))
    })
    .await;

    let calls: Vec<_> = macs.iter().flat_map(|mac| mac.calls()).collect();
    let visible = format!("{}{:?}{calls:?}", fleet.logs(), fleet.etcd.dump().await);
    let configs = github.jit_configs.iter().map(|config| config.encoded.as_str());
    for secret in configs.chain([TOKEN, SECRET]) {
        assert!(!visible.contains(secret), "a secret is in a log, the store or an argument list");
    }

    for node in &mut fleet.nodes {
        assert!(node.tarter.stop(Signal::SIGTERM).await.unwrap().success());
    }
    assert!(fleet.scheduler.stop(Signal::SIGINT).await.unwrap().success());
    assert!(fleet.controller.stop(Signal::SIGTERM).await.unwrap().success());
}

#[tokio::test]
async fn with_no_node_a_runner_waits_with_its_reason_and_costs_no_call() {
    let mut fleet = Deployment::with_pool("max_runners: 2", 0).await;
    for _ in 0..3 {
        fleet.github.queue(JobSpec::new(["macos"]));
    }
    eventually("all are queued", async || fleet.get("pools").await[0]["queued"] == 3).await;
    eventually("two runners wait", async || fleet.get("runners").await.len() == 2).await;
    for runner in fleet.get("runners").await {
        assert_eq!((&runner["phase"], &runner["pool"]), (&"Pending".into(), &"macos".into()));
        assert_eq!(runner["waiting"], "no node has joined");
    }
    assert_eq!(fleet.github.records().calls_to(Endpoint::GenerateJitConfig).count(), 0);

    fleet.apply_pool("max_runners: 2, idle_timeout: 2s").await;
    fleet.add_node(Behaviour::default()).await;
    fleet.assert_all_ran().await;
}

#[tokio::test]
async fn an_unapproved_job_runs_once_it_is_approved() {
    let fleet = Deployment::with_pool("idle_timeout: 1s", 1).await;
    let job = fleet.github.queue(JobSpec::new(["macos"]).needing_approval());
    eventually("it is unapproved, and has no runner", async || {
        let jobs = fleet.admin.jobs(true).await.unwrap();
        jobs.iter().any(|job| job.state == tartfleet_model::job::JobState::Unapproved)
            && fleet.get("runners").await.is_empty()
    })
    .await;
    fleet.github.approve(job).unwrap();
    fleet.assert_all_ran().await;
}

#[tokio::test]
async fn a_booted_vm_waits_while_github_refuses_its_token() {
    let fleet = Deployment::with_pool("", 1).await;
    fleet.write_secret("github-token", "expired");
    let job = fleet.github.queue(JobSpec::new(["macos"]));
    eventually("the pool says why", async || {
        fleet.get("pools").await[0]["waiting"].as_str().is_some_and(|why| why.contains("401"))
    })
    .await;
    assert!(fleet.github.records().is(job, JobState::Queued));

    fleet.write_secret("github-token", TOKEN);
    fleet.assert_all_ran().await;
    assert_eq!(fleet.nodes[0].mac.record().unwrap().without_test_vms().booted().len(), 1);
}

async fn a_job_is_stopped_at_job_timeout(source: Source) {
    let fleet = Deployment::on(source, "job_timeout: 1s", 1).await;
    fleet.start_endless_job().await;
    assert!(fleet.assert_nothing_left().await.jobs[0].killed);
    let listing = fleet.tartfleet(&["get", "runners", "--all"]).await.unwrap();
    assert!(listing.contains("Finished") && listing.contains("job_timeout"), "{listing}");
}

async fn a_failed_start_is_tried_again_under_a_new_name(source: Source) {
    let fleet = Deployment::on(source, "", 1).await;
    fleet.until_nodes_are_tested().await;
    fleet.nodes[0].mac.inject(Fault::new(FaultKind::Crash).times(1)).unwrap();
    fleet.github.queue(JobSpec::new(["macos"]));
    fleet.assert_all_ran().await;
    let record = fleet.nodes[0].mac.record().unwrap().without_test_vms();
    assert!(matches!(record.cloned()[..], [first, second] if first != second));
}

async fn a_registration_whose_answer_was_lost_is_found_and_deleted(source: Source) {
    let fleet = Deployment::on(source, "", 1).await;
    let lost = RestFault::new(Effect::ActThenStatus(502));
    fleet.github.inject(lost.on(source.jit_endpoint()).times(1));
    fleet.github.queue(JobSpec::new(["macos"]));
    fleet.assert_all_ran().await;
    assert_eq!(fleet.github.records().jit_configs.len(), 2);
}

async fn each_job_gets_a_fresh_vm_for_at_most_three_rest_calls(source: Source) {
    let fleet = Deployment::on(source, "idle_timeout: 2s", 2).await;
    fleet.until_nodes_have_images().await;
    for _ in 0..10 {
        fleet.github.queue(JobSpec::new(["macOS"]).lasting(Duration::from_millis(200)));
    }
    fleet.assert_all_ran().await;
    let github = fleet.github.records();
    let runners: BTreeSet<_> = github.jobs.iter().map(|job| &job.runner_name).collect();
    assert_eq!(runners.len(), 10);
    // Setting up is counted too.
    assert!(github.rest_calls().count() <= 30, "{:#?}", github.requests);
    eventually("each job is listed once", async || {
        let jobs = fleet.get("jobs").await;
        jobs.len() == 10
            && jobs.iter().all(|job| job["state"] == "completed" && job["pool"] == "macos")
    })
    .await;
}

on_every_source!(
    each_job_gets_a_fresh_vm_for_at_most_three_rest_calls,
    a_job_is_stopped_at_job_timeout,
    a_failed_start_is_tried_again_under_a_new_name,
    a_registration_whose_answer_was_lost_is_found_and_deleted
);
