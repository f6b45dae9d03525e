//! A group's instances as the planner sees them, from Auto Scaling's account and EC2's together.

use std::collections::{BTreeMap, BTreeSet};

use aws_sdk_autoscaling::types::Instance as Member;
use aws_sdk_ec2::types::{Instance, InstanceStateName};
use tartfleet_capacity::{Launched, Lifecycle, SeenInstance};
use tartfleet_model::{InstanceId, RoleName, Time};

use super::{last_part, scope, setup::Content, tag};

/// A launch template's id, and the number of a version.
pub type Source = (String, String);

/// What each instance is judged by.
pub struct Context<'a> {
    /// `None` if the template has been deleted.
    pub in_force: Option<&'a Content>,
    /// Lacks those that have been deleted.
    pub versions: &'a BTreeMap<Source, Content>,
    pub events: &'a BTreeMap<String, Time>,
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
    Some(match member.lifecycle_state().map_or("", |it| it.as_str()) {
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

/// For one that Auto Scaling does not list: it is newer than that listing, or has left the group.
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
        let members: BTreeMap<_, _> =
            members.iter().filter_map(|it| Some((id(it.instance_id())?, it))).collect();
        let instances: BTreeMap<_, _> =
            instances.iter().filter_map(|it| Some((id(it.instance_id())?, it))).collect();
        let ids: BTreeSet<_> = members.keys().chain(instances.keys()).collect();
        let seen = ids.into_iter().filter_map(|id| {
            let (member, instance) = (members.get(id).copied(), instances.get(id).copied());
            Some(SeenInstance {
                id: id.clone(),
                lifecycle: member.and_then(lifecycle).or(instance.map(lifecycle_alone))?,
                protected: member.and_then(Member::protected_from_scale_in).unwrap_or_default(),
                event: self.events.get(id.as_str()).copied(),
                launched: instance.and_then(|it| self.launched(id, it)),
            })
        });
        seen.collect()
    }

    fn launched(&self, id: &InstanceId, instance: &Instance) -> Option<Launched> {
        Some(Launched {
            host: instance.placement()?.host_id()?.parse().ok()?,
            ami: instance.image_id()?.parse().ok()?,
            outdated: self.in_force.is_some_and(|in_force| self.differs(instance, in_force)),
            principal: self.principal(id, instance),
        })
    }

    fn differs(&self, instance: &Instance, in_force: &Content) -> bool {
        // A template may name its AMI by a parameter, as in `resolve:ssm:macos`.
        let ami = in_force.image_id().filter(|it| it.starts_with("ami-"));
        ami.is_some_and(|ami| instance.image_id() != Some(ami))
            || source(instance).is_some_and(|it| self.versions.get(&it) != Some(in_force))
    }

    fn principal(&self, id: &InstanceId, instance: &Instance) -> Option<String> {
        let profile = instance.iam_instance_profile()?.arn()?;
        let [partition, _, account] = scope(profile)?;
        let role = self.node_role.map_or(last_part(profile), RoleName::as_str);
        Some(format!("arn:{partition}:sts::{account}:assumed-role/{role}/{id}"))
    }
}
