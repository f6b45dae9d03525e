//! A pull runs in the background, goes on where it stopped, and is given up only if it stalls.

use std::{fs, path::PathBuf, time::Duration};

use nix::sys::signal::Signal::{SIGKILL, SIGTERM};
use tartfleet_sim::mac::{Event, TART_2_41};

use crate::{
    images::{becomes, want},
    rig::*,
};

const NEW: &str = "registry.example.com:5000/ci/xcode:27";

/// The partial disks that tarter keeps.
fn kept(node: &Node) -> Vec<PathBuf> {
    let cluster = node.controller.authority.fingerprint().cluster();
    let folders = fs::read_dir(node.path(&format!("tart home/tf-{cluster}-downloads")));
    let disks = folders.into_iter().flatten().flatten().map(|entry| entry.path().join("disk.img"));
    disks.filter(|disk| disk.exists()).collect()
}

/// A node whose pull of `NEW` stands still at 50%. The next one will not.
fn stalled_node() -> Node {
    let mut node = Node::new(TART_2_41);
    node.mac.inject(Fault::new(FaultKind::PullStalls).times(1)).unwrap();
    want(&node, &[NEW]);
    node.run("");
    until("half is here", || becomes(&node, NEW, ImageState::Fetching).starts_with("50%"));
    until("it is kept", || kept(&node).len() == 1);
    node
}

#[test]
fn a_pull_runs_at_background_priority_with_two_connections() {
    let mut node = Node::new(TART_2_41);
    want(&node, &[NEW]);
    node.run("");
    becomes(&node, NEW, ImageState::Ready);
    let tart = node.tart();
    let argv = [tart.to_str().unwrap(), "pull", NEW, "--concurrency", "2"];
    let pull = Event::InBackground { argv: argv.map(Into::into).into() };
    assert!(node.record().events().any(|event| *event == pull));
}

#[test]
fn a_slow_pull_may_take_longer_than_its_timeout() {
    let mut node = Node::new(TART_2_41);
    // Tart prints a figure only every 4 s, so the growing file has to count as progress.
    node.mac.change(|mac| mac.delays.pull = Duration::from_secs(40)).unwrap();
    want(&node, &[NEW]);
    node.run("--pull-timeout 3s");
    until("it gets far", || becomes(&node, NEW, ImageState::Fetching).starts_with("20%"));
    assert_eq!(node.calls("pull"), 1);
}

#[test]
fn a_pull_that_stalls_is_given_up_and_resumed() {
    let mut node = Node::new(TART_2_41);
    node.mac.inject(Fault::new(FaultKind::PullStalls).times(1)).unwrap();
    want(&node, &[NEW]);
    node.run("--pull-timeout 3s");
    assert_says(&becomes(&node, NEW, ImageState::Failed), "no progress for 3.0s");
    becomes(&node, NEW, ImageState::Ready);
    assert_eq!(node.record().resumed(), [50]);
}

#[test]
fn a_failed_pull_resumes_although_tart_clears_its_folder_and_leaves_nothing_behind() {
    let mut node = Node::new(TART_2_41);
    node.mac.change(|mac| mac.delays.pull = Duration::from_secs(2)).unwrap();
    node.mac.inject(Fault::new(FaultKind::PullBreaks).times(1)).unwrap();
    // Someone lists the VMs at the worst moment, just before each pull.
    node.before_tart(&format!("[ $1 != pull ] || '{}' list >&2", node.mac.tart().display()));
    want(&node, &[NEW]);
    node.run("");
    becomes(&node, NEW, ImageState::Ready);
    assert_eq!(node.record().resumed(), [50]);
    until("nothing is kept", || kept(&node).is_empty());
}

#[test]
fn a_pull_resumes_after_a_restart() {
    for signal in [SIGKILL, SIGTERM] {
        let mut node = stalled_node();
        node.end(signal);
        node.run("");
        becomes(&node, NEW, ImageState::Ready);
        assert_eq!(node.record().resumed(), [50], "{signal}");
    }
}

#[test]
fn a_download_begun_by_tag_goes_on_once_the_image_is_wanted_by_digest() {
    let node = stalled_node();
    let other = Node::new(TART_2_41);
    other.mac.cache_image(NEW).unwrap();
    let digest = other.mac.command().args(["fqn", NEW]).output().unwrap().stdout;
    let digest = String::from_utf8(digest).unwrap();
    want(&node, &[digest.trim()]);
    becomes(&node, digest.trim(), ImageState::Ready);
    assert_eq!(node.record().resumed(), [50]);
}

#[test]
fn a_download_is_not_resumed_once_its_tag_has_moved() {
    let mut node = stalled_node();
    node.end(SIGTERM);
    node.mac
        .change(|mac| {
            mac.images.entry(NEW.into()).or_default().revision = 1;
            mac.delays.pull = Duration::from_secs(6);
        })
        .unwrap();
    node.run("");
    assert_says(&becomes(&node, NEW, ImageState::Failed), "has changed");
    let resumed = node.record().resumed();
    node.mac.change(|mac| mac.delays.pull = Duration::ZERO).unwrap();
    becomes(&node, NEW, ImageState::Ready);
    assert_eq!(node.record().resumed(), resumed);
}

#[test]
fn a_partial_download_goes_when_its_image_is_no_longer_wanted() {
    let node = stalled_node();
    want(&node, &[IMAGE]);
    until("nothing is kept", || kept(&node).is_empty());
}

#[test]
fn a_partial_download_goes_when_jobs_need_the_room() {
    let node = stalled_node();
    node.mac.change(|mac| mac.disk_gb = 35).unwrap();
    node.quicken_heartbeat();
    assert_says(&becomes(&node, NEW, ImageState::Failed), "waiting for room");
    until("nothing is kept", || kept(&node).is_empty());
}
