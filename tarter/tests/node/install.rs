//! `tarter install` and `uninstall`, on a simulated Mac as it comes out of the box.

use std::{fs, io::Write, path::PathBuf, process::Stdio};

use plist::{Dictionary, Value};
use tartfleet_sim::mac::{Host, TART_2_41};

use crate::{doctor::names, rig::*};

const AGENT: &str = "/Users/ci/Library/LaunchAgents/dev.tartfleet.tarter.plist";
const SHARING: &str =
    "/Library/Preferences/SystemConfiguration/com.apple.InternetSharing.default.plist";

fn new_ec2_mac() -> Node {
    let node = Node::new(TART_2_41);
    node.mac.change(|mac| mac.host = Host { ec2: true, ..Host::unprepared() }).unwrap();
    node
}

/// What the command printed on success, or its complaint.
fn tarter(node: &Node, args: &[&str], typed: &str) -> Result<String, String> {
    let mut command = node.tarter();
    command.args(args).stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
    let mut child = command.spawn().unwrap();
    child.stdin.take().unwrap().write_all(typed.as_bytes()).unwrap();
    let output = child.wait_with_output().unwrap();
    let text = |bytes| String::from_utf8(bytes).unwrap();
    if output.status.success() { Ok(text(output.stdout)) } else { Err(text(output.stderr)) }
}

/// All that an install can touch.
fn everything(node: &Node) -> (Host, Vec<PathBuf>) {
    let folders =
        ["/Library/LaunchDaemons", "/Users/ci/Library/LaunchAgents", "/etc/sudoers.d", "/var/run"];
    let listings = folders.iter().flat_map(|folder| fs::read_dir(node.mac.system_path(folder)));
    let files = listings.flatten().map(|entry| entry.unwrap().path());
    (node.mac.behaviour().unwrap().host, files.collect())
}

fn ailments(node: &Node) -> Vec<String> {
    let checks = node.doctor("").0;
    let ailing = [CheckState::Failed, CheckState::Warning].map(|state| names(&checks, state));
    ailing.concat().into_iter().map(Into::into).collect()
}

#[test]
fn nothing_changes_without_consent() {
    let node = new_ec2_mac();
    let before = everything(&node);
    assert_says(&tarter(&node, &["install", "--dry-run"], "").unwrap(), "Sleep: never");
    for typed in ["", "no\n"] {
        assert_says(&tarter(&node, &["install"], typed).unwrap_err(), "--yes");
    }
    node.mac.change(|mac| mac.host.uid = 0).unwrap();
    assert_says(&tarter(&node, &["install", "--yes"], "").unwrap_err(), "without sudo");
    node.mac.change(|mac| mac.host.uid = before.0.uid).unwrap();
    assert_eq!(everything(&node), before);
}

#[test]
fn an_install_cures_the_host_across_reboots_and_can_be_repeated() {
    let node = new_ec2_mac();
    assert_eq!(ailments(&node), ["metadata", "dhcp", "sleep", "isolation"]);
    tarter(&node, &["install"], "y\n").unwrap();
    assert_eq!(ailments(&node), [""; 0]);
    let installed = everything(&node);
    assert_says(&tarter(&node, &["install"], "").unwrap(), "nothing to change");
    assert_eq!(everything(&node), installed);

    node.mac.reboot().unwrap();
    assert_eq!(ailments(&node), [""; 0]);
    let Host { pf_anchors, pf_tokens, .. } = everything(&node).0;
    assert_says(&pf_anchors["com.apple/000.tartfleet"], "block drop in quick from any to 169.254.");
    assert_eq!(pf_tokens.len(), 1);
}

#[test]
fn a_block_that_did_not_return_after_a_reboot_is_noticed() {
    let node = new_ec2_mac();
    tarter(&node, &["install", "--yes"], "").unwrap();
    fs::remove_dir_all(node.mac.system_path("/Library/LaunchDaemons")).unwrap();
    node.mac.reboot().unwrap();
    assert_eq!(ailments(&node), ["metadata", "isolation"]);
}

#[test]
fn a_block_that_cannot_be_loaded_is_not_claimed() {
    let node = new_ec2_mac();
    node.mac.change(|mac| mac.host.broken_tools.extend(["pfctl".into()])).unwrap();
    tarter(&node, &["install", "--yes"], "").unwrap();
    assert_eq!(ailments(&node), ["metadata", "isolation"]);
}

#[test]
fn the_agent_runs_tarter_with_the_flags_given_and_no_help_from_the_environment() {
    let mut node = new_ec2_mac();
    node.env = vec![("TART_REGISTRY_PASSWORD", "hunter2")];
    let awkward = "/opt/R&D <new> 'cache'";
    let said =
        tarter(&node, &["install", "-y", "--cpu", "7", "--share-folder", awkward], "").unwrap();
    assert!(said.contains("--cpu=7") && !said.contains("hunter2"), "{said}");
    let agent: Dictionary = plist::from_file(node.mac.system_path(AGENT)).unwrap();
    for key in ["AbandonProcessGroup", "KeepAlive", "RunAtLoad"] {
        assert_eq!(agent[key], Value::from(true), "{key}");
    }
    let environment = agent["EnvironmentVariables"].as_dictionary().unwrap();
    assert_eq!(environment["TART_REGISTRY_PASSWORD"], Value::from("hunter2"));
    assert!(everything(&node).0.jobs.contains("gui/501/dev.tartfleet.tarter"));

    let words: Vec<String> = plist::from_value(&agent["ProgramArguments"]).unwrap();
    let mut command = std::process::Command::new(&words[0]);
    command.args(&words[1..]).env_clear().current_dir("/");
    let status = node.start(command);
    assert_eq!((status.capacity.cpu, status.shared_folders[0].as_str()), (7, awkward));
    node.busy_runner();
}

#[test]
fn the_agent_in_deploy_is_the_one_that_an_install_writes() {
    let node = new_ec2_mac();
    let mut install = node.tarter();
    for variable in ["TARTFLEET_HTTP", "TARTFLEET_LOG"] {
        install.env_remove(variable);
    }
    assert!(install.args(["install", "-y"]).output().unwrap().status.success());

    let mut written = fs::read_to_string(node.mac.system_path(AGENT)).unwrap();
    for (here, there) in [
        (fs::canonicalize(install.get_program()).unwrap(), "/usr/local/bin/tarter"),
        (node.path("data"), "/Users/ci/.tartfleet"),
        (node.path("tart home"), "/Users/ci/.tart"),
        (node.tart(), "/opt/homebrew/bin/tart"),
    ] {
        written = written.replace(here.to_str().unwrap(), there);
    }
    let shipped = include_str!("../../../deploy/launchd/dev.tartfleet.tarter.plist");
    let parse = |text: &str| plist::from_bytes::<Dictionary>(text.as_bytes()).unwrap();
    assert_eq!(parse(shipped), parse(&written));
}

#[test]
fn an_uninstall_restores_what_was_there_first_and_leaves_vms_alone() {
    let mut node = new_ec2_mac();
    let server = Dictionary::from_iter([("DHCPLeaseTimeSecs", 7200), ("other", 1)]);
    let sharing = Dictionary::from_iter([("bootpd", server)]);
    node.mac
        .change(|mac| {
            mac.host.preferences.insert(SHARING.into(), sharing);
            mac.host.pf_tokens.insert(42);
        })
        .unwrap();
    let before = everything(&node);
    tarter(&node, &["install", "-y"], "").unwrap();
    let server = everything(&node).0.preferences[SHARING]["bootpd"].clone();
    assert_eq!(server, Dictionary::from_iter([("DHCPLeaseTimeSecs", 600), ("other", 1)]).into());
    tarter(&node, &["install", "-y", "--cpu", "4"], "").unwrap();
    node.run("");
    let runner = node.busy_runner();

    tarter(&node, &["uninstall", "-y"], "").unwrap();
    assert_eq!(everything(&node), before);
    assert_eq!(node.vms(true), [runner.as_str()]);
    assert_says(&tarter(&node, &["uninstall"], "").unwrap(), "nothing to change");
}

#[test]
fn an_install_that_fails_part_way_can_be_undone() {
    let node = new_ec2_mac();
    node.mac.change(|mac| mac.host.logged_in = false).unwrap();
    let before = everything(&node);
    assert_says(&tarter(&node, &["install", "-y"], "").unwrap_err(), "automatic login");
    assert_ne!(everything(&node), before);
    tarter(&node, &["uninstall", "-y"], "").unwrap();
    assert_eq!(everything(&node), before);
}

#[test]
fn another_install_keeps_the_registry_login_but_not_for_another_registry() {
    let mut node = new_ec2_mac();
    let [host, user, password] =
        ["TART_REGISTRY_HOSTNAME", "TART_REGISTRY_USERNAME", "TART_REGISTRY_PASSWORD"];
    for (given, want) in [
        (vec![(host, "a.example"), (user, "ci"), (password, "one")], "a.example ci one"),
        (vec![], "a.example ci one"),
        (vec![(password, "two")], "a.example ci two"),
        (vec![(host, "b.example")], "b.example"),
        (vec![(host, "")], ""),
    ] {
        node.env = given;
        tarter(&node, &["install", "-y"], "").unwrap();
        let agent: Dictionary = plist::from_file(node.mac.system_path(AGENT)).unwrap();
        let environment = agent["EnvironmentVariables"].as_dictionary().unwrap();
        let login =
            [host, user, password].into_iter().filter_map(|key| environment.get(key)?.as_string());
        assert_eq!(login.collect::<Vec<_>>().join(" "), want);
    }
}

#[test]
fn an_uninstall_from_another_data_folder_says_where_the_agent_is() {
    let node = new_ec2_mac();
    tarter(&node, &["install", "-y"], "").unwrap();
    let (installed, other) = (everything(&node), node.path("other"));
    let said = tarter(&node, &["uninstall", "-y", "--data-dir", other.to_str().unwrap()], "");
    assert_says(&said.unwrap_err(), &format!("--data-dir '{}'", node.path("data").display()));
    assert_eq!(everything(&node), installed);
}

#[test]
fn another_install_keeps_the_earlier_flags_and_says_which_go() {
    let node = new_ec2_mac();
    tarter(&node, &["install", "-y", "--label=team=payments", "--rented", "--cpu=7"], "").unwrap();
    let agent = || fs::read_to_string(node.mac.system_path(AGENT)).unwrap();
    let said = tarter(&node, &["install", "-y", "--cpu=8"], "").unwrap();
    assert_says(
        &said,
        "--reset: --label=team=payments --rented\nThese earlier flags go: --cpu=7\n",
    );
    assert!(
        ["--label=team=payments", "--rented", "--cpu=8"].iter().all(|flag| agent().contains(flag))
    );
    assert_says(&tarter(&node, &["install", "-y"], "").unwrap(), "nothing to change");

    let said = tarter(&node, &["install", "-y", "--reset"], "").unwrap();
    assert_says(&said, "go: --cpu=8 --label=team=payments --rented");
    assert!(!agent().contains("payments"));
}

#[test]
fn an_install_grants_only_the_reboot() {
    let node = new_ec2_mac();
    tarter(&node, &["install", "-y"], "").unwrap();
    let text = fs::read_to_string(node.mac.system_path("/etc/sudoers.d/tartfleet")).unwrap();
    let rules = Vec::from_iter(text.lines().filter(|line| !line.starts_with('#')));
    assert_eq!(rules, ["\"ci\" ALL = (root) NOPASSWD: /sbin/shutdown -r now"]);
}
