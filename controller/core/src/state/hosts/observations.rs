//! Keeps host records in step with what the scaler sees at AWS.

use tartfleet_model::base::{GroupId, HostName, NodeName, Time, brief};
use tartfleet_model::host::{Group, Host, HostState, Observation};
use tartfleet_model::view::EventKind;

use super::Hosts;
use crate::state::nodes::Nodes;

pub const ENDED_BY_AWS: &str = "AWS has ended its instance";

impl Hosts {
    /// Finds the node of the instance that STS knows as `principal`. A first join is progress, so
    /// the host gets its full time again for what follows.
    pub fn instance_joins(
        &mut self,
        principal: &str,
        nodes: &Nodes,
        now: Time,
    ) -> Option<NodeName> {
        let host = self.rented.values().find(|host| {
            let instance = host.instance.as_ref();
            instance.is_some_and(|instance| instance.principal.as_deref() == Some(principal))
        });
        let host = host.filter(|host| host.is_open())?;
        let node = host.node()?;
        if !nodes.contains_key(&node) && host.served.is_none() && host.unfit_since < Some(now) {
            self.rented.edit(&host.name.clone(), |host| host.unfit_since = Some(now));
        }
        Some(node)
    }

    /// Returns the host as it is after a `sighting`. One that we have no record of is adopted.
    pub(super) fn observe_host(
        &mut self,
        id: &GroupId,
        name: &HostName,
        sighting: &Observation,
        now: Time,
    ) -> Option<Host> {
        use HostState::*;
        let Group { settings, mishap, .. } = self.groups.get(id)?;
        let known = self.rented.get(name);
        let adopted =
            || Host { unheard_since: Some(now), ..Host::ordered(name.clone(), settings, now) };
        let before = known.cloned().unwrap_or_else(adopted);
        let mut host = before.after(sighting, now);
        let after = host.state;
        let went = |from, to| before.state == from && after == to;
        let whose = format!("for {}, at {} an hour", settings.name, host.price_per_hour);
        // An instance can come and go between two looks, and leave only a scrub and AWS's reason.
        let ended_unseen = went(Launching, Scrubbing)
            && mishap.as_ref().is_some_and(|mishap| mishap.at >= before.since);
        if known.is_none() {
            self.tell(EventKind::Adopted, host.title(), &whose, now);
        } else if before.allocation.is_none() {
            self.groups.edit(id, |group| group.setback = None);
            self.tell(EventKind::Bought, host.title(), &format!("{name}, {whose}"), now);
        }
        if ended_unseen || (before.is_open() && before.node() != host.node()) {
            let failure = self.fail(before.clone(), ENDED_BY_AWS, now).failure;
            host.failure = failure.filter(|_| after == Scrubbing);
        }
        if went(Scrubbing, Launching) && !before.rates.is_billed() {
            self.groups.edit(id, |group| group.timings.scrub.add(now.since(before.since)));
        } else if went(Launching, Booting) {
            // A launch takes any free host, so the others are only waiting their turn.
            self.restart_timeouts(
                id,
                |other| other.state == Launching && other.failure.is_none(),
                now,
            );
        }
        if after == Released {
            let rented = brief(host.since.since(host.began()));
            let detail = format!("after {rented}, which cost {}", host.cost(now));
            self.tell(EventKind::Released, host.title(), &detail, now);
        }
        Some(host)
    }
}
