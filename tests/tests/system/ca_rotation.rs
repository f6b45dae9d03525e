//! Replacing the CA while a job runs on a rented host.

use std::fs;

use nix::sys::signal::Signal;
use tartfleet_model::access::Role;
use tartfleet_proto::Credentials;
use tartfleet_sim::{
    Behaviour,
    aws::{self, Aws, GroupSpec},
    github::Settings,
};
use tartfleet_tests::{ACCOUNT, Deployment, NODE_ROLE, Source, eventually, program, run};

use crate::members::{client, member};

const NODE_GROUP: &str = "{name: m2, cpu: 12, memory: 32GiB, min_hosts: 1, max_hosts: 1, \
    price_per_hour: 1.5, ec2: {region: us-east-1, auto_scaling_group: macs}}";

async fn until_behind(fleet: &Deployment, names: &[&str]) {
    eventually(&format!("only {names:?} are behind"), async || {
        let Ok(json) = fleet.tartfleet(&["ca", "status", "-o", "json"]).await else { return false };
        let status: serde_json::Value = serde_json::from_str(&json).unwrap();
        let mut behind = Vec::from_iter(
            status["behind"]
                .as_array()
                .unwrap()
                .iter()
                .map(|entry| entry["name"].as_str().unwrap()),
        );
        behind.sort_unstable();
        status["rotating"] == true && behind == names
    })
    .await;
}

#[tokio::test(flavor = "multi_thread")]
async fn the_ca_is_rotated_with_no_job_stopped_no_mac_joined_again_and_no_host_disowned() {
    // Members look for a new CA twenty times in a certificate's life, and at least every minute.
    let flags = ["--certificate-lifetime=90s"];
    let mut fleet = Deployment::start(Source::GITHUB_COM, Settings::default(), &flags).await;
    let aws = Aws::start(aws::Settings::instant()).await.unwrap();
    aws.add_group("us-east-1", "macs", GroupSpec::default());
    let (github, keys) = (fleet.github_keys(), fleet.pool_keys());
    let yaml = format!(
        "github: {{{github}}}\npools: [{{name: macos, {keys}}}]\nnode_groups: [{NODE_GROUP}]"
    );
    fleet.apply(&yaml).await.unwrap();
    fleet.join_scaler().await;
    let mut scaler = fleet.start_scaler(aws.url());
    eventually("an instance is launched", async || !aws.records().instances.is_empty()).await;
    let instance = aws.records().instances[0].id.clone();
    fleet.add_instance(&instance, Behaviour::default()).await;
    let job = fleet.start_endless_job().await;
    let root = fleet.path("");
    let saved = |folder: &str, role| Credentials::load(&root.join(folder), role).unwrap();
    for (role, name) in [(Role::Viewer, "ada"), (Role::Viewer, "away"), (Role::Node, "off")] {
        member(&fleet, role, name).await;
    }
    let (before, expires) =
        (saved("away", Role::Admin), saved("ada", Role::Admin).identity().unwrap().expires);
    let (backup, old_key) =
        (fleet.admin.backup().await.unwrap(), fs::read(fleet.path("data/ca/ca-key.pem")).unwrap());

    fleet.tartfleet(&["ca", "rotate"]).await.unwrap();
    until_behind(&fleet, &["ada", "away", "off"]).await;
    run(program("tartfleet").args(["ca", "renew", "--data-dir"]).arg(fleet.path("ada")))
        .await
        .unwrap();
    assert_eq!(saved("ada", Role::Admin).identity().unwrap().expires, expires);
    let refusal = fleet.tartfleet(&["ca", "finish"]).await.unwrap_err();
    assert!(refusal.contains("the node off would be locked out"), "{refusal}");
    fleet.tartfleet(&["remove", "off"]).await.unwrap();
    until_behind(&fleet, &["away"]).await;
    let keys = fleet.sts.credentials_for(ACCOUNT, NODE_ROLE, &instance);
    let mut with_the_new_pin = fleet.instance_join(&instance, &keys).await;
    assert!(fleet.tartfleet(&["ca", "finish"]).await.unwrap().contains("away"));

    eventually("the old CA is refused", async || {
        fleet.admin.pools().await.is_err_and(|error| error.to_string().contains("retired"))
            || client(&fleet, &before)
                .pools()
                .await
                .is_err_and(|error| error.to_string().contains("certificate"))
    })
    .await;
    assert_ne!(fs::read(fleet.path("data/ca/ca-key.pem")).unwrap(), old_key);
    fleet.admin = client(&fleet, &saved("data", Role::Admin));
    fleet.until_controller_leads().await;
    client(&fleet, &saved("ada", Role::Admin)).pools().await.unwrap();
    assert_eq!(saved(&instance, Role::Node).cluster(), before.cluster());

    // Every program starts again from what it has saved, and an older backup is still this cluster's.
    fleet.admin.restore(backup.into(), false).await.unwrap();
    for daemon in
        [&mut fleet.controller, &mut fleet.scheduler, &mut fleet.nodes[0].tarter, &mut scaler]
    {
        daemon.stop(Signal::SIGTERM).await.unwrap();
    }
    fleet.restart_controller();
    fleet.restart_scheduler();
    fleet.nodes[0].restart();
    let (_scaler, restarted) = (fleet.start_scaler(aws.url()), tartfleet_service::now());
    eventually("the scaler plans", async || {
        fleet.admin.plan().await.is_ok_and(|plan| plan.at > restarted)
    })
    .await;
    run(&mut with_the_new_pin).await.unwrap();
    fleet.run_job().await;
    fleet.github.release(job).unwrap();
    fleet.assert_all_ran().await;
    let records = aws.records();
    assert_eq!((records.hosts.len(), records.instances.len()), (1, 1));
    assert_eq!(fleet.get("hosts").await.len(), 1);
}
