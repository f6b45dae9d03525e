//! Jobs that the first runners made for them are never given.

use std::time::Duration;

use tartfleet_sim::{
    Behaviour, JobSpec,
    github::{Effect, Endpoint, Flaw, JobState, Records, RestFault, Scope, Settings},
};
use tartfleet_tests::{Deployment, Source, eventually};

use crate::{healing::swept_often, scale_sets::polled};

const SHARED: &str = "labels: [ci]";

async fn with_pools(pools: &[(&str, &str)]) -> Deployment {
    let mut fleet = Deployment::start(Source::GITHUB_COM, Settings::default(), &[]).await;
    fleet.stop_webhooks();
    fleet.apply_pools(pools).await;
    fleet.add_node(Behaviour::default()).await;
    fleet
}

#[tokio::test]
async fn a_set_whose_pool_has_no_mac_leaves_shared_jobs_to_one_that_has() {
    let fleet = with_pools(&[("m4", "labels: [ci], selector: {chip: m4}"), ("any", SHARED)]).await;
    let are_polled = |records: &Records| {
        records.scale_sets.iter().filter(|set| !set.capacities.is_empty()).count() == 2
    };
    fleet.github_sees(are_polled).await;
    for _ in 0..8 {
        fleet.github.queue(JobSpec::new(["ci"]));
    }
    fleet.assert_all_ran().await;
}

/// The pool `old` has a long job and a backlog when the fleet changes to `pools`.
async fn a_backlog_runs_beside_a_long_job_after(pools: &[(&str, &str)]) {
    let fleet = with_pools(&[("old", SHARED)]).await;
    let [long, short] = [(); 2].map(|()| fleet.github.queue(JobSpec::new(["ci"]).endless()));
    fleet.github_sees(|records| records.count(JobState::InProgress) == 2).await;
    for _ in 0..3 {
        fleet.github.queue(JobSpec::new(["ci"]));
    }
    fleet.pool_shows("old", |pool| pool.queued == Some(3)).await;
    fleet.apply_pools(pools).await;
    fleet.github.release(short).unwrap();
    fleet.github_sees(|records| records.count(JobState::Completed) == 4).await;
    fleet.github.release(long).unwrap();
    fleet.assert_all_ran().await;
}

#[tokio::test]
async fn a_renamed_pools_backlog_does_not_wait_for_its_last_job() {
    a_backlog_runs_beside_a_long_job_after(&[("new", SHARED)]).await;
}

#[tokio::test]
async fn a_paused_pools_backlog_goes_to_a_pool_with_its_labels() {
    a_backlog_runs_beside_a_long_job_after(&[
        ("old", "labels: [ci], max_runners: 0"),
        ("new", SHARED),
    ])
    .await;
}

#[tokio::test]
async fn a_webhook_job_moves_to_the_pool_whose_group_admits_it() {
    let mut fleet = Deployment::new().await;
    for (group, repository) in [("first", "acme/app"), ("second", "acme/docs")] {
        fleet.github.add_runner_group(
            Scope::Organisation("acme".into()),
            group,
            Some(&[repository]),
        );
    }
    let keys = |group| format!("{SHARED}, idle_timeout: 2s, runner_group: {group}");
    fleet.apply_pools(&[("first", &keys("first")), ("second", &keys("second"))]).await;
    fleet.add_node(Behaviour::default()).await;
    fleet.github.queue(JobSpec::new(["ci"]).repository("acme/docs"));
    fleet.assert_all_ran().await;
    let runners = fleet.github.records().jit_configs.len();
    assert!(runners <= 3, "{runners} runners for one job");
}

#[tokio::test]
async fn a_stale_count_is_set_aside_until_the_set_is_made_again_and_a_real_job_still_runs() {
    let fleet = Deployment::on(Source::GITHUB_COM, "idle_timeout: 2s", 1).await;
    fleet.github.add_phantom_job(polled(&fleet).await.id);
    let pool = fleet.pool_shows("macos", |pool| pool.unservable == 1).await;
    let runners = fleet.github.records().jit_configs.len();
    assert!(pool.queued == Some(0) && runners <= 3, "{runners} runners for {pool:?}");
    fleet.has_problem("macos").await;
    assert!(fleet.tartfleet(&["get", "pools"]).await.unwrap().contains("1 unservable"));
    fleet.run_job().await;

    fleet.tartfleet(&["recreate", "macos"]).await.unwrap();
    fleet.pool_shows("macos", |pool| pool.unservable == 0).await;
    fleet.status_says("No problems.").await;
    fleet.assert_all_ran().await;
}

#[tokio::test]
async fn a_job_that_github_stops_assigning_is_reported_and_gets_a_runner() {
    let settings = Settings { reassign_after: Duration::from_millis(500), ..Settings::default() };
    let fleet = Deployment::start(Source::GITHUB_COM, settings, &[]).await.and("", 1).await;
    fleet.stop_webhooks();
    fleet.until_nodes_are_tested().await;
    fleet.tartfleet(&["cordon", "mac-1"]).await.unwrap();
    fleet.github.inject_flaw(Flaw::ThirdAssignmentNeedsRunner.times(1));
    fleet.github.queue(JobSpec::new(["macos"]));
    let pool = fleet.pool_shows("macos", |pool| pool.stranded == 1).await;
    let jobs = fleet.get("jobs").await;
    assert!(pool.queued == Some(1) && jobs.len() == 1 && jobs[0]["state"] == "queued", "{jobs:?}");
    fleet.has_problem("assign").await;

    fleet.tartfleet(&["uncordon", "mac-1"]).await.unwrap();
    fleet.assert_all_ran().await;
    fleet.status_says("No problems.").await;
}

#[tokio::test]
async fn one_404_does_not_lose_a_webhook_job() {
    let fleet = swept_often(Source::Webhooks, "", 0).await;
    let job = fleet.github.queue(JobSpec::new(["macos"]).needing_approval());
    let look_up_gets = async |status| {
        fleet
            .github_sees(|records| {
                records.calls_to(Endpoint::GetJob).any(|request| request.status == Some(status))
            })
            .await;
    };
    // The first look-up settles whether it is approved, and the rest are a sweep's.
    look_up_gets(200).await;
    fleet.github.inject(RestFault::new(Effect::Status(404)).on(Endpoint::GetJob).times(1));
    look_up_gets(404).await;
    eventually("no runner is left for it", async || fleet.get("runners").await.is_empty()).await;
    fleet.github.approve(job).unwrap();
    fleet.and("", 1).await.assert_all_ran().await;
}
