//! `retry_lost_jobs`.

use nix::sys::signal::Signal;
use tartfleet_sim::{
    JobSpec,
    github::{Conclusion, JobId, JobState},
};
use tartfleet_tests::{Deployment, Source, eventually, on_every_source};

/// Crashes the job's VM, once the job is known to be running in it.
async fn lose(fleet: &Deployment, job: JobId) {
    let records = fleet.github_sees(|records| records.is(job, JobState::InProgress)).await;
    let runner = records.job(job).unwrap().runner_name.clone().unwrap();
    eventually("its guest shows the job", async || {
        let status = fleet.admin.nodes().await.unwrap().remove(0).status.unwrap_or_default();
        status.vms.iter().any(|vm| vm.name.as_str() == runner && vm.job_started)
    })
    .await;
    fleet.nodes[0].mac.crash(&runner).unwrap();
}

async fn why_says(fleet: &Deployment, job: JobId, words: &str) {
    let run = fleet.github.records().job(job).unwrap().run_id();
    let url = format!("{}/acme/app/actions/runs/{run}/job/{job}", fleet.github.url());
    eventually(&format!("why says {words:?}"), async || {
        fleet.admin.explain(&url).await.is_ok_and(|why| why.summary.contains(words))
    })
    .await;
}

async fn a_lost_job_is_run_again_once_when_its_run_has_ended(source: Source) {
    let mut fleet = Deployment::on(source, "retry_lost_jobs: true", 1).await;
    let lost = fleet.start_endless_job().await;
    let failing = JobSpec { name: "test".into(), ..JobSpec::new(["macos"]) };
    let failing =
        fleet.github.queue(failing.in_run_of(lost).endless().ending_in(Conclusion::Failure));
    fleet.github_sees(|records| records.is(failing, JobState::InProgress)).await;
    lose(&fleet, lost).await;
    why_says(&fleet, lost, "will be run again").await;

    fleet.controller.stop(Signal::SIGTERM).await.unwrap();
    fleet.restart_controller();
    fleet.until_controller_leads().await;
    fleet.github.release(failing).unwrap();
    why_says(&fleet, lost, "has had it run again").await;
    let again = fleet.github.records().jobs.remove(2);
    assert_eq!((again.spec.name.as_str(), again.spec.attempt), ("build", 2));

    lose(&fleet, again.id).await;
    why_says(&fleet, again.id, "its run has had a second attempt").await;
    assert_eq!(fleet.assert_nothing_left().await.jobs.len(), 3);
}

on_every_source!(a_lost_job_is_run_again_once_when_its_run_has_ended);

#[tokio::test]
async fn a_missing_permission_shows_before_any_job_is_lost_and_the_jobs_wait_for_it() {
    let fleet = Deployment::with_pool("", 1).await;
    let first = fleet.start_endless_job().await;
    let second = fleet.github.queue(JobSpec::new(["macos"]).in_run_of(first).endless());
    fleet.github.change_faults(|faults| faults.actions_are_read_only = true);
    fleet.apply_pool("retry_lost_jobs: true").await;
    fleet.has_problem("its lost jobs cannot be run again").await;
    let checks = fleet.admin.examine().await.unwrap();
    assert!(checks.iter().any(|check| check.to_string().contains("Actions: write")), "{checks:?}");

    for job in [first, second] {
        lose(&fleet, job).await;
        why_says(&fleet, job, "It is to be run again, but").await;
    }
    fleet.github.change_faults(|faults| faults.actions_are_read_only = false);
    fleet.github_sees(|records| records.jobs.len() == 4).await;
    fleet.status_says("No problems").await;
}
