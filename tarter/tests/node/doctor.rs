//! `tarter doctor`, with a daemon and without one.

use std::fs;

use nix::sys::signal::Signal::{SIGCONT, SIGSTOP, SIGTERM};
use tartfleet_sim::mac::{Keychain, TART_2_41};

use crate::rig::*;

impl Node {
    /// Its checks, and whether it succeeded.
    pub fn doctor(&self, flags: &str) -> (Vec<Check>, bool) {
        let mut doctor = self.tarter();
        let output =
            doctor.args(["doctor", "-o", "json"]).args(flags.split_whitespace()).output().unwrap();
        (serde_json::from_slice(&output.stdout).unwrap(), output.status.success())
    }

    /// Waits until `doctor` fails for this check, and returns it as printed.
    #[track_caller]
    pub fn doctor_fails(&self, flags: &str, name: &str) -> String {
        eventually(&format!("doctor fails {name}"), || {
            let (checks, well) = self.doctor(flags);
            let check =
                checks.iter().find(|check| check.name == name && check.state == CheckState::Failed);
            check.filter(|_| !well).map(ToString::to_string)
        })
    }
}

pub fn names(checks: &[Check], state: CheckState) -> Vec<&str> {
    checks.iter().filter(|check| check.state == state).map(|check| check.name.as_str()).collect()
}

fn working_node() -> Node {
    let mut node = Node::new(TART_2_41);
    node.run("");
    until("doctor passes", || node.doctor("").1);
    node
}

with_each_tart!(
    fn doctor_boots_a_vm_if_no_daemon_is_running(node: &mut Node) {
        let (checks, well) = node.doctor("");
        assert!(well && names(&checks, CheckState::Passed).contains(&"boot"), "{checks:?}");
        assert_eq!((node.test_vms_cloned(), node.vms(false).len()), (1, 0));

        node.mac.create_vm("base").unwrap();
        node.mac.inject(Fault::new(FaultKind::KeychainLocked).image("base")).unwrap();
        let (checks, well) = node.doctor("--image base");
        assert_eq!((names(&checks, CheckState::Failed), well), (vec!["boot"], false));
        assert_eq!(node.vms(false), ["base"]);
    }
);

#[test]
fn doctor_and_the_heartbeat_agree() {
    let mut node = Node::new(TART_2_41);
    node.mac.change(|mac| mac.host.keychain = Keychain::Locked).unwrap();
    let alone = node.doctor("").0;
    let reported = node.run("").checks;
    assert_eq!(names(&alone, CheckState::Failed), names(&reported, CheckState::Failed));
    until("it gives the daemon's checks", || {
        let (checks, well) = node.doctor("");
        checks.starts_with(&reported) && !well
    });
    let text = String::from_utf8(node.tarter().arg("doctor").output().unwrap().stdout).unwrap();
    assert_says(&text, "FAIL  keychain: the login keychain is locked");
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
