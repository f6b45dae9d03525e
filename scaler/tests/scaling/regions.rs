//! Demand that one group cannot meet goes to the next.

use tartfleet_model::host::HostState::*;

use crate::world::*;

async fn two_regions(east: &str) -> World {
    World::with_groups(&[group(EAST, east), group(WEST, "")]).await
}

#[tokio::test]
async fn no_stock_or_no_quota_spills_over_and_leaves_no_order_behind() {
    for code in ["InsufficientHostCapacity", "HostLimitExceeded"] {
        let mut world = two_regions("").await;
        match code {
            "HostLimitExceeded" => world.aws.set_quota(EAST, 1),
            _ => world.aws.set_stock(EAST, 1),
        }
        world.ci.queue_jobs("small", 6, hours(3));
        world.until(minutes(30), |world| world.ci.github.running.len() == 6).await;
        assert_eq!((world.bought(EAST), world.bought(WEST)), (1, 2));
        assert!(world.ci.cluster.events().any(|event| event.detail.contains(code)));

        world.aws.set_stock(EAST, None);
        world.aws.set_quota(EAST, None);
        world.pass(hours(1)).await;
        assert_eq!((world.bought(EAST), world.aws.records().desired(EAST, "macs")), (1, Some(1)));
        world.ci.queue_jobs("small", 4, hours(1));
        world.until(minutes(30), |world| world.ci.github.running.len() == 10).await;
        assert_eq!((world.bought(EAST), world.bought(WEST)), (3, 2));
    }
}

#[tokio::test]
async fn where_aws_allocates_the_failed_launch_is_withdrawn_before_the_next_group_is_asked() {
    let mut world = two_regions("ec2: auto_allocate: true").await;
    world.aws.edit_group(EAST, "macs", |spec| spec.auto_allocate = true);
    world.aws.set_stock(EAST, 0);
    world.ci.queue_jobs("small", 2, hours(3));
    world.until(minutes(10), |world| world.bought(WEST) == 1).await;
    let records = world.aws.records();
    let changes = records.calls.iter().filter(|call| !call.is_read());
    let changes: Vec<_> =
        changes.map(|call| (call.region.as_str(), call.get("DesiredCapacity"))).collect();
    assert_eq!(changes, [(EAST, Some("1")), (EAST, Some("0")), (WEST, None)]);

    world.aws.set_stock(EAST, None);
    world.pass(hours(1)).await;
    assert_eq!((world.bought(EAST), world.ci.github.running.len()), (0, 2));
}

#[tokio::test]
async fn an_outage_spills_over_but_a_hiccup_does_not() {
    let mut world = two_regions("").await;
    world.ci.queue_jobs("small", 2, hours(3));
    world.pass(minutes(1)).await;
    world.idle(minutes(1));
    world.aws.set_outage(EAST, true);
    world.round().await;
    assert!(world.plan().contains("AWS cannot be read") && world.problems().is_empty());
    world.aws.set_outage(EAST, false);
    world.until(minutes(30), |world| world.ci.github.running.len() == 2).await;
    assert_eq!((world.bought(EAST), world.bought(WEST)), (1, 0));

    world.aws.set_outage(EAST, true);
    world.ci.queue_jobs("small", 2, hours(3));
    world.until(minutes(30), |world| world.ci.github.running.len() == 4).await;
    assert_eq!((world.bought(EAST), world.bought(WEST), world.count(Working)), (1, 1, 2));
    assert!(world.problems().contains("us-east-1 buys nothing: AWS cannot be read"));
}

#[tokio::test]
async fn a_group_at_its_limit_spills_over_and_the_later_group_shrinks_first() {
    let mut world = two_regions("max_hosts: 1").await;
    world.ci.queue_jobs("small", 2, hours(30));
    world.pass(minutes(1)).await;
    world.ci.queue_jobs("large", 1, hours(1));
    world.until(minutes(30), |world| world.ci.github.running.len() == 3).await;
    world.until(hours(33), |world| world.rented() == 1).await;
    assert_eq!(world.aws.records().rented_hosts().next().unwrap().region, EAST);
}

#[tokio::test]
async fn a_group_that_is_set_up_wrongly_buys_nothing_and_says_why() {
    let mut world = two_regions("").await;
    world.aws.edit_group(EAST, "macs", |spec| spec.zones = "ab");
    world.ci.queue_jobs("small", 1, hours(1));
    world.pass(minutes(5)).await;
    assert_eq!((world.bought(EAST), world.bought(WEST)), (0, 1));
    assert!(world.problems().to_lowercase().contains("zone"), "{}", world.problems());
}

#[tokio::test]
async fn a_pool_with_no_node_does_not_wait_out_a_scrub_when_the_next_group_could_buy() {
    let mut world = two_regions("min_hosts: 1, max_hosts: 1").await;
    world.until(minutes(30), |world| world.count(Working) == 1).await;
    world.aws.replace_unhealthy(world.node(0).as_str());
    world.until(minutes(30), |world| world.count(Scrubbing) == 1).await;
    world.ci.queue_jobs("small", 1, hours(1));
    world.pass(minutes(90)).await;
    assert_eq!(world.bought(WEST), 1, "{}", world.blockers());
}

#[tokio::test]
async fn a_host_that_never_finishes_terminating_is_not_waited_for() {
    let mut world = two_regions("min_hosts: 1").await;
    world.until(minutes(30), |world| world.count(Working) == 1).await;
    world.change_template(NEW_AMI);
    world.until(minutes(30), |world| world.count(Terminating) == 1).await;
    world.aws.set_outage(EAST, true);
    world.ci.queue_jobs("small", 2, hours(1));
    world.pass(hours(12)).await;
    assert!(world.ci.github.queued.is_empty(), "{}", world.blockers());
}

#[tokio::test]
async fn a_drained_host_that_cannot_be_taken_back_is_not_counted_on() {
    let mut world = two_regions("min_hosts: 1").await;
    world.pass(hours(25)).await;
    world.apply("warm: 0", &[group(EAST, ""), group(WEST, "")], "");
    world.until(hours(2), |world| world.count(Draining) + world.count(Drained) == 1).await;
    world.aws.set_outage(EAST, true);
    world.ci.queue_jobs("small", 2, hours(1));
    world.pass(hours(12)).await;
    assert!(world.ci.github.queued.is_empty(), "{}", world.blockers());
}

#[tokio::test]
async fn a_group_that_buys_by_itself_unknown_to_fleet_yaml_is_not_used() {
    let mut world = World::new("min_hosts: 1").await;
    world.aws.edit_group(EAST, "macs", |spec| spec.auto_allocate = true);
    world.pass(minutes(5)).await;
    assert_eq!(world.bought(EAST), 0);
    assert!(world.problems().contains("make them agree"));
}

#[tokio::test]
async fn an_image_that_no_node_has_buys_nothing_in_the_next_group() {
    let mut world = two_regions("min_hosts: 1").await;
    world.until(minutes(30), |world| world.count(Working) == 1).await;
    world.ci.macs.values_mut().for_each(|mac| mac.status.images.clear());
    world.ci.queue_jobs("small", 20, hours(1));
    world.pass(minutes(5)).await;
    assert_eq!((world.bought(EAST), world.bought(WEST)), (1, 0));
}
