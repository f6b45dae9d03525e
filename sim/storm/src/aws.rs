//! One Auto Scaling group and its hosts. Each step is faster than at AWS, but the 24 h minimum holds.

use std::collections::BTreeMap;

use tartfleet_capacity::{
    Call, Condition, Launched, Lifecycle, Membership, SeenHost, SeenInstance, SeenSwap, Survey,
};
use tartfleet_model::base::{AmiId, HostId, HostName, InstanceId, Invalid, Time};
use tartfleet_model::host::{MINIMUM_RENTAL, Mishap, Swap};

use crate::{Fault, env::Env};

/// The ways in which a group's set-up can be broken. The last three are played by its Macs.
pub const BREAKAGES: [Fault; 10] = [
    Fault::HostsNeverReady,
    Fault::HostsFaulty,
    Fault::GroupingDenied,
    Fault::LaunchesFail,
    Fault::InstancesDieAtLaunch,
    Fault::InstancesDieYoung,
    Fault::NodesNeverJoin,
    Fault::NewMacsCannotBoot,
    Fault::NewMacsCannotRun,
    Fault::NewMacsFailJobs,
];

#[derive(Default)]
pub struct Aws {
    pub survey: Survey,
    pub away_until: Time,
    /// One of [`BREAKAGES`], until the operator mends it.
    pub breakage: Option<Fault>,
    /// When each host's scrub is over.
    scrubbing: BTreeMap<HostId, Time>,
    /// When each instance has booted, has its new root volume, or dies.
    pub booting: BTreeMap<InstanceId, Time>,
    swapping: BTreeMap<InstanceId, Time>,
    dying: BTreeMap<InstanceId, Time>,
    /// The client tokens of the swaps that have begun.
    swaps: Vec<(InstanceId, Swap)>,
    ami: u32,
    launches: u32,
}

impl Aws {
    pub fn new(breakage: Option<Fault>) -> Self {
        let survey =
            Survey { template: "macs".into(), max_size: 100, has_hook: true, ..Survey::default() };
        Self { survey, breakage, ..Self::default() }
    }

    pub fn rented(&self) -> impl Iterator<Item = &SeenHost> {
        self.survey.hosts.iter().filter(|host| !matches!(host.condition, Condition::Released(_)))
    }

    /// A name buys one host, however often it is given.
    pub fn allocate(&mut self, name: HostName, allocated: Time) -> Result<(), Invalid> {
        let hosts = &mut self.survey.hosts;
        if hosts.iter().all(|host| host.name.as_ref() != Some(&name)) {
            let host = SeenHost::available(format!("h-{}", hosts.len()).parse()?, name, allocated);
            let condition = match self.breakage {
                Some(Fault::HostsNeverReady) => Condition::Pending,
                Some(Fault::HostsFaulty) => Condition::Faulty,
                _ => host.condition,
            };
            hosts.push(SeenHost { condition, membership: Membership::Outside, ..host });
        }
        Ok(())
    }

    fn ami(&self) -> Result<AmiId, Invalid> {
        format!("ami-{}", self.ami).parse()
    }

    /// Unless the change is to the AMI `alone`, no swap can bring an instance up to date.
    pub fn change_ami(&mut self, alone: bool) -> Result<(), Invalid> {
        self.survey.template.push('+');
        self.ami += 1;
        let ami = self.ami()?;
        for launched in self.survey.instances.iter_mut().flat_map(|instance| &mut instance.launched)
        {
            let can_swap = alone && (!launched.outdated || launched.swap_to.is_some());
            launched.outdated = true;
            launched.swap_to = can_swap.then(|| ami.clone());
        }
        Ok(())
    }

    /// Returns the instance that it terminated or rebooted, if any.
    pub fn call(&mut self, call: Call, env: &mut Env) -> Result<Option<InstanceId>, Invalid> {
        let Survey { hosts, instances, desired, .. } = &mut self.survey;
        let mut edit = |id: HostId, edit: &dyn Fn(&mut SeenHost)| {
            hosts.iter_mut().filter(|host| host.id == id).for_each(edit)
        };
        let mut shift = |id: InstanceId, from, to| {
            let found = instances
                .iter_mut()
                .find(|instance| instance.id == id && instance.lifecycle == from);
            u32::from(found.map(|instance| instance.lifecycle = to).is_some())
        };
        match call {
            Call::Allocate(name) => self.allocate(name, env.now)?,
            Call::SetDesired(number) => *desired = number,
            Call::Group(_) if self.breakage == Some(Fault::GroupingDenied) => {}
            Call::Group(id) => edit(id, &|host| host.membership = Membership::Member),
            Call::Ungroup(id) => edit(id, &|host| host.membership = Membership::Outside),
            Call::Release(id) => edit(id, &|host| {
                if host.instances.is_empty() && env.now.since(host.allocated) >= MINIMUM_RENTAL {
                    host.condition = Condition::Released(Some(env.now));
                }
            }),
            Call::EnterStandby(id) => {
                let left = shift(id, Lifecycle::InService, Lifecycle::SetAside);
                *desired = desired.saturating_sub(left);
            }
            Call::ExitStandby(id) => {
                *desired += shift(id, Lifecycle::SetAside, Lifecycle::InService)
            }
            Call::Swap(id, swap) => return Ok(self.swap(id, swap, env)),
            Call::Terminate(id) => {
                let counts = |instance: &SeenInstance| {
                    instance.id == id && instance.lifecycle == Lifecycle::InService
                };
                *desired = desired.saturating_sub(instances.iter().any(counts).into());
                return Ok(self.terminate(id, env));
            }
            // Instances come protected, and there is no health check for the hook to hold up.
            Call::Protect(_) | Call::PutOff(_) | Call::LetGo(_) => {}
        }
        Ok(None)
    }

    fn swap(&mut self, id: InstanceId, swap: Swap, env: &mut Env) -> Option<InstanceId> {
        let token = Some((id.clone(), swap.clone())).filter(|token| !self.swaps.contains(token))?;
        let instance = self.survey.instances.iter_mut().find(|instance| instance.id == id)?;
        instance.swap = Some(SeenSwap { ami: swap.ami, outcome: None });
        self.swaps.push(token);
        self.booting.remove(&id);
        self.swapping.insert(id.clone(), env.after(10..=60));
        Some(id)
    }

    fn terminate(&mut self, id: InstanceId, env: &mut Env) -> Option<InstanceId> {
        let host = self.survey.hosts.iter_mut().find(|host| host.instances.contains(&id))?;
        host.condition = Condition::Pending;
        host.instances.clear();
        self.scrubbing.insert(host.id.clone(), env.after(30..=120));
        self.booting.remove(&id);
        self.survey.instances.retain(|instance| instance.id != id);
        Some(id)
    }

    pub fn step(&mut self, env: &mut Env) -> Result<(), Invalid> {
        let now = env.now;
        for host in &mut self.survey.hosts {
            let is_done = match self.scrubbing.get(&host.id) {
                Some(end) => *end <= now,
                None => self.breakage.is_none(),
            };
            if host.condition == Condition::Pending && is_done {
                host.condition = Condition::Available;
            }
        }
        while self.launch(env)? {}
        let ami = self.ami()?;
        for (id, _) in self.swapping.extract_if(.., |_, end| *end <= now) {
            let instance = self.survey.instances.iter_mut().find(|instance| instance.id == id);
            let Some(SeenInstance { swap: Some(swap), launched: Some(launched), .. }) = instance
            else {
                continue;
            };
            if env.strikes(Fault::SwapFails, 3) {
                swap.outcome = Some(Err("failed".into()));
                continue;
            }
            swap.outcome = Some(Ok(()));
            launched.ami = swap.ami.clone();
            launched.outdated &= launched.swap_to.take_if(|_| launched.ami == ami).is_none();
            self.booting.insert(id, env.after(20..=90));
        }
        for (id, _) in Vec::from_iter(self.dying.extract_if(.., |_, end| *end <= now)) {
            self.terminate(id, env);
            self.survey.ending = Some(Mishap { at: now, reason: "Server.InternalError".into() });
        }
        Ok(())
    }

    /// Returns whether an instance was launched.
    fn launch(&mut self, env: &mut Env) -> Result<bool, Invalid> {
        let is_free = |host: &SeenHost| {
            host.condition == Condition::Available
                && host.membership == Membership::Member
                && host.instances.is_empty()
        };
        let live = self
            .survey
            .instances
            .iter()
            .filter(|instance| instance.lifecycle == Lifecycle::InService);
        if live.count() >= self.survey.desired as usize || !self.survey.hosts.iter().any(is_free) {
            return Ok(false);
        } else if self.breakage == Some(Fault::LaunchesFail) {
            self.survey.launch_failure = Some(Mishap { at: env.now, reason: "no such AMI".into() });
            return Ok(false);
        }
        self.launches += 1;
        let (id, ami): (InstanceId, _) = (format!("i-{}", self.launches).parse()?, self.ami()?);
        let Some(host) = self.survey.hosts.iter_mut().find(|host| is_free(host)) else {
            return Ok(false);
        };
        host.instances.push(id.clone());
        let (host, principal) = (host.id.clone(), Some(id.to_string()));
        match self.breakage {
            Some(Fault::InstancesDieAtLaunch) => self.dying.insert(id.clone(), env.after(0..=2)),
            Some(Fault::InstancesDieYoung) => self.dying.insert(id.clone(), env.after(10..=60)),
            Some(Fault::NodesNeverJoin) => None,
            _ => self.booting.insert(id.clone(), env.after(20..=90)),
        };
        let launched = Launched { host, ami, outdated: false, swap_to: None, principal };
        self.survey.instances.push(SeenInstance::in_service(id, launched));
        self.survey.launch_failure = None;
        Ok(true)
    }
}
