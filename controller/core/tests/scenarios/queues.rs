//! The queue's figures and each job's record are true, or are shown as unknown.

use std::{collections::BTreeSet, time::Duration};

use tartfleet_core::JobAnswer;
use tartfleet_harness::{
    TestCluster,
    script::{fleet, job, pool},
};
use tartfleet_model::base::JobId;
use tartfleet_model::github::{ScaleSetId, SessionId};
use tartfleet_model::job::{Job, JobState};
use tartfleet_model::runner::{Phase, Reason};

use crate::scale_sets::{item, listening, set, tell, with_a_running_job};

pub fn state(world: &TestCluster, id: u64) -> JobState {
    world.cluster.find_job(&JobId::new(id)).unwrap().state
}

pub fn taken_back(world: &TestCluster, id: u64) -> Job {
    let (conclusion, completed_at) = (Some("cancelled".into()), Some(world.now));
    Job { conclusion, completed_at, run_id: 1, ..item(id, JobState::Completed, None) }
}

/// What REST says of run 1.
pub fn listed(state: JobState) -> Option<Vec<Job>> {
    Some(vec![Job { run_id: 1, ..job(900, state, &["macos"], None) }])
}

#[test]
fn jobs_on_a_silent_mac_count_as_running() {
    let (mut world, _) = with_a_running_job();
    world.join("mac-2");
    world.mac("mac-1").stream = None;
    for _ in 0..10 {
        world.wait(30);
        tell(&mut world, 1, 1, vec![]);
        let view = world.view("macos");
        assert_eq!((view.queued, view.busy, world.live()), (Some(0), 1, 1));
    }
    assert!(
        world.has_problem("mac-1: lost, and silent for 5m; it had 1 job"),
        "{:?}",
        world.problems()
    );
    assert!(world.why(1).starts_with("Its Mac, mac-1, is lost"));

    tell(&mut world, 0, 0, vec![]);
    assert_eq!(world.view("macos").busy, 0, "the count shows that the job is over");
}

#[test]
fn a_job_whose_vm_died_is_not_queued_while_github_still_counts_it() {
    let (mut world, runner) = with_a_running_job();
    world.end(&runner, Reason::VmLost);
    world.wait(30);
    assert_eq!((world.view("macos").queued, world.live()), (Some(0), 0));
}

#[test]
fn a_queue_behind_max_runners_is_unknown_or_counted_and_its_wait_is_true() {
    let mut world = TestCluster::new(fleet("{name: macos, image: xcode, max_runners: 1}"), 1);
    let name = set(&world);
    world.cluster.session_opened(&name, ScaleSetId(7), SessionId("session".into()));
    assert_eq!(world.view("macos").queued_text(), "0");
    tell(&mut world, 1, 0, vec![item(5, JobState::Queued, None)]);
    let first = world.start();
    tell(&mut world, 1, 1, vec![item(5, JobState::Running, Some(&first))]);
    world.report(&first, |vm| vm.job_started = true);
    let (view, queued_at) = (world.view("macos"), world.now);
    assert_eq!((view.queued, view.waiting.as_deref()), (None, Some("max_runners is 1")));
    world.queue([20, 21]);
    assert_eq!((world.view("macos").queued_text(), world.problems()), ("2+".into(), vec![]));

    world.wait(100);
    world.end(&first, Reason::JobEnded);
    let assigned = Job { queued_at: world.now, ..item(1, JobState::Queued, None) };
    tell(&mut world, 1, 0, vec![item(5, JobState::Completed, Some(&first)), assigned.clone()]);
    let theirs = Job { queued_at, run_id: 1, ..job(900, JobState::Queued, &["macos"], None) };
    assert_eq!(world.list_runs(Some(vec![theirs])), 1);
    let second = world.start();
    let (runner, started_at) = (Some(second.clone()), Some(world.now));
    tell(&mut world, 1, 1, vec![Job { state: JobState::Running, runner, started_at, ..assigned }]);
    world.end(&second, Reason::JobEnded);
    let entered = world.cluster.past_jobs(0, 10).0.remove(1);
    assert_eq!((entered.queued, entered.wait), (queued_at, Some(Duration::from_secs(100))));
}

#[test]
fn a_job_keeps_its_id_through_every_assignment_and_repeat() {
    let mut world = listening(0);
    tell(&mut world, 1, 0, vec![item(1, JobState::Queued, None)]);
    for old in [1, 2] {
        world.wait(300);
        let cancelled = taken_back(&world, old);
        tell(&mut world, 0, 0, vec![cancelled.clone()]);
        assert_eq!(state(&world, 1), JobState::Unknown, "GitHub most likely cancelled it");
        world.fail_over(1);
        let again = Job { run_id: 1, ..item(old + 1, JobState::Queued, None) };
        tell(&mut world, 1, 0, vec![again, cancelled]);
        assert_eq!(state(&world, 1), JobState::Queued);
    }
    let done = Job { run_id: 1, ..item(3, JobState::Completed, None) };
    tell(&mut world, 0, 0, vec![done.clone(), done]);
    let ids =
        Vec::from_iter(world.cluster.job_views(true).into_iter().map(|job| (job.id, job.state)));
    assert_eq!(ids, [(JobId::new(1), JobState::Completed)]);
}

#[test]
fn a_job_that_github_stops_assigning_is_reported_and_gets_one_runner() {
    for waited in [30, 300] {
        let mut world = listening(0);
        tell(&mut world, 1, 0, vec![item(1, JobState::Queued, None)]);
        world.wait(waited);
        let cancelled = taken_back(&world, 1);
        tell(&mut world, 0, 0, vec![cancelled]);
        world.join("mac-1");
        world.wait(10);
        assert_eq!(world.list_runs(listed(JobState::Queued)), 1);
        let view = world.view("macos");
        assert_eq!((state(&world, 1), view.queued, view.stranded), (JobState::Queued, Some(1), 1));
        assert!(
            world.has_problem("no longer assigns") && world.why(1).contains("no longer assigns")
        );
        assert_eq!(
            Vec::from_iter(world.cluster.live_runners().map(|runner| runner.is_probe)),
            [true]
        );

        world.fail_over(1);
        world.reconnect("mac-1");
        world.wait(10);
        world.list_runs(listed(JobState::Completed));
        assert_eq!((state(&world, 1), world.problems()), (JobState::Completed, vec![]));
    }
}

#[test]
fn a_persons_cancellation_stands() {
    let mut world = listening(0);
    tell(&mut world, 1, 0, vec![item(1, JobState::Queued, None)]);
    let cancelled = taken_back(&world, 1);
    tell(&mut world, 0, 0, vec![cancelled]);
    assert_eq!(state(&world, 1), JobState::Completed);
    let mut calls = 0;
    for _ in 0..360 {
        world.wait(10);
        calls += world.list_runs(None);
    }
    assert!((1..=6).contains(&calls), "{calls} calls, none of which is allowed");
    assert_eq!(state(&world, 1), JobState::Completed);
}

#[test]
fn the_jobs_of_a_removed_pool_stay_queued_and_are_a_problem() {
    let mut world = listening(0);
    tell(&mut world, 1, 0, vec![item(1, JobState::Queued, None)]);
    let name = set(&world);
    world.cluster.apply(fleet("{name: other, image: xcode}"), world.now);
    world.settle();
    world.cluster.scale_set_deleted(&name, world.now);
    world.wait(10);
    world.list_runs(listed(JobState::Queued));
    assert_eq!(state(&world, 1), JobState::Queued);
    assert!(world.has_problem("pool macos has been removed, and 1 job still waits"));
    assert!(world.why(1).starts_with("Its pool, macos, has been removed. It stays queued"));
}

#[test]
fn a_job_that_github_once_could_not_find_is_unknown_until_later_news() {
    let mut world = TestCluster::new(pool(""), 1);
    world.event(1, JobState::Unapproved, None);
    world.wait(5);
    let github = world.cluster.fleet().github.clone().unwrap();
    let check =
        world.cluster.suspect_jobs(&github, "acme/app", &BTreeSet::new(), world.now).remove(0);
    world.cluster.job_checked(&check, JobAnswer::Gone, world.now);
    world.settle();
    world.fail_over(1);
    world.reconnect("mac-1");
    assert_eq!(state(&world, 1), JobState::Unknown);
    world.queue([1]);
    assert_eq!((state(&world, 1), world.in_phase(Phase::Scheduled).len()), (JobState::Queued, 1));
}

#[test]
fn a_mac_that_has_hung_up_is_a_problem_at_once() {
    let mut world = TestCluster::new(pool(""), 1);
    let stream = world.mac("mac-1").stream.take().unwrap();
    world.cluster.disconnect(&"mac-1".parse().unwrap(), stream);
    assert_eq!(world.problems(), ["mac-1: not connected"]);
}

#[test]
fn of_two_macs_with_one_identity_one_keeps_the_stream_and_status_says_so() {
    let (mut world, node) = (TestCluster::new(pool(""), 1), "mac-1".parse().unwrap());
    let attend = |world: &mut TestCluster, process| {
        let is_admitted = world.cluster.admits_stream(&node, world.now);
        if is_admitted {
            world.mac("mac-1").status.process_id = Some(process);
            world.reconnect("mac-1");
        }
        is_admitted
    };
    assert!(
        [1, 1, 2, 3, 4].map(|id| attend(&mut world, id)) == [true; 5]
            && world.problems().is_empty()
    );
    assert!(attend(&mut world, 3));
    for _ in 0..10 {
        world.wait(60);
        assert!(!attend(&mut world, 4) && world.has_problem("two Macs report under this name"));
    }
    world.wait(120);
    assert_eq!(world.problems(), [""; 0]);
}
