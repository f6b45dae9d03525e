//! A store that is lost, and restored from a backup that knows nothing of the hosts in use.

use std::time::Duration;

use tartfleet_model::{base::NodeName, host::HostState, view::EventKind};

use crate::world::{EAST, World, hours, minutes};

#[tokio::test]
async fn hosts_bought_since_the_backup_are_adopted_and_keep_their_jobs() {
    let mut world = World::new("").await;
    world.round().await;
    let backup = world.ci.store.records().unwrap();
    world.ci.queue_jobs("large", 2, hours(5));
    world.until(hours(2), |world| world.ci.github.running.len() == 2).await;
    let bought = world.bought(EAST);

    world.restore_into_empty_store(backup);
    world.restart_scaler();
    world.pass(minutes(200)).await;
    assert_eq!((world.events(EventKind::Adopted), world.bought(EAST)), (bought, bought));
    assert_eq!((world.ci.github.running.len(), world.count(HostState::Working)), (2, 2));
    assert_eq!(world.terminated(), 0);
}

/// The one Mac is cut off, and then the store is lost. Its runner has a job of this length, or is idle.
async fn adopted_while_cut_off(job: Option<Duration>) -> (World, NodeName) {
    let mut world = World::with_hosts(1, "").await;
    let (backup, node) = (world.ci.store.records().unwrap(), world.node(0));
    world.ci.queue_jobs("small", 1, job.unwrap_or_default());
    world.ci.github.queued.retain(|_| job.is_some());
    world.round().await;
    assert_eq!(world.ci.github.running.len(), usize::from(job.is_some()));
    world.ci.cut_off(&node);
    world.restore_into_empty_store(backup);
    world.restart_scaler();
    world.round().await;
    assert_eq!(world.events(EventKind::Adopted), 1);
    (world, node)
}

#[tokio::test]
async fn an_adopted_instance_that_is_cut_off_keeps_its_job_and_is_taken_back() {
    let (mut world, node) = adopted_while_cut_off(Some(hours(9))).await;
    world.pass(hours(2)).await;
    assert!(world.problems().contains("was adopted and its node has not reported"));
    // Neither a new leader nor a call that brings no report says anything of its jobs.
    world.fail_over();
    world.show_certificate(&node);
    world.pass(hours(2)).await;
    assert_eq!(world.terminated(), 0);

    world.ci.connect(&node);
    world.until(minutes(10), |world| world.count(HostState::Working) == 1).await;
    assert_eq!((world.ci.github.running.len(), world.problems()), (1, String::new()));
}

#[tokio::test]
async fn an_adopted_instance_that_never_reports_goes_once_no_job_could_be_left() {
    let (mut world, _) = adopted_while_cut_off(Some(hours(119))).await;
    world.set("");
    world.pass(hours(2)).await;
    world.ci.now = world.ci.now + hours(115);
    world.pass(minutes(170)).await;
    assert_eq!((world.terminated(), world.ci.github.finished.len()), (0, 1));
    world.until(hours(6), |world| world.rented() == 0).await;
}

#[tokio::test]
async fn an_adopted_instance_is_kept_longer_for_a_job_that_began_on_an_unknown_runner() {
    let (mut world, _) = adopted_while_cut_off(None).await;

    world.ci.now = world.ci.now + hours(20);
    world.ci.queue_jobs("small", 1, hours(110));
    world.ci.tick();
    assert_eq!(world.ci.github.running.len(), 1);
    world.ci.now = world.ci.now + hours(106);
    world.pass(hours(3)).await;
    assert_eq!(world.terminated(), 0);
    world.until(hours(2), |world| world.terminated() == 1).await;
}

#[tokio::test]
async fn an_adopted_instance_that_has_reported_is_replaced_like_any_other() {
    let (mut world, node) = adopted_while_cut_off(Some(hours(3))).await;
    world.show_certificate(&node);
    world.ci.connect(&node);
    world.round().await;
    world.ci.cut_off(&node);
    world.until(hours(4), |world| world.terminated() == 1).await;
    assert_eq!(world.ci.github.finished.len(), 1);
}
