//! A store that is lost, and restored from a backup that knows nothing of the hosts in use.

use tartfleet_model::{EventKind, HostState};

use crate::world::{EAST, World, hours, minutes};

#[tokio::test]
async fn hosts_bought_since_the_backup_are_adopted_and_keep_their_jobs() {
    let mut world = World::new("").await;
    world.round().await;
    let backup = world.ci.records();
    world.ci.queue("large", 2, hours(5));
    world.until(hours(2), |it| it.ci.running.len() == 2).await;
    let bought = world.bought(EAST);

    world.ci.restore_into_empty_store(backup);
    world.restart_scaler();
    world.pass(minutes(200)).await;
    assert_eq!((world.events(EventKind::Adopted), world.bought(EAST)), (bought, bought));
    assert_eq!((world.ci.running.len(), world.count(HostState::Working)), (2, 2));
    assert_eq!(world.terminated(), 0);
}
