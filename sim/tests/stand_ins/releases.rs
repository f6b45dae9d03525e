//! The faults of particular releases of Tart, and what a failed pull leaves behind.

use tartfleet_sim::mac::{DiskFormat, Fault, FaultKind, TART_2_34, TART_2_37};

use crate::host::{Host, IMAGE, finish};

#[test]
fn on_tart_2_37_one_running_asif_vm_or_one_image_that_is_too_new_breaks_every_listing() {
    let host = Host::new();
    let new = "registry.example.com/ci/xcode:99";
    host.mac
        .change(|mac| {
            mac.images.entry(IMAGE.into()).or_default().disk_format = DiskFormat::Asif;
            mac.images.entry(new.into()).or_default().oldest_host = 99;
        })
        .unwrap();
    let _run = host.boot("vm");
    host.mac.cache_image(new).unwrap();
    host.tart("list").ok();

    host.mac.change(|mac| mac.version = TART_2_37).unwrap();
    host.tart("list -q").fails(1, "image info --plist");
    host.tart("get vm").fails(1, "image info --plist");
    host.tart("stop vm").ok();
    host.tart("list").fails(1, "host macOS version is outdated");
    host.tart("list --source local").ok();
}

#[test]
fn before_tart_2_39_a_second_exec_can_end_the_vm() {
    let host = Host::new();
    let run = host.boot("vm");
    host.mac.inject(FaultKind::SecondExecCrashes).unwrap();
    host.tart("exec vm true").ok();
    host.tart("exec vm true").ok();

    host.mac.change(|mac| mac.version = TART_2_34).unwrap();
    host.tart("exec vm true").ok();
    host.tart("exec vm true").fails(1, "Transport became inactive");
    assert_eq!(finish(run).code, None);
}

#[test]
fn a_pull_resumes_unless_another_command_came_in_between() {
    let (host, pull) = (Host::new(), format!("pull {IMAGE}"));
    host.mac.inject(Fault::new(FaultKind::PullBreaks).times(2)).unwrap();
    host.tart(&pull).fails(1, "connection was lost");
    host.tart("list").ok();
    host.tart(&pull).fails(1, "connection was lost");
    host.tart(&pull).ok();
    assert_eq!(host.mac.record().unwrap().resumed(), [50]);
}
