//! What a webhook is told of problems, and how often.

use std::time::Duration;

use tartfleet_core::Notice;
use tartfleet_harness::{TestCluster, script::pool};
use tartfleet_model::fleet::{Fleet, Notifications};
use tartfleet_model::view::Problem;

fn notifying(file: &str) -> Fleet {
    let notifications = Some(Notifications { webhook_url_file: file.parse().unwrap() });
    Fleet { notifications, ..pool("") }
}

/// Lets heartbeats pass with these problems, and returns the messages that were due.
fn run(
    world: &mut TestCluster,
    beats: u32,
    problems: &[&str],
    result: Result<(), &str>,
) -> Vec<Notice> {
    let problem = |what: &&str| Problem { what: what.to_string(), cure: Some("mend it".into()) };
    let problems = Vec::from_iter(problems.iter().map(problem));
    let beat = |_| {
        world.now = world.now + Duration::from_secs(15);
        let notice = world.cluster.due_notice(&problems, world.now)?;
        world.cluster.notice_sent(notice.clone(), result.map_err(Into::into), world.now);
        world.settle();
        Some(notice)
    };
    (0..beats).filter_map(beat).collect()
}

fn greeted() -> TestCluster {
    let mut world = TestCluster::new(notifying("slack"), 1);
    let notices = run(&mut world, 10, &[], Ok(()));
    assert!(matches!(notices.as_slice(), [Notice { is_first: true, .. }]), "{notices:?}");
    world
}

#[test]
fn problems_are_announced_together_once_and_so_is_their_end_even_across_a_failover() {
    let mut world = greeted();
    assert_eq!(run(&mut world, 1, &["a blip"], Ok(())), []);
    let notices = run(&mut world, 10, &["node mac-1: silent for 1m", "1 runner: stuck"], Ok(()));
    assert_eq!(Vec::from_iter(notices.iter().map(|notice| notice.opened.len())), [2]);

    world.fail_over(1);
    assert_eq!(run(&mut world, 1, &[], Ok(())), [], "a new leader has yet to see them");
    assert_eq!(
        run(&mut world, 10, &["node mac-1: silent for 9m", "12 runners: stuck"], Ok(())).len(),
        0
    );
    let notices = run(&mut world, 10, &["node mac-2: silent for 1m"], Ok(()));
    assert_eq!(notices.len(), 1);
    assert_eq!(notices[0].opened[0].what, "node mac-2: silent for 1m");
    assert_eq!(notices[0].cleared, ["node mac-1: silent for 1m", "1 runner: stuck"]);
}

#[test]
fn a_problem_that_comes_and_goes_all_day_costs_few_messages_and_the_last_is_true() {
    let mut world = greeted();
    let mut notices = Vec::new();
    for _ in 0..24 * 20 {
        notices.extend(run(&mut world, 6, &["it flaps"], Ok(())));
        notices.extend(run(&mut world, 6, &[], Ok(())));
    }
    notices.extend(run(&mut world, 70, &[], Ok(())));
    assert!((24..=24 * 6).contains(&notices.len()), "{}", notices.len());
    assert_eq!(notices.last().unwrap().cleared, ["it flaps"]);
}

#[test]
fn news_that_cannot_be_sent_is_a_problem_and_is_sent_later() {
    let mut world = greeted();
    let tries = run(&mut world, 240, &["it broke"], Err("404")).len();
    assert!((3..12).contains(&tries), "{tries}");
    assert!(world.has_problem("notifications cannot be sent: 404"));
    assert_eq!(run(&mut world, 70, &["it broke"], Ok(()))[0].opened[0].what, "it broke");
    assert!(!world.has_problem("notifications"));

    // Another webhook has heard of nothing.
    world.cluster.apply(notifying("another"), world.now);
    let notices = run(&mut world, 10, &["it broke"], Ok(()));
    assert_eq!(notices.iter().flat_map(|notice| &notice.opened).count(), 1);
    assert!(world.cluster.admins_change(&pool("")).is_some());
}
