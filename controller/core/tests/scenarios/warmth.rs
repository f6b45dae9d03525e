//! Warm VMs: keeping them, taking them, evicting them and renewing them.

use tartfleet_harness::{
    TestCluster,
    script::{fetched, fleet},
};
use tartfleet_model::base::{Check, CheckState};
use tartfleet_model::node::Admission;
use tartfleet_model::rollout::RolloutAction;
use tartfleet_model::runner::{Order, Phase, Reason, Runner};

use crate::traffic::Traffic;

/// Each pool is a name and more settings.
pub fn pools(pools: &[(&str, &str)]) -> tartfleet_model::fleet::Fleet {
    let pool = |(name, more): &(&str, &str)| {
        format!("{{name: {name}, image: xcode, demand: webhook, {more}}}")
    };
    fleet(&pools.iter().map(pool).collect::<Vec<_>>().join(", "))
}

fn warmed(settings: &[(&str, &str)], macs: usize) -> Traffic {
    let mut traffic = Traffic::new(TestCluster::new(pools(settings), macs));
    traffic.advance(1);
    traffic
}

fn warm<const N: usize>(traffic: &Traffic, pools: [&str; N]) -> [usize; N] {
    pools.map(|pool| traffic.count(pool, Runner::is_warm))
}

fn ended_as(traffic: &Traffic, reason: Reason) -> usize {
    let runners = traffic.world.cluster.runner_views(true);
    runners.iter().filter(|view| view.runner.outcome == Some(reason.into())).count()
}

#[test]
fn a_job_takes_a_warm_vm_which_is_replaced_at_once() {
    let mut traffic = warmed(&[("a", "warm: 1")], 1);
    let (world, booted) = (&mut traffic.world, "mac-1".parse().unwrap());
    let first = world.in_phase(Phase::Warm).remove(0);
    assert!(world.cluster.claim(&booted, &first, world.now).is_err(), "GitHub hears nothing of it");
    traffic.queue("a", 1);
    assert_eq!(traffic.world.runner(&first).order, Order::Run);
    assert_eq!((traffic.world.live(), warm(&traffic, ["a"])), (2, [1]));
}

#[test]
fn a_warm_vm_makes_way_under_max_runners_and_is_still_used() {
    let mut traffic = warmed(&[("a", "warm: 5, max_runners: 1")], 2);
    let only = traffic.world.in_phase(Phase::Warm);
    traffic.queue("a", 1);
    assert_eq!(
        (only.len(), traffic.world.live(), traffic.world.runner(&only[0]).order),
        (1, 1, Order::Run)
    );
}

#[test]
fn a_job_evicts_the_least_useful_warm_vm_and_no_more() {
    let mut traffic =
        warmed(&[("kept", "warm: 1"), ("spare", "warm: auto"), ("cold", "warm: 0")], 2);
    assert_eq!(warm(&traffic, ["kept", "spare"]), [1, 3]);
    traffic.queue("cold", 9);
    assert_eq!(warm(&traffic, ["kept", "spare"]), [1, 2], "with no delay");
    traffic.world.tick();
    assert_eq!((traffic.started(), ended_as(&traffic, Reason::Evicted)), (1, 1));
}

#[test]
fn a_job_does_not_wait_for_ever_on_a_vm_that_will_not_stop() {
    let mut traffic = warmed(&[("spare", "warm: auto"), ("cold", "warm: 0")], 1);
    traffic.queue("cold", 9);
    traffic.world.wait(15);
    assert_eq!(warm(&traffic, ["spare"]), [0]);
}

#[test]
fn free_slots_follow_recent_demand_without_churn() {
    let mut traffic = warmed(&[("busy", "warm: auto"), ("quiet", "warm: auto")], 4);
    assert_eq!(warm(&traffic, ["busy", "quiet"]), [4, 4]);
    for pool in ["busy", "busy", "busy", "quiet"].repeat(10) {
        traffic.queue(pool, 1);
        traffic.advance(2);
    }
    assert_eq!(warm(&traffic, ["busy", "quiet"]), [6, 2]);
    let evicted = ended_as(&traffic, Reason::Evicted);
    traffic.world.fail_over(1);
    (1..=4).for_each(|number| traffic.world.reconnect(&format!("mac-{number}")));
    traffic.advance(500);
    assert_eq!(
        (warm(&traffic, ["busy", "quiet"]), ended_as(&traffic, Reason::Evicted)),
        ([6, 2], evicted)
    );
}

#[test]
fn a_ladder_counts_schedulable_nodes_and_a_target_with_no_room_shows() {
    let mut traffic = warmed(&[("a", "warm: {ladder: {nodesToReplicas: [[0, 7], [3, 1]]}}")], 3);
    assert_eq!(warm(&traffic, ["a"]), [1]);
    let world = &mut traffic.world;
    world
        .cluster
        .set_admission(&"mac-1".parse().unwrap(), Admission::Cordoned, false, world.now)
        .unwrap();
    traffic.advance(2);
    let view = traffic.world.cluster.pool_views(traffic.world.now).remove(0);
    assert_eq!(
        (view.warm, view.warm_target, traffic.world.node("mac-1").used.slots),
        (4, Some(7), 0)
    );
}

#[test]
fn a_rule_does_not_count_a_node_that_fails_its_checks() {
    let mut traffic = warmed(&[("a", "warm: {linear: {nodesPerReplica: 1}}")], 2);
    let world = &mut traffic.world;
    world.mac("mac-1").status.checks.push(Check::new("keychain", CheckState::Failed, "locked"));
    world.heartbeat();
    world.wait(5);
    assert_eq!(world.cluster.pool_views(world.now).remove(0).warm_target, Some(1));
}

#[test]
fn a_controller_that_was_down_applies_the_rule_in_force_and_stops_no_job() {
    let rules = "[{cron: '0 7 * * 1-5', set: {warm: 3}}, {cron: '0 18 * * 1-5', set: {warm: 0}}]";
    // The scenario's clock starts on a Thursday, at 11:00 there.
    let mut traffic =
        warmed(&[("a", &format!("schedule: {{time_zone: Europe/Berlin, rules: {rules}}}"))], 2);
    traffic.queue("a", u64::MAX / 2);
    traffic.advance(1);
    for (hours, want) in [(0, 3), (8, 0), (13, 3), (24, 0), (48, 3)] {
        traffic.world.fail_over(hours * 3600);
        ["mac-1", "mac-2"].into_iter().for_each(|node| traffic.world.reconnect(node));
        traffic.advance(1);
        assert_eq!(
            (warm(&traffic, ["a"]), traffic.count("a", Runner::took_job)),
            ([want], 1),
            "{hours} h on"
        );
    }
    let next = traffic.world.cluster.schedule_views(traffic.world.now).remove(0).next.remove(0);
    assert_eq!(
        (next.local_time.as_str(), next.set.as_str()),
        ("Mon 2026-08-24 18:00 CEST", "warm: 0")
    );
}

#[test]
fn old_warm_vms_are_renewed_one_at_a_time() {
    let mut traffic = warmed(&[("a", "warm: 4, warm_max_age: 1m")], 2);
    traffic.world.wait(120);
    assert_eq!(traffic.world.in_phase(Phase::Warm).len() - warm(&traffic, ["a"])[0], 1);
    traffic.world.tick();
    assert_eq!((warm(&traffic, ["a"]), ended_as(&traffic, Reason::Recycled)), ([4], 4));
}

#[test]
fn warm_vms_follow_a_new_image() {
    let mut traffic = warmed(&[("a", "warm: 2")], 1);
    traffic.queue("a", 1);
    traffic.advance(3);
    let mut next = pools(&[("a", "warm: 2")]);
    next.pools[0].image = "new".parse().unwrap();
    traffic.world.cluster.apply(next, traffic.world.now);
    traffic.world.mac("mac-1").status.images.push(fetched("new", "new"));
    traffic.advance(2);
    let on_new = |traffic: &Traffic| {
        traffic.count("a", |runner| runner.is_warm() && runner.spec.image.as_str() == "new")
    };
    assert_eq!(on_new(&traffic), 1, "the next job is the canary, with no boot to wait for");
    traffic.queue("a", 1);
    let world = &mut traffic.world;
    world.cluster.act_on_rollout(&"a".parse().unwrap(), RolloutAction::Promote, world.now).unwrap();
    traffic.advance(10);
    assert_eq!(on_new(&traffic), 2);
}

#[test]
fn warm_vms_that_keep_failing_are_tried_ever_less_often() {
    let mut world = TestCluster::new(pools(&[("a", "warm: 1")]), 1);
    let mut boots = 0;
    for _ in 0..720 {
        for runner in world.in_phase(Phase::Scheduled) {
            world.fail(&runner, None);
            boots += 1;
        }
        world.wait(5);
    }
    assert!((5..=15).contains(&boots), "{boots} in an hour");
}
