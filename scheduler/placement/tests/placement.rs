//! Where runners go.
#![allow(clippy::unwrap_used, clippy::indexing_slicing)]

use std::time::Duration;

use tartfleet_model::{base::*, node::*, placement::*, runner::*};
use tartfleet_placement::plan;

const IMAGE: &str = "registry.example.com/ci/xcode:26";

fn node(name: &str, cpu: u32, gib: u32) -> Node {
    let capacity = Resources { slots: 2, cpu, memory: Memory::from_gib(gib) };
    Node {
        images: [IMAGE.parse().unwrap()].into_iter().collect(),
        ..Node::ready(name.parse().unwrap(), capacity)
    }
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

fn pool() -> PoolPolicy {
    let Runner { pool: name, spec, .. } = runners(&[(4, 8)]).remove(0);
    PoolPolicy {
        name,
        spec,
        priority: 0,
        weight: 1,
        warm_limit: 0,
        warm_demand: None,
        job_length: None,
        is_passed_over: false,
        reserve: 0,
    }
}

/// Each runner's node, or `-`.
fn placed(nodes: &[Node], sizes: &[(u32, u32)]) -> String {
    let runners = runners(sizes);
    let proposals = plan(&[pool()], nodes, &runners, Time::default());
    let node_of = |runner: &Runner| {
        proposals.iter().find_map(|proposal| match proposal {
            Proposal::Bind { runner: name, node } if *name == runner.name => Some(node.as_str()),
            _ => None,
        })
    };
    runners.iter().map(|runner| node_of(runner).unwrap_or("-")).collect()
}

#[test]
fn runners_go_where_they_fit_best() {
    let rented = |name, tenure| Node { tenure, ..node(name, 8, 16) };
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
        (
            "owned Macs fill first",
            vec![rented("a", CapacityType::Rented), node("b", 24, 60)],
            &[(4, 8); 3],
            "bba",
        ),
        (
            "then hosts that are to stay",
            vec![rented("a", CapacityType::Surplus), rented("b", CapacityType::Rented)],
            &[(4, 8); 3],
            "bba",
        ),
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
        (Node { admission: Admission::Draining, ..good() }, Refusal::Drained),
        (Node { checks_pass: false, ..good() }, Refusal::FailingChecks),
        (Node { images: Default::default(), ..good() }, Refusal::MissingImage),
        (Node { used: Resources { slots: 2, ..Resources::default() }, ..good() }, Refusal::Full),
        (node("a", 2, 16), Refusal::TooSmall),
    ] {
        assert_eq!(node.refusal(&runners(&[(4, 8)])[0].spec), Some(why));
        assert_eq!(placed(&[node], &[(4, 8)]), "-", "{why}");
    }
}

#[test]
fn the_room_of_other_vms_is_taken_only_once_they_have_gone() {
    let now = Time::from_unix_millis(60_000);
    let warm = |vm: Runner| Runner { order: Order::Warm, phase: Phase::Warm, ..vm };
    let stopped = |seconds_ago: i64| {
        move |mut vm: Runner| {
            vm.timeline.stopped = Some(Time::from_unix_millis(60_000 - 1000 * seconds_ago));
            Runner { order: Order::Stop, phase: Phase::Stopping, ..vm }
        }
    };
    // The node has 12 cores, and two VMs of 4. The second is warm.
    let plan_for = |first: &dyn Fn(Runner) -> Runner, wanted: &[u32]| {
        let sizes = Vec::from_iter([4, 4].iter().chain(wanted).map(|&cpu| (cpu, 8)));
        let (mut runners, mut node) = (runners(&sizes), node("a", 12, 28));
        runners[..2].iter_mut().for_each(|vm| vm.node = Some(node.name.clone()));
        node.used = runners[..2].iter().map(|vm| vm.spec.resources()).sum();
        runners[0] = first(runners[0].clone());
        runners[1] = warm(runners[1].clone());
        let kinds = plan(&[pool()], &[node], &runners, now).into_iter().map(|step| match step {
            Proposal::Bind { .. } => "bind",
            Proposal::Take { .. } => "take",
            Proposal::Evict { .. } => "evict",
            Proposal::Warm { .. } => "warm",
        });
        Vec::from_iter(kinds).join(" ")
    };
    assert_eq!(plan_for(&warm, &[4, 4, 4]), "take take", "each warm VM serves one runner");
    assert_eq!(plan_for(&warm, &[8]), "evict", "one is enough, and nothing is bound yet");
    assert_eq!(plan_for(&warm, &[12]), "evict evict");
    assert_eq!(plan_for(&warm, &[6, 6]), "evict evict", "room is promised only once");
    assert_eq!(plan_for(&stopped(14), &[8]), "", "it waits for room that is being freed");
    assert_eq!(plan_for(&stopped(15), &[8]), "evict", "but not for a VM that may be stuck");
}

#[test]
fn a_vm_that_needs_softnet_goes_only_to_a_node_that_has_it() {
    let mut spec = runners(&[(4, 8)]).remove(0).spec;
    spec.softnet = Some(Softnet::default());
    for (has_softnet, refusal) in [(true, None), (false, Some(Refusal::NoSoftnet))] {
        assert_eq!(Node { has_softnet, ..node("a", 8, 16) }.refusal(&spec), refusal);
    }
}
