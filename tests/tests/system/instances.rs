//! EC2 instances, which join by a signed call to STS.

use std::{
    fs,
    time::{Duration, SystemTime},
};

use aws_sigv4::{
    http_request::{self, SignableBody, SignableRequest, SigningSettings},
    sign::v4,
};
use nix::sys::signal::Signal;
use tartfleet_model::access::Role;
use tartfleet_model::base::{GroupId, HostName};
use tartfleet_model::host::{Allocation, Instance, Intent, Observation};
use tartfleet_proto::{
    Authority, Credentials, Fingerprint, IdentityCall, InstanceJoin, Mirror, pb::AwsSignature,
};
use tartfleet_service::Daemon;
use tartfleet_sim::{
    Behaviour, JobSpec,
    sts::{Fault, Keys, Sts},
};
use tartfleet_tests::{ACCOUNT, Deployment, NODE_ROLE, eventually, in_time, program, run};

use crate::members::{client, member};

const INSTANCE: &str = "i-0123456789abcdef0";

/// A cluster with one node group, in us-east-1, and no host.
async fn with_group() -> Deployment {
    let fleet = Deployment::new().await;
    let (github, pool) = (fleet.github_keys(), fleet.pool_keys());
    let group = "name: m2pro, cpu: 12, memory: 32GiB, max_hosts: 5, price_per_hour: 1.56, \
                 ec2: {region: us-east-1, auto_scaling_group: macs}";
    let yaml = format!(
        "github: {{{github}}}\npools: [{{name: macos, {pool}}}]\nnode_groups: [{{{group}}}]"
    );
    fleet.apply(&yaml).await.unwrap();
    fleet
}

/// Plays the scaler, which has seen `INSTANCE` on a host.
async fn record_host(fleet: &Deployment) {
    let scaler = member(fleet, Role::Scaler, "scaler").await;
    let mut mirror: Mirror = Mirror::list(&scaler).await.unwrap();
    while mirror.term().is_none() {
        in_time(mirror.changed()).await.unwrap();
    }

    let (id, at) = ("h-0123456789abcdef0".parse().unwrap(), tartfleet_service::now());
    let instance = Instance {
        id: INSTANCE.parse().unwrap(),
        ami: "ami-1".parse().unwrap(),
        outdated: false,
        principal: Some(format!("arn:aws:sts::{ACCOUNT}:assumed-role/{NODE_ROLE}/{INSTANCE}")),
    };
    let sighting = Observation {
        instance: Some(instance),
        ..Observation::bare(Allocation { id, at, ours: true })
    };
    let group: GroupId = "us-east-1/macs".parse().unwrap();
    let note = [Intent::Note { group, host: HostName::new(1 << 16), sighting }];
    assert_eq!(scaler.intend(mirror.term().unwrap(), &note, None).await.unwrap().refused, 0);
}

async fn with_host() -> (Deployment, Keys) {
    let fleet = with_group().await;
    record_host(&fleet).await;
    let keys = fleet.sts.credentials_for(ACCOUNT, NODE_ROLE, INSTANCE);
    (fleet, keys)
}

async fn join_once(fleet: &Deployment, folder: &str, keys: &Keys) -> Result<String, String> {
    run(fleet.instance_join(folder, keys).await.arg("--keep-trying=1ms")).await
}

/// The two steps of a join, to be taken by hand.
async fn begin(fleet: &Deployment, folder: &str) -> (InstanceJoin, IdentityCall) {
    let pin = fleet.tartfleet(&["token", "ca"]).await.unwrap().parse().unwrap();
    let controllers = std::slice::from_ref(&fleet.address);
    let join = InstanceJoin::new(controllers, &pin, &fleet.path(folder)).unwrap();
    let call = join.begin("us-east-1".parse().unwrap()).await.unwrap();
    (join, call)
}

fn sign(call: &IdentityCall, keys: &Keys) -> AwsSignature {
    sign_with(call, keys, SystemTime::now(), "")
}

fn sign_with(call: &IdentityCall, keys: &Keys, at: SystemTime, left_out: &str) -> AwsSignature {
    let Keys { key_id, secret, session_token } = keys.clone();
    let token = Some(session_token.clone());
    let identity = aws_credential_types::Credentials::new(key_id, secret, token, None, "").into();
    let params = v4::SigningParams::builder().identity(&identity).region("us-east-1").name("sts");
    let params = params.time(at).settings(SigningSettings::default()).build().unwrap().into();
    let headers = call.headers();
    let headers = headers
        .iter()
        .map(|header| (header.0, header.1.as_str()))
        .filter(|header| header.0 != left_out);
    let body = SignableBody::Bytes(IdentityCall::BODY.as_bytes());
    let request = SignableRequest::new("POST", &call.url, headers, body).unwrap();
    let (added, _) = http_request::sign(request, &params).unwrap().into_parts();
    let header = |name| added.headers().find(|header| header.0 == name).unwrap().1.to_owned();
    let (authorization, date) = (header("authorization"), header("x-amz-date"));
    AwsSignature { authorization, date, security_token: session_token }
}

#[track_caller]
fn assert_refused<T: std::fmt::Debug>(result: Result<T, impl std::fmt::Display>, words: &str) {
    let refusal = format!("{:#}", result.map_err(|error| format!("{error:#}")).unwrap_err());
    assert!(refusal.contains(words), "{refusal:?} does not say {words:?}");
}

#[tokio::test]
async fn an_instance_joins_with_no_secret_and_runs_a_job() {
    let (mut fleet, _) = with_host().await;
    fleet.add_instance(INSTANCE, Behaviour::default()).await;
    fleet.github.queue(JobSpec::new(["macos"]));
    fleet.assert_all_ran().await;
    assert_eq!(fleet.get("nodes").await[0]["name"], INSTANCE);
}

#[tokio::test]
async fn a_join_outlasts_the_controller_sts_and_the_scaler_being_late() {
    let mut fleet = with_group().await;
    let keys = fleet.sts.credentials_for(ACCOUNT, NODE_ROLE, INSTANCE);
    fleet.controller.stop(Signal::SIGTERM).await.unwrap();
    fleet.sts.set_fault(Some(Fault::Unavailable));
    let mut command = fleet.instance_join("node", &keys).await;
    let join = Daemon::spawn(&mut command, fleet.path("join.log")).unwrap();
    let says = async |words: &str| eventually(words, async || join.logs().contains(words)).await;

    says("no controller is serving").await;
    fleet.restart_controller();
    says("cannot ask STS: it answered 503").await;
    fleet.sts.set_fault(None);
    says("no host of this cluster").await;
    record_host(&fleet).await;
    says(&format!("Joined as {INSTANCE}")).await;
    assert!(!(fleet.logs() + &join.logs()).contains(&keys.session_token));
}

#[tokio::test]
async fn only_the_recorded_instance_may_join() {
    let (fleet, keys) = with_host().await;
    for (account, role, instance) in [
        ("210987654321", NODE_ROLE, INSTANCE),
        (ACCOUNT, "developer", INSTANCE),
        (ACCOUNT, NODE_ROLE, "i-0fedcba9876543210"),
    ] {
        let keys = fleet.sts.credentials_for(account, role, instance);
        let arn = format!("run arn:aws:sts::{account}:assumed-role/{role}/{instance}");
        assert_refused(join_once(&fleet, "node", &keys).await, &arn);
    }
    let guessed = Keys { secret: "guessed".into(), ..keys };
    assert_refused(join_once(&fleet, "node", &guessed).await, "SignatureDoesNotMatch");
    assert!(fleet.get("nodes").await.is_empty());
    assert!(!Credentials::exist(&fleet.path("node"), Role::Node));
}

#[tokio::test]
async fn a_signature_serves_one_cluster_one_challenge_and_one_key() {
    let (fleet, keys) = with_host().await;
    let (join, call) = begin(&fleet, "node").await;
    let (thief, thiefs_call) = begin(&fleet, "thief").await;
    let cluster = Fingerprint::of(b"another CA's key");
    let for_another_cluster = sign(&IdentityCall { cluster, ..call.clone() }, &keys);
    let old = sign_with(&call, &keys, SystemTime::now() - Duration::from_mins(16), "");
    for (join, call, signature) in [
        (&join, &call, for_another_cluster),
        (&join, &thiefs_call, sign(&call, &keys)),
        (&thief, &call, sign(&call, &keys)),
        (&join, &call, old),
    ] {
        assert_refused(join.finish(call, signature).await, "SignatureDoesNotMatch");
    }

    // STS itself would accept these.
    for (name, _) in call.headers() {
        let mut signature = sign_with(&call, &keys, SystemTime::now(), name);
        assert_refused(join.finish(&call, signature.clone()).await, &format!("header {name}"));
        let decoy = format!(", SignedHeaders={}", call.headers().map(|header| header.0).join(";"));
        signature.authorization = signature.authorization.replacen(",", &(decoy + ","), 1);
        assert_refused(join.finish(&call, signature).await, "malformed");
    }
    assert!(fleet.get("nodes").await.is_empty());
    join.finish(&call, sign(&call, &keys)).await.expect("nobody else can use up a challenge");
}

#[tokio::test]
async fn a_challenge_serves_once_and_ends_with_its_leader() {
    let (mut fleet, keys) = with_host().await;
    let (join, call) = begin(&fleet, "node").await;
    let finish = || join.finish(&call, sign(&call, &keys));
    let (first, second) = tokio::join!(finish(), finish());
    assert_ne!(first.is_ok(), second.is_ok());
    assert_refused(finish().await, "has been used");

    fleet.controller.stop(Signal::SIGKILL).await.unwrap();
    fleet.restart_controller();
    fleet.until_controller_leads().await;
    let (join, _) = begin(&fleet, "node").await;
    assert_refused(join.finish(&call, sign(&call, &keys)).await, "not from this leader");
    assert_eq!(fleet.get("nodes").await.len(), 1, "the join was stored");
}

#[tokio::test]
async fn an_instance_that_lost_its_credentials_joins_again_and_the_old_ones_are_void() {
    let (mut fleet, keys) = with_host().await;
    join_once(&fleet, INSTANCE, &keys).await.unwrap();
    fs::rename(fleet.path(INSTANCE), fleet.path("lost")).unwrap();
    fleet.add_instance(INSTANCE, Behaviour::default()).await;
    fleet.until_nodes_are_tested().await;

    let runner = "tf-00000000-000000000000".parse().unwrap();
    let code = async |folder| {
        let credentials = Credentials::load(&fleet.path(folder), Role::Node).unwrap();
        client(&fleet, &credentials).fetch_jit_config(&runner).await.err().unwrap().code()
    };
    assert_eq!(code("lost").await, Some(tonic::Code::PermissionDenied));
    assert_ne!(code(INSTANCE).await, Some(tonic::Code::PermissionDenied));
}

#[tokio::test]
async fn sts_is_asked_only_for_a_groups_region_and_is_not_followed_elsewhere() {
    let (fleet, keys) = with_host().await;
    let mut abroad = fleet.instance_join("node", &keys).await;
    abroad.arg("--keep-trying=1ms").env("AWS_REGION", "eu-west-1");
    assert_refused(run(&mut abroad).await, "no node group is in eu-west-1");
    let (join, call) = begin(&fleet, "node").await;
    let abroad = IdentityCall { region: "eu-west-1".parse().unwrap(), ..call };
    assert_refused(join.finish(&abroad, sign(&abroad, &keys)).await, "no node group is in");
    assert_eq!(fleet.sts.calls(), 0);

    let elsewhere = Sts::start().await.unwrap();
    for (fault, words) in
        [(Fault::RedirectTo(elsewhere.url().into()), "answered 307"), (Fault::Padded, "too long")]
    {
        fleet.sts.set_fault(Some(fault));
        assert_refused(join_once(&fleet, "node", &keys).await, words);
    }
    assert_eq!(elsewhere.calls(), 0);
}

#[tokio::test]
async fn a_wrong_pin_is_explained() {
    let fleet = with_group().await;
    let foreign = Authority::create(&fleet.path("other-ca")).unwrap();
    let token = foreign.new_token().unwrap().to_string();
    for (pin, words) in
        [(foreign.pin().to_string(), "pin is of another cluster"), (token.clone(), "not a CA pin")]
    {
        let mut join = program("tarter");
        join.args(["join", "--controller", &fleet.address, "--ec2", &pin, "--keep-trying=1ms"]);
        let refusal = run(join.env("TARTFLEET_DATA_DIR", fleet.path("node"))).await.unwrap_err();
        assert!(refusal.contains(words) && !refusal.contains(&token), "{refusal}");
    }
}
