//! The checks can fail: each is shown a quiet world that has been spoilt by hand.

use std::mem::take;

use tartfleet_harness::build::{complete, event_for, queued_job};
use tartfleet_model::base::HostName;
use tartfleet_model::github::Registrar;
use tartfleet_model::node::{AssignedRunner, Assignment, orders::Desired};
use tartfleet_model::runner::Order;

use super::*;
use crate::mac::{Stage, Vm};

/// Its pools are on webhooks, and it has had no job and no fault for five minutes.
fn quiet_world() -> World {
    let is_plain =
        |world: &World| !world.github.layout.has_scale_sets && world.aws.breakage.is_none();
    let mut world = (0..).map(|seed| World::new(seed, None).unwrap()).find(is_plain).unwrap();
    world.env.is_stormy = false;
    (0..300).for_each(|_| world.step().unwrap());
    world
}

fn unmet(world: &mut World) -> Vec<Check> {
    world.env.now = world.env.now + Duration::from_mins(1);
    let cases = take(&mut world.checks).cases(&Scene::of(world).unwrap(), &mut Tally::default());
    cases.0.into_iter().filter(|case| case.2 == Verdict::Unmet).map(|case| case.0).collect()
}

/// Puts a VM that the leader does not know on the first Mac.
fn add_vm(world: &mut World, stage: Option<Stage>) -> &mut Vm {
    let cluster = &world.leaders[0].cluster;
    let (name, pool) = (RunnerName::new(cluster.id(), 1), &cluster.fleet().pools[0]);
    let runner = AssignedRunner {
        name: name.clone(),
        pool: pool.name.clone(),
        spec: pool.spec(),
        order: Order::Run,
        stop_reason: None,
        wanted: world.env.now,
    };
    let (mac, assignment) =
        (&mut world.macs[0], Assignment { runners: vec![runner], ..Assignment::default() });
    mac.node.vms.clear();
    mac.node.apply(&assignment, world.env.now, |_| Default::default());
    if let Some(stage) = stage {
        mac.configure(&name, true, &mut world.env);
        mac.node.vms.get_mut(&name).unwrap().extra.guest.as_mut().unwrap().stage = stage;
    }
    mac.node.vms.get_mut(&name).unwrap()
}

/// GitHub has long had a job that the leader has not heard of.
fn add_unheard_job(world: &mut World) {
    world.github.push(&"small".parse().unwrap(), &mut world.env);
    world.github.jobs[0].first_seen_queued = Time::default();
}

fn make_up_a_job(world: &mut World) {
    let (job, now) =
        (queued_job(99, ["small".parse().unwrap()].into(), world.env.now), world.env.now);
    world.leaders[0].cluster.job_event(event_for(job), now);
}

fn end_a_job_too_soon(world: &mut World) {
    add_unheard_job(world);
    let (mut job, now) = (world.github.jobs[0].job.clone(), world.env.now);
    complete(&mut job, "success", now);
    world.leaders[0].cluster.job_event(event_for(job), now);
}

#[test]
fn each_kind_of_check_finds_its_fault() {
    assert_eq!(unmet(&mut quiet_world()), []);
    type Spoil = fn(&mut World);
    let spoilt: [(Check, Spoil); 10] = [
        (Check::Unconfigured, |world| _ = add_vm(world, None)),
        (Check::MuteRunner, |world| _ = add_vm(world, Some(Stage::Launching(Time::MAX)))),
        (Check::IdleRunner, |world| _ = add_vm(world, Some(Stage::Listening))),
        (Check::WaitingJob, add_unheard_job),
        (Check::FreshJob, add_unheard_job),
        (Check::QueueFloor, add_unheard_job),
        (Check::QueueCeiling, make_up_a_job),
        (Check::JobRecord, end_a_job_too_soon),
        (Check::SilentMac, |world| world.macs[0].link = None),
        (Check::Purchase, |world| world.aws.allocate(HostName::new(1), world.env.now).unwrap()),
    ];
    for (check, spoil) in spoilt {
        let mut world = quiet_world();
        spoil(&mut world);
        assert!(unmet(&mut world).contains(&check), "{check}");
    }
}

#[test]
fn a_case_fails_the_run_once_it_is_past_its_limit() {
    let mut world = quiet_world();
    add_vm(&mut world, Some(Stage::Launching(Time::MAX)));
    let mut checks = take(&mut world.checks);
    for _ in 0..Check::MuteRunner.limit().as_secs() {
        checks.evaluate(&world, &mut Tally::default()).unwrap();
    }
    assert!(checks.evaluate(&world, &mut Tally::default()).unwrap_err().starts_with("mute-runner"));
}

#[test]
fn a_stopped_job_and_a_leak_are_found() {
    let mut world = quiet_world();
    let vm = add_vm(&mut world, Some(Stage::Working { until: Time::MAX, fails: false }));
    vm.wish = Desired::Ordered(Order::Stop);
    let name = vm.report.name.clone();
    assert!(world.step().unwrap_err().contains("was stopped under its job"));

    let mut world = quiet_world();
    world.github.register(name, Registrar::Rest { labels: [].into(), group: None });
    assert!(world.leftovers().unwrap().starts_with("the registration of"));
}
