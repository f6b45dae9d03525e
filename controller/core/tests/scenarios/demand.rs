//! How many runners a pool gets.

use tartfleet_core::Deregistration;
use tartfleet_harness::{
    TestCluster,
    script::{fleet, job, pool},
};
use tartfleet_model::job::JobState::{self, Completed, Queued};
use tartfleet_model::runner::{
    Order,
    Phase::{Pending, Scheduled, Stopping},
    Reason,
};

fn queued_by_pool(world: &TestCluster) -> Vec<u32> {
    world.cluster.pool_views(world.now).iter().map(|pool| pool.queued.unwrap()).collect()
}

#[test]
fn a_job_gets_one_runner_and_leaves_only_history() {
    let mut world = TestCluster::new(pool(""), 1);
    let runner = world.run_job(1);
    world.end(&runner, Reason::JobEnded);
    assert_eq!(world.cluster.nodes().next().unwrap().used.slots, 0, "the slot is free at once");
    world.event(1, Completed, Some(&runner));
    world.wait(60);
    assert!(world.effects.is_empty(), "GitHub deletes its registration itself");
    let kinds: Vec<_> = world.store.rows.keys().map(|key| key.split('/').next().unwrap()).collect();
    assert_eq!(
        kinds,
        ["authority", "fleet", "history", "history", "ledger", "nodes", "rollouts", "templates"]
    );
}

#[test]
fn max_runners_counts_a_vm_until_it_is_gone() {
    let mut world = TestCluster::new(pool("max_runners: 1"), 1);
    let first = world.run_job(1);
    world.queue([2]);
    world.report(&first, |vm| vm.phase = Stopping);
    assert_eq!(world.live(), 1);
    assert_eq!(world.cluster.pool_views(world.now)[0].waiting.as_deref(), Some("max_runners is 1"));
    world.end(&first, Reason::JobEnded);
    assert_eq!(world.in_phase(Scheduled).len(), 1);
}

#[test]
fn a_job_that_the_guest_shows_before_github_does_summons_no_second_vm() {
    let mut world = TestCluster::new(pool(""), 1);
    world.queue([1]);
    let runner = world.start();
    world.report(&runner, |vm| vm.job_started = true);
    world.end(&runner, Reason::JobEnded);
    assert_eq!(world.live(), 0);
    // If GitHub never confirms it, the job that was taken may have been another.
    world.wait(30);
    assert_eq!(world.live(), 1);
}

#[test]
fn a_runner_that_takes_someone_elses_job_is_replaced_and_credited_with_it() {
    let mut world = TestCluster::new(pool(""), 1);
    world.queue([1]);
    let runner = world.start();
    world.event(2, JobState::Running, Some(&runner));
    assert_eq!(world.in_phase(Scheduled).len(), 1);
    assert_eq!(world.runner(&runner).job, Some(job(2, Queued, &[], None).id));
}

#[test]
fn cancelled_jobs_leave_no_pending_runner_and_their_vms_go_after_the_idle_timeout() {
    let mut world = TestCluster::new(pool("idle_timeout: 1m"), 1);
    world.queue(1..=20);
    (1..=20).for_each(|id| world.event(id, Completed, None));
    assert_eq!((world.in_phase(Pending).len(), world.live()), (0, 2));
    let booted = [world.start(), world.start()];
    world.wait(55);
    assert!(world.effects.is_empty());
    world.wait(5);
    assert_eq!(world.withdraw(Deregistration::Gone).len(), 2);
    for runner in &booted {
        assert_eq!(world.runner(runner).order, Order::Retire);
        world.end(runner, Reason::Unwanted);
        assert_eq!(world.runner(runner).outcome, Some(Reason::IdleTimeout.into()));
    }
    assert_eq!((world.live(), world.stored("registrations")), (0, 0));
}

#[test]
fn a_brief_dip_does_not_reset_a_wait() {
    let mut world = TestCluster::new(pool(""), 0);
    let began = world.now;
    world.queue([1]);
    world.wait(300);
    world.event(1, Completed, None);
    world.wait(2);
    world.queue([2]);
    assert_eq!(world.cluster.live_runners().next().unwrap().timeline.wanted, began);
}

#[test]
fn failed_starts_hold_no_room_are_spaced_out_and_the_backlog_clears() {
    let mut world = TestCluster::new(pool("max_runners: 2"), 1);
    world.queue(1..=2);
    let mut failures = 0;
    for _ in 0..120 {
        for runner in world.in_phase(Scheduled) {
            world.end(&runner, Reason::StartFailed);
            failures += 1;
        }
        world.wait(1);
    }
    assert!((6..=20).contains(&failures), "{failures} starts in two minutes");
    let why = world.cluster.pool_views(world.now).remove(0).waiting.unwrap();
    assert!(why.contains("failed to start"), "{why}");
    world.wait(30);
    assert_eq!(world.in_phase(Scheduled).len(), 2);
}

#[test]
fn a_retry_goes_to_another_node() {
    let mut world = TestCluster::new(pool(""), 2);
    world.queue([1]);
    let first = world.in_phase(Scheduled).remove(0);
    world.end(&first, Reason::StartFailed);
    let second = world.in_phase(Scheduled).remove(0);
    assert_ne!(world.runner(&first).node, world.runner(&second).node);
}

#[test]
fn a_job_counts_for_the_first_matching_pool_with_room() {
    let pools = "{name: a, image: xcode, demand: webhook, labels: [any], max_runners: 2},
                 {name: b, image: xcode, demand: webhook, labels: [any], max_runners: 1}";
    let mut world = TestCluster::new(fleet(pools), 0);
    let mut counts = Vec::new();
    for (id, label) in (1..).zip(["any", "any", "a", "any"]) {
        world.hear(job(id, Queued, &[label], None));
        counts.push(queued_by_pool(&world));
    }
    assert_eq!(counts, [[1, 0], [2, 0], [2, 1], [3, 1]]);
}

#[test]
fn a_webhook_job_that_a_scale_set_matches_is_not_counted_twice() {
    let pools = "{name: a, image: xcode, demand: webhook, labels: [any]},
                 {name: b, image: xcode, labels: [any]}";
    let mut world = TestCluster::new(fleet(pools), 0);
    world.hear(job(1, Queued, &["any"], None));
    assert_eq!(queued_by_pool(&world), [0, 0]);
}

#[test]
fn a_new_pool_serves_the_jobs_that_were_waiting_for_it() {
    let mut world = TestCluster::new(fleet("{name: other, image: xcode, demand: webhook}"), 0);
    world.queue([1]);
    assert_eq!(world.live(), 0);
    world.cluster.apply(pool(""), world.now);
    world.settle();
    assert_eq!(world.live(), 1);
}

#[test]
fn a_pending_runner_follows_a_changed_pool() {
    let mut world = TestCluster::new(pool("cpu: 64"), 1);
    world.queue([1]);
    assert_eq!(
        world.cluster.runner_views(false)[0].waiting.as_deref(),
        Some("1 node: 1 too small")
    );
    world.cluster.apply(pool("cpu: 4"), world.now);
    world.settle();
    assert_eq!((world.in_phase(Scheduled).len(), world.live()), (1, 1));
}

#[test]
fn a_pool_that_fits_no_node_leaves_its_jobs_to_one_that_does() {
    let pools = "{name: huge, image: xcode, demand: webhook, labels: [any], cpu: 64},
                 {name: small, image: xcode, demand: webhook, labels: [any]}";
    let mut world = TestCluster::new(fleet(pools), 1);
    world.hear(job(1, Queued, &["any"], None));
    assert_eq!(queued_by_pool(&world), [0, 1]);
}
