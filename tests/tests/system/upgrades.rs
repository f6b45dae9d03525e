//! Replacing programs while jobs run, and messages as a newer release might send them.

use std::time::Duration;

use nix::sys::signal::Signal;
use prost::Message;
use serde_json::{Value, json};
use tartfleet_model::{access::*, base::*, fleet::*, host::*, node::*, runner::*};
use tartfleet_proto::{
    Mirrored,
    pb::{self, nodes_client::NodesClient},
    wire::{Wire, newer},
};
use tartfleet_sim::{
    Behaviour, JobSpec,
    aws::{Aws, GroupSpec, Settings},
    github::JobState,
};
use tartfleet_tests::{Deployment, eventually};

use crate::members::member;

/// A value that no enum has.
const NEW: i32 = 999;
/// Field 1000, with the value 1.
const NEW_FIELD: [u8; 3] = [0xc0, 0x3e, 1];

const NODE_GROUP: &str = "{name: m2, cpu: 12, memory: 32GiB, min_hosts: 1, max_hosts: 1, \
    price_per_hour: 1.5, ec2: {region: us-east-1, auto_scaling_group: macs}}";

#[tokio::test(flavor = "multi_thread")]
async fn each_program_is_replaced_in_turn_with_jobs_in_flight() {
    let (mut fleet, aws) =
        (Deployment::new().await, Aws::start(Settings::instant()).await.unwrap());
    aws.add_group("us-east-1", "macs", GroupSpec::default());
    let (github, keys) = (fleet.github_keys(), fleet.pool_keys());
    let pool = format!("{{name: macos, idle_timeout: 2s, {keys}}}");
    let yaml = format!("github: {{{github}}}\npools: [{pool}]\nnode_groups: [{NODE_GROUP}]");
    fleet.apply(&yaml).await.unwrap();
    fleet.join_scaler().await;
    let mut scaler = fleet.start_scaler(aws.url());
    eventually("an instance is launched", async || !aws.records().instances.is_empty()).await;
    fleet.add_instance(&aws.records().instances[0].id, Behaviour::default()).await;
    let on_the_instance = fleet.start_endless_job().await;
    fleet.add_node(Behaviour::default()).await;
    let running = [on_the_instance, fleet.start_endless_job().await];
    for step in 0..5 {
        let job = fleet.github.queue(JobSpec::new(["macos"]));
        // GitHub does not repeat a webhook that finds no controller.
        fleet
            .github_sees(|records| {
                records.webhooks.iter().all(|webhook| !webhook.answers.is_empty())
            })
            .await;
        match step {
            0 => {
                fleet.controller.stop(Signal::SIGTERM).await.unwrap();
                fleet.restart_controller();
                fleet.until_controller_leads().await;
            }
            1 => {
                fleet.scheduler.stop(Signal::SIGTERM).await.unwrap();
                fleet.restart_scheduler();
            }
            2 => {
                scaler.stop(Signal::SIGTERM).await.unwrap();
                scaler = fleet.start_scaler(aws.url());
            }
            _ => {
                fleet.nodes[step - 3].tarter.stop(Signal::SIGTERM).await.unwrap();
                fleet.nodes[step - 3].restart();
            }
        }
        let replaced = tartfleet_service::now();
        let has_planned = async || fleet.admin.plan().await.is_ok_and(|plan| plan.at > replaced);
        eventually("the scaler plans again", has_planned).await;
        fleet.github_sees(|records| records.is(job, JobState::Completed)).await;
    }
    running.into_iter().for_each(|job| fleet.github.release(job).unwrap());
    fleet.assert_all_ran().await;
    let records = aws.records();
    assert_eq!((records.hosts.len(), records.instances.len()), (1, 1));
    assert!(records.instances[0].is_up());
}

fn runner(serial: u8) -> Runner {
    let name = format!("tf-00000000-00000000000{serial}").parse().unwrap();
    let spec = RunnerSpec::new("xcode".parse().unwrap(), 4, Memory::from_gib(8), Duration::ZERO);
    Runner::pending(name, "macos".parse().unwrap(), spec, Time::default())
}

#[tokio::test]
async fn a_newer_node_is_heard_and_its_vm_holds_its_slot() {
    let fleet = Deployment::new().await;
    let node = member(&fleet, Role::Node, "newer").await;
    let Runner { name, pool, spec, .. } = runner(1);
    let capacity = Resources { slots: 2, cpu: 12, memory: Memory::from_gib(28) };
    let status = pb::NodeStatus {
        vms: vec![pb::VmReport {
            name: name.to_wire(),
            pool: pool.to_wire(),
            spec: Some(spec.to_wire()),
            phase: NEW,
            outcome: Some(pb::Outcome { reason: NEW, detail: String::new(), blame: Some(NEW) }),
            ..Default::default()
        }],
        checks: vec![pb::Check { state: NEW, ..Default::default() }],
        images: vec![pb::ImageReport { image: "xcode".into(), state: NEW, ..Default::default() }],
        tenure: NEW,
        ..NodeStatus { capacity, ..NodeStatus::default() }.to_wire()
    };
    let attend = async |channel| {
        let statuses = futures::stream::iter([status.clone()]);
        NodesClient::new(channel)
            .attend(futures::StreamExt::chain(statuses, futures::stream::pending()))
            .await
    };
    let mut assignments = node.call(attend).await.unwrap();
    assignments.message().await.unwrap().unwrap();
    let seen = fleet.admin.nodes().await.unwrap().remove(0).node;
    assert_eq!((seen.health, seen.used.slots), (Health::Ready, 1));
    assert!(!seen.checks_pass && seen.images.is_empty(), "{seen:?}");
}

#[test]
fn a_vm_that_cannot_be_read_holds_its_room_and_spoils_nothing_else_in_a_status() {
    let Runner { name, pool, spec, .. } = runner(1);
    let vm = VmReport::creating(name, pool, spec).with_job();
    let mut wire: pb::NodeStatus = NodeStatus::default().to_wire();
    let spec = Some(pb::RunnerSpec { image: "a new kind".into(), ..vm.spec.to_wire() });
    wire.vms = vec![
        pb::VmReport { pool: "a new kind".into(), spec, ..vm.to_wire() },
        pb::VmReport { name: "a new kind".into(), ..vm.to_wire() },
    ];
    wire.labels = [("chip".into(), "m9".into()), ("a new kind".into(), "yes".into())].into();
    wire.shared_folders = vec!["a new kind".into()];

    let status = newer::status(wire).unwrap();
    let [read] = &status.vms[..] else { panic!("{status:?}") };
    assert_eq!((&read.name, read.job_started), (&vm.name, true));
    assert_eq!(read.spec.resources(), vm.spec.resources());
    assert_eq!((status.foreign_vms, status.labels.len()), (1, 1));
}

#[test]
fn an_order_or_a_field_that_is_new_spoils_nothing_else_in_an_assignment() {
    let assigned = |Runner { name, pool, spec, .. }| AssignedRunner {
        name,
        pool,
        spec,
        order: Order::Run,
        stop_reason: None,
        wanted: Time::default(),
    };
    let known = Assignment { runners: vec![assigned(runner(1))], ..Assignment::default() };
    let mut wire: pb::Assignment = known.to_wire();
    wire.runners.push(pb::AssignedRunner { order: NEW, ..assigned(runner(2)).to_wire() });
    wire.images.push(pb::WantedImage {
        image: "not a name yet".into(),
        fetch: true,
        is_spare: false,
    });
    let bytes = [wire.encode_to_vec(), NEW_FIELD.into()].concat();
    assert_eq!(newer::assignment(pb::Assignment::decode(&*bytes).unwrap()).unwrap(), known);
}

#[test]
fn a_mirror_drops_what_it_can_no_longer_read_and_keeps_the_rest() {
    let mut mirror = Mirrored::default();
    let event = |runners| pb::WatchEvent { runners, ..Default::default() };
    event(vec![runner(1).to_wire()]).show_to(&mut mirror);
    let newer = pb::Runner { phase: NEW, ..runner(1).to_wire() };
    event(vec![newer, runner(2).to_wire()]).show_to(&mut mirror);
    assert_eq!(Vec::from_iter(mirror.runners.into_values()), [runner(2)]);
}

#[test]
fn a_scaler_ignores_a_new_key_in_a_node_group_but_not_a_value_that_it_cannot_read() {
    let read = |json: &Value| NodeGroup::from_wire(json.to_string());
    let mut json = json!({
        "name": "m2", "cpu": 12, "memory": "32GiB", "max_hosts": 3, "price_per_hour": 1.5,
        "ec2": {"region": "us-east-1", "auto_scaling_group": "macs"},
    });
    let known = read(&json).unwrap();
    (json["new"], json["ec2"]["new"]) = (json!([1]), json!({"a": 1}));
    assert_eq!(read(&json).unwrap(), known);
    json["min_hosts"] = json!("half");
    assert!(read(&json).is_err());
}

/// A host that was left out would be bought again, or adopted with its drain forgotten.
#[test]
fn a_scaler_ignores_a_new_field_of_a_host_but_refuses_an_estate_with_a_new_state() {
    let fleet = Fleet::parse(&format!(
        "github: {{url: 'https://github.com/acme', token_file: t}}
pools: [{{name: macos, image: xcode}}]
node_groups: [{NODE_GROUP}]"
    ));
    let Fleet { scaling, node_groups, .. } = fleet.unwrap();
    let host = Host::ordered(HostName::new(1), &node_groups[0], Time::default());
    let wire: pb::Host = host.to_wire();
    let bytes = [wire.encode_to_vec(), NEW_FIELD.into()].concat();
    let newer = pb::Host::decode(&*bytes).unwrap();

    let known = HostInventory {
        scaling,
        groups: vec![],
        hosts: vec![host],
        settled: true,
        spent: Money(0.0),
    };
    let read = |host| HostInventory::from_wire(pb::Estate { hosts: vec![host], ..known.to_wire() });
    assert_eq!(read(newer.clone()).unwrap(), known);
    assert!(read(pb::Host { state: NEW, ..newer.clone() }).is_err());
    assert!(read(pb::Host { departure: Some(NEW), ..newer }).is_err());
}
