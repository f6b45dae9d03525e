//! Nodes that fall silent, return, or disagree with the store.

use std::time::Duration;

use tartfleet_core::Deregistration;
use tartfleet_harness::{TestCluster, script::pool};
use tartfleet_model::job::JobState;
use tartfleet_model::node::Health;
use tartfleet_model::placement::Proposal;
use tartfleet_model::runner::{Order, Phase, Reason};

fn health(world: &TestCluster) -> Health {
    world.cluster.nodes().next().unwrap().health
}

#[test]
fn heartbeats_write_nothing() {
    let mut world = TestCluster::new(pool(""), 2);
    world.run_job(1);
    world.wait(5);
    let writes = world.store.writes;
    world.mac("mac-1").status.usage.cpu_percent = 93.0;
    world.wait(120);
    assert_eq!(world.store.writes, writes);
}

#[test]
fn a_silent_node_is_not_ready_after_three_heartbeats_and_later_lost() {
    let mut world = TestCluster::new(pool("idle_timeout: 1h"), 1);
    world.queue([1, 2]);
    let (idle, booting) = (world.start(), world.in_phase(Phase::Scheduled).remove(0));
    world.mac("mac-1").stream = None;
    world.wait(45);
    assert_eq!(health(&world), Health::Ready);
    world.wait(2);
    assert_eq!(health(&world), Health::NotReady);
    assert_eq!(world.runner(&booting).phase, Phase::Failed, "it could never have got a job");
    assert_eq!(world.in_phase(Phase::Pending).len(), 2, "neither counts as supply");
    assert_eq!(world.runner(&idle).phase, Phase::Running);

    world.wait(135);
    assert_eq!(health(&world), Health::Lost);
    assert_eq!(world.in_phase(Phase::Pending).len(), 2);
    assert_eq!(world.withdraw(Deregistration::Gone), [idle]);
}

#[test]
fn a_lost_node_keeps_its_job_until_github_says_that_it_is_over() {
    let mut world = TestCluster::new(pool("max_runners: 1"), 1);
    let building = world.run_job(1);
    world.queue([2]);
    world.mac("mac-1").stream = None;
    world.wait(600);
    assert_eq!((world.runner(&building).order, world.effects.len()), (Order::Run, 0));
    assert_eq!(world.in_phase(Phase::Pending).len(), 1, "it does not use up the pool");
    world.event(1, JobState::Completed, Some(&building));
    assert_eq!(world.runner(&building).outcome, Some(Reason::NodeLost.into()));
}

#[test]
fn a_runner_that_was_written_off_is_adopted_when_its_node_returns() {
    let mut world = TestCluster::new(pool("idle_timeout: 1h"), 1);
    world.queue([1]);
    let runner = world.start();
    world.mac("mac-1").stream = None;
    world.wait(200);
    assert_eq!(world.runner(&runner).phase, Phase::Failed);
    world.withdraw(Deregistration::Busy);

    world.mac("mac-1").status.vms[0].job_started = true;
    world.reconnect("mac-1");
    world.wait(10);
    let adopted = world.runner(&runner);
    assert_eq!(
        (adopted.phase, adopted.order, adopted.took_job()),
        (Phase::Running, Order::Run, true)
    );
    assert!(world.effects.is_empty());
}

#[test]
fn a_controller_that_was_away_gives_nodes_a_full_timeout_and_records_what_ended() {
    let mut world = TestCluster::new(pool(""), 1);
    let (going_on, ended) = (world.run_job(1), world.run_job(2));
    world.fail_over(3600);
    world.queue([3]);
    world.wait(45);
    assert_eq!((health(&world), world.in_phase(Phase::Running).len()), (Health::Ready, 2));

    world.end(&ended, Reason::JobEnded);
    assert_eq!(
        world.in_phase(Phase::Pending).len(),
        1,
        "a node that it has not heard gets no work"
    );
    world.reconnect("mac-1");
    assert_eq!(world.runner(&ended).phase, Phase::Finished);
    assert_eq!(world.runner(&going_on).phase, Phase::Running);
    assert_eq!(world.in_phase(Phase::Scheduled).len(), 1);
}

#[test]
fn a_paused_controller_does_not_blame_its_nodes() {
    let mut world = TestCluster::new(pool(""), 1);
    world.now = world.now + Duration::from_hours(8);
    world.settle();
    assert_eq!(health(&world), Health::Ready);
}

#[test]
fn every_vm_that_a_node_reports_holds_its_slot() {
    let mut world = TestCluster::new(pool(""), 1);
    world.queue([1]);
    let runner = world.in_phase(Phase::Scheduled).remove(0);
    world.report(&runner, |_| ());
    world.store.rows.retain(|key, _| !key.starts_with("runners"));
    world.fail_over(1);
    world.mac("mac-1").status.foreign_vms = 1;
    world.reconnect("mac-1");

    let pending = world.in_phase(Phase::Pending).remove(0);
    let stale = Proposal::Bind { runner: pending, node: "mac-1".parse().unwrap() };
    assert!(!world.cluster.propose(&stale, world.now));
}

#[test]
fn a_runner_is_bound_once_and_claimed_once() {
    let mut world = TestCluster::new(pool(""), 2);
    world.queue([1]);
    let runner = world.claim();
    let again = Proposal::Bind { runner: runner.clone(), node: "mac-2".parse().unwrap() };
    assert!(!world.cluster.propose(&again, world.now));
    assert!(world.cluster.claim(&"mac-1".parse().unwrap(), &runner, world.now).is_err());
}

#[test]
fn only_a_nodes_newest_stream_is_heard() {
    let mut world = TestCluster::new(pool(""), 1);
    let (old, before) = (world.mac("mac-1").stream.unwrap(), world.mac("mac-1").status.clone());
    let runner = world.run_job(1);
    world.reconnect("mac-1");
    let node = "mac-1".parse().unwrap();
    assert!(!world.cluster.report(&node, old, before, world.now));
    assert!(!world.cluster.disconnect(&node, old));
    assert_eq!(world.runner(&runner).phase, Phase::Running);
}

#[test]
fn a_vm_that_its_node_no_longer_has_is_lost() {
    let mut world = TestCluster::new(pool(""), 1);
    let runner = world.run_job(1);
    world.mac("mac-1").status.vms.clear();
    world.heartbeat();
    assert_eq!(world.runner(&runner).outcome.as_ref().unwrap().reason, Reason::VmLost);
}

#[test]
fn nodes_that_vanish_together_are_not_written_off() {
    let mut world = TestCluster::new(pool(""), 4);
    world.queue([1]);
    let idle = world.start();
    world.macs.values_mut().for_each(|mac| mac.stream = None);
    world.wait(1800);
    assert!(world.cluster.nodes().all(|node| node.health == Health::NotReady));
    assert_eq!((world.runner(&idle).phase, world.effects.len()), (Phase::Running, 0));
    assert!(world.problems().iter().any(|problem| problem.contains("4 nodes are silent together")));

    ["mac-1", "mac-2", "mac-3"].into_iter().for_each(|name| world.reconnect(name));
    world.wait(170);
    assert_eq!(world.node("mac-4").health, Health::NotReady);
    world.wait(20);
    assert_eq!(world.node("mac-4").health, Health::Lost);
}

#[test]
fn a_node_that_is_too_old_to_isolate_its_jobs_is_a_problem() {
    use tartfleet_model::base::{Check, CheckState};

    let mut world = TestCluster::new(pool(""), 1);
    for (check, problems) in [("metadata", 1), ("isolation", 0)] {
        let mac = world.macs.values_mut().next().unwrap();
        mac.status.checks.push(Check::new(check, CheckState::Passed, ""));
        world.heartbeat();
        let found =
            world.problems().into_iter().filter(|problem| problem.contains("too old to isolate"));
        assert_eq!(found.count(), problems, "with {check}");
    }
}

#[test]
fn a_job_that_has_ended_on_a_silent_node_does_not_use_up_max_runners() {
    let mut world = TestCluster::new(pool("max_runners: 1"), 1);
    let building = world.run_job(1);
    world.mac("mac-1").stream = None;
    world.wait(60);
    world.queue([2]);
    assert_eq!(world.in_phase(Phase::Pending).len(), 0);
    world.event(1, JobState::Completed, Some(&building));
    assert_eq!(world.in_phase(Phase::Pending).len(), 1);
}
