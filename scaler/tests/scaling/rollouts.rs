//! Moving a group to a new AMI.

use tartfleet_model::{AmiRolloutView, Hold, HostState::*, Stage, Steer};
use tartfleet_sim::aws::GroupSpec;

use crate::world::*;

fn rollout(world: &World) -> AmiRolloutView {
    world.ci.cluster.ami_rollout_views().remove(0)
}

fn steer(world: &mut World, steer: Steer) {
    world.ci.cluster.steer_ami_rollout(&EAST.parse().unwrap(), steer, world.ci.now).unwrap();
}

/// Gives each free slot a job.
fn keep_busy(world: &mut World) {
    let slots = world.count(Working) * 2;
    world.ci.queue(
        "small",
        slots.saturating_sub(world.ci.running.len() + world.ci.queued.len()),
        minutes(9),
    );
    world.ci.tick();
}

#[tokio::test]
async fn a_canary_goes_first_and_the_rest_within_the_budget_with_no_spare_host() {
    let mut world = World::with_hosts(5, "max_hosts: 5, max_unavailable: 2").await;
    world.aws.set_ami(EAST, "macs", NEW_AMI);
    let mut most_out = [0, 0];
    let done = |it: &mut World| {
        keep_busy(it);
        let most = &mut most_out[usize::from(rollout(it).rollout.stage != Stage::Canary)];
        *most = (*most).max(5 - it.count(Working));
        rollout(it).rollout.stage == Stage::Done
    };
    world.until(hours(14), done).await;
    assert_eq!(most_out, [1, 2]);
    assert!(world.hosts().iter().all(|it| it.instance.as_ref().unwrap().ami.as_str() == NEW_AMI));
    assert_eq!((world.bought(EAST), world.terminated(), rollout(&world).up_to_date), (5, 5, 5));
}

#[tokio::test]
async fn hosts_that_will_be_released_anyway_are_not_replaced() {
    let mut world = World::with_hosts(4, "").await;
    world.set("min_hosts: 1");
    world.aws.set_ami(EAST, "macs", NEW_AMI);
    world.until(hours(4), |it| rollout(it).up_to_date == 1).await;
    world.ci.queue("small", 8, minutes(5));
    world.until(hours(2), |it| rollout(it).rollout.stage == Stage::Finishing).await;
    assert!(world.plan().contains("more to be released by themselves") || world.round().await);

    world.set("min_hosts: 1, replace_after: 26h");
    world.until(hours(23), |it| it.held() == 1 && rollout(it).rollout.stage == Stage::Done).await;
    assert_eq!(world.aws.records().instances.len(), 5);
}

#[tokio::test]
async fn a_canary_that_never_joins_halts_it_until_the_template_is_mended() {
    let mut world = World::with_hosts(3, "").await;
    world.aws.set_ami(EAST, "macs", MUTE_AMI);
    world.pass(hours(12)).await;
    assert_eq!((rollout(&world).rollout.hold, world.count(Working)), (Some(Hold::Halted), 2));
    assert_eq!(world.aws.records().instances.len(), 4);
    assert!(world.problems().contains("has halted: a new node was not in service after 1h"));

    // The old hosts are all that works, so they are kept, and no more are bought to fail.
    world.set("");
    world.ci.queue("small", 8, hours(1));
    world.pass(hours(16)).await;
    assert_eq!((world.count(Working), world.held(), world.bought(EAST)), (2, 2, 3));

    world.set("min_hosts: 3");
    world.aws.set_ami(EAST, "macs", &GroupSpec::default().ami);
    world.until(hours(1), |it| it.count(Working) == 3).await;
    assert_eq!((rollout(&world).rollout.stage, rollout(&world).outdated), (Stage::Done, 0));
}

#[tokio::test]
async fn a_canary_that_fails_its_jobs_halts_it_and_gets_no_more() {
    let mut world = World::with_hosts(2, "max_hosts: 2").await;
    world.aws.set_ami(EAST, "macs", FAILING_AMI);
    let halted = |it: &mut World| {
        keep_busy(it);
        rollout(it).rollout.hold == Some(Hold::Halted)
    };
    world.until(hours(5), halted).await;
    world.pass(hours(4)).await;
    assert_eq!((world.count(Working), rollout(&world).outdated, world.terminated()), (1, 1, 2));

    steer(&mut world, Steer::Resume);
    world.until(hours(1), |it| it.count(Working) == 2).await;
    assert_eq!(rollout(&world).rollout.stage, Stage::Canary);
}

#[tokio::test]
async fn jobs_that_fail_on_old_nodes_too_halt_nothing() {
    let mut world = World::with_hosts(3, "max_hosts: 3").await;
    world.ci.broken = world.ci.macs.keys().cloned().collect();
    world.aws.set_ami(EAST, "macs", FAILING_AMI);
    let tried = |it: &mut World| {
        keep_busy(it);
        rollout(it).rollout.new.jobs_failed >= 12
    };
    world.until(hours(6), tried).await;
    assert_eq!(
        (rollout(&world).rollout.hold, rollout(&world).rollout.stage),
        (None, Stage::Canary)
    );
}

#[tokio::test]
async fn a_pause_takes_back_the_draining_host_and_outlasts_a_failover() {
    let mut world = World::with_hosts(1, "").await;
    world.ci.queue("small", 1, hours(1));
    world.aws.set_ami(EAST, "macs", NEW_AMI);
    world.until(minutes(5), |it| it.count(Draining) == 1).await;
    steer(&mut world, Steer::Pause);
    world.ci.fail_over();
    world.ci.reconnect(&world.node(0));
    world.pass(hours(3)).await;
    assert_eq!((world.count(Working), world.terminated()), (1, 0));

    steer(&mut world, Steer::Resume);
    world.until(hours(4), |it| rollout(it).rollout.stage == Stage::Done).await;
    assert_eq!((rollout(&world).up_to_date, world.bought(EAST)), (1, 1));
}
