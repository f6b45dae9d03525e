//! What keeps a host fit for jobs: staying awake, and no restart, swapping or long uptime.

use std::time::Duration;

use nix::sys::signal::Signal::{SIGKILL, SIGTERM};
use plist::Dictionary;
use tartfleet_sim::mac::{Host, MemoryPressure, TART_2_41};

use crate::{
    images::want,
    rig::{CheckState::*, *},
};

const UPDATES: &str = "/Library/Preferences/com.apple.SoftwareUpdate";
const MANAGED_UPDATES: &str = "/Library/Managed Preferences/com.apple.SoftwareUpdate";

fn is_kept_awake(node: &Node) -> bool {
    node.mac.is_kept_awake().unwrap()
}

#[test]
fn the_mac_is_kept_awake_for_a_pull_a_start_and_a_job_but_not_for_a_warm_vm() {
    let mut node = Node::new(TART_2_41);
    node.mac.change(|mac| mac.delays.pull = Duration::from_hours(1)).unwrap();
    node.run("");
    assert!(!is_kept_awake(&node));
    want(&node, &["registry.example.com/ci/xcode:27"]);
    until("a pull keeps it awake", || is_kept_awake(&node));
    want(&node, &[]);
    let warm = node.warm_runner();
    until("a warm VM lets it sleep", || !is_kept_awake(&node));

    let starting = node.runner_stuck_in("clone");
    until("a start keeps it awake", || is_kept_awake(&node));
    node.order(&starting, Order::Stop);
    until("it may sleep again", || !is_kept_awake(&node));

    node.order(&warm, Order::Run);
    node.tell(&warm, TAKE_JOB);
    until("a job keeps it awake", || is_kept_awake(&node));
    node.end(SIGKILL);
    node.run("");
    until("so does an adopted job", || is_kept_awake(&node));
    node.end(SIGTERM);
    until("nothing outlives tarter", || !is_kept_awake(&node));
}

#[test]
fn the_sleep_check_says_whether_the_mac_is_kept_awake() {
    let mut node = Node::new(TART_2_41);
    node.mac.change(|mac| mac.host.sleep_minutes = 10).unwrap();
    node.run("");
    assert_says(&node.check("sleep", Warning), "tarter keeps it awake while it has work");

    node.mac.change(|mac| mac.host.broken_tools = ["caffeinate".into()].into()).unwrap();
    node.busy_runner();
    until("it owns up", || node.check("sleep", Warning).contains("even during a job"));
    node.mac.change(|mac| mac.host.broken_tools.clear()).unwrap();
    until("it tries again", || is_kept_awake(&node));
    until("it says so", || node.check("sleep", Warning).contains("keeps it awake"));
}

#[test]
fn updates_memory_pressure_and_uptime_each_warn_with_a_remedy() {
    let mut node = Node::new(TART_2_41);
    let installs = |settings: &[(&str, bool)]| {
        let mut host = Host::default();
        for &(domain, on) in settings {
            let values = Dictionary::from_iter([("AutomaticallyInstallMacOSUpdates", on)]);
            host.preferences.insert(domain.into(), values);
        }
        host
    };
    let pressed = |memory_pressure| Host { memory_pressure, ..Host::default() };
    let up =
        |macos: &str, uptime_days| Host { macos: macos.into(), uptime_days, ..Host::default() };
    for (host, name, state, words) in [
        (Host::default(), "updates", Passed, ""),
        (installs(&[(UPDATES, true)]), "updates", Warning, "sudo defaults write"),
        (installs(&[(UPDATES, true), (MANAGED_UPDATES, false)]), "updates", Passed, ""),
        (installs(&[(MANAGED_UPDATES, true)]), "updates", Warning, "configuration profile"),
        (Host::default(), "memory", Passed, ""),
        (pressed(MemoryPressure::Warning), "memory", Warning, "--memory"),
        (pressed(MemoryPressure::Critical), "memory", Warning, "critical"),
        (up("26.3.2", 39), "uptime", Passed, "39 days"),
        (up("26.3.2", 40), "uptime", Warning, "reboot"),
        (up("26.4", 102), "uptime", Passed, ""),
        (up("15.7", 102), "uptime", Passed, ""),
    ] {
        node.mac.change(|mac| mac.host = host).unwrap();
        node.run("");
        assert_says(&node.check(name, state), words);
        node.end(SIGTERM);
    }
}
