//! The guard on purchases: a node group spends money only against evidence that its set-up works.
//!
//! A set-up is in doubt until an instance that was launched from it has come into service and a job
//! has passed on it, and again after a host fails to serve. In doubt,
//! a group buys one host at a time and holds two such hosts at most. After two failures in a row it
//! stops buying.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::{Group, Host, HostName, HostState, Resources, Time, count};

/// The most hosts that a set-up in doubt may cost.
pub const HOSTS_ON_TRIAL: u32 = 2;
/// A host that has had this many runners for jobs, with no job passing on its set-up, has failed.
/// Fewer may well be a workflow's own fault.
pub const RUNNERS_IN_VAIN: u32 = 5;
/// A stopped group goes on launching on the hosts that it has paid for, as instances are free. From
/// this many failures in a row it rests between tries, as each wears a host with a scrub.
const FAILURES_TO_REST: u32 = 3;
const REST: Duration = Duration::from_hours(6);

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Evidence {
    /// Whether any node of the group has ever come into service.
    pub has_had_node: bool,
    /// Whether a job has passed on the present set-up, or an operator has vouched for it.
    pub is_proven: bool,
    /// Whether an instance that was launched from it has come into service. A root volume swap shows
    /// nothing of a launch, which Auto Scaling makes under a role of its own.
    pub has_launched: bool,
    /// What VMs could take of its last new node. That is less than the host has if `tarter` is told so.
    pub capacity: Option<Resources>,
    /// The hosts that were bought in doubt, or that failed.
    pub on_trial: Vec<HostName>,
    /// The last of the failures in a row.
    pub failure: Option<HostFailure>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct HostFailure {
    /// With the host's id, as in `h-0123: its node has not joined`.
    pub what: String,
    /// When the try began. Only a node that was launched since then shows that launches work.
    pub launched: Time,
    /// How long such a node has to stay in service to show that it has not the same fault.
    pub to_outlast: Duration,
}

/// What AWS last gave as the reason for a launch that failed or an instance that it ended.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Mishap {
    pub at: Time,
    pub reason: String,
}

impl Group {
    pub fn is_in_doubt(&self) -> bool {
        !(self.evidence.is_proven && self.evidence.has_launched) || self.failed_nodes > 0
    }

    /// For a new set-up, of which nothing is known.
    pub fn doubt_afresh(&mut self) {
        self.failed_nodes = 0;
        self.evidence =
            Evidence { has_had_node: self.evidence.has_had_node, ..Evidence::default() };
    }

    /// Takes in that a host's node has come into service for the first time.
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

    /// Whether so many hosts in a row have failed that it buys no more.
    pub fn has_stopped(&self) -> bool {
        self.failed_nodes >= HOSTS_ON_TRIAL
    }

    /// Whether it could not buy a host again if it released one.
    pub fn is_halted(&self) -> bool {
        self.has_stopped() || self.rollout.is_halted()
    }

    /// When its last rest ended, or will.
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
        let on_trial = count(hosts.clone().filter(|it| self.has_on_trial(it)));
        (on_trial < HOSTS_ON_TRIAL && !hosts.any(Host::is_being_tried)).into()
    }

    pub fn has_on_trial(&self, host: &Host) -> bool {
        self.evidence.on_trial.contains(&host.name)
    }

    /// A node that is lost sooner than this after coming into service speaks against the set-up.
    pub fn youth(&self) -> Duration {
        self.settings.ready_timeout.saturating_mul(2)
    }

    /// Counts a host that has failed to serve, as `what` says.
    pub fn count_failure(&mut self, host: &Host, what: String, now: Time) {
        let lasted = host.served.map(|since| host.unfit_since.unwrap_or(now).since(since));
        let is_young = lasted.is_none_or(|it| it < self.youth()) && !host.is_adopted();
        let failure = if is_young {
            if !self.has_on_trial(host) {
                self.evidence.on_trial.push(host.name.clone());
            }
            let to_outlast = lasted.unwrap_or_default().saturating_mul(2).min(self.youth());
            HostFailure { what, launched: host.launched.unwrap_or(host.since), to_outlast }
        } else if self.failed_nodes == 0 {
            // Old nodes die for reasons of their own, so they never stop a group.
            HostFailure { what, launched: Time::default(), to_outlast: Duration::ZERO }
        } else {
            return;
        };
        self.failed_nodes = self.failed_nodes.saturating_add(1);
        (self.last_failed_node, self.evidence.failure) = (now, Some(failure));
    }

    /// For a host whose node has come into service after all, as when a network is back.
    pub fn retract_failure(&mut self, host: &Host) {
        self.failed_nodes = self.failed_nodes.saturating_sub(self.has_on_trial(host).into());
        if self.failed_nodes == 0 {
            self.evidence.failure = None;
            self.evidence.on_trial.retain(|_| !self.evidence.is_proven);
        }
    }

    /// Takes in that a job has passed on a host of the present set-up.
    pub fn count_pass(&mut self, host: &Host, now: Time) {
        (self.evidence.is_proven, self.evidence.has_had_node) = (true, true);
        if self.is_cleared_by(host, Duration::ZERO, now) {
            self.forgive();
        }
    }

    /// Whether a host's node shows that the last failure is over, having served for `at_least`.
    pub fn is_cleared_by(&self, host: &Host, at_least: Duration, now: Time) -> bool {
        self.evidence.failure.as_ref().is_none_or(|it| {
            (self.evidence.has_launched || it.launched == Time::default())
                && host.launched.unwrap_or_default() >= it.launched
                && host.served.is_some_and(|since| now.since(since) >= it.to_outlast.max(at_least))
        })
    }

    /// Forgets what went wrong with its hosts, as the cause is over or may have been cured.
    pub fn forgive(&mut self) {
        (self.failed_nodes, self.evidence.failure) = (0, None);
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

    /// Whether its instance was there before its record, so that its age is not known.
    fn is_adopted(&self) -> bool {
        self.instance.is_some() && self.launched.is_none()
    }
}
