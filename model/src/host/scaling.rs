//! The scaler's input, the changes that it asks for, and the plan that it reports.

use serde::Serialize;

use super::{DisruptionReason, Group, Hardware, Host, Mishap, Observation};
use crate::base::{AmiId, GroupId, GroupName, HostName, Money, PoolName, Time};
use crate::fleet::Scaling;
use crate::view::Problem;

/// The stored state of all node groups and rented hosts.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct HostInventory {
    pub scaling: Scaling,
    /// The groups, in order of preference.
    pub groups: Vec<Group>,
    /// Every host that has not been released.
    pub hosts: Vec<Host>,
    /// False while a new leader has yet to hear from its nodes.
    pub settled: bool,
    /// What this UTC month had cost when the scaler last called.
    pub spent: Money,
}

/// A change to the inventory. The controller checks each again, and stores it before AWS is called.
#[derive(Clone, Debug, PartialEq)]
pub enum Intent {
    /// The scaler has just listed the whole group. `template` is empty if it has no launch
    /// template.
    Surveyed {
        group: GroupId,
        template: String,
        hardware: Hardware,
        mishap: Option<Mishap>,
    },
    /// AWS has reported this host. It is adopted if the controller does not know it.
    Note {
        group: GroupId,
        host: HostName,
        sighting: Observation,
    },
    /// The order for this host has failed.
    Withdraw {
        host: HostName,
        why: String,
    },
    /// The host's root volume swap is over. If it failed, the instance is to be terminated.
    Swapped {
        host: HostName,
        failure: Option<String>,
    },

    Buy {
        group: GroupId,
        why: String,
    },
    /// Mark the host as surplus.
    Shed {
        host: HostName,
    },
    Drain {
        host: HostName,
        departure: DisruptionReason,
    },
    /// Return a surplus or draining host to service.
    Keep {
        host: HostName,
    },
    /// This and the two below cannot be undone.
    Swap {
        host: HostName,
        ami: AmiId,
    },
    Terminate {
        host: HostName,
    },
    Release {
        host: HostName,
    },
}

impl Intent {
    /// Whether it only records what AWS has shown.
    pub fn is_fact(&self) -> bool {
        matches!(
            self,
            Self::Surveyed { .. }
                | Self::Note { .. }
                | Self::Withdraw { .. }
                | Self::Swapped { .. }
        )
    }
}

/// The scaler's report of its last round.
#[derive(Clone, Debug, Default, PartialEq, Serialize)]
pub struct ScalingPlan {
    pub at: Time,
    pub dry_run: bool,
    pub groups: Vec<GroupPlan>,
    /// What it is doing or waiting for, each with its reason.
    pub steps: Vec<String>,
    pub problems: Vec<Problem>,
    /// An estimate for each pool whose runners find no room.
    pub prospects: Vec<CapacityEstimate>,
    pub forecasts: Vec<Forecast>,
}

/// The forecast for the pools whose first choice is this node group.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Forecast {
    pub node_group: GroupName,
    /// Recent demand, as a share of what is usual.
    pub level: f32,
    /// The last week's error, as a share of the jobs; `None` until there is a week to judge by.
    pub error: Option<f32>,
    /// Whether it holds fewer hosts than the wait target needs, to stay within the budget.
    pub is_limited_by_budget: bool,
    /// The next two days.
    pub hours: Vec<ForecastHour>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
pub struct ForecastHour {
    pub at: Time,
    pub jobs: u32,
    pub hosts: u32,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct GroupPlan {
    pub name: GroupName,
    pub hosts: u32,
    pub wanted: u32,
    pub why: String,
    pub min_hosts: u32,
    pub max_hosts: u32,
    /// How long its slow steps take, and whether that was measured.
    pub times: String,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct CapacityEstimate {
    pub pool: PoolName,
    pub problem: Problem,
    /// When the first host on its way should take jobs; `None` if there is none.
    pub room_at: Option<Time>,
}
