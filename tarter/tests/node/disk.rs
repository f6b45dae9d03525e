//! Room is made from what is ours and unused, and from nothing else. Each image takes 30 GB.

use std::time::Duration;

use nix::sys::signal::Signal::SIGKILL;
use tartfleet_sim::mac::TART_2_41;

use crate::{
    images::{becomes, want},
    rig::*,
};

const A: &str = "registry.example.com/ci/a:1";
const B: &str = "registry.example.com/ci/b:1";
const C: &str = "registry.example.com/ci/c:1";

/// Returns its digest.
fn fetch(node: &Node, image: &str, beside: &[&str]) -> String {
    want(node, &[beside, &[image]].concat());
    becomes(node, image, ImageState::Ready)
}

fn run_job(node: &mut Node, image: &str) {
    node.spec.image = image.parse().unwrap();
    let runner = node.busy_runner();
    node.tell(&runner, "exit 0");
    node.ends(&runner, Reason::JobEnded);
    node.unassign(&runner);
}

/// By their tags. The digest that goes with a tag is left out.
pub fn deleted_images(node: &Node) -> Vec<String> {
    let is_tag = |name: &&str| name.contains('/') && !name.contains('@');
    node.record().deleted().into_iter().filter(is_tag).map(Into::into).collect()
}

with_each_tart!(
    fn our_least_recently_used_image_makes_room_even_after_a_restart(node: &mut Node) {
        node.mac.change(|mac| mac.disk_gb = 110).unwrap();
        node.run("--min-free-disk-gb 5 --disk-per-vm-gb 0");
        let a = fetch(node, A, &[]);
        fetch(node, B, &[A]);
        run_job(node, &a);
        // The inventory is saved before the next report on images.
        fetch(node, IMAGE, &[A, B]);
        node.end(SIGKILL);
        node.run("--min-free-disk-gb 5 --disk-per-vm-gb 0");
        // A download that took no time would be counted as space both used and needed.
        node.mac.change(|mac| mac.delays.pull = Duration::from_secs(3)).unwrap();
        fetch(node, C, &[]);
        assert_eq!(deleted_images(node), [B]);

        // A job fills the disk, though not yet down to the minimum.
        node.mac.change(|mac| mac.disk_gb = 98).unwrap();
        node.quicken_heartbeat();
        until("the other goes too", || deleted_images(node) == [B, A]);
    }

    fn with_room_to_spare_only_so_many_unused_images_are_kept(node: &mut Node) {
        node.run("--keep-unused-images 1");
        for image in [IMAGE, A, B, C] {
            fetch(node, image, &[]);
        }
        assert_eq!(deleted_images(node), [A]);
        let left = node.mac.command().args(["list", "-q"]).output().unwrap().stdout;
        assert!(!String::from_utf8(left).unwrap().contains("ci/a@"), "its data is left");
    }

    fn a_mac_that_is_renamed_still_knows_which_images_it_pulled(node: &mut Node) {
        node.run("--keep-unused-images 0");
        fetch(node, A, &[]);
        node.end(nix::sys::signal::Signal::SIGTERM);
        std::fs::remove_dir_all(node.path("data/node")).unwrap();
        let token = node.controller.authority.new_token().unwrap().to_string();
        let join = ["join", "--controller", &node.controller.address, "--name", "new", "--token"];
        assert!(node.tarter().args(join).arg(token).output().unwrap().status.success());
        node.run("--keep-unused-images 0");
        fetch(node, B, &[]);
        until("the first goes", || deleted_images(node) == [A]);
    }

    fn a_controller_that_asks_for_no_image_costs_none(node: &mut Node) {
        node.run("--keep-unused-images 0");
        let digest = fetch(node, A, &[]);
        want(node, &[]);
        until("it is forgotten", || node.status().images.is_empty());
        run_job(node, &digest);
        fetch(node, &digest, &[]);
        assert_eq!((node.record().pulled().len(), deleted_images(node).len()), (1, 0));
    }

    fn an_image_of_ours_that_someone_has_tagged_is_left(node: &mut Node) {
        node.mac.cache_image(A).unwrap();
        node.run("--keep-unused-images 0");
        let digest = fetch(node, A, &[]);
        want(node, &[]);
        until("it is forgotten", || node.status().images.is_empty());
        assert!(node.mac.command().args(["delete", A]).status().unwrap().success());
        fetch(node, &digest, &[]);
        node.mac.cache_image(A).unwrap();
        fetch(node, IMAGE, &[]);
        assert_eq!((node.calls("pull"), node.calls("delete")), (1, 1));
    }

    fn on_a_full_disk_pulls_wait_new_vms_are_refused_and_jobs_finish(node: &mut Node) {
        node.mac
            .change(|mac| (mac.disk_gb, mac.delays.pull) = (60, Duration::from_hours(1)))
            .unwrap();
        node.run("--min-free-disk-gb 5 --disk-per-vm-gb 0");
        let runner = node.busy_runner();
        want(node, &[A]);
        let detail = becomes(node, A, ImageState::Failed);
        assert_says(&detail, "waiting for room: the disk has 29 GB free and needs 35 GB");

        node.mac.change(|mac| mac.disk_gb = 33).unwrap();
        assert_says(&node.ends(&node.assign(), Reason::StartFailed), "making room on the disk");
        node.tell(&runner, "exit 0");
        node.ends(&runner, Reason::JobEnded);
        assert_eq!((node.calls("pull"), deleted_images(node).len()), (1, 0));

        node.mac.change(|mac| (mac.disk_gb, mac.delays.pull) = (70, Duration::ZERO)).unwrap();
        node.quicken_heartbeat();
        becomes(node, A, ImageState::Ready);
    }

    fn twenty_jobs_on_a_tight_disk_cost_one_pull_and_spare_the_image_for_an_undo(node: &mut Node) {
        node.mac.change(|mac| mac.disk_gb = 97).unwrap();
        node.run("--min-free-disk-gb 5 --disk-per-vm-gb 0 --keep-unused-images 0");
        let undo = fetch(node, A, &[]);
        let current = fetch(node, B, &[&undo]);
        want(node, &[&current, &undo]);
        (0..20).for_each(|_| run_job(node, &current));
        assert_eq!((node.record().pulled(), deleted_images(node)), (vec![A, B], vec![]));
    }
);

#[test]
fn a_node_offers_and_starts_only_as_many_vms_as_its_disk_has_room_for() {
    let mut node = Node::new(TART_2_41);
    // That leaves 50 GB, which is enough for the minimum of 10 GB and one VM's 25 GB.
    node.mac.change(|mac| mac.disk_gb = 80).unwrap();
    let status = node.run("");
    assert_eq!((status.capacity.slots, status.usage.disk_free_bytes / 1_000_000_000), (1, 50));
    assert_says(&node.check("disk", CheckState::Warning), "2 VMs need 60 GB");
    let runner = node.busy_runner();
    assert_says(&node.ends(&node.assign(), Reason::StartFailed), "has 49 GB free and needs 60 GB");

    // The job uses the room that was reserved for it, which is no fault of the node's.
    node.mac.change(|mac| mac.disk_gb = 55).unwrap();
    node.quicken_heartbeat();
    until("the disk is seen to fill", || node.check("disk", CheckState::Warning).contains("24 GB"));
    node.tell(&runner, "exit 0");
    assert_eq!(node.ends(&runner, Reason::JobEnded), "");
    assert_says(&node.check("disk", CheckState::Failed), "one VM needs 35 GB");

    node.mac.change(|mac| mac.disk_gb = 100).unwrap();
    node.check("disk", CheckState::Passed);
    assert_eq!(node.status().capacity.slots, 2);
}

#[test]
fn a_256_gb_mac_fetches_an_xcode_image_and_runs_two_jobs_on_defaults() {
    let mut node = Node::new(TART_2_41);
    node.mac
        .change(|mac| {
            // macOS gets 245 GB of it. The image that every test has stands for 30 of its own 45.
            mac.disk_gb = 230;
            // An 80 GB download that takes 99 GB.
            mac.images.entry(A.into()).or_default().disk_gb = 167;
        })
        .unwrap();
    node.run("");
    node.spec.image = fetch(&node, A, &[]).parse().unwrap();
    node.busy_runner();
    node.busy_runner();
    node.heartbeats(3);
    node.check("disk", CheckState::Passed);
}

#[test]
fn a_job_that_ran_while_the_hosts_disk_was_full_says_so() {
    let mut node = Node::new(TART_2_41);
    node.run("");
    let (first, second) = (node.busy_runner(), node.busy_runner());
    node.mac.change(|mac| mac.disk_gb = 32).unwrap();
    node.tell(&first, "exit 0");
    assert_says(&node.ends(&first, Reason::JobEnded), "the host's disk was full");

    // The first VM's deletion frees room, but the harm to the second is done.
    node.mac.change(|mac| mac.disk_gb = 200).unwrap();
    node.mac.crash(second.as_str()).unwrap();
    assert_says(&node.ends(&second, Reason::VmLost), "the host's disk was full");

    let later = node.busy_runner();
    node.tell(&later, "exit 0");
    assert_eq!(node.ends(&later, Reason::JobEnded), "");
}
