//! One Auto Scaling group and its hosts, on a faster clock than the real ones but for the 24 h rule.

use std::collections::BTreeMap;

use tartfleet_capacity::{
    Call, Condition, Launched, Lifecycle, Membership, SeenHost, SeenInstance, Survey,
};
use tartfleet_model::{HostId, HostName, InstanceId, Invalid, MINIMUM_RENTAL, Time};

use crate::env::Env;

pub struct Aws {
    pub survey: Survey,
    pub away_until: Time,
    /// When each host's scrub is over, and when each instance has booted.
    scrubbing: BTreeMap<HostId, Time>,
    pub booting: BTreeMap<InstanceId, Time>,
    launches: u32,
}

impl Aws {
    pub fn new() -> Self {
        let survey =
            Survey { template: "macs".into(), max_size: 100, has_hook: true, ..Survey::default() };
        Self {
            survey,
            away_until: Time::default(),
            scrubbing: BTreeMap::new(),
            booting: BTreeMap::new(),
            launches: 0,
        }
    }

    pub fn rented(&self) -> impl Iterator<Item = &SeenHost> {
        self.survey.hosts.iter().filter(|host| !matches!(host.condition, Condition::Released(_)))
    }

    /// A name buys one host, however often it is given.
    pub fn allocate(&mut self, name: HostName, allocated: Time) -> Result<(), Invalid> {
        let (name, hosts) = (Some(name), &mut self.survey.hosts);
        if hosts.iter().all(|host| host.name != name) {
            let id = format!("h-{}", hosts.len()).parse()?;
            let (condition, membership) = (Condition::Available, Membership::Outside);
            hosts.push(SeenHost {
                id,
                allocated,
                condition,
                name,
                membership,
                instances: Vec::new(),
            });
        }
        Ok(())
    }

    pub fn change_ami(&mut self) {
        self.survey.template.push('+');
        self.survey
            .instances
            .iter_mut()
            .flat_map(|it| &mut it.launched)
            .for_each(|it| it.outdated = true);
    }

    /// Returns the instance that it terminated, if any.
    pub fn call(&mut self, call: Call, env: &mut Env) -> Result<Option<InstanceId>, Invalid> {
        let Survey { hosts, instances, desired, .. } = &mut self.survey;
        let mut edit = |id: HostId, edit: &dyn Fn(&mut SeenHost)| {
            hosts.iter_mut().filter(|it| it.id == id).for_each(edit)
        };
        match call {
            Call::Allocate(name) => self.allocate(name, env.now)?,
            Call::SetDesired(number) => *desired = number,
            Call::Group(id) => edit(id, &|host| host.membership = Membership::Member),
            Call::Ungroup(id) => edit(id, &|host| host.membership = Membership::Outside),
            Call::Release(id) => edit(id, &|host| {
                if host.instances.is_empty() && env.now.since(host.allocated) >= MINIMUM_RENTAL {
                    host.condition = Condition::Released(Some(env.now));
                }
            }),
            Call::Terminate(id) => {
                let Some(host) = hosts.iter_mut().find(|host| host.instances.contains(&id)) else {
                    return Ok(None);
                };
                (host.condition, host.instances, *desired) =
                    (Condition::Pending, Vec::new(), desired.saturating_sub(1));
                self.scrubbing.insert(host.id.clone(), env.after(30..=120));
                self.booting.remove(&id);
                instances.retain(|it| it.id != id);
                return Ok(Some(id));
            }
            // Instances come protected, and there is no health check for the hook to hold up.
            Call::Protect(_) | Call::PutOff(_) | Call::LetGo(_) => {}
        }
        Ok(None)
    }

    pub fn step(&mut self, env: &mut Env) -> Result<(), Invalid> {
        let Survey { hosts, instances, desired, .. } = &mut self.survey;
        for host in hosts {
            if host.condition == Condition::Pending
                && self.scrubbing.get(&host.id) <= Some(&env.now)
            {
                host.condition = Condition::Available;
            }
            let is_free =
                (host.condition, host.membership) == (Condition::Available, Membership::Member);
            if is_free && host.instances.is_empty() && instances.len() < *desired as usize {
                self.launches += 1;
                let id: InstanceId = format!("i-{}", self.launches).parse()?;
                let (ami, principal) = ("ami-1".parse()?, Some(id.to_string()));
                let launched =
                    Some(Launched { host: host.id.clone(), ami, outdated: false, principal });
                host.instances.push(id.clone());
                self.booting.insert(id.clone(), env.after(20..=90));
                instances.push(SeenInstance {
                    id,
                    lifecycle: Lifecycle::InService,
                    protected: true,
                    event: None,
                    launched,
                });
            }
        }
        Ok(())
    }
}
