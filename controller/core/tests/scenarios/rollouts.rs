//! Pinning an image, fetching it in turns, and rolling the next one out.

use tartfleet_harness::{
    TestCluster,
    script::{fetched, fleet, job, pool},
};
use tartfleet_model::job::{Job, JobState};
use tartfleet_model::node::{ImageState, WantedImage};
use tartfleet_model::rollout::{PauseState, Rollout, RolloutAction, RolloutView, Stage};
use tartfleet_model::runner::{Phase, Reason};

fn use_image(world: &mut TestCluster, image: &str) {
    world
        .cluster
        .apply(fleet(&format!("{{name: macos, image: '{image}', demand: webhook}}")), world.now);
    world.settle();
}

pub fn view(world: &TestCluster) -> RolloutView {
    world.cluster.rollout_view(&world.cluster.fleet().pools[0].name).unwrap()
}

pub fn rollout(world: &TestCluster) -> Rollout {
    view(world).rollout
}

pub fn steer(world: &mut TestCluster, steer: RolloutAction) {
    world.cluster.act_on_rollout(&"macos".parse().unwrap(), steer, world.now).unwrap();
    world.settle();
}

/// The nodes whose turn it is to fetch `image`.
pub fn fetchers(world: &TestCluster, image: &str) -> Vec<String> {
    let turn = WantedImage { image: image.parse().unwrap(), fetch: true, is_spare: false };
    let macs = world
        .macs
        .iter()
        .filter(|(_, mac)| mac.assignment.as_ref().unwrap().images.contains(&turn));
    macs.map(|(name, _)| name.to_string()).collect()
}

pub fn fetch(world: &mut TestCluster, image: &str) {
    for node in fetchers(world, image) {
        world.mac(&node).status.images.push(fetched(image, image));
    }
    world.heartbeat();
}

/// Runs jobs one after another, and returns the first letter of each one's image.
pub fn run(world: &mut TestCluster, ids: std::ops::Range<u64>) -> String {
    let letters = ids.map(|id| {
        let runner = world.run_job(id);
        world.end(&runner, Reason::JobEnded);
        world.event(id, JobState::Completed, Some(&runner));
        world.runner(&runner).spec.image.as_str().chars().next().unwrap()
    });
    letters.collect()
}

/// A pool that has run a job on `xcode`, and has just been told to use `new`.
pub fn changing(macs: usize) -> TestCluster {
    let mut world = TestCluster::new(pool(""), macs);
    run(&mut world, 0..1);
    use_image(&mut world, "new");
    world
}

#[test]
fn a_pool_runs_the_digest_that_the_first_node_found() {
    let digest = |digit: &str| format!("ci.example.com/xcode@sha256:{}", digit.repeat(64));
    let (tag, mut world) = ("ci.example.com/xcode:26", TestCluster::new(fleet(""), 2));
    use_image(&mut world, tag);
    for (node, digit) in [("mac-2", "a"), ("mac-1", "b")] {
        world.mac(node).status.images = vec![fetched(tag, &digest(digit))];
        world.heartbeat();
    }
    world.queue(1..=3);
    assert_eq!((world.node("mac-1").used.slots, world.node("mac-2").used.slots), (0, 2));
    assert_eq!(fetchers(&world, &digest("a")), ["mac-1"]);
}

#[test]
fn nodes_fetch_a_few_at_a_time_while_jobs_use_the_old_image() {
    let mut world = changing(8);
    let first = fetchers(&world, "new");
    assert_eq!((first.len(), run(&mut world, 1..4)), (3, "xxx".into()));

    let mut failed = fetched("new", "");
    failed.state = ImageState::Failed;
    world.mac(&first[0]).status.images.push(failed);
    world.heartbeat();
    assert_eq!(fetchers(&world, "new").len(), 4, "one that fails holds up no other");
    world.mac(&first[0]).status.images.pop();
    for left in [3, 1, 0] {
        fetch(&mut world, "new");
        assert!(fetchers(&world, "new").len() <= 3 && fetchers(&world, "new").len() >= left);
    }
    assert_eq!(view(&world).fetched, 8);
}

#[test]
fn the_new_image_earns_its_share_and_the_old_is_kept_for_an_undo() {
    let mut world = changing(1);
    fetch(&mut world, "new");
    assert_eq!(run(&mut world, 1..51), format!("nxxxxxxxx{}n", "nxxxxxxxxx".repeat(4)));
    world.fail_over(1);
    world.reconnect("mac-1");
    assert_eq!(run(&mut world, 51..62), "xnxnxnxnnnn");
    let done = rollout(&world);
    assert_eq!(
        (done.stage, done.old.unwrap().tally.jobs_passed, done.new.tally.jobs_passed),
        (Stage::Done, 48, 10)
    );
    assert_eq!(world.mac("mac-1").assignment.as_ref().unwrap().images.len(), 2);

    steer(&mut world, RolloutAction::Undo);
    assert_eq!(run(&mut world, 70..73), "xxx");
    assert_eq!(
        world.problems(),
        ["pool macos: it runs xcode since an undo, but fleet.yaml names new"]
    );
    use_image(&mut world, "xcode");
    assert!(world.problems().is_empty());
    assert_eq!((rollout(&world).brake, rollout(&world).stage), (None, Stage::Done));
}

#[test]
fn a_broken_image_is_stopped_at_the_canary_and_each_job_still_runs() {
    let mut world = changing(1);
    fetch(&mut world, "new");
    let mut failures = 0;
    for id in 1..20 {
        world.queue([id]);
        let runner = world.in_phase(Phase::Scheduled).remove(0);
        if world.runner(&runner).spec.image.as_str() == "new" {
            world.fail(&runner, None);
            failures += 1;
        }
        assert_eq!(run(&mut world, id..id + 1), "x", "with no pause before the retry");
    }
    assert_eq!((failures, rollout(&world).brake), (3, Some(PauseState::Halted)));
    assert_eq!(
        world.problems(),
        ["pool macos: the rollout of new has halted: on mac-1, booting: it hung"]
    );

    steer(&mut world, RolloutAction::Resume);
    assert_eq!(run(&mut world, 20..22), "nx");
}

#[test]
fn an_image_earns_nothing_by_jobs_that_fail_or_have_yet_to_end() {
    let mut world = changing(20);
    (0..7).for_each(|_| fetch(&mut world, "new"));
    let runners = Vec::from_iter((1..=35).map(|id| (id, world.run_job(id))));
    let is_new = |(_, name): &(u64, _)| world.runner(name).spec.image.as_str() == "new";
    let on_new = Vec::from_iter(runners.into_iter().filter(is_new));
    let end = |world: &mut TestCluster, (id, runner): &(u64, _), conclusion: &str| {
        let job = job(*id, JobState::Completed, &["macos"], Some(runner));
        world.hear(Job { conclusion: Some(conclusion.into()), ..job });
        world.end(runner, Reason::JobEnded);
    };
    world.wait(3600);
    on_new[..3].iter().for_each(|started| end(&mut world, started, "failure"));
    assert_eq!((on_new.len(), rollout(&world).stage), (4, Stage::Canary));
    let stuck = "pool macos: 3 jobs have failed on new and none has passed, so its rollout waits";
    assert_eq!(world.problems(), [stuck]);

    steer(&mut world, RolloutAction::Undo);
    end(&mut world, &on_new[3], "success");
    assert_eq!(rollout(&world).new.tally.jobs_passed, 1, "its job began before the undo");
}

#[test]
fn a_pause_freezes_the_share_and_the_fetching() {
    let mut world = changing(5);
    fetch(&mut world, "new");
    run(&mut world, 1..2);
    steer(&mut world, RolloutAction::Pause);
    world.wait(3600);
    assert_eq!((rollout(&world).stage, fetchers(&world, "new").len()), (Stage::Canary, 0));
    steer(&mut world, RolloutAction::Resume);
    world.wait(7200);
    assert_eq!(rollout(&world).stage, Stage::Half, "time takes a quiet pool no further");
    steer(&mut world, RolloutAction::Promote);
    assert_eq!(rollout(&world).stage, Stage::Finishing);
    fetch(&mut world, "new");
    assert_eq!(rollout(&world).stage, Stage::Done);
}

#[test]
fn an_image_that_never_ran_a_job_is_replaced_with_no_canary_but_not_by_a_typo() {
    let mut world = TestCluster::new(pool(""), 1);
    for typo in ["nwe", "wen"] {
        use_image(&mut world, typo);
        assert_eq!(world.cluster.pool_views(world.now)[0].image.as_str(), "xcode");
    }
    use_image(&mut world, "new");
    fetch(&mut world, "new");
    assert_eq!((rollout(&world).stage, rollout(&world).history), (Stage::Done, vec![]));
}

#[test]
fn a_node_that_has_taken_up_the_digest_is_not_sent_back_to_the_tag() {
    let digest = &*format!("ci.example.com/xcode@sha256:{}", "a".repeat(64));
    let (tag, mut world) = ("ci.example.com/xcode:26", TestCluster::new(fleet(""), 2));
    use_image(&mut world, tag);
    world.mac("mac-1").status.images = vec![fetched(tag, digest)];
    for (pulling, told) in [(tag, tag), (digest, digest), (tag, digest)] {
        let mut report = fetched(pulling, pulling);
        report.state = ImageState::Fetching;
        report.pinned = None;
        world.mac("mac-2").status.images = vec![report];
        world.heartbeat();
        assert_eq!(fetchers(&world, told), ["mac-2"], "while it pulls {pulling}");
    }
}

#[test]
fn a_node_that_holds_only_the_new_image_runs_that() {
    let mut world = changing(1);
    world.mac("mac-1").status.images = vec![fetched("new", "new")];
    world.heartbeat();
    assert_eq!((run(&mut world, 1..12), rollout(&world).stage), ("n".repeat(11), Stage::Done));
}

#[test]
fn one_sick_node_halts_no_rollout_and_two_nodes_do() {
    let mut world = changing(2);
    fetch(&mut world, "new");
    let mut fail_all_on = |node: &str, ids: std::ops::Range<u64>| {
        let other = if node == "mac-1" { "mac-2" } else { "mac-1" };
        // The other node is in service, and full.
        world.mac(node).status.foreign_vms = 0;
        world.mac(other).status.foreign_vms = 2;
        world.heartbeat();
        world.queue(ids);
        for _ in 0..300 {
            world.in_phase(Phase::Scheduled).iter().for_each(|runner| world.fail(runner, None));
            world.wait(1);
        }
        rollout(&world)
    };
    let after_one = fail_all_on("mac-1", 1..2);
    assert!(after_one.failures_in_a_row >= 3 && after_one.brake.is_none(), "{after_one:?}");
    assert_eq!(fail_all_on("mac-2", 2..3).brake, Some(PauseState::Halted));
}

#[test]
fn an_undo_ends_the_pulls() {
    let mut world = changing(1);
    steer(&mut world, RolloutAction::Undo);
    assert_eq!(world.mac("mac-1").assignment.as_ref().unwrap().images.len(), 1);
    assert_eq!(world.cluster.pool_views(world.now)[0].image.as_str(), "xcode");
}
