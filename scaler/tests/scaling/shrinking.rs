//! When hosts are given up, and what is never touched.

use tartfleet_model::host::{HostState::*, Intent};
use tartfleet_model::node::Admission;
use tartfleet_model::view::EventKind;

use crate::world::*;

#[tokio::test]
async fn a_young_host_works_through_its_paid_day_and_then_goes() {
    let mut world = World::new("").await;
    world.ci.queue_jobs("small", 1, minutes(10));
    world.pass(hours(23)).await;
    assert!(world.plan().contains("keep 1 of us-east-1 that are paid for"));
    world.ci.queue_jobs("small", 1, minutes(5));
    world.pass(minutes(10)).await;
    assert_eq!((world.ci.github.finished.len(), world.terminated()), (2, 0));

    world.pass(minutes(45)).await;
    assert_eq!((world.count(Surplus), world.terminated()), (1, 0));
    world.until(minutes(40), |world| world.hosts().is_empty()).await;
    assert_eq!((world.bought(EAST), world.rented(), world.events(EventKind::Released)), (1, 0, 1));
    assert_eq!(world.aws.records().calls_of("ReleaseHosts").count(), 1);
    assert_eq!(world.ci.cluster.nodes().count(), 0);
    let cost = world.ci.cluster.host_views(true, world.ci.now)[0].cost.0;
    assert!((24.0 * (1.5 + VOLUME)..24.5 * (1.5 + VOLUME)).contains(&cost), "{cost}");
}

#[tokio::test]
async fn jobs_that_no_runner_is_given_neither_buy_nor_keep_a_host() {
    let mut world = World::with_hosts(1, "").await;
    world.set("");
    world.ci.queue_jobs("small", 30, minutes(10));
    world.ci.github.queued.clear();
    world.pass(minutes(10)).await;
    assert_eq!(world.ci.cluster.pool_views(world.ci.now)[0].unservable, 30);
    world.until(hours(26), |world| world.hosts().is_empty()).await;
    world.pass(hours(1)).await;
    assert_eq!((world.bought(EAST), world.rented()), (1, 0));
}

#[tokio::test]
async fn the_oldest_host_goes_first() {
    let mut world = World::with_hosts(1, "").await;
    world.pass(hours(1)).await;
    world.set("min_hosts: 2");
    world.pass(hours(25)).await;
    let younger = world.hosts()[1].name.clone();
    world.set("min_hosts: 1");
    world.until(hours(2), |world| world.hosts().len() == 1).await;
    assert_eq!(world.hosts()[0].name, younger);
}

/// Two hosts that can be released, with one long job on each, of which one is then drained.
async fn draining() -> World {
    let mut world = World::with_hosts(2, "").await;
    world.apply("warm: 0", &[group(EAST, "min_hosts: 2")], "");
    world.pass(hours(24)).await;
    for length in [hours(5), minutes(1), hours(5)] {
        world.ci.queue_jobs("small", 1, length);
        world.ci.tick();
    }
    world.apply("warm: 0", &[group(EAST, "")], "");
    world.until(hours(1), |world| world.count(Draining) == 1).await;
    world
}

#[tokio::test]
async fn a_draining_host_stays_until_its_job_has_ended() {
    let mut world = draining().await;
    world.pass(hours(3)).await;
    assert_eq!((world.count(Draining), world.terminated()), (1, 0));
    let node = world.node(0);
    assert!(world.ci.cluster.set_admission(&node, Admission::Open, false, world.ci.now).is_err());
    world.until(hours(4), |world| world.rented() == 0).await;
    assert_eq!(world.ci.github.finished.len(), 3);
}

#[tokio::test]
async fn a_draining_host_is_taken_back_before_any_is_bought() {
    let mut world = draining().await;
    world.ci.queue_jobs("small", 2, hours(1));
    world.until(minutes(1), |world| world.ci.github.running.len() == 4).await;
    world.pass(minutes(30)).await;
    assert_eq!(
        (world.bought(EAST), world.count(Working), world.events(EventKind::Kept)),
        (2, 2, 1)
    );
}

#[tokio::test]
async fn no_instance_is_terminated_until_its_node_has_answered_the_cordon() {
    let mut world = World::with_hosts(1, "").await;
    world.apply("warm: 0", &[group(EAST, "min_hosts: 1")], "");
    world.pass(hours(24)).await;
    let (host, node) = (world.hosts()[0].name.clone(), world.node(0));
    world.ci.cut_off(&node);
    world.set("max_hosts: 0");
    world.pass(minutes(2)).await;
    assert_eq!(world.count(Draining), 1);
    assert_eq!(world.ci.cluster.submit_intents(&[Intent::Terminate { host }], world.ci.now), 1);

    world.ci.connect(&node);
    world.until(minutes(2), |world| world.count(Terminating) == 1).await;
}

#[tokio::test]
async fn the_controller_refuses_what_a_stale_scaler_might_intend() {
    let mut world = World::with_hosts(1, "max_hosts: 1").await;
    let (host, group) = (world.hosts()[0].name.clone(), world.hosts()[0].group.clone());
    let intents = [
        Intent::Buy { group, why: "demand".into() },
        Intent::Terminate { host: host.clone() },
        Intent::Release { host: host.clone() },
        Intent::Withdraw { host, why: "no stock".into() },
    ];
    let before = world.ci.cluster.host_inventory();
    assert_eq!(world.ci.cluster.submit_intents(&intents, world.ci.now), 4);
    assert_eq!(world.ci.cluster.host_inventory(), before);
}

#[tokio::test]
async fn a_removed_group_is_wound_down_and_a_renamed_one_is_not() {
    let mut world = World::with_hosts(1, "").await;
    world.apply("", &[group(EAST, "min_hosts: 1").replace("name: us-east-1", "name: east")], "");
    world.pass(hours(25)).await;
    assert_eq!((world.bought(EAST), world.count(Working)), (1, 1));

    world.apply("", &[], "");
    world.ci.queue_jobs("small", 1, hours(2));
    world.until(hours(4), |world| world.ci.cluster.groups().count() == 0).await;
    assert_eq!((world.rented(), world.ci.github.finished.len()), (0, 1));
}

#[tokio::test]
async fn a_host_that_the_store_has_forgotten_is_found_and_released() {
    let mut world = World::new("min_hosts: 1").await;
    world.round().await;
    world.ci.store.rows.clear();
    world.ci.fail_over(0);
    world.set("");
    world.until(hours(26), |world| world.rented() == 0).await;
    assert_eq!((world.bought(EAST), world.events(EventKind::Adopted)), (1, 1));
}

#[tokio::test]
async fn hosts_that_are_not_provably_ours_are_never_released() {
    let mut world = World::new("").await;
    let stranger = world.aws.add_foreign_host(EAST, None);
    world.aws.tag_host(&stranger, "tartfleet:cluster", "02020202");
    world.aws.tag_host(&stranger, "tartfleet:group", "macs");
    let member = world.aws.add_foreign_host(EAST, Some("macs"));
    world.pass(hours(25)).await;
    assert!(world.problems().contains(&format!("{member} is empty and billed")));
    assert!(world.aws.records().calls.iter().all(|call| call.is_read()));

    world.aws.tag_host(&member, "tartfleet:cluster", "01010101");
    world.aws.tag_host(&member, "tartfleet:group", "macs");
    world.until(hours(2), |world| world.rented() == 1).await;
    assert_eq!(world.aws.records().rented_hosts().next().unwrap().id, stranger);
}

#[tokio::test]
async fn a_release_that_is_refused_is_tried_until_it_works() {
    let mut world = World::with_hosts(1, "").await;
    world.aws.deny(EAST, &["ReleaseHosts"]);
    world.set("");
    world.pass(hours(26)).await;
    assert_eq!((world.rented(), world.count(Releasing)), (1, 1));
    assert!(world.problems().contains("cannot release h-"), "{}", world.problems());
    world.aws.deny(EAST, &[]);
    world.until(minutes(5), |world| world.hosts().is_empty()).await;
}

#[tokio::test]
async fn a_group_whose_hosts_aws_allocates_grows_and_shrinks_too() {
    let mut world = World::new("max_hosts: 2, ec2: auto_allocate: true").await;
    world.aws.edit_group(EAST, "macs", |spec| spec.auto_allocate = true);
    world.ci.queue_jobs("small", 6, minutes(30));
    world.until(hours(2), |world| world.ci.github.finished.len() == 6).await;
    assert_eq!((world.bought(EAST), world.events(EventKind::Bought)), (2, 2));
    world.until(hours(25), |world| world.hosts().is_empty()).await;
    assert_eq!((world.rented(), world.aws.records().calls_of("AllocateHosts").count()), (0, 0));
}

#[tokio::test]
async fn instances_that_come_unprotected_are_protected() {
    let mut world = World::new("min_hosts: 2").await;
    world.aws.edit_group(EAST, "macs", |spec| spec.protect_new = false);
    world.until(minutes(30), |world| world.count(Working) == 2).await;
    assert!(world.aws.records().instances.iter().all(|instance| instance.protected));
}
