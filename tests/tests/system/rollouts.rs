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
const SLOW: &str = "registry.example.com/ci/xcode:29";
const PULL: Duration = Duration::from_secs(2);

/// So many nodes, by turns with each version of Tart.
pub async fn fleet_of(nodes: usize) -> Deployment {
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
    use_revision(fleet, image, "").await;
}

async fn use_revision(fleet: &Deployment, image: &str, settings: &str) {
    let pool = format!("name: macos, image: '{image}', warm: 0, idle_timeout: 5s, {settings}");
    fleet
        .apply(&format!("github: {{{}}}\npools: [{{{pool}}}]", fleet.github_keys()))
        .await
        .unwrap();
}

/// Keeps `jobs` in flight until `done`.
pub async fn under_load(fleet: &Deployment, jobs: usize, mut done: impl AsyncFnMut() -> bool) {
    let deadline = Instant::now() + PATIENCE * 3;
    while !done().await {
        assert!(Instant::now() < deadline, "{:?}", fleet.tartfleet(&["status"]).await);
        fleet.github.queue(JobSpec::new(["macos"]).lasting(Duration::from_millis(300)));
        fleet
            .github_sees(|records| records.jobs.len() - records.count(JobState::Completed) < jobs)
            .await;
    }
}

pub async fn rollout(fleet: &Deployment) -> Value {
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
        record.entries.iter().rfind(|entry| matches!(entry.event, Event::Pulled { .. })).unwrap().at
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
    let quarantined = async || {
        fleet.get("nodes").await.iter().filter(|node| node["quarantine"].is_string()).count()
    };
    under_load(&fleet, 6, async || quarantined().await == 2).await;
    // The two share a line only if they have failed equally often.
    let screen = fleet.status_says(": quarantined, as").await;
    let lines = screen.lines().filter_map(|line| line.split_once(": quarantined, as"));
    let named: String = lines.map(|(names, _)| names).collect();
    assert_eq!(["mac-1", "mac-2", "mac-3"].map(|name| named.contains(name)), [true, true, false]);
    fleet.assert_all_ran().await;

    sick.iter().for_each(|node| node.mac.change(|mac| mac.faults.clear()).unwrap());
    eventually("they return", async || quarantined().await == 0).await;
    let jobs = [(); 6].map(|()| fleet.github.queue(JobSpec::new(["macos"]).endless()));
    fleet.github_sees(|records| records.count(JobState::InProgress) == 6).await;
    jobs.into_iter().for_each(|job| fleet.github.release(job).unwrap());
    fleet.assert_all_ran().await;
}

#[tokio::test]
async fn an_image_that_fails_on_every_mac_is_blamed_and_they_stay_in_service() {
    let fleet = fleet_of(2).await;
    // A pool that had another image would go back to that.
    fleet.apply_pools(&[("other", "")]).await;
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

#[tokio::test]
async fn across_twenty_nodes_a_flaky_image_is_halted_and_a_slow_one_is_paused() {
    let fleet = fleet_of(20).await;
    under_load(&fleet, 6, async || fleet.github.records().count(JobState::Completed) > 5).await;
    // Its first job and every other one after that fail, whichever Mac they are on.
    let flag = fleet.path("failed").display().to_string();
    use_revision(&fleet, NEW, &format!("before_job: 'rmdir {flag} || ! mkdir {flag}'")).await;
    under_load(&fleet, 6, async || rollout(&fleet).await["brake"] == "halted").await;
    fleet.status_says("has halted: it failed").await;
    let halted = rollout(&fleet).await;
    assert!(halted["new"]["tally"]["jobs_started"].as_u64() <= Some(25), "{halted}");
    assert_eq!(halted["old"]["tally"]["jobs_failed"], 0, "the old image never gets the new script");
    fleet.tartfleet(&["rollout", "status", "macos", "--wait"]).await.unwrap_err();

    use_revision(&fleet, SLOW, "before_job: sleep 15").await;
    under_load(&fleet, 6, async || rollout(&fleet).await["brake"] == "paused").await;
    fleet.status_says("at least half as long again").await;
    fleet.tartfleet(&["rollout", "undo", "macos", "--to", "1"]).await.unwrap();
    let history = fleet.tartfleet(&["rollout", "history", "macos"]).await.unwrap();
    let rows = Vec::from_iter(history.lines().skip(1));
    assert!(
        rows.len() == 3 && rows[0].contains("in use") && rows[2].contains("undone"),
        "{history}"
    );
}

#[tokio::test]
async fn a_smoke_test_runs_in_the_new_image_with_its_env_before_any_job_does() {
    let fleet = fleet_of(1).await;
    fleet.run_job().await;
    let with_xcode = |version| {
        let script = r#"echo "it has Xcode $XCODE"; [ "$XCODE" = 27 ]"#;
        format!(
            "env: {{XCODE: '{version}'}}, rollout: {{strategy: blue-green, smoke_test: '{script}'}}"
        )
    };
    use_revision(&fleet, NEW, &with_xcode(26)).await;
    let wait = ["rollout", "status", "macos", "--wait"];
    fleet.tartfleet(&wait).await.unwrap_err();
    fleet
        .status_says("its smoke test failed: it exited with 1, and it last said: it has Xcode 26")
        .await;

    use_revision(&fleet, NEW, &with_xcode(27)).await;
    assert!(fleet.tartfleet(&wait).await.unwrap().contains(&format!("macos runs {NEW}@")));
    let job = fleet.start_endless_job().await;
    eventually("`why` names the tag", async || {
        let jobs = fleet.get("jobs").await;
        let Some(job) = jobs.iter().find(|job| job["state"] == "running") else { return false };
        let why = fleet.tartfleet(&["why", job["id"].as_str().unwrap()]).await.unwrap();
        why.contains(&format!("{NEW}@")) && why.contains("(revision 3)")
    })
    .await;
    fleet.github.release(job).unwrap();
    fleet.assert_nothing_left().await;
}

#[tokio::test]
async fn macs_with_room_for_two_of_three_images_run_every_pool() {
    let mut fleet = Deployment::new().await;
    let pools = ["a", "b", "c"]
        .map(|text| format!("{{name: {text}, image: 'registry.example.com/{text}:1', warm: 0}}"));
    fleet
        .apply(&format!("github: {{{}}}\npools: [{}]", fleet.github_keys(), pools.join(", ")))
        .await
        .unwrap();
    for _ in 0..2 {
        let mut behaviour = Behaviour { disk_gb: 120, ..Behaviour::default() };
        behaviour.delays.pull = PULL;
        fleet.add_node(behaviour).await;
    }
    ["a", "b", "c"].into_iter().for_each(|pool| _ = fleet.github.queue(JobSpec::new([pool])));
    fleet.assert_all_ran().await;
    let nodes = fleet.admin.nodes().await.unwrap();
    assert!(nodes.iter().all(|view| view.node.images.len() < 3), "{nodes:?}");
}
