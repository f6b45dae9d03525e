//! One second: what the leader's `status` says, beside what really is so.

use std::{fmt, time::Duration};

use tartfleet_core::ProcessStatus;
use tartfleet_model::base::{Time, count};
use tartfleet_model::fleet::Pool;
use tartfleet_model::github::ScaleSetId;
use tartfleet_model::node::{Admission, Node, orders::Desired};
use tartfleet_model::runner::{Order, Runner};
use tartfleet_model::view::{FleetStatus, PoolView};

use crate::{
    env::LATEST,
    fleet::is_usable,
    github::{GitHub, Work},
    leader::Leader,
    mac::{Mac, Vm, is_overdue},
    world::World,
};

/// After a longer stall, a leader gives everything its full time again.
const STALL: Duration = Duration::from_secs(10);

pub struct Scene<'a> {
    pub world: &'a World,
    pub github: &'a GitHub,
    pub leader: &'a Leader,
    pub now: Time,
    pub status: FleetStatus,
    /// The leader must know of all that happened at GitHub before this.
    pub horizon: Time,
    /// False for a leader that has just woken from a pause.
    pub is_steady: bool,
    /// Whether the store, the scheduler and GitHub are there, and no message to the leader is late.
    pub is_fair: bool,
}

impl<'a> Scene<'a> {
    /// `None` while nobody leads.
    pub fn of(world: &'a World) -> Option<Self> {
        let World { env, github, store, scheduler, .. } = world;
        let (leader, now) = (world.leader().filter(|leader| leader.is_awake(env))?, env.now);
        let around = ProcessStatus { has_webhook_listener: true, ..ProcessStatus::default() };
        let away = [store.away_until, leader.cut_from_store_until, github.away_until];
        let told = leader.intake.told(github).unix_millis() - LATEST.as_millis() as i64;
        Some(Self {
            world,
            github,
            leader,
            now,
            status: leader.cluster.status(around, leader.now(env)),
            horizon: Time::from_unix_millis(told),
            is_steady: now.since(leader.paused_until) > STALL,
            is_fair: away.iter().all(|until| now >= *until)
                && scheduler.is_prompt(now)
                && !leader.answers.has_late(now)
                && !leader.intake.has_late(),
        })
    }

    /// The pools that the leader has, each with what `status` says of it.
    pub fn pools(&self) -> impl Iterator<Item = (&Pool, &PoolView)> {
        self.leader.cluster.fleet().pools.iter().zip(&self.status.pools)
    }

    pub fn vms(&self) -> impl Iterator<Item = (&Mac, &Vm)> {
        let macs = self.world.macs.iter();
        macs.flat_map(|mac| {
            mac.node.vms.values().filter(|vm| vm.is_live()).map(move |vm| (mac, vm))
        })
    }

    pub fn node(&self, mac: &Mac) -> Option<&Node> {
        self.leader.cluster.watched_nodes().get(&mac.name)
    }

    /// Whether a Mac has a stream to the leader, on which nothing is late.
    pub fn is_in_touch(&self, mac: &Mac) -> bool {
        mac.link.as_ref().is_some_and(|link| {
            link.term == self.leader.term
                && !link.up.has_late(self.now)
                && !link.down.has_late(self.now)
        })
    }

    /// Whether the Mac that the leader has a runner on is in touch.
    pub fn is_heard(&self, runner: &Runner) -> bool {
        let mut macs = self.world.macs.iter();
        macs.any(|mac| runner.node.as_ref() == Some(&mac.name) && self.is_in_touch(mac))
    }

    pub fn has_clone(&self, mac: &Mac) -> bool {
        self.world.macs.iter().any(|other| other.name == mac.name && other.clone_until.is_some())
    }

    /// Whether a Mac would run a job now if it had room, and the leader has no cause to shun it.
    pub fn is_fit(&self, mac: &Mac) -> bool {
        self.is_in_touch(mac) && self.is_in_service(mac)
    }

    /// The same, but for a passing break in its stream.
    pub fn is_in_service(&self, mac: &Mac) -> bool {
        let is_open = |node: &Node| {
            node.admission == Admission::Open && node.quarantine.is_none() && !node.throttled
        };
        mac.can_talk(self.now)
            && mac.sickness(self.now).is_none()
            && self.now >= self.world.image_broken_until
            && !self.has_clone(mac)
            && self.node(mac).is_some_and(is_open)
    }

    /// Whether some fit Mac has no VM that a job, a hold or a fault of its own is keeping.
    pub fn has_idle_mac(&self) -> bool {
        let macs = self.world.macs.iter();
        macs.filter(|mac| self.is_fit(mac))
            .any(|mac| !mac.node.vms.values().any(|vm| self.is_tied(vm)))
    }

    /// Whether `max_runners` would let a pool have one more VM, if it gave up its spare ones.
    pub fn has_headroom(&self, pool: &Pool) -> bool {
        let its = self.vms().filter(|(_, vm)| vm.report.pool == pool.name);
        let kept = its.filter(|(mac, vm)| {
            self.is_tied(vm) || (!self.is_fit(mac) && vm.wish != Desired::Ordered(Order::Warm))
        });
        let running = self.github.running.values().filter(|run| {
            run.abandoned.is_some()
                && self.github.jobs.get(run.number).is_some_and(|work| work.suits_pool(pool))
        });
        // Neither its Mac nor GitHub has told the leader that such a VM is gone.
        let untold = self.leader.cluster.live_runners().filter(|runner| {
            (runner.pool == pool.name && runner.is_claimed() && runner.timeline.job_ended.is_none())
                && !self.is_heard(runner)
                && self.vms().all(|(_, vm)| vm.report.name != runner.name)
        });
        pool.max_runners.is_none_or(|most| count(kept) + count(running) + count(untold) < most)
    }

    fn is_tied(&self, vm: &Vm) -> bool {
        let is_ailing = vm.extra.guest.as_ref().is_some_and(|guest| !guest.is_clear(self.now));
        vm.is_live()
            && (vm.extra.had_job
                || is_ailing
                || is_overdue(vm, self.now)
                || self.github.running.contains_key(&vm.report.name))
    }

    /// The queued jobs that a runner of a pool would be given.
    pub fn real_demand(&self, pool: &Pool) -> impl Iterator<Item = (usize, &Work)> {
        self.github.queued().filter(|(_, work)| work.suits_pool(pool) && !work.is_lost())
    }

    /// What GitHub counts for a pool, or shows with its labels, and would not give to its runners.
    pub fn false_demand(&self, pool: &Pool) -> u32 {
        let barred = self.github.queued().filter(|(_, work)| {
            !self.github.layout.has_scale_sets
                && work.is_for(&pool.labels)
                && !work.suits_pool(pool)
        });
        count(barred) + self.phantoms(pool)
    }

    pub fn phantoms(&self, pool: &Pool) -> u32 {
        let sets = self.github.sets.values().filter(|set| set.name.pool == pool.name);
        sets.map(|set| set.phantoms).sum()
    }

    /// Whether a pool has false demand, and matches no job that any pool could lately have run.
    pub fn is_all_false(&self, pool: &Pool) -> bool {
        let mut lately =
            self.github.jobs.iter().filter(|work| work.last_seen_queued >= self.horizon);
        let is_real = |work: &Work| {
            !work.is_lost()
                && self.pools().any(|(pool, _)| is_usable(pool) && work.suits_pool(pool))
        };
        self.false_demand(pool) > 0
            && !lately.any(|work| work.is_for(&pool.labels) && is_real(work))
    }

    pub fn has_had_real_demand(&self, pool: &Pool) -> bool {
        let mut lately =
            self.github.jobs.iter().filter(|work| work.last_seen_queued >= self.horizon);
        lately.any(|work| work.suits_pool(pool) && !work.is_lost())
    }

    /// Whether a scale set is that of a pool in the fleet.
    pub fn is_in_use(&self, id: ScaleSetId) -> bool {
        let set = self.github.sets.get(&id.0);
        set.is_some_and(|set| self.pools().any(|(pool, _)| pool.name == set.name.pool))
    }

    pub fn reports_pool(&self, pool: &Pool) -> bool {
        let name = Some(pool.name.as_str());
        let mut problems = self.status.problems.iter();
        problems.any(|problem| {
            problem.what.strip_prefix("pool ").and_then(|rest| rest.split(':').next()) == name
        })
    }

    /// Whether some problem has all of these words.
    pub fn reports(&self, words: &[&str]) -> bool {
        self.status
            .problems
            .iter()
            .any(|problem| words.iter().all(|word| problem.what.contains(word)))
    }
}

impl fmt::Display for Scene<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("`status` shows")?;
        for pool @ PoolView { name, unservable, stranded, busy, stuck, .. } in &self.status.pools {
            let queued = pool.queued_text();
            write!(
                f,
                " {name} with {queued} queued, {unservable} unservable, {stranded} stranded,"
            )?;
            write!(f, " {busy} busy and {stuck} stuck;")?;
        }
        let problems = Vec::from_iter(self.status.problems.iter().map(|problem| &problem.what));
        write!(f, " and the problems {problems:?}")
    }
}
