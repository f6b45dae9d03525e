//! Reboots take turns, happen once, and keep to a budget when nodes ask for them.

use tartfleet_core::{NodeError, RebootError, RebootRequest, Settings};
use tartfleet_harness::{TestCluster, script::pool};
use tartfleet_model::node::*;

fn fleet_of(macs: usize, settings: Settings) -> TestCluster {
    let mut world = TestCluster::with_settings(pool(""), macs, settings);
    world.macs.values_mut().for_each(|mac| mac.status.reboot = Some(booted("first")));
    world.heartbeat();
    world
}

fn booted(id: &str) -> Box<RebootStatus> {
    Box::new(RebootStatus { boot_id: Some(BootId(id.into())), ..RebootStatus::default() })
}

fn request(
    world: &mut TestCluster,
    nodes: &[&str],
    max_unavailable: u32,
) -> Result<(), RebootError> {
    let nodes = nodes.iter().map(|name| name.parse().unwrap()).collect();
    let request =
        RebootRequest { nodes, max_unavailable, by: "ann".parse().unwrap(), reason: None };
    let result = world.cluster.request_reboots(&request, world.now);
    world.settle();
    result
}

/// The nodes that have an order for their present boot.
fn ordered(world: &TestCluster) -> Vec<&str> {
    let ordered = world.macs.iter().filter(|(_, mac)| {
        let order = mac.assignment.as_ref().and_then(|assignment| assignment.reboot.as_ref());
        order.is_some_and(|order| {
            mac.status.reboot.as_ref().unwrap().boot_id.as_ref() == Some(&order.boot_id)
        })
    });
    ordered.map(|(name, _)| name.as_str()).collect()
}

fn come_back(world: &mut TestCluster, name: &str) {
    world.wait(1);
    let status = booted(&world.now.to_string());
    world.mac(name).status.reboot = Some(status);
    world.reconnect(name);
}

fn leak(world: &mut TestCluster, name: &str) {
    world.mac(name).status.reboot.as_mut().unwrap().wanted_for = Some("slots: leaked".into());
    world.heartbeat();
}

fn admit(world: &mut TestCluster, name: &str, admission: Admission) -> Result<(), NodeError> {
    let result = world.cluster.set_admission(&name.parse().unwrap(), admission, false, world.now);
    world.settle();
    result
}

#[test]
fn macs_take_turns_also_when_asked_twice_and_across_a_failover() {
    let (mut world, all) = (fleet_of(3, Settings::default()), ["mac-1", "mac-2", "mac-3"]);
    admit(&mut world, "mac-3", Admission::Cordoned).unwrap();
    request(&mut world, &all, 2).unwrap();
    request(&mut world, &all, 2).unwrap();
    world.fail_over(5);
    all.into_iter().for_each(|name| world.reconnect(name));
    assert_eq!(ordered(&world), ["mac-1", "mac-3"]);
    assert!(world.node("mac-2").is_schedulable());
    assert!(matches!(admit(&mut world, "mac-1", Admission::Open), Err(NodeError::Rebooting(_))));

    come_back(&mut world, "mac-3");
    assert_eq!(world.node("mac-3").admission, Admission::Cordoned);
    assert_eq!(ordered(&world), ["mac-1", "mac-2"]);
    ["mac-1", "mac-2"].into_iter().for_each(|name| come_back(&mut world, name));
    assert_eq!((ordered(&world), world.problems()), (vec![], vec![]));
    assert!(world.node("mac-1").is_schedulable());
}

#[test]
fn a_mac_that_stays_up_is_a_problem_under_every_leader_until_it_is_given_up() {
    let mut world = fleet_of(2, Settings::default());
    request(&mut world, &["mac-1", "mac-2"], 1).unwrap();
    world.wait(295);
    assert_eq!(world.problems(), [""; 0]);
    world.wait(10);
    world.fail_over(5);
    ["mac-1", "mac-2"].into_iter().for_each(|name| world.reconnect(name));
    assert!(world.has_problem("mac-1: it was told to reboot, and has not gone down"));
    assert_eq!(ordered(&world), ["mac-1"]);
    admit(&mut world, "mac-1", Admission::Open).unwrap();
    assert_eq!(ordered(&world), ["mac-2"]);
}

#[test]
fn one_node_that_is_offline_or_too_old_refuses_the_whole_request() {
    let mut world = fleet_of(3, Settings::default());
    world.mac("mac-2").status.reboot = None;
    world.cut_off(&"mac-3".parse().unwrap());
    world.wait(60);
    let refusal = request(&mut world, &["mac-1", "mac-2", "mac-3"], 1).unwrap_err().to_string();
    assert!(refusal.contains("mac-2 is refused: its tarter is too old"), "{refusal}");
    assert!(refusal.contains("mac-3 is refused: it is offline"), "{refusal}");
    assert!(world.node("mac-1").is_schedulable());
}

#[test]
fn nodes_that_ask_wait_for_macs_that_are_out_but_not_for_each_other() {
    let mut world = fleet_of(3, Settings::default());
    admit(&mut world, "mac-3", Admission::Draining).unwrap();
    ["mac-1", "mac-2"].into_iter().for_each(|name| leak(&mut world, name));
    assert!(world.has_problem("mac-1: it asks for a reboot, but waits while 1 other Mac is out"));
    admit(&mut world, "mac-3", Admission::Open).unwrap();
    assert_eq!(ordered(&world), ["mac-1"]);
    come_back(&mut world, "mac-1");
    assert_eq!(ordered(&world), ["mac-2"]);
}

#[test]
fn a_fault_that_returns_gets_two_reboots_a_day() {
    let mut world = fleet_of(1, Settings::default());
    for _ in 0..2 {
        leak(&mut world, "mac-1");
        assert_eq!(ordered(&world), ["mac-1"]);
        come_back(&mut world, "mac-1");
    }
    world.fail_over(5);
    world.reconnect("mac-1");
    leak(&mut world, "mac-1");
    assert!(ordered(&world).is_empty() && world.has_problem("2 within a day"));
    world.fail_over(24 * 3600);
    world.reconnect("mac-1");
    assert_eq!(ordered(&world), ["mac-1"]);
}

#[test]
fn a_budget_of_nothing_turns_them_off() {
    let mut world = fleet_of(1, Settings { auto_reboots: Some(0), ..Settings::default() });
    leak(&mut world, "mac-1");
    assert!(ordered(&world).is_empty() && world.has_problem("--auto-reboots is 0"));
}
