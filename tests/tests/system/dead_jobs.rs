//! Jobs that die without a word, or never arrive, and the slots that they must give back.

use std::time::Duration;

use tartfleet_model::runner::Reason;
use tartfleet_sim::{
    Behaviour, JobSpec,
    github::{FalseEnd, JobState, Settings},
};
use tartfleet_tests::{Deployment, Source, eventually};

#[tokio::test]
async fn jobs_that_kill_their_runners_give_their_slots_back() {
    let mut fleet = Deployment::start(Source::GITHUB_COM, Settings::default(), &[]).await;
    fleet.github.change_faults(|faults| faults.lost_runner_timeout = Duration::from_mins(10));
    let (tidy, harsh) = (r#"before_job: "trap 'kill 0' EXIT""#, "before_job: kill -9 0");
    fleet.apply_pools(&[("tidy", tidy), ("harsh", harsh), ("macos", "")]).await;
    fleet.add_node(Behaviour::default()).await;
    for pool in ["tidy", "harsh"] {
        fleet.github.queue(JobSpec::new([pool]).endless());
    }
    fleet.github_sees(|records| records.jobs.iter().all(|job| job.started_at.is_some())).await;

    fleet.run_job().await;
    eventually("every VM is gone", async || fleet.nodes[0].mac.vms().unwrap().is_empty()).await;
    // GitHub has yet to notice one of the deaths, and that job needs no new runner.
    let harsh = fleet.pool_shows("harsh", |pool| pool.busy == 0).await;
    assert_eq!((harsh.queued, fleet.github.records().jit_configs.len()), (Some(0), 3));
}

#[tokio::test]
async fn a_runner_whose_job_never_came_is_retired_unless_it_takes_another() {
    let fleet = Deployment::on(Source::GITHUB_COM, "", 2).await;
    let start_falsely = async |end, keeps_registration| {
        let spec = JobSpec::new(["macos"]).starting_falsely(end, keeps_registration);
        let job = fleet.github.queue(spec);
        let records = fleet.github_sees(|records| records.is(job, JobState::Completed)).await;
        records.job(job).unwrap().runner_name.clone().unwrap()
    };
    let reused = start_falsely(FalseEnd::Cancelled, true).await;
    let real = fleet.start_endless_job().await;
    assert_eq!(fleet.github.records().job(real).unwrap().runner_name.as_ref(), Some(&reused));
    let deserted = [
        start_falsely(FalseEnd::Cancelled, false).await,
        start_falsely(FalseEnd::Untold, false).await,
    ];

    eventually("both are retired", async || {
        let runners = fleet.admin.runners(true).await.unwrap().into_iter().map(|view| view.runner);
        let ended = runners.filter(|runner| deserted.contains(&runner.name.to_string()));
        let reasons = ended
            .filter(|runner| runner.timeline.ended.is_some())
            .filter_map(|runner| runner.outcome);
        reasons.map(|outcome| outcome.reason).eq([Reason::JobNeverCame; 2])
    })
    .await;
    fleet.github.release(real).unwrap();
    let real = fleet.assert_nothing_left().await.job(real).unwrap().clone();
    assert_eq!((real.times_run, real.killed), (1, false));
}
