//! `tarter doctor` on a healthy Mac whose node still cannot work.

use std::fs;

use nix::sys::signal::Signal::{SIGCONT, SIGSTOP, SIGTERM};
use tartfleet_sim::mac::TART_2_41;

use crate::rig::*;

fn working_node() -> Node {
    let mut node = Node::new(TART_2_41);
    node.run("");
    until("doctor passes", || node.doctor("").1);
    node
}

#[test]
fn doctor_fails_until_a_quarantine_ends() {
    let node = working_node();
    node.quarantine();
    assert_says(&node.doctor_fails("", "quarantine"), "tartfleet status");
    node.give_images(&[IMAGE]);
    until("doctor passes", || node.doctor("").1);
}

#[test]
fn doctor_fails_while_the_node_is_not_connected() {
    let mut node = working_node();
    node.controller.refuse_streams(Some(Code::Unavailable));
    assert_says(&node.doctor_fails("", "controller"), "not connected");
    node.controller.refuse_streams(None);
    until("doctor passes", || node.doctor("").1);
    node.end(SIGTERM);
    assert_says(&node.doctor_fails("", "daemon"), "not running");
}

#[test]
fn doctor_fails_while_the_daemon_is_frozen() {
    let node = working_node();
    node.signal(SIGSTOP);
    let file = node.path("data/node/health.json");
    let mut saved: serde_json::Value = serde_json::from_slice(&fs::read(&file).unwrap()).unwrap();
    saved["alive"] = "2020-01-01T00:00:00Z".into();
    fs::write(&file, saved.to_string()).unwrap();
    assert_says(&node.doctor_fails("", "daemon"), "stale");
    node.signal(SIGCONT);
    until("doctor passes", || node.doctor("").1);
}

#[test]
fn no_route_to_the_controller_is_explained_in_the_log_the_probe_and_doctor() {
    let node = working_node();
    node.controller.state.lock().refusal = Some("No route to host (os error 65)");
    node.controller.refuse_streams(Some(Code::Unavailable));
    let explains = |text: String| {
        text.contains("denies Local Network access") && text.contains("`tarter install` and reboot")
    };
    until("the log explains", || explains(node.log()));
    until("the probe explains", || explains(node.http_get("/readyz")));
    until("doctor explains", || explains(node.doctor_fails("", "controller")));
}
