//! Nodes and people keep the controllers' new addresses.

use nix::sys::signal::Signal;
use tartfleet_model::access::Role;
use tartfleet_proto::{save_addresses, saved_addresses};
use tartfleet_tests::{Deployment, eventually, free_port};

fn dead_address() -> String {
    format!("127.0.0.1:{}", free_port())
}

#[tokio::test]
async fn a_node_keeps_an_address_that_has_worked() {
    let mut fleet = Deployment::with_pool("", 1).await;
    let (folder, address) = (fleet.path("mac-1"), fleet.address.clone());
    fleet.nodes[0].tarter.stop(Signal::SIGTERM).await.unwrap();
    save_addresses(&folder, Role::Node, &[dead_address()]).unwrap();
    fleet.nodes[0].restart_with(&["--controller", &address]);
    eventually("it is kept", async || saved_addresses(&folder, Role::Node) == [&*address]).await;
}

#[tokio::test]
async fn a_context_keeps_what_has_worked_and_can_be_changed_and_deleted() {
    let fleet = Deployment::new().await;
    let (live, dead, typo) = (&fleet.address, &dead_address(), &dead_address());
    let token = fleet.tartfleet(&["token", "create", "--role=viewer"]).await.unwrap();
    let join = ["join", "--context=prod", "--name=ada", "--controller", live, "--token", &token];
    fleet.tartfleet(&join).await.unwrap();
    fleet.tartfleet(&["context", "set", "prod", "--controller=no good"]).await.unwrap_err();
    fleet.tartfleet(&["context", "set", "prod", "--controller", dead]).await.unwrap();
    fleet.tartfleet(&["get", "pools"]).await.unwrap_err();

    fleet.tartfleet(&["get", "pools", "--controller", typo]).await.unwrap_err();
    fleet.tartfleet(&["get", "pools", "--controller", live]).await.unwrap();
    fleet.tartfleet(&["get", "pools"]).await.unwrap();
    let listed = fleet.tartfleet(&["context", "list"]).await.unwrap();
    assert!(listed.contains(&format!("{live},{dead}")) && !listed.contains(typo), "{listed}");

    fleet.tartfleet(&["context", "delete", "local"]).await.unwrap_err();
    fleet.tartfleet(&["context", "delete", "prod"]).await.unwrap();
    assert!(!fleet.tartfleet(&["context", "list"]).await.unwrap().contains("prod"));
    fleet.tartfleet(&["get", "tokens"]).await.unwrap();
}
