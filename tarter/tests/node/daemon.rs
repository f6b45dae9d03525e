//! The process itself: its status, its heartbeat and its probes.

use nix::sys::signal::Signal::SIGTERM;
use semver::Version;
use tartfleet_sim::mac::TART_2_41;

use crate::rig::*;

fn failure(status: &NodeStatus, name: &str) -> Option<String> {
    let check = status.checks.iter().find(|check| check.name == name).unwrap();
    (!check.allows_work()).then(|| check.to_string())
}

#[test]
fn a_node_offers_its_host_unless_told_otherwise() {
    let mut node = Node::new(TART_2_41);
    let NodeStatus { capacity, usage, checks, .. } = node.run("");
    assert!(capacity.slots == 2 && capacity.cpu > 0 && usage.disk_total_bytes > 0);
    let spare_mib = (usage.memory_total_bytes >> 20).saturating_sub(4096);
    assert_eq!(u64::from(capacity.memory.mib()), spare_mib);
    assert!(checks.iter().all(|check| check.allows_work() || check.name == "boot"), "{checks:?}");

    node.end(SIGTERM);
    let told = Resources { slots: 2, cpu: 12, memory: Memory::from_gib(28) };
    assert_eq!(node.run("--cpu 12 --memory 28GB").capacity, told);
}

#[test]
fn a_failing_check_gives_its_cure_and_passes_once_cured() {
    let mut node = Node::new(Version::new(2, 32, 1));
    let missing = node.tart().with_file_name("no-tart").display().to_string();
    let status = node.run(&format!("--tart {missing} --min-free-disk-gb 999999999"));
    assert_says(
        &failure(&status, "tart").unwrap(),
        "brew install openai/tools/softnet openai/tools/tart",
    );
    assert_says(&failure(&status, "disk").unwrap(), "`tart delete`");
    assert_says(&node.ends(&node.assign(), Reason::StartFailed), &format!("cannot run {missing}"));
    assert_says(&node.http_get("/readyz"), "503");

    node.end(SIGTERM);
    assert_says(
        &failure(&node.run(""), "tart").unwrap(),
        "brew upgrade openai/tools/softnet openai/tools/tart",
    );
    node.mac.change(|mac| mac.version = TART_2_41).unwrap();
    node.quicken_heartbeat();
    until("the check passes", || failure(&node.status(), "tart").is_none());
}

#[test]
fn an_unchanged_assignment_gets_no_answer() {
    let mut node = Node::new(TART_2_41);
    node.run("");
    for _ in 0..20 {
        node.controller.assignment.send_modify(|_| {});
    }
    let runner = node.busy_runner();
    let statuses = node.statuses();
    assert!(statuses.windows(2).all(|pair| pair[0] != pair[1]), "{statuses:#?}");
    assert_eq!(statuses[1].vms[0].name, runner);
}

#[test]
fn a_tart_that_hangs_delays_neither_heartbeats_nor_the_end() {
    let mut node = Node::new(TART_2_41);
    node.run("--tart-timeout 1h");
    node.before_tart("exec sleep 100");
    node.reported(&node.assign(), |vm| vm.phase == Phase::Creating);
    node.heartbeats(15);
    assert!(node.end(SIGTERM).success());
}

#[test]
fn probes_show_readiness_and_work_done() {
    let mut node = Node::new(TART_2_41);
    node.run("");
    let runner = node.busy_runner();
    assert_says(&node.http_get("/readyz"), "200 OK");
    assert_says(&node.http_get("/metrics"), "tarter_vms 1");
    node.tell(&runner, "exit 0");
    node.ends(&runner, Reason::JobEnded);
    assert_says(&node.http_get("/metrics"), r#"tarter_runners_ended_total{reason="JobEnded"} 1"#);
}

#[test]
fn a_data_folder_serves_one_daemon_and_only_after_a_join() {
    let mut node = Node::new(TART_2_41);
    node.run("");
    for (folder, cure) in [("data", "already running"), ("empty", "tarter join")] {
        let run =
            node.tarter().args(["run", "--data-dir"]).arg(node.path(folder)).output().unwrap();
        assert_eq!(run.status.code(), Some(1));
        assert_says(&String::from_utf8_lossy(&run.stderr), cure);
    }
}

#[test]
fn the_library_can_be_spawned_and_run_again_in_one_process() {
    let node = Node::new(TART_2_41);
    let runtime = tokio::runtime::Runtime::new().unwrap();
    let _inside = runtime.enter();
    let open = tartfleet_proto::ControllerArgs::default().open(&node.path("data"), Role::Node, "");
    let (client, credentials) = open.unwrap();
    let (tart, tart_home) = (Some(node.tart()), Some(node.path("tart home")));
    let options = tarter::Options { tart, tart_home, ..Default::default() };
    let probes = tartfleet_service::Probes::default();
    for round in 1..=2 {
        let shutdown = tokio_util::sync::CancellationToken::new();
        let running = runtime.spawn(tarter::run(
            options.clone(),
            node.path("data/node"),
            client.clone(),
            credentials.cluster(),
            probes.clone(),
            shutdown.clone(),
        ));
        node.busy_runner();
        shutdown.cancel();
        runtime.block_on(running).unwrap().unwrap();
        assert_eq!(node.vms(true).len(), round);
    }
}
