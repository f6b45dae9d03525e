//! Host records: keeping them in step with AWS, and with the nodes that run on them.

use tartfleet_model::{
    Check, EventKind, Group, GroupId, Health, Host, HostName, HostState, HostView, NodeName,
    Sighting, Time, time::brief,
};

use super::{Rented, Review};
use crate::{Cluster, JoinRefused};

impl Cluster {
    /// Makes `key` that of the node whose instance STS knows as `principal`. An instance can prove
    /// that at any time, so this may be repeated, also with a new key.
    pub fn join_instance(&mut self, principal: &str, key: &str) -> Result<NodeName, JoinRefused> {
        let is_it = |host: &&Host| {
            host.instance.as_ref().is_some_and(|it| it.principal.as_deref() == Some(principal))
        };
        let host = self.rented.hosts.values().find(is_it).filter(|host| host.is_open());
        let name = host.and_then(Host::node);
        let name = name.ok_or_else(|| JoinRefused::UnknownInstance(principal.into()))?;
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
        let settings = &self.rented.groups.get(id)?.settings;
        let known = self.rented.hosts.get(name);
        let adopted =
            || Host { unheard_since: Some(now), ..Host::ordered(name.clone(), settings, now) };
        let before = known.cloned().unwrap_or_else(adopted);
        let host = before.after(sighting, now);
        let whose = format!("for {}, at {} an hour", settings.name, host.price_per_hour);
        if known.is_none() {
            self.note(EventKind::Adopted, host.title(), &whose, now);
        } else if before.allocation.is_none() {
            self.rented.groups.edit(id, |group| group.setback = None);
            self.note(EventKind::Bought, host.title(), &format!("{name}, {whose}"), now);
        }
        if host.state == HostState::Released {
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
        let node = host.node().filter(|_| host.state < HostState::Terminating);
        if let Some(gone) = before.and_then(Host::node).filter(|it| Some(it) != node.as_ref()) {
            self.rented.by_node.remove(&gone);
            self.forget_node(&gone, "its instance has been terminated", now);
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

    /// Takes in how each host's node is doing.
    pub(super) fn judge_hosts(&mut self, now: Time) {
        use HostState::*;
        let judged = self.rented.hosts.values().filter_map(|stored| {
            let mut host = stored.clone();
            if (Booting..=Drained).contains(&host.state) {
                match self.is_fit(&host.node()?) {
                    Some(true) => host.unfit_since = None,
                    Some(false) => host.unfit_since = host.unfit_since.or(Some(now)),
                    None => {}
                }
            }
            let presence = host.node().and_then(|name| self.presence.get(&name));
            host.unheard_since.take_if(|_| presence.is_some_and(|it| it.heard.is_some()));
            // A node is not to blame for the time that no controller was there to hear it.
            host.unfit_since = host.unfit_since.map(|since| since.max(self.listening_since));
            let state = match host.state {
                Booting if host.unfit_since.is_none() => Working,
                Draining | Drained if self.is_vacant(&host, now) => Drained,
                Drained => Draining,
                same => same,
            };
            // Its node may have joined since, or a change may have been stored only in part.
            let node = host.node().and_then(|name| self.nodes.get(&name));
            let astray = node.is_some_and(|node| node.leaving.is_some() == host.is_open());
            Some(host.entering(state, now)).filter(|it| it != stored || astray)
        });
        for host in judged.collect::<Vec<_>>() {
            self.put_host(host, now);
        }
        let Rented { groups, hosts, .. } = &mut self.rented;
        for host in hosts.values().filter(|it| it.state == Working && it.unfit_since.is_none()) {
            let has_lasted = |it: &Group| {
                it.failed_nodes > 0
                    && host.since > it.last_failed_node
                    && now.since(host.since) >= it.settings.ready_timeout
            };
            if groups.get(&host.group).is_some_and(has_lasted) {
                groups.edit(&host.group, |group| group.failed_nodes = 0);
            }
        }
    }

    /// `None` for a node that this leader has yet to hear, or to miss.
    fn is_fit(&self, name: &NodeName) -> Option<bool> {
        let sound = self.nodes.get(name).filter(|it| it.health == Health::Ready);
        if sound.is_none_or(|node| node.quarantine.is_some()) {
            return Some(false);
        }
        Some(self.presence.get(name)?.status.as_ref()?.checks.iter().all(Check::allows_work))
    }

    /// Oldest first. `all` adds those that have been released.
    pub fn host_views(&self, all: bool, now: Time) -> Vec<HostView> {
        let released = self.rented.released.values().filter(|_| all);
        let mut hosts: Vec<_> = released.chain(self.rented.hosts.values()).collect();
        hosts.sort_by_key(|host| host.began());
        let views = hosts.into_iter().map(|host| HostView {
            node_group: self.rented.groups.get(&host.group).map(|it| it.settings.name.clone()),
            releasable_from: host.releasable_from(),
            cost: host.cost(now),
            host: host.clone(),
        });
        views.collect()
    }
}
