//! One node group as AWS shows it. A survey is whole, or there is none.

use std::collections::BTreeMap;

use tartfleet_model::{AmiId, GroupId, Host, HostId, HostName, InstanceId, Time};

/// Each group's survey, or why there is none.
pub type Surveys = BTreeMap<GroupId, Result<Survey, String>>;

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Survey {
    /// The launch template's version that a new instance would get, in words that change only
    /// with it, as in `macs version 4 (ami-0123)`.
    pub template: String,
    /// The Auto Scaling group's own numbers.
    pub desired: u32,
    pub min_size: u32,
    pub max_size: u32,
    /// What is wrong with the set-up such that no host should be bought, each with its cure.
    pub faults: Vec<String>,
    /// Whether it has the hook that lets jobs end before Auto Scaling terminates an instance.
    pub has_hook: bool,
    /// When the newest launch failed, and AWS's reason. `None` if the newest did not.
    pub launch_failure: Option<(Time, String)>,
    /// Every Dedicated Host in the region, whoever's it is.
    pub hosts: Vec<SeenHost>,
    /// The group's instances, by either service's account, until they are terminated.
    pub instances: Vec<SeenInstance>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct SeenHost {
    pub id: HostId,
    pub allocated: Time,
    pub condition: Condition,
    /// Our name for it, if its tags say that this cluster bought it for this group.
    pub name: Option<HostName>,
    /// In the group's host resource group.
    pub membership: Membership,
    /// Whatever EC2 lists on it, the group's or not.
    pub instances: Vec<InstanceId>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Condition {
    Available,
    /// Being prepared or scrubbed, or in a state that this release does not know.
    Pending,
    /// Under assessment, or failed for good.
    Faulty,
    /// When, if AWS says.
    Released(Option<Time>),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Membership {
    Outside,
    /// AWS is still adding it, or taking it out.
    Changing,
    Member,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct SeenInstance {
    pub id: InstanceId,
    pub lifecycle: Lifecycle,
    /// From scale-in.
    pub protected: bool,
    /// When AWS will next reboot, stop or retire it; `None` if nothing is scheduled.
    pub event: Option<Time>,
    /// `None` while only Auto Scaling shows it, and EC2 does not yet.
    pub launched: Option<Launched>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Launched {
    pub host: HostId,
    pub ami: AmiId,
    /// Whether its template's version differs in content from the one in force.
    pub outdated: bool,
    /// As in `arn:aws:sts::123456789012:assumed-role/ROLE/i-0123`. `None` with no instance profile.
    pub principal: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Lifecycle {
    /// It counts towards desired capacity, and cannot yet be protected. So does any state that this
    /// release does not know.
    Pending,
    InService,
    /// On standby or detached, by someone else's doing. It does not count towards desired capacity.
    SetAside,
    /// A terminate hook holds it.
    Hooked,
    /// On its way out, or shown by EC2 alone and no longer running.
    Terminating,
}

impl Survey {
    pub(crate) fn host(&self, id: &HostId) -> Option<&SeenHost> {
        self.hosts.iter().find(|host| host.id == *id)
    }

    pub(crate) fn shows_faulty(&self, host: &Host) -> bool {
        host.id().and_then(|id| self.host(id)).is_some_and(|it| it.condition == Condition::Faulty)
    }

    pub(crate) fn instance(&self, id: &InstanceId) -> Option<&SeenInstance> {
        self.instances.iter().find(|instance| instance.id == *id)
    }

    pub(crate) fn instances_on(&self, host: &HostId) -> impl Iterator<Item = &SeenInstance> {
        self.instances.iter().filter(move |instance| instance.host() == Some(host))
    }

    /// Those that count towards desired capacity.
    pub(crate) fn live(&self) -> impl Iterator<Item = &SeenInstance> + Clone {
        self.instances
            .iter()
            .filter(|it| matches!(it.lifecycle, Lifecycle::Pending | Lifecycle::InService))
    }
}

impl SeenInstance {
    pub(crate) fn host(&self) -> Option<&HostId> {
        self.launched.as_ref().map(|it| &it.host)
    }
}
