//! Certificates that run out while the fleet works.

use std::time::Duration;

use nix::sys::signal::Signal;
use tartfleet_model::Role;
use tartfleet_proto::{Authority, Credentials};
use tartfleet_service::now;
use tartfleet_sim::{JobSpec, github::Settings};
use tartfleet_tests::{Deployment, Source, eventually, program, run};

use crate::access::join;

#[tokio::test]
async fn a_job_outlasts_every_certificate_and_a_mac_that_was_off_joins_again() {
    let flags = ["--certificate-lifetime=15s"];
    let fleet = Deployment::start(Source::Webhooks, Settings::default(), &flags).await;
    let mut fleet = fleet.and("", 1).await;
    let token = fleet.admin.create_token(Role::Node, Duration::from_mins(5), 2).await.unwrap();
    join(&fleet, &token, Role::Node, "off", "off").await.unwrap();
    let job = fleet.start_held_job().await;

    let held = |folder, role| Credentials::load(&fleet.path(folder), role).unwrap();
    let expiry = |folder, role| held(folder, role).identity().unwrap().expires;
    let (authority, soon) = (Authority::load(&fleet.path("data/ca")).unwrap(), now());
    let old_admin = authority.renew(&held("data", Role::Admin), soon).unwrap();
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
    fleet.admin.wait_for_leader().await;
    fleet.nodes[0].tarter.stop(Signal::SIGTERM).await.unwrap();
    fleet.nodes[0].restart();
    fleet.github.release(job).unwrap();
    fleet.github.queue(JobSpec::new(["macos"]));
    fleet.assert_all_ran().await;
}
