//! What the commands, the dashboard and the metrics show, held against the stand-in's own records.

use std::time::Duration;

use nix::sys::signal::Signal;
use serde_json::Value;
use tartfleet_model::{base::Time, node::Health};
use tartfleet_sim::{
    Behaviour, JobSpec,
    github::{JobState, Settings},
};
use tartfleet_tests::{Deployment, Source, eventually, metrics_of, program};

use crate::{dashboard::Site, explaining::url, scale_sets::polled};

#[tokio::test]
async fn status_check_prints_the_same_and_fails_while_there_is_a_problem() {
    let mut fleet = Deployment::with_pool("", 0).await;
    fleet.tartfleet(&["status"]).await.unwrap();
    for (format, words) in [("text", "Cure: "), ("json", r#""cure": "#)] {
        let mut check = program("tartfleet");
        check.args(["status", "--check", "-o", format, "--data-dir"]).arg(fleet.path("data"));
        let output = check.output().await.unwrap();
        let shown = String::from_utf8(output.stdout).unwrap();
        assert!(output.status.code() == Some(1) && shown.contains(words), "{shown}");
    }
    fleet.add_node(Behaviour::default()).await;
    eventually("it passes", async || fleet.tartfleet(&["status", "--check"]).await.is_ok()).await;
}

#[tokio::test]
async fn a_silent_macs_jobs_count_as_running_and_take_no_other_slot() {
    let flags = ["--heartbeat-interval=2s", "--lost-after=8s"];
    let mut fleet = Deployment::start(Source::GITHUB_COM, Settings::default(), &flags).await;
    fleet.apply_pools(&[("macos", ""), ("lint", "")]).await;
    fleet.add_node(Behaviour::default()).await;
    let site = Site::of(&mut fleet.controller).await;
    let long = [fleet.start_endless_job().await, fleet.start_endless_job().await];
    fleet.pool_shows("macos", |pool| pool.busy == 2).await;
    fleet.add_node(Behaviour::default()).await;
    fleet.until_nodes_are_tested().await;

    fleet.nodes[0].tarter.stop(Signal::SIGKILL).await.unwrap();
    let page = site.shows("/", 200, &["not ready", "Silent for"]).await;
    assert!(!page.contains("No problems"), "{page}");
    for health in [Health::NotReady, Health::Lost] {
        eventually("its silence goes on", async || {
            [health, Health::Lost].contains(&fleet.admin.nodes().await.unwrap()[0].node.health)
        })
        .await;
        let pool = fleet.pool_shows("macos", |_| true).await;
        assert_eq!((pool.queued, pool.busy), (Some(0), 2), "{health}");
    }
    site.shows("/", 200, &["Jobs queued</dt><dd>0 ", "Jobs running</dt><dd>2 "]).await;
    let lint = fleet.github.queue(JobSpec::new(["lint"]));
    assert_eq!(
        fleet.github_sees(|records| records.is(lint, JobState::Completed)).await.jit_configs.len(),
        3
    );

    fleet.nodes[0].restart();
    long.into_iter().for_each(|job| fleet.github.release(job).unwrap());
    fleet.assert_all_ran().await;
}

#[tokio::test]
async fn a_queue_behind_max_runners_is_never_zero_and_its_waits_are_true() {
    let mut fleet = Deployment::on(Source::GITHUB_COM, "max_runners: 1", 1).await;
    fleet.stop_webhooks();
    let site = Site::of(&mut fleet.controller).await;
    // A job that comes before the first poll is assigned late, and only that time is told.
    polled(&fleet).await;
    let first = fleet.start_endless_job().await;
    for _ in 0..2 {
        fleet.github.queue(JobSpec::new(["macos"]).lasting(Duration::from_secs(3)));
    }
    let pool = fleet.pool_shows("macos", |pool| pool.busy == 1 && pool.queue_hidden).await;
    assert_eq!(pool.queued, None);
    assert!(fleet.tartfleet(&["get", "pools"]).await.unwrap().contains("unknown"));
    site.shows("/", 200, &["Jobs queued</dt><dd>unknown", "More may wait"]).await;
    eventually("the metrics give no length", async || {
        let metrics = metrics_of(&mut fleet.controller).await;
        metrics.contains(r#"tartfleet_queue_hidden{pool="macos"} 1"#)
            && !metrics.contains("tartfleet_queued_jobs{")
    })
    .await;
    fleet.github.release(first).unwrap();
    let jobs = fleet.assert_nothing_left().await.jobs;

    // GitHub gives these times in whole seconds.
    let trace = fleet.tartfleet(&["export"]).await.unwrap();
    let queued =
        trace.lines().skip(1).map(|line| line.split(',').next().unwrap().parse::<Time>().unwrap());
    let errors = queued
        .zip(&jobs)
        .map(|(at, job)| at.unix_millis().abs_diff(job.queued_at.as_millisecond()));
    assert_eq!(errors.filter(|millis| *millis < 2000).count(), 3, "{trace}{jobs:?}");
    let waits =
        jobs.iter().map(|job| job.started_at.unwrap().duration_since(job.queued_at).as_secs_f64());
    let (metrics, truth) = (metrics_of(&mut fleet.controller).await, waits.sum::<f64>());
    let sum = metrics
        .lines()
        .find_map(|line| line.strip_prefix(r#"tartfleet_wait_seconds_sum{pool="macos"} "#));
    let sum: f64 = sum.unwrap().parse().unwrap();
    assert!(sum > truth - 1.0, "the jobs waited {truth} s, and not {sum} s: {trace}{jobs:?}");
}

#[tokio::test]
async fn a_waiting_job_keeps_its_id_and_is_not_called_completed_when_its_pool_goes() {
    let settings = Settings { reassign_after: Duration::from_secs(2), ..Settings::default() };
    let mut fleet = Deployment::start(Source::GITHUB_COM, settings, &[]).await.and("", 0).await;
    fleet.stop_webhooks();
    let site = Site::of(&mut fleet.controller).await;
    polled(&fleet).await;
    fleet.github.queue(JobSpec::new(["macos"]));
    eventually("it is heard of", async || !fleet.get("jobs").await.is_empty()).await;
    let id = fleet.admin.jobs(false).await.unwrap().remove(0).id;
    fleet.github_sees(|records| records.jobs[0].times_assigned == 3).await;
    fleet.pool_shows("macos", |pool| pool.queued == Some(1)).await;
    site.shows(&format!("/jobs/{id}"), 200, &["queued"]).await;
    let jobs = fleet.admin.jobs(true).await.unwrap();
    assert!(matches!(&jobs[..], [only] if only.id == id), "{jobs:?}");

    fleet.apply("pools: []").await.unwrap();
    fleet.github_sees(|records| records.scale_sets.is_empty()).await;
    eventually("it no longer waits for the pool", async || {
        let why = fleet.admin.explain(id.as_str()).await.unwrap();
        assert_ne!(why.job.state, tartfleet_model::job::JobState::Completed, "{why:?}");
        fleet.etcd.dump().await.iter().all(|(key, _)| !key.contains("scale-sets"))
    })
    .await;
    let page = site.shows(&format!("/jobs/{id}"), 200, &[]).await;
    assert!(!page.contains("completed") && !page.contains("job ended"), "{page}");
}

#[tokio::test]
async fn why_opens_with_the_cause_when_we_ended_the_job() {
    let mut fleet = Deployment::start(Source::GITHUB_COM, Settings::default(), &[]).await;
    fleet.apply_pools(&[("macos", ""), ("brief", "job_timeout: 2s")]).await;
    fleet.add_node(Behaviour::default()).await;
    let timed_out = fleet.github.queue(JobSpec::new(["brief"]).endless());
    let forced = fleet.start_endless_job().await;
    fleet.github_sees(|records| records.is(timed_out, JobState::Completed)).await;
    fleet.tartfleet(&["drain", "mac-1", "--force", "--wait"]).await.unwrap();
    for (job, cause) in [(timed_out, "job_timeout"), (forced, "force")] {
        eventually(&format!("the summary says {cause}"), async || {
            let said = fleet.tartfleet(&["why", &url(&fleet, job), "-o", "json"]).await.unwrap();
            let said: Value = serde_json::from_str(&said).unwrap();
            said["summary"].as_str().unwrap().contains(cause)
        })
        .await;
    }
}
