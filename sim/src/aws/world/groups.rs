//! Auto Scaling groups: their templates, and the launches and terminations that keep their size.

use std::collections::VecDeque;

use super::{Instance, Order, Phase, Refusal, Region};
use crate::aws::clock::Moment;
use crate::aws::{Cause, Ending, GroupSpec};

const ACTIVITIES_KEPT: usize = 200;

pub struct Group {
    pub name: String,
    pub spec: GroupSpec,
    pub desired: u32,
    pub template_id: String,
    /// From version 1. Empty once the template is deleted.
    pub versions: Vec<Template>,
    /// What every launch fails with.
    pub failure: Option<String>,
    pub ending: Option<Ending>,
    /// Newest first.
    pub activities: VecDeque<Activity>,
    pub(super) next_launch: Moment,
}

#[derive(Clone, PartialEq)]
pub struct Template {
    pub ami: String,
    pub instance_type: &'static str,
    pub user_data: String,
    pub volume_gib: u32,
    pub on_hosts: bool,
    pub instance_profile: bool,
}

pub struct Activity {
    pub number: usize,
    pub at: Moment,
    pub description: String,
    pub failure: Option<String>,
    pub cause: Option<&'static str>,
}

impl Template {
    fn of(spec: &GroupSpec) -> Self {
        let GroupSpec {
            ami, instance_type, user_data, volume_gib, on_hosts, instance_profile, ..
        } = spec.clone();
        Self { ami, instance_type, user_data, volume_gib, on_hosts, instance_profile }
    }
}

impl Group {
    pub fn edit(&mut self, edit: impl FnOnce(&mut GroupSpec)) {
        edit(&mut self.spec);
        self.desired = self.desired.min(self.spec.max_size).max(self.spec.min_size);
        let template = Template::of(&self.spec);
        if self.versions.last() != Some(&template) {
            self.versions.push(template);
        }
    }

    /// The number and the content of a version such as `$Latest` or `3`.
    pub fn resolve(&self, version: &str) -> Option<(usize, &Template)> {
        let number = match version {
            "$Latest" => self.versions.len(),
            "$Default" => self.spec.default_version,
            number => number.parse().ok()?,
        };
        Some((number, self.versions.get(number.checked_sub(1)?)?))
    }

    pub fn set_desired(&mut self, desired: u32) -> Result<(), Refusal> {
        let (min, max) = (self.spec.min_size, self.spec.max_size);
        if !(min..=max).contains(&desired) {
            let message = format!("Desired capacity:{desired} must be between {min} and {max}");
            return Err(Refusal::new("ValidationError", message));
        }
        self.desired = desired;
        Ok(())
    }

    pub(super) fn note(&mut self, at: Moment, description: String, failure: Option<String>) {
        let number = self.activities.front().map_or(1, |activity| activity.number + 1);
        self.activities.push_front(Activity { number, at, description, failure, cause: None });
        self.activities.truncate(ACTIVITIES_KEPT);
    }
}

impl Region {
    pub fn group(&self, name: &str) -> Option<&Group> {
        self.groups.iter().find(|group| group.name == name)
    }

    pub fn group_mut(&mut self, name: &str) -> Option<&mut Group> {
        self.groups.iter_mut().find(|group| group.name == name)
    }

    pub fn add_group(&mut self, name: &str, spec: GroupSpec) {
        let template_id = self.new_id("lt");
        self.groups.push(Group {
            name: name.to_owned(),
            desired: spec.min_size,
            template_id,
            versions: vec![Template::of(&spec)],
            failure: None,
            ending: None,
            activities: VecDeque::new(),
            next_launch: self.now,
            spec,
        });
    }

    pub fn delete_group(&mut self, name: &str) -> Option<()> {
        self.group(name)?;
        self.groups.retain(|group| group.name != name);
        for host in &mut self.hosts {
            host.membership.take_if(|membership| membership.group == name);
        }
        let members = self
            .instances
            .iter()
            .filter(|instance| instance.is_in(name))
            .map(|instance| instance.id.clone());
        members
            .collect::<Vec<_>>()
            .iter()
            .try_for_each(|id| self.take_out(id, Cause::GroupDeleted, None))
    }

    /// A repeat decrements again, for as long as the instance is in the group.
    pub fn terminate(&mut self, id: &str, decrement: bool) -> Result<(), Refusal> {
        let found = self.instances.iter().find(|instance| instance.id == id).and_then(|instance| {
            Some((instance, self.groups.iter_mut().find(|group| instance.is_in(&group.name))?))
        });
        let Some((instance, group)) = found else {
            let message = format!("Instance Id not found - No managed instance found for: {id}");
            return Err(Refusal::new("ValidationError", message));
        };
        if let Phase::Pending { .. } = instance.phase {
            let message = format!("The launch of {id} is in progress and blocks this action");
            return Err(Refusal::new("ScalingActivityInProgress", message));
        }
        if decrement && group.desired <= group.spec.min_size {
            let message =
                "Terminating without replacement will violate group's min size constraint";
            return Err(Refusal::new("ValidationError", message));
        }
        group.desired -= u32::from(decrement);
        self.take_out(id, Cause::Asked, Some("TerminateInstanceInAutoScalingGroup"));
        Ok(())
    }

    pub fn protect(&mut self, group: &str, ids: &[&str], protected: bool) -> Result<(), Refusal> {
        let fits = |instance: &Instance| {
            instance.group == group && matches!(instance.phase, Phase::InService)
        };
        if let Some(id) = ids
            .iter()
            .find(|id| !self.instances.iter().any(|instance| instance.id == **id && fits(instance)))
        {
            let message = format!("The instance {id} is not InService in group {group}");
            return Err(Refusal::new("ValidationError", message));
        }
        let named =
            self.instances.iter_mut().filter(|instance| ids.contains(&instance.id.as_str()));
        named.for_each(|instance| instance.protected = protected);
        Ok(())
    }

    pub(super) fn step_groups(&mut self) -> bool {
        let names: Vec<_> = self.groups.iter().map(|group| group.name.clone()).collect();
        names.iter().any(|name| self.resize(name).is_some())
    }

    /// Moves a group one instance towards its desired capacity, if it can.
    fn resize(&mut self, name: &str) -> Option<()> {
        let group = self.group(name)?;
        let members: Vec<_> = self
            .instances
            .iter()
            .filter(|instance| instance.is_in(name) && instance.counts())
            .collect();
        let (desired, suspended) = (group.desired as usize, group.spec.suspended);
        if members.len() > desired && !suspended.contains(&"Terminate") {
            let exposed = members
                .iter()
                .filter(|instance| !instance.protected)
                .map(|instance| instance.id.clone());
            let victim = self.random.choice(exposed.collect::<Vec<_>>())?;
            return self.take_out(&victim, Cause::ScaleIn, None);
        }
        if members.len() >= desired || suspended.contains(&"Launch") || self.now < group.next_launch
        {
            return None;
        }
        let (now, retry) = (self.now, self.settings.launch_retry);
        let launched = self.launch(name);
        let group = self.group_mut(name)?;
        match launched {
            Ok(id) => {
                group.note(now, format!("Launching a new EC2 instance: {id}"), None);
                Some(())
            }
            Err(why) => {
                let description = format!("Launching a new EC2 instance.  Status Reason: {why}");
                group.note(now, description, Some(why));
                group.next_launch = now + retry;
                None
            }
        }
    }

    fn launch(&mut self, name: &str) -> Result<String, String> {
        let group = self.group(name).ok_or("The group does not exist.")?;
        let version = group.resolve(group.spec.version);
        let (number, template) = version.ok_or("The specified launch template does not exist.")?;
        if let Some(failure) = &group.failure {
            return Err(failure.clone());
        }
        if !template.on_hosts {
            return Err("The requested tenancy is not supported for this instance type.".into());
        }
        let (source, template) = ((group.template_id.clone(), number), template.clone());
        let instance_type = template.instance_type.to_owned();
        let wanted = Order { instance_type, ..Order::like(&self.name, &group.spec, Some(name)) };
        let (auto_allocate, mut ending) = (group.spec.auto_allocate, group.ending.clone());
        if !self.can_load_volume() {
            let reason = "Client.VolumeLimitExceeded: Volume initialization rate limit exceeded";
            ending = Some(Ending { after: Moment::ZERO, reason: Some(reason.into()) });
        }
        let free = self
            .hosts
            .iter()
            .filter(|host| host.takes(&wanted, self.now))
            .map(|host| host.id.clone());
        let host = match self.random.choice(free.collect::<Vec<_>>()) {
            None if auto_allocate => {
                self.allocate(wanted, 1).map_err(|refusal| refusal.message)?.pop()
            }
            free => free,
        };

        let (now, settings) = (self.now, self.settings);
        let no_host = "There is no host with capacity in the host resource group.";
        let (host, id) = (host.ok_or(no_host)?, self.new_id("i"));
        let taken = self.host_mut(&host).ok_or(no_host)?;
        taken.instance = Some(id.clone());
        let start = taken.ready.max(now);
        let up_at = self.up_at(&host, &template.ami, start);
        self.instances.push(Instance {
            id: id.clone(),
            group: name.to_owned(),
            host,
            source,
            template,
            launched: now,
            up_at,
            ending,
            swaps: Vec::new(),
            phase: Phase::Pending { until: start + settings.start_time },
            protected: false,
            event: None,
        });
        Ok(id)
    }
}
