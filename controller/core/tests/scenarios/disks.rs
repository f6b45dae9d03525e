//! Macs whose disks have no room for every pool's image.

use tartfleet_harness::{
    TestCluster,
    script::{fetched, fleet, job, pool},
};
use tartfleet_model::node::{ImageReport, ImageState};
use tartfleet_model::rollout::RolloutAction;
use tartfleet_model::runner::Phase;

use crate::{revisions::apply, rollouts::steer};

fn three_pools(macs: usize) -> TestCluster {
    let pools =
        ["a", "b", "c"].map(|pool| format!("{{name: {pool}, image: {pool}, demand: webhook}}"));
    let mut world = TestCluster::new(fleet(&pools.join(", ")), macs);
    world.macs.values_mut().for_each(|mac| mac.status.images.clear());
    world
}

/// Each Mac obeys its assignment as far as it has `room`. Returns what each then holds, and how many
/// pulls that took.
fn settle_disks(world: &mut TestCluster, room: usize, seconds: u64) -> (Vec<String>, usize) {
    let mut pulls = 0;
    for _ in 0..seconds / 5 {
        for mac in world.macs.values_mut() {
            let (wanted, images) =
                (&mac.assignment.as_ref().unwrap().images, &mut mac.status.images);
            images.retain(|report| {
                report.state == ImageState::Ready
                    && wanted.iter().any(|wanted| wanted.image == report.image)
            });
            for image in wanted.iter().filter(|wanted| wanted.fetch) {
                let ready = fetched(image.image.as_str(), image.image.as_str());
                if images.contains(&ready) {
                    continue;
                } else if images.len() >= room {
                    images.retain(|report| {
                        !wanted.iter().any(|w| w.is_spare && w.image == report.image)
                    });
                }
                if images.len() < room {
                    pulls += 1;
                    images.push(ready);
                } else {
                    let (state, room_for) = (ImageState::Failed, Some(room as u32));
                    images.push(ImageReport { state, pinned: None, room_for, ..ready });
                }
            }
        }
        world.wait(5);
    }
    let held =
        world.cluster.nodes().map(|node| node.images.iter().map(|image| image.as_str()).collect());
    (held.collect(), pulls)
}

fn queue(world: &mut TestCluster, pool: &str, ids: std::ops::Range<u64>) {
    ids.for_each(|id| world.hear(job(id, tartfleet_model::job::JobState::Queued, &[pool], None)));
}

#[test]
fn every_pool_has_a_mac_and_no_image_is_then_pulled_again() {
    for (macs, room) in [(2, 2), (3, 1), (8, 2)] {
        let mut world = three_pools(macs);
        let (held, _) = settle_disks(&mut world, room, 60);
        assert!(["a", "b", "c"].iter().all(|pool| held.concat().contains(pool)), "{held:?}");
        assert_eq!(world.problems(), [""; 0]);
        world.fail_over(1);
        Vec::from_iter(world.macs.keys().cloned())
            .iter()
            .for_each(|name| world.reconnect(name.as_str()));
        assert_eq!(settle_disks(&mut world, room, 2400), (held, 0));
    }
}

#[test]
fn macs_go_to_the_pool_with_the_jobs() {
    let mut world = three_pools(6);
    settle_disks(&mut world, 1, 60);
    queue(&mut world, "c", 0..40);
    let (held, _) = settle_disks(&mut world, 1, 3700);
    assert_eq!(["a", "b", "c"].map(|pool| held.concat().matches(pool).count()), [1, 1, 4]);
}

#[test]
fn one_mac_gives_up_an_idle_pools_image_for_a_waiting_job() {
    let mut world = three_pools(1);
    assert_eq!(settle_disks(&mut world, 2, 60).0, ["ab"]);
    assert!(world.has_problem("pool c: no disk has room for c"));
    queue(&mut world, "a", 0..1);
    queue(&mut world, "c", 1..2);
    assert_eq!(settle_disks(&mut world, 2, 30).0, ["ac"]);
    assert_eq!(world.in_phase(Phase::Scheduled).len(), 2);
}

#[test]
fn a_mac_that_gains_room_gets_every_image() {
    let mut world = three_pools(1);
    assert_eq!(settle_disks(&mut world, 2, 2000).0, ["ab"]);
    world.mac("mac-1").status.usage.disk_free_bytes += 100 << 30;
    assert_eq!(settle_disks(&mut world, 3, 30).0, ["abc"]);
    assert_eq!(world.problems(), [""; 0]);
}

#[test]
fn a_staged_image_takes_no_macs_room_until_it_is_promoted() {
    let mut world = TestCluster::new(pool(""), 3);
    apply(&mut world, "new", "rollout: {strategy: blue-green}");
    assert_eq!(settle_disks(&mut world, 1, 60).0, ["xcode"; 3]);
    assert!(world.has_problem("no disk has room for new"));
    steer(&mut world, RolloutAction::Promote);
    assert_eq!(settle_disks(&mut world, 1, 60).0, ["new"; 3]);
}
