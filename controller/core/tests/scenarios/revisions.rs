//! An image goes with its settings, is judged by its jobs, and can be gone back to.

use std::time::Duration;

use tartfleet_core::{Claim, RolloutError};
use tartfleet_harness::{
    TestCluster,
    script::{fleet, job, pool},
};
use tartfleet_model::base::RunnerName;
use tartfleet_model::job::{Job, JobState};
use tartfleet_model::rollout::{PauseState, RevisionNumber, RolloutAction, Stage};
use tartfleet_model::runner::{Order, Outcome, Phase, Reason};

use crate::rollouts::{changing, fetch, rollout, run, steer};

pub fn apply(world: &mut TestCluster, image: &str, settings: &str) {
    let pool = format!("{{name: macos, image: '{image}', demand: webhook, {settings}}}");
    world.cluster.apply(fleet(&pool), world.now);
    world.settle();
}

/// Rolls an image out to every job.
fn roll_out(world: &mut TestCluster, image: &str, settings: &str, job: u64) {
    apply(world, image, settings);
    fetch(world, image);
    steer(world, RolloutAction::Promote);
    assert!(image.starts_with(&run(world, job..job + 1)));
}

/// The image, cores and `XCODE` that the next runner gets. It is then stopped.
fn next_guest(world: &mut TestCluster, id: u64) -> String {
    world.queue([id]);
    let name = world.in_phase(Phase::Scheduled).remove(0);
    let Claim { env, .. } =
        world.cluster.claim(&"mac-1".parse().unwrap(), &name, world.now).unwrap();
    world.event(id, JobState::Completed, None);
    world.end(&name, Reason::Unwanted);
    let spec = &world.runner(&name).spec;
    format!("{} {} {}", spec.image, spec.cpu, String::from_iter(env.into_values()))
}

/// Runs jobs until the rollout stops. `goes` gives a job's result and seconds, by whether it is new.
fn run_until_stopped(world: &mut TestCluster, goes: impl Fn(bool) -> (&'static str, u64)) {
    for id in 1..200 {
        let runner = world.run_job(id);
        let is_new = world.runner(&runner).spec.image.as_str() == "new";
        let (conclusion, seconds) = goes(is_new);
        let (started_at, completed_at) =
            (Some(world.now), Some(world.now + Duration::from_secs(seconds)));
        let ended = job(id, JobState::Completed, &["macos"], Some(&runner));
        world.hear(Job { conclusion: Some(conclusion.into()), started_at, completed_at, ..ended });
        world.end(&runner, Reason::JobEnded);
        if is_new {
            world.fail_over(1);
            world.reconnect("mac-1");
        }
        if rollout(world).brake.is_some() || rollout(world).is_settled() {
            return;
        }
    }
}

#[test]
fn each_image_keeps_its_own_settings_through_a_failover_and_an_undo() {
    let mut world = TestCluster::new(pool("env: {XCODE: '26'}"), 1);
    run(&mut world, 0..1);
    apply(&mut world, "new", "cpu: 6, env: {XCODE: '27'}");
    world.fail_over(1);
    world.reconnect("mac-1");
    assert_eq!(next_guest(&mut world, 1), "xcode 4 26");
    apply(&mut world, "new", "cpu: 6, env: {XCODE: '27.1'}");
    fetch(&mut world, "new");
    steer(&mut world, RolloutAction::Resume);
    assert_eq!([2, 3].map(|id| next_guest(&mut world, id)), ["new 6 27.1", "xcode 6 26"]);
    steer(&mut world, RolloutAction::Promote);
    assert_eq!(next_guest(&mut world, 4), "new 6 27.1");
    steer(&mut world, RolloutAction::Undo);
    assert_eq!(next_guest(&mut world, 5), "xcode 4 26");
}

#[test]
fn a_change_with_no_new_image_takes_effect_at_once_and_can_be_undone() {
    let mut world = TestCluster::new(pool("env: {XCODE: a}"), 1);
    apply(&mut world, "xcode", "env: {XCODE: b}");
    assert_eq!(
        (next_guest(&mut world, 1), &*rollout(&world).new.change),
        ("xcode 4 b".into(), "env")
    );
    world.queue([9]);
    let idle = world.start();
    world.event(9, JobState::Completed, None);
    steer(&mut world, RolloutAction::Undo);
    assert!(world.runner(&idle).retiring.is_some(), "it has the undone variable");
    assert_eq!(next_guest(&mut world, 2), "xcode 4 a");
    assert!(world.has_problem("it runs revision 1 since an undo"));
    apply(&mut world, "xcode", "env: {XCODE: c}");
    assert_eq!((next_guest(&mut world, 3), world.problems()), ("xcode 4 c".into(), vec![]));
}

#[test]
fn an_undo_lifts_no_confinement() {
    let mut world = changing(1);
    world.mac("mac-1").status.has_softnet = true;
    apply(&mut world, "new", "softnet: {}");
    steer(&mut world, RolloutAction::Undo);
    world.heartbeat();
    let runner = world.run_job(1);
    assert!(world.runner(&runner).spec.softnet.is_some());
}

#[test]
fn going_back_past_a_bad_image_needs_no_canary() {
    let mut world = TestCluster::new(pool(""), 1);
    run(&mut world, 0..1);
    roll_out(&mut world, "flaky", "", 1);
    apply(&mut world, "mended", "");
    let macos = "macos".parse().unwrap();
    world.cluster.undo_to(&macos, RevisionNumber(1), world.now).unwrap();
    assert_eq!(run(&mut world, 2..5), "xxx");
    apply(&mut world, "xcode", "");
    assert_eq!((run(&mut world, 5..6), world.problems()), ("x".into(), vec![]));
    apply(&mut world, "flaky", "");
    assert_eq!(rollout(&world).stage, Stage::Canary, "it was turned away from");

    roll_out(&mut world, "new", "", 6);
    apply(&mut world, "xcode", "");
    assert_eq!(run(&mut world, 7..10), "xxx");
    let new = rollout(&world).old.unwrap().number;
    world.mac("mac-1").status.images.retain(|report| report.image.as_str() != "new");
    world.heartbeat();
    assert_eq!(
        world.cluster.undo_to(&macos, new, world.now),
        Err(RolloutError::NotHeld("new".into()))
    );
}

#[test]
fn an_undo_is_refused_once_the_old_image_has_gone() {
    let mut world = TestCluster::new(pool(""), 1);
    roll_out(&mut world, "new", "", 0);
    world.mac("mac-1").status.images.remove(0);
    world.heartbeat();
    let undone =
        world.cluster.act_on_rollout(&"macos".parse().unwrap(), RolloutAction::Undo, world.now);
    assert_eq!(undone, Err(RolloutError::NotHeld("xcode".into())));
}

#[test]
fn a_larger_revision_gets_its_canary_in_a_fleet_of_warm_vms() {
    let mut world = TestCluster::new(pool("warm: 2"), 1);
    apply(&mut world, "new", "warm: 2, memory: 24GiB, rollout: {auto_promote: false}");
    fetch(&mut world, "new");
    for old in Vec::from_iter(world.cluster.live_runners().map(|runner| runner.name.clone())) {
        assert_eq!(world.runner(&old).order, Order::Stop);
        world.end(&old, Reason::Unwanted);
    }
    assert!(world.cluster.live_runners().any(|runner| runner.spec.image.as_str() == "new"));
}

#[test]
fn the_history_is_bounded_and_keeps_the_old_image() {
    let mut world = TestCluster::new(pool(""), 1);
    roll_out(&mut world, "new", "", 0);
    (0..30).for_each(|n| apply(&mut world, "new", &format!("env: {{N: '{n}'}}")));
    let history = rollout(&world).history;
    assert_eq!(
        (history.len(), history[4].image.as_str(), world.stored("templates")),
        (5, "xcode", 7)
    );
    world.cluster.apply(fleet(""), world.now);
    world.settle();
    assert_eq!(world.stored("templates"), 0);
}

#[test]
fn an_image_that_fails_its_jobs_is_halted_across_failovers() {
    let mut world = changing(1);
    fetch(&mut world, "new");
    run_until_stopped(&mut world, |is_new| (if is_new { "failure" } else { "success" }, 60));
    assert!(
        world.has_problem("the rollout of new has halted: it failed"),
        "{:?}",
        world.problems()
    );
    assert!(rollout(&world).new.tally.jobs_started <= 3);
    assert_eq!(run(&mut world, 200..220), "x".repeat(20));
}

#[test]
fn a_slow_image_is_paused_until_an_operator_accepts_it() {
    let mut world = changing(1);
    fetch(&mut world, "new");
    run_until_stopped(&mut world, |is_new| ("success", if is_new { 600 } else { 300 }));
    assert_eq!(
        (rollout(&world).brake, rollout(&world).stage),
        (Some(PauseState::Paused), Stage::Canary)
    );
    assert!(world.has_problem("at least half as long again"));
    steer(&mut world, RolloutAction::Resume);
    run(&mut world, 200..300);
    assert!(rollout(&world).is_settled() && world.problems().is_empty());
}

#[test]
fn a_blue_green_pool_switches_whole_once_every_node_holds_the_image() {
    let mut world = TestCluster::new(pool(""), 4);
    run(&mut world, 0..1);
    apply(&mut world, "new", "rollout: {strategy: blue-green}");
    fetch(&mut world, "new");
    assert_eq!((run(&mut world, 1..13), rollout(&world).stage), ("x".repeat(12), Stage::Staged));
    world.queue([20]);
    let idle = world.start();
    fetch(&mut world, "new");
    assert!(world.runner(&idle).retiring.is_some(), "it could take a job after the switch");
    assert_eq!(run(&mut world, 20..21), "n");
}

#[test]
fn a_pool_can_wait_for_promote() {
    for (strategy, before) in [("blue-green", 0), ("canary", 11)] {
        let mut world = TestCluster::new(pool(""), 1);
        run(&mut world, 0..1);
        apply(
            &mut world,
            "new",
            &format!("rollout: {{strategy: {strategy}, auto_promote: false}}"),
        );
        fetch(&mut world, "new");
        assert_eq!(run(&mut world, 1..101).matches('n').count(), before);
        assert!(crate::rollouts::view(&world).awaits_promotion);
        steer(&mut world, RolloutAction::Promote);
        assert_eq!(run(&mut world, 101..104), "nnn");
    }
}

fn smoke_test(world: &TestCluster) -> Option<RunnerName> {
    let mut runners = world.cluster.live_runners();
    runners
        .find(|runner| runner.is_smoke_test && runner.order == Order::Run)
        .map(|runner| runner.name.clone())
}

#[test]
fn no_job_gets_an_image_until_its_smoke_test_has_passed() {
    let mut world = TestCluster::new(pool(""), 1);
    run(&mut world, 0..1);
    apply(&mut world, "new", "env: {XCODE: '27'}, rollout: {smoke_test: xcodebuild}");
    fetch(&mut world, "new");
    steer(&mut world, RolloutAction::Promote);
    let (first, mac) = (smoke_test(&world).unwrap(), "mac-1".parse().unwrap());
    let given = world.cluster.smoke_test_for(&mac, &first).unwrap();
    assert_eq!((given.smoke_test.unwrap(), given.env.len()), ("xcodebuild".into(), 1));
    assert!(world.cluster.claim(&mac, &first, world.now).is_err());
    world.report(&first, |_| ());
    assert_eq!(run(&mut world, 1..4), "xxx");

    let failed = Outcome::new(Reason::SmokeTestFailed, "no simulator");
    world.report(&first, |vm| (vm.phase, vm.outcome) = (Phase::Failed, Some(failed)));
    assert!(world.has_problem("has halted: on mac-1, its smoke test failed: no simulator"));
    assert_eq!((smoke_test(&world), world.problems().len()), (None, 1));

    apply(&mut world, "new", "env: {XCODE: '27'}, rollout: {smoke_test: mended}");
    for _ in 0..3 {
        world.fail(&smoke_test(&world).unwrap(), None);
    }
    assert_eq!(
        rollout(&world).brake,
        Some(PauseState::Halted),
        "a VM that never boots has a budget"
    );
    steer(&mut world, RolloutAction::Resume);
    world.end(&smoke_test(&world).unwrap(), Reason::SmokeTestPassed);
    assert_eq!(run(&mut world, 4..6), "nx");
}

#[test]
fn a_smoke_test_finds_room_among_warm_vms() {
    let mut world = TestCluster::new(pool("warm: 2"), 1);
    apply(&mut world, "new", "warm: 2, rollout: {smoke_test: 'true'}");
    fetch(&mut world, "new");
    let evicted = world
        .cluster
        .live_runners()
        .find(|runner| runner.order == Order::Stop)
        .unwrap()
        .name
        .clone();
    world.end(&evicted, Reason::Unwanted);
    assert_eq!(world.runner(&smoke_test(&world).unwrap()).phase, Phase::Scheduled);
}
