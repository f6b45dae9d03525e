//! Our parsers and handlers on damaged input: it is refused, or else is fit to use.

mod cluster;
mod mangle;

use std::collections::BTreeMap;

use mangle::for_each_seed;
use serde_json::{Value, json};
use tartfleet_github::{Delivery, Rejected};
use tartfleet_model::{base::Time, fleet::Fleet};
use tartfleet_proto::{Authority, CaPin, JoinToken};
use tartfleet_service::Secrets;
use tartfleet_tests::{SECRET, sign};
use tempfile::TempDir;

const FLEET: &str = "
github: {url: 'https://github.com/acme', token_file: token, webhook_secret_file: secret}
pools:
  - name: macos
    image: registry.example.com/ci/xcode:26
    demand: webhook
    cpu: 4
    memory: 8GiB
    warm: 1
    max_runners: 20
    idle_timeout: 2m
    labels: [self-hosted]
    env: {A: b}
node_groups:
  - {name: m2, cpu: 12, memory: 32GiB, max_hosts: 5, price_per_hour: 1.56,
     ec2: {region: us-east-1, auto_scaling_group: macs}}
";

fn webhook(id: u64) -> Value {
    json!({
        "action": "queued",
        "repository": {"full_name": "acme/app"},
        "workflow_job": {
            "id": id, "run_id": 7, "name": "build", "status": "queued", "labels": ["macos"],
            "created_at": "2026-08-20T09:00:00Z", "runner_name": null, "conclusion": null,
        },
    })
}

fn secrets() -> (TempDir, Secrets) {
    let folder = TempDir::new().unwrap();
    std::fs::write(folder.path().join("secret"), SECRET).unwrap();
    let secrets = Secrets::new(folder.path());
    (folder, secrets)
}

#[test]
fn a_fleet_is_refused_with_a_reason_or_survives_being_written_out() {
    let as_json = serde_json::to_value(Fleet::parse(FLEET).unwrap()).unwrap();
    for_each_seed(|rng| {
        let mut value = as_json.clone();
        mangle::json(rng, &mut value);
        let yaml = if rng.bool() { mangle::text(rng, FLEET) } else { value.to_string() };
        let fleet = Fleet::parse(&yaml).inspect_err(|error| assert!(!error.to_string().is_empty()));
        let Ok(fleet) = fleet else { return false };
        assert_eq!(Fleet::parse(&fleet.to_yaml().unwrap()).unwrap(), fleet);
        let mut rig = cluster::Rig::new();
        rig.cluster.apply(fleet, rig.now);
        rig.exercise();
        true
    });
}

#[test]
fn a_damaged_delivery_is_forged_unless_it_is_signed_as_it_is() {
    let (fleet, (_folder, secrets)) = (Fleet::parse(FLEET).unwrap(), secrets());
    let good = webhook(1).to_string().into_bytes();
    for_each_seed(|rng| {
        let mut value = webhook(1);
        mangle::json(rng, &mut value);
        let body = if rng.bool() { mangle::bytes(rng, &good) } else { value.to_string().into() };
        let open = |signed: &[u8]| {
            let (body, signature) = (body.clone(), Some(sign(SECRET, signed)));
            Delivery { body, event: None, signature }.open(&fleet, &secrets, Time::default())
        };
        assert!(body == good || matches!(open(&good), Err(Rejected::Forged)));
        let Ok(Some(event)) = open(&body) else { return false };
        let mut rig = cluster::Rig::new();
        rig.cluster.job_event(event, rig.now);
        rig.exercise();
        true
    });
}

#[test]
fn a_damaged_sqs_envelope_gives_the_signed_body_or_nothing() {
    let (fleet, (_folder, secrets)) = (Fleet::parse(FLEET).unwrap(), secrets());
    let body = webhook(1).to_string();
    let attributes = json!({"signature": {"Value": sign(SECRET, body.as_bytes())}});
    let good =
        json!({"TopicArn": "arn:aws:sns:t", "Message": body, "MessageAttributes": attributes});
    for_each_seed(|rng| {
        let delivery = Delivery::from_sqs(mangle::text(rng, &good.to_string()), BTreeMap::new());
        let is_taken = delivery.open(&fleet, &secrets, Time::default()).is_ok();
        assert!(!is_taken || delivery.body == body.as_bytes());
        is_taken
    });
}

#[test]
fn a_damaged_token_or_pin_is_refused_without_being_echoed() {
    let folder = TempDir::new().unwrap();
    let authority = Authority::create(folder.path()).unwrap();
    let (token, pin) = (authority.new_token().unwrap().to_string(), authority.pin().to_string());
    for_each_seed(|rng| {
        let parsed = mangle::text(rng, &token).parse::<JoinToken>();
        parsed
            .inspect_err(|error| assert!(!error.to_string().contains(token.get(10..30).unwrap())))
            .is_ok()
    });
    for_each_seed(|rng| {
        let parsed = mangle::text(rng, &pin).parse::<CaPin>();
        parsed.inspect(|pin| assert!(pin.to_string().parse::<CaPin>().is_ok())).is_ok()
    });
}

#[test]
fn a_damaged_trace_is_refused_or_within_the_limits() {
    let good = "queued_at,duration_s,labels,repository\n\
        2026-03-02T00:02:34Z,223,macos,acme/app\n2026-03-02T00:03:00Z,7.5,\"macos,large\",acme/web\n";
    for_each_seed(|rng| {
        let Ok(jobs) = tartfleet_trace::read(&*mangle::bytes(rng, good.as_bytes())) else {
            return false;
        };
        assert!(jobs.iter().all(|job| job.length <= tartfleet_model::runner::LONGEST_JOB));
        true
    });
}
