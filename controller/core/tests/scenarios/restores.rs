//! Old backups, restored into the same store and into an empty one.

use std::collections::BTreeMap;

use tartfleet_core::{Change, Record, Withdrawal, restore};
use tartfleet_model::{Admission, Fleet, Order, Reason};

use crate::world::{World, pool};

type Rows = BTreeMap<String, Vec<u8>>;

fn changes(world: &World, backup: &Rows) -> Vec<Change> {
    let records = |rows: &Rows| rows.values().map(|it| Record::decode(it).unwrap()).collect();
    restore(records(&world.store), records(backup)).unwrap()
}

fn bring_back(world: &mut World, backup: &Rows) {
    for change in changes(world, backup) {
        match change {
            Change::Put(record) => world.store.insert(record.key().to_string(), record.encode()),
            Change::Delete(key) => world.store.remove(&key.to_string()),
        };
    }
    assert_eq!(changes(world, backup), [], "a repeat changes nothing");
    world.fail_over(1);
    world.reconnect("mac-1");
}

fn lose_store(world: &mut World) {
    world.store.retain(|key, _| key == "authority" || key.starts_with("nodes/"));
    world.fail_over(1);
    world.reconnect("mac-1");
    assert_eq!(*world.cluster.fleet(), Fleet::default());
}

#[test]
fn an_order_to_stop_does_not_come_back() {
    let mut world = World::new(pool(""), 1);
    let (runner, node) = (world.run_job(1), "mac-1".parse().unwrap());
    world.cluster.set_admission(&node, Admission::Draining, true, world.now).unwrap();
    world.settle();
    assert_eq!(world.runner(&runner).order, Order::Stop);
    let backup = world.store.clone();
    lose_store(&mut world);
    bring_back(&mut world, &backup);
    assert_eq!(world.runner(&runner).order, Order::Run);
}

#[test]
fn an_idle_runner_found_by_an_empty_store_is_withdrawn_before_it_is_retired() {
    let mut world = World::new(pool(""), 1);
    let backup = world.store.clone();
    world.queue([1]);
    let runner = world.start();
    lose_store(&mut world);
    world.wait(600);
    assert_eq!(world.runner(&runner).order, Order::Run);
    bring_back(&mut world, &backup);
    world.wait(600);
    assert_eq!(world.runner(&runner).order, Order::Run);
    assert_eq!(world.withdraw(Withdrawal::Gone), std::slice::from_ref(&runner));
    assert_eq!(world.runner(&runner).order, Order::Retire);
}

#[test]
fn the_history_has_what_ended_before_the_backup_and_after_the_loss() {
    let mut world = World::new(pool(""), 1);
    let (before, after) = (world.run_job(1), world.run_job(2));
    world.end(&before, Reason::JobEnded);
    let backup = world.store.clone();
    lose_store(&mut world);
    world.end(&after, Reason::JobEnded);
    bring_back(&mut world, &backup);
    assert!([before, after].iter().all(|name| world.runner(name).phase.has_ended()));
}

#[test]
fn a_node_that_was_removed_since_stays_removed() {
    let mut world = World::new(pool(""), 1);
    let backup = world.store.clone();
    world.cluster.remove_node(&"mac-1".parse().unwrap(), false, world.now).unwrap();
    world.settle();
    assert_eq!(changes(&world, &backup), []);
}

#[test]
fn an_idle_runner_of_a_pool_that_the_backup_lacks_is_withdrawn_first_too() {
    let mut world =
        World::new(crate::world::fleet("{name: older, image: xcode, demand: webhook}"), 1);
    let backup = world.store.clone();
    world.cluster.apply(pool(""), world.now);
    world.queue([1]);
    let runner = world.start();
    lose_store(&mut world);
    bring_back(&mut world, &backup);
    world.wait(60);
    assert_eq!(world.runner(&runner).order, Order::Run);
    assert_eq!(world.withdraw(Withdrawal::Gone), [runner]);
}
