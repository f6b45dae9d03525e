//! Host records: keeping them in step with AWS, and with the nodes that run on them.

use tartfleet_model::{
    EventKind, Group, GroupId, Host, HostName, HostState, HostView, NodeName, Sighting, Time,
    time::brief,
};

use super::Review;
use crate::{Cluster, JoinRefused};

pub const ENDED_BY_AWS: &str = "AWS has ended its instance";

impl Cluster {
    /// Makes `key` that of the node whose instance STS knows as `principal`. An instance can prove
    /// that at any time, so this may be repeated, also with a new key.
    pub fn join_instance(&mut self, principal: &str, key: &str) -> Result<NodeName, JoinRefused> {
        let is_it = |host: &&Host| {
            host.instance.as_ref().is_some_and(|it| it.principal.as_deref() == Some(principal))
        };
        let host = self.rented.hosts.values().find(is_it).filter(|host| host.is_open());
        let found = host.and_then(|it| Some((it.name.clone(), it.node()?)));
        let (host, name) = found.ok_or_else(|| JoinRefused::UnknownInstance(principal.into()))?;
        // Its first join is progress, so what follows gets a time of its own.
        if !self.nodes.contains_key(&name) {
            let now = self.last_planned;
            self.rented.hosts.edit(&host, |it| {
                if it.served.is_none() && it.unfit_since < Some(now) {
                    it.unfit_since = Some(now);
                }
            });
        }
        self.rekey_node(&name, key);
        Ok(name)
    }

    pub(super) fn note_host(
        &mut self,
        id: &GroupId,
        name: &HostName,
        sighting: &Sighting,
        now: Time,
    ) -> Option<()> {
        use HostState::*;
        let Group { settings, mishap, .. } = self.rented.groups.get(id)?;
        let known = self.rented.hosts.get(name);
        let adopted =
            || Host { unheard_since: Some(now), ..Host::ordered(name.clone(), settings, now) };
        let before = known.cloned().unwrap_or_else(adopted);
        let mut host = before.after(sighting, now);
        let whose = format!("for {}, at {} an hour", settings.name, host.price_per_hour);
        // An instance can come and go between two surveys, and leave only a scrub and AWS's word.
        let ended_unseen = (before.state, host.state) == (Launching, Scrubbing)
            && mishap.as_ref().is_some_and(|it| it.at >= before.since);
        if known.is_none() {
            self.note(EventKind::Adopted, host.title(), &whose, now);
        } else if before.allocation.is_none() {
            self.rented.groups.edit(id, |group| group.setback = None);
            self.note(EventKind::Bought, host.title(), &format!("{name}, {whose}"), now);
        }
        if ended_unseen || (before.is_open() && before.node() != host.node()) {
            let failure = self.failed(before.clone(), ENDED_BY_AWS, now).failure;
            host.failure = failure.filter(|_| host.state == Scrubbing);
        }
        if (before.state, host.state) == (Scrubbing, Launching) && !before.rates.is_billed() {
            self.rented.groups.edit(id, |group| group.timings.scrub.add(now.since(before.since)));
        } else if (before.state, host.state) == (Launching, Booting) {
            // A launch takes any free host, so the others are only waiting their turn.
            self.restart_clocks(id, |it| it.state == Launching && it.failure.is_none(), now);
        }
        if host.state == Released {
            let (rented, cost) = (brief(host.since.since(host.began())), host.cost(now));
            let detail = format!("after {rented}, which cost {cost}");
            self.note(EventKind::Released, host.title(), &detail, now);
        }
        self.put_host(host, now);
        Some(())
    }

    /// Stores a host, and brings its node into line.
    pub(super) fn put_host(&mut self, host: Host, now: Time) {
        let before = self.rented.hosts.get(&host.name);
        let node = host.node().filter(|_| host.state <= HostState::Drained);
        if let Some(gone) = before.and_then(Host::node).filter(|it| Some(it) != node.as_ref()) {
            self.rented.by_node.remove(&gone);
            self.forget_node(&gone, "its instance has been terminated or given a new disk", now);
        }
        if let Some(node) = node {
            self.edit_node(&node, |record| {
                record.leaving = (!host.is_open()).then(|| record.leaving.unwrap_or(now));
            });
            self.touched_nodes.insert(node.clone());
            self.rented.by_node.insert(node, host.name.clone());
        }
        if host.state == HostState::Released || self.rented.released.contains_key(&host.name) {
            self.rented.review = Review::default();
        }
        let (from, to) = match host.state {
            HostState::Released => (&mut self.rented.hosts, &mut self.rented.released),
            _ => (&mut self.rented.released, &mut self.rented.hosts),
        };
        from.remove(&host.name);
        to.put(host.name.clone(), host);
    }

    /// Oldest first. `all` adds those that have been released.
    pub fn host_views(&self, all: bool, now: Time) -> Vec<HostView> {
        let released = self.rented.released.values().filter(|_| all);
        let mut hosts: Vec<_> = released.chain(self.rented.hosts.values()).collect();
        hosts.sort_by_key(|host| host.began());
        let views = hosts.into_iter().map(|host| HostView {
            node_group: self.rented.groups.get(&host.group).map(|it| it.settings.name.clone()),
            startup: (host.is_open() && host.unfit_since.is_some()).then(|| self.waits_for(host)),
            releasable_from: host.releasable_from(),
            cost: host.cost(now),
            host: host.clone(),
        });
        views.collect()
    }
}
