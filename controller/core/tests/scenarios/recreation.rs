//! Draining a scale set, so that it can be created again with its pool's new labels.

use std::collections::BTreeSet;

use tartfleet_core::{ClaimRefused, Deregistration, RecreateError};
use tartfleet_harness::{
    TestCluster,
    script::{fleet, pool},
};
use tartfleet_model::base::Label;
use tartfleet_model::github::{ScaleSetId, SessionId};
use tartfleet_model::runner::{Phase, Reason};

use crate::scale_sets::{listening, set, tell};

fn labels(more: &str) -> BTreeSet<Label> {
    ["macos"]
        .into_iter()
        .chain(more.split_whitespace())
        .map(|label| label.parse().unwrap())
        .collect()
}

fn with_own_set(macs: usize) -> TestCluster {
    let mut world = listening(macs);
    let name = set(&world);
    world.cluster.set_created(&name, ScaleSetId(7), labels(""));
    world
}

/// Applies other labels, which GitHub ignores.
fn relabel(world: &mut TestCluster, more: &str) {
    world
        .cluster
        .apply(fleet(&format!("{{name: macos, image: xcode, labels: [{more}]}}")), world.now);
    let name = set(world);
    world.cluster.set_labels_seen(&name, labels(more), labels(""), world.now);
    world.settle();
}

fn takes_jobs(world: &TestCluster) -> bool {
    world.cluster.scale_set(&set(world)).unwrap().capacity() > 0
}

fn is_ready(world: &TestCluster) -> bool {
    world.cluster.is_ready_to_recreate(&set(world))
}

#[test]
fn a_drain_outlasts_any_job_and_a_failover() {
    let mut world = with_own_set(1);
    tell(&mut world, 1, 0, vec![]);
    let runner = world.start();
    world.report(&runner, |vm| vm.job_started = true);
    relabel(&mut world, "new");
    world.fail_over(1);
    world.reconnect("mac-1");
    // Even a count that wrongly says 0 does not end it.
    tell(&mut world, 0, 0, vec![]);
    world.wait(3600);
    assert!(!takes_jobs(&world) && !is_ready(&world) && world.runner(&runner).retiring.is_none());

    world.end(&runner, Reason::JobEnded);
    world.wait(5);
    assert!(is_ready(&world));
}

#[test]
fn jobs_that_never_start_hold_a_drain_up_for_ten_minutes_with_a_leader() {
    let mut world = with_own_set(0);
    tell(&mut world, 3, 0, vec![]);
    relabel(&mut world, "new");
    world.fail_over(3600);
    world.wait(590);
    assert!(!is_ready(&world));
    world.wait(10);
    assert!(is_ready(&world));
}

#[test]
fn idle_runners_go_first_and_no_other_is_registered_unless_a_job_comes() {
    let mut world = with_own_set(1);
    tell(&mut world, 2, 0, vec![]);
    let (idle, booting) = (world.start(), world.in_phase(Phase::Scheduled).remove(0));
    tell(&mut world, 0, 0, vec![]);
    relabel(&mut world, "new");
    world.wait(5);
    let claim = |world: &mut TestCluster| {
        world.cluster.claim(&"mac-1".parse().unwrap(), &booting, world.now)
    };
    assert_eq!(claim(&mut world), Err(ClaimRefused::NoScaleSet));
    assert!(!is_ready(&world));
    assert_eq!(world.withdraw(Deregistration::Gone), std::slice::from_ref(&idle));
    world.end(&idle, Reason::Unwanted);
    assert!(is_ready(&world));

    tell(&mut world, 1, 0, vec![]);
    assert!(!is_ready(&world) && claim(&mut world).is_ok());
}

#[test]
fn putting_the_labels_back_calls_a_drain_off() {
    let mut world = with_own_set(1);
    relabel(&mut world, "new");
    assert!(!takes_jobs(&world));
    relabel(&mut world, "");
    assert!(takes_jobs(&world) && world.problems().is_empty());
}

#[test]
fn a_set_takes_jobs_between_failed_deletions_for_longer_each_time() {
    let mut world = with_own_set(1);
    relabel(&mut world, "new");
    for seconds in [15, 30, 60] {
        let name = set(&world);
        world.cluster.set_deletion_failed(&name, "refused".into(), world.now);
        world.wait(seconds - 1);
        assert!(takes_jobs(&world) && world.problems()[0].contains("refused"));
        world.wait(1);
        assert!(!takes_jobs(&world));
    }
}

#[test]
fn a_set_that_is_not_known_to_be_ours_waits_for_a_request() {
    let mut replaced = with_own_set(1);
    let name = set(&replaced);
    replaced.cluster.session_opened(&name, ScaleSetId(8), SessionId("other".into()));

    // Release 0.1.0 stored a set without this field.
    let mut upgraded = with_own_set(1);
    upgraded.settle();
    let (_, stored) =
        upgraded.store.rows.iter_mut().find(|row| row.0.starts_with("scale-sets")).unwrap();
    let text = String::from_utf8(stored.clone()).unwrap();
    *stored = format!("{}}}}}}}", text.split_once(r#","recreation""#).unwrap().0).into();
    upgraded.fail_over(1);
    upgraded.reconnect("mac-1");

    for mut world in [listening(1), replaced, upgraded] {
        relabel(&mut world, "new");
        world.wait(3600);
        assert!(takes_jobs(&world) && world.problems()[0].contains("no record of creating"));
        world.cluster.recreate_set(&"macos".parse().unwrap(), world.now).unwrap();
        world.wait(5);
        assert!(is_ready(&world));
    }
}

#[test]
fn only_a_set_that_we_have_held_can_be_recreated() {
    let name = || "macos".parse().unwrap();
    for (fleet, refusal) in [
        (pool(""), RecreateError::NoScaleSet(name())),
        (fleet("{name: macos, image: xcode}"), RecreateError::NotConnected(name())),
    ] {
        let mut world = TestCluster::new(fleet, 0);
        assert_eq!(world.cluster.recreate_set(&name(), world.now), Err(refusal));
    }
}

#[test]
fn no_ghes_flag_is_blamed_for_labels_that_github_com_drops() {
    let mut world = listening(1);
    let name = set(&world);
    world.cluster.set_created(&name, ScaleSetId(7), labels("new"));
    relabel(&mut world, "new");
    let problem = world.cluster.scale_set_problem(&"macos".parse().unwrap(), world.now).unwrap();
    assert!(takes_jobs(&world) && !problem.cure.unwrap().contains("GHES"));
}
