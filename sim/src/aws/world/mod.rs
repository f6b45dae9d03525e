//! The regions, and the passing of time in them.
//!
//! A region steps from one deadline to the next, so it ends up the same however time is cut up.
//! The rules are in `hosts`, `instances`, `groups` for Auto Scaling, and `swaps` for root volumes.

mod groups;
mod hosts;
mod instances;
mod swaps;

use std::collections::BTreeMap;
use std::sync::Arc;

use jiff::Timestamp;

pub use self::groups::{Activity, Group, Template};
pub use self::hosts::{Host, Order, Progress};
pub use self::instances::{Instance, Phase};
pub use self::swaps::Swap;
use super::clock::{Clock, Moment};
use super::{Call, Records, Settings, records};

pub struct World {
    settings: Settings,
    pub clock: Clock,
    pub regions: BTreeMap<String, Region>,
    pub calls: Vec<Arc<Call>>,
}

pub struct Region {
    pub name: String,
    pub settings: Settings,
    pub now: Moment,
    clock: Clock,
    random: fastrand::Rng,
    pub hosts: Vec<Host>,
    pub instances: Vec<Instance>,
    pub groups: Vec<Group>,
    pub stock: Option<usize>,
    pub quota: Option<usize>,
    pub down: bool,
    /// How many calls are still to be throttled.
    pub throttled: u32,
    pub denied: &'static [&'static str],
    /// The newest macOS that a host can boot once it has been prepared or scrubbed.
    pub firmware: u32,
    /// The macOS of each AMI that not every host can boot, and whether a tag tells of it.
    pub images: BTreeMap<String, (u32, bool)>,
    /// The state in which every root volume swap ends, if not `succeeded`.
    pub swap_failure: Option<&'static str>,
}

/// An error, in AWS's words.
pub struct Refusal {
    pub status: u16,
    pub code: &'static str,
    pub message: String,
}

impl Refusal {
    pub fn new(code: &'static str, message: impl Into<String>) -> Self {
        Self { status: 400, code, message: message.into() }
    }

    pub fn with_status(self, status: u16) -> Self {
        Self { status, ..self }
    }
}

impl World {
    pub fn new(settings: Settings) -> Self {
        Self { settings, clock: Clock::new(), regions: BTreeMap::new(), calls: Vec::new() }
    }

    /// Brings a region up to the present, and changes it. Every region exists.
    pub fn change<T>(&mut self, name: &str, change: impl FnOnce(&mut Region) -> T) -> T {
        let new = || Region::new(name, self.settings, self.clock);
        let region = self.regions.entry(name.to_owned()).or_insert_with(new);
        region.catch_up(self.clock);
        change(region)
    }

    pub fn records(&mut self) -> Records {
        let mut records = Records { calls: self.calls.clone(), ..Records::default() };
        for region in self.regions.values_mut() {
            region.catch_up(self.clock);
            records.hosts.extend(region.hosts.iter().map(|host| host.record(region)));
            records
                .instances
                .extend(region.instances.iter().map(|instance| instance.record(region)));
            records.groups.extend(region.groups.iter().map(|group| records::Group {
                region: region.name.clone(),
                name: group.name.clone(),
                desired: group.desired,
            }));
        }
        records
    }
}

impl Region {
    fn new(name: &str, settings: Settings, clock: Clock) -> Self {
        let mix = |seed: u64, byte| seed.wrapping_mul(257).wrapping_add(u64::from(byte));
        Self {
            name: name.to_owned(),
            settings,
            now: clock.now(),
            clock,
            random: fastrand::Rng::with_seed(name.bytes().fold(settings.seed, mix)),
            hosts: Vec::new(),
            instances: Vec::new(),
            groups: Vec::new(),
            stock: None,
            quota: None,
            down: false,
            throttled: 0,
            denied: &[],
            firmware: 26,
            images: BTreeMap::new(),
            swap_failure: None,
        }
    }

    pub fn date(&self, moment: Moment) -> Timestamp {
        self.clock.date(moment)
    }

    /// Whether EC2's reads show what was made at that moment.
    pub fn shows(&self, made: Moment) -> bool {
        self.now >= made + self.settings.visible_after
    }

    fn new_id(&mut self, kind: &str) -> String {
        format!("{kind}-{:017x}", self.random.u64(..))
    }

    fn catch_up(&mut self, clock: Clock) {
        self.clock = clock;
        let present = clock.now();
        self.settle();
        while self.now < present {
            self.now = self.next_deadline().map_or(present, |next| next.min(present));
            self.settle();
        }
    }

    /// Does all that is due now. One step can make another due, when it takes no time.
    fn settle(&mut self) {
        while self.step_swaps() || self.step_instances() || self.step_hosts() || self.step_groups()
        {
        }
    }

    fn next_deadline(&self) -> Option<Moment> {
        let hosts = self.hosts.iter().flat_map(|host| host.deadlines(&self.settings));
        let instances = self.instances.iter().flat_map(Instance::deadlines);
        let swaps = self.instances.iter().flat_map(|instance| instance.swaps.last()?.ends);
        let groups = self.groups.iter().map(|group| group.next_launch);
        hosts.chain(instances).chain(swaps).chain(groups).filter(|at| *at > self.now).min()
    }
}
