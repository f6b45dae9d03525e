//! Who gets the next slot when the fleet is full, over chosen and over random fleets.

use proptest::{prelude::*, test_runner::RngSeed};
use tartfleet_harness::TestCluster;
use tartfleet_model::base::{Memory, Resources};
use tartfleet_model::github::GitHubJobId;
use tartfleet_model::node::Refusal;
use tartfleet_model::runner::{Phase, Runner};

use crate::{traffic::Traffic, warmth::pools};

#[test]
fn a_release_build_passes_a_hundred_pull_requests() {
    let mut traffic =
        Traffic::new(TestCluster::new(pools(&[("pr", ""), ("release", "priority: 10")]), 1));
    (0..100).for_each(|_| traffic.queue("pr", 2));
    traffic.advance(1);
    traffic.queue("release", 2);
    traffic.advance(2);
    assert_eq!((traffic.queued("release"), traffic.queued("pr")), (0, 97));
}

#[test]
fn a_higher_priority_cannot_shut_a_pool_out() {
    let mut traffic =
        Traffic::new(TestCluster::new(pools(&[("low", ""), ("high", "priority: 1")]), 1));
    (0..60).for_each(|_| traffic.queue("high", 10));
    traffic.queue("low", 1);
    traffic.advance(12 * 16);
    assert!(traffic.queued("low") == 0 && traffic.queued("high") > 0);
}

#[test]
fn a_large_runner_is_not_starved_by_a_stream_of_small_ones() {
    let mut traffic =
        Traffic::new(TestCluster::new(pools(&[("small", ""), ("large", "cpu: 12")]), 3));
    (0..60).for_each(|number| traffic.queue("small", 3 + number % 4));
    traffic.advance(2);
    traffic.queue("large", 1);
    traffic.advance(2);
    assert!(traffic.count("small", Runner::took_job) >= 5, "only one node is kept for it");
    traffic.advance(5);
    assert_eq!(traffic.queued("large"), 0);
}

#[test]
fn a_large_runner_is_not_promised_the_room_of_one_small_job() {
    let mut traffic =
        Traffic::new(TestCluster::new(pools(&[("small", ""), ("large", "cpu: 12")]), 1));
    traffic.queue("small", 60);
    traffic.advance(61);
    traffic.queue("small", 60);
    traffic.advance(30);
    traffic.queue("small", 60);
    traffic.advance(1);
    traffic.queue("large", 1);
    let (cluster, now) = (&traffic.world.cluster, traffic.world.now);
    let large = cluster.find_by_github_id(GitHubJobId(4)).unwrap().clone();
    let wait = cluster.explain(large, now).estimated_start.unwrap().since(now);
    assert!((300..340).contains(&wait.as_secs()), "{wait:?} is not the later job and a boot");
}

#[test]
fn a_selector_chooses_nodes_and_one_that_matches_none_says_so() {
    let mut world = TestCluster::new(pools(&[("a", "selector: {chip: 'm2, M4', macos: 26}")]), 2);
    assert_eq!(world.problems(), ["pool a: 2 nodes: 2 not selected"]);
    let labels = [("chip", "m4"), ("macos", "26"), ("team", "ios")];
    world.mac("mac-2").status.labels =
        labels.map(|(k, v)| (k.parse().unwrap(), v.parse().unwrap())).into_iter().collect();
    world.heartbeat();
    let mut traffic = Traffic::new(world);
    (0..3).for_each(|_| traffic.queue("a", 9));
    assert_eq!(["mac-1", "mac-2"].map(|node| traffic.world.node(node).used.slots), [0, 2]);
}

/// Nodes of these cores, with 2 GiB for each, and the pools `p0`, `p1` and so on.
pub fn traffic_on(macs: &[u32], settings: &[String]) -> Traffic {
    let names: Vec<_> = (0..settings.len()).map(|index| format!("p{index}")).collect();
    let settings: Vec<_> =
        names.iter().zip(settings).map(|(name, keys)| (name.as_str(), keys.as_str())).collect();
    let mut world = TestCluster::new(pools(&[]), macs.len());
    for (mac, &cpu) in world.macs.values_mut().zip(macs) {
        mac.status.capacity = Resources { slots: 2, cpu, memory: Memory::from_gib(2 * cpu) };
    }
    world.heartbeat();
    world.cluster.apply(pools(&settings), world.now);
    Traffic::new(world)
}

fn any_pool() -> impl Strategy<Value = String> {
    let warm = prop::sample::select(&["auto", "auto", "0", "1", "5"]);
    let limit = prop::sample::select(&["null", "null", "1", "3"]);
    (2..=8_u32, 4..=16_u32, warm, 0..2, 1..4, limit).prop_map(|(cpu, gib, warm, priority, weight, limit)| {
        format!("cpu: {cpu}, memory: {gib}GiB, warm: {warm}, priority: {priority}, weight: {weight}, max_runners: {limit}")
    })
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 48, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default()
    })]

    /// The cluster itself checks at every turn that no node is overbooked.
    #[test]
    fn no_job_waits_on_a_warm_vm_every_job_starts_and_the_fleet_settles(
        macs in prop::collection::vec(8..=16_u32, 1..5),
        settings in prop::collection::vec(any_pool(), 1..5),
        jobs in prop::collection::vec((any::<prop::sample::Index>(), 1..6_u64, 0..2_u64), 0..30),
    ) {
        let mut traffic = traffic_on(&macs, &settings);
        for (pool, steps, gap) in &jobs {
            traffic.queue(&format!("p{}", pool.index(settings.len())), *steps);
            traffic.advance(*gap);
            traffic.world.tick();
            let cluster = &traffic.world.cluster;
            for waiting in cluster.live_runners().filter(|runner| runner.phase == Phase::Pending) {
                for mut node in cluster.nodes() {
                    let warm = cluster.live_runners().filter(|runner| runner.is_warm() && runner.node.as_ref() == Some(&node.name));
                    let spare: Resources = warm.map(|runner| runner.spec.resources()).sum();
                    node.used = node.used.saturating_sub(spare);
                    prop_assert!(spare.slots == 0 || node.refusal(&waiting.spec) == Some(Refusal::Full));
                }
            }
        }
        traffic.advance(6 * jobs.len() as u64 + 60);
        prop_assert_eq!(traffic.started(), jobs.len());

        let writes = traffic.world.store.writes;
        traffic.advance(24);
        prop_assert_eq!(traffic.world.store.writes, writes);
    }

    #[test]
    fn neither_endless_jobs_nor_endless_arrivals_keep_a_large_runner_out(
        macs in 2..5_usize,
        priority in -1..2,
        lengths in prop::collection::vec(2..9_u64, 1..5),
    ) {
        let large = format!("cpu: 12, warm: 0, priority: {priority}");
        let mut traffic = traffic_on(&vec![12; macs], &["warm: 0".into(), large]);
        // Every node but the last gets a job that never ends.
        for _ in 1..macs {
            [u64::MAX / 2, 1].into_iter().for_each(|steps| traffic.queue("p0", steps));
        }
        traffic.advance(1);
        traffic.queue("p0", 9);
        traffic.queue("p1", 1);
        let mut lengths = lengths.into_iter().cycle();
        while traffic.queued("p1") > 0 {
            prop_assert!(traffic.step < 12 * 16, "it has waited 16 min");
            while traffic.queued("p0") < 2 * macs {
                traffic.queue("p0", lengths.next().unwrap());
            }
            traffic.advance(1);
        }
    }

    #[test]
    fn an_idle_fleet_of_mixed_sizes_settles(
        macs in prop::collection::vec(prop::sample::select(&[8, 12_u32]), 1..4),
        sizes in prop::collection::vec(prop::sample::select(&[2, 4, 8]), 2..4),
    ) {
        let settings: Vec<_> = sizes.iter().map(|cpu| format!("cpu: {cpu}, warm: auto")).collect();
        let mut traffic = traffic_on(&macs, &settings);
        traffic.advance(48);
        let writes = traffic.world.store.writes;
        traffic.advance(24);
        prop_assert_eq!(traffic.world.store.writes, writes);
    }

    #[test]
    fn shares_converge_on_their_weights(
        macs in 2..6_usize,
        weights in prop::collection::vec(1..5_usize, 2..4),
    ) {
        let settings: Vec<_> = weights.iter().map(|weight| format!("weight: {weight}")).collect();
        let mut traffic = traffic_on(&vec![12; macs], &settings);
        // The first pool has filled the fleet before the others come.
        for _ in 0..8 {
            for pool in (0..weights.len()).map(|index| format!("p{index}")) {
                while traffic.queued(&pool) <= 2 * macs {
                    traffic.queue(&pool, 1 + traffic.queued(&pool) as u64 % 4);
                }
            }
            traffic.advance(1);
        }
        for (index, weight) in weights.iter().enumerate() {
            let due = (2 * macs * weight) as f64 / weights.iter().sum::<usize>() as f64;
            let has = traffic.count(&format!("p{index}"), Runner::took_job) as f64;
            prop_assert!((has - due).abs() < 1.5, "p{} has {} slots, and is due {}", index, has, due);
        }
    }
}
