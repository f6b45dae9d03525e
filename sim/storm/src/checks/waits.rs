//! No job waits for long beside an idle Mac, whatever else its pool or the others are busy with.

use super::{Cases, Check, Scene, Subject, Verdict};
use crate::{fleet::is_usable, github::Work};

pub fn evaluate(scene: &Scene, cases: &mut Cases) {
    if scene.github.queue.is_empty() {
        return;
    }
    let is_fair = scene.is_fair && scene.has_idle_mac();
    for (pool, _) in scene.pools().filter(|(pool, _)| is_usable(pool)) {
        // GitHub chooses which job a runner gets, so the pool is judged by its oldest.
        // One that it has withheld comes last.
        let next = scene.real_demand(pool).min_by_key(|(_, work)| work.withheld.is_some());
        let Some((number, work)) = next else { continue };
        let verdict = Verdict::of(false, is_fair && scene.has_headroom(pool));
        let subject = Subject::Job(number);
        if !cases.0.iter().any(|case| case.0 == Check::WaitingJob && case.1 == subject) {
            cases.add(Check::WaitingJob, subject.clone(), verdict);
        }
        if has_no_obstacle(work, scene) {
            cases.add(Check::FreshJob, subject, verdict);
        }
    }
}

/// Whether the leader knows of it, only one pool has its labels, and any Mac would run it.
fn has_no_obstacle(work: &Work, scene: &Scene) -> bool {
    let is_told = !scene.github.layout.has_scale_sets
        || work.assignment.as_ref().is_some_and(|assignment| scene.is_in_use(assignment.set));
    is_told
        && work.first_seen_queued < scene.horizon
        && scene.pools().filter(|(pool, _)| work.is_for(&pool.labels)).count() == 1
        && scene.world.macs.iter().all(|mac| mac.illness.is_none())
}
