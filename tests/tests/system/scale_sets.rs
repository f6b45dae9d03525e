//! A scale set's life, and the ways in which its feed goes wrong.

use std::time::Duration;

use nix::sys::signal::Signal;
use tartfleet_sim::{
    JobSpec,
    github::{
        Effect, Endpoint, Flaw, Flow, JobState, Records, RestFault, ScaleSet, Scope, Settings,
        TokenKind,
    },
};
use tartfleet_tests::{Deployment, Source, eventually};

/// The set of the pool `macos`, once it is being polled.
pub async fn polled(fleet: &Deployment) -> ScaleSet {
    let set = |records: &Records| {
        records.scale_set_named("macos").filter(|set| !set.capacities.is_empty()).cloned()
    };
    set(&fleet.github_sees(|records| set(records).is_some()).await).unwrap()
}

#[tokio::test]
async fn a_set_advertises_what_the_pool_could_grow_to_and_outlives_the_controller() {
    let mut fleet = Deployment::on(Source::GITHUB_COM, "labels: [arm64], max_runners: 7", 0).await;
    let set = polled(&fleet).await;
    assert_eq!((set.labels, set.disable_update), (vec!["macos".into(), "arm64".into()], true));
    fleet.apply_pool("labels: [arm64]").await;
    let records = fleet.github_sees(|records| records.scale_sets[0].capacities.len() == 2).await;
    assert_eq!(records.scale_sets[0].capacities, [7, i32::MAX as u32], "though there is no node");

    assert!(fleet.controller.stop(Signal::SIGTERM).await.unwrap().success());
    let left = fleet.github.records().scale_sets.remove(0);
    assert_eq!((left.id, left.session_owner, left.sessions_opened), (set.id, None, 1));
}

#[tokio::test]
async fn a_set_in_a_named_group_is_adopted_with_its_backlog() {
    let fleet = Deployment::start(Source::GITHUB_COM, Settings::default(), &[]).await;
    let acme = || Scope::Organisation("acme".into());
    let group = fleet.github.add_runner_group(acme(), "iOS & tvOS", Some(&["acme/app"]));
    let set = fleet.github.create_scale_set(acme(), group, "macos", &["macos", "old"]).unwrap();
    fleet.github.queue(JobSpec::new(["macos"]));
    let fleet = fleet.and("runner_group: iOS & tvOS, labels: [old]", 1).await;
    fleet.github.queue(JobSpec::new(["old"]));
    fleet.assert_all_ran().await;
    assert!(matches!(&fleet.github.records().scale_sets[..], [only] if only.id == set));
}

#[tokio::test]
async fn removing_a_pool_drains_it_and_then_removes_its_set() {
    let fleet = Deployment::on(Source::GITHUB_COM, "", 1).await;
    let job = fleet.start_endless_job().await;
    fleet.apply("pools: []").await.unwrap();
    fleet.github_sees(|records| records.scale_sets[0].capacities.last() == Some(&0)).await;
    fleet.github.release(job).unwrap();
    let records = fleet.github_sees(|records| records.scale_sets.is_empty()).await;
    assert_eq!(records.calls_to(Endpoint::DeleteScaleSet).count(), 1, "not while the job ran");
    fleet.assert_all_ran().await;
    eventually("its record has gone", async || {
        fleet.etcd.dump().await.iter().all(|(key, _)| !key.contains("scale-sets"))
    })
    .await;
}

#[tokio::test]
async fn a_feed_that_goes_quiet_is_noticed_and_reconnected() {
    let fleet =
        Deployment::start(Source::GITHUB_COM, Settings::default(), &["--poll-timeout=2s"]).await;
    let fleet = fleet.and("idle_timeout: 2s", 1).await;
    polled(&fleet).await;
    fleet.github.change_faults(|faults| faults.feed.hangs = true);
    let screen = fleet.status_says("timed out").await;
    let source = screen.lines().rfind(|line| line.starts_with("scale set macos")).unwrap();
    assert!(source.ends_with("s ago"), "{screen}");

    // The statistics of each reconnection are enough to go on with.
    fleet.run_job().await;
    fleet.github.change_faults(|faults| faults.feed.hangs = false);
    fleet.status_says("No problems.").await;
    fleet.assert_all_ran().await;
}

#[tokio::test]
async fn a_lost_session_token_or_set_is_replaced_unaided() {
    let fleet = Deployment::on(Source::ScaleSet(Flow::Ghes), "idle_timeout: 2s", 1).await;
    let (github, set) = (&fleet.github, polled(&fleet).await.id);
    let mishaps: [&dyn Fn(); 5] = [
        &|| github.revoke_tokens(TokenKind::Queue),
        &|| github.revoke_tokens(TokenKind::Admin),
        &|| github.lose_session(set),
        &|| github.expire_session(set),
        &|| github.forget_scale_set(set),
    ];
    for mishap in mishaps {
        mishap();
        fleet.run_job().await;
    }
    assert_ne!(polled(&fleet).await.id, set);
    fleet.assert_all_ran().await;
}

#[tokio::test]
async fn no_flaw_in_a_message_strands_or_kills_a_job() {
    let fleet = Deployment::start(Source::GITHUB_COM, Settings::default(), &[]).await;
    fleet.github.inject_flaw(Flaw::NoQueueUrl.times(1));
    let fleet = fleet.and("idle_timeout: 2s", 1).await;
    use Flaw::*;
    for flaw in
        [EarlyCompletion, ZeroStatistics, NoStatistics, Unparseable, UnknownMessage, EmptyAnswer]
    {
        fleet.github.inject_flaw(flaw.times(1));
        let job = fleet.start_endless_job().await;
        fleet.github.release(job).unwrap();
        fleet.assert_all_ran().await;
    }
}

#[tokio::test]
async fn a_job_that_github_keeps_reassigning_runs_when_a_node_comes() {
    let settings = Settings { reassign_after: Duration::from_secs(1), ..Settings::default() };
    let fleet = Deployment::start(Source::GITHUB_COM, settings, &[]).await.and("", 0).await;
    fleet.github.queue(JobSpec::new(["macos"]));
    fleet.github_sees(|records| records.job_items.len() >= 5).await;
    fleet.and("idle_timeout: 2s", 1).await.assert_all_ran().await;
}

#[tokio::test]
async fn a_set_that_another_cluster_holds_is_neither_changed_nor_deleted() {
    let ours = Deployment::on(Source::GITHUB_COM, "labels: [xcode26]", 0).await;
    let before = polled(&ours).await;
    let other = Deployment::new().await;
    let pool = format!("github: {{{}}}\npools: [{{name: macos, image: base}}]", ours.github_keys());
    other.apply(&pool).await.unwrap();
    other.status_says("another session holds it").await;
    assert!(other.tartfleet(&["doctor"]).await.unwrap().contains("another session holds it"));
    other.apply(&pool.replace("macos", "renamed")).await.unwrap();
    eventually("it lets go", async || {
        !other.tartfleet(&["status"]).await.unwrap().contains("set macos")
    })
    .await;
    let after = polled(&ours).await;
    assert_eq!((after.id, after.labels), (before.id, before.labels));
}

#[tokio::test]
async fn a_pool_that_moves_under_load_serves_what_its_old_set_was_given() {
    let fleet = Deployment::start(Source::GITHUB_COM, Settings::default(), &[]).await;
    fleet.github.add_runner_group(Scope::Organisation("acme".into()), "iOS", None);
    // A slip that is put right leaves nothing behind.
    fleet.apply_pool("runner_group: nope").await;
    fleet.status_says("no runner group").await;
    let fleet = fleet.and("idle_timeout: 2s", 1).await;
    fleet.status_says("No problems.").await;

    for group in ["ios", "IOS"] {
        let (long, short) = (fleet.start_endless_job().await, fleet.start_endless_job().await);
        let assigned = fleet.github.queue(JobSpec::new(["macos"]));
        eventually("it waits", async || fleet.get("pools").await[0]["queued"] == 1).await;
        // The first is another set. The second is the same one by another name.
        fleet.apply_pool(&format!("idle_timeout: 2s, runner_group: {group}")).await;
        fleet.github.release(short).unwrap();
        fleet.github_sees(|records| records.is(assigned, JobState::Completed)).await;
        fleet.run_job().await;
        fleet.github.release(long).unwrap();
        fleet.assert_all_ran().await;
        fleet.github_sees(|records| records.scale_sets.len() == 1).await;
    }
    assert_eq!(fleet.github.records().calls_to(Endpoint::DeleteScaleSet).count(), 1);
}

#[tokio::test]
async fn a_job_shows_how_long_it_waited_though_github_com_gives_no_queue_time() {
    let fleet = Deployment::on(Source::GITHUB_COM, "", 0).await;
    polled(&fleet).await;
    // The webhook has the time, and must not be what supplies it.
    drop(fleet.github.capture_webhooks(Default::default()));
    fleet.github.queue(JobSpec::new(["macos"]));
    let fleet = fleet.and("", 1).await;
    fleet.assert_all_ran().await;

    let queued = fleet.github.records().jobs[0].queued_at.as_millisecond();
    let shown = fleet.admin.jobs(false).await.unwrap().remove(0);
    assert!(shown.queued_at.unix_millis().abs_diff(queued) < 100, "{shown:?}");
    assert!(shown.started_at > Some(shown.queued_at), "{shown:?}");
}

#[tokio::test]
async fn polling_goes_on_while_the_session_cannot_be_refreshed() {
    let fleet = Deployment::start(Source::GITHUB_COM, Settings::default(), &[]).await;
    fleet.github.inject(RestFault::new(Effect::Status(403)).on(Endpoint::RefreshSession));
    let fleet = fleet.and("", 1).await;
    // A stale count would get a job its runner too, so it takes the job's record to show polling.
    let run_and_hear_of = async |jobs| {
        fleet.run_job().await;
        eventually("its end is heard of", async || {
            let heard = fleet.get("jobs").await;
            heard.iter().filter(|job| job["conclusion"] == "success").count() == jobs
        })
        .await;
    };
    run_and_hear_of(1).await;
    run_and_hear_of(2).await;
    assert_eq!(polled(&fleet).await.sessions_opened, 1);

    // Once the queue's token has expired, only a new session can replace it.
    fleet.github.revoke_tokens(TokenKind::Queue);
    run_and_hear_of(3).await;
    fleet.assert_all_ran().await;
}

#[tokio::test]
async fn every_call_gets_past_a_proxy_that_needs_a_content_length() {
    let fleet = Deployment::start(Source::GITHUB_COM, Settings::default(), &[]).await;
    fleet.github.change_faults(|faults| faults.needs_content_length = true);
    fleet.apply_pool("").await;
    fleet.github.queue(JobSpec::new(["macos"]));
    let is_refused =
        |records: &Records| records.requests.iter().any(|call| call.status == Some(411));
    let has_refreshed = |records: &Records| {
        records.calls_to(Endpoint::RefreshSession).any(|call| call.status == Some(200))
    };
    assert!(!is_refused(
        &fleet.github_sees(|records| is_refused(records) || has_refreshed(records)).await
    ));
}

#[tokio::test]
async fn status_names_a_predecessors_session_that_cannot_be_closed() {
    let mut fleet = Deployment::on(Source::GITHUB_COM, "", 0).await;
    let set = polled(&fleet).await.id;
    fleet.github.inject(RestFault::new(Effect::Status(403)).on(Endpoint::CloseSession));
    fleet.controller.stop(Signal::SIGTERM).await.unwrap();
    fleet.restart_controller();
    fleet.until_controller_leads().await;
    let screen = fleet.status_says("403").await;
    assert!(screen.contains("an earlier session") && screen.contains("about 90 s"), "{screen}");

    fleet.github.expire_session(set);
    fleet.github_sees(|records| records.scale_sets[0].sessions_opened == 2).await;
}
