//! The runner program in a guest, against the stand-in GitHub.

use std::io::{BufRead, BufReader, Write};
use std::process::Child;
use std::time::Duration;

use nix::sys::signal::Signal;
use reqwest::Method;
use semver::Version;
use serde_json::json;
use tartfleet_sim::github::{Conclusion, Flaw, Hook, JitConfig, JobId, JobSpec, JobState, Scope};

use crate::api::{Api, RUNNERS, acme, send};
use crate::host::{Host, ended, signal};
use crate::listener::{AGENTS, Listener, assert_exception, assigned, brisk, items, kinds, text};

const RUN: &str = "./run.sh";

/// A booted VM and a GitHub.
struct Rig {
    host: Host,
    api: Api,
    vm: Child,
}

impl Rig {
    async fn new() -> Self {
        let host = Host::new();
        Self { vm: host.boot("vm"), host, api: Api::new().await }
    }

    fn register(&self, name: &str) -> JitConfig {
        self.api.github.register(acme(), name, &["self-hosted", "macOS"]).unwrap()
    }

    /// Runs `script` in the runner's folder, with the JIT config in its variable.
    fn start(&self, encoded: &str, script: &str) -> Child {
        let prelude = "cd actions-runner; export ACTIONS_RUNNER_INPUT_JITCONFIG=$(cat)";
        let mut client = self.host.start_sh("vm", &format!("{prelude}; {script}"));
        client.stdin.take().unwrap().write_all(encoded.as_bytes()).unwrap();
        client
    }

    async fn listening(&self, config: &JitConfig, script: &str) -> Child {
        let client = self.start(&config.encoded, script);
        self.api.until(|seen| seen.registration(config.runner_id).unwrap().online).await;
        client
    }

    async fn running_job(&self) -> JobId {
        let job = self.api.github.queue(JobSpec::new(["macos"]).endless());
        self.api.until(|seen| seen.is(job, JobState::InProgress)).await;
        job
    }
}

#[tokio::test]
async fn a_runner_runs_one_job_and_its_config_works_once() {
    let rig = Rig::new().await;
    let github = &rig.api.github;
    github.capture_webhooks(Hook::default());
    let spec = JobSpec::new(["MACOS"]).lasting(Duration::from_millis(50));
    for _ in 0..2 {
        github.queue(spec.clone().ending_in(Conclusion::Failure));
    }
    let config = rig.register("r1");
    let flag = format!("{RUN} --jitconfig {}", config.encoded);
    let output = ended(rig.start("", &flag)).await.ok();
    for line in [
        "√ Connected to GitHub\n\nCurrent runner version: '2.336.0'\n",
        "Z: Listening for Jobs\n",
        "Z: Running job: build\n",
        "Z: Job build completed with result: Failed\n",
    ] {
        assert!(output.contains(line), "{output}");
    }

    let records = github.records();
    let job = records.jobs.iter().find(|job| job.state == JobState::Completed).unwrap();
    assert_eq!((job.runner_name.as_deref(), job.times_run, job.killed), (Some("r1"), 1, false));
    assert!(job.ended_at.unwrap().duration_since(job.started_at.unwrap()).as_millis() > 0);
    assert_eq!((records.count(JobState::Queued), records.registrations.len()), (1, 0));
    let actions = records
        .webhooks
        .iter()
        .filter(|webhook| webhook.job == job.id)
        .map(|webhook| webhook.action);
    assert!(actions.eq([JobState::Queued, JobState::InProgress, JobState::Completed]));

    let again = ended(rig.start(&config.encoded, RUN)).await;
    again.fails(0, "The runner registration has been deleted from the server");
    assert!(again.out.contains("Runner listener exit with terminated error"));
}

#[tokio::test]
async fn a_job_needs_its_labels_its_scope_its_group_and_its_approval() {
    let rig = Rig::new().await;
    let github = &rig.api.github;
    let config = github.register(Scope::Repository("acme/app".into()), "r", &["macos"]).unwrap();
    let runner = rig.listening(&config, RUN).await;
    github.queue(JobSpec::new(["macos", "self-hosted"]));
    github.queue(JobSpec::new(["macos"]).repository("acme/other"));
    let group = github.add_runner_group(acme(), "app only", Some(&["acme/app"]));
    let body = json!({"name": "g", "runner_group_id": group, "labels": ["grouped"]});
    let made = rig.api.request(Method::POST, &format!("{RUNNERS}/generate-jitconfig")).json(&body);
    send(made).await;
    let _grouped = rig.listening(&github.records().jit_configs[1], RUN).await;
    github.queue(JobSpec::new(["grouped"]).repository("acme/other"));
    let gated = github.queue(JobSpec::new(["macos"]).needing_approval());
    assert!(github.records().registrations.iter().all(|registration| registration.is_idle()));

    github.approve(gated).unwrap();
    assert!(ended(runner).await.ok().contains("result: Succeeded"));
    assert!(github.records().is(gated, JobState::Completed));
}

#[tokio::test]
async fn only_an_idle_runner_can_be_deleted_unless_github_is_wrong() {
    let rig = Rig::new().await;
    let (idle, busy) = (rig.register("idle"), rig.register("busy"));
    let runner = rig.listening(&idle, RUN).await;
    let twin = ended(rig.start(&idle.encoded, RUN)).await.ok();
    assert!(twin.contains("Session Conflict error"), "{twin}");
    assert_eq!(rig.api.delete(&format!("{RUNNERS}/{}", idle.runner_id)).await.status, 204);
    ended(runner).await.fails(0, "The runner no longer exists on the server");

    let runner = rig.listening(&busy, RUN).await;
    let (job, path) = (rig.running_job().await, format!("{RUNNERS}/{}", busy.runner_id));
    assert_eq!(rig.api.delete(&path).await.status, 422);
    rig.api.github.change_faults(|faults| faults.busy_runners_look_idle = true);
    assert_eq!(rig.api.get(&path).await.body["busy"], false);
    assert_eq!(rig.api.delete(&path).await.status, 204);
    rig.api.github.release(job).unwrap();
    assert!(ended(runner).await.ok().contains("result: Succeeded"));
}

#[tokio::test]
async fn a_lost_vm_kills_its_job_and_strands_its_idle_registration() {
    let rig = Rig::new().await;
    let busy = rig.listening(&rig.register("busy"), RUN).await;
    let job = rig.running_job().await;
    let idle = rig.listening(&rig.register("idle"), RUN).await;

    signal(&rig.vm, Signal::SIGKILL);
    let settled = rig.api.until(|seen| {
        seen.is(job, JobState::Completed)
            && seen.registrations.iter().all(|registration| !registration.online)
    });
    let records = settled.await;
    assert_eq!(
        (records.jobs[0].killed, records.jobs[0].conclusion),
        (true, Some(Conclusion::Failure))
    );
    assert!(records.registrations.iter().map(|registration| &registration.name).eq(["idle"]));
    for client in [busy, idle] {
        ended(client).await.fails(1, "Transport became inactive");
    }
}

#[tokio::test]
async fn a_cancelled_job_is_not_killed_but_a_signalled_one_is() {
    let rig = Rig::new().await;
    let runner = rig.listening(&rig.register("cancelled"), RUN).await;
    rig.api.github.cancel(rig.running_job().await).unwrap();
    assert!(ended(runner).await.ok().contains("result: Canceled"));

    let script = format!("echo $$ > pid; RUNNER_MANUALLY_TRAP_SIG=1 exec {RUN}");
    let runner = rig.listening(&rig.register("signalled"), &script).await;
    rig.running_job().await;
    rig.host.sh("vm", "kill $(cat actions-runner/pid)").ok();
    assert!(ended(runner).await.ok().contains("result: Canceled"));
    assert!(rig.api.github.records().jobs.iter().map(|job| job.killed).eq([false, true]));
}

#[tokio::test]
async fn failures_exit_zero_except_an_outdated_version_when_asked() {
    let rig = Rig::new().await;
    ended(rig.start("not base64!", RUN)).await.fails(0, "not a valid Base-64 string");
    assert_eq!(ended(rig.start("", "bin/Runner.Listener --version")).await.ok(), "2.336.0");

    rig.api.github.change_faults(|faults| faults.oldest_runner = Some(Version::new(2, 337, 0)));
    let asked = format!("ACTIONS_RUNNER_RETURN_VERSION_DEPRECATED_EXIT_CODE=1 {RUN}");
    for (name, script, code) in [("silent", RUN, 0), ("asked", &asked, 7)] {
        let outdated = ended(rig.start(&rig.register(name).encoded, script)).await;
        outdated.fails(code, "Runner version v2.336.0 is deprecated and cannot receive messages.");
        assert!(outdated.out.contains("Listening for Jobs"));
    }

    rig.host.mac.change(|mac| mac.guest_is_root = true).unwrap();
    assert_eq!(ended(rig.start("", RUN)).await.ok(), "Must not run interactively with sudo");
}

#[tokio::test]
async fn a_hook_sees_the_job_but_not_the_config_and_can_fail_the_job() {
    let rig = Rig::new().await;
    rig.api.github.queue(JobSpec::new(["macos"]));
    let script = r#"
        echo 'echo "$RUNNER_NAME $GITHUB_REPOSITORY <$ACTIONS_RUNNER_INPUT_JITCONFIG>"; false' > ~/h.sh
        echo "ACTIONS_RUNNER_HOOK_JOB_STARTED=$HOME/h.sh" > .env
        ./run.sh; cat _diag/Worker_*-utc.log"#;
    let output = ended(rig.start(&rig.register("r").encoded, script)).await.ok();
    assert!(output.contains("result: Failed") && output.ends_with("r acme/app <>"), "{output}");
}

#[tokio::test]
async fn a_runner_that_loses_github_says_so() {
    let rig = Rig::new().await;
    let mut runner = rig.listening(&rig.register("r"), RUN).await;
    drop(rig.api);
    let mut errors = BufReader::new(runner.stderr.take().unwrap()).lines();
    let complaint = tokio::task::spawn_blocking(move || errors.next()).await.unwrap();
    assert!(complaint.unwrap().unwrap().ends_with("Retrying until reconnected."));
    rig.host.tart("stop vm").ok();
    assert_eq!(ended(runner).await.code, Some(1));
}

#[tokio::test]
async fn a_scale_sets_runner_takes_its_job_and_is_not_given_up_while_it_runs() {
    let (host, listener) = (Host::new(), Listener::with(brisk()).await);
    let github = &listener.api.github;
    github.capture_webhooks(Hook::default());
    github.inject_flaw(Flaw::EarlyCompletion.times(1));
    let (job, _beyond_capacity) = (listener.queue(), listener.queue());
    assert_eq!(assigned(&listener.next(1).await), 1);

    let config = listener.jit_config("r1").await.body;
    host.boot("vm");
    let script = format!("actions-runner/run.sh --jitconfig {}", text(&config["encodedJITConfig"]));
    let runner = host.start_sh("vm", &script);
    let started = listener.next(1).await;
    assert_eq!(kinds(&started), ["JobStarted", "JobCompleted"], "the second is false");
    assert_eq!(items(&started)[0]["runnerName"], "r1");
    assert_eq!((assigned(&started), &started["statistics"]["totalRunningJobs"]), (1, &json!(1)));
    let seen = listener.api.get(&format!("/repos/acme/app/actions/jobs/{job}")).await.body;
    assert_eq!(seen["status"], "in_progress");
    for path in [format!("{AGENTS}/{}", config["runner"]["id"]), listener.path("")] {
        assert_exception(
            &send(listener.admin(Method::DELETE, &path)).await,
            400,
            "JobStillRunning",
        );
    }

    github.release(job).unwrap();
    assert!(ended(runner).await.ok().contains("result: Succeeded"));
    let done = listener.next(1).await;
    assert_eq!(kinds(&done), ["JobCompleted", "JobAssigned"]);
    assert_eq!(items(&done)[0]["result"], "succeeded");
    assert_eq!(github.records().webhooks.iter().filter(|hook| hook.job == job).count(), 3);
}
