//! A runner's life when the host is well, whatever its guest does.

use std::{fs, process::Command, time::Duration};

use tartfleet_sim::github::{JobState, TOKEN};

use crate::{controller::JIT_CONFIG, github, rig::*};

with_each_tart!(
    fn a_job_runs_in_a_fresh_vm_and_leaves_nothing(node: &mut Node) {
        node.run("");
        let runner = node.busy_runner();
        node.tell(&runner, "exit 0");
        node.ends(&runner, Reason::JobEnded);

        let phases = node.phases(&runner);
        assert_eq!(phases, [Phase::Creating, Phase::Running, Phase::Stopping, Phase::Finished]);
        let record = node.record();
        assert_eq!(record.booted(), [(runner.as_str(), 3, 6144)]);
        let call =
            |verb| record.calls().into_iter().find(|call| call[0] == verb).unwrap().join(" ");
        assert_says(&call("clone"), "xcode@sha256:");
        assert_says(&call("set"), "--random-mac");

        node.unassign(&runner);
        until("it is forgotten", || node.status().vms.is_empty());
        assert_eq!(fs::read_dir(node.path("data/node/vms")).unwrap().count(), 0);
    }

    fn the_images_own_runner_program_is_understood(node: &mut Node) {
        let github = github::start(node);
        node.run("");

        let job = github::queue_job(&github);
        node.ends(&node.assign(), Reason::JobEnded);
        assert!(github.records().is(job, JobState::Completed));

        let removed = node.assign();
        let online =
            || github.records().registrations.into_iter().find(|registration| registration.online);
        let id = eventually("it connects", online).id;
        let url = format!("{}/api/v3/repos/acme/app/actions/runners/{id}", github.url());
        let http = reqwest::Client::builder().no_proxy().user_agent("test").build().unwrap();
        let deleted =
            node.runtime.block_on(async { http.delete(url).bearer_auth(TOKEN).send().await });
        assert_eq!(deleted.unwrap().status(), 204);
        node.ends(&removed, Reason::ExitedIdle);

        github.change_faults(|faults| faults.oldest_runner = "3.0.0".parse().ok());
        assert_says(&node.ends(&node.assign(), Reason::StartFailed), "is deprecated");
    }

    fn the_jit_config_reaches_the_runner_and_nothing_on_the_host(node: &mut Node) {
        node.run("");
        let runner = node.busy_runner();
        let configs = node.configs(&runner);
        assert_eq!(configs, format!("{JIT_CONFIG}\n"));

        assert!(!node.record().calls().concat().concat().contains(JIT_CONFIG));
        let mut grep = Command::new("grep");
        grep.args(["-rF", JIT_CONFIG]).args([node.path("data"), node.path("log")]);
        assert_eq!(grep.status().unwrap().code(), Some(1));
    }

    fn two_jobs_run_side_by_side_and_a_third_is_refused(node: &mut Node) {
        node.run("");
        let (first, second) = (node.busy_runner(), node.busy_runner());
        assert_says(&node.ends(&node.assign(), Reason::StartFailed), "a Mac runs 2 macOS VMs");
        node.tell(&first, "exit 0");
        node.ends(&first, Reason::JobEnded);
        let fourth = node.busy_runner();

        assert_eq!(node.record().cloned(), [&first, &second, &fourth].map(RunnerName::as_str));
        assert_eq!(node.vms(true).len(), 2);
    }

    fn a_job_is_stopped_at_its_timeout_but_an_idle_runner_is_not(node: &mut Node) {
        node.spec.job_timeout = Duration::from_secs(1);
        node.run("");
        let idle = node.idle_runner();
        node.ends(&node.busy_runner(), Reason::JobTimeout);
        assert_eq!(node.vms(true), [idle.as_str()]);
    }

    fn a_runner_that_exits_without_a_job_is_judged_by_its_words(node: &mut Node) {
        node.run("");
        let outdated = "Runner version v2.300.0 is deprecated and cannot receive messages.";
        for (last_act, reason, detail) in [
            ("exit 0", Reason::ExitedIdle, ""),
            (&format!("echo '{outdated}' >&2; exit 0"), Reason::StartFailed, outdated),
            ("printf 'no newline'; exit 3", Reason::StartFailed, "status 3: no newline"),
        ] {
            let runner = node.idle_runner();
            node.tell(&runner, last_act);
            assert_says(&node.ends(&runner, reason), detail);
        }
    }

    fn an_image_with_no_runner_says_so(node: &mut Node) {
        node.controller.state.lock().on_grant = None;
        node.mac
            .change(|mac| mac.images.entry("bare".into()).or_default().runner_version = None)
            .unwrap();
        node.mac.create_vm("bare").unwrap();
        node.spec.image = "bare".parse().unwrap();
        node.run("");
        assert_says(&node.ends(&node.assign(), Reason::StartFailed), "actions-runner");
    }

    fn nothing_that_a_job_prints_ends_it_or_blames_the_node(node: &mut Node) {
        node.run("");
        let runner = node.busy_runner();
        node.tell(
            &runner,
            r"printf 'tartfleet absent\n exited 0\nExiting with unknown error code\n'",
        );
        node.tell(&runner, "head -c 3000000 /dev/urandom | tr -d '\\n'; seq 3000");
        node.heartbeats(10);
        assert_eq!(node.status().vms[0].phase, Phase::Running);
        node.tell(&runner, "exit 7");
        node.ends(&runner, Reason::JobEnded);
    }
);
