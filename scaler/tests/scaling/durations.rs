//! Planning by how long a group's steps really take.

use tartfleet_model::host::HostState::*;
use tartfleet_sim::aws::Settings;

use crate::world::*;

#[tokio::test]
async fn a_node_that_pulls_for_hours_is_waited_for_and_the_next_is_expected_to_take_as_long() {
    let mut world = World::untried("max_hosts: 2").await;
    world.pull = (hours(3), 100);
    world.ci.queue_jobs("small", 1, minutes(10));
    world.pass(hours(2)).await;
    let startup = world.ci.cluster.host_views(false, world.ci.now).remove(0).startup.unwrap();
    assert!(startup.starts_with("its node is pulling xcode: 5"), "{startup}");
    assert_eq!(world.problems(), "");
    world.until(hours(2), |world| world.ci.github.finished.len() == 1).await;
    assert_eq!((world.bought(EAST), world.terminated()), (1, 0));

    world.ci.queue_jobs("large", 4, hours(20));
    world.pass(minutes(5)).await;
    assert!(world.plan().contains("a new host took 3h1"), "{}", world.plan());
    assert!(world.blockers().contains("should be ready in about 3h"), "{}", world.blockers());
}

#[tokio::test]
async fn a_slow_pull_halts_no_rollout() {
    let mut world = World::with_hosts(1, "").await;
    world.aws.set_ami(EAST, "macs", NEW_AMI);
    world.until(minutes(10), |world| world.count(Swapping) == 1).await;
    world.pull = (hours(2), 100);
    world.until(hours(3), |world| world.rollout().up_to_date == 1).await;
    assert_eq!((world.rollout().rollout.brake, world.terminated()), (None, 0));
}

/// Its one host has been scrubbed once, which took an hour.
async fn having_seen_a_scrub() -> World {
    let settings = Settings { scrub_time: hours(1), ..Settings::default() };
    let mut world = World::untried_in(&[group(EAST, "min_hosts: 1")], settings).await;
    world.pass(hours(3)).await;
    assert!(world.plan().contains("a scrub is assumed to take 4h30m"), "{}", world.plan());
    for round in 0..2 {
        world.aws.schedule_event(world.node(0).as_str());
        world.until(minutes(30), |world| world.count(Scrubbing) == 1).await;
        if round == 0 {
            world.until(hours(2), |world| world.count(Working) == 1).await;
        }
    }
    world
}

#[tokio::test]
async fn a_scrub_is_waited_for_if_it_is_known_to_end_before_a_new_host_would_be_ready() {
    let mut world = having_seen_a_scrub().await;
    assert!(world.plan().contains("a scrub took 1h"), "{}", world.plan());
    world.pass(minutes(40)).await;
    world.ci.queue_jobs("small", 1, minutes(10));
    world.until(hours(1), |world| world.ci.github.running.len() == 1).await;
    assert_eq!(world.bought(EAST), 1);
}

#[tokio::test]
async fn a_scrub_that_has_overrun_is_no_capacity_for_a_queue() {
    let mut world = having_seen_a_scrub().await;
    world.aws.set_host_state(world.hosts()[0].title(), "pending");
    world.pass(minutes(95)).await;
    assert_eq!(world.bought(EAST), 1);
    world.ci.queue_jobs("small", 1, minutes(10));
    world.until(minutes(25), |world| world.ci.github.running.len() == 1).await;
}

#[tokio::test]
async fn a_launch_that_one_listing_shows_before_another_is_not_taken_for_a_scrub() {
    let settings = Settings { visible_after: minutes(3), ..Settings::default() };
    let mut world = World::untried_in(&[group(EAST, "")], settings).await;
    world.steer(tartfleet_model::rollout::RolloutAction::Promote);
    world.ci.queue_jobs("small", 1, minutes(10));
    world.idle(minutes(20));
    let has_started = |world: &mut World| {
        assert_eq!(world.count(Scrubbing), 0);
        world.ci.github.running.len() == 1
    };
    world.until(minutes(40), has_started).await;
    assert_eq!(world.bought(EAST), 1);
}

#[tokio::test]
async fn no_more_instances_are_launched_at_once_than_a_region_can_load_volumes_for() {
    let mut world = World::new("min_hosts: 40, max_hosts: 40").await;
    world.until(minutes(5), |world| world.plan().contains("5,000 MiB/s")).await;
    world.until(hours(1), |world| world.count(Working) == 40).await;
    assert_eq!((world.aws.records().instances.len(), world.problems()), (40, String::new()));
}
