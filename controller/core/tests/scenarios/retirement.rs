//! Getting rid of runners without costing a job or leaking a registration.

use tartfleet_core::{Deregistration, Effect};
use tartfleet_harness::{
    TestCluster,
    script::{fleet, pool},
};
use tartfleet_model::base::RunnerName;
use tartfleet_model::node::Admission;
use tartfleet_model::runner::{Order, Phase, Reason};

fn drain(world: &mut TestCluster) {
    world
        .cluster
        .set_admission(&"mac-1".parse().unwrap(), Admission::Draining, false, world.now)
        .unwrap();
    world.settle();
}

/// An idle runner on a draining node, whose withdrawal has been asked for.
fn retiring() -> (TestCluster, RunnerName) {
    let mut world = TestCluster::new(pool(""), 1);
    world.queue([1]);
    let runner = world.start();
    drain(&mut world);
    (world, runner)
}

fn order(world: &mut TestCluster) -> Order {
    world.mac("mac-1").assignment.as_ref().unwrap().runners[0].order
}

#[test]
fn only_an_unclaimed_vm_is_stopped_at_once() {
    let mut world = TestCluster::new(pool(""), 1);
    world.queue([1, 2]);
    let (claimed, booting) = (world.claim(), world.in_phase(Phase::Scheduled).remove(0));
    drain(&mut world);
    assert_eq!(
        (world.runner(&claimed).order, world.runner(&booting).order),
        (Order::Run, Order::Stop)
    );
    assert!(world.cluster.claim(&"mac-1".parse().unwrap(), &booting, world.now).is_err());
}

#[test]
fn a_job_that_lands_during_a_retirement_finishes() {
    for answer in [Deregistration::Busy, Deregistration::Failed] {
        let (mut world, runner) = retiring();
        world.withdraw(answer);
        assert_eq!(order(&mut world), Order::Run);
        world.report(&runner, |vm| vm.job_started = true);
        world.wait(600);
        assert_eq!((order(&mut world), world.effects.len()), (Order::Run, 0));
    }
}

#[test]
fn a_guest_with_a_job_is_not_stopped_though_github_let_it_be_deleted() {
    let (mut world, runner) = retiring();
    world.withdraw(Deregistration::Gone);
    world.report(&runner, |vm| (vm.job_started, vm.guest_heard) = (true, false));
    world.wait(7200);
    assert_eq!(order(&mut world), Order::Retire);
}

#[test]
fn a_removed_pool_finishes_its_job_and_withdraws_the_rest() {
    let mut world = TestCluster::new(pool(""), 1);
    let busy = world.run_job(1);
    world.queue([2, 3]);
    let idle = world.start();
    world.cluster.apply(fleet(""), world.now);
    world.settle();
    assert_eq!(world.withdraw(Deregistration::Gone), [idle]);
    assert_eq!((world.runner(&busy).order, world.live()), (Order::Run, 2));
}

#[test]
fn a_registration_asked_for_just_before_a_crash_is_looked_for_until_it_cannot_appear() {
    let mut world = TestCluster::new(pool(""), 1);
    world.queue([1]);
    let runner = world.claim();
    world.fail_over(1);
    world.end(&runner, Reason::StartFailed);
    world.reconnect("mac-1");
    assert_eq!(world.withdraw(Deregistration::NotListed), [runner]);
    assert_eq!(world.stored("registrations"), 1);
    world.wait(65);
    world.withdraw(Deregistration::NotListed);
    assert_eq!(world.stored("registrations"), 0);
}

#[test]
fn nothing_is_swept_until_a_new_leader_has_heard_its_nodes() {
    let mut world = TestCluster::new(pool(""), 1);
    let runner = world.run_job(1);
    world.store.rows.retain(|key, _| !key.starts_with("runners"));
    world.fail_over(1);
    world.wait(30);
    world.reconnect("mac-1");
    assert_eq!((world.runner(&runner).phase, world.effects.len()), (Phase::Running, 0));
}

#[test]
fn a_runner_that_never_listens_is_withdrawn_before_it_is_stopped() {
    let mut world = TestCluster::new(pool(""), 1);
    world.queue([1]);
    let runner = world.claim();
    world.report(&runner, |vm| {
        (vm.phase, vm.handed_over, vm.guest_heard) = (Phase::Running, true, true)
    });
    world.wait(55);
    assert!(world.effects.is_empty(), "a slow start is not idleness");
    world.wait(5);
    assert_eq!(order(&mut world), Order::Run);
    world.withdraw(Deregistration::Gone);
    world.end(&runner, Reason::Unwanted);
    assert!(world.runner(&runner).outcome.as_ref().unwrap().detail.contains("never listened"));
}

#[test]
fn a_runner_that_github_does_not_know_is_replaced_whatever_the_idle_timeout() {
    let mut world = TestCluster::new(pool("idle_timeout: 8h"), 1);
    world.queue([1]);
    let runner = world.start();
    world.wait(120);
    assert_eq!(world.in_phase(Phase::Scheduled).len(), 1);
    world.withdraw(Deregistration::Gone);
    world.end(&runner, Reason::Unwanted);
    assert_eq!(world.runner(&runner).outcome, Some(Reason::PassedOver.into()));
}

#[test]
fn an_idle_runner_with_outdated_labels_makes_way() {
    let mut world = TestCluster::new(pool(""), 1);
    world.queue([1]);
    let runner = world.start();
    world.cluster.apply(pool("labels: [new]"), world.now);
    world.settle();
    assert_eq!(
        (world.in_phase(Phase::Scheduled).len(), world.withdraw(Deregistration::Gone)),
        (1, vec![runner])
    );
}

#[test]
fn a_registration_is_deleted_if_its_jobs_end_is_never_confirmed() {
    let mut world = TestCluster::new(pool(""), 1);
    let runner = world.run_job(1);
    world.end(&runner, Reason::JobEnded);
    world.wait(30);
    assert_eq!(world.withdraw(Deregistration::Gone), [runner]);
}

#[test]
fn a_cordon_does_not_call_off_a_drain() {
    let (mut world, _) = retiring();
    world
        .cluster
        .set_admission(&"mac-1".parse().unwrap(), Admission::Cordoned, false, world.now)
        .unwrap();
    assert_eq!(world.cluster.nodes().next().unwrap().admission, Admission::Draining);
}

#[test]
fn a_registration_that_cannot_be_deleted_is_given_up_only_a_day_after_its_runner_ended() {
    for (has_ended, hours, kept) in [(true, 24, 1), (true, 26, 0), (false, 26, 1)] {
        let (mut world, runner) = retiring();
        if has_ended {
            world.end(&runner, Reason::VmLost);
        }
        world.now = world.now + std::time::Duration::from_hours(hours);
        assert_eq!(world.withdraw(Deregistration::Failed).len(), 1);
        assert_eq!(world.stored("registrations/"), kept, "{has_ended}, {hours} h");
    }
}

#[test]
fn a_registration_is_deleted_with_the_credentials_that_the_fleet_has_now() {
    let mut world = TestCluster::new(pool(""), 1);
    world.queue([1]);
    world.start();
    let mut moved = pool("");
    moved.github.as_mut().unwrap().token_file = "new".parse().ok();
    world.cluster.apply(moved.clone(), world.now);
    drain(&mut world);
    let [Effect::Deregister(registration)] = &world.effects[..] else { panic!("no deletion") };
    assert_eq!(registration.at_github().map(|place| &*place.github), moved.github.as_ref());
}

#[test]
fn a_runner_that_took_a_job_has_not_failed_to_start_whatever_its_guest_says() {
    let mut world = TestCluster::new(pool(""), 1);
    let runner = world.run_job(1);
    world.end(&runner, Reason::StartFailed);
    assert_eq!(world.runner(&runner).outcome, Some(Reason::JobEnded.into()));
}
