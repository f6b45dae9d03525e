//! VMs outlive the daemon, and the next one takes them on.

use std::{fs, time::Duration};

use nix::sys::signal::Signal::{SIGINT, SIGKILL, SIGTERM};

use crate::rig::*;

with_each_tart!(
    fn a_job_survives_every_way_of_ending_the_daemon(node: &mut Node) {
        node.run("");
        let runner = node.busy_runner();
        for signal in [SIGINT, SIGTERM, SIGKILL] {
            assert_eq!(node.end(signal).success(), signal != SIGKILL);
            let first = &node.run("").vms[0];
            assert!(first.phase == Phase::Running && first.handed_over && first.job_started);
            node.reported(&runner, |vm| vm.guest_heard);
        }
        let configs = node.configs(&runner);
        assert_eq!((configs.lines().count(), node.fetches()), (1, 1));
        node.tell(&runner, "exit 0");
        node.ends(&runner, Reason::JobEnded);
    }

    fn a_job_that_came_and_went_unseen_is_reported_until_that_is_heard(node: &mut Node) {
        node.run("");
        let runner = node.idle_runner();
        node.end(SIGKILL);
        node.tell(&runner, &format!("{TAKE_JOB}; exit 0"));
        node.run("");
        node.ends(&runner, Reason::JobEnded);

        node.end(SIGKILL);
        assert_eq!(node.run("").vms[0].phase, Phase::Finished);
        node.heartbeats(3);
        assert_eq!((node.status().vms.len(), node.calls("clone")), (1, 1));
    }

    fn a_restart_does_not_reset_the_clock_of_a_job(node: &mut Node) {
        node.spec.job_timeout = Duration::from_secs(3);
        node.run("");
        let runner = node.busy_runner();
        let overdue = std::time::Instant::now() + node.spec.job_timeout;
        node.end(SIGKILL);
        until("the job is overdue", || std::time::Instant::now() > overdue);
        node.run("");
        node.ends(&runner, Reason::JobTimeout);
        assert!(node.reports(&runner).iter().all(|vm| !vm.guest_heard));
    }

    fn a_booted_vm_goes_on_to_its_hand_over(node: &mut Node) {
        node.controller.state.lock().refuse_configs = Some(Code::Unavailable);
        node.run("");
        let runner = node.assign();
        until("it asks for its config", || node.fetches() > 0);
        node.end(SIGKILL);
        node.controller.state.lock().refuse_configs = None;
        assert_eq!(node.run("").vms[0].phase, Phase::Creating);
        node.reported(&runner, |vm| vm.guest_heard);
        assert_eq!(node.calls("clone"), 1);
    }

    fn a_half_made_vm_is_cleared_away(node: &mut Node) {
        node.run("");
        let runner = node.runner_stuck_in("set");
        node.end(SIGTERM);
        node.run("");
        node.ends(&runner, Reason::NodeLost);
    }

    fn a_hand_over_that_was_lost_is_not_repeated(node: &mut Node) {
        // This `exec` greets as the guest would, and drops the config.
        let guest = "printf 'tartfleet %s\\n' ready prepared 'version none' 'network up'; cat >/dev/null; exit 1";
        node.before_tart(&format!("if [ $1 = exec ]; then {guest}; fi"));
        node.controller.state.lock().on_grant = None;
        node.run("");
        let runner = node.assign();
        node.reported(&runner, |vm| vm.handed_over);
        until("it boots", || node.record().booted().len() == 1);
        node.end(SIGKILL);
        node.before_tart("");
        node.run("");
        assert_says(&node.ends(&runner, Reason::NodeLost), "during the hand-over");
        assert_eq!(node.fetches(), 1);
    }

    fn after_a_host_crash_our_clones_go_and_nobody_elses(node: &mut Node) {
        node.mac.create_vm("mine").unwrap();
        node.run("");
        let runners = [node.busy_runner(), node.idle_runner()];
        node.end(SIGKILL);
        node.mac.power_off().unwrap();
        node.run("");
        for runner in &runners {
            assert_says(&node.ends(runner, Reason::NodeLost), "crash or restart of the host");
        }
        assert_eq!(node.vms(false), ["mine"]);
        node.busy_runner();
    }

    fn an_adopted_vm_that_will_not_stop_is_forced_and_its_neighbour_goes_on(node: &mut Node) {
        node.run("");
        let (stubborn, other) = (node.busy_runner(), node.busy_runner());
        node.end(SIGKILL);
        node.mac.inject(FaultKind::StopHangs).unwrap();
        node.run("--tart-timeout 3s");
        node.tell(&stubborn, "exit 0");
        node.reported(&stubborn, |vm| vm.phase == Phase::Stopping);
        assert_eq!(node.vms(true).len(), 2, "it holds its slot while its process lives");
        node.ends(&stubborn, Reason::JobEnded);
        assert_eq!(node.vms(true), [other.as_str()]);
        node.reported(&other, |vm| vm.phase == Phase::Running && vm.guest_heard);
    }

    fn a_guest_that_is_left_alone_shuts_itself_down(node: &mut Node) {
        node.run("--guest-linger 1s");
        let runner = node.busy_runner();
        node.end(SIGTERM);
        node.tell(&runner, "exit 0");
        until("the VM is off", || node.vms(true).is_empty());
        node.run("");
        node.ends(&runner, Reason::JobEnded);
    }

    fn with_no_note_a_running_vm_is_adopted_and_a_stopped_one_deleted(node: &mut Node) {
        node.run("");
        let runner = node.busy_runner();
        node.end(SIGKILL);
        node.unassign(&runner);
        fs::write(node.path(&format!("data/node/vms/{runner}/note.json")), "{").unwrap();
        node.mac.create_vm(node.new_name().as_str()).unwrap();

        let first = node.run("").vms;
        assert!(first.len() == 1 && first[0].handed_over && first[0].spec.cpu == 3, "{first:?}");
        until("the stopped one is deleted", || node.vms(false) == [runner.as_str()]);
        node.reported(&runner, |vm| vm.job_started);
        node.tell(&runner, "exit 0");
        until("the job is over", || node.vms(false).is_empty());
    }

    fn a_job_is_reported_and_left_alone_while_tart_fails(node: &mut Node) {
        node.run("");
        let runner = node.busy_runner();
        node.end(SIGKILL);
        node.before_tart("echo broken >&2; exit 1");
        node.run("");
        node.heartbeats(10);
        assert!(node.statuses().iter().all(|status| status.vms[0].phase == Phase::Running));
        node.before_tart("");
        node.tell(&runner, "exit 0");
        node.ends(&runner, Reason::JobEnded);
    }
);
