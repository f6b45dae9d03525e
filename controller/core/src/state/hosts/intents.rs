//! The conditions on which each of the scaler's intents holds.

use std::time::Duration;

use tartfleet_model::base::{GroupId, HostName, Time, brief, printable};
use tartfleet_model::host::{
    BackOff, DisruptionReason, Group, Host, HostState, Intent, Mishap, RUNNERS_IN_VAIN, Swap,
};
use tartfleet_model::view::EventKind;

use super::{Hosts, observations::ENDED_BY_AWS, service::waits_for};
use crate::state::{nodes::Nodes, seen::Seen};

/// How long a group is passed over after an order there came to nothing.
const BACK_OFF: Duration = Duration::from_mins(10);

/// What is left to do about an intent that holds.
pub enum IntentResult {
    Done,
    Store(Box<Host>),
}

impl Hosts {
    /// Returns `None`, and changes nothing, if the intent no longer holds.
    pub fn carry_out(
        &mut self,
        intent: &Intent,
        seen: Seen,
        rng: &mut fastrand::Rng,
        now: Time,
    ) -> Option<IntentResult> {
        use HostState::*;
        let may_choose = || !seen.fleet.scaling.dry_run && seen.nodes.has_heard_every_ready_node();
        require(intent.is_fact() || may_choose())?;
        let host = match intent {
            Intent::Surveyed { group, template, hardware, mishap } => {
                self.observe_template(group, template, now);
                let mishap = mishap.as_ref().map(|Mishap { at, reason }| Mishap {
                    at: *at,
                    reason: printable(reason, 500),
                });
                self.groups.edit(group, |group| {
                    // AWS soon forgets an instance, so the last reason that it gave is kept.
                    group.mishap = group.mishap.take().max(mishap);
                    group.hardware = if template.is_empty() { group.hardware } else { *hardware };
                });
                return Some(IntentResult::Done);
            }
            Intent::Withdraw { host, why } => return self.cancel_order(host, why, now),
            Intent::Swapped { host, failure } => self.end_swap(host, failure.as_deref(), now)?,
            Intent::Note { group, host, sighting } => {
                self.observe_host(group, host, sighting, now)?
            }
            Intent::Buy { group, why } => self.order(group, why, rng, now)?,
            Intent::Shed { host } => {
                let host = self.host_in(host, &[Working])?;
                Host { departure: Some(DisruptionReason::Unneeded), ..host.entering(Surplus, now) }
            }
            Intent::Drain { host, departure } => self.drain(host, *departure, seen.nodes, now)?,
            Intent::Keep { host } => {
                let host = self.host_in(host, &[Surplus, Draining, Drained])?;
                require(host.departure != Some(DisruptionReason::Evicted))?;
                if host.state != Surplus {
                    self.tell(EventKind::Kept, host.title(), "it is wanted after all", now);
                }
                let state = if host.unfit_since.is_some() { Booting } else { Working };
                Host { departure: None, ..host.entering(state, now) }
            }
            Intent::Swap { host, ami } => {
                let host = self.host_in(host, &[Drained])?;
                let detail = format!("{} is empty, and gets {ami}", host.node()?);
                self.tell(EventKind::Swapping, host.title(), &detail, now);
                let swap = Some(Swap { ami: ami.clone(), began: now });
                Host { swap, failure: None, unfit_since: None, ..host }.entering(Swapping, now)
            }
            Intent::Terminate { host } => {
                let mut host = self.host_in(host, &[Drained])?;
                let group = self.group(&host.group)?;
                if host.runners_in_vain >= RUNNERS_IN_VAIN
                    && !group.evidence.is_proven
                    && group.has_on_trial(&host)
                {
                    // Its node was in service, but passed no job, so it counts as never having
                    // served.
                    host = self.fail(Host { served: None, ..host }, "no job passed on it", now);
                }
                let detail = format!("{} is empty, and {}", host.node()?, host.departure?);
                self.tell(EventKind::Terminating, host.title(), &detail, now);
                host.entering(Terminating, now)
            }
            Intent::Release { host } => {
                let mut host = self.host_in(host, &[Buying, Scrubbing, Launching])?;
                require(host.is_releasable(now))?;
                let group = self.group(&host.group)?;
                if host.served.is_none() && group.has_on_trial(&host) && host.state == Scrubbing {
                    host = self.fail(host, "it never had a node in service", now);
                }
                host.entering(Releasing, now)
            }
        };
        Some(IntentResult::Store(host.into()))
    }

    fn host_in(&self, name: &HostName, states: &[HostState]) -> Option<Host> {
        self.rented.get(name).filter(|host| states.contains(&host.state)).cloned()
    }

    fn order(
        &mut self,
        id: &GroupId,
        why: &str,
        rng: &mut fastrand::Rng,
        now: Time,
    ) -> Option<Host> {
        let group = self.group(id)?;
        require(group.may_order(self.in_group(id)) > 0)?;
        require(group.setback.as_ref().is_none_or(|setback| setback.until <= now))?;
        require(group.settings.may_buy(self.in_group(id), now) > 0)?;
        let host = Host::ordered(HostName::new(rng.u64(..)), &group.settings, now);
        let detail = format!("for {}, as {why}", group.settings.name);
        self.tell(EventKind::Ordered, host.title(), &detail, now);
        self.groups.edit(id, |group| {
            let trial = group.is_in_doubt().then(|| host.name.clone());
            group.evidence.on_trial.retain(|name| self.rented.contains_key(name));
            group.evidence.on_trial.extend(trial);
        });
        Some(host)
    }

    fn cancel_order(&mut self, name: &HostName, why: &str, now: Time) -> Option<IntentResult> {
        let host =
            self.host_in(name, &[HostState::Buying]).filter(|host| host.allocation.is_none())?;
        self.rented.remove(name);
        let setback = BackOff { why: printable(why, 500), until: now + BACK_OFF };
        self.groups.edit(&host.group, |group| group.setback = Some(setback));
        let detail = format!("{why}; {} is passed over for {}", host.group, brief(BACK_OFF));
        self.tell(EventKind::Withdrawn, name, &detail, now);
        Some(IntentResult::Done)
    }

    fn end_swap(&mut self, name: &HostName, failure: Option<&str>, now: Time) -> Option<Host> {
        let host = self.host_in(name, &[HostState::Swapping])?;
        let Some(why) = failure else {
            return Some(Host {
                swap: host.swap.clone(),
                ..host.starting(HostState::Booting, now)
            });
        };
        let detail = format!("its root volume swap has failed: {}", printable(why, 500));
        self.tell(EventKind::Terminating, host.title(), &detail, now);
        self.groups.edit(&host.group, |Group { rollout, .. }| {
            rollout.failed_swaps = rollout.failed_swaps.saturating_add(1);
        });
        Some(host.entering(HostState::Terminating, now))
    }

    fn drain(
        &mut self,
        name: &HostName,
        departure: DisruptionReason,
        nodes: &Nodes,
        now: Time,
    ) -> Option<Host> {
        use HostState::*;
        let mut host = self.host_in(name, &[Booting, Working, Surplus, Draining, Drained])?;
        let failure = match departure {
            _ if !host.is_open() => None,
            DisruptionReason::Evicted => Some(ENDED_BY_AWS.into()),
            DisruptionReason::Unfit => Some(waits_for(&host, nodes)),
            DisruptionReason::Maintenance | DisruptionReason::Retired if host.served.is_none() => {
                Some(departure.to_string())
            }
            _ => None,
        };
        if let Some(why) = failure {
            host = self.fail(host, &why, now);
        }
        self.tell(EventKind::Draining, host.title(), &departure.to_string(), now);
        let state = host.state.max(Draining);
        Some(Host { departure: Some(departure), ..host.entering(state, now) })
    }
}

fn require(holds: bool) -> Option<()> {
    holds.then_some(())
}
