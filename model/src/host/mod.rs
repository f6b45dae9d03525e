//! A rented Mac, from the intent to buy it to its release.
//!
//! AWS bills the host. The instance on it is free, may be replaced, and runs one node.
//!
//! - `group`: a node group as it is stored, with its AMI rollout.
//! - `evidence`: the guard that stops purchases when hosts fail.
//! - `scaling`: the messages between the controller and the scaler.
//! - `rates`: a host's billing history.
//! - `cost`: the lines of a cost report.
//! - `timings`: measured times for launches, scrubs and swaps.

mod cost;
mod evidence;
mod group;
mod rates;
mod scaling;
mod timings;

pub use cost::{Charge, CostLine, Purpose};
pub use evidence::{Evidence, HOSTS_ON_TRIAL, HostFailure, Mishap, RUNNERS_IN_VAIN};
pub use group::{AmiRollout, BackOff, Group, Hardware};
pub use rates::{Rate, Rates};
pub use scaling::{
    CapacityEstimate, Forecast, ForecastHour, GroupPlan, HostInventory, Intent, ScalingPlan,
};
pub use timings::{Samples, Timings};

use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::base::{AmiId, GroupId, HostId, HostName, InstanceId, Money, NodeName, Period, Time};
use crate::fleet::NodeGroup;

/// AWS releases no Mac host sooner than this after it was allocated.
pub const MINIMUM_RENTAL: Duration = Duration::from_hours(24);

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Host {
    pub name: HostName,
    pub group: GroupId,
    pub state: HostState,
    /// When it entered that state. For a released host, this is when its bill stopped.
    pub since: Time,
    /// When it was ordered, or when it was found if this cluster did not order it.
    pub ordered: Time,
    pub price_per_hour: Money,
    /// `None` until AWS is known to have allocated it.
    pub allocation: Option<Allocation>,
    pub instance: Option<Instance>,
    /// Why its instance is being or was removed. `None` once it has a new instance.
    pub departure: Option<DisruptionReason>,
    /// Since when it has made no progress towards a node in service; `None` while it has one.
    pub unfit_since: Option<Time>,
    /// When it was adopted, for as long as it may be running jobs that the controller has no record
    /// of. `None` once its node has reported, or it has been seen empty.
    pub unheard_since: Option<Time>,
    /// When its last instance was first seen, or got a new root volume. `None` if it waits for one,
    /// or was adopted with it.
    #[serde(default)]
    pub launched: Option<Time>,
    /// When the node of that instance first came into service.
    #[serde(default)]
    pub served: Option<Time>,
    /// Why its last try to come into service failed; `None` if it has not failed.
    #[serde(default)]
    pub failure: Option<String>,
    /// How many runners for jobs have ended on its node while the group's set-up was unproven.
    #[serde(default)]
    pub runners_in_vain: u32,
    /// The root volume swap that is under way, until its node is in service.
    #[serde(default)]
    pub swap: Option<Swap>,
    #[serde(default)]
    pub rates: Rates,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Swap {
    pub ami: AmiId,
    /// When the swap began. The client token for AWS is derived from this too.
    pub began: Time,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Allocation {
    pub id: HostId,
    pub at: Time,
    /// Whether the host is provably this cluster's. Any other host is used, but never released.
    pub ours: bool,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Instance {
    pub id: InstanceId,
    pub ami: AmiId,
    /// Whether the group's launch template would now make it differently.
    pub outdated: bool,
    /// The ARN by which STS knows it, and by which it may join. `None` if it has no role.
    pub principal: Option<String>,
}

#[derive(
    Clone,
    Copy,
    Debug,
    PartialEq,
    Eq,
    PartialOrd,
    Ord,
    Serialize,
    Deserialize,
    strum::Display,
    strum::VariantNames,
)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum HostState {
    /// It is ordered, and cannot take an instance yet.
    Buying,
    /// AWS is wiping it after its last instance, or has found it faulty.
    Scrubbing,
    /// It waits for its instance.
    Launching,
    /// Its node has yet to come into service.
    Booting,
    Working,
    /// It is soon to be released, so it takes only the runners that fit nowhere else.
    Surplus,
    /// Its node takes no more runners. The drain can still be cancelled.
    Draining,
    /// Its node is known to be empty.
    Drained,
    /// Its instance is getting a root volume from a new AMI.
    Swapping,
    Terminating,
    Releasing,
    Released,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, strum::Display)]
#[serde(rename_all = "snake_case")]
pub enum DisruptionReason {
    #[strum(to_string = "it is not needed")]
    Unneeded,
    #[strum(to_string = "its launch template has changed")]
    Outdated,
    #[strum(to_string = "its new AMI fails jobs")]
    FailingJobs,
    #[strum(to_string = "its node is out of service")]
    Unfit,
    #[strum(to_string = "AWS has scheduled maintenance, or found it faulty")]
    Maintenance,
    #[strum(to_string = "AWS is terminating its instance")]
    Evicted,
    #[strum(to_string = "AWS is retiring its hardware")]
    Retired,
}

/// The state of a host as AWS reports it.
#[derive(Clone, Debug, PartialEq)]
pub struct Observation {
    pub allocation: Allocation,
    /// Whether the host is ready for a launch, ignoring any instance that is on it.
    pub available: bool,
    pub instance: Option<Instance>,
    pub released: Option<Time>,
    /// Whether AWS reports it as `pending`, as it does during a scrub.
    pub is_pending: bool,
    /// What its instance's volumes cost for an hour.
    pub volumes: Money,
}

impl Observation {
    /// An observation of a host that is neither ready nor in use.
    pub fn bare(allocation: Allocation) -> Self {
        Self {
            allocation,
            available: false,
            instance: None,
            released: None,
            is_pending: false,
            volumes: Money(0.0),
        }
    }
}

impl Host {
    pub fn ordered(name: HostName, group: &NodeGroup, now: Time) -> Self {
        Self {
            name,
            group: group.id(),
            state: HostState::Buying,
            since: now,
            ordered: now,
            price_per_hour: group.price_per_hour,
            allocation: None,
            instance: None,
            departure: None,
            unfit_since: Some(now),
            unheard_since: None,
            launched: None,
            served: None,
            failure: None,
            runners_in_vain: 0,
            swap: None,
            rates: Rates::default(),
        }
    }

    pub fn entering(self, state: HostState, now: Time) -> Self {
        Self { state, since: if state == self.state { self.since } else { now }, ..self }
    }

    /// The host at the start of a new try, with its timers and failures reset.
    pub fn starting(self, state: HostState, now: Time) -> Self {
        // The instance of an adopted host may be of any age.
        let is_new = state == HostState::Booting && self.unheard_since.is_none();
        Self {
            state,
            since: now,
            departure: self.departure.filter(|_| state != HostState::Booting),
            unfit_since: Some(now),
            launched: is_new.then_some(now),
            served: None,
            failure: None,
            runners_in_vain: 0,
            swap: None,
            ..self
        }
    }

    /// The record, updated with what AWS has reported.
    pub fn after(&self, sighting: &Observation, now: Time) -> Self {
        use HostState::*;
        let Observation { allocation, available, instance, released, is_pending, volumes } =
            sighting.clone();
        let is_same = instance.as_ref().map(|instance| &instance.id)
            == self.instance.as_ref().map(|instance| &instance.id);
        // An adopted host may be listed before its instance is.
        let was_emptied = available || (self.instance.is_some() && !is_same);
        let unheard_since = self.unheard_since.filter(|_| !was_emptied);
        let mut host =
            Self { allocation: Some(allocation), instance, unheard_since, ..self.clone() };
        if let Some(at) = released {
            return Self { instance: None, unfit_since: None, ..host.entering(Released, at) };
        }
        // A new host is `pending` too, but AWS does not document that time as free.
        let is_scrubbed = is_pending && self.state != Buying && host.instance.is_none();
        host.rates.change(Rate { since: now, billed: f64::from(u8::from(!is_scrubbed)), volumes });
        match (self.state, &host.instance) {
            (Releasing, _) => host,
            (_, Some(_)) if is_same => host,
            (_, Some(_)) => host.starting(Booting, now),
            (Launching, None) if available => host,
            (_, None) if available => host.starting(Launching, now),
            (Buying, None) => host,
            (_, None) => Self { unfit_since: None, swap: None, ..host.entering(Scrubbing, now) },
        }
    }

    /// The name that people are shown: AWS's id, once the host has one.
    pub fn title(&self) -> &str {
        self.id().map_or(self.name.as_str(), HostId::as_str)
    }

    pub fn id(&self) -> Option<&HostId> {
        self.allocation.as_ref().map(|allocation| &allocation.id)
    }

    pub fn node(&self) -> Option<NodeName> {
        self.instance.as_ref().map(|instance| (&instance.id).into())
    }

    pub fn is_outdated(&self) -> bool {
        self.instance.as_ref().is_some_and(|instance| instance.outdated)
    }

    /// `None` if it is not allocated, or not ours to release.
    pub fn releasable_from(&self) -> Option<Time> {
        self.allocation
            .as_ref()
            .filter(|allocation| allocation.ours)
            .map(|allocation| allocation.at + MINIMUM_RENTAL)
    }

    pub fn is_releasable(&self, now: Time) -> bool {
        self.releasable_from().is_some_and(|from| from <= now)
    }

    /// When its bill began. Until the allocation is known, this is the time of the order.
    pub fn began(&self) -> Time {
        self.allocation.as_ref().map_or(self.ordered, |allocation| allocation.at)
    }

    /// Its present cost for an hour, including its volumes.
    pub fn rate(&self) -> Money {
        self.rates.present().per_hour(self.price_per_hour)
    }

    /// Its cost so far. This includes its volumes, and excludes scrubs, which AWS does not bill.
    pub fn cost(&self, now: Time) -> Money {
        self.charge(Period { since: self.began(), until: self.since.max(now) }, now).cost
    }

    /// The part of its cost that falls in `period`.
    pub fn charge(&self, period: Period, now: Time) -> Charge {
        let until = if self.state == HostState::Released { self.since } else { now };
        let rented =
            self.allocation.as_ref().map(|allocation| Period { since: allocation.at, until });
        rented.map(|span| self.rates.charge(self.price_per_hour, span, period)).unwrap_or_default()
    }

    /// Whether its node may be given runners.
    pub fn is_open(&self) -> bool {
        (HostState::Booting..=HostState::Surplus).contains(&self.state)
    }

    /// Whether it has waited longer than `ready_timeout` for a node in service.
    pub fn is_overdue(&self, ready_timeout: Duration, now: Time) -> bool {
        self.unfit_since.is_some_and(|since| now.since(since) >= ready_timeout)
    }
}
