//! Guests that answer, but could not reach GitHub.

use crate::rig::*;

const FAULTS: [(FaultKind, &str); 2] =
    [(FaultKind::NoLease, "no address"), (FaultKind::NoRoute, "no default route")];

with_each_tart!(
    fn a_guest_with_no_network_gets_no_config_and_is_never_warm(node: &mut Node) {
        node.run("--guest-timeout 3s");
        for (fault, lack) in FAULTS {
            node.mac.change(|mac| mac.faults = vec![fault.into()]).unwrap();
            let (cold, warm) = (node.assign(), node.new_name());
            node.order(&warm, Order::Warm);
            for runner in [cold, warm] {
                let detail = node.ends(&runner, Reason::StartFailed);
                assert_says(
                    &detail,
                    "waiting for the guest's network: the guest was not done within",
                );
                assert_says(&detail, lack);
                assert!(node.reports(&runner).iter().all(|vm| vm.phase != Phase::Warm));
            }
        }
        assert_eq!(node.fetches(), 0);
    }

    fn a_warm_guest_that_lost_its_route_gets_its_config_once_it_is_back(node: &mut Node) {
        node.run("");
        let runner = node.warm_runner();
        let rename = |from, to| {
            let script = format!(r#"cd "$SIMULATED_BOOT" && mv {from} {to}"#);
            let mut exec = node.mac.command();
            assert!(
                exec.args(["exec", runner.as_str(), "sh", "-c", &script])
                    .status()
                    .unwrap()
                    .success()
            );
        };
        rename("gateway", "lost");
        node.order(&runner, Order::Run);
        until("the lack is noticed", || node.log().contains("no default route"));
        assert_eq!(node.fetches(), 0);
        rename("lost", "gateway");
        node.reported(&runner, |vm| vm.guest_heard);
    }

    fn a_test_vm_with_no_network_fails_doctor(node: &mut Node) {
        for (fault, lack) in FAULTS {
            node.mac.change(|mac| mac.faults = vec![fault.into()]).unwrap();
            let failure = node.doctor_fails("--start-timeout 5s", "boot");
            assert_says(&failure, "waiting for the guest's network");
            assert_says(&failure, lack);
        }
    }
);
