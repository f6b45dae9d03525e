//! A warm VM is booted and has no JIT config, until a job wants it.

use nix::{
    sys::signal::{
        Signal::{self, SIGKILL},
        kill,
    },
    unistd::Pid,
};

use crate::rig::*;

/// Has every later `tart exec` leave its process id, and returns a way to signal the latest.
fn note_sessions(node: &Node) -> impl Fn(Signal) + use<> {
    let file = node.path("session");
    let ours = r#"case "$*" in *-test-*) ;; exec*)"#;
    node.before_tart(&format!("{ours} echo $$ >'{}' ;; esac", file.display()));
    move |signal| {
        let pid = std::fs::read_to_string(&file).unwrap().trim().parse().unwrap();
        kill(Pid::from_raw(pid), signal).unwrap();
    }
}

with_each_tart!(
    fn a_warm_vm_outlasts_its_deadline_and_needs_only_its_config(node: &mut Node) {
        node.run("--start-timeout 5s");
        let runner = node.warm_runner();
        let calls_on_it = |node: &Node| {
            node.record().calls().iter().filter(|call| call.contains(&runner.to_string())).count()
        };
        let calls = calls_on_it(node);
        node.controller
            .assignment
            .send_modify(|assignment| assignment.runners[0].wanted = Time::default());
        node.heartbeats(55);
        assert_eq!(node.fetches(), 0);

        let spec = node.spec.clone();
        node.spec.image = "registry.example.com/ci/xcode:27".parse().unwrap();
        node.order(&runner, Order::Run);
        assert_eq!(node.reported(&runner, |vm| vm.guest_heard).spec, spec);
        assert_eq!((calls_on_it(node), node.fetches()), (calls, 1));
        assert!(node.phases(&runner).ends_with(&[Phase::Warm, Phase::Running]));
        let metrics = node.http_get("/metrics");
        assert_says(&metrics, r#"tarter_queue_seconds_bucket{pool="macos",le="8192"} 1"#);
    }

    fn a_vm_can_be_taken_while_it_boots(node: &mut Node) {
        node.run("");
        let (gate, runner) = (node.path("gate"), node.new_name());
        let wait = format!("until [ -e '{}' ]; do sleep 0.05; done", gate.display());
        node.before_tart(&format!("if [ $1 = run ]; then {wait}; fi"));
        node.order(&runner, Order::Warm);
        until("it is cloned", || node.calls("clone") == 1);
        node.order(&runner, Order::Run);
        node.heartbeats(2);
        std::fs::write(gate, "").unwrap();
        node.reported(&runner, |vm| vm.guest_heard);
        assert_eq!(node.phases(&runner), [Phase::Creating, Phase::Running]);
    }

    fn stop_or_absence_ends_a_warm_vm(node: &mut Node) {
        node.run("");
        let (stopped, absent) = (node.warm_runner(), node.warm_runner());
        node.order(&stopped, Order::Stop);
        node.unassign(&absent);
        node.ends(&stopped, Reason::Unwanted);
        node.ends(&absent, Reason::Unwanted);
        assert_eq!(node.fetches(), 0);
    }

    fn a_restart_adopts_warm_vms_and_their_death_blames_nobody(node: &mut Node) {
        node.run("");
        let crashes = |node: &Node, runner: &RunnerName| {
            node.mac.crash(runner.as_str()).unwrap();
            assert_says(&node.ends(runner, Reason::VmLost), "while it was warm");
            assert_eq!(node.reports(runner).pop().unwrap().outcome.unwrap().blame, None);
        };
        crashes(node, &node.warm_runner());
        let (kept, doomed) = (node.warm_runner(), node.warm_runner());
        node.end(SIGKILL);
        node.run("");
        crashes(node, &doomed);
        assert_eq!(node.fetches(), 0);
        node.order(&kept, Order::Run);
        node.reported(&kept, |vm| vm.guest_heard);
        assert_eq!(node.phases(&kept), [Phase::Warm, Phase::Running]);
    }

    fn a_broken_session_is_reopened(node: &mut Node) {
        let signal_session = note_sessions(node);
        node.run("");
        let runner = node.warm_runner();
        let execs = node.calls("exec");
        signal_session(SIGKILL);
        until("it is reopened", || node.calls("exec") > execs);
        node.order(&runner, Order::Run);
        node.reported(&runner, |vm| vm.guest_heard);
        assert_eq!(node.calls("exec"), execs + 1);
    }

    fn no_config_is_spent_on_a_guest_that_does_not_answer(node: &mut Node) {
        let signal_session = note_sessions(node);
        node.run("");
        let runner = node.warm_runner();
        signal_session(Signal::SIGSTOP);
        node.before_tart("if [ $1 = exec ]; then exit 1; fi");
        node.order(&runner, Order::Run);
        assert_says(&node.ends(&runner, Reason::VmLost), "stopped answering");
        assert_eq!(node.fetches(), 0);
    }
);
