//! What halts a rollout, and what must not.

use tartfleet_model::host::HostState::*;
use tartfleet_model::rollout::{PauseState, RolloutAction, Stage};
use tartfleet_sim::aws::GroupSpec;

use crate::world::*;

#[tokio::test]
async fn a_canary_that_never_joins_halts_it_until_the_template_is_mended() {
    let mut world = World::with_hosts(3, "").await;
    world.aws.set_ami(EAST, "macs", MUTE_AMI);
    world.pass(hours(12)).await;
    assert_eq!(
        (world.rollout().rollout.brake, world.count(Working)),
        (Some(PauseState::Halted), 2)
    );
    assert_eq!(world.aws.records().instances.len(), 4);
    assert!(world.problems().contains("has halted: a new node has failed to serve on h-"));

    // The old hosts are all that works, so they are kept, and no more are bought to fail.
    world.set("");
    world.ci.queue_jobs("small", 8, hours(1));
    world.pass(hours(16)).await;
    assert_eq!((world.count(Working), world.rented(), world.bought(EAST)), (2, 2, 3));

    world.set("min_hosts: 3");
    world.aws.set_ami(EAST, "macs", &GroupSpec::default().ami);
    world.until(hours(1), |world| world.count(Working) == 3).await;
    assert_eq!((world.rollout().rollout.stage, world.rollout().outdated), (Stage::Done, 0));
}

#[tokio::test]
async fn a_canary_that_fails_its_jobs_halts_it_and_gets_no_more() {
    let mut world = World::with_hosts(2, "max_hosts: 2").await;
    world.aws.set_ami(EAST, "macs", FAILING_AMI);
    let halted = |world: &mut World| {
        world.keep_busy(world.count(Working) * 2);
        world.rollout().rollout.brake == Some(PauseState::Halted)
    };
    world.until(hours(5), halted).await;
    world.pass(hours(4)).await;
    assert_eq!((world.count(Working), world.rollout().outdated, world.terminated()), (1, 1, 1));

    world.steer(RolloutAction::Resume);
    world.until(hours(1), |world| world.count(Working) == 2).await;
    assert_eq!(world.rollout().rollout.stage, Stage::Canary);
}

#[tokio::test]
async fn jobs_that_fail_on_old_nodes_too_halt_nothing() {
    let mut world = World::with_hosts(3, "max_hosts: 3").await;
    world.ci.github.failing_nodes = world.ci.macs.keys().cloned().collect();
    world.aws.set_ami(EAST, "macs", FAILING_AMI);
    let tried = |world: &mut World| {
        world.keep_busy(world.count(Working) * 2);
        world.rollout().rollout.new.jobs_failed >= 12
    };
    world.until(hours(6), tried).await;
    assert_eq!(
        (world.rollout().rollout.brake, world.rollout().rollout.stage),
        (None, Stage::Canary)
    );
}

#[tokio::test]
async fn an_ami_that_fails_jobs_halts_though_it_was_changed_with_no_host() {
    let mut world = World::new("").await;
    world.round().await;
    world.aws.set_ami(EAST, "macs", FAILING_AMI);
    world.work(12, hours(4)).await;
    let rollout = world.rollout().rollout;
    let seen =
        (rollout.stage, world.bought(EAST), world.ci.github.finished.len(), world.problems());
    assert_eq!(rollout.brake, Some(PauseState::Halted), "{seen:?}");
}

#[tokio::test]
async fn an_ami_that_fails_jobs_halts_in_a_group_of_one() {
    let mut world = World::with_hosts(1, "max_hosts: 1").await;
    world.aws.set_ami(EAST, "macs", FAILING_AMI);
    world.pass(hours(3)).await;
    world.work(2, hours(2)).await;
    let rollout = world.rollout().rollout;
    assert_eq!(
        rollout.brake,
        Some(PauseState::Halted),
        "{:?}",
        (rollout.stage, world.ci.github.finished.len(), world.problems())
    );
}

#[tokio::test]
async fn going_back_stops_the_failures_soon() {
    let mut world = World::new("max_hosts: 4").await;
    world.aws.set_ami(EAST, "macs", FAILING_AMI);
    world.work(8, hours(1)).await;
    world.aws.set_ami(EAST, "macs", NEW_AMI);
    world.work(8, hours(12)).await;
    assert_eq!(
        world.rollout().outdated,
        0,
        "{:?}",
        (world.rollout().rollout, world.ci.github.finished.len())
    );
}

#[tokio::test]
async fn an_unproven_ami_gets_one_new_host() {
    let mut world = World::with_hosts(1, "").await;
    world.ci.queue_jobs("small", 20, hours(3));
    world.aws.set_ami(EAST, "macs", MUTE_AMI);
    world.pass(hours(2)).await;
    assert!(world.bought(EAST) <= 2, "bought {}", world.bought(EAST));
}

#[tokio::test]
async fn a_scaler_that_was_down_does_not_blame_the_ami() {
    let mut world = World::with_hosts(2, "").await;
    world.change_template(NEW_AMI);
    world.until(hours(6), |world| world.count(Launching) == 1).await;
    world.idle(minutes(70));
    world.restart_scaler();
    world.pass(hours(1)).await;
    assert_eq!(world.rollout().rollout.failure, None, "{} working", world.count(Working));
}

#[tokio::test]
async fn a_broken_branch_halts_nothing_when_old_nodes_pass_no_job() {
    let mut world = World::with_hosts(2, "max_hosts: 2").await;
    world.ci.queue_jobs("small", 2, hours(6));
    world.ci.tick();
    world.aws.set_ami(EAST, "macs", NEW_AMI);
    world.round().await;
    world.until(hours(10), |world| world.rollout().up_to_date == 1).await;
    world.ci.github.failing_nodes = world.ci.macs.keys().cloned().collect();
    world.ci.queue_jobs("small", 6, minutes(2));
    world.pass(minutes(30)).await;
    assert_eq!(world.rollout().rollout.failure, None, "{:?}", world.rollout().rollout);
}

#[tokio::test]
async fn distant_events_do_not_empty_a_halted_group() {
    let mut world = World::with_hosts(5, "").await;
    world.aws.set_ami(EAST, "macs", MUTE_AMI);
    world.pass(hours(9)).await;
    assert_eq!(
        (world.rollout().rollout.brake, world.count(Working)),
        (Some(PauseState::Halted), 4)
    );
    for node in world.hosts().iter().filter_map(|host| host.node()) {
        world.aws.schedule_event(node.as_str());
    }
    world.pass(minutes(10)).await;
    assert!(world.count(Working) >= 3, "{} working", world.count(Working));
}

#[tokio::test]
async fn new_nodes_that_join_and_then_fall_out_of_service_halt_it() {
    let mut world = World::with_hosts(3, "").await;
    world.aws.set_ami(EAST, "macs", NEW_AMI);
    let end = world.ci.now + hours(30);
    let watch = |world: &mut World| {
        for host in world.hosts().iter().filter(|host| host.state == Working && !host.is_outdated())
        {
            if world.ci.macs.contains_key(&host.node().unwrap()) {
                world.ci.cut_off(&host.node().unwrap());
            }
        }
        world.ci.now >= end
    };
    world.until(hours(31), watch).await;
    let seen = (world.rollout().rollout.stage, world.terminated(), world.problems());
    assert_eq!(world.rollout().rollout.brake, Some(PauseState::Halted), "{seen:?}");
}
