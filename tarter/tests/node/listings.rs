//! A `tart list` or a `tart get` that fails takes no Mac out of service.

use std::fs;

use nix::sys::signal::Signal::SIGTERM;
use tartfleet_sim::mac::TART_2_41;

use crate::{
    disk::deleted_images,
    images::{becomes, want},
    rig::{CheckState::*, *},
};

const BAD: &str = "registry.example.com:5000/ci/bad:1";

fn has_never_failed(node: &Node) -> bool {
    node.statuses().iter().flat_map(|status| &status.checks).all(|check| check.state != Failed)
}

/// Breaks every listing and every `get` for as long as a VM exists.
fn break_with_any_vm(node: &Node) {
    let vms = node.path("tart home/vms");
    let fail = r#"echo "cannot read the disk" >&2; exit 1"#;
    node.before_tart(&format!(
        r#"case $1 in list | get) [ -z "$(ls '{}')" ] || {{ {fail}; }} ;; esac"#,
        vms.display()
    ));
}

with_each_tart!(
    fn jobs_run_while_our_own_vms_break_every_listing(node: &mut Node) {
        break_with_any_vm(node);
        node.run("");
        let warm = node.warm_runner();
        node.quicken_heartbeat();
        until("the status says so", || {
            node.check("tart", Warning).contains("cannot read the disk")
        });

        let cold = node.busy_runner();
        node.order(&warm, Order::Run);
        node.reported(&warm, |vm| vm.phase == Phase::Running);
        assert_says(&node.ends(&node.assign(), Reason::StartFailed), "a Mac runs 2 macOS VMs");

        node.end(SIGTERM);
        node.run("");
        node.reported(&cold, |vm| vm.guest_heard);
        node.tell(&cold, "exit 0");
        node.ends(&cold, Reason::JobEnded);
        assert!(has_never_failed(node) && node.record().over_limit().is_empty());
    }

    fn without_a_listing_no_live_vm_is_replaced_and_only_our_leftovers_go(node: &mut Node) {
        node.run("");
        let runner = node.busy_runner();
        node.end(SIGTERM);
        fs::remove_dir_all(node.path("data/node/vms")).unwrap();
        node.mac.create_vm(node.new_name().as_str()).unwrap();
        node.mac.create_vm("theirs").unwrap();
        node.mac.inject(FaultKind::ListFails).unwrap();
        node.mac.inject(FaultKind::GetFails).unwrap();

        node.run("");
        node.reported(&runner, |vm| vm.guest_heard);
        until("the leftover goes", || node.vms(false) == [runner.as_str(), "theirs"]);
        assert_eq!(node.record().cloned(), [runner.as_str()]);
    }
);

#[test]
fn an_image_of_ours_that_breaks_every_listing_is_deleted_once_it_is_unused() {
    let mut node = Node::new(TART_2_41);
    node.mac.inject(Fault::new(FaultKind::ListFails).image(BAD)).unwrap();
    want(&node, &[BAD, IMAGE]);
    node.run("");
    node.quicken_heartbeat();
    becomes(&node, BAD, ImageState::Ready);
    node.check("tart", Warning);
    node.busy_runner();

    want(&node, &[IMAGE]);
    node.check("tart", Passed);
    assert_eq!(deleted_images(&node), [BAD]);
    assert!(has_never_failed(&node));
}

#[test]
fn a_node_that_can_neither_list_nor_read_its_vms_fails_but_not_at_once() {
    let mut node = Node::new(TART_2_41);
    let vms = node.path("tart home/vms");
    fs::remove_dir(&vms).and_then(|()| fs::write(&vms, "")).unwrap();
    node.before_tart(r#"[ $1 != --version ] || { echo 2.41.1; exit; }"#);
    assert!(node.run("").checks.iter().any(|check| check.name == "tart" && check.state == Warning));
    node.quicken_heartbeat();
    assert_says(&node.check("tart", Failed), "`tart list` failed");

    fs::remove_file(&vms).unwrap();
    node.check("tart", Passed);
}
