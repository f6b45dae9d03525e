//! The figures in `status` lie between what is certainly so and what has lately been so.

use std::{collections::BTreeSet, time::Duration};

use tartfleet_model::{base::count, fleet::Pool, view::PoolView};

use super::{Cases, Check, Scene, Subject, Verdict};
use crate::{fleet::LONGEST_IDLE, github::Work};

/// What a scale set has not told is looked up over REST, which may take two minutes and a retry.
const LOOK_UP_LAG: Duration = Duration::from_mins(3);

/// How long a count may trail the start of a job in its guest.
const START_LAG: Duration = Duration::from_mins(1);

pub fn evaluate(scene: &Scene, cases: &mut Cases) {
    let pools = Vec::from_iter(scene.pools());
    for one @ (pool, view) in &pools {
        let subject = || Subject::Pool(pool.name.clone());
        queue(std::slice::from_ref(one), subject, scene, cases);
        busy(pool, view, scene, cases);
    }
    // A job that several pools could run is counted once, by any of them.
    if scene.github.layout.shares_label {
        queue(&pools, || Subject::Fleet, scene, cases);
    }
}

fn queue(
    pools: &[(&Pool, &PoolView)],
    subject: impl Fn() -> Subject,
    scene: &Scene,
    cases: &mut Cases,
) {
    let sum =
        |figure: fn(&PoolView) -> u32| pools.iter().map(|(_, pool)| figure(pool)).sum::<u32>();
    let shown = sum(|pool| pool.queued.unwrap_or_default() + pool.unservable);
    let matching = |work: &Work| count(pools.iter().filter(|(pool, ..)| work.is_for(&pool.labels)));

    let certain = scene.github.queued().filter(|(_, work)| {
        work.first_seen_queued < scene.horizon
            && matching(work) == count(scene.pools().filter(|(pool, ..)| work.is_for(&pool.labels)))
            && (!scene.github.layout.has_scale_sets || is_known_through_sets(work, pools, scene))
    });
    if let floor @ 1.. = count(certain) {
        let is_hidden = pools.iter().any(|(_, pool)| pool.queue_hidden);
        let is_met = is_hidden || shown >= floor || shown + false_starts(scene) >= floor;
        cases.add(Check::QueueFloor, subject(), Verdict::of(is_met, true));
    }

    if shown > 0 && scene.horizon > scene.leader.began {
        let lately = scene.github.jobs.iter();
        let lately = lately.filter(|work| may_seem_queued(work, scene));
        let sets = scene.github.sets.values().filter(|set| set.phantoms > 0);
        let sets =
            sets.filter(|set| pools.iter().any(|(pool, ..)| !pool.labels.is_disjoint(&set.labels)));
        let phantoms = sets.map(|set| set.phantoms).sum::<u32>();
        // A job that was assigned again without a word may seem both stranded and in the count.
        let unnamed = scene.github.queued().filter(|(_, work)| {
            work.needs_look_up
                && work.assignment.as_ref().is_some_and(|assignment| !assignment.was_told)
        });
        let doubled = count(unnamed).min(sum(|pool| pool.unservable + pool.stranded));
        let lately = lately.filter(|work| matching(work) > 0);
        let moved = count(lately.clone().filter(|work| may_be_in_two_counts(work, scene)));
        let ceiling = count(lately) + phantoms + doubled + moved;
        cases.add(Check::QueueCeiling, subject(), Verdict::of(shown <= ceiling, scene.is_fair));
    }
}

/// A runner that seems to have begun a job is taken to have one of those that GitHub still counts
/// as waiting, until a later count shows otherwise.
fn false_starts(scene: &Scene) -> u32 {
    count(scene.world.macs.iter().flat_map(|mac| &mac.node.vms).filter(|(name, vm)| {
        let told = scene.github.told_started.get(name).copied().unwrap_or_default();
        let seemed_to_begin = told.max(vm.extra.handed_over + LONGEST_IDLE);
        (vm.extra.had_job || scene.github.named.contains(name))
            && !scene.github.running.contains_key(name)
            && seemed_to_begin + START_LAG >= scene.horizon
    }))
}

fn may_seem_queued(work: &Work, scene: &Scene) -> bool {
    let lag = if work.needs_look_up { LOOK_UP_LAG } else { Duration::ZERO };
    // A pool on scale sets has no sweep, so nothing makes up for such a job's last webhook.
    work.last_seen_queued + lag >= scene.horizon || work.is_only_by_webhook
}

/// A set that is not told of losing a job to another counts it until its next statistics.
fn may_be_in_two_counts(work: &Work, scene: &Scene) -> bool {
    let both = work.slipped_from.zip(work.assignment.as_ref());
    both.is_some_and(|((former, left), present)| former != present.set && left >= scene.horizon)
}

/// Whether the sets of these pools have told of a job, or have shown that they may be hiding it.
fn is_known_through_sets(work: &Work, pools: &[(&Pool, &PoolView)], scene: &Scene) -> bool {
    let Some(assignment) = &work.assignment else {
        let mut sets = scene.github.sets.values().filter(|set| set.suits(work));
        // A job that is stranded has a check of its own.
        return scene.is_fair
            && work.withheld.is_none()
            && pools.iter().any(|(pool, ..)| work.suits_pool(pool))
            && sets.all(|set| set.had_room < scene.horizon);
    };
    // The jobs of a pool that has been removed are in no pool's figure, but in a problem.
    scene.is_in_use(assignment.set) || !scene.reports(&["has been removed"])
}

/// A job counts as running whether or not its Mac reports.
fn busy(pool: &Pool, view: &PoolView, scene: &Scene, cases: &mut Cases) {
    let certain = scene.vms().filter(|(mac, vm)| {
        let work = scene.github.job_of(&vm.report.name).filter(|work| !work.was_denied);
        // A clone's reports deny the jobs of its original, until that is heard again.
        let may_be_denied = scene.has_clone(mac)
            || (scene.world.env.cloned.as_ref() == Some(&mac.name) && !scene.is_in_touch(mac));
        // A sweep that was told that there is no such run has not shown its jobs.
        let is_known = |work: &Work| {
            work.job.started_at < Some(scene.horizon) && work.first_seen_queued < scene.horizon
        };
        vm.report.pool == pool.name && !may_be_denied && work.is_some_and(is_known)
    });
    let subject = || Subject::Pool(pool.name.clone());
    if let floor @ 1.. = count(certain) {
        cases.add(Check::BusyFloor, subject(), Verdict::of(view.busy >= floor, true));
    }

    // A VM may count as busy until its node has been heard to say that it is gone.
    if view.busy > 0 && scene.horizon > scene.leader.began {
        let known = scene.world.macs.iter().flat_map(|mac| mac.node.vms.values());
        let known = known.filter(|vm| {
            vm.report.pool == pool.name
                && (vm.extra.had_job || scene.github.named.contains(&vm.report.name))
        });
        let lately = scene.github.jobs.iter().filter(|work| {
            work.is_for(&pool.labels) && work.job.completed_at.is_none_or(|at| at >= scene.horizon)
        });
        let runners = lately.filter_map(|work| work.job.runner.as_ref());
        let told = scene.github.told_started.iter().filter(|(name, at)| {
            let runner =
                scene.leader.cluster.runner(name).filter(|runner| runner.pool == pool.name);
            **at + START_LAG >= scene.horizon
                && runner.is_some_and(|runner| !scene.is_heard(runner))
        });
        let known = known.map(|vm| &vm.report.name).chain(told.map(|(name, _)| name));
        let ceiling = count(BTreeSet::from_iter(known.chain(runners)));
        cases.add(Check::BusyCeiling, subject(), Verdict::of(view.busy <= ceiling, true));
    }
}
