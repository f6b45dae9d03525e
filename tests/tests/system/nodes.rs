//! Nodes that go silent, come back, or are taken out of service.

use nix::sys::signal::Signal;
use regex_lite::Regex;
use tartfleet_service::Daemon;
use tartfleet_sim::{Behaviour, JobSpec, github::JobState};
use tartfleet_tests::{Deployment, Source, eventually, on_every_source, program};

#[tokio::test]
async fn a_silent_node_is_lost_and_its_job_still_finishes() {
    let mut fleet = Deployment::start(
        Source::GITHUB_COM,
        Default::default(),
        &["--heartbeat-interval=1s", "--lost-after=5s"],
    )
    .await;
    fleet.apply_pool("idle_timeout: 2s").await;
    fleet.add_node(Behaviour::default()).await;
    let building = fleet.start_endless_job().await;
    let status = &fleet.get("nodes").await[0]["status"];
    assert!(status["usage"]["memory_total_bytes"].as_u64() > Some(0), "{status}");
    assert!(status["checks"][0]["state"] == "passed" && status["vms"][0].is_object(), "{status}");

    fleet.nodes[0].tarter.stop(Signal::SIGKILL).await.unwrap();
    eventually("it is lost", async || fleet.get("nodes").await[0]["health"] == "Lost").await;
    let next = fleet.github.queue(JobSpec::new(["macos"]));
    eventually("the next job says why it waits", async || {
        fleet.get("pools").await[0]["waiting"] == "1 node: 1 lost"
    })
    .await;

    fleet.nodes[0].restart();
    fleet.github_sees(|records| records.is(next, JobState::Completed)).await;
    fleet.github.release(building).unwrap();
    fleet.assert_all_ran().await;
}

#[tokio::test]
async fn a_frozen_node_loses_its_stream_and_one_that_is_only_quiet_keeps_it() {
    let flags = ["--heartbeat-interval=10m"];
    let fleet = Deployment::start(Source::Webhooks, Default::default(), &flags).await;
    let fleet = fleet.and("", 2).await;
    fleet.until_nodes_are_tested().await;
    fleet.nodes[0].tarter.signal(Signal::SIGSTOP).unwrap();
    eventually("it is cut off", async || fleet.get("nodes").await[0]["connected"] == false).await;
    fleet.nodes[0].tarter.signal(Signal::SIGCONT).unwrap();
    eventually("it is back", async || fleet.get("nodes").await[0]["connected"] == true).await;
    let logs = fleet.controller.logs();
    let dropped = Vec::from_iter(logs.lines().filter(|line| line.contains("node disconnected")));
    assert!(matches!(dropped[..], [only] if only.contains("mac-1")), "{dropped:?}");
}

#[tokio::test]
async fn a_cordoned_node_gets_no_work_until_it_is_uncordoned() {
    let fleet = Deployment::with_pool("", 1).await;
    fleet.until_nodes_are_tested().await;
    fleet.tartfleet(&["cordon", "mac-1"]).await.unwrap();
    fleet.github.queue(JobSpec::new(["macos"]));
    eventually("the job says why it waits", async || {
        fleet.get("pools").await[0]["waiting"] == "1 node: 1 cordoned"
    })
    .await;
    fleet.tartfleet(&["uncordon", "mac-1"]).await.unwrap();
    fleet.assert_all_ran().await;
}

#[tokio::test]
async fn a_drain_names_the_job_that_it_waits_for() {
    let fleet = Deployment::with_pool("", 1).await;
    let job = fleet.start_endless_job().await;
    let mut drain = program("tartfleet");
    drain.args(["drain", "mac-1", "--wait", "--data-dir"]).arg(fleet.path("data"));
    let drain = Daemon::spawn(&mut drain, fleet.path("drain.log")).unwrap();
    let named =
        Regex::new(r"mac-1: waiting for build in acme/app \(j-\w+\), which started \S+s ago");
    let named = named.unwrap();
    eventually("it names the job", async || named.is_match(&drain.logs())).await;
    fleet.github.release(job).unwrap();
    eventually("it returns", async || drain.logs().contains("mac-1 is drained.")).await;
}

#[tokio::test]
async fn a_forced_drain_stops_the_job() {
    let fleet = Deployment::with_pool("idle_timeout: 2s", 1).await;
    fleet.start_endless_job().await;
    fleet.tartfleet(&["drain", "mac-1", "--force", "--wait"]).await.unwrap();
    assert!(fleet.assert_nothing_left().await.jobs[0].killed);

    fleet.apply_pool("cpu: 64").await;
    let listed = fleet.tartfleet(&["get", "nodes", "--state", "drained"]).await.unwrap();
    assert!(listed.contains("Ready,Drained") && listed.contains("too small for macos"), "{listed}");
}

async fn a_drain_waits_for_the_job_and_then_the_node_can_be_removed(source: Source) {
    let fleet = Deployment::on(source, "", 1).await;
    let job = fleet.start_endless_job().await;
    let refusal = fleet.tartfleet(&["remove", "mac-1"]).await.unwrap_err();
    assert!(refusal.contains("tartfleet drain mac-1 --wait"), "{refusal}");

    let drain = async {
        fleet.tartfleet(&["drain", "mac-1", "--wait"]).await.unwrap();
        assert!(fleet.nodes[0].mac.vms().unwrap().is_empty());
    };
    let release = async {
        eventually("it drains", async || fleet.get("nodes").await[0]["admission"] == "draining")
            .await;
        fleet.github.release(job).unwrap();
    };
    tokio::join!(drain, release);
    fleet.assert_all_ran().await;

    fleet.tartfleet(&["remove", "mac-1"]).await.unwrap();
    assert!(fleet.get("nodes").await.is_empty());
    let tarter = &fleet.nodes[0].tarter;
    eventually("it is locked out", async || tarter.logs().contains("tarter join")).await;
}

on_every_source!(a_drain_waits_for_the_job_and_then_the_node_can_be_removed);
