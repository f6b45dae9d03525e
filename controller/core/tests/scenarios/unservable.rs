//! Demand that runners cannot satisfy has a budget.

use tartfleet_harness::{
    TestCluster,
    script::{fleet, job, pool},
};
use tartfleet_model::base::RunnerName;
use tartfleet_model::job::{Job, JobState};
use tartfleet_model::runner::{Phase, Reason};

use crate::scale_sets::{item, listening, set, tell};

/// Every runner starts, listens, and is given nothing. Returns how many did.
pub fn idle_for(world: &mut TestCluster, seconds: u64) -> usize {
    let mut started = 0;
    for _ in 0..seconds / 5 {
        world.let_retire();
        while !world.in_phase(Phase::Scheduled).is_empty() {
            world.start();
            started += 1;
        }
        world.wait(5);
    }
    started
}

fn demand(world: &TestCluster) -> Vec<RunnerName> {
    let runners = world
        .cluster
        .live_runners()
        .filter(|runner| runner.is_demand() && runner.retiring.is_none());
    runners.map(|runner| runner.name.clone()).collect()
}

#[test]
fn a_stale_count_leaves_the_queue_and_is_probed_ever_less_often() {
    let mut world = listening(2);
    tell(&mut world, 30, 0, vec![]);
    assert!(idle_for(&mut world, 300) <= 12);
    let view = world.view("macos");
    assert_eq!((view.queued, view.unservable), (Some(0), 30));
    assert!(world.has_problem("GitHub counts 30 waiting jobs"), "{:?}", world.problems());
    idle_for(&mut world, 3600);
    world.fail_over(1);
    ["mac-1", "mac-2"].into_iter().for_each(|mac| world.reconnect(mac));
    idle_for(&mut world, 3600);
    let probes = (0..60).map(|_| {
        assert_eq!(demand(&world), [], "nothing buys or keeps a host");
        idle_for(&mut world, 60)
    });
    assert!((3..=4).contains(&probes.sum::<usize>()));

    // The next probe is a long way off once one has ended.
    while idle_for(&mut world, 5) == 0 {}
    idle_for(&mut world, 180);
    world.cluster.recreate_set(&"macos".parse().unwrap(), world.now).unwrap();
    idle_for(&mut world, 20);
    assert!(world.cluster.is_ready_to_recreate(&set(&world)), "it waits for none of those jobs");
}

#[test]
fn a_real_job_beside_a_stale_count_starts_at_once_and_resets_nothing() {
    let mut world = listening(1);
    tell(&mut world, 3, 0, vec![]);
    idle_for(&mut world, 1500);
    while world.live() > 0 {
        idle_for(&mut world, 5);
    }
    tell(&mut world, 4, 0, vec![item(1, JobState::Queued, None)]);
    assert_eq!((demand(&world).len(), world.view("macos").queued), (1, Some(1)));
    let runner = world.start();
    world.report(&runner, |vm| vm.job_started = true);
    tell(&mut world, 4, 1, vec![item(1, JobState::Running, Some(&runner))]);
    assert_eq!((world.live(), world.view("macos").unservable), (1, 3));
}

#[test]
fn the_backlog_is_demand_again_once_a_probe_gets_one_of_its_jobs() {
    let mut world = TestCluster::new(pool(""), 2);
    world.queue(1..=9);
    idle_for(&mut world, 600);
    assert_eq!(world.view("macos").unservable, 9);
    while world.cluster.live_runners().all(|runner| {
        !runner.is_probe || runner.retiring.is_some() || runner.phase != Phase::Running
    }) {
        idle_for(&mut world, 5);
    }
    let probe = world.in_phase(Phase::Running).remove(0);
    world.event(1, JobState::Running, Some(&probe));
    let view = world.view("macos");
    assert_eq!((view.queued, view.unservable, world.live()), (Some(8), 0, 9));
}

#[test]
fn it_blocks_no_other_pool() {
    let pools = "{name: macos, image: xcode, demand: webhook, priority: 9, idle_timeout: 8h},
                 {name: lint, image: xcode, demand: webhook}";
    let mut world = TestCluster::new(fleet(pools), 1);
    world.queue(1..=9);
    idle_for(&mut world, 130);
    world.hear(job(10, JobState::Queued, &["lint"], None));
    idle_for(&mut world, 45);
    assert_eq!(world.view("lint").idle, 1);
}

#[test]
fn a_pool_that_fits_nowhere_holds_up_no_probe() {
    let pools = "{name: macos, image: xcode, demand: webhook}, {name: huge, image: xcode, demand: webhook, cpu: 64}";
    let mut world = TestCluster::new(fleet(pools), 1);
    world.hear(job(9, JobState::Queued, &["huge"], None));
    world.queue([1]);
    idle_for(&mut world, 300);
    assert!(world.view("macos").unservable == 1 && idle_for(&mut world, 900) > 0);
}

#[test]
fn a_job_moves_to_the_next_pool_and_its_repositorys_later_jobs_go_there_first() {
    let pools = "{name: a, image: xcode, demand: webhook, labels: [macos]},
                 {name: b, image: xcode, demand: webhook, labels: [macos]}";
    let mut world = TestCluster::new(fleet(pools), 1);
    world.queue([1]);
    assert_eq!(idle_for(&mut world, 130), 2);
    let runner = world.in_phase(Phase::Running).remove(0);
    assert_eq!(world.runner(&runner).pool.as_str(), "b");
    world.event(1, JobState::Running, Some(&runner));
    world.queue([2]);
    assert_eq!([world.view("a").queued, world.view("b").queued], [Some(0), Some(1)]);
}

#[test]
fn one_mac_whose_runners_get_nothing_does_not_make_real_jobs_wait() {
    let mut world = TestCluster::new(pool(""), 2);
    let busy = [world.run_job(1), world.run_job(2)];
    world.queue(3..=8);
    idle_for(&mut world, 1200);
    world.end(&busy[0], Reason::JobEnded);
    idle_for(&mut world, 150);
    let node = &world.runner(&busy[0]).node;
    let tried =
        world.cluster.runner_views(true).into_iter().filter(|view| view.runner.node == *node);
    assert!(tried.count() > 2, "the sound Mac is tried as soon as it has room");
}

#[test]
fn a_pool_that_cannot_start_anywhere_tries_one_runner_at_a_time_and_yields_its_jobs() {
    let fail_for = |world: &mut TestCluster, seconds: u64| {
        for _ in 0..seconds / 5 {
            let starting = world.in_phase(Phase::Scheduled).into_iter();
            for name in
                Vec::from_iter(starting.filter(|name| world.runner(name).pool.as_str() == "macos"))
            {
                world.fail(&name, None);
            }
            world.wait(5);
        }
    };
    let mut world = TestCluster::new(pool(""), 3);
    world.queue(1..=20);
    fail_for(&mut world, 60);
    for _ in 0..100 {
        fail_for(&mut world, 5);
        assert!(world.live() <= 1);
    }

    let pools = "{name: macos, image: xcode, demand: webhook},
                 {name: b, image: xcode, demand: webhook, labels: [macos]}";
    let mut world = TestCluster::new(fleet(pools), 3);
    world.queue([1]);
    fail_for(&mut world, 30);
    assert_eq!(world.view("b").starting, 1);
}

#[test]
fn a_runner_that_fits_on_no_node_keeps_no_probe_from_its_room() {
    let pools = "{name: macos, image: xcode, demand: webhook}, \
                 {name: m9, image: xcode, demand: webhook, selector: {chip: m9}}";
    let mut world = TestCluster::new(fleet(pools), 1);
    world.queue([1]);
    world.hear(job(2, JobState::Queued, &["m9"], None));
    idle_for(&mut world, 600);
    assert_eq!(world.view("macos").unservable, 1);
    assert!(idle_for(&mut world, 1800) > 0);
}

#[test]
fn a_job_whose_other_pool_is_paused_has_a_budget_until_that_pool_is_resumed() {
    let pools = |most| {
        let pool = "image: xcode, demand: webhook, labels: [shared]";
        fleet(&format!("{{name: macos, {pool}}}, {{name: other, {pool}, max_runners: {most}}}"))
    };
    let mut world = TestCluster::new(pools(0), 1);
    world.hear(job(1, JobState::Queued, &["shared"], None));
    idle_for(&mut world, 600);
    assert_eq!(world.view("macos").unservable, 1);
    world.cluster.apply(pools(1), world.now);
    world.wait(10);
    assert_eq!(world.view("other").queued, Some(1));
}

#[test]
fn a_short_idle_timeout_takes_one_probe_for_each_round() {
    let mut world = TestCluster::new(pool("idle_timeout: 10s"), 2);
    world.queue([1]);
    idle_for(&mut world, 3600);
    assert!((3..=4).contains(&idle_for(&mut world, 3600)));
}

#[test]
fn late_news_of_a_start_does_not_make_a_stale_count_demand_again() {
    let mut world = listening(2);
    tell(&mut world, 2, 0, vec![]);
    let runner = world.start();
    world.report(&runner, |vm| vm.job_started = true);
    tell(&mut world, 2, 1, vec![]);
    idle_for(&mut world, 600);
    let started_at = world.runner(&runner).timeline.job_started;
    let ended = item(1, JobState::Completed, Some(&runner));
    let ended = Job { started_at, completed_at: Some(world.now), ..ended };
    tell(&mut world, 1, 0, vec![ended]);
    assert_eq!(world.view("macos").unservable, 1);
}
