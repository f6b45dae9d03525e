//! One node during a pass, and the ways in which it can serve a runner.

use std::time::Duration;

use tartfleet_model::base::{PoolName, Resources, Time};
use tartfleet_model::node::{CapacityType, Node, Refusal, Reservations};
use tartfleet_model::placement::Proposal;
use tartfleet_model::runner::{Phase, Runner, RunnerSpec};

use crate::warm_stock::{WarmStock, Worth};

/// A runner waits this long for an evicted VM's room. After that the VM may be stuck, so its room
/// is no longer counted on.
const LEAVING: Duration = Duration::from_secs(15);

pub struct NodeInfo<'a> {
    pub node: &'a Node,
    /// The room that nothing holds.
    pub free: Resources,
    /// The room that evicted VMs are about to give up.
    leaving: Resources,
    pub warm: Vec<&'a Runner>,
    /// How many runners for jobs it has, and when the newest of them was bound.
    jobs: u32,
    newest_job: Time,
    /// Whether it is kept empty for a runner that does not fit on it yet.
    nominated: bool,
    /// The node's reservations that this pass has not used for a job.
    reservations: Reservations,
    /// The pools that this pass has proposed a warm VM of.
    warming: Vec<&'a PoolName>,
    /// The place of an earlier node that was just like this one when the pass began, if one is known.
    pub twin: Option<usize>,
    /// Whether it has served a runner in this pass, or been nominated for one.
    pub is_changed: bool,
}

/// How well a node suits a runner. Less is better, and earlier fields count for more.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
pub struct Offer {
    /// This comes first because a node whose starts fail always has room, and would attract every
    /// retry.
    failed_starts: u32,
    start: Start,
    /// A pool's own reservation is used first, as no other pool could use that room.
    is_unreserved: bool,
    tenure: CapacityType,
    /// The most useful warm VM that would have to go; `None` if none would.
    evicts: Option<Worth>,
    /// Packing tightly keeps whole nodes free, for large runners and for release.
    left_over: Resources,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Start {
    /// Booted from an image that is being rolled out, which needs jobs to prove it.
    OnTrial,
    Booted,
    Booting,
    Cold,
}

impl Start {
    fn on(warm: &Runner, pending: &Runner) -> Self {
        match warm.phase {
            Phase::Warm if warm.spec.image != pending.spec.image => Self::OnTrial,
            Phase::Warm => Self::Booted,
            _ => Self::Booting,
        }
    }
}

impl<'a> NodeInfo<'a> {
    pub fn new(node: &'a Node) -> Self {
        Self {
            node,
            free: node.free(),
            leaving: Resources::default(),
            warm: Vec::new(),
            jobs: 0,
            newest_job: Time::default(),
            nominated: false,
            reservations: node.reservations.clone(),
            warming: Vec::new(),
            twin: None,
            is_changed: false,
        }
    }

    pub fn add(&mut self, runner: &'a Runner, now: Time) {
        if runner.is_warm() {
            self.warm.push(runner);
        } else if runner.is_for_a_job() {
            self.jobs += 1;
            self.newest_job = self.newest_job.max(runner.timeline.scheduled.unwrap_or(now));
        } else if runner.timeline.stopped.is_some_and(|at| now.since(at) < LEAVING) {
            self.leaving = self.leaving + runner.spec.resources();
        }
    }

    /// Whether the node could take such a VM if it had the room.
    pub fn suits(&self, pool: &PoolName, spec: &RunnerSpec) -> bool {
        (!self.nominated || self.reservations.has(pool))
            && matches!(self.node.refusal(spec), None | Some(Refusal::Full))
    }

    /// The room that a new warm VM of `pool` could have, once the `evicted` VMs have gone.
    pub fn room_for_warm(&self, pool: &PoolName, evicted: &[&Runner]) -> Resources {
        let staying =
            self.warm.iter().filter(|warm| evicted.iter().all(|gone| gone.name != warm.name));
        let staying = staying.map(|warm| &warm.pool).chain(self.warming.iter().copied());
        let room = self.free + evicted.iter().map(|runner| runner.spec.resources()).sum();
        room.saturating_sub(self.reservations.closed_to_warm(pool, staying))
    }

    /// Whether a warm VM of `pool` would go in one of that pool's reservations.
    pub fn has_empty_reservation(&self, pool: &PoolName) -> bool {
        let warm = self.warm.iter().map(|warm| &warm.pool).chain(self.warming.iter().copied());
        self.reservations.clone().filled_by(warm).has(pool)
    }

    pub fn add_warm(&mut self, pool: &'a PoolName, need: Resources) {
        self.warming.push(pool);
        self.take_room(need);
    }

    /// Whether no evicted VM is still leaving. Until then, the free room may be half of what is
    /// being cleared for a large VM, and must not go to a small one.
    pub fn is_settled(&self) -> bool {
        self.leaving.slots == 0
    }

    pub fn offer(&self, runner: &Runner, stocks: &WarmStock) -> Option<Offer> {
        let need = runner.spec.resources();
        let spare = self.spare().saturating_sub(self.reservations.closed_to(&runner.pool));
        if !spare.covers(need) || !self.suits(&runner.pool, &runner.spec) {
            return None;
        }
        let (start, evicts) = match self.warm_for(runner) {
            Some(warm) => (Start::on(warm, runner), None),
            None => (
                Start::Cold,
                self.victims(need, stocks).iter().map(|runner| stocks.worth(runner)).max(),
            ),
        };
        let Node { failed_starts, tenure, .. } = *self.node;
        let (is_unreserved, left_over) =
            (!self.reservations.has(&runner.pool), spare.saturating_sub(need));
        Some(Offer { start, failed_starts, is_unreserved, tenure, evicts, left_over })
    }

    /// Proposes what [`Self::offer`] found possible: to take a warm VM, or to evict some and bind.
    pub fn serve(
        &mut self,
        runner: &Runner,
        stocks: &mut WarmStock,
        proposals: &mut Vec<Proposal>,
    ) {
        let (name, need) = (runner.name.clone(), runner.spec.resources());
        self.is_changed = true;
        self.jobs += 1;
        self.newest_job = Time::MAX;
        self.reservations = std::mem::take(&mut self.reservations).filled_by([&runner.pool]);
        if let Some(warm) = self.warm_for(runner) {
            self.forget(warm, stocks);
            return proposals.push(Proposal::Take { runner: name, warm: warm.name.clone() });
        }
        for victim in self.victims(need, stocks) {
            self.evict(victim, stocks, proposals);
        }
        if self.free.covers(need) {
            proposals.push(Proposal::Bind { runner: name, node: self.node.name.clone() });
        }
        // If it does not fit yet, the room is kept for it, and a later pass binds it.
        self.take_room(need);
    }

    pub fn has_a_slot_to_give(&self) -> bool {
        !self.nominated && self.spare().slots > self.reservations.room().slots
    }

    pub fn has_reservations(&self) -> bool {
        !self.reservations.is_empty()
    }

    /// Whether the runner would fit once the jobs here are over.
    pub fn could_hold(&self, runner: &Runner) -> bool {
        let closed = self.reservations.closed_to(&runner.pool);
        self.jobs > 0
            && self.suits(&runner.pool, &runner.spec)
            && self.node.capacity.saturating_sub(closed).covers(runner.spec.resources())
    }

    /// Ranks nodes by how soon they should be empty. The rank is stable while a node gets no new work.
    pub fn time_to_empty(&self) -> (u32, Time) {
        (self.jobs, self.newest_job)
    }

    pub fn nominate(&mut self, stocks: &mut WarmStock, proposals: &mut Vec<Proposal>) {
        self.is_changed = true;
        self.nominated = true;
        for warm in self.warm.clone() {
            if !self.reservations.has(&warm.pool) {
                self.evict(warm, stocks, proposals);
            }
        }
    }

    pub fn evict(&mut self, warm: &Runner, stocks: &mut WarmStock, proposals: &mut Vec<Proposal>) {
        self.forget(warm, stocks);
        self.leaving = self.leaving + warm.spec.resources();
        proposals.push(Proposal::Evict { warm: warm.name.clone() });
    }

    /// Takes from the room that is free, and then from the room that is about to be.
    fn take_room(&mut self, need: Resources) {
        self.leaving = self.leaving.saturating_sub(need.saturating_sub(self.free));
        self.free = self.free.saturating_sub(need);
    }

    fn forget(&mut self, warm: &Runner, stocks: &mut WarmStock) {
        self.warm.retain(|runner| runner.name != warm.name);
        stocks.remove(warm);
    }

    /// All the room that no job holds.
    fn spare(&self) -> Resources {
        self.free + self.leaving + self.warm.iter().map(|runner| runner.spec.resources()).sum()
    }

    fn warm_for(&self, runner: &Runner) -> Option<&'a Runner> {
        let able = self.warm.iter().filter(|warm| warm.can_stand_in_for(runner));
        able.min_by_key(|warm| (Start::on(warm, runner), warm.timeline.scheduled)).copied()
    }

    /// The warm VMs that have to go to make room: the least useful that is enough, or else all.
    pub fn victims(&self, need: Resources, stocks: &WarmStock) -> Vec<&'a Runner> {
        let room = self.free + self.leaving;
        if room.covers(need) {
            return Vec::new();
        }
        let enough =
            self.warm.iter().filter(|runner| (room + runner.spec.resources()).covers(need));
        enough
            .min_by_key(|runner| (self.reservations.has(&runner.pool), stocks.worth(runner)))
            .map_or_else(|| self.warm.clone(), |one| vec![*one])
    }
}
