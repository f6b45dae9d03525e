//! A tag that moves is noticed.

use tartfleet_harness::{
    TestCluster,
    script::{fetched, fleet},
};
use tartfleet_model::node::{TagLookUp, TagReport};
use tartfleet_model::rollout::{RolloutAction, Stage};

use crate::{
    revisions::apply,
    rollouts::{fetch, rollout, run, steer},
};

const TAG: &str = "ci.example.com/xcode:26";

fn digest(digit: &str) -> String {
    format!("ci.example.com/xcode@sha256:{}", digit.repeat(64))
}

/// A pool that has run a job on the digest `a`.
fn pinned(settings: &str) -> TestCluster {
    let mut world = TestCluster::new(fleet(""), 1);
    apply(&mut world, TAG, settings);
    world.mac("mac-1").status.images = vec![fetched(TAG, &digest("a"))];
    world.heartbeat();
    run(&mut world, 0..1);
    world
}

/// Returns whether the node had been asked.
fn answer(world: &mut TestCluster, pinned: &str) -> bool {
    let mac = world.mac("mac-1");
    let asked = mac.assignment.as_ref().unwrap().tag_look_ups.first().cloned();
    let Some(TagLookUp { image, asked }) = asked else { return false };
    mac.status.tags =
        vec![TagReport { image, asked, pinned: pinned.parse().ok(), error: "refused".into() }];
    world.heartbeat();
    true
}

#[test]
fn a_moved_tag_starts_an_ordinary_rollout_and_why_names_the_canary() {
    let mut world = pinned("");
    assert!(!answer(&mut world, &digest("a")));
    world.wait(900);
    assert!(answer(&mut world, &digest("a")) && rollout(&world).is_settled());
    world.wait(900);
    assert!(answer(&mut world, &digest("b")));
    fetch(&mut world, &digest("b"));
    let runner = world.run_job(1);
    assert_eq!(
        world.runner(&runner).image_title(),
        format!("{TAG}@bbbbbbbb (revision 2, the canary)")
    );

    steer(&mut world, RolloutAction::Undo);
    world.wait(900);
    assert!(answer(&mut world, &digest("b")));
    assert!(world.has_problem(&format!("it runs {TAG}@aaaaaaaa since an undo")));
    steer(&mut world, RolloutAction::Refresh);
    assert!(answer(&mut world, &digest("a")) && world.problems().is_empty());
}

#[test]
fn a_pool_that_does_not_follow_its_tag_shows_the_move_until_a_refresh() {
    let mut world = pinned("rollout: {follow_tag: false}");
    world.wait(900);
    answer(&mut world, &digest("b"));
    assert!(rollout(&world).is_settled() && world.has_problem("that tag has moved to"));
    steer(&mut world, RolloutAction::Refresh);
    answer(&mut world, &digest("b"));
    assert_eq!((rollout(&world).stage, world.problems()), (Stage::Fetching, vec![]));
}

#[test]
fn a_digest_pins_at_once_and_is_never_looked_up() {
    let mut world = pinned("");
    apply(&mut world, &digest("a"), "");
    world.wait(2000);
    assert!(rollout(&world).is_settled() && !answer(&mut world, &digest("b")));
}

#[test]
fn a_failed_look_up_changes_nothing_and_is_shown() {
    for pinned_by_node in [String::new(), digest("b").replace("ci.", "other.")] {
        let mut world = pinned("");
        steer(&mut world, RolloutAction::Refresh);
        answer(&mut world, &pinned_by_node);
        let tag = crate::rollouts::view(&world).tag.unwrap();
        assert_eq!((tag.is_being_looked_up, tag.error.as_deref()), (false, Some("mac-1: refused")));
        assert!(rollout(&world).is_settled());
    }
}

#[test]
fn a_moved_tag_brings_back_no_undone_setting() {
    let mut world = pinned("");
    apply(&mut world, TAG, "env: {XCODE: bad}");
    steer(&mut world, RolloutAction::Undo);
    world.wait(900);
    assert!(answer(&mut world, &digest("b")) && rollout(&world).is_called_off());
}

#[test]
fn a_new_pool_does_not_get_a_digest_that_another_has_called_off() {
    let mut world = pinned("");
    steer(&mut world, RolloutAction::Refresh);
    answer(&mut world, &digest("b"));
    steer(&mut world, RolloutAction::Undo);
    let pools = ["macos", "more"].map(|pool| format!("{{name: {pool}, image: '{TAG}'}}"));
    world.cluster.apply(fleet(&pools.join(", ")), world.now);
    let more = world.cluster.rollout_view(&"more".parse().unwrap()).unwrap();
    assert_eq!(more.rollout.new.reference().as_str(), digest("a"));
}
