//! The checks in the heartbeat, and the test VM behind two of them.

use std::time::Duration;

use nix::sys::signal::Signal::{SIGKILL, SIGTERM};
use tartfleet_sim::mac::{Host, Keychain, TART_2_41};

use crate::{
    images::want,
    rig::{CheckState::*, *},
};

const BROKEN: &str = "registry.example.com/ci/broken:1";

impl Node {
    pub fn give_images(&self, images: &[&str]) {
        images.iter().for_each(|image| self.mac.cache_image(image).unwrap());
        want(self, images);
    }

    /// Waits until the check is in this state, and returns it as `doctor` would print it.
    #[track_caller]
    pub fn check(&self, name: &str, state: CheckState) -> String {
        eventually(&format!("{name} is {state:?}"), || {
            let mut checks = self.status().checks.into_iter();
            checks
                .find(|check| check.name == name && check.state == state)
                .map(|check| check.to_string())
        })
    }

    #[track_caller]
    fn becomes_ready(&self) {
        // An old release of Tart works, with a warning.
        let is_well =
            |check: &Check| check.state == Passed || check.name == "tart" && check.state == Warning;
        until("every check passes", || self.status().checks.iter().all(is_well));
    }

    pub fn test_vms_cloned(&self) -> usize {
        self.mac.record().unwrap().cloned().len() - self.record().cloned().len()
    }

    pub fn quarantine(&self) -> Option<Time> {
        let since = Some(tartfleet_service::now());
        self.controller.assignment.send_modify(|assignment| assignment.test_since = since);
        since
    }

    /// Stops the daemon, once the disk has what it last reported.
    fn stop_and_remember(&mut self) {
        until("the checks are saved", || self.doctor("").0.starts_with(&self.status().checks));
        self.end(SIGTERM);
    }
}

with_each_tart!(
    fn a_test_vm_boots_once_after_each_boot_of_the_host(node: &mut Node) {
        node.run("");
        assert_says(&node.check("boot", Pending), "no image");
        node.give_images(&[IMAGE]);
        node.becomes_ready();
        assert!(node.statuses().iter().any(|status| status.foreign_vms == 1));
        assert_eq!((node.status().foreign_vms, node.vms(false).len()), (0, 0));

        node.stop_and_remember();
        assert!(node.run("").checks.iter().all(Check::allows_work));
        node.heartbeats(3);
        assert_eq!(node.test_vms_cloned(), 1);

        node.end(SIGTERM);
        node.mac.reboot().unwrap();
        assert!(!node.run("").checks.iter().all(Check::allows_work));
        node.becomes_ready();
        assert_eq!(node.test_vms_cloned(), 2);
    }

    fn a_runners_boot_is_as_good_as_a_test(node: &mut Node) {
        node.run("");
        node.idle_runner();
        node.give_images(&[IMAGE]);
        node.becomes_ready();
        node.heartbeats(3);
        assert_eq!(node.test_vms_cloned(), 0);
    }

    fn a_host_with_a_locked_keychain_gets_no_work_until_it_is_unlocked(node: &mut Node) {
        node.mac.change(|mac| mac.host.keychain = Keychain::Locked).unwrap();
        node.give_images(&[IMAGE]);
        node.run("");
        assert_says(&node.check("keychain", Failed), "security unlock-keychain");
        until("the probe says why", || node.http_get("/readyz").contains("keychain is locked"));
        node.mac.change(|mac| mac.host.keychain = Keychain::Unlocked).unwrap();
        node.becomes_ready();
        assert_eq!(node.test_vms_cloned(), 1);
    }

    fn a_fault_that_only_a_boot_shows_fails_the_node_until_it_is_cured(node: &mut Node) {
        node.give_images(&[IMAGE]);
        node.mac.inject(FaultKind::KeychainLocked).unwrap();
        node.run("");
        assert_says(&node.check("boot", Failed), "security unlock-keychain");
        node.mac.change(|mac| mac.faults = vec![FaultKind::DiskFull.into()]).unwrap();
        until("the next fault shows", || node.check("boot", Failed).contains("free some space"));
        node.mac.change(|mac| mac.faults.clear()).unwrap();
        node.becomes_ready();
        assert!(node.vms(false).is_empty());
    }

    fn a_broken_image_fails_no_node(node: &mut Node) {
        node.mac.inject(Fault::new(FaultKind::Crash).image(BROKEN)).unwrap();
        node.give_images(&[BROKEN]);
        node.run("");
        assert_says(&node.check("boot", Warning), "due to error");

        node.end(SIGTERM);
        node.mac.reboot().unwrap();
        node.give_images(&[BROKEN, IMAGE]);
        node.run("");
        node.becomes_ready();
        assert_eq!(node.test_vms_cloned(), 3);
    }

    fn a_quarantined_node_tests_beside_its_jobs_until_a_vm_passes(node: &mut Node) {
        node.run("");
        let (first, _second) = (node.busy_runner(), node.busy_runner());
        node.mac.inject(Fault::new(FaultKind::Crash).times(2)).unwrap();
        node.give_images(&[IMAGE]);
        let since = node.quarantine();
        node.heartbeats(5);
        assert_eq!((node.test_vms_cloned(), node.status().passed_test), (0, None));

        node.tell(&first, "exit 0");
        until("a test passes", || node.status().passed_test == since);
        assert_eq!((node.test_vms_cloned(), node.vms(false).len()), (3, 1));
        assert!(node.record().over_limit().is_empty());
    }

    fn a_guest_that_does_not_answer_passes_no_test(node: &mut Node) {
        node.mac.inject(FaultKind::AgentSilent).unwrap();
        node.give_images(&[IMAGE]);
        node.quarantine();
        node.run("--start-timeout 4s");
        assert_says(&node.check("boot", Warning), "waiting for the guest to answer");
        assert_eq!(node.status().passed_test, None);
    }

    fn a_test_vm_makes_way_for_runners(node: &mut Node) {
        node.mac.inject(FaultKind::BootHangs).unwrap();
        node.give_images(&[IMAGE]);
        node.run("");
        until("the test VM hangs", || node.mac.record().unwrap().booted().len() == 1);
        node.mac.change(|mac| mac.faults.clear()).unwrap();
        for runner in [node.assign(), node.assign()] {
            node.reported(&runner, |vm| vm.guest_heard);
        }
        assert_eq!((node.vms(false).len(), node.record().over_limit().len()), (2, 0));
    }

    fn a_test_vm_left_by_a_crash_is_deleted_and_no_other(node: &mut Node) {
        node.mac.create_vm("tf-00000000-test-00000000").unwrap();
        node.mac.inject(FaultKind::BootHangs).unwrap();
        node.give_images(&[IMAGE]);
        node.run("");
        until("the test VM runs", || node.vms(true).len() == 1);
        node.end(SIGKILL);
        node.give_images(&[]);
        node.run("");
        until("it is deleted", || node.vms(false) == ["tf-00000000-test-00000000"]);
    }

    fn leaked_slots_fail_the_node_until_two_vms_can_run(node: &mut Node) {
        node.mac.change(|mac| mac.leaked_slots = 1).unwrap();
        node.give_images(&[IMAGE]);
        node.run("");
        node.becomes_ready();
        let lucky = node.busy_runner();
        node.ends(&node.assign(), Reason::StartFailed);
        assert_says(&node.check("slots", Failed), "reboot");

        // One VM at a time still boots, which is no cure.
        node.tell(&lucky, "exit 0");
        node.ends(&lucky, Reason::JobEnded);
        let refusals = node.record().over_limit().len();
        until("two test VMs are tried", || node.record().over_limit().len() > refusals);
        node.check("slots", Failed);
        node.mac.change(|mac| mac.leaked_slots = 0).unwrap();
        node.becomes_ready();
        assert!(node.vms(false).is_empty());
    }

    fn leaked_slots_outlast_the_daemon_but_not_a_reboot(node: &mut Node) {
        let is_failing =
            |status: NodeStatus| status.checks.iter().any(|check| check.state == Failed);
        node.mac.change(|mac| mac.leaked_slots = 2).unwrap();
        node.run("");
        node.ends(&node.assign(), Reason::StartFailed);
        node.stop_and_remember();
        assert!(is_failing(node.run("")));
        node.controller.assignment.send_modify(|assignment| assignment.runners.clear());
        until("the runner is forgotten", || node.status().vms.is_empty());
        node.end(SIGTERM);
        node.mac.reboot().unwrap();
        assert!(!is_failing(node.run("")));
    }
);

#[test]
fn each_sickness_of_the_host_has_its_check_and_its_cure() {
    let mut node = Node::new(TART_2_41);
    let sick = Host { uid: 0, keychain: Keychain::Missing, ec2: true, ..Host::unprepared() };
    node.mac.change(|mac| mac.host = sick).unwrap();
    node.run("");
    for (name, state, cure) in [
        ("user", Failed, "ordinary user"),
        ("keychain", Failed, "create-keychain"),
        ("metadata", Failed, "tarter install"),
        ("dhcp", Warning, "tarter install"),
        ("sleep", Warning, "sudo pmset"),
    ] {
        assert_says(&node.check(name, state), cure);
    }
}

#[test]
fn a_wrong_clock_warns_once_and_the_time_alone_gets_no_answer() {
    let mut node = Node::new(TART_2_41);
    node.run("");
    let send = |ahead| {
        let sent = tartfleet_service::now() + Duration::from_secs(ahead);
        node.controller.assignment.send_modify(|assignment| assignment.sent = sent);
    };
    (0..20).for_each(send);
    (600..620).for_each(send);
    assert_says(&node.check("clock", Warning), "behind");
    send(0);
    node.check("clock", Passed);
    assert_eq!(node.statuses().len(), 3);
}
