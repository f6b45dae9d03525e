//! Whatever goes wrong, a job runs, and its log says why it is cold.

use super::*;

#[track_caller]
fn assert_cold(node: &Node, runner: &RunnerName, said: &str, why: &str) {
    assert!(
        said.starts_with("Build cache: cold, because") && !said.contains("hook failed"),
        "{said}"
    );
    assert_says(said, why);
    assert_says(&node.clone_report(runner, |clone| !clone.is_warm).detail, why);
    assert!(!guest_home(&node.mac, runner).join(".gradle/caches").is_symlink());
}

#[test]
fn a_job_goes_on_without_a_grant_or_a_controller() {
    let node = warm_node();
    let runner = node.busy_runner();
    assert_cold(&node, &runner, &node.job_prints(&runner, &hook(RUN)), "did not hear in time");
    node.grant(&runner, Trust::Write, &app());
    node.assert_discards(&runner, "");

    let runner = node.busy_runner();
    node.controller.refuse_streams(Some(Code::Unavailable));
    until("the node notices", || node.log().contains("not connected"));
    assert_says(&node.job_prints(&runner, &hook(RUN)), "did not hear in time");
}

#[test]
fn a_guest_that_does_not_mount_its_share_costs_no_master() {
    let node = warm_node();
    node.mac.inject(Fault::new(FaultKind::NoShares).times(1)).unwrap();
    let (runner, said) = node.job(Trust::Write, &app());
    assert_cold(&node, &runner, &said, "no answer within 5 s");
    node.assert_discards(&runner, "did not attach");
    node.mac.inject(FaultKind::ShareFlickers).unwrap();
    node.assert_cache_says("first");
}

#[test]
fn a_master_that_a_writer_cannot_attach_is_dropped() {
    let node = node();
    for (fault, why) in [
        (None, "image not recognized"),
        (Some(FaultKind::AttachesReadOnly), "cannot be written to"),
    ] {
        node.write(&app(), "true");
        if let Some(fault) = fault {
            node.mac.inject(Fault::new(fault).times(1)).unwrap();
        } else {
            fs::write(node.master_file(), "garbage").unwrap();
            let (reader, said) = node.job(Trust::Read, &app());
            assert_cold(&node, &reader, &said, why);
            node.assert_discards(&reader, "");
            assert_eq!(node.masters(), [app()]);
        }
        let (writer, said) = node.job(Trust::Write, &app());
        assert_cold(&node, &writer, &said, why);
        assert_eq!((node.pass(&writer).fate, node.masters()), (Some(CloneFate::Damaged), vec![]));
    }
    node.assert_nothing_leaks();
}

#[test]
fn a_slow_attach_costs_the_job_its_cache_and_the_node_no_master() {
    let node = warm_node();
    node.mac.inject(Fault::new(FaultKind::AttachHangs).times(1)).unwrap();
    let (writer, said) = node.job(Trust::Write, &app());
    assert_cold(&node, &writer, &said, "took over 10 s");
    node.assert_discards(&writer, "did not attach");
    node.assert_cache_says("first");
}

#[test]
fn a_daemon_that_outlives_its_job_is_ended_and_an_image_that_stays_busy_is_not_kept() {
    let node = node();
    node.write(&app(), &format!("echo first >{FILE}; sleep 600 >>{FILE} 2>&1 &"));
    let (runner, _) = node.job(Trust::Write, &app());
    node.mac.afflict(runner.as_str(), FaultKind::DetachBusy).unwrap();
    node.assert_discards(&runner, "not detached cleanly");
    node.assert_cache_says("first");
}

#[test]
fn a_vm_that_crashes_is_not_promoted() {
    let node = warm_node();
    let (runner, _) = node.job(Trust::Write, &app());
    node.clone_report(&runner, |clone| clone.is_warm);
    node.mac.crash(runner.as_str()).unwrap();
    node.ends(&runner, Reason::VmLost);
    assert_says(&node.judge(&runner, true).fate_detail, "not detached cleanly");
    node.assert_cache_says("first");
}

#[test]
fn the_hosts_tools_may_fail() {
    for (tool, why) in [("hdiutil", "cannot make an image"), ("cp", "cannot clone")] {
        let node = node();
        node.mac.change(|mac| mac.host.broken_tools = [tool.into()].into()).unwrap();
        let (runner, said) = node.job(Trust::Write, &app());
        assert_cold(&node, &runner, &said, why);
        node.assert_discards(&runner, "");
        node.assert_nothing_leaks();
    }
}

#[test]
fn a_master_whose_file_has_gone_is_forgotten() {
    let node = warm_node();
    fs::remove_file(node.master_file()).unwrap();
    let (runner, said) = node.job(Trust::Read, &app());
    assert_cold(&node, &runner, &said, "cannot clone");
    assert_eq!(node.masters(), []);
}
