//! `label`, `cordon` and `drain` on several nodes, and `cancel`.

use std::time::Duration;

use nix::sys::signal::Signal;
use serde_json::Value;
use tartfleet_model::access::Role;
use tartfleet_sim::{JobSpec, github::JobState};
use tartfleet_tests::{Deployment, Source, eventually, on_every_source};

use crate::members::{denied, member};

async fn run(fleet: &Deployment, line: &str) -> Result<String, String> {
    fleet.tartfleet(&Vec::from_iter(line.split(' '))).await
}

#[tokio::test]
async fn a_label_from_the_centre_routes_jobs_and_outlasts_restarts_and_the_nodes_own() {
    let mut fleet = Deployment::with_pool("selector: {rack: a}", 2).await;
    let job = fleet.github.queue(JobSpec::new(["macos"]));
    run(&fleet, "label mac-2 mac-9 rack=a").await.unwrap_err();
    assert!(run(&fleet, "label -l rack=a old=yes").await.unwrap_err().contains("no node matches"));
    assert_eq!(run(&fleet, "label mac-2 rack=a").await.unwrap(), "mac-2 is labelled.\n");
    fleet.github_sees(|records| records.is(job, JobState::Completed)).await;
    assert!(run(&fleet, "label mac-2 rack=b").await.unwrap_err().contains("--overwrite"));

    fleet.controller.stop(Signal::SIGKILL).await.unwrap();
    fleet.nodes[1].tarter.stop(Signal::SIGTERM).await.unwrap();
    fleet.restart_controller();
    fleet.nodes[1].restart_with(&["--label", "rack=z"]);
    eventually("it reports its own label", async || {
        let described = run(&fleet, "describe node mac-2").await.unwrap_or_default();
        described.contains("tartfleet label  the node reports z")
    })
    .await;
    let listed = run(&fleet, "get nodes -l rack!=a -o wide").await.unwrap();
    assert!(listed.contains("mac-1") && !listed.contains("mac-2"), "{listed}");
    assert!(listed.contains("TARTER") && listed.contains("UPTIME"), "{listed}");
    assert_eq!(run(&fleet, "get tokens -o wide").await, run(&fleet, "get tokens").await);

    fleet.nodes[1].tarter.stop(Signal::SIGTERM).await.unwrap();
    run(&fleet, "label mac-2 rack-").await.unwrap();
    assert_eq!(fleet.get("nodes").await[1]["labels"]["rack"], "z");
    assert!(run(&fleet, "label mac-2 rack-").await.unwrap_err().contains("reports rack itself"));
}

#[tokio::test]
async fn only_an_admin_sets_the_labels_that_guard_a_mac() {
    let fleet = Deployment::with_pool("", 1).await;
    fleet.write_secret("key", "hunter2");
    let release = "selector: {signing: yes}, secrets: {env: {KEY: key}}";
    fleet.apply_pools(&[("release", release), ("forks", "selector: {forks: yes}")]).await;
    let operator = member(&fleet, Role::Operator, "olga").await;
    let label = async |change: &str| {
        operator.label(&["mac-1".parse().unwrap()], &[change.parse().unwrap()], true).await
    };
    label("rack=a").await.unwrap();
    assert!(denied(label("dedicated=payments").await) && denied(label("signing=yes").await));
    run(&fleet, "label mac-1 signing=yes").await.unwrap();
    assert!(denied(label("forks=yes").await) && denied(label("signing-").await));
}

#[tokio::test]
async fn several_nodes_are_drained_together_and_say_who_did_it_and_why() {
    let fleet = Deployment::with_pool("", 2).await;
    let job = fleet.start_endless_job().await;
    assert!(run(&fleet, "cordon mac-1 mac-9").await.unwrap_err().contains("mac-9"));
    assert_eq!(fleet.get("nodes").await[0]["admission"], "open");

    let late = run(&fleet, "drain mac-1 mac-2 --reason new-switch --timeout 1s").await.unwrap_err();
    assert!(late.contains("waiting for build in acme/app"), "{late}");
    for command in ["get nodes", "describe node mac-2", "events mac-1"] {
        let shown = run(&fleet, command).await.unwrap();
        assert!(shown.contains(" by ") && shown.contains(": new-switch"), "{shown}");
    }
    assert!(fleet.admin.page("/nodes").await.unwrap().contains("new-switch"));

    fleet.github.release(job).unwrap();
    run(&fleet, "drain --all --timeout 1m").await.unwrap();
    let json =
        async |line| serde_json::from_str::<Value>(&run(&fleet, line).await.unwrap()).unwrap();
    assert_eq!(json("uncordon mac-1 -o json").await["state"], "open");
    assert_eq!(json("uncordon --all -o json").await[1]["node"], "mac-2");
    fleet.assert_all_ran().await;
}

async fn one_job_is_cancelled_at_once_and_its_neighbour_goes_on(source: Source) {
    let fleet = Deployment::on(source, "", 1).await;
    fleet.github.change_faults(|faults| faults.lost_runner_timeout = Duration::from_mins(10));
    let (doomed, neighbour) = (fleet.start_endless_job().await, fleet.start_endless_job().await);
    let queued = fleet.github.queue(JobSpec { name: "later".into(), ..JobSpec::new(["macos"]) });
    let url = |job| {
        let run = fleet.github.records().job(job).unwrap().run_id();
        format!("{}/acme/app/actions/runs/{run}/job/{job}", fleet.github.url())
    };
    let refusal = run(&fleet, &format!("cancel {}", url(queued))).await.unwrap_err();
    assert!(refusal.contains("still queued"), "{refusal}");
    eventually("both guests show their jobs", async || {
        let vms = fleet.admin.nodes().await.unwrap().remove(0).status.unwrap().vms;
        let jobs = fleet.admin.jobs(false).await.unwrap();
        vms.iter().filter(|vm| vm.job_started).count() == 2
            && jobs.iter().filter(|job| job.runner.is_some()).count() == 2
    })
    .await;

    run(&fleet, &format!("cancel {} --reason hung", url(doomed))).await.unwrap();
    let records = fleet.github_sees(|records| records.is(queued, JobState::Completed)).await;
    assert!(records.is(doomed, JobState::Completed) && records.is(neighbour, JobState::InProgress));
    let why = run(&fleet, &format!("why {}", url(doomed))).await.unwrap();
    assert!(why.contains("It was cancelled by ") && why.contains(": hung."), "{why}");
    assert!(run(&fleet, "get audit").await.unwrap().contains("--reason \"hung\""));
    let refusal = run(&fleet, &format!("cancel {}", url(doomed))).await.unwrap_err();
    assert!(refusal.contains("already ended"), "{refusal}");

    fleet.github.release(neighbour).unwrap();
    let records = fleet.assert_nothing_left().await;
    assert!(!records.job(neighbour).unwrap().killed);
}

on_every_source!(one_job_is_cancelled_at_once_and_its_neighbour_goes_on);
