//! Reserved slots, dedicated Macs, and the schedules that switch them.

use std::time::Duration;

use proptest::{prelude::*, test_runner::RngSeed};
use tartfleet_harness::{TestCluster, script::pool};
use tartfleet_model::node::Admission;
use tartfleet_model::runner::{Order, Runner};

use crate::{fairness::traffic_on, traffic::Traffic, warmth::pools};

const ENDLESS: u64 = u64::MAX / 2;

fn traffic(settings: &[(&str, &str)], macs: usize) -> Traffic {
    Traffic::new(TestCluster::new(pools(settings), macs))
}

/// Keeps more jobs waiting in a pool than the fleet has slots.
fn flood(traffic: &mut Traffic, pool: &str, mut length: impl FnMut() -> u64) {
    while traffic.queued(pool) <= 2 * traffic.world.macs.len() {
        traffic.queue(pool, length());
    }
    traffic.world.tick();
}

/// Queues a job, and says whether it has started with no time passing.
fn starts_at_once(traffic: &mut Traffic, pool: &str, steps: u64) -> bool {
    traffic.queue(pool, steps);
    traffic.world.tick();
    traffic.queued(pool) == 0
}

fn fail_over(world: &mut TestCluster) {
    world.fail_over(1);
    for name in Vec::from_iter(world.macs.keys().cloned()) {
        world.reconnect(name.as_str());
    }
}

fn label(world: &mut TestCluster, node: &str, key: &str, value: &str) {
    world.mac(node).status.labels.insert(key.parse().unwrap(), value.parse().unwrap());
    world.heartbeat();
}

fn nodes_of(traffic: &Traffic, pool: &str) -> Vec<String> {
    let runners =
        traffic.world.cluster.live_runners().filter(|runner| runner.pool.as_str() == pool);
    let mut nodes =
        Vec::from_iter(runners.filter_map(|runner| Some(runner.node.as_ref()?.to_string())));
    nodes.sort();
    nodes
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 40, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default()
    })]

    /// `p0` has the reserve and the lowest priority. The others always have a queue.
    #[test]
    fn a_reserved_pools_job_starts_at_once_and_the_other_pools_keep_all_the_rest(
        macs in 2..6_usize,
        reserve in 1..4_usize,
        warm in prop::collection::vec(prop::sample::select(&["0", "1", "auto"]), 3),
        lengths in prop::collection::vec(1..7_u64, 1..6),
        steps in prop::collection::vec((0..4_usize, 1..4_u64, 0..8_u8), 8..16),
    ) {
        let settings = [
            format!("reserve: {reserve}, priority: -1, warm: {}", warm[0]),
            format!("warm: {}", warm[1]),
            format!("priority: 5, warm: {}", warm[2]),
        ];
        let mut traffic = traffic_on(&vec![12; macs], &settings);
        let mut lengths = lengths.into_iter().cycle();
        for (jobs, length, luck) in steps {
            for pool in ["p1", "p2"] {
                flood(&mut traffic, pool, || lengths.next().unwrap());
            }
            if luck == 0 {
                fail_over(&mut traffic.world);
            }
            for _ in 0..jobs.min(reserve - traffic.count("p0", Runner::took_job)) {
                prop_assert!(starts_at_once(&mut traffic, "p0", length));
            }
            let others = traffic.count("p1", Runner::took_job) + traffic.count("p2", Runner::took_job);
            prop_assert_eq!(others, 2 * macs - reserve);
            traffic.advance(1);
        }
    }

    #[test]
    fn reserves_hold_among_macs_and_vms_of_mixed_sizes_and_the_fleet_settles(
        mut macs in prop::collection::vec(prop::sample::select(&[8, 12, 16_u32]), 1..4),
        sizes in prop::collection::vec(prop::sample::select(&[2, 4, 8, 12]), 4),
        lengths in prop::collection::vec(1..7_u64, 1..6),
        rounds in prop::collection::vec((0..2_usize, 1..3_u64), 6..12),
    ) {
        macs.extend([12, 12, 12]);
        let keys = ["reserve: 1", "reserve: 1", "priority: 1", "priority: 2"];
        let settings = keys.iter().zip(&sizes).map(|(key, cpu)| format!("{key}, cpu: {cpu}, warm: auto"));
        let mut traffic = traffic_on(&macs, &Vec::from_iter(settings));
        let mut lengths = lengths.into_iter().cycle();
        for (reserved, length) in rounds {
            for pool in ["p2", "p3"] {
                flood(&mut traffic, pool, || lengths.next().unwrap());
            }
            let pool = format!("p{reserved}");
            if traffic.count(&pool, Runner::took_job) == 0 {
                prop_assert!(starts_at_once(&mut traffic, &pool, length));
            }
            traffic.advance(1);
        }
        while !traffic.world.github.queued.is_empty() {
            prop_assert!(traffic.step < 500, "the other pools' jobs never start");
            traffic.advance(1);
        }
        traffic.advance(60);
        let writes = traffic.world.store.writes;
        traffic.advance(24);
        prop_assert_eq!(traffic.world.store.writes, writes);
    }
}

#[test]
fn a_new_reserve_in_a_full_fleet_gets_the_first_slot_that_comes_free_on_any_node() {
    let mut traffic = traffic(&[("pr", ""), ("release", "")], 3);
    let mut lengths = [ENDLESS, ENDLESS, ENDLESS, ENDLESS, ENDLESS, 3].into_iter();
    flood(&mut traffic, "pr", || lengths.next().unwrap_or(ENDLESS));
    traffic.world.cluster.apply(pools(&[("pr", ""), ("release", "reserve: 1")]), traffic.world.now);
    traffic.advance(5);
    assert_eq!(traffic.count("pr", Runner::took_job), 5);
    assert!(traffic.world.why(7).contains("queued") && traffic.world.problems().is_empty());
    assert!(traffic.world.view("pr").waiting.unwrap().contains("another pool's reserve"));
    assert!(starts_at_once(&mut traffic, "release", 1));
}

#[test]
fn a_reserve_leaves_a_node_that_goes_out_of_service_and_says_when_it_has_nowhere_to_go() {
    let mut traffic = traffic(&[("release", "reserve: 2, warm: 2")], 2);
    traffic.advance(1);
    for (node, other) in [("mac-1", "mac-2"), ("mac-2", "")] {
        let now = traffic.world.now;
        traffic
            .world
            .cluster
            .set_admission(&node.parse().unwrap(), Admission::Cordoned, false, now)
            .unwrap();
        traffic.advance(1);
        assert!(traffic.world.node(node).reservations.is_empty());
        assert!(other.is_empty() || traffic.world.node(other).reservations.0.len() == 2);
        assert_eq!(traffic.world.has_problem("only 0 of its 2 reserved slots"), other.is_empty());
    }
}

#[test]
fn a_job_that_waits_because_its_reserve_lost_its_node_is_a_problem() {
    let mut traffic = traffic(&[("pr", ""), ("release", "reserve: 1")], 2);
    flood(&mut traffic, "pr", || ENDLESS);
    assert_eq!(traffic.world.view("release").reserved, 1);
    let (cluster, now) = (&mut traffic.world.cluster, traffic.world.now);
    let node = cluster.nodes().find(|node| !node.reservations.is_empty()).unwrap().name;
    cluster.set_admission(&node, Admission::Cordoned, false, now).unwrap();
    traffic.advance(1);
    assert_eq!(traffic.world.view("release").reserved, 0);
    assert_eq!(traffic.world.problems(), [""; 0]);
    assert!(!starts_at_once(&mut traffic, "release", 1));
    assert!(traffic.world.has_problem("a job waits, as it has only 0 of its 1 reserved slots"));
}

#[test]
fn reserves_that_leave_a_pool_no_room_at_all_are_a_problem() {
    let mut traffic = traffic(&[("large", "cpu: 12"), ("release", "reserve: 1")], 1);
    traffic.queue("large", 1);
    traffic.advance(1);
    assert_eq!(
        traffic.world.problems(),
        ["pool large: other pools' reserves leave no room for it"]
    );
}

#[test]
fn a_dedicated_mac_runs_only_the_pools_that_name_it() {
    let settings = [
        ("pr", "warm: auto"),
        ("not-ios", "warm: 0, selector: {dedicated: '!ios'}"),
        ("payments", "warm: 0, selector: {dedicated: payments}"),
        ("either", "warm: 0, selector: {dedicated: [payments, none]}"),
    ];
    let mut traffic = traffic(&settings, 2);
    traffic.advance(1);
    assert_eq!(nodes_of(&traffic, "pr").len(), 4);
    assert!(traffic.world.has_problem("pool payments: 2 nodes: 2 not selected"));

    label(&mut traffic.world, "mac-2", "dedicated", "payments");
    for pool in ["pr", "not-ios"] {
        traffic.queue(pool, 3);
        traffic.queue(pool, 3);
    }
    traffic.advance(1);
    assert_eq!([nodes_of(&traffic, "pr"), nodes_of(&traffic, "not-ios")].concat(), ["mac-1"; 2]);
    assert!(starts_at_once(&mut traffic, "payments", ENDLESS));
    assert!(starts_at_once(&mut traffic, "either", ENDLESS));
    traffic.advance(9);
    assert!(starts_at_once(&mut traffic, "either", ENDLESS));
    assert_eq!(nodes_of(&traffic, "either"), ["mac-1", "mac-2"]);
}

#[test]
fn a_runner_that_has_no_job_yet_leaves_a_mac_that_becomes_dedicated_and_a_job_stays() {
    let mut world = TestCluster::new(pool(""), 1);
    let busy = world.run_job(1);
    world.queue([2]);
    let idle = world.start();
    label(&mut world, "mac-1", "dedicated", "release");
    assert!(world.runner(&idle).retiring.is_some());
    assert_eq!(world.runner(&busy).retiring, None);
    assert_eq!(world.runner(&busy).order, Order::Run);
    assert!(world.has_problem("1 dedicated to other pools"), "{:?}", world.problems());
}

/// The cluster's clock starts at 09:00 UTC.
#[test]
fn a_schedule_switches_reserve_and_max_runners_and_leaves_the_applied_fleet_as_it_was() {
    let schedule = |set| {
        format!(
            "schedule: {{time_zone: UTC, rules: [{{cron: '0 10 * * *', set: {{{set}}}}}, \
            {{cron: '0 11 * * *', set: {{warm: 0}}}}]}}"
        )
    };
    let (pr, release) = (schedule("max_runners: 1"), schedule("reserve: 1"));
    let fleet =
        pools(&[("pr", &format!("warm: 0, {pr}")), ("release", &format!("warm: 0, {release}"))]);
    let mut traffic = Traffic::new(TestCluster::new(fleet.clone(), 2));
    for (reserve, running) in [(0, 4), (1, 1), (0, 4)] {
        fail_over(&mut traffic.world);
        flood(&mut traffic, "pr", || 1);
        assert_eq!(traffic.count("pr", Runner::took_job), running);
        assert_eq!(traffic.world.view("release").reserve, reserve);
        assert_eq!(*traffic.world.cluster.fleet(), fleet);
        traffic.advance(12);
        traffic.world.now = traffic.world.now + Duration::from_hours(1);
        traffic.advance(1);
        assert_eq!(
            traffic.world.view("release").reserve,
            u32::from(running == 4 && traffic.step < 20)
        );
    }
    let shown = traffic.world.cluster.schedule_views(traffic.world.now);
    assert_eq!(shown[0].in_force.set, "warm: 0, max_runners: no limit");
}
