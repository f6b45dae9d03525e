//! Nodes and hosts that fail, and views that cannot be trusted.

use tartfleet_core::RebootRequest;
use tartfleet_model::host::{DisruptionReason, HostState::*};
use tartfleet_model::node::{Admission, BootId, CapacityType, RebootStatus};
use tartfleet_model::rollout::RolloutAction;

use crate::{session::Session, world::*};

#[tokio::test]
async fn a_scheduled_event_is_drained_ahead_of_and_its_host_is_used_again() {
    let mut world = World::with_hosts(1, "").await;
    world.ci.queue_jobs("small", 1, hours(2));
    world.aws.schedule_event(world.node(0).as_str());
    world.pass(hours(1)).await;
    assert_eq!(
        (world.hosts()[0].departure, world.terminated()),
        (Some(DisruptionReason::Maintenance), 0)
    );
    world.until(hours(7), |world| world.count(Working) == 1).await;
    assert_eq!((world.terminated(), world.bought(EAST), world.ci.github.finished.len()), (1, 1, 1));
}

#[tokio::test]
async fn events_for_a_whole_group_take_its_hosts_out_in_turn() {
    let mut world = World::with_hosts(3, "").await;
    (0..3).for_each(|host| world.aws.schedule_event(world.node(host).as_str()));
    let done = |world: &mut World| {
        assert!(world.count(Working) >= 2);
        world.terminated() == 3 && world.count(Working) == 3
    };
    world.until(hours(18), done).await;
}

#[tokio::test]
async fn the_hook_holds_an_instance_that_aws_wants_gone_until_its_job_has_ended() {
    let mut world = World::with_hosts(1, "").await;
    world.ci.queue_jobs("small", 1, hours(3));
    world.round().await;
    world.aws.replace_unhealthy(world.node(0).as_str());
    world.pass(hours(2)).await;
    assert_eq!(
        (world.hosts()[0].departure, world.terminated()),
        (Some(DisruptionReason::Evicted), 0)
    );
    world.until(hours(7), |world| world.count(Working) == 1).await;
    assert_eq!((world.ci.github.finished.len(), world.bought(EAST)), (1, 1));
}

#[tokio::test]
async fn a_faulty_host_is_drained_released_and_made_up_for() {
    let mut world = World::with_hosts(1, "").await;
    let faulty = world.hosts()[0].title().to_owned();
    world.aws.set_host_state(&faulty, "permanent-failure");
    world.until(hours(1), |world| world.bought(EAST) == 2 && world.count(Working) == 1).await;
    world.until(hours(25), |world| world.hosts().len() == 1).await;
    assert_ne!(world.hosts()[0].title(), faulty);
}

/// One of so many hosts is being scrubbed, and is expected back.
async fn scrubbing(hosts: usize) -> World {
    let mut world = World::with_hosts(hosts, "").await;
    world.aws.replace_unhealthy(world.node(0).as_str());
    world.until(minutes(30), |world| world.count(Scrubbing) == 1).await;
    world
}

#[tokio::test]
async fn a_scrubbing_host_is_not_ready_and_a_job_waits_for_it_only_for_a_while() {
    let mut world = scrubbing(2).await;
    world.ci.queue_jobs("small", 4, hours(4));
    world.pass(minutes(10)).await;
    assert_eq!(
        (world.ci.github.running.len(), world.aws.records().desired(EAST, "macs")),
        (2, Some(1))
    );
    assert!(world.blockers().contains("a host is on its way, and should be ready in about 4h"));
    world.until(minutes(40), |world| world.ci.github.running.len() == 4).await;
    assert_eq!(world.bought(EAST), 3);
}

#[tokio::test]
async fn a_pool_with_no_node_at_all_does_not_wait_out_a_scrub() {
    let mut world = scrubbing(1).await;
    world.ci.queue_jobs("small", 1, hours(1));
    world.until(minutes(50), |world| world.ci.github.running.len() == 1).await;
    assert_eq!(world.bought(EAST), 2);
}

#[tokio::test]
async fn a_scrub_that_never_ends_is_given_up_on() {
    let mut world = scrubbing(2).await;
    world.aws.set_host_state(world.hosts()[0].title(), "pending");
    world.until(hours(9), |world| world.count(Working) == 2).await;
    world.until(hours(20), |world| world.rented() == 2).await;
}

#[tokio::test]
async fn a_lost_node_is_replaced_only_once_its_job_is_over() {
    let mut world = World::with_hosts(1, "").await;
    world.ci.queue_jobs("small", 1, hours(3));
    world.round().await;
    world.ci.cut_off(&world.node(0));
    world.pass(minutes(170)).await;
    assert_eq!(
        (world.hosts()[0].departure, world.terminated()),
        (Some(DisruptionReason::Unfit), 0)
    );
    world.until(hours(7), |world| world.count(Working) == 1).await;
    assert_eq!((world.terminated(), world.bought(EAST)), (1, 1));
}

#[tokio::test]
async fn a_node_that_comes_back_in_time_is_left_alone() {
    let mut world = World::with_hosts(1, "").await;
    world.ci.cut_off(&world.node(0));
    world.pass(minutes(50)).await;
    world.ci.connect(&world.node(0));
    world.pass(hours(1)).await;
    assert_eq!((world.count(Working), world.terminated()), (1, 0));
}

#[tokio::test]
async fn nodes_that_are_lost_together_are_neither_replaced_nor_made_up_for() {
    for (age, words) in [(0, "its node is silent"), (3, "many of its nodes have failed together")] {
        let mut world = World::with_hosts(3, "").await;
        world.pass(hours(age)).await;
        (0..3).for_each(|host| world.ci.cut_off(&world.node(host)));
        world.ci.queue_jobs("small", 4, hours(1));
        world.pass(hours(4)).await;
        assert_eq!((world.terminated(), world.bought(EAST)), (0, 3));
        assert!(world.problems().contains(words), "{}", world.problems());
        (0..3).for_each(|host| world.ci.connect(&world.node(host)));
        world.pass(minutes(2)).await;
        assert_eq!((world.ci.github.running.len(), world.problems()), (4, String::new()));
    }
}

#[tokio::test]
async fn a_node_that_stays_out_of_service_is_replaced_but_not_for_ever() {
    let mut world = World::with_hosts(1, "").await;
    world.pass(hours(3)).await;
    world.pull = (hours(1), 0);
    world.until(hours(2), |world| world.terminated() == 1).await;
    world.until(hours(14), |world| world.problems().contains("times in a row")).await;
    assert_eq!(world.bought(EAST), 1);

    world.steer(RolloutAction::Resume);
    world.pull = (minutes(1), 100);
    world.until(hours(6), |world| world.count(Working) == 1).await;
    assert_eq!(world.bought(EAST), 1);
}

#[tokio::test]
async fn launches_that_fail_buy_no_more_hosts_and_leave_none_behind() {
    let mut world = World::new("").await;
    world.aws.fail_launches(EAST, "macs", Some("The image id does not exist"));
    world.ci.queue_jobs("small", 1, hours(1));
    world.pass(hours(3)).await;
    assert_eq!(world.bought(EAST), 1);
    assert!(world.blockers().contains("The image id does not exist"), "{}", world.blockers());
    world.until(hours(22), |world| world.aws.records().hosts[0].released.is_some()).await;
}

#[tokio::test]
async fn an_instance_that_joined_by_token_under_another_name_is_not_taken_for_dead() {
    let mut world = World::new("min_hosts: 1").await;
    world.aws.set_ami(EAST, "macs", MUTE_AMI);
    world.pass(minutes(20)).await;
    world.join_by_token("ip-10-0-0-7", CapacityType::Rented);
    world.pass(hours(28)).await;
    assert_eq!(world.terminated(), 0);
    assert!(world.problems().contains("one that joined by token may be running on it"));
}

#[tokio::test]
async fn a_node_that_an_operator_cordoned_is_left_to_them() {
    let mut world = World::with_hosts(1, "").await;
    let node = world.node(0);
    world.ci.cluster.set_admission(&node, Admission::Cordoned, false, world.ci.now).unwrap();
    world.ci.cut_off(&world.node(0));
    world.set("");
    world.pass(hours(26)).await;
    assert_eq!(world.terminated(), 0);
    assert!(world.problems().contains("as its node is cordoned"));
    world.set("max_hosts: 0");
    world.until(hours(1), |world| world.rented() == 0).await;
}

#[tokio::test]
async fn a_mac_that_is_away_in_a_reboot_is_neither_replaced_nor_made_up_for() {
    let mut world = World::with_hosts(1, "").await;
    let node = world.node(0);
    let boot = |world: &mut World, id: &str| {
        let status = RebootStatus { boot_id: Some(BootId(id.into())), ..RebootStatus::default() };
        world.ci.mac(node.as_str()).status.reboot = Some(status.into());
        world.ci.reconnect(node.as_str());
    };
    boot(&mut world, "first");
    let (nodes, by) = (vec![node.clone()], "ann".parse().unwrap());
    let request = RebootRequest { nodes, max_unavailable: 1, by, reason: None };
    world.ci.cluster.request_reboots(&request, world.ci.now).unwrap();
    world.ci.settle();
    world.ci.cut_off(&node);
    world.pass(minutes(15)).await;
    boot(&mut world, "second");
    world.pass(minutes(2)).await;
    assert_eq!((world.terminated(), world.bought(EAST), world.problems()), (0, 1, String::new()));
    assert!(world.ci.node(node.as_str()).is_schedulable());
}

#[tokio::test]
async fn nothing_is_done_on_a_partial_view_of_aws() {
    let mut world = World::with_hosts(1, "").await;
    world.set("");
    world.aws.deny(EAST, &["DescribeInstances"]);
    let before = (world.hosts(), world.aws.records().calls.len());
    world.ci.queue_jobs("large", 3, minutes(10));
    world.pass(hours(26)).await;
    assert_eq!(world.hosts(), before.0);
    assert!(world.aws.records().calls[before.1..].iter().all(|call| call.is_read()));
}

#[tokio::test]
async fn nothing_is_done_until_a_new_leader_has_heard_its_nodes() {
    let mut world = World::with_hosts(1, "").await;
    world.fail_over();
    world.set("min_hosts: 2");
    world.round().await;
    assert_eq!(world.bought(EAST), 1);
    world.ci.connect(&world.node(0));
    world.round().await;
    assert_eq!(world.bought(EAST), 2);
}

#[tokio::test]
async fn a_scaler_that_was_paused_after_its_survey_does_nothing_with_it() {
    let mut world = World::new("min_hosts: 1").await;
    // The pause comes before each of the times that it looks at the clock.
    for readings in 1..=6 {
        let (start, left) = (world.ci.now, std::cell::Cell::new(readings));
        let clock = || if left.replace(left.get() - 1) > 0 { start } else { start + minutes(2) };
        world.scaler.round(&mut Session::new(&mut world.ci), clock).await.unwrap();
        assert_eq!(world.bought(EAST), 0, "after {readings}");
    }
    world.round().await;
    assert_eq!(world.bought(EAST), 1);
}

#[tokio::test]
async fn launches_that_fail_do_not_buy_again_each_day() {
    let mut world = World::new("").await;
    world.aws.fail_launches(EAST, "macs", Some("The image id does not exist"));
    world.apply("warm: 8", &[group(EAST, "")], "");
    world.pass(hours(76)).await;
    assert!(world.bought(EAST) <= 7, "bought {}", world.bought(EAST));
}

#[tokio::test]
async fn a_lost_node_keeps_its_long_job_through_a_failover() {
    let mut world = World::with_hosts(1, "").await;
    world.ci.queue_jobs("small", 1, hours(30));
    world.round().await;
    world.ci.cut_off(&world.node(0));
    world.pass(hours(2)).await;
    world.fail_over();
    world.pass(hours(27)).await;
    assert_eq!(world.terminated(), 0);
}

#[tokio::test]
async fn a_group_with_no_hook_is_called_out() {
    let mut world = World::new("min_hosts: 1").await;
    world.aws.edit_group(EAST, "macs", |spec| spec.hook = false);
    world.pass(minutes(30)).await;
    assert!(world.problems().contains("hook"), "{:?}", world.problems());
}

#[tokio::test]
async fn the_hook_keeps_its_instance_while_another_service_cannot_be_read() {
    let mut world = World::with_hosts(1, "").await;
    world.ci.queue_jobs("small", 1, hours(4));
    world.round().await;
    world.aws.replace_unhealthy(world.node(0).as_str());
    world.pass(minutes(5)).await;
    world.aws.deny(EAST, &["ListGroupResources"]);
    world.pass(hours(3)).await;
    assert_eq!(world.terminated(), 0);
}

#[tokio::test]
async fn a_dry_run_lets_no_job_be_killed() {
    let mut world = World::with_hosts(1, "").await;
    world.ci.queue_jobs("small", 1, hours(4));
    world.round().await;
    world.aws.replace_unhealthy(world.node(0).as_str());
    world.pass(minutes(5)).await;
    world.apply("", &[group(EAST, "min_hosts: 1")], "dry_run: true");
    world.pass(hours(3)).await;
    assert_eq!(world.terminated(), 0);
}

#[tokio::test]
async fn an_instance_whose_node_is_removed_by_force_finishes_its_job_and_then_goes() {
    let mut world = World::with_hosts(1, "").await;
    let node = world.node(0);
    world.ci.queue_jobs("small", 1, hours(5));
    world.round().await;
    world.ci.cluster.remove_node(&node, true, world.ci.now).unwrap();
    world.ci.cut_off(&node);
    world.pass(hours(2)).await;
    world.forget_history();
    world.pass(hours(2)).await;
    assert_eq!((world.ci.github.running.len(), world.terminated()), (1, 0));
    world.until(hours(3), |world| world.terminated() == 1).await;
    assert_eq!(world.ci.github.finished.len(), 1);
}
