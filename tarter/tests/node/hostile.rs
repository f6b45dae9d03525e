//! Jobs that turn on their own guest. A dead one frees its slot, and a live one keeps it.
//!
//! They signal only their own process group, or what the guest's own `ps` lists.

use std::{
    fs,
    time::{Duration, Instant},
};

use nix::sys::signal::Signal::SIGKILL;
use tartfleet_sim::{GitHub, mac::TART_2_41};

use crate::{controller::JIT_CONFIG, github, rig::*};

const KILL_LISTENER: &str = "kill -s KILL $(pids 'Runner.Listener run$')";
const KILL_SUPERVISOR: &str = "kill -s KILL $(pids 'supervise.sh tf-')";
const KILL_FOLLOWER: &str = "kill -s KILL $(pids ' follow$')";
/// Long enough for any pulses to have ended a VM, if they were going to.
const FOUR_PULSES: Duration = Duration::from_secs(8);

fn start(flags: &str) -> (Node, std::sync::Arc<GitHub>) {
    let mut node = Node::new(TART_2_41);
    let github = github::start(&node);
    node.run(flags);
    (node, github)
}

impl Node {
    /// A runner that will run `script` as its job, in the folder of the hand-over.
    fn runner_for(&self, script: &str) -> RunnerName {
        let prelude = r#"pids() { ps -axww -o pid= -o args= | P=$1 awk '$0 ~ ENVIRON["P"] {print $1}'; }
            cd ~/.tartfleet/"$RUNNER_NAME""#;
        self.controller.state.lock().pool.before_job = Some(format!("{prelude}\n{script}"));
        let runner = self.assign();
        self.reported(&runner, |vm| vm.listened);
        runner
    }

    /// The same, for a job that goes on afterwards until [`Node::let_jobs_end`].
    fn runner_for_lasting(&self, script: &str) -> RunnerName {
        let end = self.path("end");
        self.runner_for(&format!(
            "{script}\n: >~/.done\nuntil [ -e '{}' ]; do sleep 0.2; done",
            end.display()
        ))
    }

    fn until_script_has_run(&self, runner: &RunnerName) {
        until("the job's script has run", || guest_home(&self.mac, runner).join(".done").exists());
    }

    fn let_jobs_end(&self) {
        fs::write(self.path("end"), "").unwrap();
    }

    fn assert_stay_busy(&self, runners: &[&RunnerName]) {
        for runner in runners {
            self.order(runner, Order::Retire);
        }
        let long_enough = Instant::now() + FOUR_PULSES;
        until("pulses have come", || Instant::now() > long_enough);
        for runner in runners {
            let reports = self.reports(runner);
            assert!(reports.iter().all(|vm| !vm.job_gone && vm.outcome.is_none()), "{reports:#?}");
            self.reported(runner, |vm| vm.job_started);
        }
    }
}

#[test]
fn a_job_that_kills_its_runner_frees_its_slot() {
    let (node, github) = start("");
    for pair in [
        ["trap 'kill 0' EXIT", "kill -s KILL 0"],
        [KILL_LISTENER, "sleep 1; rm -rf ~/.tartfleet ~/*; kill -s KILL 0"],
    ] {
        let runners = pair.map(|script| node.runner_for(script));
        runners.iter().for_each(|_| _ = github::queue_job(&github));
        for runner in &runners {
            assert_says(&node.ends(runner, Reason::JobEnded), "the runner was killed");
        }
    }
}

#[test]
fn a_job_that_stops_its_runner_is_reported_gone_and_goes_when_github_agrees() {
    let (node, github) = start("--retire-grace 100ms");
    let runner = node.runner_for("kill -s STOP 0");
    github::queue_job(&github);
    assert_eq!(node.reported(&runner, |vm| vm.job_gone).phase, Phase::Running);
    node.order(&runner, Order::Retire);
    assert_says(&node.ends(&runner, Reason::JobEnded), "hung or was stopped");
}

#[test]
fn a_live_job_outlasts_its_listener_its_follower_and_its_files() {
    let (node, github) = start("--retire-grace 100ms --guest-linger 6s");
    let orphan = node.runner_for_lasting(KILL_LISTENER);
    let vandal = node.runner_for_lasting(&format!(
        r#": >log; echo "$(readlink claim | cut -d: -f2) exited 0" >>log; sleep 0.3
        {KILL_SUPERVISOR}; rm -rf ~/* ./*; mkfifo log secrets; {KILL_FOLLOWER}"#
    ));
    for _ in 0..2 {
        github::queue_job(&github);
    }
    node.until_script_has_run(&orphan);
    node.reported(&vandal, |vm| !vm.guest_heard);
    node.reported(&vandal, |vm| vm.guest_heard);
    node.assert_stay_busy(&[&orphan, &vandal]);
    node.let_jobs_end();
    for runner in [&orphan, &vandal] {
        node.ends(runner, Reason::JobEnded);
    }
}

#[test]
fn a_job_that_tidies_its_home_while_tarter_is_away_goes_on() {
    let (mut node, github) = start("--retire-grace 100ms");
    let runner = node.runner_for_lasting("rm -rf ~/.tartfleet");
    node.end(SIGKILL);
    github::queue_job(&github);
    node.until_script_has_run(&runner);
    assert!(node.run("--retire-grace 100ms").vms[0].listened);
    node.assert_stay_busy(&[&runner]);
    node.let_jobs_end();
    node.ends(&runner, Reason::JobEnded);
    assert!(!github.records().jobs[0].killed);
}

#[test]
fn a_guest_whose_ps_fails_is_not_heard_and_its_job_ends_by_its_log() {
    let (node, github) = start("--retire-grace 100ms");
    node.mac.inject(FaultKind::PsFails).unwrap();
    let runner = node.runner_for_lasting("");
    github::queue_job(&github);
    node.until_script_has_run(&runner);
    node.assert_stay_busy(&[&runner]);
    assert!(node.reports(&runner).iter().all(|vm| !vm.guest_heard));
    node.let_jobs_end();
    assert_eq!(node.ends(&runner, Reason::JobEnded), "");
}

#[test]
fn the_end_of_a_job_does_not_wait_behind_its_log() {
    let (node, github) = start("");
    node.mac.inject(Fault::new(FaultKind::ExecStalls).times(1)).unwrap();
    let flood = node.runner_for(r#"perl -e 'print "x\n" x 3e6' >>log"#);
    let secrets = node.runner_for(&format!(
        r#"perl -e 'print "tartfleet secret ", "a" x $_, "\n" for 4..503' >>secrets
        perl -e 'print "a" x 3500, "\n" for 1..400' >>log; {KILL_FOLLOWER}"#
    ));
    for _ in 0..2 {
        github::queue_job(&github);
    }
    for runner in [flood, secrets] {
        assert_eq!(node.ends(&runner, Reason::JobEnded), "");
        let log = node.runner_log(&runner);
        assert!(log.contains("Running job") && log.contains("result: Succeeded"), "{log}");
    }
}

#[test]
fn a_runner_that_never_listens_is_retired_with_its_last_words() {
    let (node, _github) = start("--retire-grace 100ms");
    let runners = [FaultKind::NoDns, FaultKind::RunnerHangs].map(|fault| {
        node.mac.inject(Fault::new(fault).times(1)).unwrap();
        let runner = node.assign();
        node.reported(&runner, |vm| vm.guest_heard);
        runner
    });
    until("it has tried", || node.runner_log(&runners[0]).contains("Retrying"));
    runners.iter().for_each(|runner| node.order(runner, Order::Retire));
    let [retrying, hung] = runners.each_ref().map(|runner| node.ends(runner, Reason::Unwanted));
    assert_says(&retrying, "Runner connect error: nodename nor servname provided");
    assert_eq!(hung, "starting the runner: it never listened");
    assert_says(&node.reported(&runners[1], |_| true).log_tail, "INFO Listener");
}

#[test]
fn a_pool_whose_path_would_fail_every_job_takes_none() {
    let (node, _github) = start("");
    node.controller.state.lock().pool.env = [("PATH".into(), String::new())].into();
    assert_says(&node.ends(&node.assign(), Reason::StartFailed), "a PATH that has no bash");
}

#[test]
fn a_runner_that_release_0_1_0_started_is_still_followed() {
    let mut node = Node::new(TART_2_41);
    let (mac, install_puppet) = (node.mac.clone(), node.controller.state.lock().on_grant.take());
    // The older script gets the claim, so today's starts nothing.
    node.controller.state.lock().on_grant = Some(Box::new(move |runner| {
        install_puppet.as_ref().unwrap()(runner);
        let start = r#"mkdir -p ~/.tartfleet/$2; echo 'exec ~/actions-runner/run.sh' >~/.tartfleet/$2/launch.sh
            perl -e 'setpgrp; exec @ARGV' sh -c "$1" supervise $2 3600 0 </dev/null >/dev/null 2>&1 &
            until [ -e ~/configs ]; do sleep 0.05; done"#;
        let script = include_str!("supervise-0.1.0.sh");
        let arguments = ["exec", runner.as_str(), "sh", "-c", start, "sh", script, runner.as_str()];
        assert!(mac.command().args(arguments).status().unwrap().success());
        JIT_CONFIG.into()
    }));
    node.run("");
    let runners = [node.idle_runner(), node.idle_runner()];
    let log = guest_home(&node.mac, &runners[1]).join(format!(".tartfleet/{}/log", runners[1]));
    until("it has pulsed in its own way", || fs::read_to_string(&log).unwrap().contains(" alive"));
    node.end(SIGKILL);
    runners.iter().for_each(|runner| node.tell(runner, TAKE_JOB));
    node.run("");
    node.tell(&runners[0], "kill -s KILL 0");
    node.tell(&runners[1], "exit 3");
    assert_says(&node.ends(&runners[0], Reason::JobEnded), "killed or vanished");
    assert_says(&node.ends(&runners[1], Reason::JobEnded), "status 3");
    assert!(!node.runner_log(&runners[1]).contains("alive"));
}
