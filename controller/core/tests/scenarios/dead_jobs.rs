//! A slot comes back once GitHub and the guest agree that it has no job, and never before.

use tartfleet_core::Deregistration;
use tartfleet_harness::{TestCluster, script::pool};
use tartfleet_model::base::{JobId, RunnerName};
use tartfleet_model::job::{Job, JobState};
use tartfleet_model::node::Admission;
use tartfleet_model::runner::{Order, Outcome, Phase, Reason};

use crate::scale_sets::{item, listening, tell, with_a_running_job};

fn cancelled(id: u64, runner: &RunnerName) -> Job {
    Job { conclusion: Some("cancelled".into()), ..item(id, JobState::Completed, Some(runner)) }
}

/// GitHub says that job 1 has started on a runner that goes on listening.
fn with_a_false_start() -> (TestCluster, RunnerName) {
    let mut world = listening(1);
    tell(&mut world, 1, 0, vec![item(1, JobState::Queued, None)]);
    let runner = world.start();
    tell(&mut world, 1, 1, vec![item(1, JobState::Running, Some(&runner))]);
    (world, runner)
}

#[test]
fn a_job_that_never_reaches_its_runner_frees_the_slot_whether_or_not_its_end_is_told() {
    for is_told in [true, false] {
        let (mut world, runner) = with_a_false_start();
        if is_told {
            tell(&mut world, 0, 0, vec![cancelled(1, &runner)]);
        }
        world.wait(45);
        world.let_retire();
        assert_eq!(world.runner(&runner).outcome, Some(Reason::JobNeverCame.into()));
        assert_eq!(world.cluster.past_jobs(0, 10).0, [], "no job ran");
        assert!(world.why(1).starts_with("GitHub gave it to a runner, but"), "{}", world.why(1));
    }
}

#[test]
fn the_slot_comes_back_even_if_no_leader_lasts_long() {
    let (mut world, runner) = with_a_false_start();
    tell(&mut world, 0, 0, vec![cancelled(1, &runner)]);
    for _ in 0..3 {
        world.wait(20);
        world.fail_over(1);
        world.reconnect("mac-1");
    }
    world.let_retire();
    assert_eq!(world.runner(&runner).outcome, Some(Reason::JobNeverCame.into()));
}

#[test]
fn a_runner_that_a_job_never_reached_may_take_another() {
    let (mut world, runner) = with_a_false_start();
    tell(&mut world, 0, 0, vec![cancelled(1, &runner)]);
    world.wait(20);
    world.report(&runner, |vm| vm.job_started = true);
    let second = Job { started_at: Some(world.now), ..item(2, JobState::Running, Some(&runner)) };
    tell(&mut world, 1, 1, vec![second]);
    world.wait(3600);
    let runner = world.runner(&runner);
    assert_eq!(
        (runner.job.clone(), runner.timeline.job_ended, runner.order),
        (Some(JobId::new(2)), None, Order::Run)
    );
    assert_eq!((world.live(), world.problems()), (1, vec![]));
}

#[test]
fn a_guest_with_no_job_waits_for_github_to_agree_and_is_a_problem_meanwhile() {
    let (mut world, runner) = with_a_running_job();
    world.report(&runner, |vm| vm.job_gone = true);
    for _ in 0..10 {
        world.wait(60);
        assert_eq!(world.withdraw(Deregistration::Busy).len(), 1);
    }
    assert_eq!((world.runner(&runner).order, world.view("macos").stuck), (Order::Run, 1));
    assert!(world.has_problem("its guest shows no job"));

    // Its registration need not be deleted, as a runner takes no second job.
    tell(&mut world, 0, 0, vec![item(1, JobState::Completed, Some(&runner))]);
    assert_eq!(world.runner(&runner).order, Order::Retire);
}

#[test]
fn a_guest_that_shows_a_job_is_left_whatever_github_says_and_is_a_problem() {
    let mut world = TestCluster::new(pool(""), 1);
    let runner = world.run_job(1);
    world.event(1, JobState::Completed, Some(&runner));
    world.wait(7 * 3600);
    assert_eq!((world.runner(&runner).order, world.effects.len()), (Order::Run, 0));
    assert!(world.has_problem("its guest still runs the job"));
}

#[test]
fn an_unheard_guest_is_retired_only_once_github_doubts_its_job() {
    for last_items in [true, false] {
        let (mut world, runner) = with_a_running_job();
        world.report(&runner, |vm| vm.guest_heard = false);
        world.wait(3600);
        tell(&mut world, 1, 1, vec![]);
        assert!(world.effects.is_empty() && world.has_problem("has not been heard for 1h"));

        let items = last_items.then(|| item(1, JobState::Completed, Some(&runner)));
        tell(&mut world, 0, 0, items.into_iter().collect());
        world.withdraw(Deregistration::Gone);
        assert_eq!(world.runner(&runner).order, Order::Retire);
    }
}

#[test]
fn a_vm_that_never_starts_or_never_stops_is_a_problem() {
    let mut world = TestCluster::new(pool(""), 1);
    let runner = world.run_job(1);
    world.report(&runner, |vm| {
        (vm.phase, vm.outcome) = (Phase::Stopping, Some(Reason::JobEnded.into()))
    });
    world.queue([2]);
    world.wait(295);
    assert_eq!(world.problems(), [""; 0]);
    world.wait(5);
    assert!(
        world.has_problem("has been stopping for 5m")
            && world.has_problem("has been starting for 5m")
    );
}

#[test]
fn why_opens_with_the_cause_when_it_was_not_the_jobs() {
    let lost = Outcome::new(Reason::VmLost, "the guest shut down");
    for (outcome, opening) in [
        (Some(Reason::JobTimeout.into()), "tartfleet stopped it at its pool's job_timeout of 5d"),
        (Some(lost), "Its VM on mac-1 was lost: the guest shut down."),
        (None, "An operator stopped it"),
        (Some(Reason::JobEnded.into()), "It ran on mac-1"),
    ] {
        let mut world = TestCluster::new(pool(""), 1);
        let runner = world.run_job(1);
        let (node, force) = ("mac-1".parse().unwrap(), outcome.is_none());
        world.cluster.set_admission(&node, Admission::Draining, force, world.now).unwrap();
        let outcome = outcome.unwrap_or(Reason::Unwanted.into());
        world
            .report(&runner, |vm| (vm.phase, vm.outcome) = (outcome.reason.phase(), Some(outcome)));
        let ended =
            tartfleet_harness::script::job(1, JobState::Completed, &["macos"], Some(&runner));
        world.hear(Job { conclusion: Some("failure".into()), ..ended });
        assert!(world.why(1).starts_with(opening), "{}", world.why(1));
    }
}

#[test]
fn a_vm_that_was_written_off_and_does_not_stop_is_stuck() {
    let mut world = TestCluster::new(pool(""), 1);
    world.queue([1]);
    let runner = world.in_phase(Phase::Scheduled).remove(0);
    world.report(&runner, |vm| vm.phase = Phase::Stopping);
    world.mac("mac-1").stream = None;
    world.wait(60);
    assert!(world.runner(&runner).phase.has_ended());
    world.reconnect("mac-1");
    world.wait(300);
    assert!(world.has_problem(&format!("{runner} of macos, on mac-1: its VM has been stopping")));
}

#[test]
fn a_new_tarter_does_not_put_off_the_end_of_a_runner_whose_job_is_gone() {
    let (mut world, runner) = with_a_running_job();
    world.report(&runner, |vm| vm.job_gone = true);
    tell(&mut world, 0, 0, vec![item(1, JobState::Completed, Some(&runner))]);
    world.wait(30);
    for (heard, gone) in [(false, false), (true, false), (true, true)] {
        world.report(&runner, |vm| (vm.guest_heard, vm.job_gone) = (heard, gone));
        world.wait(6);
    }
    assert_eq!(world.runner(&runner).order, Order::Retire);
}

#[test]
fn a_runner_that_was_said_to_be_stopping_and_lives_on_is_retired() {
    let mut world = listening(1);
    tell(&mut world, 1, 0, vec![]);
    let runner = world.start();
    for phase in [Phase::Stopping, Phase::Running] {
        world.report(&runner, |vm| vm.phase = phase);
    }
    world.wait(5);
    world.withdraw(Deregistration::Gone);
    assert_eq!(world.runner(&runner).order, Order::Retire);
}

#[test]
fn a_job_whose_vm_has_gone_does_not_vouch_for_an_unheard_guest() {
    let (mut world, lost) = with_a_running_job();
    tell(&mut world, 2, 1, vec![]);
    let runner = world.start();
    world.report(&runner, |vm| (vm.job_started, vm.guest_heard) = (true, false));
    world.end(&lost, Reason::VmLost);
    world.wait(90);
    tell(&mut world, 1, 1, vec![]);
    world.wait(5);
    assert!(world.withdraw(Deregistration::Gone).contains(&runner));
}
