//! When hosts are bought, and when they are not.

use tartfleet_model::{host::HostState::*, node::CapacityType, view::EventKind};
use tartfleet_sim::aws::{Gate, When};

use crate::world::*;

#[tokio::test]
async fn waiting_runners_get_just_the_hosts_that_they_fill() {
    let mut world = World::new("").await;
    world.ci.queue_jobs("small", 5, hours(1));
    world.ci.queue_jobs("large", 1, hours(1));
    world.pass(minutes(1)).await;
    assert_eq!(world.bought(EAST), 0);
    assert!(world.blockers().contains("a host is bought for a runner that waits 2m"));

    world.pass(minutes(4)).await;
    assert!(world.blockers().contains("a host is on its way"), "{}", world.blockers());
    assert!(world.why().estimated_start.unwrap().since(world.ci.now) > minutes(15));
    assert_eq!(world.problems(), "");

    world.until(minutes(25), |world| world.ci.github.running.len() == 6).await;
    assert_eq!((world.bought(EAST), world.events(EventKind::Bought)), (4, 4));
    assert!(!world.round().await);
}

#[tokio::test]
async fn a_queue_that_clears_in_a_moment_buys_nothing() {
    let mut world = World::with_hosts(1, "").await;
    world.ci.queue_jobs("small", 4, minutes(1));
    world.pass(minutes(10)).await;
    assert_eq!((world.ci.github.finished.len(), world.bought(EAST)), (4, 1));
}

#[tokio::test]
async fn owned_macs_fill_first() {
    let mut world = World::new("").await;
    world.join_by_token("mini", CapacityType::Owned);
    world.ci.queue_jobs("small", 4, hours(1));
    world.until(minutes(30), |world| world.ci.github.running.len() == 4).await;
    assert_eq!(world.bought(EAST), 1);

    world.until(hours(2), |world| world.ci.github.running.is_empty()).await;
    world.apply("warm: 0", &[group(EAST, "")], "");
    world.round().await;
    world.ci.queue_jobs("small", 2, hours(30));
    world.until(hours(25), |world| world.rented() == 0).await;
    assert!(world.ci.github.running.values().all(|(_, node, _)| node.as_str() == "mini"));
}

#[tokio::test]
async fn a_reserve_is_demand_for_as_long_as_it_is_set() {
    let mut world = World::new("").await;
    world.apply("warm: 0, reserve: 3", &[group(EAST, "")], "");
    world.until(minutes(60), |world| world.ci.cluster.node_tally().slots == 4).await;
    world.ci.queue_jobs("small", 3, hours(1));
    world.pass(hours(30)).await;
    assert_eq!(world.bought(EAST), 2, "its own jobs use the reserve, and no host is released");
    assert_eq!(world.rented(), 2);

    world.apply("warm: 0", &[group(EAST, "")], "");
    world.until(hours(3), |world| world.rented() == 0).await;
}

#[tokio::test]
async fn each_limit_binds_and_says_so() {
    for (settings, most, why) in [
        ("max_hosts: 2", 2, "max_hosts is 2"),
        ("max_purchases_per_day: 3", 3, "max_purchases_per_day is 3"),
        ("max_hosts: 0", 0, "max_hosts is 0"),
        ("", 4, "its Auto Scaling group's maximum is 4"),
    ] {
        let mut world = World::new(settings).await;
        world.aws.edit_group(EAST, "macs", |spec| spec.max_size = 4);
        world.ci.queue_jobs("small", 20, hours(30));
        world.pass(minutes(40)).await;
        assert_eq!(world.bought(EAST), most, "{settings}");
        assert!(world.blockers().contains(why), "{}", world.blockers());
    }
}

#[tokio::test]
async fn the_cap_on_purchases_opens_again_after_a_day() {
    let mut world = World::new("max_purchases_per_day: 1").await;
    world.ci.queue_jobs("small", 6, hours(60));
    world.pass(hours(23)).await;
    assert_eq!(world.bought(EAST), 1);
    world.pass(hours(2)).await;
    assert_eq!(world.bought(EAST), 2);
}

#[tokio::test]
async fn a_runner_goes_to_the_first_group_whose_hosts_would_fit_it() {
    let groups = [group(EAST, ""), group(WEST, "labels: {chip: m4}")];
    let mut world = World::with_groups(&groups).await;
    world.aws.edit_group(EAST, "macs", |spec| spec.instance_type = "mac2-m2.metal");
    world.ci.queue_jobs("large", 1, hours(1));
    world.until(minutes(30), |world| world.ci.github.running.len() == 1).await;
    assert_eq!((world.bought(EAST), world.bought(WEST)), (0, 1));

    world.apply("selector: {chip: m4}", &groups, "");
    world.ci.queue_jobs("small", 2, hours(1));
    world.until(minutes(30), |world| world.ci.github.running.len() == 3).await;
    assert_eq!((world.bought(EAST), world.bought(WEST)), (0, 2));

    world.apply("selector: {chip: m9}", &groups, "");
    world.ci.queue_jobs("small", 1, hours(1));
    world.pass(minutes(10)).await;
    assert_eq!(world.rented(), 2);
    assert!(world.blockers().contains("no node group's hosts would fit it"));
}

#[tokio::test]
async fn no_host_is_bought_for_an_image_that_no_node_can_fetch() {
    let mut world = World::with_hosts(1, "").await;
    world.ci.macs.values_mut().for_each(|mac| mac.status.images.clear());
    world.ci.queue_jobs("small", 10, hours(1));
    world.pass(hours(2)).await;
    assert_eq!(world.bought(EAST), 1);
    assert!(world.blockers().contains("none of its nodes has the image yet"));
}

#[tokio::test]
async fn a_warm_target_that_finds_no_room_buys_and_keeps_hosts() {
    let mut world = World::new("").await;
    world.apply("warm: 3", &[group(EAST, "")], "");
    world.pass(hours(26)).await;
    let warm = world.ci.cluster.pool_views(world.ci.now)[0].warm;
    assert_eq!((warm, world.bought(EAST), world.rented()), (3, 2, 2));
}

#[tokio::test]
async fn a_schedule_has_its_hosts_ready_on_time_and_pays_the_least_that_it_can() {
    let rules =
        "{cron: '0 8 * * 1-5', set: {min_hosts: 1}}, {cron: '0 18 * * 1-5', set: {min_hosts: 0}}";
    let mut world = World::new(&format!("schedule: {{time_zone: UTC, rules: [{rules}]}}")).await;
    world.pass(hours(1)).await;
    assert_eq!(world.rented(), 0);
    for day in 0..5 {
        // Each call begins with a round, so this has one at the time that the order is due.
        world.pass(minutes(30)).await;
        world.pass(minutes(30)).await;
        assert_eq!(world.count(Working), 1, "at eight on day {day}");
        world.pass(hours(23)).await;
    }
    // From Monday to Tuesday, and from Wednesday on: a host for Friday alone would cost a whole day.
    let hosts = world.aws.records().hosts;
    let rented =
        hosts.iter().map(|host| host.released.unwrap().duration_since(host.allocated).as_hours());
    assert_eq!(rented.collect::<Vec<_>>(), [34, 58]);
}

#[tokio::test]
async fn an_order_whose_answer_is_lost_buys_one_host() {
    let mut world = World::new("min_hosts: 1").await;
    let mut lost = 0;
    world.aws.on_call(move |call, when| {
        let lose = call.action == "AllocateHosts" && when == When::After;
        lost += u32::from(lose);
        if lose && lost <= 2 { Gate::Drop } else { Gate::Go }
    });
    for _ in 0..3 {
        world.round().await;
        world.restart_scaler();
        world.fail_over();
    }
    world.until(minutes(30), |world| world.count(Working) == 1).await;
    assert_eq!(world.aws.records().calls_of("AllocateHosts").count(), 3);
    assert_eq!(world.bought(EAST), 1);
}

#[tokio::test]
async fn a_dry_run_says_what_it_would_do_and_only_reads() {
    let mut world = World::new("").await;
    world.apply("", &[group(EAST, "")], "dry_run: true");
    world.ci.queue_jobs("small", 3, hours(1));
    world.pass(minutes(10)).await;
    assert!(world.plan().contains("buy 2 for us-east-1: a runner of small has found no room for"));
    assert!(world.blockers().contains("dry run") && world.problems().contains("dry run"));
    assert!(world.aws.records().calls.iter().all(|call| call.is_read()));
    assert_eq!(world.hosts(), []);
}

#[tokio::test]
async fn a_burst_that_clears_before_any_host_could_come_buys_nothing() {
    let mut world = World::with_hosts(1, "").await;
    world.ci.queue_jobs("small", 20, minutes(1));
    world.until(minutes(15), |world| world.ci.github.finished.len() == 20).await;
    assert!(world.ci.github.finished.iter().all(|(_, node)| *node == world.node(0)));
    assert_eq!(world.bought(EAST), 1);
}

#[tokio::test]
async fn a_warm_target_beyond_the_pools_max_buys_nothing() {
    let mut world = World::new("").await;
    world.apply("warm: 4, max_runners: 4", &[group(EAST, "")], "");
    world.until(minutes(30), |world| world.count(Working) == 2).await;
    world.ci.queue_jobs("small", 4, hours(3));
    world.pass(hours(1)).await;
    assert_eq!(world.bought(EAST), 2);
}

#[tokio::test]
async fn an_unfilled_order_is_dropped_when_max_hosts_is_lowered() {
    let mut world = World::new("min_hosts: 3").await;
    world.aws.on_call(|call, when| {
        if call.action == "AllocateHosts" && when == When::Before { Gate::Drop } else { Gate::Go }
    });
    world.round().await;
    world.set("max_hosts: 0");
    world.aws.on_call(|_, _| Gate::Go);
    world.pass(minutes(3)).await;
    assert_eq!(world.bought(EAST), 0);
}

#[tokio::test]
async fn a_large_burst_shares_its_hosts_and_buys_no_more_as_it_waits() {
    let mut world = World::new("max_hosts: 50").await;
    world.ci.queue_jobs("small", 60, minutes(10));
    world.pass(minutes(5)).await;
    let bought = world.bought(EAST);
    world.until(hours(1), |world| world.ci.github.finished.len() == 60).await;
    assert!(bought <= 12 && world.bought(EAST) == bought, "{bought}, then {}", world.bought(EAST));
}
