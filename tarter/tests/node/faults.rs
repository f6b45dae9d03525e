//! A host, a VM or a controller that fails.

use crate::rig::*;

with_each_tart!(
    fn a_failed_start_names_its_step_and_leaves_nothing(node: &mut Node) {
        node.run("");
        let fails = |node: &Node, step, error, blame| {
            let runner = node.assign();
            let detail = node.ends(&runner, Reason::StartFailed);
            assert!(detail.contains(step) && detail.contains(error), "{detail}");
            let report = node.reported(&runner, |vm| vm.log_tail.contains(error));
            assert_eq!(report.outcome.unwrap().blame, blame, "{detail}");
        };
        let booting = "waiting for the guest";
        for (fault, step, error, blame) in [
            (FaultKind::DiskFull, "cloning the image", "space", Some(FailureCause::Node)),
            (FaultKind::KeychainLocked, booting, "VZErrorDomain", Some(FailureCause::Node)),
            (FaultKind::HostTooOld, booting, "outdated", Some(FailureCause::HostTooOld)),
            (FaultKind::Crash, booting, "due to error", None),
        ] {
            node.mac.inject(Fault::new(fault).times(1)).unwrap();
            fails(node, step, error, blame);
        }
        node.spec.cpu = 1;
        fails(node, "setting its CPU and memory", "at minimum", Some(FailureCause::Image));
        assert_eq!(node.fetches(), 0);
    }

    fn a_guest_that_never_boots_is_given_up(node: &mut Node) {
        node.mac.inject(FaultKind::BootHangs).unwrap();
        node.run("--start-timeout 4s");
        let detail = node.ends(&node.assign(), Reason::StartFailed);
        assert_says(&detail, "waiting for the guest to boot: not started within 4.0s");
        assert_says(&detail, "Guest Agent");
    }

    fn a_config_is_asked_for_again_unless_it_is_refused_for_good(node: &mut Node) {
        node.controller.state.lock().refuse_configs = Some(Code::FailedPrecondition);
        node.run("");
        assert_says(&node.ends(&node.assign(), Reason::StartFailed), "no config for you");
        assert_eq!(node.fetches(), 1);

        node.controller.state.lock().refuse_configs = Some(Code::ResourceExhausted);
        let runner = node.assign();
        until("it has asked again", || node.fetches() > 2);
        node.controller.state.lock().refuse_configs = None;
        node.reported(&runner, |vm| vm.phase == Phase::Running);
    }

    fn a_crash_loses_one_vm(node: &mut Node) {
        node.run("");
        let (unlucky, other) = (node.busy_runner(), node.busy_runner());
        node.mac.crash(unlucky.as_str()).unwrap();
        assert_says(&node.ends(&unlucky, Reason::VmLost), "due to error");
        assert_eq!(node.vms(true), [other.as_str()]);
    }

    fn a_vm_that_will_not_stop_is_killed(node: &mut Node) {
        node.mac.inject(FaultKind::StopHangs).unwrap();
        node.run("--tart-timeout 3s");
        let runner = node.busy_runner();
        node.tell(&runner, "exit 0");
        node.ends(&runner, Reason::JobEnded);
    }

    fn a_vm_holds_its_slot_until_it_is_seen_to_be_gone(node: &mut Node) {
        node.run("");
        let runner = node.busy_runner();
        node.mac.inject(FaultKind::DeleteFails).unwrap();
        node.tell(&runner, "exit 0");
        until("deletion is tried again", || node.calls("delete") > 2);
        assert_eq!(node.status().vms[0].phase, Phase::Stopping);
        node.mac.change(|mac| mac.faults.clear()).unwrap();
        node.ends(&runner, Reason::JobEnded);
    }

    fn other_peoples_vms_take_slots_and_are_never_touched(node: &mut Node) {
        let other_cluster = RunnerName::new(&ClusterId::new([0; 4]), 1).to_string();
        for vm in ["mine", &other_cluster, "spare"] {
            node.mac.create_vm(vm).unwrap();
        }
        let mut others = ["mine", &other_cluster]
            .map(|vm| node.mac.command().args(["run", "--no-graphics", vm]).spawn().unwrap());
        until("they run", || node.vms(true).len() == 2);

        assert_eq!(node.run("").foreign_vms, 2);
        assert_says(&node.ends(&node.assign(), Reason::StartFailed), "mine");
        node.order(&other_cluster.parse().unwrap(), Order::Stop);
        node.mac.inject(FaultKind::ListFails).unwrap();
        node.quicken_heartbeat();
        until("the failure shows", || {
            node.status().checks.iter().any(|check| check.detail.contains("`tart list` failed"))
        });
        assert_eq!(node.status().foreign_vms, 2);
        assert_eq!((node.vms(true).len(), node.vms(false).len()), (2, 3));
        others.iter_mut().for_each(|run| run.kill().and_then(|()| run.wait()).map(drop).unwrap());
    }

    fn a_job_goes_on_without_the_controller_and_its_end_is_told_later(node: &mut Node) {
        node.run("");
        let runner = node.busy_runner();
        node.controller.refuse_streams(Some(Code::Unavailable));
        until("the stream is lost", || node.log().contains("not connected"));
        node.tell(&runner, "exit 0");
        until("the VM is deleted", || node.vms(false).is_empty());
        node.controller.refuse_streams(None);
        node.ends(&runner, Reason::JobEnded);
    }

    fn a_second_mac_with_one_identity_says_so_and_leaves_its_job_alone(node: &mut Node) {
        let first = node.run("").process_id;
        let runner = node.busy_runner();
        node.end(nix::sys::signal::Signal::SIGKILL);
        assert!(first.is_some() && node.run("").process_id != first);
        node.controller.refuse_streams(Some(Code::AlreadyExists));
        until("the clash is logged", || node.log().contains("another Mac is reporting"));
        assert_eq!(node.vms(true), [runner.as_str()]);
        node.tell(&runner, "exit 0");
        until("the job ends by itself", || node.log().contains("its job ended"));
    }

    fn a_removed_node_finishes_its_job_and_gives_the_cure(node: &mut Node) {
        node.run("");
        let runner = node.busy_runner();
        node.controller.refuse_streams(Some(Code::PermissionDenied));
        until("the cure is logged", || node.log().contains("`tarter join` with a new token"));
        node.tell(&runner, "exit 0");
        until("the job ends by itself", || node.log().contains("its job ended"));
        until("the VM is deleted", || node.vms(false).is_empty());
    }
);
