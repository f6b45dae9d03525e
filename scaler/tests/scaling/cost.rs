//! What the hosts cost, and what for.

use tartfleet_model::base::Period;
use tartfleet_model::host::{
    CostLine,
    Purpose::{self, *},
};
use tartfleet_model::node::CapacityType;

use crate::world::*;

fn month(world: &World) -> Vec<CostLine> {
    world.ci.cluster.cost(Period::month_of(world.ci.now), world.ci.now).unwrap()
}

fn hours_of(lines: &[CostLine], purpose: Purpose) -> f64 {
    lines.iter().filter(|line| line.purpose == purpose).map(|line| line.charge.host_hours).sum()
}

fn total(lines: &[CostLine]) -> f64 {
    lines.iter().map(|line| line.charge.cost.0).sum()
}

fn billed(world: &World) -> f64 {
    world.ci.cluster.host_views(true, world.ci.now).iter().map(|view| view.cost.0).sum()
}

#[track_caller]
fn assert_near(is: f64, wanted: f64, within: f64) {
    assert!((is - wanted).abs() <= within, "{is} is not {wanted}");
}

#[tokio::test]
async fn a_vm_costs_its_share_of_a_host_and_the_unwanted_rest_of_the_day_is_forced() {
    let mut world = World::with_hosts(1, "").await;
    let set = |world: &mut World, small, settings| {
        world.apply(small, &[group(EAST, settings)], "");
        world.ci.tick();
    };
    set(&mut world, "warm: 0", "min_hosts: 1");
    let warm_before = hours_of(&month(&world), Warm);
    for pool in ["small", "large"] {
        world.ci.queue_jobs(pool, 1, hours(2));
        world.pass(hours(2)).await;
    }
    let lines = month(&world);
    for (pool, share) in [("small", 1.0), ("large", 2.0)] {
        let mut jobs = lines.iter().filter(|line| line.repository.as_deref() == Some("acme/app"));
        let line = jobs.find(|line| line.pool.as_ref().unwrap().as_str() == pool).unwrap();
        assert_near(line.charge.host_hours, share, 0.01);
    }

    set(&mut world, "warm: 1", "min_hosts: 1");
    world.pass(hours(4)).await;
    assert_near(hours_of(&month(&world), Warm) - warm_before, 2.0, 0.05);
    assert_eq!(hours_of(&month(&world), Forced), 0.0);

    set(&mut world, "warm: 0", "");
    let is_unwanted =
        |world: &mut World| world.ci.cluster.scaler_plan().unwrap().groups[0].wanted == 0;
    world.until(hours(12), is_unwanted).await;
    let warm_before = hours_of(&month(&world), Warm);
    let rest = world.hosts()[0].releasable_from().unwrap().since(world.ci.now);
    world.until(hours(18), |world| world.hosts().is_empty()).await;
    let lines = month(&world);
    assert_near(hours_of(&lines, Forced), rest.as_secs_f64() / 3600.0, 0.05);
    // The large pool's warm VM filled the host meanwhile.
    assert_near(hours_of(&lines, Warm) - warm_before, 0.0, 0.1);
    assert_near(total(&lines), billed(&world), 1e-9);
    assert_near(world.ci.cluster.host_inventory().spent.0, billed(&world), 1e-9);

    world.idle(minutes(10));
    world.fail_over();
    assert_near(hours_of(&month(&world), Forced), hours_of(&lines, Forced), 1e-9);
}

#[tokio::test]
async fn a_failover_or_a_months_end_loses_nothing_of_the_total() {
    let mut world = World::new("").await;
    world.ci.now = "2026-08-31T21:00:00Z".parse().unwrap();
    let august = Period::month_of(world.ci.now);
    world.set("min_hosts: 1");
    world.ci.queue_jobs("large", 1, hours(8));
    world.pass(minutes(245)).await;
    world.fail_over();
    world.ci.connect(&world.node(0));
    world.pass(minutes(55)).await;

    let (cluster, now) = (&world.ci.cluster, world.ci.now);
    let (before, after) = (cluster.cost(august, now).unwrap(), month(&world));
    assert_near(total(&after), 2.0 * (1.5 + VOLUME), 1e-9);
    assert_near(cluster.host_inventory().spent.0, 2.0 * (1.5 + VOLUME), 1e-9);
    assert_near(total(&before) + total(&after), billed(&world), 1e-9);
    assert_near(hours_of(&after, Busy), 2.0, 10.0 / 60.0);
    assert!(cluster.cost(august, now + hours(24 * 100)).is_err(), "it would be partial");
}

#[tokio::test]
async fn a_job_on_an_owned_mac_costs_nothing() {
    let mut world = World::new("").await;
    world.join_by_token("mini", CapacityType::Owned);
    world.ci.queue_jobs("small", 1, minutes(20));
    world.pass(minutes(30)).await;
    assert_eq!((world.ci.github.finished.len(), month(&world)), (1, vec![]));
}

#[tokio::test]
async fn the_bill_has_the_volumes_and_not_the_scrub() {
    for (settings, volume) in [("", VOLUME), ("volume_price_per_hour: 2", 2.0)] {
        let mut world = World::new(&format!("min_hosts: 1, {settings}")).await;
        world.pass(hours(3)).await;
        world.aws.schedule_event(world.node(0).as_str());
        // As often as a real scaler would notice, near enough.
        for _ in 0..7 * 12 {
            world.round().await;
            world.idle(minutes(5));
        }
        world.fail_over();
        let lines = month(&world);
        assert_near(lines.iter().map(|line| line.charge.host_hours).sum(), 10.0 - 4.5, 0.1);
        assert_near(total(&lines), 5.5 * (1.5 + volume), 0.3 * volume + 0.15);
        assert_near(total(&lines), billed(&world), 1e-9);
    }
}

#[tokio::test]
async fn the_budget_counts_the_volumes() {
    // Three fifths of it may be spent by now. That pays three hosts a day, or two with volumes.
    for (settings, hosts) in [("volume_price_per_hour: 0", 3), ("", 2)] {
        let mut world = World::new("").await;
        world.apply("", &[group(EAST, settings)], "monthly_budget: 190");
        world.ci.queue_jobs("small", 100, hours(1));
        world.pass(minutes(30)).await;
        assert_eq!(world.bought(EAST), hosts, "{settings}");
    }
}
