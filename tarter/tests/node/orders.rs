//! What the controller can have a node do, and what it cannot.

use crate::rig::*;

with_each_tart!(
    fn stop_ends_a_job(node: &mut Node) {
        node.run("");
        let runner = node.busy_runner();
        node.order(&runner, Order::Stop);
        node.ends(&runner, Reason::Unwanted);
    }

    fn a_stop_that_presumes_no_config_is_refused_by_a_vm_that_has_one(node: &mut Node) {
        node.run("");
        let (busy, warm) = (node.busy_runner(), node.warm_runner());
        node.order_for(&busy, Order::Stop, Some(Reason::Evicted));
        node.order_for(&warm, Order::Stop, Some(Reason::Evicted));
        node.ends(&warm, Reason::Unwanted);
        assert_eq!(node.vms(true), [busy.as_str()]);
        node.order_for(&busy, Order::Stop, Some(Reason::Forced));
        node.ends(&busy, Reason::Unwanted);
    }

    fn stop_cuts_short_any_step_of_a_start(node: &mut Node) {
        node.run("");
        for verb in ["fqn", "clone", "set", "run", "exec"] {
            let runner = node.runner_stuck_in(verb);
            node.order(&runner, Order::Stop);
            node.ends(&runner, Reason::Unwanted);
        }
        assert_eq!(node.fetches(), 0);
    }

    fn a_runner_that_is_unwanted_on_arrival_gets_no_vm(node: &mut Node) {
        node.run("");
        for order in [Order::Stop, Order::Retire] {
            let runner = node.new_name();
            node.order(&runner, order);
            node.ends(&runner, Reason::Unwanted);
        }
        assert_eq!(node.calls("clone"), 0);
    }

    fn retirement_stops_an_idle_runner_and_spares_a_job(node: &mut Node) {
        node.run("--retire-grace 300ms");
        let (busy, idle) = (node.busy_runner(), node.idle_runner());
        node.order(&busy, Order::Retire);
        node.order(&idle, Order::Retire);
        node.ends(&idle, Reason::Unwanted);
        node.tell(&busy, "exit 0");
        node.ends(&busy, Reason::JobEnded);
    }

    fn a_retired_guest_counts_as_busy_until_it_is_heard_again(node: &mut Node) {
        node.run("--retire-grace 100ms");
        let runner = node.idle_runner();
        // Otherwise it may end as one that never listened, whose diagnostics take another call.
        node.reported(&runner, |vm| vm.listened);
        let execs = node.calls("exec");
        node.before_tart("if [ $1 = exec ]; then exit 1; fi");
        // This breaks the session. A guest's `ps` lists only its own processes.
        node.tell(&runner, "kill $(ps -axww -o pid= -o args= | awk '/ follow$/ {print $1}')");
        node.reported(&runner, |vm| !vm.guest_heard);
        node.order(&runner, Order::Retire);
        node.heartbeats(10);
        assert_eq!(node.vms(true), [runner.as_str()]);

        node.before_tart("");
        node.ends(&runner, Reason::Unwanted);
        assert_eq!(node.calls("exec"), execs + 1);
    }

    fn absence_stops_only_a_vm_that_has_no_config(node: &mut Node) {
        node.run("");
        let handed_over = node.idle_runner();
        node.controller.state.lock().refuse_configs = Some(Code::Unavailable);
        let waiting = node.assign();
        until("it asks for its config", || node.fetches() > 1);

        node.unassign(&handed_over);
        node.unassign(&waiting);
        until("one is forgotten", || node.status().vms.len() == 1);
        assert_eq!(node.status().vms[0].phase, Phase::Running);
        assert_eq!(node.vms(false), [handed_over.as_str()]);
    }

    fn a_runner_that_is_assigned_again_after_its_end_does_not_start_again(node: &mut Node) {
        node.run("");
        let runner = node.busy_runner();
        node.unassign(&runner);
        node.tell(&runner, "exit 0");
        until("it is forgotten", || node.status().vms.is_empty());
        node.order(&runner, Order::Run);
        until("it is reported again", || !node.status().vms.is_empty());
        node.ends(&runner, Reason::JobEnded);
        assert_eq!(node.calls("clone"), 1);
    }
);
