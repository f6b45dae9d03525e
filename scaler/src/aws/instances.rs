//! A group's instances as the planner sees them, from Auto Scaling's account and EC2's together.

use std::collections::{BTreeMap, BTreeSet};

use aws_sdk_autoscaling::types::Instance as Member;
use aws_sdk_ec2::types::{Instance, InstanceStateName};
use tartfleet_capacity::{Launched, Lifecycle, SeenInstance};
use tartfleet_model::base::{InstanceId, RoleName, Time};

use super::{last_part, scope, setup::Content, tag};

/// A launch template's id, and the number of a version.
pub type Source = (String, String);

/// What each instance is judged by.
pub struct Context<'a> {
    /// `None` if the template has been deleted.
    pub in_force: Option<&'a Content>,
    /// Versions that have been deleted are left out.
    pub versions: &'a BTreeMap<Source, Content>,
    pub events: &'a BTreeMap<String, (Time, bool)>,
    pub node_role: Option<&'a RoleName>,
}

pub fn state(instance: &Instance) -> Option<&InstanceStateName> {
    instance.state()?.name()
}

pub fn source(instance: &Instance) -> Option<Source> {
    let tag = |key| tag(instance.tags(), key).map(str::to_owned);
    tag("aws:ec2launchtemplate:id").zip(tag("aws:ec2launchtemplate:version"))
}

/// `None` once it is terminated.
pub fn lifecycle(member: &Member) -> Option<Lifecycle> {
    Some(match member.lifecycle_state().map_or("", |state| state.as_str()) {
        "InService" => Lifecycle::InService,
        "EnteringStandby" | "Standby" | "Detaching" | "Detached" | "Terminating:Retained" => {
            Lifecycle::SetAside
        }
        "Terminating:Wait" => Lifecycle::Hooked,
        "Terminating" | "Terminating:Proceed" => Lifecycle::Terminating,
        "Terminated" => return None,
        _ => Lifecycle::Pending,
    })
}

/// For an instance that Auto Scaling does not list, as it is too new or has left the group.
fn lifecycle_alone(instance: &Instance) -> Lifecycle {
    use InstanceStateName::{Running, ShuttingDown, Stopped, Stopping};
    match state(instance) {
        Some(Running) => Lifecycle::SetAside,
        Some(ShuttingDown | Stopping | Stopped) => Lifecycle::Terminating,
        _ => Lifecycle::Pending,
    }
}

impl Context<'_> {
    pub fn seen(&self, members: &[Member], instances: &[Instance]) -> Vec<SeenInstance> {
        let id = |id: Option<&str>| id?.parse::<InstanceId>().ok();
        let members: BTreeMap<_, _> = members
            .iter()
            .filter_map(|instance| Some((id(instance.instance_id())?, instance)))
            .collect();
        let instances: BTreeMap<_, _> = instances
            .iter()
            .filter_map(|instance| Some((id(instance.instance_id())?, instance)))
            .collect();
        let ids: BTreeSet<_> = members.keys().chain(instances.keys()).collect();
        let seen = ids.into_iter().filter_map(|id| {
            let (member, instance) = (members.get(id).copied(), instances.get(id).copied());
            let event = self.events.get(id.as_str()).copied();
            Some(SeenInstance {
                id: id.clone(),
                lifecycle: member.and_then(lifecycle).or(instance.map(lifecycle_alone))?,
                protected: member.and_then(Member::protected_from_scale_in).unwrap_or_default(),
                event: event.map(|(at, _)| at),
                is_retiring: event.is_some_and(|(_, is_retiring)| is_retiring),
                swap: None,
                launched: instance.and_then(|instance| self.launched(id, instance)),
            })
        });
        seen.collect()
    }

    fn launched(&self, id: &InstanceId, instance: &Instance) -> Option<Launched> {
        // A template may name its AMI by a parameter, as in `resolve:ssm:macos`.
        let ami = self.in_force.and_then(Content::image_id).filter(|id| id.starts_with("ami-"));
        let new_ami = ami.filter(|ami| instance.image_id() != Some(ami));
        // A swap leaves an instance's version as it was, so that says nothing of its AMI.
        let has_other_change =
            self.in_force.zip(source(instance)).is_some_and(|(in_force, source)| {
                self.versions.get(&source).cloned().is_none_or(|mut own| {
                    own.image_id = ami.map(str::to_owned).or(own.image_id);
                    own != *in_force
                })
            });
        Some(Launched {
            host: instance.placement()?.host_id()?.parse().ok()?,
            ami: instance.image_id()?.parse().ok()?,
            outdated: new_ami.is_some() || has_other_change,
            swap_to: new_ami.filter(|_| !has_other_change).and_then(|id| id.parse().ok()),
            principal: self.principal(id, instance),
        })
    }

    fn principal(&self, id: &InstanceId, instance: &Instance) -> Option<String> {
        let profile = instance.iam_instance_profile()?.arn()?;
        let [partition, _, account] = scope(profile)?;
        let role = self.node_role.map_or(last_part(profile), RoleName::as_str);
        Some(format!("arn:{partition}:sts::{account}:assumed-role/{role}/{id}"))
    }
}
