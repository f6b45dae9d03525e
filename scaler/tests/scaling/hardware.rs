//! What a group's hosts are, against what its launch template and `fleet.yaml` say.

use tartfleet_model::{host::HostState::*, rollout::Stage};

use crate::world::*;

#[tokio::test]
async fn a_size_that_is_not_the_instance_types_buys_nothing() {
    let mut world = World::new("min_hosts: 1, cpu: 12, memory: 32GiB").await;
    world.aws.edit_group(EAST, "macs", |spec| spec.instance_type = "mac2.metal");
    world.pass(minutes(5)).await;
    assert_eq!(world.bought(EAST), 0);
    assert!(world.problems().contains("has 8 cores and 16GiB"), "{}", world.problems());

    world.set("");
    world.ci.queue_jobs("large", 1, hours(1));
    world.pass(minutes(10)).await;
    assert_eq!(world.bought(EAST), 0);
    assert!(
        world.blockers().contains("no node group's hosts would fit it"),
        "{}",
        world.blockers()
    );
}

#[tokio::test]
async fn a_scaler_that_may_not_ask_for_the_size_needs_to_be_told() {
    let mut world = World::new("min_hosts: 1").await;
    world.aws.deny(EAST, &["DescribeInstanceTypes"]);
    world.pass(minutes(5)).await;
    assert!(world.problems().contains("allow ec2:DescribeInstanceTypes"), "{}", world.problems());
    assert_eq!(world.bought(EAST), 0);
    world.set("min_hosts: 1, cpu: 12, memory: 32GiB");
    world.until(minutes(30), |world| world.count(Working) == 1).await;
}

#[tokio::test]
async fn hosts_of_another_type_or_zone_work_out_their_day_and_are_replaced_by_purchases() {
    for is_type in [true, false] {
        let mut world = World::with_hosts(3, "max_hosts: 3").await;
        world.aws.edit_group(EAST, "macs", |spec| match is_type {
            true => spec.instance_type = "mac-m4pro.metal",
            false => (spec.zones, spec.user_data) = ("b", "moved".into()),
        });
        world.pass(hours(23)).await;
        assert_eq!((world.count(Working), world.terminated()), (3, 0));
        let done = |world: &mut World| {
            assert!(world.count(Working) >= 2);
            world.keep_busy(world.count(Working) * 2);
            world.rollout().rollout.stage == Stage::Done && world.count(Working) == 3
        };
        world.until(hours(6), done).await;
        assert_eq!((world.bought(EAST), world.rented(), world.problems()), (6, 3, String::new()));
    }
}

#[tokio::test]
async fn a_host_that_aws_retires_is_released_although_it_looks_sound() {
    let mut world = World::with_hosts(1, "").await;
    let retired = world.hosts()[0].title().to_owned();
    world.aws.schedule_retirement(world.node(0).as_str());
    world.until(hours(1), |world| world.bought(EAST) == 2 && world.count(Working) == 1).await;
    world.until(hours(25), |world| world.rented() == 1).await;
    assert_ne!(world.aws.records().rented_hosts().next().unwrap().id, retired);
    assert_eq!(world.aws.records().instances.len(), 2);
}
