//! The `tart` executable: its store, output, errors, quirks and faults.

use std::process::Command;
use std::time::Duration;

use nix::sys::signal::Signal;
use serde_json::json;
use tartfleet_sim::mac::{Behaviour, Fault, FaultKind, Image, StopCause, TART_2_35, TART_2_41};

use crate::host::{Host, IMAGE, SIM, eventually, finish, signal, spawn};

#[test]
fn a_vm_lives_and_goes_and_all_of_it_is_recorded() {
    let host = Host::new();
    assert_eq!(host.tart("--version").ok(), "2.41.1");
    assert_eq!(host.tart("list --format json").out, "[\n\n]\n");
    host.tart(&format!("clone {IMAGE} vm")).ok();
    host.tart("set --cpu=6 vm --memory 12288 --random-mac").ok();
    let run = host.start("run vm --no-graphics");
    assert!(host.tart("ip vm --wait 30").ok().starts_with("192.168.64."));

    host.tart("set vm --cpu 2").ok();
    let vm = host.json("get vm");
    assert_eq!(json!([vm["CPU"], vm["Memory"], vm["State"]]), json!([2, 12288, "running"]));
    assert!(vm["Size"].is_string() && host.json("list")[0]["Size"].is_u64());
    host.tart("run vm").fails(2, "VM \"vm\" is already running!");

    host.tart("stop vm").ok();
    assert_eq!(finish(run).ok(), "Stopping VM...");
    let home = host.mac.vms().unwrap().remove(0).home;
    assert!(home.join("actions-runner/run.sh").exists());
    host.tart("delete vm").ok();
    assert!(host.mac.vms().unwrap().is_empty() && !home.exists());

    let record = host.mac.record().unwrap();
    assert_eq!(record.calls()[2], ["clone", IMAGE, "vm"]);
    assert_eq!(record.booted(), [("vm", 6, 12288)]);
    assert_eq!(record.stopped(), [("vm", StopCause::Interrupted)]);
    assert_eq!((record.cloned(), record.deleted()), (vec!["vm"], vec!["vm"]));
}

#[test]
fn mistakes_get_tarts_texts_and_codes() {
    let host = Host::new();
    host.mac.create_vm("base").unwrap();
    for (line, code, text) in [
        ("clone nope new", 2, "the specified VM \"nope\" does not exist"),
        ("delete nope base", 2, "the specified VM \"nope\" does not exist"),
        ("get example.com/a:1", 2, "does not exist"),
        ("run nope", 1, "Error: the specified VM \"nope\" does not exist"),
        ("stop base", 2, "VM \"base\" is not running"),
        ("exec base true", 2, "VM \"base\" is not running"),
        ("ip base", 1, "no IP address found, is your VM running?"),
        ("set base --cpu 1", 1, "VM should have 2 CPU cores at minimum (requested 1)"),
        ("set base --memory 1024", 1, "4294967296 bytes of memory at minimum"),
        ("set base --disk-size 40", 1, "40 GB should be larger than the current disk size of 50"),
        ("fqn example.com/a:1", 1, "is not a digest and doesn't point to a digest"),
        ("pull example.com/../../a", 1, "failed to parse remote name"),
        ("clone base ..", 64, "local name"),
        ("run base --detach", 64, "Usage"),
    ] {
        host.tart(line).fails(code, text);
    }
    assert_eq!(host.tart("list -q --format json").ok(), "base");
}

#[test]
fn a_third_vm_is_refused_as_is_one_whose_slot_has_leaked() {
    let host = Host::new();
    let runs = [host.boot("a"), host.boot("b")];
    finish(host.launch("c")).fails(1, "exceeds the system limit (other running VMs: a, b)");

    host.mac.power_off().unwrap();
    assert_eq!(runs.map(|run| finish(run).code), [None, None]);
    host.mac.change(|mac| mac.leaked_slots = 2).unwrap();
    assert_eq!(host.tart("run c").err, "The number of VMs exceeds the system limit\n");

    let record = host.mac.record().unwrap();
    assert_eq!((record.peak_running(), record.over_limit()), (2, vec!["c", "c"]));
    assert!(host.mac.vms().unwrap().iter().map(|vm| vm.running).eq([false; 3]));
}

#[test]
fn tart_2_35_replaces_a_live_vm_and_misreports_deleting_one() {
    let host = Host::with(Behaviour { version: TART_2_35, ..Behaviour::default() });
    let _runs = [host.boot("a"), host.boot("b")];
    host.tart("delete a").fails(2, "the specified VM \"a\" does not exist");
    host.tart(&format!("clone {IMAGE} a --overwrite")).fails(64, "--overwrite");
    host.tart(&format!("clone {IMAGE} a")).ok();

    assert_eq!(host.json("get a")["State"], "stopped");
    host.tart("run a").fails(1, "exceeds the system limit (other running VMs: b)");
    assert_eq!(host.mac.record().unwrap().replaced_live(), ["a"]);
}

#[test]
fn later_releases_ask_before_replacing_and_delete_truthfully() {
    let host = Host::with(Behaviour { version: TART_2_41, ..Behaviour::default() });
    let _run = host.boot("a");
    host.tart("delete a").fails(1, "VM \"a\" is running");
    host.tart(&format!("clone {IMAGE} a")).fails(64, "already exists, use --overwrite");
    host.tart(&format!("clone {IMAGE} a --overwrite")).ok();
}

#[test]
fn a_pulled_tag_gives_two_rows_and_only_pull_follows_it() {
    let host = Host::new();
    let progress = finish(spawn(host.mac.command().args(["pull", IMAGE]).env_remove("CI"))).ok();
    assert!(progress.contains("(24.0 GB compressed)...\n0%\n\x1b["), "{progress}");
    let first = host.tart(&format!("fqn {IMAGE}")).ok();
    assert_eq!(host.tart("list --source oci -q").ok(), format!("{IMAGE}\n{first}"));
    assert!(host.tart("list --format json").ok().contains(r"example.com\/ci\/xcode:26"));
    assert!(host.tart(&format!("pull {IMAGE}")).ok().ends_with("already cached and linked!"));

    let moved = Image { revision: 1, ..Image::default() };
    host.mac.change(|mac| _ = mac.images.insert(IMAGE.into(), moved)).unwrap();
    host.tart(&format!("clone {IMAGE} vm")).ok();
    assert_eq!(host.tart(&format!("fqn {IMAGE}")).ok(), first);
    host.tart(&format!("pull {IMAGE}")).ok();
    assert!(!host.tart("list -q").ok().contains(&first), "the old digest goes");
    assert_eq!(host.mac.record().unwrap().pulled(), [IMAGE, IMAGE]);

    host.tart(&format!("pull {first}")).ok();
    host.tart(&format!("delete {IMAGE}")).ok();
    assert_eq!(host.tart("list --source oci -q").ok(), first, "one pulled by digest stays");
}

#[test]
fn a_fault_strikes_only_as_often_as_it_is_told_to() {
    let host = Host::new();
    host.mac.create_vm("vm").unwrap();
    let pull = format!("pull {IMAGE}");
    for (kind, line, text) in [
        (FaultKind::ImageMissing, pull.as_str(), "code: 404"),
        (FaultKind::PullDenied, &pull, "AuthFailed"),
        (FaultKind::PullBreaks, &pull, "connection was lost"),
        (FaultKind::DiskFull, "clone vm new", "No space left on device"),
        (FaultKind::KeychainLocked, "run vm", "VZErrorDomain Code=-9"),
        (FaultKind::HostTooOld, "run vm", "host macOS version is outdated"),
        (FaultKind::DeleteFails, "delete vm", "Input/output error"),
        (FaultKind::ListFails, "list", "Input/output error"),
    ] {
        host.mac.inject(Fault::new(kind).times(1)).unwrap();
        host.tart(line).fails(1, text);
    }
    assert_eq!(host.tart("list -q").ok(), "vm");
    host.tart(&pull).ok();
}

#[test]
fn a_broken_image_is_known_by_its_digest_and_its_crash_exits_zero() {
    let (host, other) = (Host::new(), Host::new());
    let broken = "registry.example.com/ci/xcode:27";
    other.mac.cache_image(broken).unwrap();
    let digest = other.tart(&format!("fqn {broken}")).ok();
    host.mac.inject(Fault::new(FaultKind::Crash).image(broken)).unwrap();

    host.tart(&format!("clone {digest} bad")).ok();
    assert!(host.tart("run bad").ok().contains("due to error"));
    let good = host.boot("good");
    host.mac.crash("good").unwrap();
    assert!(finish(good).ok().contains("due to error"));
}

#[test]
fn a_guest_that_has_not_booted_cannot_be_reached() {
    let (slow, hung, silent) = (Host::new(), Host::new(), Host::new());
    slow.mac.change(|mac| mac.delays.boot = Duration::from_secs(3600)).unwrap();
    hung.mac.inject(FaultKind::BootHangs).unwrap();
    silent.mac.inject(FaultKind::AgentSilent).unwrap();
    let _runs = [slow.launch("vm"), hung.launch("vm"), silent.boot("vm")];
    for host in [&slow, &hung, &silent] {
        host.await_boots(1);
        host.tart("exec vm true").fails(1, "is the Tart Guest Agent running?");
    }
    assert_eq!(hung.tart("ip vm").err, "no IP address found\n");
}

#[test]
fn stop_kills_at_its_timeout_unless_it_hangs() {
    let host = Host::new();
    host.mac.inject(Fault::new(FaultKind::InterruptIgnored).times(1)).unwrap();
    let deaf = host.boot("deaf");
    host.tart("stop deaf --timeout 1").ok();
    assert_eq!(finish(deaf).code, None);

    let run = host.boot("vm");
    host.mac.inject(Fault::new(FaultKind::StopHangs).times(1)).unwrap();
    let mut stop = host.start("stop vm --timeout 0");
    eventually("stop hangs", || host.mac.behaviour().unwrap().faults[1].times == Some(0));
    signal(&run, Signal::SIGUSR2);
    host.tart("exec vm true").ok();
    assert!(stop.try_wait().unwrap().is_none());
    signal(&run, Signal::SIGINT);
    assert_eq!(finish(run).ok(), "Requesting guest OS to stop...\nStopping VM...");
    finish(stop).ok();
}

#[test]
fn tart_home_is_used_unless_it_is_a_real_tarts() {
    let host = Host::new();
    let [fresh, used, default] = ["fresh", "used", ".tart"].map(|name| host.dir.path().join(name));
    std::fs::create_dir_all(used.join("vms/precious")).unwrap();
    for (home, vm) in [(&fresh, "a"), (&used, "b"), (&default, "c")] {
        let mut tart = host.mac.with_tart_home(home).command();
        finish(spawn(tart.args(["clone", IMAGE, vm]).env("HOME", host.dir.path()))).ok();
    }
    assert!(fresh.join("vms/a/config.json").exists());
    assert!(!used.join("vms/b").exists() && !default.exists());
    assert_eq!(host.mac.vms().unwrap().len(), 3);
}

#[test]
fn a_mac_made_from_the_shell_needs_no_environment() {
    let dir = tempfile::tempdir().unwrap();
    let flags = "mac m --tart-version 2.34.0 --vm base --fault keychain-locked".split(' ');
    let tart = finish(spawn(Command::new(SIM).args(flags).current_dir(dir.path()))).ok();
    let call = |line: &str| finish(spawn(Command::new(&tart).env_clear().args(line.split(' '))));
    assert_eq!(call("--version").ok(), "2.34.0");
    call("run base").fails(1, "security error");
}
