//! Dedicated Hosts: buying, grouping and releasing them.

use std::collections::BTreeMap;

use super::{Refusal, Region};
use crate::aws::clock::Moment;
use crate::aws::{GroupSpec, Settings, records};

pub struct Host {
    pub id: String,
    pub order: Order,
    pub allocated: Moment,
    pub released: Option<Moment>,
    /// When it has been prepared, or scrubbed.
    pub ready: Moment,
    /// The newest macOS that it boots.
    pub firmware: u32,
    pub forced_state: Option<&'static str>,
    pub instance: Option<String>,
    pub membership: Option<Membership>,
}

/// What was asked for.
#[derive(Clone, Default)]
pub struct Order {
    pub zone: String,
    pub instance_type: String,
    pub client_token: Option<String>,
    pub tags: BTreeMap<String, String>,
    /// The host resource group that it is in from the start.
    pub group: Option<String>,
}

pub struct Membership {
    pub group: String,
    /// `None` for a settled member.
    pub change: Option<(Change, Moment)>,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Change {
    Joining,
    Leaving,
}

pub enum Progress {
    Succeeded,
    Pending,
}

impl Order {
    /// For a host that suits a group.
    pub fn like(region: &str, spec: &GroupSpec, group: Option<&str>) -> Self {
        Self {
            zone: region.chars().chain(spec.zones.chars().take(1)).collect(),
            instance_type: spec.instance_type.to_owned(),
            group: group.map(str::to_owned),
            ..Self::default()
        }
    }

    fn is_like(&self, other: &Self) -> bool {
        self.zone == other.zone && self.instance_type == other.instance_type
    }
}

impl Host {
    pub fn state(&self, now: Moment) -> &'static str {
        match (self.released, self.forced_state) {
            (Some(_), Some("permanent-failure")) => "released-permanent-failure",
            (Some(_), _) => "released",
            (None, Some(state)) => state,
            (None, None) if now < self.ready => "pending",
            (None, None) => "available",
        }
    }

    pub fn group(&self) -> Option<&str> {
        self.membership.as_ref().map(|membership| membership.group.as_str())
    }

    pub fn change(&self) -> Option<(Change, Moment)> {
        self.membership.as_ref()?.change
    }

    /// One that is leaving its group takes launches until it has left.
    pub(super) fn takes(&self, wanted: &Order, now: Moment) -> bool {
        self.is_free(now)
            && self.order.is_like(wanted)
            && self.group() == wanted.group.as_deref()
            && !matches!(self.change(), Some((Change::Joining, _)))
    }

    fn is_free(&self, now: Moment) -> bool {
        self.state(now) == "available" && self.instance.is_none()
    }

    pub(super) fn deadlines(&self, settings: &Settings) -> impl Iterator<Item = Moment> {
        [self.ready, self.allocated + settings.minimum]
            .into_iter()
            .chain(self.change().map(|change| change.1))
    }

    pub(super) fn record(&self, region: &Region) -> records::Host {
        records::Host {
            id: self.id.clone(),
            region: region.name.clone(),
            state: self.state(region.now),
            allocated: region.date(self.allocated),
            released: self.released.map(|at| region.date(at)),
            client_token: self.order.client_token.clone(),
            tags: self.order.tags.clone(),
            group: self.group().map(str::to_owned),
        }
    }
}

impl Region {
    pub fn host_mut(&mut self, id: &str) -> Option<&mut Host> {
        self.hosts.iter_mut().find(|host| host.id == id)
    }

    pub fn allocate(&mut self, order: Order, quantity: usize) -> Result<Vec<String>, Refusal> {
        let token = &order.client_token;
        let earlier =
            self.hosts.iter().filter(|host| token.is_some() && host.order.client_token == *token);
        let earlier: Vec<_> = earlier.collect();
        if let Some(first) = earlier.first() {
            if !first.order.is_like(&order) || earlier.len() != quantity {
                let message = "The client token was already used with different parameters.";
                return Err(Refusal::new("IdempotentParameterMismatch", message));
            }
            return Ok(earlier.iter().map(|host| host.id.clone()).collect());
        }
        let counts =
            |host: &&Host| host.released.is_none_or(|at| self.now < at + self.settings.quota_lag);
        let allocated = self.hosts.iter().filter(counts).count();
        if let Some(quota) = self.quota.filter(|quota| allocated + quantity > *quota) {
            let message =
                format!("The request would exceed your limit of {quota} Dedicated Hosts.");
            return Err(Refusal::new("HostLimitExceeded", message));
        }
        if self.stock.is_some_and(|stock| stock < quantity) {
            let message = format!("Insufficient capacity in {}.", order.zone);
            return Err(Refusal::new("InsufficientHostCapacity", message).with_status(500));
        }
        self.stock = self.stock.map(|stock| stock - quantity);
        Ok((0..quantity).map(|_| self.add_host(order.clone())).collect())
    }

    pub fn add_host(&mut self, order: Order) -> String {
        let id = self.new_id("h");
        self.hosts.push(Host {
            id: id.clone(),
            allocated: self.now,
            released: None,
            ready: self.now + self.settings.prepare_time,
            firmware: self.firmware,
            forced_state: None,
            instance: None,
            membership: order.group.clone().map(|group| Membership { group, change: None }),
            order,
        });
        id
    }

    pub fn release(&mut self, id: &str) -> Result<(), Refusal> {
        let (now, clock, minimum) = (self.now, self.clock, self.settings.minimum);
        let host = self.rented_host(id)?;
        if host.instance.is_some() {
            let message = format!("Dedicated host '{id}' cannot be released as it is occupied");
            return Err(Refusal::new("Client.InvalidHost.Occupied", message));
        }
        if now < host.allocated + minimum {
            let earliest = clock.date(host.allocated + minimum);
            let message = format!("Host '{id}' is within its minimum period until {earliest:.0}");
            return Err(Refusal::new("Client.HostMinAllocationPeriodUnexpired", message));
        }
        if host.membership.is_some() {
            let message = format!("Host '{id}' belongs to a host resource group");
            return Err(Refusal::new("Client.InvalidHostState", message));
        }
        host.released = Some(now);
        Ok(())
    }

    pub fn join(&mut self, id: &str, group: &str) -> Result<Progress, Refusal> {
        let change = Some((Change::Joining, self.now + self.settings.grouping_time));
        let host = self.rented_host(id)?;
        let membership =
            host.membership.get_or_insert_with(|| Membership { group: group.to_owned(), change });
        match membership.change {
            _ if membership.group != group => Err(conflict(id, "is in another group")),
            Some((Change::Leaving, _)) => Err(conflict(id, "is being removed from the group")),
            Some((Change::Joining, _)) => Ok(Progress::Pending),
            None => Ok(Progress::Succeeded),
        }
    }

    pub fn leave(&mut self, id: &str, group: &str) -> Result<Progress, Refusal> {
        let change = (Change::Leaving, self.now + self.settings.grouping_time);
        let Some(membership) = self
            .rented_host(id)?
            .membership
            .as_mut()
            .filter(|membership| membership.group == group)
        else {
            return Ok(Progress::Succeeded);
        };
        match membership.change.get_or_insert(change) {
            (Change::Joining, _) => Err(conflict(id, "is being added to the group")),
            (Change::Leaving, _) => Ok(Progress::Pending),
        }
    }

    pub(super) fn step_hosts(&mut self) -> bool {
        let mut changed = false;
        for host in &mut self.hosts {
            let (free, change) = (host.is_free(self.now), host.change());
            let Some(membership) = &mut host.membership else { continue };
            let auto_release = self
                .groups
                .iter()
                .any(|group| group.name == membership.group && group.spec.auto_release);
            match change {
                Some((Change::Joining, at)) if at <= self.now => membership.change = None,
                Some((Change::Leaving, at)) if at <= self.now => host.membership = None,
                _ if auto_release && free && self.now >= host.allocated + self.settings.minimum => {
                    host.membership = None;
                    host.released = Some(self.now);
                }
                _ => continue,
            }
            changed = true;
        }
        changed
    }

    fn rented_host(&mut self, id: &str) -> Result<&mut Host, Refusal> {
        let shown = self.hosts.iter().any(|host| host.id == id && self.shows(host.allocated));
        self.host_mut(id).filter(|host| shown && host.released.is_none()).ok_or_else(|| {
            Refusal::new("Client.InvalidHostID.NotFound", format!("Host '{id}' does not exist"))
        })
    }
}

fn conflict(host: &str, why: &str) -> Refusal {
    Refusal::new("ResourceConflict", format!("Host '{host}' {why}"))
}
