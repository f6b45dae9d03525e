//! `job_timeout` for a job that GitHub has started and the guest never shows, which no node times.

use tartfleet_harness::{
    TestCluster,
    script::{job, pool},
};
use tartfleet_model::{
    base::RunnerName,
    job::{Job, JobState},
    node::Admission,
    runner::{Order, Reason},
};

/// The timeout is 10 min. GitHub never answers the call to delete the runner's registration.
fn with_unseen_job(github_gives_start: bool) -> (TestCluster, RunnerName) {
    let mut world = TestCluster::new(pool("job_timeout: 10m"), 1);
    world.queue([1]);
    let runner = world.start();
    let started_at = github_gives_start.then_some(world.now);
    world.hear(Job { started_at, ..job(1, JobState::Running, &["macos"], Some(&runner)) });
    (world, runner)
}

#[test]
fn the_timeout_counts_from_the_start_of_the_job_and_not_from_the_runners() {
    let mut world = TestCluster::new(pool("job_timeout: 2m"), 1);
    world.queue([1]);
    let runner = world.start();
    world.wait(60);
    world.event(1, JobState::Running, Some(&runner));
    world.wait(115);
    assert_eq!(world.runner(&runner).order, Order::Run);
}

#[test]
fn a_leader_that_has_watched_the_whole_time_needs_no_other_witness() {
    let (mut world, runner) = with_unseen_job(false);
    world.wait(600);
    let runner = world.runner(&runner);
    assert_eq!((runner.order, runner.retiring), (Order::Stop, Some(Reason::JobTimeout)));
}

#[test]
fn a_new_leader_goes_by_githubs_start_once_github_has_had_time_to_catch_up() {
    for (github_gives_start, order) in [(true, Order::Stop), (false, Order::Run)] {
        let (mut world, runner) = with_unseen_job(github_gives_start);
        world.fail_over(600);
        world.reconnect("mac-1");
        world.wait(55);
        assert_eq!(world.runner(&runner).order, Order::Run);
        world.wait(5);
        assert_eq!(world.runner(&runner).order, order);
    }
}

#[test]
fn a_forced_stop_is_not_renamed_a_timeout() {
    let (mut world, runner) = with_unseen_job(true);
    let node = "mac-1".parse().unwrap();
    world.cluster.set_admission(&node, Admission::Draining, true, world.now).unwrap();
    world.wait(600);
    assert_eq!(world.runner(&runner).retiring, Some(Reason::Forced));
}
