//! Runners that are made with a job's news, ahead of any planning pass.

use tartfleet_harness::{
    TestCluster,
    build::event_for,
    script::{job, pool},
};
use tartfleet_model::job::JobState;
use tartfleet_model::runner::{Phase, Reason};

/// Queues jobs with no planning pass, and returns how many runners that makes.
fn made_for(world: &mut TestCluster, ids: impl IntoIterator<Item = u64>) -> usize {
    let before = world.live();
    for id in ids {
        let job = job(id, JobState::Queued, &["macos"], None);
        world.cluster.job_event(event_for(job), world.now);
        world.cluster.scale_up(world.now);
    }
    world.live() - before
}

#[test]
fn each_job_gets_one_at_once_up_to_max_runners() {
    let mut world = TestCluster::new(pool("max_runners: 4"), 3);
    world.run_job(1);
    assert_eq!(made_for(&mut world, [2, 2, 3]), 2);
    assert_eq!(made_for(&mut world, [4, 5, 6]), 1);
}

#[test]
fn an_idle_runner_is_enough_for_a_job_unless_its_node_is_silent() {
    for (is_silent, made) in [(false, 0), (true, 1)] {
        let mut world = TestCluster::new(pool(""), 1);
        world.queue([1]);
        world.start();
        world.event(1, JobState::Completed, None);
        world.mac("mac-1").stream.take_if(|_| is_silent);
        world.wait(60);
        assert_eq!(made_for(&mut world, [2]), made);
    }
}

#[test]
fn a_pool_whose_starts_keep_failing_gets_none_until_its_wait_is_over() {
    let mut world = TestCluster::new(pool(""), 1);
    world.queue([1]);
    for _ in 0..2 {
        world.end(&world.in_phase(Phase::Scheduled).remove(0), Reason::StartFailed);
    }
    assert_eq!(made_for(&mut world, [2]), 0);
}

#[test]
fn warm_vms_make_way_under_max_runners_at_once() {
    let mut world = TestCluster::new(pool("warm: 3, max_runners: 3"), 3);
    assert_eq!(made_for(&mut world, [1]), 1);
    assert_eq!(world.cluster.take_changes().policies.unwrap()[0].warm_limit, 2);
}
