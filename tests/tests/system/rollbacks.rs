//! A store that goes back in time, as when a disk backup or an etcd snapshot is put back.

use std::{fs, path::Path};

use nix::sys::signal::Signal;
use tartfleet_model::runner::{Order, Phase};
use tartfleet_proto::Client;
use tartfleet_tests::{Deployment, Source, eventually, run};
use tokio::process::Command;

use crate::up::{Up, assert_all_ran, github, start_endless_job};

async fn until_two_are_warm(admin: &Client) {
    eventually("two VMs are warm", async || {
        let runners = admin.runners(false).await.unwrap_or_default();
        runners.iter().filter(|view| view.runner.phase == Phase::Warm).count() == 2
    })
    .await;
}

/// A cordon evicts the warm VM, and shows what the controller takes the other for.
async fn until_only_the_job_is_left(admin: &Client) {
    eventually("only the job's runner is left", async || {
        let runners = admin.runners(false).await.unwrap_or_default();
        matches!(&runners[..], [view] if view.runner.took_job() && view.runner.order == Order::Run)
    })
    .await;
}

async fn copy(from: &Path, to: &Path) {
    fs::remove_dir_all(to).ok();
    run(Command::new("cp").arg("-Rp").args([from, to])).await.unwrap();
}

#[tokio::test]
async fn a_job_outlives_an_eviction_that_is_ordered_before_its_node_has_reported() {
    let mut fleet = Deployment::on(Source::GITHUB_COM, "warm: 2", 1).await;
    until_two_are_warm(&fleet.admin).await;
    fleet.etcd.kill().await;
    copy(&fleet.etcd.data_dir(), &fleet.path("snapshot")).await;
    fleet.etcd.start().await;
    let job = fleet.start_endless_job().await;

    fleet.nodes[0].tarter.stop(Signal::SIGTERM).await.unwrap();
    fleet.controller.stop(Signal::SIGKILL).await.unwrap();
    fleet.etcd.kill().await;
    copy(&fleet.path("snapshot"), &fleet.etcd.data_dir()).await;
    fleet.etcd.start().await;
    fleet.restart_controller();
    fleet.until_controller_leads().await;
    fleet.tartfleet(&["cordon", "mac-1"]).await.unwrap();
    eventually("both are to stop", async || {
        let runners = fleet.admin.runners(false).await.unwrap();
        runners.iter().filter(|view| view.runner.order == Order::Stop).count() == 2
    })
    .await;
    fleet.nodes[0].restart();
    until_only_the_job_is_left(&fleet.admin).await;
    fleet.github.release(job).unwrap();
    fleet.assert_all_ran().await;
}

#[tokio::test]
async fn a_job_outlives_an_older_copy_of_the_file_store() {
    let github = github().await;
    let (up, mac) = Up::with_mac(&github, "warm: 2");
    let mut daemon = up.start_on(&mac).await;
    until_two_are_warm(&up.admin()).await;
    daemon.stop(Signal::SIGKILL).await.unwrap();
    fs::copy(up.path("data/store.redb"), up.path("copy")).unwrap();
    daemon = up.start_on(&mac).await;
    let job = start_endless_job(&github).await;

    daemon.stop(Signal::SIGKILL).await.unwrap();
    fs::copy(up.path("copy"), up.path("data/store.redb")).unwrap();
    let _running = up.start_on(&mac).await;
    let node = up.admin().nodes().await.unwrap().remove(0).node.name;
    up.tartfleet(&["cordon", node.as_str()]).await.unwrap();
    until_only_the_job_is_left(&up.admin()).await;
    github.release(job).unwrap();
    assert_all_ran(&github).await;
    mac.power_off().unwrap();
}
