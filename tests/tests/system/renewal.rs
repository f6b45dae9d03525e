//! Certificates that run out while the fleet works.

use std::{
    fs,
    time::{Duration, SystemTime},
};

use nix::sys::signal::Signal;
use rcgen::{CertificateParams, DistinguishedName, DnType, Issuer, KeyPair};
use tartfleet_model::access::Role;
use tartfleet_proto::{Authority, Credentials};
use tartfleet_service::now;
use tartfleet_sim::{JobSpec, github::Settings};
use tartfleet_tests::{Deployment, Source, eventually, program, run};

use crate::members::{join, member};

#[tokio::test]
async fn a_job_outlasts_every_certificate_and_a_mac_that_was_off_joins_again() {
    let flags = ["--certificate-lifetime=15s"];
    let fleet = Deployment::start(Source::Webhooks, Settings::default(), &flags).await;
    let mut fleet = fleet.and("", 1).await;
    let token = fleet.admin.create_token(Role::Node, Duration::from_mins(5), 2).await.unwrap();
    join(&fleet, &token, Role::Node, "off", "off").await.unwrap();
    let job = fleet.start_endless_job().await;

    let saved = |folder, role| Credentials::load(&fleet.path(folder), role).unwrap();
    let expiry = |folder, role| saved(folder, role).identity().unwrap().expires;
    let (authority, soon) = (Authority::load(&fleet.path("data/ca")).unwrap(), now());
    let old_admin = authority.renew(&saved("data", Role::Admin), soon).unwrap();
    old_admin.save(&fleet.path("data")).unwrap();
    let last = expiry("off", Role::Node) + Duration::from_secs(1);
    eventually("all the first certificates have expired", async || now() > last).await;
    // A new connection, to see the controller's certificate and use the admin's.
    fleet.tartfleet(&["get", "nodes"]).await.unwrap();
    assert!(
        !fleet.logs().contains("node disconnected") && !fleet.logs().contains("lost the watch")
    );

    let mut off = program("tarter");
    let said = run(off.env("TARTFLEET_DATA_DIR", fleet.path("off")).arg("run")).await.unwrap_err();
    assert!(said.contains("expired at") && said.contains("tarter join"), "{said}");
    join(&fleet, &token, Role::Node, "off", "off").await.unwrap();
    assert!(expiry("off", Role::Node) > last);

    // The scheduler reconnects with what it holds, and the node with what it has saved.
    fleet.controller.stop(Signal::SIGTERM).await.unwrap();
    fleet.restart_controller();
    fleet.until_controller_leads().await;
    fleet.nodes[0].tarter.stop(Signal::SIGTERM).await.unwrap();
    fleet.nodes[0].restart();
    fleet.github.release(job).unwrap();
    fleet.github.queue(JobSpec::new(["macos"]));
    fleet.assert_all_ran().await;
}

/// Replaces a saved certificate with one from a controller whose clock was a year ahead.
fn date_ahead(fleet: &Deployment, folder: &str, role: Role) -> Credentials {
    let read = |file: &str| fs::read_to_string(fleet.path(file)).unwrap();
    let key = |file: &str| KeyPair::from_pem(&read(file)).unwrap();
    let ca = Issuer::from_ca_cert_pem(&read("data/ca/ca.pem"), key("data/ca/ca-key.pem")).unwrap();
    let saved = || Credentials::load(&fleet.path(folder), role).unwrap();
    let (mut params, day) = (CertificateParams::default(), Duration::from_hours(24));
    params.distinguished_name = DistinguishedName::new();
    params.distinguished_name.push(DnType::CommonName, saved().identity().unwrap().name.as_str());
    params.distinguished_name.push(DnType::OrganizationalUnitName, role.to_string());
    params.not_before = (SystemTime::now() + 365 * day).into();
    params.not_after = (SystemTime::now() + 395 * day).into();
    let signed = params.signed_by(&key(&format!("{folder}/{role}/key.pem")), &ca).unwrap();
    fs::write(fleet.path(&format!("{folder}/{role}/cert.pem")), signed.pem()).unwrap();
    saved()
}

#[tokio::test]
async fn a_certificate_dated_in_the_future_is_renewed_at_once() {
    let mut fleet = Deployment::new().await;
    let node = member(&fleet, Role::Node, "mac").await;
    let ahead = date_ahead(&fleet, "mac", Role::Node);
    let is_renewed = async || {
        let saved = Credentials::load(&fleet.path("mac"), Role::Node).unwrap();
        saved.identity().unwrap().issued <= now()
    };
    assert!(!is_renewed().await);
    // Its client stands for a connection from before the clock was put right.
    tokio::select! {
        () = node.keep_renewed(ahead, Some(fleet.path("mac"))) => panic!("it gave up"),
        () = eventually("the node has a certificate of today", is_renewed) => {}
    }

    fleet.controller.stop(Signal::SIGTERM).await.unwrap();
    date_ahead(&fleet, "data", Role::Admin);
    fleet.restart_controller();
    fleet.until_controller_leads().await;
    fleet.tartfleet(&["get", "nodes"]).await.unwrap();
}
