//! Keeping a failed job's VM: which one, for how long, and at what cost to the other jobs.

use std::time::Duration;

use tartfleet_core::{HoldError, Record, restore};
use tartfleet_harness::{TestCluster, script::*};
use tartfleet_model::{base::*, job::*, node::*, runner::*, view::story};

use crate::{explanations::why, warmth::pools};

const HOUR: Duration = Duration::from_hours(1);

trait Holds {
    fn hold(&mut self, pool: &str, repository: &str, length: Duration) -> Result<Hold, HoldError>;
    fn hold_order(&self, runner: &RunnerName) -> Option<HoldOrder>;
    fn fail_job(&mut self, runner: &RunnerName);
    fn delete_vm(&mut self, runner: &RunnerName);
    fn held_until(&self, runner: &RunnerName) -> Option<Time>;
    fn last_event(&self) -> &str;
}

impl Holds for TestCluster {
    fn hold(&mut self, pool: &str, repository: &str, length: Duration) -> Result<Hold, HoldError> {
        let (pool, repository) = (pool.parse().ok(), repository.parse().ok());
        let hold = self.cluster.hold(&"ada".parse().unwrap(), pool, repository, length, self.now);
        self.settle();
        hold
    }

    /// What its node was last told to do with a runner's VM.
    fn hold_order(&self, runner: &RunnerName) -> Option<HoldOrder> {
        let assignments = self.macs.values().flat_map(|mac| &mac.assignment);
        assignments
            .flat_map(|assignment| &assignment.hold_orders)
            .find(|order| order.runner == *runner)
            .cloned()
    }

    /// Its job fails, and its node keeps the VM as it was told to.
    fn fail_job(&mut self, runner: &RunnerName) {
        assert!(self.hold_order(runner).is_some(), "the node would have deleted it");
        self.report(runner, |vm| {
            vm.phase = Phase::Stopping;
            vm.outcome = Some(Reason::JobEnded.into());
            vm.job_started = true;
            vm.held = true;
        });
    }

    fn delete_vm(&mut self, runner: &RunnerName) {
        self.report(runner, |vm| (vm.phase, vm.held) = (Phase::Finished, false));
    }

    fn held_until(&self, runner: &RunnerName) -> Option<Time> {
        self.hold_order(runner)?.until
    }

    fn last_event(&self) -> &str {
        &self.cluster.events().last().unwrap().detail
    }
}

#[test]
fn a_hold_gets_the_first_vm_whose_job_fails_and_no_other() {
    let mut world = TestCluster::new(pool(""), 2);
    let [passes, first, second] = [1, 2, 3].map(|id| world.run_job(id));
    assert_eq!(world.hold_order(&first), None);
    world.hold("macos", "", HOUR).unwrap();
    world.end(&passes, Reason::JobEnded);
    assert!(world.cluster.holds().all(|hold| hold.vm.is_none()));

    // The second fails before its node hears that the hold is taken.
    let told = world.macs.values().map(|mac| mac.assignment.clone()).collect::<Vec<_>>();
    world.fail_job(&first);
    assert_eq!(world.hold_order(&second), None);
    assert_eq!(world.held_until(&first), Some(world.now + HOUR));
    world.macs.values_mut().zip(told).for_each(|(mac, told)| mac.assignment = told);
    world.fail_job(&second);
    assert_eq!(world.hold_order(&second), None);
    assert_eq!(
        world.cluster.hold_on(&first).unwrap().vm.as_ref().unwrap().job,
        Some(JobId::new(2))
    );
}

#[test]
fn a_held_vm_keeps_its_slot_and_is_no_runner() {
    let mut world = TestCluster::new(pool("max_runners: 2"), 1);
    let hold = world.hold("macos", "", HOUR).unwrap();
    let failed = world.run_job(1);
    world.fail_job(&failed);
    world.event(1, JobState::Completed, Some(&failed));
    assert_eq!((world.live(), world.node("mac-1").used.slots), (0, 1));
    assert_eq!(story::timeline(&why(&world, 1)).pop().unwrap().what, "VM held");

    let next = world.run_job(2);
    world.queue([3]);
    assert_ne!(next, failed);
    assert_eq!(world.in_phase(Phase::Pending).len(), 1);
    let blockers = why(&world, 3).blockers;
    assert!(blockers.iter().any(|problem| problem.what.contains(hold.id.as_str())), "{blockers:?}");

    assert!(world.problems().is_empty(), "the other slot comes free in time");

    // Its time is no part of the job's, which the forecast learns from.
    world.wait(3595);
    assert!(world.held_until(&failed).is_some());
    world.wait(5);
    assert_eq!((world.hold_order(&failed), world.stored("holds/")), (None, 0));
    assert_eq!(world.last_event(), "its time is up");
    assert_eq!(world.in_phase(Phase::Pending).len(), 1, "the VM is still there");
    world.delete_vm(&failed);
    assert_eq!(world.in_phase(Phase::Scheduled).len(), 1);
    let lengths = world.cluster.past_jobs(0, 9).0.into_iter().map(|job| job.length);
    assert_eq!(Vec::from_iter(lengths), [Duration::ZERO]);
}

#[test]
fn a_hold_on_a_repository_waits_a_while_for_github_to_name_the_job() {
    for (named, is_held) in [(Some("Acme/App"), true), (Some("acme/other"), false), (None, false)] {
        let mut world = TestCluster::new(pool(""), 1);
        world.hold("", "acme/app", HOUR).unwrap();
        world.queue([1]);
        let runner = world.start();
        world.fail_job(&runner);
        world.wait(20);
        assert_eq!(world.hold_order(&runner).map(|order| order.until), Some(None));
        if let Some(repository) = named {
            let job = job(1, JobState::Completed, &["macos"], Some(&runner));
            world.hear(Job { repository: repository.into(), ..job });
        } else {
            world.wait(10);
        }
        let order = world.hold_order(&runner).map(|order| order.until.is_some());
        assert_eq!(order, is_held.then_some(true), "{named:?}");
    }
}

#[test]
fn jobs_of_other_pools_and_repositories_are_not_kept_at_all() {
    let pools = "{name: macos, image: xcode, demand: webhook}, {name: large, image: xcode}";
    let mut world = TestCluster::new(fleet(pools), 2);
    world.hold("large", "", HOUR).unwrap();
    world.hold("macos", "acme/other", HOUR).unwrap();
    let runner = world.run_job(1);
    assert_eq!(world.hold_order(&runner), None);
}

#[test]
fn holds_are_capped_in_number_and_length_and_give_up_waiting() {
    let mut world = TestCluster::new(pool(""), 2);
    let refusal = |hold: Result<Hold, HoldError>| hold.unwrap_err().to_string();
    assert!(refusal(world.hold("macos", "", HOUR * 5)).contains("4h at most"));
    assert!(refusal(world.hold("macso", "", HOUR)).contains("no pool called macso"));
    assert!(refusal(world.hold("", "acne/app", HOUR)).contains("no job of acne/app"));
    assert_eq!(world.hold("", "", HOUR), Err(HoldError::NoSubject));

    world.join("mac-3");
    world
        .cluster
        .set_admission(&"mac-3".parse().unwrap(), Admission::Cordoned, false, world.now)
        .unwrap();
    let first = world.hold("", "acme/one", HOUR).unwrap();
    world.hold("", "acme/two", HOUR).unwrap();
    assert!(refusal(world.hold("", "acme/three", HOUR)).contains("2 holds"));
    world.wait(60);
    assert_eq!(world.hold("", "acme/one", HOUR * 4).unwrap().id, first.id);
    world.wait(24 * 3600 - 60);
    assert_eq!((world.stored("holds/"), world.last_event()), (1, "no job failed in time"));
    world.wait(60);
    assert_eq!(world.stored("holds/"), 0);
}

#[test]
fn a_hold_outlasts_a_leader_whether_or_not_it_has_its_vm() {
    let mut world = TestCluster::new(pool(""), 1);
    world.hold("macos", "", HOUR).unwrap();
    let runner = world.run_job(1);
    world.fail_over(10);
    world.fail_job(&runner);
    world.reconnect("mac-1");
    let until = world.held_until(&runner);
    assert_eq!(until, Some(world.now + HOUR));
    world.fail_over(600);
    world.mac("mac-1").assignment = None;
    world.reconnect("mac-1");
    assert_eq!((world.held_until(&runner), world.live()), (until, 0));
}

#[test]
fn a_job_that_fails_on_a_lost_node_is_held_when_that_returns() {
    let mut world = TestCluster::new(pool(""), 1);
    world.hold("macos", "", HOUR).unwrap();
    let runner = world.run_job(1);
    world.mac("mac-1").stream = None;
    world.fail_job(&runner);
    world.event(1, JobState::Completed, Some(&runner));
    world.wait(300);
    assert_eq!(world.live(), 0);
    world.reconnect("mac-1");
    assert_eq!(world.held_until(&runner), Some(world.now + HOUR));
}

#[test]
fn the_narrowest_hold_gets_a_vm_and_no_other_gets_it_afterwards() {
    let mut world = TestCluster::new(pool(""), 2);
    world.hold("macos", "", HOUR).unwrap();
    let narrow = world.hold("", "acme/app", HOUR).unwrap().id;
    world.queue([1]);
    let runner = world.start();
    world.fail_job(&runner);
    world.event(1, JobState::Completed, Some(&runner));
    assert_eq!(world.cluster.hold_on(&runner).unwrap().id, narrow);
    world.cluster.unhold(&narrow, "ada ended it", world.now);
    world.reconnect("mac-1");
    assert_eq!((world.hold_order(&runner), world.stored("holds/")), (None, 1));
    // The node has yet to let the VM go, which is news to a new leader.
    world.fail_over(10);
    world.reconnect("mac-1");
    assert!(world.cluster.holds().all(|hold| hold.vm.is_none()));

    world.cluster.apply(fleet("{name: other, image: xcode}"), world.now);
    world.settle();
    assert_eq!((world.stored("holds/"), world.last_event()), (0, "its pool was removed"));
}

#[test]
fn a_hold_that_leaves_jobs_no_room_is_a_problem() {
    let large = ("macos", "cpu: 8, warm: 0");
    let mut world = TestCluster::new(pools(&[large]), 1);
    let hold = world.hold("macos", "", HOUR).unwrap().id;
    let runner = world.run_job(1);
    world.fail_job(&runner);
    world.cluster.apply(pools(&[large, ("small", "cpu: 4, warm: 1")]), world.now);
    world.settle();
    assert!(world.problems().is_empty());
    world.queue([2]);
    assert_eq!(world.node("mac-1").used.slots, 2, "a warm VM beside it is no job that will end");
    assert_eq!(world.problems(), [format!("pool macos: {hold} keeps a failed job's VM on mac-1")]);
}

#[test]
fn a_hold_ends_with_its_vm_or_its_node_and_only_a_forced_drain_ends_it() {
    let ways: [fn(&mut TestCluster, &NodeName, &RunnerName); 3] = [
        |world, _, runner| world.delete_vm(runner),
        |world, node, _| {
            world.cluster.set_admission(node, Admission::Draining, true, world.now).unwrap()
        },
        |world, node, _| {
            world.cluster.remove_node(node, false, world.now).unwrap_err();
            world.cluster.remove_node(node, true, world.now).unwrap()
        },
    ];
    for end in ways {
        let (mut world, node) = (TestCluster::new(pool(""), 1), "mac-1".parse().unwrap());
        world.hold("macos", "", HOUR).unwrap();
        let runner = world.run_job(1);
        world.fail_job(&runner);
        world.cluster.set_admission(&node, Admission::Draining, false, world.now).unwrap();
        world.wait(60);
        assert!(world.held_until(&runner).is_some());
        end(&mut world, &node, &runner);
        world.settle();
        assert_eq!(world.stored("holds/"), 0);
    }
}

#[test]
fn a_backup_brings_back_no_hold_that_has_ended() {
    let mut world = TestCluster::new(pool(""), 1);
    let records = |world: &TestCluster| {
        world.store.rows.values().map(|row| Record::decode(row).unwrap()).collect()
    };
    let hold = world.hold("macos", "", HOUR).unwrap();
    let backup = records(&world);
    world.cluster.unhold(&hold.id, "ada ended it", world.now);
    world.settle();
    assert_eq!(restore(records(&world), backup).unwrap(), []);
}
