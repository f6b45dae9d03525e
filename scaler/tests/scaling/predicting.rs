//! Keeping hosts for jobs that have yet to come, and a budget for them.

use tartfleet_model::base::Time;
use tartfleet_model::host::HostState::*;
use tartfleet_model::job::{LedgerJob, PastJob};

use crate::world::*;

/// Gives it two weeks in which six jobs came every ten minutes, from nine to five on weekdays.
fn seed(world: &mut World) {
    let monday: Time = "2026-08-03T00:00:00Z".parse().unwrap();
    let is_open = |tenth: &u64| tenth / 144 % 7 < 5 && (54..102).contains(&(tenth % 144));
    let jobs = (0..14 * 144).filter(is_open).flat_map(|tenth| [tenth; 6]).map(|tenth| {
        let (pool, queued) = ("small".parse().unwrap(), monday + minutes(10 * tenth));
        let job = PastJob { pool, queued, length: minutes(9), wait: None };
        LedgerJob { job, repository: "acme/app".into() }
    });
    world.ci.cluster.seed(jobs.collect());
}

#[tokio::test]
async fn a_seeded_forecast_has_hosts_ready_before_the_first_job() {
    let mut world = World::new("").await;
    world.round().await;
    assert_eq!(world.rented(), 0);
    seed(&mut world);
    world.pass(minutes(10)).await;
    let forecast = &world.ci.cluster.scaler_plan().unwrap().forecasts[0];
    assert_eq!(forecast.hours.iter().map(|hour| hour.jobs).max(), Some(36));

    world.until(minutes(170), |world| world.count(Working) >= 3).await;
    assert!(world.rented() <= 4 && world.plan().contains("the forecast says"));
}

#[tokio::test]
async fn forecast_hosts_spill_over_and_are_not_bought_again_when_stock_returns() {
    let mut world = World::with_groups(&[group(EAST, ""), group(WEST, "")]).await;
    seed(&mut world);
    world.aws.set_stock(EAST, 1);
    world.until(hours(3), |world| world.count(Working) >= 3).await;
    // By then the working day has begun, and all of its hosts have been bought.
    world.pass(hours(3)).await;
    world.aws.set_stock(EAST, None);
    world.pass(hours(2)).await;
    assert_eq!(world.bought(EAST), 1);
}

#[tokio::test]
async fn limits_and_schedules_bind_the_forecast_and_it_can_be_turned_off() {
    let closed = "max_hosts: 9, schedule: {time_zone: UTC, exceptions: [{from: 2026-08-17, set: {max_hosts: 1}}]}";
    for (settings, scaling, most) in
        [("max_hosts: 2", "", 2), (closed, "", 1), ("", "predict: false", 0)]
    {
        let mut world = World::new("").await;
        world.apply("", &[group(EAST, settings)], scaling);
        seed(&mut world);
        world.pass(hours(5)).await;
        assert_eq!(world.bought(EAST), most, "{settings}{scaling}");
    }
}

#[tokio::test]
async fn a_queue_spends_a_budget_at_the_months_pace_and_always_keeps_one_host() {
    let mut world = World::new("").await;
    // Three fifths of the month will have passed in two days, and a host's day costs 36.
    world.apply("", &[group(EAST, "")], "monthly_budget: 200");
    world.ci.queue_jobs("small", 100, hours(1));
    world.pass(hours(1)).await;
    assert_eq!(world.bought(EAST), 3);
    assert!(world.blockers().contains("monthly_budget would not last the month"));

    world.pass(hours(15)).await;
    world.apply("", &[group(EAST, "")], "monthly_budget: 100");
    world.ci.queue_jobs("small", 100, hours(1));
    world.until(hours(15), |world| world.rented() == 1).await;
    world.pass(hours(2)).await;
    assert_eq!((world.bought(EAST), world.ci.github.running.len()), (3, 2));
}
