//! A Mac whose starts or jobs fail loses its work.

use tartfleet_harness::{
    TestCluster,
    script::{job, pool},
};
use tartfleet_model::base::RunnerName;
use tartfleet_model::job::{Job, JobState};
use tartfleet_model::runner::{Phase, Reason};

/// Keeps a queue waiting for `waves` of 30 s. A job on a `sick` Mac fails at once, and any other
/// takes a wave. Returns how many failed.
fn work(world: &mut TestCluster, next: &mut u64, waves: u32, sick: &[&str]) -> u32 {
    let mut failed = 0;
    let finish = |world: &mut TestCluster, id, runner: &RunnerName, result: &str| {
        let done = job(id, JobState::Completed, &["macos"], Some(runner));
        world.hear(Job { conclusion: Some(result.into()), ..done });
        world.end(runner, Reason::JobEnded);
    };
    for _ in 0..waves {
        let mut running = Vec::new();
        for _ in 0..20 {
            world.queue([*next]);
            if world.in_phase(Phase::Scheduled).is_empty() {
                break;
            }
            world.wait(1);
            let (id, runner) = (*next, world.start());
            *next += 1;
            world.report(&runner, |vm| vm.job_started = true);
            world.event(id, JobState::Running, Some(&runner));
            if sick.contains(&world.runner(&runner).node.as_ref().unwrap().as_str()) {
                finish(world, id, &runner, "failure");
                failed += 1;
            } else {
                running.push((id, runner));
            }
        }
        world.wait(30);
        running.iter().for_each(|(id, runner)| finish(world, *id, runner, "success"));
    }
    failed
}

fn quarantined(world: &TestCluster) -> Vec<String> {
    world
        .cluster
        .nodes()
        .filter(|node| node.quarantine.is_some())
        .map(|node| node.name.to_string())
        .collect()
}

#[test]
fn a_mac_that_fails_its_jobs_is_quarantined_and_returns_on_probation() {
    let (mut world, mut next) = (TestCluster::new(pool(""), 4), 1);
    let failed = work(&mut world, &mut next, 8, &["mac-3"]);
    assert!(failed <= 10 && quarantined(&world) == ["mac-3"], "{failed}");
    assert!(world.has_problem("mac-3: quarantined, as it failed"));

    let comes_back = |world: &mut TestCluster, after| {
        world.wait(after);
        let mac = world.mac("mac-3");
        mac.status.passed_test = mac.assignment.as_ref().unwrap().test_since;
        world.heartbeat();
        quarantined(world).is_empty()
    };
    assert!(!comes_back(&mut world, 300) && comes_back(&mut world, 600));
    let again = work(&mut world, &mut next, 6, &["mac-3"]);
    assert!(again <= 5 && quarantined(&world) == ["mac-3"], "{again}");
    assert!(!comes_back(&mut world, 900) && comes_back(&mut world, 900));
    work(&mut world, &mut next, 4, &[]);
    assert_eq!(world.problems(), [""; 0]);
}

#[test]
fn a_pool_spares_a_fifth_of_its_nodes_or_one_and_status_names_the_rest() {
    let mut world = TestCluster::new(pool(""), 5);
    work(&mut world, &mut 1, 16, &["mac-4", "mac-5"]);
    assert_eq!(quarantined(&world).len(), 1);
    assert!(world.has_problem("it stays in service"), "{:?}", world.problems());
}

#[test]
fn jobs_that_fail_everywhere_blame_no_mac() {
    let (mut world, mut next) = (TestCluster::new(pool(""), 3), 1);
    work(&mut world, &mut next, 2, &[]);
    work(&mut world, &mut next, 5, &["mac-1", "mac-2", "mac-3"]);
    work(&mut world, &mut next, 3, &[]);
    assert_eq!(world.problems(), [""; 0]);
}

#[test]
fn a_retry_goes_to_a_cold_sound_mac_rather_than_a_sick_ones_warm_vm() {
    let mut world = TestCluster::new(pool("warm: 2"), 1);
    world.join("mac-2");
    world.queue([1]);
    let first =
        world.cluster.live_runners().find(|runner| runner.is_demand()).unwrap().name.clone();
    world.fail(&first, None);
    let retry = world.cluster.live_runners().find(|runner| runner.is_demand()).unwrap();
    assert_eq!(retry.node.as_ref().unwrap().as_str(), "mac-2");
}
