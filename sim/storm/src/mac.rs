//! A Mac and its `tarter`. What to do about each VM is decided by the real table of orders.

use std::{collections::BTreeMap, time::Duration};

use tartfleet_core::StreamId;
use tartfleet_model::{
    AssignedRunner, Assignment, HoldOrder, ImageRef, ImageReport, ImageState, Memory, NodeStatus,
    Order, Phase, Reason, Resources, RunnerName, Tenure, Time, VMS_PER_NODE, VmReport,
    orders::{Action, Local, Wish, decide},
};

use crate::{
    Broken, Sabotage,
    env::{Env, Post},
    github::{Ending, GitHub},
    store::Store,
};

const HEARTBEAT: Duration = Duration::from_secs(15);
const RETIRE_GRACE: Duration = Duration::from_secs(10);

pub struct Mac {
    pub link: Option<Link>,
    /// It is cut off, or `tarter` is not running.
    pub away_until: Time,
    vms: BTreeMap<RunnerName, Vm>,
    status: NodeStatus,
    /// When the status is next sent, even if it has not changed.
    beat: Time,
}

pub struct Link {
    pub term: u64,
    pub stream: StreamId,
    pub up: Post<NodeStatus>,
    pub down: Post<Assignment>,
}

struct Vm {
    report: VmReport,
    wish: Wish,
    /// When it has booted, is next to ask for its config, or has stopped.
    due: Time,
    /// When its guest shows the job that it has been given, and when it is stopped if that shows none.
    shows_job: Option<Time>,
    retires: Option<Time>,
    hold_order: Option<HoldOrder>,
    /// When its job failed, for as long as it is held.
    held_since: Option<Time>,
}

impl Mac {
    pub fn new(image: &ImageRef, tenure: Tenure) -> Self {
        let (image, pinned) = (image.clone(), Some(image.clone()));
        let images =
            vec![ImageReport { image, state: ImageState::Ready, pinned, detail: String::new() }];
        let capacity = Resources::of_mac(12, Memory::from_gib(32));
        let status = NodeStatus { capacity, images, tenure, ..NodeStatus::default() };
        Self {
            link: None,
            away_until: Time::default(),
            vms: BTreeMap::new(),
            status,
            beat: Time::default(),
        }
    }

    pub fn connect(&mut self, term: u64, stream: StreamId) {
        self.link = Some(Link { term, stream, up: Post::default(), down: Post::default() });
        self.beat = Time::default();
    }

    pub fn live(&self) -> impl Iterator<Item = &VmReport> {
        self.vms.values().map(|vm| &vm.report).filter(|vm| !vm.phase.has_ended())
    }

    /// Returns whether a job died with it.
    pub fn lose_power(&mut self, github: &mut GitHub, env: &mut Env) -> bool {
        let mut had_job = false;
        for (name, vm) in self.vms.iter_mut().filter(|(_, vm)| !vm.report.phase.has_ended()) {
            had_job |= github.lose(name, env);
            (vm.report.phase, vm.report.outcome) = (Phase::Failed, Some(Reason::VmLost.into()));
            vm.set_held(None);
        }
        self.link = None;
        had_job
    }

    /// The answer to a request for a config: whether there is one, or will never be.
    pub fn configure(
        &mut self,
        name: &RunnerName,
        has_config: bool,
        github: &mut GitHub,
        env: &mut Env,
    ) {
        let awaited =
            |vm: &&mut Vm| matches!(Local::from(&vm.report), Local::Starting | Local::Warm);
        let Some(vm) = self.vms.get_mut(name).filter(awaited) else { return };
        if !has_config {
            return vm.stop(Reason::StartFailed, env);
        }
        let registration = github.registrations.get_mut(name);
        let VmReport { phase, handed_over, guest_heard, listened, .. } = &mut vm.report;
        (*phase, *handed_over, *guest_heard, *listened) =
            (Phase::Running, true, true, registration.is_some());
        registration.into_iter().for_each(|it| it.is_online = true);
    }

    /// Returns the runners that ask for their configs. `over` are those whose jobs have ended.
    pub fn step(
        &mut self,
        over: &BTreeMap<RunnerName, Ending>,
        github: &mut GitHub,
        store: &Store,
        env: &mut Env,
    ) -> Result<Vec<RunnerName>, Broken> {
        while let Some(assignment) =
            self.link.as_mut().and_then(|it| it.down.next_in_order(env.now))
        {
            self.check_holds(&assignment, store)?;
            self.obey(assignment, env);
        }
        let mut asking = Vec::new();
        for (name, vm) in &mut self.vms {
            if let Some(ending) = over.get(name).filter(|_| vm.report.outcome.is_none()) {
                vm.report.job_started = true;
                vm.stop(Reason::JobEnded, env);
                let is_held = *ending == Ending::Failure && vm.hold_order.is_some();
                vm.set_held(is_held.then_some(env.now));
            }
            if vm.step(github, env) {
                asking.push(name.clone());
            }
            if vm.report.outcome.is_some() && github.lose(name, env) {
                return Err(format!("{name} was stopped under its job"));
            }
        }
        let staying = self.live().filter(|vm| vm.phase < Phase::Stopping || vm.held);
        if !self.status.capacity.covers(staying.map(|vm| vm.spec.resources()).sum()) {
            return Err("a Mac was given more VMs than it has room for".into());
        }
        let reports = || self.vms.values().map(|vm| &vm.report);
        if let Some(link) = &mut self.link
            && (env.now >= self.beat || !reports().eq(&self.status.vms))
        {
            (self.status.vms, self.beat) = (reports().cloned().collect(), env.now + HEARTBEAT);
            link.up.send(self.status.clone(), env);
        }
        Ok(asking)
    }

    /// A VM that has been promised to a hold stays so, for as long as the store has the hold.
    fn check_holds(&self, assignment: &Assignment, store: &Store) -> Result<(), Broken> {
        let held = self.vms.values().filter(|vm| vm.report.held);
        let mut orders =
            held.filter_map(|vm| vm.hold_order.as_ref()).filter(|it| it.until.is_some());
        let broken =
            orders.find(|it| !assignment.hold_orders.contains(it) && store.is_held(&it.runner));
        broken.map_or(Ok(()), |it| Err(format!("{} was let go under its hold", it.runner)))
    }

    fn obey(&mut self, assignment: Assignment, env: &mut Env) {
        for runner in &assignment.runners {
            let has_slot = self.live().count() < VMS_PER_NODE as usize;
            self.vms.entry(runner.name.clone()).or_insert_with(|| Vm::new(runner, has_slot, env));
        }
        self.vms.retain(|name, vm| {
            let assigned = assignment.runners.iter().find(|runner| runner.name == *name);
            let wish = assigned.map_or(Wish::Absent, |runner| Wish::Ordered(runner.order));
            if vm.wish != Wish::Ordered(Order::Stop) {
                vm.wish = wish;
            }
            vm.hold_order = assignment.hold_orders.iter().find(|it| it.runner == *name).cloned();
            decide(wish, Local::from(&vm.report)) != Action::Forget
        });
        let echo = (assignment.leaving, assignment.test_since);
        if (self.status.leaving, self.status.passed_test) != echo {
            ((self.status.leaving, self.status.passed_test), self.beat) = (echo, env.now);
        }
    }
}

impl Vm {
    fn new(
        AssignedRunner { name, pool, spec, order, .. }: &AssignedRunner,
        has_slot: bool,
        env: &mut Env,
    ) -> Self {
        let wish = Wish::Ordered(*order);
        let report = VmReport::creating(name.clone(), pool.clone(), spec.clone());
        let report = match decide(wish, Local::Unseen) {
            Action::Start if has_slot => report,
            Action::Start => report.ended(Reason::StartFailed),
            _ => report.ended(Reason::Unwanted),
        };
        let (shows_job, retires, hold_order, held_since) = Default::default();
        Self { report, wish, due: env.after(3..=30), shows_job, retires, hold_order, held_since }
    }

    fn set_held(&mut self, since: Option<Time>) {
        (self.held_since, self.report.held) = (since, since.is_some());
    }

    fn stop(&mut self, reason: Reason, env: &mut Env) {
        (self.report.phase, self.report.outcome) = (Phase::Stopping, Some(reason.into()));
        self.due = env.after(1..=4);
    }

    /// Returns whether it asks for its config.
    fn step(&mut self, github: &GitHub, env: &mut Env) -> bool {
        if let Some(since) = self.held_since {
            if self.hold_order.as_ref().is_none_or(|order| order.ends(since) <= env.now) {
                self.set_held(None);
            }
            return false;
        }
        let (local, is_due) = (Local::from(&self.report), env.now >= self.due);
        if github.running.contains_key(&self.report.name) {
            self.report.job_started =
                *self.shows_job.get_or_insert_with(|| env.after(0..=6)) <= env.now;
        }
        match (decide(self.wish, local), local) {
            (Action::Stop, _) => self.stop(Reason::Unwanted, env),
            (Action::Retire, _) if !self.report.job_started => {
                let grace = if env.sabotage == Some(Sabotage::RetireGrace) {
                    Duration::ZERO
                } else {
                    RETIRE_GRACE
                };
                if *self.retires.get_or_insert(env.now + grace) <= env.now {
                    self.stop(Reason::Unwanted, env);
                }
            }
            (_, Local::Stopping) if is_due => {
                self.report.phase =
                    self.report.outcome.as_ref().map_or(Phase::Failed, |it| it.reason.phase());
            }
            (_, Local::Starting) if is_due && env.fails(15) => self.stop(Reason::StartFailed, env),
            (_, Local::Starting) if is_due && self.wish == Wish::Ordered(Order::Warm) => {
                self.report.phase = Phase::Warm
            }
            (Action::HandOver, _) | (_, Local::Starting) if is_due => {
                self.due = env.after(10..=40);
                return true;
            }
            _ => {}
        }
        false
    }
}
