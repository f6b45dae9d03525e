//! Moving a group to a new launch template, by terminating its instances.

use tartfleet_model::host::HostState::*;
use tartfleet_model::rollout::{RolloutAction, Stage};

use crate::world::*;

#[tokio::test]
async fn a_canary_goes_first_and_the_rest_within_the_budget_with_no_spare_host() {
    let mut world = World::with_hosts(5, "max_hosts: 5, max_unavailable: 2").await;
    world.change_template(NEW_AMI);
    let mut most_out = [0, 0];
    let done = |world: &mut World| {
        world.keep_busy(world.count(Working) * 2);
        let most = &mut most_out[usize::from(world.rollout().rollout.stage != Stage::Canary)];
        *most = (*most).max(5 - world.count(Working));
        world.rollout().rollout.stage == Stage::Done
    };
    world.until(hours(20), done).await;
    assert_eq!(most_out, [1, 2]);
    assert!(
        world.hosts().iter().all(|host| host.instance.as_ref().unwrap().ami.as_str() == NEW_AMI)
    );
    assert_eq!((world.bought(EAST), world.terminated(), world.rollout().up_to_date), (5, 5, 5));
}

#[tokio::test]
async fn hosts_that_will_be_released_anyway_are_not_replaced() {
    let mut world = World::with_hosts(4, "").await;
    world.set("min_hosts: 1");
    world.change_template(NEW_AMI);
    world.until(hours(6), |world| world.rollout().up_to_date == 1).await;
    world.ci.queue_jobs("small", 8, minutes(5));
    world.until(hours(2), |world| world.rollout().rollout.stage == Stage::Finishing).await;
    world
        .until(minutes(5), |world| world.plan().contains("more to be released by themselves"))
        .await;

    world.set("min_hosts: 1, replace_after: 26h");
    world
        .until(hours(23), |world| {
            world.rented() == 1 && world.rollout().rollout.stage == Stage::Done
        })
        .await;
    assert_eq!(world.aws.records().instances.len(), 5);
}

#[tokio::test]
async fn a_pause_takes_back_the_draining_host_and_outlasts_a_failover() {
    let mut world = World::with_hosts(1, "").await;
    world.ci.queue_jobs("small", 1, hours(1));
    world.change_template(NEW_AMI);
    world.until(minutes(5), |world| world.count(Draining) == 1).await;
    world.steer(RolloutAction::Pause);
    world.fail_over();
    world.ci.connect(&world.node(0));
    world.pass(hours(3)).await;
    assert_eq!((world.count(Working), world.terminated()), (1, 0));

    world.steer(RolloutAction::Resume);
    world.until(hours(6), |world| world.rollout().up_to_date == 1).await;
    world.work(2, minutes(40)).await;
    assert_eq!((world.rollout().rollout.stage, world.bought(EAST)), (Stage::Done, 1));
}

#[tokio::test]
async fn a_job_that_fits_no_group_does_not_hold_up_a_rollout() {
    let mut world = World::new("min_hosts: 2").await;
    world.aws.edit_group(EAST, "macs", |spec| spec.instance_type = "mac2-m2.metal");
    world.until(minutes(30), |world| world.count(Working) == 2).await;
    world.ci.queue_jobs("large", 1, hours(1));
    world.change_template(NEW_AMI);
    world.pass(hours(12)).await;
    let steps = &world.ci.cluster.scaler_plan().unwrap().steps;
    assert_eq!(world.terminated(), 1, "{steps:?}");
}
