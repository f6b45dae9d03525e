//! Build caches: who is granted what, what is kept, and what `status` and `why` say.

use std::time::Duration;

use tartfleet_core::{Effect, GitHubEffect, RunLookUp, restore};
use tartfleet_harness::{TestCluster, script::*};
use tartfleet_model::{base::*, cache::*, github::RunOrigin, job::*, runner::*};

use crate::explanations::why;

/// A push to the default branch of repository 1.
pub fn push() -> RunOrigin {
    RunOrigin {
        repository_id: 1,
        head_repository_id: Some(1),
        event: "push".into(),
        head_branch: Some("main".into()),
        default_branch: "main".into(),
        tag_doubt: None,
    }
}

fn by(event: &str) -> RunOrigin {
    RunOrigin { event: event.into(), ..push() }
}

pub fn caching(fleet: tartfleet_model::fleet::Fleet, macs: usize) -> TestCluster {
    let mut world = TestCluster::new(fleet, macs);
    for mac in world.macs.values_mut() {
        let status = CacheStatus { room: ByteSize::gib(100), ..CacheStatus::default() };
        mac.status.caches = Some(status.into());
    }
    world.heartbeat();
    world
}

pub trait Caching {
    fn caches(&mut self, node: &str) -> &mut CacheStatus;
    fn assigned(&mut self, node: &str) -> CacheAssignment;
    fn answer_look_ups(&mut self, answer: Result<RunOrigin, String>) -> Vec<RunLookUp>;
    fn order(&mut self, runner: &RunnerName) -> Option<CacheOrder>;
    fn start_run(&mut self, id: u64, origin: RunOrigin) -> (RunnerName, CacheGrant);
    fn report_clone(&mut self, runner: &RunnerName, is_warm: bool, fate: Option<CloneFate>);
    fn conclude(&mut self, id: u64, runner: &RunnerName, conclusion: &str, minutes: u64);
    fn run_whole(&mut self, id: u64, origin: RunOrigin, is_warm: bool, fate: CloneFate) -> CacheId;
}

impl Caching for TestCluster {
    fn caches(&mut self, node: &str) -> &mut CacheStatus {
        self.mac(node).status.caches.as_mut().unwrap()
    }

    fn assigned(&mut self, node: &str) -> CacheAssignment {
        self.mac(node).assignment.clone().unwrap().caches
    }

    fn answer_look_ups(&mut self, answer: Result<RunOrigin, String>) -> Vec<RunLookUp> {
        let mut asked = Vec::new();
        self.effects.retain(|effect| {
            let Effect::GitHub(GitHubEffect::LookUpRun(look_up)) = effect else { return true };
            asked.push(look_up.clone());
            false
        });
        asked.iter().for_each(|asked| self.cluster.run_looked_up(asked, answer.clone(), self.now));
        self.settle();
        asked
    }

    fn order(&mut self, runner: &RunnerName) -> Option<CacheOrder> {
        let node = self.runner(runner).node.clone().unwrap();
        self.assigned(node.as_str()).orders.into_iter().find(|order| order.runner == *runner)
    }

    fn start_run(&mut self, id: u64, origin: RunOrigin) -> (RunnerName, CacheGrant) {
        let runner = self.run_job(id);
        self.answer_look_ups(Ok(origin));
        let grant = self.order(&runner).unwrap().grant;
        (runner, grant)
    }

    fn report_clone(&mut self, runner: &RunnerName, is_warm: bool, fate: Option<CloneFate>) {
        let node = self.runner(runner).node.clone().unwrap();
        self.caches(node.as_str()).clones = vec![CloneReport {
            runner: runner.clone(),
            cloned: is_warm.then_some(Generation { lineage: 1, number: 1 }),
            is_warm,
            detail: if is_warm { "1 GiB" } else { "it did not attach" }.into(),
            fate,
            fate_detail: "it was busy".into(),
        }];
        self.heartbeat();
    }

    fn conclude(&mut self, id: u64, runner: &RunnerName, conclusion: &str, minutes: u64) {
        self.hear(Job {
            conclusion: Some(conclusion.into()),
            completed_at: Some(Time::default() + Duration::from_mins(minutes)),
            ..job(id, JobState::Completed, &["macos"], Some(runner))
        });
    }

    fn run_whole(&mut self, id: u64, origin: RunOrigin, is_warm: bool, fate: CloneFate) -> CacheId {
        let (runner, grant) = self.start_run(id, origin);
        self.conclude(id, &runner, "success", if is_warm { 4 } else { 10 });
        self.report_clone(&runner, is_warm, Some(fate));
        self.end(&runner, Reason::JobEnded);
        grant.cache.unwrap()
    }
}

pub fn master(cache: &CacheId, size: ByteSize, lineage: u64, now: Time) -> Master {
    Master::promoted(cache.clone(), None, size, lineage, now)
}

#[test]
fn only_the_default_branch_writes_and_only_the_repositorys_own_code_reads() {
    let on = |branch: &str| RunOrigin { head_branch: Some(branch.into()), ..push() };
    let from = |head, origin| RunOrigin { head_repository_id: head, ..origin };
    let cases = [
        (push(), Trust::Write),
        (by("schedule"), Trust::Write),
        (by("workflow_dispatch"), Trust::Write),
        (on("topic"), Trust::Read),
        (on("Main"), Trust::Read),
        (RunOrigin { head_branch: None, ..push() }, Trust::Read),
        (RunOrigin { tag_doubt: Some("a tag has that name".into()), ..push() }, Trust::Read),
        (by("pull_request"), Trust::Read),
        (by("merge_group"), Trust::Read),
        (from(Some(2), by("pull_request")), Trust::None),
        (from(Some(2), push()), Trust::None),
        (from(None, by("pull_request")), Trust::None),
        (by("pull_request_target"), Trust::None),
        (by("workflow_run"), Trust::None),
        (by("issue_comment"), Trust::None),
        (by("an_event_of_next_year"), Trust::None),
    ];
    for (origin, trust) in cases {
        let (_, grant) = caching(pool("cache: {}"), 1).start_run(1, origin.clone());
        assert_eq!(grant.trust, trust, "{origin:?}");
        assert_eq!(grant.cache.is_some(), trust != Trust::None, "{origin:?}");
    }
}

#[test]
fn a_pool_without_a_cache_costs_no_call_and_no_problem() {
    let mut world = TestCluster::new(pool(""), 1);
    let runner = world.run_job(1);
    assert_eq!(world.answer_look_ups(Ok(push())), []);
    assert_eq!(world.order(&runner), None);
    assert_eq!(why(&world, 1).cache, None);
    assert_eq!(world.problems(), [""; 0]);
}

#[test]
fn a_run_is_looked_up_once_while_it_is_queued_so_its_grant_waits_for_nothing() {
    let mut world = caching(pool("cache: {}"), 1);
    world.queue([1]);
    assert_eq!(world.answer_look_ups(Ok(push())).len(), 1);
    let runner = world.start();
    world.report(&runner, |vm| vm.job_started = true);
    assert_eq!(world.order(&runner), None, "the guest's word grants nothing");
    world.event(1, JobState::Running, Some(&runner));
    assert_eq!(world.order(&runner).unwrap().grant.trust, Trust::Write);
    assert_eq!(world.answer_look_ups(Ok(push())), []);
}

#[test]
fn a_cache_belongs_to_a_pool_and_to_a_repositorys_id() {
    let pools = ["macos", "other"]
        .map(|name| format!("{{name: {name}, image: xcode, demand: webhook, cache: {{}}}}"));
    let mut world = caching(fleet(&pools.join(", ")), 2);
    let (_, first) = world.start_run(1, push());
    assert_eq!(world.start_run(2, by("pull_request")).1.cache, first.cache);

    // The repository was deleted, and another has taken its name.
    let namesake = RunOrigin { repository_id: 2, head_repository_id: Some(2), ..push() };
    assert_ne!(world.start_run(3, namesake).1.cache, first.cache);

    world.hear(job(4, JobState::Queued, &["other"], None));
    world.answer_look_ups(Ok(push()));
    let runner = world.start();
    world.hear(job(4, JobState::Running, &["other"], Some(&runner)));
    assert_ne!(world.order(&runner).unwrap().grant.cache, first.cache);
    assert_eq!(world.cluster.cache_views(world.now).len(), 3);
}

#[test]
fn a_runner_that_is_given_another_job_loses_the_first_ones_grant() {
    let mut world = caching(pool("cache: {}"), 1);
    let (runner, _) = world.start_run(1, push());
    world.conclude(1, &runner, "cancelled", 0);
    let started_at = Some(world.now);
    let second = |state| Job { started_at, ..job(2, state, &["macos"], Some(&runner)) };
    world.hear(second(JobState::Completed));
    assert_eq!(world.order(&runner).unwrap().passed, Some(false), "that was another job's success");

    let (runner, _) = world.start_run(3, push());
    world.hear(Job { started_at, ..job(4, JobState::Running, &["macos"], Some(&runner)) });
    world.answer_look_ups(Ok(RunOrigin { head_repository_id: Some(2), ..by("pull_request") }));
    let grant = world.order(&runner).unwrap().grant;
    assert_eq!(grant.run_id, 4);
    assert_eq!(grant.cache, None);
}

#[test]
fn the_verdict_reaches_the_node_after_the_vm_has_gone_and_across_a_failover() {
    for (conclusion, passed) in [("success", true), ("failure", false), ("cancelled", false)] {
        let mut world = caching(pool("cache: {}"), 1);
        let (runner, _) = world.start_run(1, push());
        world.report_clone(&runner, false, None);
        world.end(&runner, Reason::JobEnded);
        world.fail_over(1);
        world.reconnect("mac-1");
        assert_eq!(world.order(&runner).unwrap().passed, None, "a clean exit is no verdict");
        world.conclude(1, &runner, conclusion, 1);
        assert_eq!(world.order(&runner).unwrap().passed, Some(passed));
        world.report_clone(&runner, false, Some(CloneFate::Discarded));
        assert_eq!(world.order(&runner), None);
        assert_eq!(world.cluster.cache_views(world.now)[0].cold_jobs, 1);
    }
}

#[test]
fn a_cleared_cache_is_evicted_is_not_written_again_and_does_not_come_back_with_a_backup() {
    let mut world = caching(pool("cache: {}"), 1);
    let (runner, grant) = world.start_run(1, push());
    let id = grant.cache.unwrap();
    world.caches("mac-1").masters = vec![master(&id, ByteSize::gib(1), 1, world.now)];
    world.heartbeat();
    let backup = world.store.records().unwrap();

    let other = "acme/other".parse().unwrap();
    assert_eq!(world.cluster.clear_caches(None, Some(&other), world.now), []);
    let cleared = world.cluster.clear_caches(None, Some(&"Acme/App".parse().unwrap()), world.now);
    world.settle();
    assert_eq!(cleared[0].size, Some(ByteSize::gib(1)));
    assert_eq!(world.assigned("mac-1").evict, std::slice::from_ref(&id));
    assert_eq!(world.order(&runner).unwrap().grant.trust, Trust::Read);

    for change in restore(world.store.records().unwrap(), backup).unwrap() {
        world.store.write(&change);
    }
    assert_eq!(world.stored("caches/"), 0);
    assert_ne!(world.start_run(2, push()).1.cache, Some(id));
}

#[test]
fn a_cache_ends_with_its_pool_its_settings_or_a_week_of_idleness() {
    for (next, is_kept) in [
        ("cache: {}, cpu: 6", true),
        ("cache: {size: 30GiB}", false),
        ("cache: {paths: [~/.npm]}", false),
        ("", false),
    ] {
        let mut world = caching(pool("cache: {}"), 1);
        world.run_whole(1, push(), false, CloneFate::Promoted);
        let summary = world.cluster.apply_summary(&pool(next), world.now);
        assert_eq!(summary.contains(&"clear the build caches of pool macos".into()), !is_kept);
        world.cluster.apply(pool(next), world.now);
        world.settle();
        assert_eq!(world.stored("caches/"), usize::from(is_kept), "{next}");
        world.now = world.now + LONGEST_IDLE;
        world.heartbeat();
        assert_eq!(world.stored("caches/"), 0);
    }
}

#[test]
fn a_writer_that_outgrows_its_cache_starts_it_again_and_a_reader_cannot() {
    let mut world = caching(pool("cache: {}"), 1);
    let first = world.run_whole(1, by("pull_request"), true, CloneFate::Outgrown);
    assert_eq!(world.run_whole(2, push(), true, CloneFate::Outgrown), first);
    assert_ne!(world.run_whole(3, push(), false, CloneFate::Outgrown), first);
    assert_eq!(world.problems(), [""; 0]);
    world.run_whole(4, push(), false, CloneFate::Outgrown);
    assert!(world.has_problem("the cache of acme/app keeps outgrowing its 20.0 GiB"));
}

#[test]
fn a_failed_look_up_makes_the_job_cold_at_once_and_a_run_of_them_is_a_problem() {
    let mut world = caching(pool("cache: {}"), 3);
    for id in 1..=5 {
        assert_eq!(world.problems(), [""; 0]);
        world.queue([id]);
        assert!(!world.answer_look_ups(Err("502".into()))[0].is_urgent);
        let runner = world.start();
        world.event(id, JobState::Running, Some(&runner));
        assert!(world.answer_look_ups(Err("403".into()))[0].is_urgent);
        assert_eq!(world.order(&runner).unwrap().grant.trust, Trust::None);
    }
    assert!(
        world.has_problem("the last 5 jobs of acme/app got no cache"),
        "{:?}",
        world.problems()
    );
    world.run_whole(6, push(), true, CloneFate::Promoted);
    assert_eq!(world.problems(), [""; 0]);
}

#[test]
fn caches_that_silently_do_not_work_are_problems() {
    let mut world = caching(pool("cache: {}"), 1);
    let id = world.run_whole(1, push(), false, CloneFate::Promoted);
    world.caches("mac-1").masters = vec![master(&id, ByteSize::gib(1), 1, world.now)];
    for job in 2..7 {
        assert_eq!(world.problems(), [""; 0]);
        world.run_whole(job, push(), false, CloneFate::Discarded);
    }
    assert!(world.has_problem("had a cache: it did not attach"), "{:?}", world.problems());
    assert!(world.has_problem("did not update their cache: it was busy"));
    world.run_whole(7, push(), true, CloneFate::Promoted);
    assert_eq!(world.problems(), [""; 0]);

    world.caches("mac-1").unavailable = Some("the volume is not mounted".into());
    world.join("mac-2");
    assert!(world.has_problem("node mac-1: it can keep no caches: the volume is not mounted"));
    assert!(world.has_problem("node mac-2: its tarter is too old"));
}

#[test]
fn a_repository_that_can_never_write_is_a_problem_beside_a_healthy_one() {
    let mut world = caching(pool("cache: {}"), 1);
    let doubted = RunOrigin { tag_doubt: Some("it has too many tags".into()), ..push() };
    for id in 1..=5 {
        assert_eq!(world.problems(), [""; 0]);
        world.run_whole(id, doubted.clone(), false, CloneFate::Discarded);
        let healthy = |state, runner| Job {
            repository: "acme/other".into(),
            ..job(100 + id, state, &["macos"], runner)
        };
        world.hear(healthy(JobState::Queued, None));
        world.answer_look_ups(Ok(RunOrigin {
            repository_id: 2,
            head_repository_id: Some(2),
            ..push()
        }));
        let runner = world.start();
        world.hear(healthy(JobState::Running, Some(&runner)));
        world.report_clone(&runner, true, Some(CloneFate::Promoted));
        world.hear(healthy(JobState::Completed, Some(&runner)));
        world.end(&runner, Reason::JobEnded);
    }
    let problems = world.problems();
    let expected = "pool macos: the last 5 jobs of acme/app that were of the default branch did not \
        update their cache: it has too many tags";
    assert_eq!(problems, [expected]);
}

#[test]
fn grants_that_keep_coming_too_late_are_a_problem() {
    let mut world = caching(pool("cache: {}"), 1);
    for id in 1..=5 {
        assert_eq!(world.problems(), [""; 0]);
        let runner = world.run_job(id);
        world.report_clone(&runner, false, Some(CloneFate::Discarded));
        world.answer_look_ups(Ok(push()));
        world.conclude(id, &runner, "success", 1);
        world.end(&runner, Reason::JobEnded);
    }
    assert_eq!(
        world.problems(),
        ["pool macos: the last 5 jobs of acme/app got no cache: it did not attach"]
    );
    assert_eq!(world.cluster.cache_views(world.now)[0].cold_jobs, 5);
}

#[test]
fn a_vm_that_was_made_for_other_paths_gets_no_cache() {
    let mut world = caching(pool("cache: {}"), 1);
    let runner = world.run_job(1);
    world.cluster.apply(pool("cache: {paths: [~/.npm]}"), world.now);
    world.answer_look_ups(Ok(push()));
    assert_eq!(world.order(&runner).unwrap().grant.cache, None);
}

#[test]
fn why_says_whether_a_job_was_warm_beside_its_usual_lengths() {
    let mut world = caching(pool("cache: {}"), 1);
    world.run_whole(1, push(), false, CloneFate::Promoted);
    world.run_whole(2, by("pull_request"), true, CloneFate::Discarded);
    world.run_whole(3, push(), true, CloneFate::Discarded);
    world.start_run(4, RunOrigin { head_repository_id: Some(2), ..by("pull_request") });
    let summaries = [1, 2, 3, 4].map(|id| why(&world, id).cache.unwrap().summary);
    assert_eq!(
        summaries,
        [
            "Its cache was cold, because it did not attach. Its writes were kept.",
            "Its cache was warm: 1 GiB. Its writes are not kept, because its event is pull_request.",
            "Its cache was warm: 1 GiB. Its writes were not kept, because it was busy.",
            "It got no cache, because its code comes from a fork.",
        ]
    );
    let cache = why(&world, 4).cache.unwrap();
    let usual = [cache.warm, cache.cold]
        .map(|usual| usual.map(|usual| (usual.median.as_secs(), usual.jobs)));
    assert_eq!(usual, [Some((240, 2)), Some((600, 1))]);
    assert_eq!(world.cluster.cache_views(world.now)[0].hit_rate(), Some(2.0 / 3.0));
}
