//! Telling a sick node from a broken image.

use tartfleet_harness::{TestCluster, script::pool};
use tartfleet_model::base::RunnerName;
use tartfleet_model::runner::{FailureCause, Phase};

fn scheduled_on(world: &TestCluster, node: &str) -> Vec<RunnerName> {
    let on_it = |name: &RunnerName| world.runner(name).node.as_ref().unwrap().as_str() == node;
    world.in_phase(Phase::Scheduled).into_iter().filter(on_it).collect()
}

/// Fails whatever is placed on these nodes, for so many seconds.
fn fail_on(world: &mut TestCluster, nodes: &[&str], blame: Option<FailureCause>, seconds: u64) {
    for _ in 0..seconds {
        for runner in nodes.iter().flat_map(|node| scheduled_on(world, node)).collect::<Vec<_>>() {
            world.fail(&runner, blame);
        }
        world.wait(1);
    }
}

#[test]
fn a_node_that_fails_every_start_is_set_aside_once_the_image_works_elsewhere() {
    let mut world = TestCluster::new(pool(""), 2);
    world.queue(1..=4);
    fail_on(&mut world, &["mac-1"], None, 10);
    assert_eq!(world.node("mac-1").quarantine, None, "so far it could be the image");

    let elsewhere = scheduled_on(&world, "mac-2").remove(0);
    world.report(&elsewhere, |vm| vm.job_started = true);
    world.fail_over(1);
    ["mac-1", "mac-2"].into_iter().for_each(|node| world.reconnect(node));
    assert!(world.problems()[0].starts_with("mac-1: quarantined, as"), "{:?}", world.problems());
    assert!(world.problems()[0].ends_with("booting: it hung"));
    fail_on(&mut world, &["mac-1"], None, 40);
    assert!(scheduled_on(&world, "mac-1").is_empty());

    world.mac("mac-1").status.passed_test = Some(Default::default());
    world.heartbeat();
    assert!(world.node("mac-1").quarantine.is_some(), "an earlier test does not count");
    let mac = world.mac("mac-1");
    mac.status.passed_test = mac.assignment.as_ref().unwrap().test_since;
    world.heartbeat();
    assert!(!scheduled_on(&world, "mac-1").is_empty());
}

#[test]
fn an_image_that_fails_everywhere_is_blamed_and_the_nodes_stay_in_service() {
    let mut world = TestCluster::new(pool(""), 3);
    world.queue(1..=6);
    fail_on(&mut world, &["mac-1", "mac-2", "mac-3"], None, 300);
    assert!(world.cluster.nodes().all(|node| node.is_schedulable()));
    assert_eq!(world.problems(), ["pool macos: the image xcode does not start: booting: it hung"]);
}

#[test]
fn only_a_nodes_own_failures_quarantine_it_by_themselves() {
    for (blame, quarantined) in
        [(FailureCause::Node, true), (FailureCause::Image, false), (FailureCause::Source, false)]
    {
        let mut world = TestCluster::new(pool(""), 1);
        world.queue([1]);
        fail_on(&mut world, &["mac-1"], Some(blame), 60);
        assert_eq!(world.node("mac-1").quarantine.is_some(), quarantined, "{blame:?}");
    }
}

#[test]
fn one_failure_keeps_an_image_off_every_mac_that_is_too_old_for_it() {
    let mut world = TestCluster::new(pool(""), 3);
    for (node, macos) in [("mac-1", "15.6.0"), ("mac-2", "14.0.0"), ("mac-3", "26.0.0")] {
        world.mac(node).status.macos = macos.parse().ok();
    }
    world.heartbeat();
    world.queue([1]);
    fail_on(&mut world, &["mac-1"], Some(FailureCause::HostTooOld), 1);
    world.queue(2..=3);
    let why = world.cluster.pool_views(world.now).remove(0).waiting.unwrap();
    assert!(why.starts_with("3 nodes: 1 full, 2 on too old a macOS"), "{why}");

    world.mac("mac-2").status.macos = "26.1.0".parse().ok();
    world.heartbeat();
    assert_eq!(scheduled_on(&world, "mac-2").len(), 1);
}

#[test]
fn a_pool_goes_only_where_its_folders_and_softnet_are() {
    let mut world =
        TestCluster::new(pool("softnet: {}, folders: [{name: cache, path: /ci/cache}]"), 3);
    for (node, has_softnet, folder) in
        [("mac-1", false, "/ci"), ("mac-2", true, "/c"), ("mac-3", true, "/ci")]
    {
        let status = &mut world.mac(node).status;
        status.has_softnet = has_softnet;
        status.shared_folders = vec![folder.parse().unwrap()];
    }
    world.heartbeat();
    world.queue(1..=3);
    let why = world.cluster.pool_views(world.now).remove(0).waiting.unwrap();
    assert_eq!(why, "3 nodes: 1 full, 1 without Softnet, 1 not sharing a folder");
}
