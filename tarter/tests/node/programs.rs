//! A guest runs its image's runner program if that is current, and the node's otherwise.

use std::{fs, path::PathBuf};

use aws_lc_rs::digest::{SHA256, digest};
use nix::sys::signal::Signal::{SIGKILL, SIGTERM};
use tartfleet_sim::{github::JobState, mac::TART_2_41};

use crate::{controller::JIT_CONFIG, github, rig::*};

/// What the stand-in's images have unless they are told otherwise.
const OWN: &str = "2.336.0";
const NEW: &str = "2.337.0";
const NEWER: &str = "2.338.0";

fn archive(version: &str) -> Vec<u8> {
    tartfleet_sim::runner_archive(&version.parse().unwrap()).unwrap()
}

/// Has the controller announce a release with the checksum of `promised`, and serve `served`.
fn offer(node: &Node, version: &str, promised: &[u8], served: Vec<u8>) {
    let sha256: Checksum = hex::encode(digest(&SHA256, promised)).parse().unwrap();
    node.controller.state.lock().archives.insert(sha256.clone(), served);
    let program = RunnerProgram { version: version.parse().unwrap(), sha256 };
    let (pool, image) = ("macos".parse().unwrap(), node.spec.image.clone());
    let programs = vec![PoolProgram { pool, image, program }];
    node.controller.assignment.send_modify(|assignment| assignment.programs = programs);
}

pub fn release(node: &Node, version: &str) {
    let archive = archive(version);
    offer(node, version, &archive, archive.clone());
}

fn downloads(node: &Node) -> usize {
    node.controller.state.lock().downloads.len()
}

fn cache(node: &Node) -> Vec<PathBuf> {
    let files = fs::read_dir(node.path("data/node/runner-programs")).unwrap();
    files.map(|file| file.unwrap().path()).collect()
}

fn is_cached(node: &Node, version: &str) -> bool {
    cache(node).iter().any(|file| file.to_string_lossy().contains(version))
}

/// Waits for the runner to start, ends it, and returns the version that its guest had.
#[track_caller]
fn version_of(node: &Node, runner: &RunnerName) -> String {
    node.reported(runner, |vm| vm.guest_heard);
    let file = guest_home(&node.mac, runner).join("actions-runner/bin/version");
    let version = fs::read_to_string(file).unwrap();
    node.order(runner, Order::Stop);
    node.ends(runner, Reason::Unwanted);
    version.trim().into()
}

#[track_caller]
fn next_version(node: &Node) -> String {
    version_of(node, &node.assign())
}

/// A new runner, in whose program's folder this shell code is run before the node gets there.
fn tampered_runner(node: &Node, code: &str) -> RunnerName {
    let gate = node.path("gate");
    fs::remove_file(&gate).ok();
    let wait = format!("until [ -e '{}' ]; do sleep 0.02; done", gate.display());
    node.before_tart(&format!("if [ $1 = exec ]; then {wait}; fi"));
    let runner = node.assign();
    let script = format!("cd actions-runner && {code}");
    let mut exec = node.mac.command();
    exec.args(["exec", runner.as_str(), "sh", "-c", &script]);
    until("the guest is up", || exec.output().unwrap().status.success());
    fs::write(gate, "").unwrap();
    runner
}

fn with_listener(script: &str) -> String {
    let path = "bin/Runner.Listener";
    format!("rm {path} && printf '#!/bin/sh\\n{script}\\n' >{path} && chmod +x {path}")
}

fn assert_starts(node: &Node, program: &str, release: &str, count: u32) {
    let labels = format!(r#"program="{program}",release="{release}""#);
    assert_says(&node.http_get("/metrics"), &format!("runner_starts_total{{{labels}}} {count}"));
}

#[test]
fn an_outdated_runner_is_explained_and_then_replaced_with_no_new_image() {
    let mut node = Node::new(TART_2_41);
    let github = github::start(&node);
    github.change_faults(|faults| faults.oldest_runner = NEW.parse().ok());
    node.run("");
    let detail = node.ends(&node.assign(), Reason::StartFailed);
    assert_says(&detail, "GitHub refuses 2.336.0 as outdated");
    assert_says(&detail, "update ~/actions-runner in the image");
    assert_starts(&node, "image", "unknown", 1);

    release(&node, NEW);
    let job = github::queue_job(&github);
    node.ends(&node.assign(), Reason::JobEnded);
    assert!(github.records().is(job, JobState::Completed));
    assert_starts(&node, "node", "current", 1);
}

#[test]
fn a_current_image_is_asked_once_and_downloads_nothing_until_a_release() {
    let mut node = Node::new(TART_2_41);
    release(&node, OWN);
    node.run("");
    assert_eq!(next_version(&node), OWN);
    let unasked = tampered_runner(&node, &with_listener("echo 1.0.0"));
    assert_eq!(version_of(&node, &unasked), OWN);
    assert_eq!(downloads(&node), 0);
    assert_starts(&node, "image", "current", 2);

    release(&node, NEW);
    until("it is fetched with no VM waiting", || is_cached(&node, NEW));
}

#[test]
fn guests_share_one_download_and_keep_nothing_of_the_old_release() {
    let mut node = Node::new(TART_2_41);
    release(&node, NEW);
    node.run("");
    let (first, second) =
        (tampered_runner(&node, "touch bin/stale; echo A=b >.env"), node.assign());
    node.reported(&first, |vm| vm.guest_heard);
    let folder = guest_home(&node.mac, &first).join("actions-runner");
    assert!(!folder.join("bin/stale").exists());
    assert_eq!(fs::read_to_string(folder.join(".env")).unwrap(), "A=b\n");
    assert_eq!([first, second].map(|runner| version_of(&node, &runner)), [NEW, NEW]);
    assert_eq!(downloads(&node), 1);
}

#[test]
fn a_runner_that_is_missing_or_gives_no_version_is_replaced() {
    let mut node = Node::new(TART_2_41);
    // A local VM is asked every time.
    node.mac.create_vm("baked").unwrap();
    node.spec.image = "baked".parse().unwrap();
    release(&node, "2.330.0");
    node.run("--tart-timeout 8s");
    for damage in [
        "cd .. && rm -r actions-runner".into(),
        with_listener("echo tartfleet installed"),
        with_listener("exec sleep 100"),
    ] {
        assert_eq!(version_of(&node, &tampered_runner(&node, &damage)), "2.330.0", "{damage}");
    }
    assert_eq!(next_version(&node), OWN);
}

#[test]
fn the_last_release_outlives_an_outage_a_restart_and_a_damaged_file() {
    let mut node = Node::new(TART_2_41);
    release(&node, NEW);
    node.run("");
    assert_eq!(next_version(&node), NEW);
    node.controller.assignment.send_modify(|assignment| assignment.programs.clear());
    node.end(SIGTERM);
    node.run("");
    assert_eq!((next_version(&node), downloads(&node)), (NEW.into(), 1));

    fs::write(&cache(&node)[0], archive("2.1.0")).unwrap();
    assert_eq!((next_version(&node), downloads(&node)), (NEW.into(), 2));
}

#[test]
fn an_archive_that_fails_its_checksum_is_never_used_and_is_asked_for_again() {
    let mut node = Node::new(TART_2_41);
    let good = archive(NEW);
    offer(&node, NEW, &good, archive(NEWER));
    node.run("--runner-program-wait 1h");
    assert_eq!(next_version(&node), OWN);
    assert_says(&node.log(), "its SHA-256 is");
    assert_starts(&node, "image", "behind", 1);
    assert!(!is_cached(&node, NEW));

    offer(&node, NEW, &good, good.clone());
    until("it is fetched", || is_cached(&node, NEW));
}

#[test]
fn an_archive_that_will_not_unpack_leaves_the_images_own() {
    let mut node = Node::new(TART_2_41);
    let junk = b"start junk\n".repeat(100_000);
    offer(&node, NEW, &junk, junk.clone());
    node.run("");
    let runner = node.busy_runner();
    let configs = node.configs(&runner);
    assert_eq!(configs.trim(), JIT_CONFIG);
    assert_eq!(version_of(&node, &runner), OWN);
    assert_says(&node.log(), "cannot unpack");
}

#[test]
fn a_stalled_download_holds_up_no_heartbeat_and_no_vm_for_long() {
    let mut node = Node::new(TART_2_41);
    release(&node, NEW);
    node.run("");
    assert_eq!(next_version(&node), NEW);
    node.controller.state.lock().stall_downloads = true;
    release(&node, NEWER);
    let runner = node.assign();
    until("part of it is on disk", || cache(&node).len() == 2);
    node.heartbeats(10);
    assert_eq!(node.fetches(), 1, "no config is made while the VM waits");

    node.end(SIGKILL);
    node.run("--runner-program-wait 200ms");
    node.order(&runner, Order::Stop);
    assert_eq!(next_version(&node), NEW);

    node.end(SIGKILL);
    node.controller.state.lock().stall_downloads = false;
    node.run("");
    assert_eq!(next_version(&node), NEWER);
    assert_eq!(cache(&node).len(), 2, "no part is left");
}

#[test]
fn old_releases_leave_the_cache() {
    let mut node = Node::new(TART_2_41);
    node.run("");
    next_version(&node);
    for version in [NEW, NEWER, "2.339.0", "2.340.0"] {
        release(&node, version);
        until("it is fetched", || is_cached(&node, version));
    }
    until("the oldest is deleted", || !is_cached(&node, NEW));
    assert_eq!(cache(&node).len(), 3);
}

with_each_tart!(
    fn a_warm_vm_keeps_up_with_releases(node: &mut Node) {
        node.run("");
        let runner = node.warm_runner();
        release(node, NEW);
        let file = guest_home(&node.mac, &runner).join("actions-runner/bin/version");
        until("it is updated", || fs::read_to_string(&file).is_ok_and(|text| text.trim() == NEW));
        assert_eq!(node.fetches(), 0);
        release(node, NEWER);
        node.order(&runner, Order::Run);
        assert_eq!(version_of(node, &runner), NEWER);
    }
);
