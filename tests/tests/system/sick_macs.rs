//! Macs that report as healthy, and are not.

use std::{fs, time::Duration};

use tartfleet_model::runner::Reason;
use tartfleet_sim::{
    Behaviour, JobSpec,
    github::{Conclusion, JobState},
};
use tartfleet_tests::{Deployment, Source, eventually, metrics_of, run};
use tokio::process::Command;

#[tokio::test]
async fn a_mac_that_fails_every_job_is_quarantined_and_its_results_are_counted() {
    let hook = r#"before_job: 'case "$HOME" in */mac-3/*) exit 1;; esac'"#;
    let mut fleet = Deployment::on(Source::GITHUB_COM, hook, 3).await;
    fleet.until_nodes_are_tested().await;
    eventually("it is quarantined", async || {
        for _ in fleet.github.records().count(JobState::Queued)..3 {
            fleet.github.queue(JobSpec::new(["macos"]).lasting(Duration::from_secs(2)));
        }
        fleet.admin.nodes().await.unwrap()[2].node.quarantine.is_some()
    })
    .await;
    fleet.has_problem("mac-3").await;
    let jobs = fleet.assert_nothing_left().await.jobs;
    let failed = jobs.iter().filter(|job| job.conclusion == Some(Conclusion::Failure)).count();
    assert!(failed <= 12, "it failed {failed} of {} jobs", jobs.len());

    let failures = r#"tartfleet_job_results_total{node="mac-3",pool="macos",result="failure"}"#;
    let lines = [format!("{failures} {failed}\n"), r#"{trouble="quarantined"} 1"#.into()];
    eventually("the metrics say so", async || {
        let metrics = metrics_of(&mut fleet.controller).await;
        lines.iter().all(|line| metrics.contains(line))
    })
    .await;
    fleet.tartfleet(&["remove", "mac-3"]).await.unwrap();
    eventually("only its series have gone", async || {
        let metrics = metrics_of(&mut fleet.controller).await;
        !metrics.contains("mac-3") && metrics.contains(r#"result="success""#)
    })
    .await;
}

#[tokio::test]
async fn a_mac_that_was_cloned_with_its_data_folder_is_named_and_costs_no_vm() {
    let mut fleet = Deployment::on(Source::GITHUB_COM, "", 1).await;
    let job = fleet.start_endless_job().await;
    fs::create_dir(fleet.path("clone")).unwrap();
    let mut copy = Command::new("cp");
    run(copy.arg("-Rp").arg(fleet.path("mac-1/node")).arg(fleet.path("clone"))).await.unwrap();
    fleet.start_node("clone".into(), Behaviour::default());

    eventually("the clash is seen", async || fleet.get("nodes").await[0]["duplicated"] == true)
        .await;
    fleet.has_problem("mac-1").await;
    let listed = fleet.tartfleet(&["get", "nodes", "--state", "duplicated"]).await.unwrap();
    assert!(listed.contains("mac-1") && listed.contains("Duplicated"), "{listed}");
    assert!(fleet.get("events").await.iter().any(|event| event["kind"] == "duplicate"));
    fleet.run_job().await;
    fleet.github.release(job).unwrap();
    fleet.assert_all_ran().await;
    let runners = fleet.admin.runners(true).await.unwrap().into_iter();
    let reasons = Vec::from_iter(runners.filter_map(|view| Some(view.runner.outcome?.reason)));
    assert!(!reasons.contains(&Reason::VmLost), "{reasons:?}");
}
