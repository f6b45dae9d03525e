//! `tartfleet reboot`, and Macs that ask for a reboot themselves.

use std::time::Duration;

use nix::sys::signal::Signal;
use tartfleet_model::node::Admission;
use tartfleet_service::Daemon;
use tartfleet_sim::{
    Behaviour, JobSpec, Mac,
    github::Settings,
    mac::{Event, Host},
};
use tartfleet_tests::{Deployment, Source, eventually, program, run};

use crate::up::{Up, github, start_endless_job};

async fn fleet_of(macs: usize, flags: &[&str]) -> Deployment {
    let mut fleet = Deployment::start(Source::Webhooks, Settings::default(), flags).await;
    fleet.apply_pool("").await;
    for _ in 0..macs {
        fleet.add_installed_node(Behaviour::default()).await;
    }
    fleet.until_nodes_are_tested().await;
    fleet
}

/// How many VMs were running each time that the Mac's `shutdown` was run.
fn shutdowns(mac: &Mac) -> Vec<usize> {
    let running = |event: &Event| match event {
        Event::ShutDown { running } => Some(*running),
        _ => None,
    };
    mac.record().unwrap().events().filter_map(running).collect()
}

async fn until_nodes_show(fleet: &Deployment, words: &str) {
    let shows =
        async || fleet.tartfleet(&["get", "nodes"]).await.is_ok_and(|text| text.contains(words));
    eventually(&format!("`get nodes` shows {words:?}"), shows).await;
}

#[tokio::test]
async fn a_reboot_waits_for_the_job_outlasts_the_controller_and_happens_once() {
    let mut fleet = fleet_of(1, &[]).await;
    let job = fleet.start_endless_job().await;
    let gave_up =
        fleet.tartfleet(&["reboot", "mac-1", "--reason=new kernel", "--timeout=1s"]).await;
    assert!(gave_up.unwrap_err().contains("gave up waiting for mac-1"));
    until_nodes_show(&fleet, "its reboot waits for 1 job to end").await;
    let described = fleet.tartfleet(&["describe", "node", "mac-1"]).await.unwrap();
    assert!(described.contains("new kernel"), "{described}");

    fleet.controller.stop(Signal::SIGKILL).await.unwrap();
    fleet.restart_controller();
    fleet.until_controller_leads().await;
    fleet.github.release(job).unwrap();
    fleet.run_job().await;
    fleet.assert_all_ran().await;
    assert_eq!(shutdowns(&fleet.nodes[0].mac), [0]);
    assert!(fleet.tartfleet(&["events"]).await.unwrap().contains("it is back"));
    assert!(
        fleet.tartfleet(&["get", "audit"]).await.unwrap().contains("reboot mac-1 (new kernel)")
    );

    // A Mac that was drained stays so.
    fleet.tartfleet(&["drain", "mac-1"]).await.unwrap();
    assert!(fleet.tartfleet(&["reboot", "mac-1"]).await.unwrap().contains("mac-1 has rebooted"));
    assert_eq!(shutdowns(&fleet.nodes[0].mac), [0, 0]);
    let view = fleet.admin.nodes().await.unwrap().remove(0);
    assert_eq!((view.node.admission, view.reboot), (Admission::Draining, None));
    let (status, host) = (view.status.unwrap(), fleet.nodes[0].mac.behaviour().unwrap().host);
    assert_eq!(status.booted.unwrap().unix_millis(), host.booted.unwrap().as_second() * 1000);
    assert_eq!(status.tart_version.as_deref(), Some("2.41.1"));
}

#[tokio::test]
async fn a_mac_that_would_not_come_back_is_refused() {
    let mut fleet = fleet_of(1, &[]).await;
    fleet.add_node(Behaviour::default()).await;
    for host in [
        Host { file_vault: true, ..Host::default() },
        Host { auto_login: false, ..Host::default() },
        Host { broken_tools: ["visudo".into()].into(), ..Host::default() },
    ] {
        fleet.add_installed_node(Behaviour { host, ..Behaviour::default() }).await;
    }
    fleet.until_nodes_are_tested().await;
    let refusal = fleet.tartfleet(&["reboot", "--label=macos=26"]).await.unwrap_err();
    for words in [
        "mac-2 is refused: tarter is not installed as a service",
        "mac-3 is refused: FileVault is on",
        "mac-4 is refused: automatic login is off",
        "mac-5 is refused: tarter lacks the privilege",
    ] {
        assert!(refusal.contains(words), "{refusal}");
    }

    // The node looks again before it acts.
    fleet.nodes[0].mac.change(|mac| mac.host.file_vault = true).unwrap();
    assert!(fleet.tartfleet(&["reboot", "mac-1"]).await.unwrap_err().contains("FileVault is on"));
    assert!(fleet.nodes.iter().all(|node| shutdowns(&node.mac).is_empty()));
}

#[tokio::test]
async fn a_mac_that_does_not_return_is_a_problem_and_holds_up_the_next() {
    let fleet = fleet_of(2, &["--reboot-timeout=8s"]).await;
    let [first, second] = [&fleet.nodes[0].mac, &fleet.nodes[1].mac];
    first.change(|mac| mac.delays.reboot = Duration::from_hours(1)).unwrap();
    let failure = fleet.tartfleet(&["reboot", "mac-1", "mac-2"]).await.unwrap_err();
    assert!(failure.contains("1 Mac waits behind it"), "{failure}");
    fleet.has_problem("mac-1: it has not come back from its reboot").await;
    assert_eq!(shutdowns(second), [0; 0]);

    first.change(|mac| mac.delays.reboot = Duration::ZERO).unwrap();
    eventually("the next Mac reboots", async || shutdowns(second) == [0]).await;
    fleet.until_nodes_are_tested().await;
    assert_eq!(shutdowns(first), [0]);
}

#[tokio::test]
async fn someone_elses_vm_keeps_a_reboot_waiting_until_it_is_called_off() {
    let fleet = fleet_of(1, &[]).await;
    let mac = &fleet.nodes[0].mac;
    // It is in another Tart's folder, so only the node's last look can find it.
    mac.create_vm("theirs").unwrap();
    let mut theirs = tokio::process::Command::from(mac.command());
    let _run = theirs.args(["run", "--no-graphics", "theirs"]).kill_on_drop(true).spawn().unwrap();
    eventually("it runs", async || mac.vms().unwrap().iter().any(|vm| vm.running)).await;
    fleet.tartfleet(&["reboot", "mac-1", "--wait=false"]).await.unwrap();
    until_nodes_show(&fleet, "waits for a VM of another user").await;
    fleet.tartfleet(&["uncordon", "mac-1"]).await.unwrap();
    fleet.run_job().await;
    assert_eq!(shutdowns(mac), [0; 0]);
}

#[tokio::test]
async fn a_mac_with_leaked_slots_reboots_itself_and_takes_the_job() {
    let fleet = fleet_of(1, &[]).await;
    let mac = &fleet.nodes[0].mac;
    mac.change(|mac| mac.leaked_slots = 2).unwrap();
    fleet.github.queue(JobSpec::new(["macos"]));
    eventually("it reboots", async || !shutdowns(mac).is_empty()).await;
    fleet.run_job().await;
    assert_eq!(shutdowns(mac), [0]);
    let events = fleet.tartfleet(&["events"]).await.unwrap();
    assert!(events.contains("asked for by the node itself: slots"), "{events}");
}

#[tokio::test]
async fn the_mac_of_up_is_rebooted_only_once_up_is_a_service() {
    let github = github().await;
    let (up, mac) = Up::with_mac(&github, "warm: 0");
    let mut by_hand = up.start_on(&mac).await;
    let reboot = async || up.tartfleet(&["reboot", "--all"]).await;
    let is_refused = async || reboot().await.is_err_and(|why| why.contains("again with --install"));
    eventually("it is refused", is_refused).await;
    by_hand.stop(Signal::SIGTERM).await.unwrap();

    run(up.up_on(&mac).args(["--install", "--yes"]).env("HOME", mac.home())).await.unwrap();
    let mut launchd = program("tartfleet-sim");
    let _launchd =
        Daemon::spawn(launchd.arg("launchd").arg(up.path("mac")), up.path("log")).unwrap();
    github.release(start_endless_job(&github).await).unwrap();
    assert!(reboot().await.unwrap().contains("has rebooted"));
    assert_eq!(shutdowns(&mac), [0]);

    run(up.up_on(&mac).args(["--uninstall", "--yes"]).env("HOME", mac.home())).await.unwrap();
    eventually("it stops", async || up.tartfleet(&["get", "nodes"]).await.is_err()).await;
    assert!(!mac.system_path("/etc/sudoers.d/tartfleet").exists());
}

/// Should the stand-in ever run what it is given, this test must not reboot the machine. So it
/// first asks where each tool leads, and then names only a decoy.
#[tokio::test]
async fn a_stand_in_mac_cannot_reach_this_machines_sudo_or_shutdown() {
    let (up, mac) = Up::with_mac(&github().await, "");
    let folder = up.path("mac").canonicalize().unwrap();
    for tool in ["sudo", "shutdown", "visudo", "mv"] {
        let real = mac.system_path("/usr/bin").join(tool).canonicalize().unwrap();
        assert_eq!(real, folder.join("tool"));
    }
    let sudo = async |name: &str| {
        let decoy = up.path(name);
        tartfleet_sim::write_script(&decoy, "#!/bin/sh\n: > \"$0.reached\"\n").unwrap();
        let mut sudo = tokio::process::Command::new(mac.system_path("/usr/bin/sudo"));
        let result = run(sudo.arg("-n").arg(&decoy).args(["-r", "now"])).await;
        assert!(!decoy.with_extension("reached").exists());
        result
    };
    assert!(sudo("reboot").await.unwrap_err().contains("does not know"));
    assert!(sudo("shutdown").await.unwrap_err().contains("a password is required"));
    let rule = "ci ALL = (root) NOPASSWD: /sbin/shutdown -r now\n";
    std::fs::write(mac.system_path("/etc/sudoers.d/rule"), rule).unwrap();
    sudo("shutdown").await.unwrap();
    assert_eq!(shutdowns(&mac), [0]);
}
