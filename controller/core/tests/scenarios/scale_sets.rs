//! Pools that scale from a scale set's count.

use tartfleet_core::Deregistration;
use tartfleet_harness::{
    TestCluster,
    script::{fleet, job},
};
use tartfleet_model::base::RunnerName;
use tartfleet_model::github::{ScaleSetId, ScaleSetName, ScaleSetUpdate, SessionId};
use tartfleet_model::job::{Job, JobState};
use tartfleet_model::placement::Proposal;
use tartfleet_model::runner::{Phase, Reason};

pub fn set(world: &TestCluster) -> ScaleSetName {
    world.cluster.wanted_sets().next().unwrap().name.clone()
}

pub fn listening(macs: usize) -> TestCluster {
    let mut world = TestCluster::new(fleet("{name: macos, image: xcode}"), macs);
    let name = set(&world);
    world.cluster.session_opened(&name, ScaleSetId(7), SessionId("session".into()));
    world
}

pub fn item(id: u64, state: JobState, runner: Option<&RunnerName>) -> Job {
    Job { github_id: None, ..job(id, state, &["macos"], runner) }
}

pub fn tell(world: &mut TestCluster, assigned: u32, running: u32, jobs: Vec<Job>) {
    let news = ScaleSetUpdate { assigned: Some(assigned), running: Some(running), jobs };
    let name = set(world);
    world.cluster.update_scale_set(&name, news, world.now);
    world.settle();
}

pub fn with_a_running_job() -> (TestCluster, RunnerName) {
    let mut world = listening(1);
    tell(&mut world, 1, 0, vec![item(1, JobState::Queued, None)]);
    let runner = world.start();
    world.report(&runner, |vm| vm.job_started = true);
    tell(&mut world, 1, 1, vec![item(1, JobState::Running, Some(&runner))]);
    (world, runner)
}

#[test]
fn the_count_decides_and_it_covers_running_jobs() {
    let (mut world, _) = with_a_running_job();
    assert_eq!(world.live(), 1);
    tell(&mut world, 5, 1, vec![item(2, JobState::Queued, None); 9]);
    assert_eq!(world.live(), 5);
    let name = set(&world);
    world.cluster.update_scale_set(&name, ScaleSetUpdate::default(), world.now);
    world.fail_over(1);
    assert_eq!(world.live(), 5, "no statistics, and no leader, are not zero");
}

#[test]
fn a_jobs_end_summons_no_vm_whoever_tells_of_it_first() {
    let (mut world, runner) = with_a_running_job();
    world.event(99, JobState::Completed, Some(&runner));
    world.end(&runner, Reason::JobEnded);
    assert_eq!(world.live(), 0);
    tell(
        &mut world,
        1,
        0,
        vec![item(1, JobState::Completed, Some(&runner)), item(2, JobState::Queued, None)],
    );
    assert_eq!(world.live(), 1, "and the next job does not wait for that to wear off");
}

#[test]
fn a_hung_guest_does_not_hide_a_waiting_job() {
    let (mut world, _) = with_a_running_job();
    world.wait(120);
    tell(&mut world, 1, 0, vec![]);
    assert_eq!(world.in_phase(Phase::Scheduled).len(), 1);
}

#[test]
fn a_reassigned_job_is_one_job_with_one_wait() {
    let mut world = listening(0);
    let began = world.now;
    tell(&mut world, 1, 0, vec![Job { queued_at: began, ..item(1, JobState::Queued, None) }]);
    world.wait(300);
    let (conclusion, completed_at) = (Some("cancelled".into()), Some(world.now));
    let cancelled =
        Job { conclusion, completed_at, queued_at: began, ..item(1, JobState::Completed, None) };
    tell(&mut world, 0, 0, vec![cancelled]);
    world.wait(2);
    let again = Job { run_id: 1, queued_at: world.now, ..item(2, JobState::Queued, None) };
    tell(&mut world, 1, 0, vec![again]);

    let jobs: Vec<_> =
        world.cluster.job_views(true).iter().map(|job| (job.state, job.queued_at)).collect();
    assert_eq!(jobs, [(JobState::Queued, began)]);
    assert_eq!(world.cluster.live_runners().next().unwrap().timeline.wanted, began);
}

#[test]
fn a_wait_begins_with_the_earliest_time_that_any_message_gives() {
    let mut world = listening(0);
    let began = world.now;
    for state in [JobState::Queued, JobState::Running, JobState::Completed] {
        let job = Job { queued_at: world.now, ..item(1, state, None) };
        tell(&mut world, 1, 0, vec![job]);
        assert_eq!(world.cluster.job_views(true)[0].queued_at, began, "{state}");
        world.wait(5);
    }
}

#[test]
fn a_record_whose_last_message_was_lost_is_closed_by_the_count() {
    let (mut world, runner) = with_a_running_job();
    world.end(&runner, Reason::JobEnded);
    tell(&mut world, 0, 0, vec![]);
    world.wait(120);
    tell(&mut world, 0, 0, vec![]);
    assert_eq!(world.stored("jobs"), 0);
}

#[test]
fn a_removed_pools_set_takes_no_jobs_and_goes_once_it_has_drained() {
    let (mut world, runner) = with_a_running_job();
    let name = set(&world);
    assert_eq!(world.cluster.scale_set(&name).unwrap().wanted.capacity, u32::MAX);
    world.cluster.apply(fleet(""), world.now);
    world.settle();
    world.fail_over(1);
    world.reconnect("mac-1");
    assert_eq!(world.cluster.scale_set(&name).unwrap().wanted.capacity, 0);
    assert!(!world.cluster.is_drained(&name));

    world.end(&runner, Reason::JobEnded);
    world.wait(30);
    world.withdraw(Deregistration::Gone);
    assert!(world.cluster.is_drained(&name));
    world.cluster.scale_set_deleted(&name, world.now);
    world.settle();
    assert_eq!((world.stored("scale-sets"), world.stored("jobs")), (0, 0));
}

#[test]
fn a_completion_that_comes_too_early_stops_no_job() {
    let (mut world, runner) = with_a_running_job();
    tell(&mut world, 1, 1, vec![item(1, JobState::Completed, Some(&runner))]);
    world.wait(5 * 3600);
    assert!(world.effects.is_empty() && world.runner(&runner).retiring.is_none());
}

#[test]
fn news_that_takes_a_warm_vm_leaves_no_room_for_another_over_max_runners() {
    let mut world =
        TestCluster::new(fleet("{name: macos, image: xcode, warm: 2, max_runners: 2}"), 2);
    let news = ScaleSetUpdate { assigned: Some(1), ..ScaleSetUpdate::default() };
    let name = set(&world);
    world.cluster.update_scale_set(&name, news, world.now);
    assert_eq!(world.cluster.policies()[0].warm_limit, 1);

    // A scheduler that has yet to hear of that, before any planning pass.
    let first = |phase| world.in_phase(phase).remove(0);
    let take = Proposal::Take { runner: first(Phase::Pending), warm: first(Phase::Scheduled) };
    assert!(world.cluster.propose(&take, world.now));
    let warm = Proposal::Warm { pool: "macos".parse().unwrap(), node: "mac-2".parse().unwrap() };
    assert!(!world.cluster.propose(&warm, world.now));
}
