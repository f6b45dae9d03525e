//! Lost events, stray registrations and outdated runners, put right with nobody's help.

use std::time::Duration;

use nix::sys::signal::Signal;
use semver::Version;
use tartfleet_model::runner::Reason;
use tartfleet_sim::{
    JobSpec,
    github::{Effect, Endpoint, JobState, RestFault, Scope, Settings},
};
use tartfleet_tests::{Deployment, Source, eventually, on_every_source};

pub async fn swept_often(source: Source, pool: &str, nodes: usize) -> Deployment {
    let settings = Settings { calls_per_hour: 1_000_000, ..Settings::default() };
    Deployment::start(source, settings, &["--sweep-interval=500ms"]).await.and(pool, nodes).await
}

fn drop_events(fleet: &Deployment, share: f64) {
    fleet.github.change_faults(|faults| {
        (faults.webhooks.drop, faults.feed.items.drop) = (share, share);
        faults.feed.drop_takes_message = 1.0;
    });
}

async fn ended_as(fleet: &Deployment, reason: Reason) -> Vec<String> {
    let runners = fleet.admin.runners(true).await.unwrap().into_iter();
    let outcomes =
        runners.filter_map(|view| view.runner.outcome).filter(|outcome| outcome.reason == reason);
    outcomes.map(|outcome| outcome.detail).collect()
}

async fn a_job_whose_queued_never_came_runs_and_one_whose_completed_never_came_stops_counting(
    source: Source,
) {
    let fleet = swept_often(source, "idle_timeout: 2s", 0).await;
    let counted = async |jobs| {
        eventually("the count is right", async || {
            fleet.get("pools").await[0]["queued"] == jobs
                && fleet.get("runners").await.len() == jobs
        })
        .await
    };
    let cancelled = fleet.github.queue(JobSpec::new(["macos"]));
    counted(1).await;
    drop_events(&fleet, 1.0);
    fleet.github.cancel(cancelled).unwrap();
    counted(0).await;
    let unheard = fleet.github.queue(JobSpec::new(["macos"]).repository("acme/new").endless());
    counted(1).await;

    let fleet = fleet.and("idle_timeout: 2s", 1).await;
    fleet.github_sees(|records| records.is(unheard, JobState::InProgress)).await;
    // A run in progress can hold a queued job.
    let second =
        fleet.github.queue(JobSpec::new(["macos"]).repository("acme/new").in_run_of(unheard));
    fleet.github_sees(|records| records.is(second, JobState::Completed)).await;
    fleet.github.release(unheard).unwrap();
    fleet.assert_nothing_left().await;
}

async fn a_runner_that_github_has_forgotten_is_replaced(source: Source) {
    let fleet = Deployment::on(source, "idle_timeout: 10s", 1).await;
    let mac = &fleet.nodes[0].mac;
    mac.change(|mac| mac.delays.boot = Duration::from_secs(2)).unwrap();
    let cancelled = fleet.github.queue(JobSpec::new(["macos"]));
    let booted = || mac.record().unwrap().without_test_vms().booted().len();
    eventually("its VM boots", async || booted() > 0).await;
    fleet.github.cancel(cancelled).unwrap();
    let records = fleet
        .github_sees(|records| {
            records.registrations.iter().any(|registration| registration.is_idle())
        })
        .await;
    fleet.github.forget_runner(records.registrations[0].id);

    let job = fleet.github.queue(JobSpec::new(["macos"]));
    let ran = fleet.assert_nothing_left().await.job(job).unwrap().clone();
    assert_eq!((ran.times_run, ran.killed), (1, false));
    let recorded =
        [ended_as(&fleet, Reason::PassedOver).await, ended_as(&fleet, Reason::IdleTimeout).await];
    assert_eq!(recorded.concat().len(), 1);
}

async fn a_job_finishes_though_github_calls_its_runner_idle(source: Source) {
    let fleet = swept_often(source, "idle_timeout: 2s", 1).await;
    fleet.github.change_faults(|faults| faults.busy_runners_look_idle = true);
    let job = fleet.start_endless_job().await;
    fleet.tartfleet(&["drain", "mac-1"]).await.unwrap();
    let listings = |records: &tartfleet_sim::github::Records| {
        records
            .calls_to(Endpoint::ListRunners)
            .chain(records.calls_to(Endpoint::ListAgents))
            .count()
    };
    let before = listings(&fleet.github.records());
    fleet.github_sees(|records| listings(records) >= before + 2).await;
    fleet.github.release(job).unwrap();
    fleet.assert_all_ran().await;
}

async fn registrations_of_failing_vms_return_to_zero_across_a_crash(source: Source) {
    let mut fleet = Deployment::on(source, "idle_timeout: 2s", 1).await;
    fleet.nodes[0].mac.change(|mac| mac.guest_is_root = true).unwrap();
    let job = fleet.github.queue(JobSpec::new(["macos"]));
    let mut most = 0;
    fleet
        .github_sees(|records| {
            most = most.max(records.registrations.len());
            records.jit_configs.len() >= 4
        })
        .await;
    assert!(most <= 3, "{most} registrations at once");
    fleet.controller.stop(Signal::SIGKILL).await.unwrap();
    fleet.github.cancel(job).unwrap();
    fleet.restart_controller();
    fleet.assert_nothing_left().await;
}

async fn an_outdated_image_gets_a_newer_runner_without_a_rebuild(source: Source) {
    let settings =
        Settings { downloads_need_token: true, calls_per_hour: 100_000, ..Settings::default() };
    let fleet =
        Deployment::start(source, settings, &["--sweep-interval=500ms"]).await.and("", 1).await;
    let release = Version::new(2, 340, 0);
    fleet.github.change_faults(|faults| faults.oldest_runner = Some(release.clone()));
    fleet.github.queue(JobSpec::new(["macos"]));
    fleet.status_says("refuses 2.336.0 as outdated").await;
    assert_eq!(fleet.github.records().calls_to(Endpoint::DownloadRunner).count(), 0);

    fleet.github.inject(RestFault::new(Effect::Corrupt).times(1));
    fleet.github.inject(RestFault::new(Effect::Status(502)).on(Endpoint::ListDownloads).times(3));
    fleet.github.release_runner(release);
    fleet.assert_all_ran().await;
    fleet.github.queue(JobSpec::new(["macos"]));
    fleet.assert_all_ran().await;
    assert_eq!(fleet.github.records().calls_to(Endpoint::DownloadRunner).count(), 2);
}

on_every_source!(
    a_job_whose_queued_never_came_runs_and_one_whose_completed_never_came_stops_counting,
    a_runner_that_github_has_forgotten_is_replaced,
    a_job_finishes_though_github_calls_its_runner_idle,
    registrations_of_failing_vms_return_to_zero_across_a_crash,
    an_outdated_image_gets_a_newer_runner_without_a_rebuild
);

#[tokio::test]
async fn only_our_dead_registrations_are_swept_and_only_on_a_whole_listing() {
    let fleet = swept_often(Source::Webhooks, "", 1).await;
    let job = fleet.start_endless_job().await;
    let live = fleet.github.records().registrations.remove(0).name;
    let dead = format!("{}-000000000000", live.rsplit_once('-').unwrap().0);
    fleet.github.inject(RestFault::new(Effect::LaterPagesFail(502)).on(Endpoint::ListRunners));
    let register = |name: &str| {
        fleet.github.register(Scope::Organisation("acme".into()), name, &["x"]).unwrap()
    };
    (0..120).for_each(|number| drop(register(&format!("tf-00000000-{number:012}"))));
    register(&dead);
    fleet.status_says("502").await;
    let listings_of_runs = || fleet.github.records().calls_to(Endpoint::ListRuns).count();
    let before = listings_of_runs();
    eventually("more rounds have passed", async || {
        let screen = fleet.tartfleet(&["status"]).await.unwrap();
        assert!(screen.contains("502") || screen.contains("keep failing"), "{screen}");
        listings_of_runs() > before + 6
    })
    .await;

    let foreign = RestFault::new(Effect::ForeignLink).on(Endpoint::ListRunners);
    fleet.github.change_faults(|faults| faults.rest = vec![foreign]);
    fleet.status_says("another host").await;
    assert_eq!(fleet.github.records().calls_to(Endpoint::DeleteRunner).count(), 0);

    // A 404 may mean lost access, so the first deletion is not believed.
    let hidden = RestFault::new(Effect::Status(404)).on(Endpoint::DeleteRunner).times(1);
    fleet.github.change_faults(|faults| faults.rest = vec![hidden]);
    let records = fleet
        .github_sees(|records| {
            records.registrations.iter().all(|registration| registration.name != dead)
        })
        .await;
    assert_eq!(records.registrations.len(), 121);
    assert!(records.is(job, JobState::InProgress));
    fleet.assert_promises().await;
}
