//! The active copy of each service is killed, paused, cut off and stopped.

use std::time::Duration;

use tartfleet_sim::github::{Endpoint, Settings};
use tartfleet_tests::{
    Fault, Layout, Part, Replicated, SECRET, Source, eventually, http_client, sign,
};

const FAULTS: [Fault; 4] = [Fault::Stop, Fault::Kill, Fault::Pause, Fault::Partition];

/// For tests in which a webhook may be refused, or a session's id lost with its leader.
pub fn forgiving() -> Layout {
    let defaults = Layout::default();
    let (long_poll, session_timeout) = (Duration::from_secs(1), Duration::from_secs(10));
    let github = Settings { long_poll, session_timeout, ..defaults.github };
    Layout { github, controller_flags: &["--sweep-interval=2s"], ..defaults }
}

/// Tells one controller of a job that has ended, and returns the status.
pub async fn post_job(url: &str, id: u64, label: &str) -> u16 {
    let body = crate::webhooks::event(id, "completed", "acme/app", &[label]);
    let request =
        http_client().post(url).header("X-Hub-Signature-256", sign(SECRET, body.as_bytes()));
    let answer = request.header("X-GitHub-Event", "workflow_job").body(body).send().await;
    answer.unwrap().status().as_u16()
}

/// It may be any copy, as on a starved machine the one that took over can lose its term in turn.
async fn until_one_is_active(fleet: &mut Replicated, part: Part) {
    eventually("all but one stand by", async || {
        fleet.copies(part).iter().filter(|process| process.is_active()).count() == 1
    })
    .await;
}

async fn jobs_run_whatever_befalls_the_active(part: Part) {
    let mut fleet = Replicated::start(forgiving()).await;
    eventually("those that lost the race for the lead stand by", async || {
        fleet
            .controllers
            .iter()
            .all(|process| process.is_active() || process.logs().contains("on standby"))
    })
    .await;
    let running = fleet.start_endless_job(Source::Webhooks).await;
    for fault in FAULTS {
        let copy = fleet.active(part).await;
        fleet.strike(part, copy, fault);
        fleet.active(part).await;
        fleet.run_job(Source::Webhooks).await;
        fleet.run_job(Source::GITHUB_COM).await;
        fleet.copies(part)[copy].recover().await;
        until_one_is_active(&mut fleet, part).await;
    }
    fleet.github.release(running).unwrap();
    fleet.assert_all_ran().await;
}

#[tokio::test(flavor = "multi_thread")]
async fn jobs_run_whatever_befalls_the_leading_controller() {
    jobs_run_whatever_befalls_the_active(Part::Controller).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn jobs_run_whatever_befalls_the_active_scheduler() {
    jobs_run_whatever_befalls_the_active(Part::Scheduler).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn each_scaler_that_takes_over_buys_only_what_is_missing() {
    let mut fleet = Replicated::start(Layout { nodes: 0, max_hosts: 9, ..forgiving() }).await;
    // No node joins here, and an untried group would wait for one before it bought a second host.
    fleet.tartfleet(&["rollout", "promote", "--node-group", "rented"]).await.unwrap();
    for (round, fault) in [Fault::Stop, Fault::Kill, Fault::Pause].into_iter().enumerate() {
        let copy = fleet.active(Part::Scaler).await;
        fleet.strike(Part::Scaler, copy, fault);
        fleet.active(Part::Scaler).await;
        for _ in 0..2 {
            fleet.github.queue(Replicated::job(Source::Webhooks));
        }
        eventually("a host is bought", async || fleet.aws.records().hosts.len() > round).await;
        fleet.copies(Part::Scaler)[copy].recover().await;
        until_one_is_active(&mut fleet, Part::Scaler).await;
    }
    eventually("each has an instance", async || fleet.aws.records().instances.len() >= 3).await;
    assert_eq!(fleet.aws.records().hosts.len(), 3);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_leader_that_wakes_from_a_pause_does_not_act_on_what_it_remembers() {
    let mut fleet = Replicated::start(Layout { controller_flags: &[], ..forgiving() }).await;
    fleet.run_job(Source::GITHUB_COM).await;
    fleet.assert_all_ran().await;
    let old = fleet.active(Part::Controller).await;
    fleet.strike(Part::Controller, old, Fault::Pause);
    fleet.active(Part::Controller).await;

    // The old leader remembers a scale set that is now deleted.
    let file = fleet.path("fleet.yaml");
    let yaml =
        std::fs::read_to_string(&file).unwrap().replace("by-scale-set", "new, demand: webhook");
    std::fs::write(&file, yaml).unwrap();
    let apply = ["apply", "-f", file.to_str().unwrap()];
    eventually("the fleet is applied", async || fleet.tartfleet(&apply).await.is_ok()).await;
    eventually("the set is deleted", async || fleet.github.records().scale_sets.is_empty()).await;
    let before = fleet.github.records().requests.len();
    let url = fleet.webhook_urls[old].clone();
    let posting = eventually("it acknowledges", async || post_job(&url, 4242, "new").await == 200);
    tokio::join!(posting, fleet.controllers[old].recover());
    until_one_is_active(&mut fleet, Part::Controller).await;

    eventually("the new leader has what the old one acknowledged", async || {
        fleet.tartfleet(&["why", "4242"]).await.is_ok()
    })
    .await;
    let records = fleet.github.records();
    let changes = records.requests[before..].iter().filter(|request| request.method != "GET");
    // It may try to renew or close its own session, which is gone already.
    let own = [Endpoint::RefreshSession, Endpoint::CloseSession].map(Some);
    let changes: Vec<_> = changes.filter(|request| !own.contains(&request.endpoint)).collect();
    assert!(changes.is_empty(), "{changes:#?}");
}
