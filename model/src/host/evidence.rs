//! The guard on purchases: a node group spends money only on evidence that its set-up works.
//!
//! A set-up is in doubt until an instance that was launched from it has come into service and a job
//! has passed on it. It is in doubt again after a host fails. While in doubt, a group buys one host
//! at a time and holds at most two such hosts. After two failures in a row it stops buying.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::{Group, Host, HostState};
use crate::base::{HostName, Resources, Time, count};

/// The most hosts that a group may buy while its set-up is in doubt.
pub const HOSTS_ON_TRIAL: u32 = 2;
/// A host has failed once it has had this many runners without any job passing on its set-up. Fewer
/// failures than this may well be a workflow's own fault.
pub const RUNNERS_IN_VAIN: u32 = 5;
/// A stopped group still launches instances on the hosts that it has paid for, as instances are
/// free. After this many failures in a row it waits `REST` between tries, as each causes a scrub.
const FAILURES_TO_REST: u32 = 3;
const REST: Duration = Duration::from_hours(6);

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Evidence {
    /// Whether any node of the group has ever come into service.
    pub has_had_node: bool,
    /// Whether a job has passed on the present set-up, or an operator has vouched for it.
    pub is_proven: bool,
    /// Whether an instance that was launched from the set-up has come into service. A root volume
    /// swap does not count, because Auto Scaling launches instances under a different role.
    pub has_launched: bool,
    /// The capacity that the group's newest node reported. `tarter` may be told to offer less than
    /// the host has.
    pub capacity: Option<Resources>,
    /// The hosts that were bought in doubt, or that failed.
    pub on_trial: Vec<HostName>,
    /// The latest of the consecutive failures.
    pub failure: Option<HostFailure>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct HostFailure {
    /// What went wrong, with the host's id, as in `h-0123: its node has not joined`.
    pub what: String,
    /// When the try began. Only a node that was launched since then shows that launches work.
    pub launched: Time,
    /// How long such a node has to stay in service to show that it does not have the same fault.
    pub to_outlast: Duration,
}

/// The last reason that AWS gave for a failed launch, or for ending an instance.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Mishap {
    pub at: Time,
    pub reason: String,
}

impl Group {
    pub fn is_in_doubt(&self) -> bool {
        !(self.evidence.is_proven && self.evidence.has_launched) || self.failed_nodes > 0
    }

    /// Discards the evidence, because the set-up has changed.
    pub fn doubt_afresh(&mut self) {
        self.failed_nodes = 0;
        self.evidence =
            Evidence { has_had_node: self.evidence.has_had_node, ..Evidence::default() };
    }

    /// Records that a host's node has come into service for the first time.
    pub fn count_service(&mut self, host: &Host, capacity: Option<Resources>) {
        self.evidence.has_had_node = true;
        if !host.is_outdated() {
            self.evidence.capacity = capacity;
            self.evidence.has_launched |= host.swap.is_none() && !host.is_adopted();
        }
        if !self.is_in_doubt() {
            self.forgive();
        }
    }

    /// Whether so many hosts in a row have failed that the group buys no more.
    pub fn has_stopped(&self) -> bool {
        self.failed_nodes >= HOSTS_ON_TRIAL
    }

    /// Whether the group would be unable to replace a host that it released.
    pub fn is_halted(&self) -> bool {
        self.has_stopped() || self.rollout.is_halted()
    }

    /// When the wait between launches ends or ended; `None` if too few hosts have failed for one.
    pub fn rests_until(&self) -> Option<Time> {
        (self.failed_nodes >= FAILURES_TO_REST).then_some(self.last_failed_node + REST)
    }

    pub fn may_launch(&self, now: Time) -> bool {
        let is_resting = self.rests_until().is_some_and(|until| now < until);
        !self.removed && !self.rollout.is_halted() && !is_resting
    }

    /// How many more hosts the evidence justifies, given all of the group's `hosts`.
    pub fn may_order<'a>(&self, mut hosts: impl Iterator<Item = &'a Host> + Clone) -> u32 {
        if self.removed || self.is_halted() {
            return 0;
        } else if !self.is_in_doubt() {
            return u32::MAX;
        }
        let on_trial = count(hosts.clone().filter(|host| self.has_on_trial(host)));
        (on_trial < HOSTS_ON_TRIAL && !hosts.any(Host::is_being_tried)).into()
    }

    pub fn has_on_trial(&self, host: &Host) -> bool {
        self.evidence.on_trial.contains(&host.name)
    }

    /// A node that is lost within this time of coming into service counts against the set-up.
    pub fn youth(&self) -> Duration {
        self.settings.ready_timeout.saturating_mul(2)
    }

    /// Records that a host has failed, for the reason in `what`.
    pub fn count_failure(&mut self, host: &Host, what: String, now: Time) {
        let lasted = host.served.map(|since| host.unfit_since.unwrap_or(now).since(since));
        let is_young = lasted.is_none_or(|lasted| lasted < self.youth()) && !host.is_adopted();
        let failure = if is_young {
            if !self.has_on_trial(host) {
                self.evidence.on_trial.push(host.name.clone());
            }
            let to_outlast = lasted.unwrap_or_default().saturating_mul(2).min(self.youth());
            HostFailure { what, launched: host.launched.unwrap_or(host.since), to_outlast }
        } else if self.failed_nodes == 0 {
            // Old nodes fail for reasons other than the set-up, so they never stop a group.
            HostFailure { what, launched: Time::default(), to_outlast: Duration::ZERO }
        } else {
            return;
        };
        self.failed_nodes = self.failed_nodes.saturating_add(1);
        self.last_failed_node = now;
        self.evidence.failure = Some(failure);
    }

    /// Takes back the failure of a host whose node has come into service after all.
    pub fn retract_failure(&mut self, host: &Host) {
        self.failed_nodes = self.failed_nodes.saturating_sub(self.has_on_trial(host).into());
        if self.failed_nodes == 0 {
            self.evidence.failure = None;
            self.evidence.on_trial.retain(|_| !self.evidence.is_proven);
        }
    }

    /// Records that a job has passed on a host of the present set-up.
    pub fn count_pass(&mut self, host: &Host, now: Time) {
        self.evidence.is_proven = true;
        self.evidence.has_had_node = true;
        if self.is_cleared_by(host, Duration::ZERO, now) {
            self.forgive();
        }
    }

    /// Whether the host's node has served long enough, and `at_least`, to clear the last failure.
    pub fn is_cleared_by(&self, host: &Host, at_least: Duration, now: Time) -> bool {
        self.evidence.failure.as_ref().is_none_or(|failure| {
            (self.evidence.has_launched || failure.launched == Time::default())
                && host.launched.unwrap_or_default() >= failure.launched
                && host
                    .served
                    .is_some_and(|since| now.since(since) >= failure.to_outlast.max(at_least))
        })
    }

    /// Forgets the group's host failures, as their cause is over or may have been fixed.
    pub fn forgive(&mut self) {
        self.failed_nodes = 0;
        self.evidence.failure = None;
        self.evidence.on_trial.clear();
    }
}

impl Host {
    /// Whether it is on its way into service with the present set-up, and has not failed with it.
    pub fn is_being_tried(&self) -> bool {
        use HostState::*;
        let is_new = matches!(self.state, Buying | Launching | Booting) && !self.is_outdated();
        let gets_another_try =
            self.is_outdated() && self.served.is_none() && matches!(self.state, Booting | Drained);
        match self.failure {
            None => is_new || self.state == Swapping,
            Some(_) => gets_another_try,
        }
    }

    /// Whether its instance existed before its record did, so that the instance's age is unknown.
    fn is_adopted(&self) -> bool {
        self.instance.is_some() && self.launched.is_none()
    }
}
