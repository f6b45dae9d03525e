//! A guest boots in time, runs at full speed with the right clock, and is missed when it reboots.

use std::fs;

use tartfleet_sim::mac::TART_2_41;

use crate::{controller::JIT_CONFIG, rig::*};

fn running(flags: &str, faults: &[Fault]) -> Node {
    let mut node = Node::new(TART_2_41);
    node.mac.change(|mac| mac.faults = faults.to_vec()).unwrap();
    node.run(flags);
    node
}

fn calls(node: &Node, verb: &str) -> Vec<String> {
    let record = node.mac.record().unwrap();
    record.calls().iter().filter(|call| call[0] == verb).map(|call| call.join(" ")).collect()
}

#[test]
fn by_default_a_job_has_a_fast_disk_full_priority_and_the_right_time() {
    let node = running("", &[]);
    let before = tartfleet_service::now().unix_millis() / 1000;
    let runner = node.busy_runner();
    assert_says(&calls(&node, "run")[0], "--root-disk-opts=sync=none,caching=cached");
    assert!(!calls(&node, "set").concat().contains("--random-serial"));
    assert_eq!(node.job_prints(&runner, "ps -o pri= -p $$").trim(), "31");
    let guests_time: i64 = node.job_prints(&runner, "date +%s").trim().parse().unwrap();
    assert!(guests_time >= before - 2, "{guests_time} is before {before}");

    let folder = guest_home(&node.mac, &runner).join(".tartfleet").join(runner.as_str());
    assert!(!fs::read_to_string(folder.join("runner.plist")).unwrap().contains(JIT_CONFIG));
    assert!(!folder.join("environment").exists());
}

#[test]
fn a_pool_sets_its_vms_disk_display_and_serial_number() {
    let mut node = running("", &[]);
    let (disk_size, display) = ("200GB".parse().ok(), "1920x1080".parse().ok());
    node.spec.guest =
        GuestSettings { disk_size, display, random_serial: true, ..Default::default() };
    let runner = node.idle_runner();
    let get = node.mac.command().args(["get", runner.as_str(), "--format=json"]).output().unwrap();
    let vm: serde_json::Value = serde_json::from_slice(&get.stdout).unwrap();
    assert_eq!((&vm["Disk"], &vm["Display"]), (&200.into(), &"1920x1080".into()));
    assert_says(&calls(&node, "set")[0], "--random-serial");
}

#[test]
fn a_guest_that_cannot_be_set_up_still_runs_its_job_and_the_node_says_what_is_amiss() {
    let node = running("", &[FaultKind::NoSudo.into(), FaultKind::NoLaunchd.into()]);
    let runner = node.busy_runner();
    let check = node.check("guest", CheckState::Warning);
    node.tell(&runner, "exit 0");
    node.ends(&runner, Reason::JobEnded);
    let log = node.runner_log(&runner);
    for words in ["cannot turn off com.openssh.sshd", "the clock is", "jobs are throttled"] {
        assert_says(&log, &format!("[tarter] {words}"));
        assert_says(&check, words);
    }
    assert!(log.ends_with("[tarter] its job ended\n"), "{log}");

    node.mac.change(|mac| mac.faults.clear()).unwrap();
    node.busy_runner();
    node.check("guest", CheckState::Passed);
}

#[test]
fn a_boot_that_never_answers_is_given_up_long_before_the_start_is() {
    let node = running("--boot-timeout 2s", &[FaultKind::BootHangs.into()]);
    for limit in ["2.0s", "4.0s"] {
        let detail = node.ends(&node.assign(), Reason::StartFailed);
        assert_says(&detail, &format!("did not answer within {limit}"));
        assert_says(&detail, "Setup Assistant");
    }
}

#[test]
fn a_failed_control_socket_ends_the_start_at_once() {
    let node = running("", &[FaultKind::ControlSocketFails.into()]);
    assert_says(&node.ends(&node.assign(), Reason::StartFailed), "Failed to run control socket");
}

#[test]
fn the_test_vm_is_like_a_jobs() {
    let node = Node::new(TART_2_41);
    assert!(node.doctor("").1);
    let run = &calls(&node, "run")[0];
    for flag in ["--no-audio", "--no-clipboard", "--net-softnet", "--root-disk-opts"] {
        assert_says(run, flag);
    }
    assert!(!calls(&node, "set").concat().contains("--cpu"));
}

#[test]
fn a_reboot_in_a_job_frees_the_slot_though_tart_passes_on_no_hang_up() {
    let node = running("--tart-timeout 20s", &[]);
    let (quiet, rebooted) = (node.busy_runner(), node.busy_runner());
    node.tell(&rebooted, "sudo reboot");
    assert_eq!(node.ends(&rebooted, Reason::JobEnded), "the runner was killed or vanished");
    let follows =
        calls(&node, "exec").into_iter().filter(|call| call.ends_with(&format!("{quiet} follow")));
    assert_eq!((follows.count(), node.vms(true)), (0, vec![quiet.to_string()]));
}

#[test]
fn a_guest_whose_agent_dies_is_missed_and_keeps_its_job_until_it_is_back() {
    let node = running("--tart-timeout 20s", &[]);
    let runner = node.busy_runner();
    node.mac.afflict(runner.as_str(), FaultKind::AgentSilent).unwrap();
    assert_eq!(node.reported(&runner, |vm| !vm.guest_heard).phase, Phase::Running);
    node.mac.cure(runner.as_str(), FaultKind::AgentSilent).unwrap();
    node.reported(&runner, |vm| vm.guest_heard && vm.phase == Phase::Running);
    node.tell(&runner, "exit 0");
    assert_eq!(node.ends(&runner, Reason::JobEnded), "");
}

#[test]
fn a_guest_that_freezes_in_the_hand_over_counts_as_started_and_unheard() {
    let node = running("", &[]);
    let guest = "printf 'tartfleet %s\\n' ready prepared 'version none' 'network up'; cat >/dev/null; exec sleep 60";
    node.before_tart(&format!("if [ $1 = exec ]; then {guest}; fi"));
    node.controller.state.lock().on_grant = None;
    let runner = node.assign();
    let report = node.reported(&runner, |vm| vm.phase == Phase::Running);
    assert!(!report.guest_heard && !report.listened);
}

#[test]
fn a_step_that_hangs_in_a_guest_fails_the_start_with_the_guests_last_words() {
    let node = running("--guest-timeout 2s", &[]);
    for (answers, step) in
        [("ready", "setting up the guest"), ("ready prepared", "supplying the runner program")]
    {
        let guest = format!(
            "printf 'tartfleet %s\\n' {answers}; sleep 0.3; echo 'disk0 is busy' >&2; exec cat >/dev/null 3>&1"
        );
        node.before_tart(&format!("if [ $1 = exec ]; then {guest}; fi"));
        let detail = node.ends(&node.assign(), Reason::StartFailed);
        assert_says(
            &detail,
            &format!("{step}: the guest was not done within 2.0s: it last said: disk0 is busy"),
        );
    }
}

#[test]
fn the_end_of_a_long_log_is_collected_from_a_guest_whose_output_stalls() {
    let node = running("", &[FaultKind::ExecStalls.into()]);
    let runner = node.busy_runner();
    let long_lines = r#"perl -e 'print "$_ ", "word " x 700, "\n" for 1..100'"#;
    node.tell(&runner, &format!("mkdir _diag; {long_lines} >_diag/Worker_1.log"));
    node.tell(&runner, "echo the cause >>_diag/Worker_1.log; exit 1");
    node.ends(&runner, Reason::JobEnded);
    assert_says(&node.runner_log(&runner), "[diag] the cause");
}
