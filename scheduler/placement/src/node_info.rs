//! One node during a pass, and the ways in which it can serve a runner.

use std::time::Duration;

use tartfleet_model::{
    Node, Phase, Proposal, Refusal, Resources, Runner, RunnerSpec, Tenure, Time,
};

use crate::warmth::{Warmth, Worth};

/// An evicted VM's room is waited for this long. After that it may be stuck, and is not counted on.
const LEAVING: Duration = Duration::from_secs(15);

pub struct NodeInfo<'a> {
    pub node: &'a Node,
    /// Room that nothing holds, and room that evicted VMs are about to give up.
    pub free: Resources,
    leaving: Resources,
    pub warm: Vec<&'a Runner>,
    /// The runners for jobs that are on it, and when the newest came.
    jobs: u32,
    newest_job: Time,
    /// Whether it is being kept for a runner that does not fit yet.
    reserved: bool,
}

/// How well a node suits a runner. Less is better, and earlier fields count for more.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
pub struct Offer {
    /// A node that fails always has room, and so warm VMs. It must not draw every retry.
    failed_starts: u32,
    start: Start,
    tenure: Tenure,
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
        let (leaving, warm, jobs, newest_job, reserved) = Default::default();
        Self { node, free: node.free(), leaving, warm, jobs, newest_job, reserved }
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

    /// Whether nothing but a lack of room keeps such a VM off it.
    pub fn suits(&self, spec: &RunnerSpec) -> bool {
        !self.reserved && matches!(self.node.refusal(spec), None | Some(Refusal::Full))
    }

    /// Half of the room that is being made for a large VM must not go to a small one meanwhile.
    pub fn is_settled(&self) -> bool {
        self.leaving.slots == 0
    }

    pub fn offer(&self, runner: &Runner, warmth: &Warmth) -> Option<Offer> {
        let need = runner.spec.resources();
        let spare = self.spare();
        if !spare.covers(need) || !self.suits(&runner.spec) {
            return None;
        }
        let (start, evicts) = match self.warm_for(runner) {
            Some(warm) => (Start::on(warm, runner), None),
            None => {
                (Start::Cold, self.victims(need, warmth).iter().map(|it| warmth.worth(it)).max())
            }
        };
        let Node { failed_starts, tenure, .. } = *self.node;
        Some(Offer { start, failed_starts, tenure, evicts, left_over: spare.saturating_sub(need) })
    }

    /// Does what [`Self::offer`] found possible.
    pub fn serve(&mut self, runner: &Runner, warmth: &mut Warmth, proposals: &mut Vec<Proposal>) {
        let (name, need) = (runner.name.clone(), runner.spec.resources());
        self.jobs += 1;
        self.newest_job = Time::MAX;
        if let Some(warm) = self.warm_for(runner) {
            self.forget(warm, warmth);
            return proposals.push(Proposal::Take { runner: name, warm: warm.name.clone() });
        }
        for victim in self.victims(need, warmth) {
            self.evict(victim, warmth, proposals);
        }
        if self.free.covers(need) {
            proposals.push(Proposal::Bind { runner: name, node: self.node.name.clone() });
        }
        // Otherwise the room is its own once the evicted have gone, and it is bound in a later pass.
        self.take_room(need);
    }

    pub fn has_a_slot_to_give(&self) -> bool {
        !self.reserved && self.spare().slots > 0
    }

    /// Whether the runner would fit once the jobs here are over.
    pub fn could_hold(&self, runner: &Runner) -> bool {
        self.jobs > 0 && self.suits(&runner.spec)
    }

    /// A guess, for comparing nodes. It does not change while a node gets no new work.
    pub fn time_to_empty(&self) -> (u32, Time) {
        (self.jobs, self.newest_job)
    }

    pub fn reserve(&mut self, warmth: &mut Warmth, proposals: &mut Vec<Proposal>) {
        self.reserved = true;
        for warm in self.warm.clone() {
            self.evict(warm, warmth, proposals);
        }
    }

    pub fn evict(&mut self, warm: &Runner, warmth: &mut Warmth, proposals: &mut Vec<Proposal>) {
        self.forget(warm, warmth);
        self.leaving = self.leaving + warm.spec.resources();
        proposals.push(Proposal::Evict { warm: warm.name.clone() });
    }

    /// From what is free, and then from what is about to be.
    pub fn take_room(&mut self, need: Resources) {
        self.leaving = self.leaving.saturating_sub(need.saturating_sub(self.free));
        self.free = self.free.saturating_sub(need);
    }

    fn forget(&mut self, warm: &Runner, warmth: &mut Warmth) {
        self.warm.retain(|it| it.name != warm.name);
        warmth.remove(warm);
    }

    /// All the room that no job holds.
    fn spare(&self) -> Resources {
        self.free + self.leaving + self.warm.iter().map(|it| it.spec.resources()).sum()
    }

    fn warm_for(&self, runner: &Runner) -> Option<&'a Runner> {
        let able = self.warm.iter().filter(|it| it.can_stand_in_for(runner));
        able.min_by_key(|it| (Start::on(it, runner), it.timeline.scheduled)).copied()
    }

    /// The warm VMs that have to go to make room: the least useful that is enough, or else all.
    pub fn victims(&self, need: Resources, warmth: &Warmth) -> Vec<&'a Runner> {
        let room = self.free + self.leaving;
        if room.covers(need) {
            return Vec::new();
        }
        let enough = self.warm.iter().filter(|it| (room + it.spec.resources()).covers(need));
        enough.min_by_key(|it| warmth.worth(it)).map_or_else(|| self.warm.clone(), |one| vec![*one])
    }
}
