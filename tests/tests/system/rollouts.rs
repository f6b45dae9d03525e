//! A new image, a broken one, and a broken Mac, under load.

use std::time::Duration;

use serde_json::Value;
use tartfleet_sim::{
    Behaviour, JobSpec,
    github::JobState,
    mac::{Event, Fault, FaultKind, TART_2_35, TART_2_41},
};
use tartfleet_tests::{Deployment, PATIENCE, Source, eventually};
use tokio::time::Instant;

const NEW: &str = "registry.example.com/ci/xcode:27";
const BROKEN: &str = "registry.example.com/ci/xcode:28";
const PULL: Duration = Duration::from_secs(2);

/// So many nodes, by turns with each version of Tart.
async fn fleet_of(nodes: usize) -> Deployment {
    let mut fleet = Deployment::on(Source::GITHUB_COM, "idle_timeout: 5s", 0).await;
    for version in [TART_2_35, TART_2_41].into_iter().cycle().take(nodes) {
        let mut behaviour = Behaviour { version, ..Behaviour::default() };
        behaviour.images.entry(NEW.into()).or_default().pull_time = PULL;
        behaviour.faults.push(Fault::new(FaultKind::Crash).image(BROKEN));
        fleet.add_node(behaviour).await;
    }
    eventually("all are ready", async || {
        fleet.admin.status().await.unwrap().nodes.schedulable as usize == nodes
    })
    .await;
    fleet.until_nodes_are_tested().await;
    fleet
}

async fn use_image(fleet: &Deployment, image: &str) {
    let pool = format!("name: macos, image: '{image}', warm: 0, idle_timeout: 5s");
    fleet
        .apply(&format!("github: {{{}}}\npools: [{{{pool}}}]", fleet.github_keys()))
        .await
        .unwrap();
}

/// Keeps `jobs` in flight until `done`.
async fn under_load(fleet: &Deployment, jobs: usize, mut done: impl AsyncFnMut() -> bool) {
    let deadline = Instant::now() + PATIENCE * 3;
    while !done().await {
        assert!(Instant::now() < deadline, "{:?}", fleet.tartfleet(&["status"]).await);
        fleet.github.queue(JobSpec::new(["macos"]).lasting(Duration::from_millis(300)));
        fleet.github_sees(|it| it.jobs.len() - it.count(JobState::Completed) < jobs).await;
    }
}

async fn rollout(fleet: &Deployment) -> Value {
    let json = fleet.tartfleet(&["rollout", "status", "-o", "json"]).await.unwrap();
    serde_json::from_str::<Value>(&json).unwrap()[0].take()
}

#[tokio::test]
async fn a_new_image_reaches_twenty_nodes_with_no_job_failed_and_a_broken_one_stops_at_the_canary()
{
    let fleet = fleet_of(20).await;
    under_load(&fleet, 6, async || fleet.github.records().count(JobState::Completed) > 0).await;
    use_image(&fleet, NEW).await;
    under_load(&fleet, 6, async || {
        let runners = fleet.admin.runners(false).await.unwrap();
        let waits: Vec<_> = runners.into_iter().filter_map(|view| view.waiting).collect();
        assert!(waits.iter().all(|why| !why.contains("fetching")), "{waits:?}");
        rollout(&fleet).await["stage"] == "done"
    })
    .await;
    let done = rollout(&fleet).await;
    assert!(
        done["fetched"] == 20 && done["old"]["tally"]["jobs_passed"].as_u64() > Some(0),
        "{done}"
    );

    let records: Vec<_> = fleet.nodes.iter().map(|node| node.mac.record().unwrap()).collect();
    assert!(records.iter().all(|record| record.pulled().len() == 2), "each image once");
    let last_pulls = records.iter().map(|record| {
        record.entries.iter().rfind(|it| matches!(it.event, Event::Pulled { .. })).unwrap().at
    });
    let mut ends: Vec<_> = last_pulls.collect();
    ends.sort();
    let crowded =
        ends.windows(4).find(|four| four[3].duration_since(four[0]).unsigned_abs() < PULL);
    assert_eq!(crowded, None, "more than three nodes pulled at once");

    use_image(&fleet, BROKEN).await;
    under_load(&fleet, 6, async || rollout(&fleet).await["brake"] == "halted").await;
    fleet.status_says("has halted").await;
    let halted = rollout(&fleet).await;
    assert_eq!((&halted["stage"], &halted["old"]["image"]), (&"canary".into(), &NEW.into()));
    assert!(fleet.tartfleet(&["rollout", "undo", "macos"]).await.unwrap().contains("undone"));
    fleet.assert_all_ran().await;
    assert!(fleet.get("nodes").await.iter().all(|node| node["quarantine"].is_null()));
}

#[tokio::test]
async fn a_mac_that_fails_every_start_is_set_aside_until_a_test_vm_passes() {
    let fleet = fleet_of(3).await;
    let sick = &fleet.nodes[..2];
    sick.iter().for_each(|node| node.mac.inject(FaultKind::Crash).unwrap());
    let quarantined =
        async || fleet.get("nodes").await.iter().filter(|it| it["quarantine"].is_string()).count();
    under_load(&fleet, 6, async || quarantined().await == 2).await;
    // The two share a line only if they have failed equally often.
    let screen = fleet.status_says(": quarantined, as").await;
    let lines = screen.lines().filter_map(|line| line.split_once(": quarantined, as"));
    let named: String = lines.map(|(names, _)| names).collect();
    assert_eq!(["mac-1", "mac-2", "mac-3"].map(|it| named.contains(it)), [true, true, false]);
    fleet.assert_all_ran().await;

    sick.iter().for_each(|node| node.mac.change(|mac| mac.faults.clear()).unwrap());
    eventually("they return", async || quarantined().await == 0).await;
    let jobs = [(); 6].map(|()| fleet.github.queue(JobSpec::new(["macos"]).endless()));
    fleet.github_sees(|it| it.count(JobState::InProgress) == 6).await;
    jobs.into_iter().for_each(|job| fleet.github.release(job).unwrap());
    fleet.assert_all_ran().await;
}

#[tokio::test]
async fn an_image_that_fails_on_every_mac_is_blamed_and_they_stay_in_service() {
    let fleet = fleet_of(2).await;
    use_image(&fleet, BROKEN).await;
    for _ in 0..4 {
        fleet.github.queue(JobSpec::new(["macos"]));
    }
    fleet.status_says("does not start").await;
    eventually("each has failed often", async || {
        fleet.admin.runners(true).await.unwrap().len() >= 16
    })
    .await;
    assert_eq!(fleet.admin.status().await.unwrap().nodes.schedulable, 2);
}
