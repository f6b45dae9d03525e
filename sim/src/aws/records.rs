//! What has happened in the stand-in, for judging its clients from outside.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;

use super::Call;

/// Hosts and instances are listed by region, then oldest first, and never leave the list.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Records {
    pub hosts: Vec<Host>,
    pub instances: Vec<Instance>,
    pub groups: Vec<Group>,
    /// In order, whatever their answer, but for those that the gate dropped beforehand.
    pub calls: Vec<Arc<Call>>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Host {
    pub id: String,
    pub region: String,
    /// As EC2 has it.
    pub state: &'static str,
    pub allocated: Timestamp,
    pub released: Option<Timestamp>,
    pub client_token: Option<String>,
    pub tags: BTreeMap<String, String>,
    /// The host resource group that it is in, joining or leaving.
    pub group: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Instance {
    pub id: String,
    pub region: String,
    pub group: String,
    pub host: String,
    pub ami: String,
    /// As EC2 has it.
    pub state: &'static str,
    /// As Auto Scaling has it.
    pub lifecycle: &'static str,
    pub protected: bool,
    pub launched: Timestamp,
    /// Whether macOS has come up from its present root volume.
    pub booted: bool,
    /// How many root volume swaps have begun on it. Each reboots it.
    pub swaps: usize,
    /// `None` until it shuts down, so also while the hook holds it.
    pub termination: Option<Termination>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Termination {
    pub began: Timestamp,
    pub cause: Cause,
    /// The action that began it. `None` if no call did, as when the hook timed out.
    pub by: Option<&'static str>,
}

/// Why an instance was chosen to go.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Cause {
    /// `TerminateInstanceInAutoScalingGroup` named it.
    Asked,
    /// It was unprotected, and beyond the desired capacity.
    ScaleIn,
    /// A failed health check, or a scheduled event.
    Unhealthy,
    GroupDeleted,
    /// EC2 terminated it, as when its volume could not be made.
    Failed,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Group {
    pub region: String,
    pub name: String,
    pub desired: u32,
}

impl Host {
    /// By the wall clock.
    pub fn age(&self) -> Duration {
        self.allocated.duration_until(Timestamp::now()).try_into().unwrap_or_default()
    }
}

impl Instance {
    /// Whether its node would be running.
    pub fn is_up(&self) -> bool {
        self.booted && self.termination.is_none()
    }
}

impl Records {
    /// The hosts that are not released.
    pub fn rented_hosts(&self) -> impl Iterator<Item = &Host> {
        self.hosts.iter().filter(|host| host.released.is_none())
    }

    pub fn calls_of(&self, action: &str) -> impl Iterator<Item = &Call> {
        self.calls.iter().map(Arc::as_ref).filter(move |call| call.action == action)
    }

    /// `None` if there is no such group.
    pub fn desired(&self, region: &str, name: &str) -> Option<u32> {
        self.groups
            .iter()
            .find(|group| group.region == region && group.name == name)
            .map(|group| group.desired)
    }
}
