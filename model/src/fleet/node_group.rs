//! Groups of rented Macs, and how the scaler sizes them.

use std::time::Duration;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Schedule, may_be_blank};
use crate::base::{
    AutoScalingGroup, GroupId, GroupName, Memory, Money, Region, Resources, RoleName, Time, as_text,
};
use crate::host::{Host, MINIMUM_RENTAL};
use crate::node::NodeLabels;
use crate::runner::RunnerSpec;

/// Settings for the fleet as a whole.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Scaling {
    /// Whether to hold the hosts that past demand says will be needed.
    pub predict: bool,
    /// What prediction aims at.
    pub wait: WaitTarget,
    /// For a calendar month in UTC. Left out, there is no limit.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub monthly_budget: Option<Money>,
    /// How long demand must go unmet before a host is bought for it.
    #[serde(with = "as_text")]
    #[schemars(with = "String")]
    pub grow_after: Duration,
    /// How long a host must go unneeded before it is given up.
    #[serde(with = "as_text")]
    #[schemars(with = "String")]
    pub shrink_after: Duration,
    /// The scaler looks and plans, and changes nothing.
    pub dry_run: bool,
}

impl Default for Scaling {
    fn default() -> Self {
        let (grow_after, shrink_after) = (Duration::from_mins(2), Duration::from_mins(30));
        let wait = WaitTarget::default();
        Self { predict: true, wait, monthly_budget: None, grow_after, shrink_after, dry_run: false }
    }
}

/// How long nine jobs in ten, and 99 in 100, may wait at most.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct WaitTarget {
    #[serde(with = "as_text")]
    #[schemars(with = "String")]
    pub p90: Duration,
    #[serde(with = "as_text")]
    #[schemars(with = "String")]
    pub p99: Duration,
}

impl Default for WaitTarget {
    fn default() -> Self {
        Self { p90: Duration::from_mins(1), p99: Duration::from_mins(15) }
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct NodeGroup {
    pub name: GroupName,
    /// Of one host, in all. Left out, they are the instance type's.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub cpu: Option<u32>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub memory: Option<Memory>,
    #[serde(default)]
    pub min_hosts: u32,
    pub max_hosts: u32,
    /// In any 24 hours. Left out, it is `max_hosts`, as no host goes sooner than that.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub max_purchases_per_day: Option<u32>,
    pub price_per_hour: Money,
    /// Of one instance's volumes. Left out, it is AWS's list price in USD for the launch template's.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub volume_price_per_hour: Option<Money>,
    #[serde(default, deserialize_with = "may_be_blank")]
    #[serde(skip_serializing_if = "NodeLabels::is_empty")]
    #[schemars(with = "Option<std::collections::BTreeMap<String, crate::base::NodeLabel>>")]
    pub labels: NodeLabels,
    /// The usual time from a purchase to a node that takes jobs, until that has been measured.
    #[serde(default = "default_ready_after", with = "as_text")]
    #[schemars(with = "String")]
    pub ready_after: Duration,
    /// How long a node may go without progress on its way into service, or back into it.
    #[serde(default = "default_ready_timeout", with = "as_text")]
    #[schemars(with = "String")]
    pub ready_timeout: Duration,
    /// How many hosts may be out of service during a rollout. Left out, a tenth, and at least one.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub max_unavailable: Option<u32>,
    /// How long a rollout waits for an outdated host to be released in the ordinary way.
    #[serde(default = "default_replace_after", with = "as_text")]
    #[schemars(with = "String")]
    pub replace_after: Duration,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub schedule: Option<Schedule<GroupSettings>>,
    pub ec2: Ec2,
}

/// What a group's schedule can switch. What is left out stays the group's own.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct GroupSettings {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub min_hosts: Option<u32>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub max_hosts: Option<u32>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Ec2 {
    pub region: Region,
    pub auto_scaling_group: AutoScalingGroup,
    /// Whether the host resource group buys hosts by itself, as instances are launched.
    #[serde(default)]
    pub auto_allocate: bool,
    /// The instances' IAM role. Left out, it is named like their instance profile.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub node_role: Option<RoleName>,
}

/// The fewest and the most hosts that a group may have at some time.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Limits {
    pub min: u32,
    pub max: u32,
}

fn default_ready_after() -> Duration {
    Duration::from_mins(20)
}

fn default_ready_timeout() -> Duration {
    Duration::from_hours(1)
}

fn default_replace_after() -> Duration {
    Duration::from_hours(24)
}

impl NodeGroup {
    pub fn id(&self) -> GroupId {
        GroupId::new(&self.ec2.region, &self.ec2.auto_scaling_group)
    }

    /// What VMs may take of one host, if these settings say.
    pub fn capacity(&self) -> Option<Resources> {
        Some(Resources::of_mac(self.cpu?, self.memory?))
    }

    /// The labels that each of the group's nodes is given.
    pub fn node_labels(&self) -> NodeLabels {
        let own = [("node-group", self.name.as_str()), ("region", self.ec2.region.as_str())];
        let own =
            own.into_iter().filter_map(|(key, value)| key.parse().ok().zip(value.parse().ok()));
        own.chain(self.labels.clone()).collect()
    }

    /// Whether a host could hold such a VM, going by these settings alone.
    pub fn could_hold(&self, spec: &RunnerSpec) -> bool {
        self.capacity().is_none_or(|room| room.covers(spec.resources()))
            && spec.selector.selects(&self.node_labels())
    }

    /// How many more hosts the group may buy now, given all of its `hosts`.
    pub fn may_buy<'a>(&self, hosts: impl Iterator<Item = &'a Host>, now: Time) -> u32 {
        let (mut room, mut today) =
            (self.max_hosts, self.max_purchases_per_day.unwrap_or(u32::MAX));
        for host in hosts {
            room = room.saturating_sub(1);
            today = today.saturating_sub((now.since(host.began()) < MINIMUM_RENTAL).into());
        }
        room.min(today)
    }

    pub fn limits_at(&self, now: Time) -> Limits {
        self.limits_with(
            self.schedule
                .as_ref()
                .and_then(|schedule| schedule.at(now))
                .map(|in_force| in_force.set),
        )
    }

    /// A schedule that lowers only `max_hosts` lowers the minimum with it.
    pub fn limits_with(&self, set: Option<&GroupSettings>) -> Limits {
        let max = set
            .and_then(|settings| settings.max_hosts)
            .unwrap_or(self.max_hosts)
            .min(self.max_hosts);
        Limits {
            min: set.and_then(|settings| settings.min_hosts).unwrap_or(self.min_hosts).min(max),
            max,
        }
    }
}
