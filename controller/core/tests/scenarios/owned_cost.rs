//! What `cost` says of owned Macs.

use std::time::Duration;

use tartfleet_harness::{TestCluster, script::pool};
use tartfleet_model::base::{Memory, Money, Period, Time};
use tartfleet_model::fleet::{Fleet, OwnedMacs};
use tartfleet_model::host::{CostLine, Purpose};
use tartfleet_model::runner::Reason;

/// `count` Macs, each of which costs `per_hour`.
fn priced(count: u32, per_hour: f64) -> Fleet {
    let macs = OwnedMacs {
        name: "minis".parse().unwrap(),
        count,
        cpu: 12,
        memory: Memory::from_gib(32),
        price: Money(per_hour * 365.0 * 36.0),
        lifetime_months: 36,
        running_cost_per_month: Money(per_hour * 365.0),
        labels: Default::default(),
    };
    Fleet { owned_macs: vec![macs], ..pool("") }
}

#[track_caller]
fn assert_cost(world: &TestCluster, counts: impl Fn(&CostLine) -> bool, expected: f64) {
    let week_before = world.now.unix_millis() - Duration::from_hours(7 * 24).as_millis() as i64;
    let period = Period { since: Time::from_unix_millis(week_before), until: world.now };
    let lines = world.cluster.cost(period, world.now).unwrap();
    let cost: f64 = lines.iter().filter(|line| counts(line)).map(|line| line.charge.cost.0).sum();
    assert!((cost - expected).abs() < 0.01, "{cost} is not {expected}: {lines:?}");
}

fn apply(world: &mut TestCluster, fleet: Fleet) {
    world.cluster.apply(fleet, world.now);
    world.settle();
}

#[test]
fn a_job_is_charged_for_its_slot_and_macs_that_have_not_joined_are_idle() {
    let mut world = TestCluster::new(priced(3, 2.0), 1);
    let runner = world.run_job(1);
    world.wait(1800);
    world.end(&runner, Reason::JobEnded);
    world.wait(1800);
    assert_cost(&world, |line| line.repository.as_deref() == Some("acme/app"), 0.5);
    assert_cost(&world, |line| line.purpose == Purpose::Idle, 5.5);
    assert_cost(&world, |line| line.node_group == "minis", 6.0);
}

#[test]
fn macs_beyond_the_count_are_billed_too() {
    let mut world = TestCluster::new(priced(1, 1.0), 4);
    world.wait(60);
    assert_cost(&world, |_| true, 1.0 / 60.0);
    world.wait(3600);
    assert_cost(&world, |_| true, 1.0 / 60.0 + 4.0);
}

#[test]
fn the_time_without_a_leader_is_billed_once_and_only_while_there_is_a_price() {
    let mut world = TestCluster::new(priced(2, 1.0), 0);
    world.wait(900);
    world.fail_over(48 * 3600 - 900);
    world.fail_over(3600);
    assert_cost(&world, |_| true, 2.0 * 49.0);

    apply(&mut world, priced(2, 10.0));
    world.fail_over(3600);
    apply(&mut world, pool(""));
    world.fail_over(3600);
    apply(&mut world, priced(1, 100.0));
    world.fail_over(3600);
    assert_cost(&world, |_| true, 2.0 * 49.0 + 20.0 + 100.0);
}

#[test]
fn a_node_is_of_the_kind_that_describes_it_best() {
    let mut fleet = priced(1, 1.0);
    let plain = fleet.owned_macs[0].clone();
    let named = |name: &str| OwnedMacs { name: name.parse().unwrap(), ..plain.clone() };
    let labels = [("chip".parse().unwrap(), "m4".parse().unwrap())].into_iter().collect();
    fleet
        .owned_macs
        .extend([OwnedMacs { cpu: 8, ..named("small") }, OwnedMacs { labels, ..named("m4") }]);
    let [_, small, m4] = &fleet.owned_macs[..] else { panic!() };
    let kind = |labels, capacity| fleet.owned_macs_of(labels, capacity).unwrap().name.as_str();
    assert_eq!(kind(&m4.labels, small.capacity()), "m4");
    assert_eq!(kind(&small.labels, small.capacity()), "small");
    assert_eq!(kind(&small.labels, Default::default()), "minis");
}
