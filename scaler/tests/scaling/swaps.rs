//! A new AMI by root volume swap, and termination where that cannot work.

use tartfleet_model::{host::HostState::*, rollout::Stage};

use crate::world::*;

async fn roll_out(world: &mut World, limit: std::time::Duration) {
    let done = |world: &mut World| {
        world.keep_busy(world.count(Working) * 2);
        world.rollout().rollout.stage == Stage::Done
    };
    world.until(limit, done).await;
    let instances = world.aws.records().instances;
    let mut up = instances.iter().filter(|instance| instance.is_up());
    assert!(up.all(|instance| instance.ami == NEW_AMI && instance.protected), "{instances:#?}");
    assert_eq!(world.rollout().up_to_date as usize, world.bought(EAST));
    assert_eq!(world.aws.records().desired(EAST, "macs"), Some(world.bought(EAST) as u32));
}

#[tokio::test]
async fn ten_hosts_take_a_new_ami_in_hours_with_no_scrub_and_no_volume_left_behind() {
    let mut world = World::with_hosts(10, "max_hosts: 10").await;
    world.aws.set_ami(EAST, "macs", NEW_AMI);
    roll_out(&mut world, hours(6)).await;
    assert_eq!((world.swapped(), world.terminated(), world.problems()), (10, 0, String::new()));
    assert!(world.plan().contains("a root volume swap takes 1"), "{}", world.plan());
    let records = world.aws.records();
    let mut swaps = records.calls_of("CreateReplaceRootVolumeTask");
    assert!(swaps.all(|call| call.get("DeleteReplacedRootVolume") == Some("true")));
}

#[tokio::test]
async fn a_swap_waits_for_the_job_and_outlasts_new_leaders_and_scalers() {
    let mut world = World::with_hosts(1, "").await;
    world.ci.queue_jobs("small", 1, hours(2));
    world.ci.tick();
    world.aws.set_ami(EAST, "macs", NEW_AMI);
    world.until(hours(3), |world| world.count(Swapping) == 1).await;
    assert_eq!(world.ci.github.finished.len(), 1);
    while world.count(Swapping) == 1 {
        world.fail_over();
        world.restart_scaler();
        world.pass(minutes(1)).await;
    }
    world.until(minutes(20), |world| world.rollout().up_to_date == 1).await;
    assert_eq!((world.swapped(), world.terminated()), (1, 0));
}

#[tokio::test]
async fn going_back_and_forth_swaps_each_time() {
    let mut world = World::with_hosts(1, "").await;
    for ami in [NEW_AMI, "ami-00000000000000001", NEW_AMI] {
        world.aws.set_ami(EAST, "macs", ami);
        world.until(minutes(30), |world| world.rollout().up_to_date == 1).await;
        assert_eq!(world.aws.records().instances[0].ami, ami);
    }
    assert_eq!((world.swapped(), world.terminated()), (3, 0));
}

/// Three hosts get the new AMI by termination, after so many swaps were tried in vain.
async fn falls_back(prevent: impl Fn(&World), swaps: usize) {
    let mut world = World::with_hosts(3, "max_hosts: 3").await;
    prevent(&world);
    world.aws.set_ami(EAST, "macs", NEW_AMI);
    roll_out(&mut world, hours(24)).await;
    assert_eq!((world.swapped(), world.terminated()), (swaps, 3));
}

#[tokio::test]
async fn swaps_that_fail_or_never_end_are_tried_twice() {
    for state in ["failed", "failed-detached", "in-progress"] {
        falls_back(|world| world.aws.fail_swaps(EAST, Some(state)), 2).await;
    }
}

#[tokio::test]
async fn an_older_iam_policy_gets_terminations() {
    falls_back(
        |world| {
            world.aws.deny(
                EAST,
                &["DescribeReplaceRootVolumeTasks", "DescribeImages", "DescribeMacHosts"],
            )
        },
        0,
    )
    .await;
    falls_back(|world| world.aws.deny(EAST, &["CreateReplaceRootVolumeTask"]), 0).await;
    falls_back(|world| world.aws.deny(EAST, &["EnterStandby"]), 0).await;
}

#[tokio::test]
async fn a_macos_that_the_firmware_cannot_boot_gets_a_scrub_and_is_not_blamed() {
    falls_back(|world| world.aws.release_macos(EAST, NEW_AMI, true), 0).await;
    falls_back(|world| world.aws.release_macos(EAST, NEW_AMI, false), 2).await;
}

#[tokio::test]
async fn new_user_data_is_never_swapped_in() {
    falls_back(
        |world| world.aws.edit_group(EAST, "macs", |spec| spec.user_data = "echo".into()),
        0,
    )
    .await;
}
