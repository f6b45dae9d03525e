//! A daemon that is killed, a host that crashes and a VM that never boots.

use std::{fs, path::PathBuf, time::Duration};

use nix::sys::signal::Signal::SIGKILL;
use semver::Version;
use tartfleet_model::runner::{Reason, Runner};
use tartfleet_sim::{
    Behaviour, JobSpec,
    github::{Effect, Endpoint, JobState, RestFault},
    mac::{FaultKind, TART_2_35, TART_2_41},
    write_script,
};
use tartfleet_tests::{Deployment, Source, eventually};

macro_rules! with_each_tart {
    ($($test:ident),* $(,)?) => {$(
        mod $test {
            #[tokio::test]
            async fn tart_2_35() {
                super::$test(super::TART_2_35).await;
            }

            #[tokio::test]
            async fn tart_2_41() {
                super::$test(super::TART_2_41).await;
            }
        }
    )*};
}

with_each_tart!(
    tarter_is_killed_at_every_step_and_each_job_runs_once,
    a_host_crash_fails_its_job_and_leaves_the_evidence_and_other_peoples_vms,
    a_vm_that_never_boots_is_replaced_on_another_host,
);

async fn one_node(version: Version) -> Deployment {
    let mut fleet = Deployment::on(Source::GITHUB_COM, "idle_timeout: 2s", 0).await;
    fleet.add_node(Behaviour { version, ..Behaviour::default() }).await;
    fleet.until_nodes_are_tested().await;
    fleet
}

async fn ended_runner(fleet: &Deployment, reason: Reason) -> Runner {
    let mut found = None;
    eventually(&format!("a runner has ended because {reason}"), async || {
        let mut runners =
            fleet.admin.runners(true).await.unwrap().into_iter().map(|view| view.runner);
        found = runners.find(|runner| {
            runner.phase.has_ended()
                && runner.outcome.as_ref().is_some_and(|outcome| outcome.reason == reason)
        });
        found.is_some()
    })
    .await;
    found.unwrap()
}

/// Stalls a command of the node's `tart`, which goes on as an orphan once tarter has been killed.
struct Gate(PathBuf);

impl Gate {
    fn install(fleet: &Deployment) -> Self {
        let (tart, gate) = (fleet.nodes[0].mac.tart(), fleet.path("gate"));
        let (inner, draft) = (tart.with_extension("inner"), tart.with_extension("draft"));
        fs::hard_link(&tart, &inner).unwrap();
        let (at, inner) = (gate.display(), inner.display());
        let stall = format!("while [ -e '{at}'/$1 ]; do : >'{at}'/reached; sleep 0.02; done");
        write_script(&draft, &format!("#!/bin/sh\n{stall}\nexec '{inner}' \"$@\"\n")).unwrap();
        fs::rename(draft, tart).unwrap();
        fs::create_dir(&gate).unwrap();
        Self(gate)
    }

    fn close(&self, verb: &str) {
        fs::remove_file(self.0.join("reached")).ok();
        fs::write(self.0.join(verb), "").unwrap();
    }

    async fn kill_at(&self, verb: &str, fleet: &mut Deployment) {
        eventually(&format!("tarter calls `tart {verb}`"), async || {
            self.0.join("reached").exists()
        })
        .await;
        fleet.nodes[0].tarter.stop(SIGKILL).await.unwrap();
        fs::remove_file(self.0.join(verb)).unwrap();
        fleet.nodes[0].restart();
    }
}

async fn kill_and_restart(fleet: &mut Deployment) {
    fleet.nodes[0].tarter.stop(SIGKILL).await.unwrap();
    fleet.nodes[0].restart();
}

async fn tarter_is_killed_at_every_step_and_each_job_runs_once(version: Version) {
    let mut fleet = one_node(version).await;
    let gate = Gate::install(&fleet);
    for verb in ["list", "clone", "set", "run", "exec", "stop", "delete", "get"] {
        gate.close(verb);
        fleet.github.queue(JobSpec::new(["macos"]));
        gate.kill_at(verb, &mut fleet).await;
        fleet.assert_all_ran().await;
    }

    // While its JIT config is being made, and then as that is handed over.
    for delay in [Duration::from_secs(2), Duration::ZERO] {
        let slow =
            RestFault::new(Effect::Slow(delay)).on(Endpoint::GenerateScaleSetJitConfig).times(1);
        fleet.github.change_faults(|faults| faults.rest = vec![slow]);
        fleet.github.queue(JobSpec::new(["macos"]).lasting(Duration::from_millis(500)));
        eventually("a runner is claimed", async || {
            fleet.admin.runners(false).await.unwrap().iter().any(|view| view.runner.is_claimed())
        })
        .await;
        kill_and_restart(&mut fleet).await;
        fleet.assert_all_ran().await;
    }

    // In the middle of a job, and then for long enough to miss its end.
    let job = fleet.start_endless_job().await;
    kill_and_restart(&mut fleet).await;
    eventually("the job is adopted", async || {
        fleet.get("nodes").await[0]["status"]["vms"][0]["guest_heard"] == true
    })
    .await;
    fleet.nodes[0].tarter.stop(SIGKILL).await.unwrap();
    fleet.github.release(job).unwrap();
    fleet.github_sees(|records| records.is(job, JobState::Completed)).await;
    fleet.nodes[0].restart();
    fleet.assert_all_ran().await;
}

async fn a_host_crash_fails_its_job_and_leaves_the_evidence_and_other_peoples_vms(
    version: Version,
) {
    let mut fleet = one_node(version).await;
    let mac = fleet.nodes[0].mac.with_tart_home(fleet.path("mac-1/tart"));
    mac.create_vm("mine").unwrap();
    fleet.start_endless_job().await;
    let mut job = String::new();
    eventually("the node has the job's start in its log", async || {
        job =
            fleet.get("jobs").await.first().and_then(|job| job["id"].as_str()).unwrap_or("").into();
        fleet.tartfleet(&["logs", &job]).await.is_ok_and(|log| log.contains("Running job"))
    })
    .await;
    fleet.nodes[0].tarter.stop(SIGKILL).await.unwrap();
    mac.power_off().unwrap();
    fleet.nodes[0].restart();

    assert!(ended_runner(&fleet, Reason::NodeLost).await.log_tail.contains("Running job"));
    assert_eq!(Vec::from_iter(mac.vms().unwrap().into_iter().map(|vm| vm.name)), ["mine"]);
    let log = fleet.tartfleet(&["logs", &job]).await.unwrap();
    for evidence in ["xcode@sha256:", "Running job", "crash or restart of the host"] {
        assert_eq!(log.matches(evidence).count(), 1, "{evidence} in {log}");
    }
    fleet.run_job().await;
    fleet.assert_promises().await;
}

async fn a_vm_that_never_boots_is_replaced_on_another_host(version: Version) {
    let mut fleet = one_node(version.clone()).await;
    fleet.nodes[0].mac.inject(FaultKind::AgentSilent).unwrap();
    fleet.nodes[0].tarter.stop(SIGKILL).await.unwrap();
    fleet.nodes[0].restart_with(&["--start-timeout=4s"]);
    fleet.github.queue(JobSpec::new(["macos"]));
    eventually("it boots", async || {
        !fleet.nodes[0].mac.record().unwrap().without_test_vms().booted().is_empty()
    })
    .await;
    fleet.add_node(Behaviour { version, ..Behaviour::default() }).await;

    let outcome = ended_runner(&fleet, Reason::StartFailed).await.outcome.unwrap();
    assert!(outcome.detail.starts_with("waiting for the guest to boot"), "{outcome}");
    assert_eq!(outcome.blame, None);
    fleet.assert_all_ran().await;
    assert!(!fleet.nodes[1].mac.record().unwrap().without_test_vms().booted().is_empty());
}
