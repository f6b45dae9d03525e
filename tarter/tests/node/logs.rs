//! A runner's log outlives its VM, and holds no secret.

use nix::sys::signal::Signal::SIGKILL;

use crate::{controller::JIT_CONFIG, rig::*};

fn ask(node: &Node, runner: &RunnerName, follow: bool) -> u64 {
    let request = LogRequest { id: fastrand::u64(..), runner: runner.clone(), follow };
    node.controller
        .assignment
        .send_modify(|assignment| assignment.log_requests.push(request.clone()));
    request.id
}

fn so_far(node: &Node, request: u64) -> String {
    node.controller.state.lock().logs.get(&request).map_or(String::new(), |parts| parts.concat())
}

fn answer(node: &Node, request: u64) -> String {
    until("the answer ends", || node.controller.state.lock().answered.contains(&request));
    so_far(node, request)
}

impl Node {
    pub fn runner_log(&self, runner: &RunnerName) -> String {
        answer(self, ask(self, runner, false))
    }
}

with_each_tart!(
    fn the_evidence_outlives_the_vm_and_a_restart_and_has_no_secret(node: &mut Node) {
        node.controller.state.lock().pool.env = [("KEY".into(), "open\nsesame".into())].into();
        node.run("");
        let runner = node.busy_runner();
        node.end(SIGKILL);
        node.run("");
        let diag = r#"mkdir _diag; echo "out of memory, $KEY" >_diag/Worker_1.log"#;
        node.tell(
            &runner,
            &format!(r#"{diag}; echo "has $ACTIONS_RUNNER_INPUT_JITCONFIG"; exit 137"#),
        );
        assert_says(&node.ends(&runner, Reason::JobEnded), "status 137");
        let tail = node.reported(&runner, |_| true).log_tail;
        node.unassign(&runner);
        until("it is forgotten", || node.status().vms.is_empty());

        let log = node.runner_log(&runner);
        let want = [
            &format!("[tarter] creating a VM from {IMAGE}"),
            "2026-09-16 15:14:46Z: Listening for Jobs",
            "2026-09-16 15:14:50Z: Running job: build",
            "has ***",
            "[diag] Worker_1.log:",
            "[diag] out of memory, ***",
            "[diag] ***",
            "[tart] Stopping VM...",
            "[tarter] its job ended: the runner was killed, and exited with status 137",
        ];
        assert_eq!(log.lines().collect::<Vec<_>>(), want);
        assert_eq!(tail, log);
        assert!(!node.log().contains(JIT_CONFIG) && !node.log().contains("sesame"));
    }

    fn a_log_is_followed_from_before_the_start_to_the_end(node: &mut Node) {
        node.controller.state.lock().refuse_configs = Some(Code::Unavailable);
        let runner = node.assign();
        let request = ask(node, &runner, true);
        node.run("");
        until("the start shows", || so_far(node, request).contains("creating"));
        node.controller.state.lock().refuse_configs = None;
        node.reported(&runner, |vm| vm.guest_heard);
        node.tell(&runner, "echo early");
        until("the line comes", || so_far(node, request).ends_with("\nearly\n"));
        node.tell(&runner, &format!("{TAKE_JOB}; printf unfinished; exit 0"));
        let log = answer(node, request);
        assert!(
            log.ends_with("[tarter] its job ended\n") && log.contains("\nunfinished\n"),
            "{log}"
        );
        assert_eq!(node.reported(&runner, |vm| vm.phase.has_ended()).log_tail, "");
    }

    fn a_request_for_no_log_is_answered_once_with_no_part(node: &mut Node) {
        node.run("");
        let request = ask(node, &node.new_name(), true);
        answer(node, request);
        node.heartbeats(3);
        let state = node.controller.state.lock();
        assert_eq!((state.logs[&request].len(), &state.answered), (0, &vec![request]));
    }
);
