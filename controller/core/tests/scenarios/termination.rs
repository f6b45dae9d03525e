//! A draining host may be terminated only once it is certain to have no job.

use std::time::Duration;

use tartfleet_core::Deregistration;
use tartfleet_harness::{
    Mac, TestCluster,
    script::{job, pool},
};
use tartfleet_model::{base::*, fleet::*, host::*, job::*, node::*, runner::*};

const NODE: &str = "i-1";

/// A cluster that has just adopted a host, whose instance has not joined.
fn with_adopted_host() -> TestCluster {
    let group = "{name: macs, cpu: 12, memory: 32GiB, max_hosts: 1, price_per_hour: 1,
        ec2: {region: us-east-1, auto_scaling_group: macs}}";
    let node_groups =
        Fleet::parse(&format!("pools: []\nnode_groups: [{group}]")).unwrap().node_groups;
    let group = node_groups[0].id();
    let mut world = TestCluster::new(Fleet { node_groups, ..pool("") }, 0);
    let allocation = Allocation { id: "h-1".parse().unwrap(), at: world.now, ours: true };
    let (id, ami) = (NODE.parse().unwrap(), "ami-1".parse().unwrap());
    let instance = Some(Instance { id, ami, outdated: false, principal: Some(NODE.into()) });
    let sighting = Observation { instance, ..Observation::bare(allocation) };
    intend(&mut world, Intent::Note { group, host: HostName::new(1), sighting });
    world
}

fn with_working_host() -> TestCluster {
    let mut world = with_adopted_host();
    let node = world.cluster.join_instance(NODE, "key").unwrap();
    world.macs.insert(node, mac(CapacityType::Rented));
    world.reconnect(NODE);
    world
}

fn mac(tenure: CapacityType) -> Mac {
    Mac::new(Resources::of_mac(12, Memory::from_gib(32)), "xcode".parse().unwrap(), tenure)
}

fn intend(world: &mut TestCluster, intent: Intent) {
    assert_eq!(world.cluster.submit_intents(&[intent], world.now), 0);
    world.settle();
}

fn drain(world: &mut TestCluster) {
    intend(
        world,
        Intent::Drain { host: HostName::new(1), departure: DisruptionReason::Maintenance },
    );
}

fn acknowledge_drain(world: &mut TestCluster) {
    let mac = world.mac(NODE);
    mac.status.leaving = mac.assignment.as_ref().unwrap().leaving;
    world.heartbeat();
}

fn may_terminate(world: &mut TestCluster) -> bool {
    world.cluster.submit_intents(&[], world.now);
    world.cluster.host_inventory().hosts[0].state == HostState::Drained
}

#[test]
fn a_node_that_reports_must_have_heard_of_its_drain_and_have_no_vm() {
    let mut world = with_working_host();
    let runner = world.run_job(1);
    drain(&mut world);
    acknowledge_drain(&mut world);
    assert!(!may_terminate(&mut world), "it has a job");
    world.end(&runner, Reason::JobEnded);
    assert!(may_terminate(&mut world));

    let Runner { pool, spec, .. } = world.runner(&runner).clone();
    let unknown = VmReport::creating(RunnerName::new(world.cluster.id(), 7), pool, spec);
    let empty = world.mac(NODE).status.clone();
    for (why, status) in [
        ("it has not heard", NodeStatus { leaving: None, ..empty.clone() }),
        (
            "it heard of an earlier drain",
            NodeStatus { leaving: Some(Time::default()), ..empty.clone() },
        ),
        ("it has a VM that is no runner's", NodeStatus { vms: vec![unknown], ..empty }),
    ] {
        world.mac(NODE).status = status;
        world.heartbeat();
        assert!(!may_terminate(&mut world), "{why}");
    }
}

#[test]
fn a_silent_node_must_be_lost_and_have_no_runner_that_could_get_a_job() {
    let mut world = with_working_host();
    world.queue([1]);
    world.start();
    world.mac(NODE).stream = None;
    drain(&mut world);
    world.wait(300);
    assert_eq!((world.live(), may_terminate(&mut world)), (1, false), "its runner is registered");
    world.withdraw(Deregistration::Gone);
    assert!(may_terminate(&mut world));
}

#[test]
fn a_lost_node_is_kept_while_github_shows_a_job_on_a_runner_that_is_not_known() {
    let mut world = with_working_host();
    world.mac(NODE).stream = None;
    drain(&mut world);
    world.wait(60);
    assert!(!may_terminate(&mut world), "it is not lost yet");
    world.wait(240);
    assert!(may_terminate(&mut world));
    let unknown = RunnerName::new(world.cluster.id(), 7);
    world.event(1, JobState::Running, Some(&unknown));
    assert!(!may_terminate(&mut world));
}

#[test]
fn an_adopted_instance_that_never_reports_is_kept_for_as_long_as_a_job_can_last() {
    let mut world = with_adopted_host();
    drain(&mut world);
    world.fail_over(LONGEST_JOB.as_secs() - 60);
    assert!(!may_terminate(&mut world));
    world.now = world.now + Duration::from_secs(60);
    assert!(may_terminate(&mut world));

    let unknown = RunnerName::new(world.cluster.id(), 7);
    let (queued_at, started_at) = (world.now, Some(world.now));
    world.hear(Job {
        queued_at,
        started_at,
        ..job(1, JobState::Running, &["macos"], Some(&unknown))
    });
    assert!(!may_terminate(&mut world), "that job may be on it");
}

#[test]
fn an_instance_that_has_not_joined_may_have_done_so_by_token_under_another_name() {
    for (tenure, is_safe) in [(CapacityType::Owned, true), (CapacityType::Rented, false)] {
        let mut world = with_adopted_host();
        drain(&mut world);
        world.fail_over(LONGEST_JOB.as_secs());
        world.add_mac("other", mac(tenure));
        world.heartbeat();
        assert_eq!(may_terminate(&mut world), is_safe, "{tenure:?}");
    }
}

#[test]
fn a_node_that_has_joined_and_never_run_is_not_waited_for() {
    let mut world = with_adopted_host();
    world.cluster.join_instance(NODE, "key").unwrap();
    drain(&mut world);
    world.fail_over(LONGEST_JOB.as_secs());
    assert!(may_terminate(&mut world));
}
