//! What is stored, and what a leader refuses to load.

use tartfleet_core::{Cluster, LoadError, Record, Settings};
use tartfleet_harness::{TestCluster, script::pool};
use tartfleet_model::job::JobState;

#[test]
fn the_history_is_capped_in_bytes_and_keeps_the_newest() {
    let settings = Settings { history_bytes: 4000, ..Settings::default() };
    let mut world = TestCluster::with_settings(pool(""), 0, settings);
    for id in 1..=100 {
        world.event(id, JobState::Completed, None);
        if id == 50 {
            world.fail_over(1);
        }
    }
    let history = world.store.rows.iter().filter(|(key, _)| key.starts_with("history"));
    assert!((3500..=4000).contains(&history.map(|(_, value)| value.len()).sum::<usize>()));
    assert_eq!(world.cluster.job_views(true).pop().unwrap().run_id, 100);
}

#[test]
fn a_new_leader_writes_nothing_back() {
    let mut world = TestCluster::new(pool(""), 1);
    world.run_job(1);
    world.queue(2..=4);
    world.wait(5);
    let (writes, runners) = (world.store.writes, world.cluster.runner_views(true).len());
    world.fail_over(1);
    world.reconnect("mac-1");
    assert_eq!((world.store.writes, world.cluster.runner_views(true).len()), (writes, runners));
}

#[test]
fn a_store_of_another_cluster_or_a_newer_format_is_refused() {
    let world = TestCluster::new(pool(""), 0);
    let records = world.store.rows.values().map(|bytes| Record::decode(bytes).unwrap());
    let id = world.cluster.id().clone();
    let other = Cluster::load(id, "another CA", Settings::default(), records, 0, world.now);
    assert!(matches!(other, Err(LoadError::OtherCluster)));
    assert!(matches!(
        Record::decode(br#"{"format":3,"record":{"new":1}}"#),
        Err(LoadError::Newer(3))
    ));
}

#[test]
fn a_job_that_was_stored_without_a_branch_still_opens() {
    let mut world = TestCluster::new(pool(""), 0);
    world.queue([1]);
    let (_, record) =
        world.store.rows.iter_mut().find(|(key, _)| key.starts_with("jobs/")).unwrap();
    let json = String::from_utf8(record.clone()).unwrap();
    let (before, after) = json.split_once(r#""branch":null,"#).unwrap();
    *record = [before, after].concat().into();
    world.fail_over(1);
    assert_eq!(world.cluster.job_views(false)[0].branch, None);
}
