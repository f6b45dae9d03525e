//! Where runners go.
#![allow(clippy::unwrap_used, clippy::indexing_slicing)]

use std::time::Duration;

use proptest::{prelude::*, test_runner::RngSeed};
use tartfleet_model::*;
use tartfleet_placement::plan;

const IMAGE: &str = "registry.example.com/ci/xcode:26";

fn node(name: &str, cpu: u32, gib: u32) -> Node {
    let capacity = Resources { slots: 2, cpu, memory: Memory::from_gib(gib) };
    Node { images: [IMAGE.parse().unwrap()].into(), ..Node::ready(name.parse().unwrap(), capacity) }
}

/// Runners of these cores and GiB, wanted in this order and named in the opposite one.
fn runners(sizes: &[(u32, u32)]) -> Vec<Runner> {
    let runner = |(index, &(cpu, gib)): (i64, _)| {
        let name = RunnerName::new(&ClusterId::new([0; 4]), (1000 - index as u64) << 16);
        let (image, memory) = (IMAGE.parse().unwrap(), Memory::from_gib(gib));
        let spec = RunnerSpec::new(image, cpu, memory, Duration::MAX);
        Runner::pending(name, "pool".parse().unwrap(), spec, Time::from_unix_millis(index))
    };
    (0..).zip(sizes).map(runner).collect()
}

/// Each runner's node, or `-`.
fn placed(nodes: &[Node], sizes: &[(u32, u32)]) -> String {
    let runners = runners(sizes);
    let bindings = plan(nodes, &runners);
    let node_of = |runner: &Runner| bindings.iter().find(|it| it.runner == runner.name);
    runners.iter().map(|runner| node_of(runner).map_or("-", |it| it.node.as_str())).collect()
}

#[test]
fn runners_go_where_they_fit_best() {
    let failing = Node { failed_starts: 1, ..node("a", 8, 16) };
    for (why, nodes, sizes, want) in [
        ("two VMs a node, however large", vec![node("a", 64, 256)], &[(2, 4); 3][..], "aa-"),
        ("cores limit", vec![node("a", 10, 64)], &[(6, 8), (6, 8)], "a-"),
        ("memory limits", vec![node("a", 24, 12)], &[(4, 8), (4, 8)], "a-"),
        ("one node fills first", vec![node("a", 12, 28), node("b", 12, 28)], &[(4, 8); 3], "aab"),
        (
            "the large node is spared",
            vec![node("a", 24, 60), node("b", 8, 12)],
            &[(4, 8), (20, 32)],
            "ba",
        ),
        ("one too large blocks no other", vec![node("a", 8, 16)], &[(16, 8), (4, 8)], "-a"),
        ("a failing node comes last", vec![failing, node("b", 24, 60)], &[(4, 8); 3], "bba"),
    ] {
        assert_eq!(placed(&nodes, sizes), want, "{why}");
    }
}

#[test]
fn a_node_that_is_not_fit_for_work_gets_none_and_says_why() {
    let good = || node("a", 8, 16);
    for (node, why) in [
        (Node { health: Health::NotReady, ..good() }, Refusal::NotReady),
        (Node { connected: false, ..good() }, Refusal::NotReady),
        (Node { health: Health::Lost, ..good() }, Refusal::Lost),
        (Node { admission: Admission::Cordoned, ..good() }, Refusal::Cordoned),
        (Node { admission: Admission::Draining, ..good() }, Refusal::Draining),
        (Node { checks_pass: false, ..good() }, Refusal::FailingChecks),
        (Node { images: [].into(), ..good() }, Refusal::MissingImage),
        (Node { used: Resources { slots: 2, ..Resources::default() }, ..good() }, Refusal::Full),
        (node("a", 2, 16), Refusal::TooSmall),
    ] {
        assert_eq!(node.refusal(&runners(&[(4, 8)])[0].spec), Some(why));
        assert_eq!(placed(&[node], &[(4, 8)]), "-", "{why}");
    }
}

proptest! {
    #![proptest_config(ProptestConfig {
        rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default()
    })]

    #[test]
    fn no_node_is_overbooked_and_nothing_that_fits_is_left(
        macs in prop::collection::vec((4..=24_u32, 8..=64_u32), 0..8),
        sizes in prop::collection::vec((2..=12_u32, 4..=32_u32), 0..24),
    ) {
        let named = macs.iter().enumerate();
        let mut nodes: Vec<_> = named.map(|(i, &(cpu, gib))| node(&format!("n{i}"), cpu, gib)).collect();
        let mut runners = runners(&sizes);
        for binding in plan(&nodes, &runners) {
            let runner = runners.iter_mut().find(|it| it.name == binding.runner).unwrap();
            let node = nodes.iter_mut().find(|it| it.name == binding.node).unwrap();
            prop_assert_eq!(runner.phase, Phase::Pending);
            node.used = node.used + runner.spec.resources();
            (runner.phase, runner.node) = (Phase::Scheduled, Some(binding.node));
        }
        prop_assert_eq!(promises::check(&nodes, &runners, &[]), []);
        prop_assert_eq!(plan(&nodes, &runners), []);
    }
}
