//! The conditions on which each of the scaler's intents holds.

use std::time::Duration;

use tartfleet_model::{
    Departure, EventKind, GroupId, Host, HostName, HostState, Intent, Setback, Time, printable,
    time::brief,
};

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
            Intent::Surveyed { group, template } => self.note_survey(group, template, now),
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
            Intent::Terminate { host } => {
                let host = self.host_in(host, &[Drained])?;
                let detail = format!("{} is empty, and {}", host.node()?, host.departure?);
                self.note(EventKind::Terminating, host.title(), &detail, now);
                self.put_host(host.entering(Terminating, now), now);
            }
            Intent::Release { host } => {
                let host = self.host_in(host, &[Buying, Scrubbing, Launching])?;
                require(host.is_releasable(now))?;
                let group = self.rented.groups.get(&host.group).filter(|it| it.may_launch(now));
                if group.is_some_and(|it| host.is_overdue(it.settings.ready_timeout, now)) {
                    self.count_failed_node(&host, now);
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
        let group = self.rented.groups.get(id).filter(|group| group.may_launch(now))?;
        require(group.setback.as_ref().is_none_or(|it| it.until <= now))?;
        require(group.settings.may_buy(self.rented.hosts_in(id), now) > 0)?;
        let name = HostName::new(self.rng.u64(..));
        let host = Host::ordered(name, &group.settings, now);
        let detail = format!("for {}, as {why}", group.settings.name);
        self.note(EventKind::Ordered, host.title(), &detail, now);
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

    fn count_failed_node(&mut self, host: &Host, now: Time) {
        self.rented.groups.edit(&host.group, |group| {
            group.failed_nodes = group.failed_nodes.saturating_add((!host.is_outdated()).into());
            group.last_failed_node = now;
        });
    }

    fn drain_host(&mut self, name: &HostName, departure: Departure, now: Time) -> Option<()> {
        use HostState::*;
        let host = self.host_in(name, &[Booting, Working, Surplus, Draining, Drained])?;
        if departure == Departure::Unfit {
            self.count_failed_node(&host, now);
        }
        self.note(EventKind::Draining, host.title(), &departure.to_string(), now);
        let state = host.state.max(Draining);
        self.put_host(Host { departure: Some(departure), ..host.entering(state, now) }, now);
        Some(())
    }
}

fn require(holds: bool) -> Option<()> {
    holds.then_some(())
}
