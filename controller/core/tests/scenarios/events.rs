//! Job events that repeat, cross, contradict each other or never come.

use proptest::{prelude::*, test_runner::RngSeed};
use tartfleet_core::{Effect, GitHubEffect, JobAnswer};
use tartfleet_harness::{
    TestCluster,
    build::event_for,
    script::{job, pool},
};
use tartfleet_model::job::JobState::{self, *};

fn answer_checks(world: &mut TestCluster, truth: Option<JobState>) {
    while let Some(Effect::GitHub(GitHubEffect::CheckJob(check))) = world.effects.pop() {
        let answer = truth.map(|state| job(check.github_id.0, state, &["macos"], None));
        world.cluster.job_checked(
            &check,
            answer.map_or(JobAnswer::Unknown, JobAnswer::Is),
            world.now,
        );
        world.settle();
    }
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 64, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default()
    })]

    #[test]
    fn repeats_and_any_order_give_the_same_state(
        events in prop::collection::vec(
            (1..5_u64, prop::sample::select(&[Unapproved, Queued, Running, Completed])), 1..20
        ).prop_shuffle()
    ) {
        let state_after = |events: &[(u64, JobState)]| {
            let mut world = TestCluster::new(pool(""), 0);
            events.iter().for_each(|&(id, state)| world.event(id, state, None));
            (world.cluster.job_views(true), world.live())
        };
        let mut in_order = events.clone();
        in_order.sort();
        in_order.dedup();
        prop_assert_eq!(state_after(&events), state_after(&in_order));
    }
}

#[test]
fn github_is_asked_whether_a_job_is_still_unapproved() {
    for (why, events, truth, runners) in [
        ("queued before the gate", &[Queued, Unapproved][..], Some(Unapproved), 0),
        ("the same, crossed", &[Unapproved, Queued], Some(Unapproved), 0),
        ("approved", &[Queued, Unapproved, Queued], Some(Queued), 1),
        ("approved, with waiting late", &[Queued, Queued, Unapproved], Some(Queued), 1),
        ("with no answer, the last event stands", &[Unapproved, Queued], None, 1),
        ("either way", &[Queued, Unapproved], None, 0),
    ] {
        let mut world = TestCluster::new(pool(""), 0);
        events.iter().for_each(|&state| world.event(1, state, None));
        assert_eq!(world.live(), 0, "{why}: no demand while in doubt");
        answer_checks(&mut world, truth);
        assert_eq!(world.live(), runners, "{why}");
    }
}

#[test]
fn an_answer_that_an_event_has_overtaken_is_asked_for_again() {
    let mut world = TestCluster::new(pool(""), 0);
    [Queued, Unapproved, Queued].into_iter().for_each(|state| world.event(1, state, None));
    let Some(Effect::GitHub(GitHubEffect::CheckJob(stale))) = world.effects.pop() else {
        panic!("no check")
    };
    world.cluster.job_checked(
        &stale,
        JobAnswer::Is(job(1, Unapproved, &["macos"], None)),
        world.now,
    );
    world.settle();
    answer_checks(&mut world, Some(Queued));
    assert_eq!(world.live(), 1);
}

#[test]
fn a_job_that_is_never_heard_of_again_stops_counting() {
    let mut world = TestCluster::new(pool(""), 0);
    world.queue([1]);
    world.fail_over(26 * 3600);
    assert_eq!((world.live(), world.stored("jobs")), (0, 0));
}

#[test]
fn jobs_that_match_no_pool_are_bounded() {
    let mut world = TestCluster::new(pool(""), 0);
    for id in 0..2100 {
        let job = job(id, Queued, &["ubuntu-latest"], None);
        world.cluster.job_event(event_for(job), world.now);
    }
    world.settle();
    assert_eq!(world.stored("jobs"), 2000);
}

#[test]
fn a_doubt_outlasts_a_failed_call() {
    let mut world = TestCluster::new(pool(""), 0);
    [Queued, Queued, Unapproved].into_iter().for_each(|state| world.event(1, state, None));
    answer_checks(&mut world, None);
    world.wait(5);
    answer_checks(&mut world, Some(Queued));
    assert_eq!(world.live(), 1);
}

#[test]
fn a_sweep_adds_what_was_missed_and_asks_about_what_it_does_not_see() {
    let mut world = TestCluster::new(pool(""), 0);
    world.queue([1, 2]);
    world.wait(5);
    let github = world.cluster.fleet().github.clone().unwrap();
    for (id, label) in [(2, "macos"), (3, "macos"), (4, "ubuntu-latest")] {
        world.cluster.job_listed(&github, job(id, Queued, &[label], None), world.now);
    }
    let suspects = world.cluster.suspect_jobs(&github, "acme/app", &[2].into(), world.now);
    world.settle();
    assert_eq!((world.live(), world.stored("jobs")), (3, 3), "absence alone ends nothing");
    let [suspect] = &suspects[..] else { panic!("{suspects:?}") };
    world.cluster.job_checked(
        suspect,
        JobAnswer::Is(job(1, Completed, &["macos"], None)),
        world.now,
    );
    world.settle();
    assert_eq!(world.live(), 2);
}
