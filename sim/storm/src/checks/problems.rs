//! `status` names whatever is lastingly wrong, and nothing once all is well.

use std::{collections::BTreeSet, time::Duration};

use tartfleet_model::base::{Time, count};
use tartfleet_model::fleet::Pool;
use tartfleet_model::job::JobState;
use tartfleet_model::node::{Admission, orders::Observed};
use tartfleet_model::view::PoolView;

use super::{Cases, Check, Scene, Subject, Verdict};
use crate::{
    fleet::is_usable,
    mac::{Mac, Vm, is_overdue},
};

/// Listing the jobs copies them all, so it is done only this often.
const LIST_JOBS: Duration = Duration::from_secs(30);

pub fn evaluate(scene: &Scene, cases: &mut Cases) {
    scene.world.macs.iter().for_each(|mac| evaluate_mac(mac, scene, cases));
    scene.pools().for_each(|(pool, view)| evaluate_pool(pool, view, scene, cases));
    for (number, work) in scene.github.queued() {
        let mut pools = scene.pools().filter(|(pool, _)| work.suits_pool(pool));
        let mut matching = scene.pools().filter(|(pool, _)| work.is_for(&pool.labels));
        if work.withheld.is_some_and(|withheld| withheld.was_told) {
            let is_met = matching.any(|(pool, view)| view.stranded > 0 && scene.reports_pool(pool));
            // It cannot be told from a job that waits for room in a full set, or from one that a
            // set counts and has not named.
            let mut assignments =
                scene.github.queued().filter_map(|entry| entry.1.assignment.as_ref());
            let is_fair = scene.is_fair
                && pools.all(|(_, pool)| !pool.queue_hidden)
                && assignments.all(|assignment| assignment.was_told)
                && scene.pools().all(|(pool, view)| scene.phantoms(pool) <= view.unservable);
            cases.add(Check::Stranded, Subject::Job(number), Verdict::of(is_met, is_fair));
        }
    }
    if is_well(scene) {
        cases.add(
            Check::FalseAlarm,
            Subject::Fleet,
            Verdict::of(scene.status.problems.is_empty(), true),
        );
    }
}

fn evaluate_mac(mac: &Mac, scene: &Scene, cases: &mut Cases) {
    // A node that was taken out of service may well be switched off.
    let Some(node) = scene.node(mac).filter(|node| node.admission == Admission::Open) else {
        return;
    };
    let mut add = |check, is_met, is_fair| {
        cases.add(check, Subject::Mac(mac.name.clone()), Verdict::of(is_met, is_fair));
    };
    // Nodes with one trouble share a line, which names only the first few.
    let reports = |trouble| {
        scene.reports(&[mac.name.as_str(), trouble]) || scene.reports(&[" more: ", trouble])
    };
    if mac.clone_until.is_some() {
        let is_here =
            |mac: &Mac| mac.link.as_ref().is_none_or(|link| link.term == scene.leader.term);
        let mut both = scene.world.macs.iter().filter(|other| other.name == mac.name);
        if both.clone().all(|mac| mac.can_talk(scene.now) && is_here(mac)) {
            // The clash shows only once each has reported, and the first has again.
            let is_late =
                |other: &Mac| other.link.as_ref().is_some_and(|link| link.up.has_late(scene.now));
            add(Check::ClonedMac, reports("two Macs"), !both.any(is_late));
        }
    } else if mac.link.is_none() && node.capacity.slots > 0 && !scene.has_clone(mac) {
        add(Check::SilentMac, reports("not reporting") || reports("lost"), true);
    } else if node.quarantine.is_some() {
        add(Check::Quarantine, reports("quarantined"), scene.is_in_touch(mac));
    }
}

fn evaluate_pool(pool: &Pool, view: &PoolView, scene: &Scene, cases: &mut Cases) {
    let subject = || Subject::Pool(pool.name.clone());
    if !is_usable(pool) {
        let is_wanted = view.queued > Some(0) || !pool.selector.is_empty();
        if is_wanted {
            cases.add(Check::UnusablePool, subject(), Verdict::of(scene.reports_pool(pool), true));
        }
    } else if scene.is_all_false(pool) {
        let ghosts = count(scene.github.jobs.iter().filter(|work| work.is_only_by_webhook));
        let is_met = view.queued <= Some(view.stranded + ghosts)
            && (view.unservable == 0 || scene.reports_pool(pool));
        let has_sick_mac = scene.world.macs.iter().any(|mac| mac.sickness(scene.now).is_some());
        let can_try =
            scene.is_fair && scene.has_idle_mac() && scene.has_headroom(pool) && !has_sick_mac;
        cases.add(Check::FalseDemand, subject(), Verdict::of(is_met, can_try));
    }
    for (mac, vm) in
        scene.vms().filter(|(_, vm)| vm.report.pool == pool.name && is_stuck(vm, scene))
    {
        // What a clone reports in its Mac's place is a change too.
        let is_rival = |other: &Mac| {
            other.name == mac.name && other.process != mac.process && other.link.is_some()
        };
        let has_changed = vm.extra.changed == scene.now || scene.world.macs.iter().any(is_rival);
        let is_met = has_changed || (view.stuck > 0 && scene.reports(&["runner "]));
        let verdict = Verdict::of(is_met, scene.is_fair && scene.is_in_touch(mac));
        cases.add(Check::Stuck, Subject::Vm(vm.report.name.clone()), verdict);
    }
}

/// Whether a VM does no work, and either will not stop or has one witness that claims a job.
fn is_stuck(vm: &Vm, scene: &Scene) -> bool {
    let run = scene.github.running.get(&vm.report.name);
    let is_disputed = vm.extra.guest.as_ref().is_some_and(|guest| match run {
        Some(run) => run.abandoned.is_some(),
        None => guest.shows_false_job(),
    });
    is_disputed || is_overdue(vm, scene.now)
}

fn is_well(scene: &Scene) -> bool {
    let Scene { world, github, .. } = scene;
    !world.env.is_stormy
        && scene.is_fair
        && github.queue.is_empty()
        && github.running.is_empty()
        && github.sets.values().all(|set| set.phantoms == 0)
        && scene.pools().all(|(pool, _)| is_usable(pool))
        && world.macs.iter().all(|mac| scene.is_fit(mac))
        && scene.vms().all(|(_, vm)| !vm.report.handed_over && !is_overdue(vm, scene.now))
        // A boot that began on a sick Mac may yet fail.
        && scene.vms().all(|(_, vm)| vm.local() != Observed::Starting)
}

/// A job that is queued or running has one record at most, and that does not say "completed".
#[derive(Default)]
pub struct Records {
    listed: Time,
    jobs: Vec<(usize, bool)>,
}

impl Records {
    pub fn evaluate(&mut self, scene: &Scene, cases: &mut Cases) {
        let Scene { github, leader, .. } = scene;
        if scene.now.since(self.listed) >= LIST_JOBS {
            let running = github.running.values().map(|run| run.number);
            let open = BTreeSet::from_iter(github.queue.iter().copied().chain(running));
            let shown = if open.is_empty() { Vec::new() } else { leader.cluster.job_views(false) };
            let is_true = |number: usize| {
                let work = github.jobs.get(number).filter(|work| !work.was_denied)?;
                let mut records = shown.iter().filter(|job| job.is_named_like(&work.job));
                let is_open = records.next()?.state != JobState::Completed;
                Some((number, is_open && records.next().is_none()))
            };
            self.listed = scene.now;
            self.jobs = open.into_iter().filter_map(is_true).collect();
        }
        for &(number, is_true) in &self.jobs {
            cases.add(Check::JobRecord, Subject::Job(number), Verdict::of(is_true, scene.is_fair));
        }
    }
}
