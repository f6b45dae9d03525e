//! Warm VMs whose orders have stopped for good.

use nix::sys::signal::Signal;
use tartfleet_model::runner::Phase;
use tartfleet_proto::Client;
use tartfleet_tests::{Deployment, eventually};

use crate::up::{Up, github};

async fn until_warm(admin: &Client, vms: usize) {
    eventually("the VMs are warm", async || {
        let runners = admin.runners(false).await.unwrap_or_default();
        runners.iter().filter(|view| view.runner.phase == Phase::Warm).count() == vms
    })
    .await;
}

#[tokio::test]
async fn an_idle_mac_is_removed_without_force_and_its_warm_vms_go() {
    let fleet = Deployment::with_pool("warm: 2", 1).await;
    until_warm(&fleet.admin, 2).await;
    fleet.tartfleet(&["remove", "mac-1"]).await.unwrap();
    eventually("no VM is left", async || fleet.nodes[0].mac.vms().unwrap().is_empty()).await;
}

#[tokio::test]
async fn a_node_with_no_controller_stops_its_warm_vm_and_keeps_its_job() {
    let mut fleet = Deployment::with_pool("warm: 2", 1).await;
    let job = fleet.start_endless_job().await;
    until_warm(&fleet.admin, 1).await;
    fleet.controller.stop(Signal::SIGTERM).await.unwrap();
    fleet.nodes[0].tarter.stop(Signal::SIGTERM).await.unwrap();
    fleet.nodes[0].restart_with(&["--disconnect-timeout=1s"]);
    eventually("one VM is left", async || fleet.nodes[0].mac.vms().unwrap().len() == 1).await;
    fleet.github.release(job).unwrap();
    crate::up::assert_all_ran(&fleet.github).await;
}

#[tokio::test]
async fn closing_the_terminal_of_up_stops_its_warm_vms() {
    let github = github().await;
    let (up, mac) = Up::with_mac(&github, "warm: 2");
    let usual = up.up_on(&mac);
    // The tests may themselves run under `nohup`.
    let (usual, mut command) = (usual.as_std(), tokio::process::Command::new("perl"));
    command.env_clear().envs(usual.get_envs().map(|(key, value)| (key, value.unwrap())));
    command.current_dir(up.path("")).args(["-e", "$SIG{HUP} = 'DEFAULT'; exec @ARGV"]);
    let mut daemon = up.spawn(command.arg(usual.get_program()).args(usual.get_args())).await;
    until_warm(&up.admin(), 2).await;
    assert!(daemon.stop(Signal::SIGHUP).await.unwrap().success());
    assert!(mac.vms().unwrap().is_empty(), "{}", daemon.logs());
}
