//! A Mac and its `tarter`. The harness has the table of VMs, and these files add what can go wrong.
//!
//! - This file: the stream to the leader, restarts, sickness and the checks on room and holds.
//! - `vm`: how long each step of a VM takes, and whether it fails.
//! - `guest`: what a runner really does, and what its node hears of that.
//! - `clock`: the Mac's own time.

mod clock;
mod guest;
mod vm;

use std::time::Duration;

pub use guest::{Guest, Stage};
use tartfleet_core::StreamId;
use tartfleet_model::base::{ImageRef, Memory, NodeName, Resources, RunnerName, Time};
use tartfleet_model::node::{Assignment, CapacityType, NodeStatus};
use tartfleet_model::runner::Phase;
pub use vm::{START_TIMEOUT, Vm, is_overdue};

use self::clock::NodeClock;
use crate::{
    Broken,
    env::{Env, Post},
    github::GitHub,
    store::Store,
};

const HEARTBEAT: Duration = Duration::from_secs(15);
/// Either end gives up a stream whose other end has been silent for this long.
pub const PING: Duration = Duration::from_secs(10);

pub struct Mac {
    pub name: NodeName,
    /// Tells one run of `tarter` from every other.
    pub process: u64,
    clock: NodeClock,
    pub link: Option<Link>,
    /// Streams that it has lost, with each one's term and when its leader finds out.
    pub lost_streams: Vec<(u64, StreamId, Time)>,
    /// It cannot reach a controller until then.
    pub away_until: Time,
    /// `tarter` starts again then; `None` while it runs.
    pub down_until: Option<Time>,
    /// Its latest sickness, and when that ends or ended.
    pub illness: Option<(Sickness, Time)>,
    /// For a clone of another Mac's disk, when it is switched off.
    pub clone_until: Option<Time>,
    pub node: tartfleet_harness::Mac<vm::Truth>,
    /// When the status is next sent, even if it has not changed.
    beat: Time,
    /// Set while it is to boot test VMs. Those show only whether VMs boot.
    test_since: Option<Time>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Sickness {
    BootsHang,
    RunnersNeverListen,
    RunnersGetNoJobs,
    JobsFail,
}

pub struct Link {
    pub term: u64,
    pub stream: StreamId,
    pub up: Post<NodeStatus>,
    pub down: Post<Assignment>,
}

impl Mac {
    pub fn new(name: NodeName, image: &ImageRef, tenure: CapacityType, env: &mut Env) -> Self {
        let capacity = Resources::of_mac(12, Memory::from_gib(32));
        Self {
            name,
            process: 0,
            clock: NodeClock::start(0, env),
            link: None,
            lost_streams: Vec::new(),
            away_until: Time::default(),
            down_until: Some(env.now),
            illness: None,
            clone_until: None,
            node: tartfleet_harness::Mac::new(capacity, image.clone(), tenure),
            beat: Time::default(),
            test_since: None,
        }
    }

    pub fn connect(&mut self, term: u64, stream: StreamId) {
        self.link = Some(Link { term, stream, up: Post::default(), down: Post::default() });
        self.beat = Time::default();
    }

    /// The leader finds out at `noticed`.
    pub fn disconnect(&mut self, noticed: Time) {
        self.lost_streams.extend(self.link.take().map(|link| (link.term, link.stream, noticed)));
    }

    pub fn can_talk(&self, now: Time) -> bool {
        now >= self.away_until && self.down_until.is_none()
    }

    pub fn sickness(&self, now: Time) -> Option<Sickness> {
        self.illness.filter(|(_, until)| now < *until).map(|(sickness, _)| sickness)
    }

    /// Returns whether a job died with it.
    pub fn lose_power(&mut self, github: &mut GitHub, env: &Env) -> bool {
        self.disconnect(env.now + PING);
        let live = self.node.vms.values_mut().filter(|vm| vm.is_live());
        live.fold(false, |had_job, vm| vm::lose_power(vm, github, env) | had_job)
    }

    pub fn configure(&mut self, name: &RunnerName, has_config: bool, env: &mut Env) {
        let sickness = self.sickness(env.now);
        if let Some(vm) = self.node.vms.get_mut(name) {
            vm::configure(vm, has_config, sickness, self.clock.now(env), env);
        }
    }

    /// Returns the runners that ask for their configs.
    pub fn step(
        &mut self,
        is_image_broken: bool,
        github: &mut GitHub,
        store: &Store,
        env: &mut Env,
    ) -> Result<Vec<RunnerName>, Broken> {
        let (sickness, mut asking) = (self.sickness(env.now), Vec::new());
        self.node.vms.values_mut().for_each(|vm| vm::step_guest(vm, sickness, github, env));
        if self.down_until.take_if(|until| *until <= env.now).is_some() {
            let was = self.clock.now(env);
            self.process = env.rng.u64(..);
            self.clock = NodeClock::start(self.process, env);
            let now = self.clock.now(env);

            self.node.status.process_id = Some(self.process);
            self.node.vms.values_mut().for_each(|vm| vm::adopt(vm, was, now, env));
        } else if self.down_until.is_some() {
            return Ok(asking);
        }
        self.clock.step(env);
        let boots_hang = is_image_broken || sickness == Some(Sickness::BootsHang);
        while let Some(assignment) =
            self.link.as_mut().and_then(|link| link.down.next_in_order(env.now))
        {
            self.check_holds(&assignment, store)?;
            if self.node.status.leaving != assignment.leaving {
                self.beat = env.now;
            }
            self.test_since = assignment.test_since;
            self.node.apply(&assignment, self.clock.now(env), |_| vm::create(boots_hang, env));
        }
        if !boots_hang && self.node.status.passed_test != self.test_since {
            self.node.status.passed_test = self.test_since;
            self.beat = env.now;
        }
        for (name, vm) in &mut self.node.vms {
            if vm::step(vm, self.clock.now(env), github, env)? {
                asking.push(name.clone());
            }
        }
        let staying = self.node.live().filter(|vm| vm.phase < Phase::Stopping || vm.held);
        if !self.node.status.capacity.covers(staying.map(|vm| vm.spec.resources()).sum())
            && env.cloned.as_ref() != Some(&self.name)
        {
            return Err("a Mac was given more VMs than it has room for".into());
        }
        if let Some(link) = &mut self.link
            && (self.node.refresh_status() || env.now >= self.beat)
        {
            self.beat = env.now + HEARTBEAT;
            link.up.send(self.node.status.clone(), env);
        }
        Ok(asking)
    }

    /// A VM that has been promised to a hold stays so, for as long as the store has the hold.
    fn check_holds(&self, assignment: &Assignment, store: &Store) -> Result<(), Broken> {
        let held = self.node.vms.values().filter(|vm| vm.report.held);
        let mut orders =
            held.filter_map(|vm| vm.hold_order.as_ref()).filter(|order| order.until.is_some());
        let broken = orders
            .find(|order| !assignment.hold_orders.contains(order) && store.is_held(&order.runner));
        broken.map_or(Ok(()), |order| Err(format!("{} was let go under its hold", order.runner)))
    }
}
