//! The conditions on which each of the scaler's intents holds.

use std::time::Duration;

use tartfleet_model::{
    Departure, EventKind, Group, GroupId, Host, HostName, HostState, Intent, Mishap,
    RUNNERS_IN_VAIN, Setback, Swap, Time, printable, time::brief,
};

use super::{Rented, hosts::ENDED_BY_AWS};
use crate::Cluster;

/// How long a group is passed over after an order there came to nothing.
const SETBACK: Duration = Duration::from_mins(10);

impl Cluster {
    /// `None` if it does not hold, and nothing was changed.
    pub(super) fn carry_out(&mut self, intent: &Intent, now: Time) -> Option<()> {
        use HostState::*;
        let may_choose = !self.fleet.scaling.dry_run && self.has_heard_every_ready_node();
        require(intent.is_fact() || may_choose)?;
        match intent {
            Intent::Surveyed { group, template, hardware, mishap } => {
                self.note_survey(group, template, now);
                self.rented.groups.edit(group, |it| {
                    let clean =
                        |it: &Mishap| Mishap { at: it.at, reason: printable(&it.reason, 500) };
                    // AWS soon forgets an instance, so its last word is kept.
                    it.mishap = it.mishap.take().max(mishap.as_ref().map(clean));
                    it.hardware = if template.is_empty() { it.hardware } else { *hardware };
                });
            }
            Intent::Swapped { host, failure } => self.end_swap(host, failure.as_deref(), now)?,
            Intent::Note { group, host, sighting } => self.note_host(group, host, sighting, now)?,
            Intent::Withdraw { host, why } => self.withdraw_order(host, why, now)?,
            Intent::Buy { group, why } => self.order_host(group, why, now)?,
            Intent::Shed { host } => {
                let host = self.host_in(host, &[Working])?;
                let departure = Some(Departure::Unneeded);
                self.put_host(Host { departure, ..host.entering(Surplus, now) }, now);
            }
            Intent::Drain { host, departure } => self.drain_host(host, *departure, now)?,
            Intent::Keep { host } => {
                let host = self.host_in(host, &[Surplus, Draining, Drained])?;
                require(host.departure != Some(Departure::Evicted))?;
                if host.state != Surplus {
                    self.note(EventKind::Kept, host.title(), "it is wanted after all", now);
                }
                let state = if host.unfit_since.is_some() { Booting } else { Working };
                self.put_host(Host { departure: None, ..host.entering(state, now) }, now);
            }
            Intent::Swap { host, ami } => {
                let host = self.host_in(host, &[Drained])?;
                let detail = format!("{} is empty, and gets {ami}", host.node()?);
                self.note(EventKind::Swapping, host.title(), &detail, now);
                let swap = Some(Swap { ami: ami.clone(), began: now });
                let host = Host { swap, failure: None, unfit_since: None, ..host };
                self.put_host(host.entering(Swapping, now), now);
            }
            Intent::Terminate { host } => {
                let mut host = self.host_in(host, &[Drained])?;
                let group = self.rented.groups.get(&host.group)?;
                if host.runners_in_vain >= RUNNERS_IN_VAIN
                    && !group.evidence.is_proven
                    && group.has_on_trial(&host)
                {
                    // However long it lasted, it has not served.
                    host = self.failed(Host { served: None, ..host }, "no job passed on it", now);
                }
                let detail = format!("{} is empty, and {}", host.node()?, host.departure?);
                self.note(EventKind::Terminating, host.title(), &detail, now);
                self.put_host(host.entering(Terminating, now), now);
            }
            Intent::Release { host } => {
                let mut host = self.host_in(host, &[Buying, Scrubbing, Launching])?;
                require(host.is_releasable(now))?;
                let group = self.rented.groups.get(&host.group)?;
                if host.served.is_none() && group.has_on_trial(&host) && host.state == Scrubbing {
                    host = self.failed(host, "it never had a node in service", now);
                }
                self.put_host(host.entering(Releasing, now), now);
            }
        }
        Some(())
    }

    fn host_in(&self, name: &HostName, states: &[HostState]) -> Option<Host> {
        self.rented.hosts.get(name).filter(|host| states.contains(&host.state)).cloned()
    }

    fn order_host(&mut self, id: &GroupId, why: &str, now: Time) -> Option<()> {
        let group = self.rented.groups.get(id)?;
        require(group.may_order(self.rented.hosts_in(id)) > 0)?;
        require(group.setback.as_ref().is_none_or(|it| it.until <= now))?;
        require(group.settings.may_buy(self.rented.hosts_in(id), now) > 0)?;
        let name = HostName::new(self.rng.u64(..));
        let host = Host::ordered(name, &group.settings, now);
        let detail = format!("for {}, as {why}", group.settings.name);
        self.note(EventKind::Ordered, host.title(), &detail, now);
        let Rented { groups, hosts, .. } = &mut self.rented;
        groups.edit(id, |group| {
            let trial = group.is_in_doubt().then(|| host.name.clone());
            group.evidence.on_trial.retain(|name| hosts.contains_key(name));
            group.evidence.on_trial.extend(trial);
        });
        self.put_host(host, now);
        Some(())
    }

    fn withdraw_order(&mut self, name: &HostName, why: &str, now: Time) -> Option<()> {
        let host = self.host_in(name, &[HostState::Buying]).filter(|it| it.allocation.is_none())?;
        self.rented.hosts.remove(name);
        let setback = Setback { why: printable(why, 500), until: now + SETBACK };
        self.rented.groups.edit(&host.group, |group| group.setback = Some(setback));
        let detail = format!("{why}; {} is passed over for {}", host.group, brief(SETBACK));
        self.note(EventKind::Withdrawn, name, &detail, now);
        Some(())
    }

    fn end_swap(&mut self, name: &HostName, failure: Option<&str>, now: Time) -> Option<()> {
        let host = self.host_in(name, &[HostState::Swapping])?;
        let host = match failure {
            None => Host { swap: host.swap.clone(), ..host.starting(HostState::Booting, now) },
            Some(why) => {
                let detail = format!("its root volume swap has failed: {}", printable(why, 500));
                self.note(EventKind::Terminating, host.title(), &detail, now);
                self.rented.groups.edit(&host.group, |Group { rollout, .. }| {
                    rollout.failed_swaps = rollout.failed_swaps.saturating_add(1);
                });
                host.entering(HostState::Terminating, now)
            }
        };
        self.put_host(host, now);
        Some(())
    }

    fn drain_host(&mut self, name: &HostName, departure: Departure, now: Time) -> Option<()> {
        use HostState::*;
        let host = self.host_in(name, &[Booting, Working, Surplus, Draining, Drained])?;
        let failure = match departure {
            _ if !host.is_open() => None,
            Departure::Evicted => Some(ENDED_BY_AWS.into()),
            Departure::Unfit => Some(self.waits_for(&host)),
            Departure::Maintenance | Departure::Retired if host.served.is_none() => {
                Some(departure.to_string())
            }
            _ => None,
        };
        let host = match failure {
            Some(why) => self.failed(host, &why, now),
            None => host,
        };
        self.note(EventKind::Draining, host.title(), &departure.to_string(), now);
        let state = host.state.max(Draining);
        self.put_host(Host { departure: Some(departure), ..host.entering(state, now) }, now);
        Some(())
    }
}

fn require(holds: bool) -> Option<()> {
    holds.then_some(())
}
