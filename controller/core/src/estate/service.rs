//! Whether each host's node is in service, on its way there, or has failed to serve.
//!
//! What is found here is the [`Evidence`](tartfleet_model::Evidence) that a group buys against.

use std::time::Duration;

use tartfleet_model::{
    Admission, Check, EventKind, Group, Health, Host, HostState, ImageReport, ImageState, NodeName,
    RUNNERS_IN_VAIN, Runner, Time, printable, time::brief,
};

use crate::Cluster;

/// A node that has pulled for this long is not waited for, whatever progress it shows.
const LONGEST_START: Duration = Duration::from_hours(12);

impl Cluster {
    /// Takes in how each host's node is doing.
    pub(super) fn judge_hosts(&mut self, now: Time) {
        let judged = self.rented.hosts.values().filter_map(|stored| {
            let host = self.judged(stored, now);
            // Its node may have joined since, or a change may have been stored only in part.
            let node = host.node().and_then(|name| self.nodes.get(&name));
            let astray = node.is_some_and(|node| node.leaving.is_some() == host.is_open());
            Some(host).filter(|it| it != stored || astray)
        });
        for mut host in judged.collect::<Vec<_>>() {
            if host.state == HostState::Working && host.served.is_none() {
                self.note_first_service(&mut host, now);
            }
            let had_failed =
                self.rented.hosts.get(&host.name).is_some_and(|it| it.failure.is_some());
            if had_failed && host.failure.is_none() {
                self.rented.groups.edit(&host.group, |group| group.retract_failure(&host));
            }
            self.put_host(host, now);
        }
        let starting = self.rented.hosts.values().filter(|it| it.state == HostState::Booting);
        let pulls = starting.filter_map(|it| Some((it.name.clone(), self.pull_on(it)?.clone())));
        self.rented.pulls = pulls.collect();

        let overdue = self.rented.hosts.values().filter(|it| self.has_run_out_of_time(it, now));
        for host in overdue.cloned().collect::<Vec<_>>() {
            let waited = brief(now.since(host.unfit_since.unwrap_or(now)));
            let why = format!("{}, and nothing has changed for {waited}", self.waits_for(&host));
            let host = self.failed(host, &why, now);
            self.put_host(host, now);
        }
        self.forgive_groups_that_serve(now);
    }

    fn judged(&self, stored: &Host, now: Time) -> Host {
        use HostState::*;
        let mut host = stored.clone();
        let node = host.node().filter(|_| (Booting..=Drained).contains(&host.state));
        match node.as_ref().and_then(|it| self.is_fit(it)) {
            Some(true) => (host.unfit_since, host.failure) = (None, None),
            Some(false) if self.has_progressed(&host, now) => {
                (host.unfit_since, host.failure) = (Some(now), None)
            }
            Some(false) => host.unfit_since = host.unfit_since.or(Some(now)),
            None => {}
        }
        // A host that is on its way out for its failure stays marked, so that it is counted once.
        if !host.is_open() {
            host.failure.clone_from(&stored.failure);
        }
        let presence = node.as_ref().and_then(|name| self.presence.get(name));
        host.unheard_since.take_if(|_| presence.is_some_and(|it| it.heard.is_some()));
        // A node is not to blame for the time that no controller was there to hear it.
        host.unfit_since = host.unfit_since.map(|since| since.max(self.listening_since));
        // A record of an older release does not say when its node came into service.
        if (Working..=Surplus).contains(&host.state) && host.served.is_none() {
            host.served = Some(host.since);
        }
        let state = match host.state {
            Booting if host.unfit_since.is_none() => Working,
            Draining | Drained if self.is_vacant(&host, now) => Drained,
            Drained => Draining,
            same => same,
        };
        host.entering(state, now)
    }

    /// `None` for a node that this leader has yet to hear, or to miss.
    fn is_fit(&self, name: &NodeName) -> Option<bool> {
        let sound = self.nodes.get(name).filter(|it| it.health == Health::Ready);
        if sound.is_none_or(|node| node.quarantine.is_some()) {
            return Some(false);
        }
        Some(self.presence.get(name)?.status.as_ref()?.checks.iter().all(Check::allows_work))
    }

    fn pull_on(&self, host: &Host) -> Option<&ImageReport> {
        let presence = self.presence.get(&host.node()?).filter(|it| it.attending)?;
        let pulls = presence.status.as_ref()?.images.iter();
        // Of several, the one that is being downloaded begins with its percentage.
        pulls.filter(|it| it.state == ImageState::Fetching).min_by_key(|it| &it.detail)
    }

    /// Whether a new node's pull has moved on since it was last judged.
    fn has_progressed(&self, host: &Host, now: Time) -> bool {
        let pulls = self.rented.pulls.get(&host.name).zip(self.pull_on(host));
        pulls.is_some_and(|(before, present)| before != present)
            && now.since(host.since) < LONGEST_START
    }

    /// What stands between a host and a node in service.
    pub(super) fn waits_for(&self, host: &Host) -> String {
        let Some(name) = host.node() else {
            return match host.state {
                HostState::Buying => "it is not ready for an instance".into(),
                _ => "no instance has started on it".into(),
            };
        };
        let Some(node) = self.nodes.get(&name) else { return "its node has not joined".into() };
        let Some(status) = self.presence.get(&name).and_then(|it| it.status.as_ref()) else {
            return "its node has joined, but tarter has not reported".into();
        };
        let image = self.pull_on(host).map(|it| ("is pulling", it)).or_else(|| {
            Some(("cannot pull", status.images.iter().find(|it| it.state == ImageState::Failed)?))
        });
        let what = match (image, status.checks.iter().find(|it| !it.allows_work())) {
            _ if node.health != Health::Ready => "its node is silent".into(),
            _ if node.quarantine.is_some() => "its node is quarantined".into(),
            (Some((verb, it)), _) if host.served.is_none() => {
                format!("its node {verb} {}: {}", it.image, it.detail)
            }
            (_, Some(it)) => format!("its node's check `{}` says: {}", it.name, it.detail),
            _ => "its node is not in service".into(),
        };
        printable(&what, 400)
    }

    fn note_first_service(&mut self, host: &mut Host, now: Time) {
        let is_first_instance = !host.rates.has_had_scrub();
        let capacity = host.node().and_then(|name| Some(self.nodes.get(&name)?.capacity));
        self.rented.groups.edit(&host.group, |group| {
            group.count_service(host, capacity);
            if let Some(swap) = &host.swap {
                group.rollout.failed_swaps = 0;
                group.timings.swap.add(now.since(swap.began));
            } else if is_first_instance && host.launched.is_some() {
                group.timings.ready.add(now.since(host.ordered));
            }
        });
        (host.served, host.swap) = (Some(now), None);
    }

    fn has_run_out_of_time(&self, host: &Host, now: Time) -> bool {
        let Some(group) = self.rented.groups.get(&host.group) else { return false };
        let timeout = group.settings.ready_timeout;
        let is_cordoned = || {
            let node = host.node().and_then(|name| self.nodes.get(&name));
            node.is_some_and(|it| it.admission() != Admission::Open)
        };
        let is_due = match host.state {
            _ if host.failure.is_some() || !host.is_overdue(timeout, now) => false,
            // These wait on the scaler, and are not to blame while it may do nothing.
            HostState::Buying | HostState::Launching => {
                host.allocation.is_some()
                    && group.may_launch(now)
                    && group.rests_until().is_none_or(|end| now.since(end) >= timeout)
                    && !self.fleet.scaling.dry_run
            }
            _ => host.is_open() && !is_cordoned(),
        };
        is_due && self.is_watched(&host.group, now)
    }

    /// Marks a host as having failed to serve, and counts that against its group once.
    pub(super) fn failed(&mut self, host: Host, why: &str, now: Time) -> Host {
        if host.failure.is_some() {
            return host;
        }
        self.note(EventKind::Failed, host.title(), why, now);
        self.rented.groups.edit(&host.group, |group| match &host.swap {
            _ if host.is_outdated() => {}
            // A scrub also updates the firmware, so the AMI gets a try after one.
            Some(_) if group.evidence.has_had_node => {
                group.rollout.failed_swaps = group.rollout.failed_swaps.saturating_add(1)
            }
            _ => group.count_failure(&host, format!("{}: {why}", host.title()), now),
        });
        Host { failure: Some(why.into()), ..host }
    }

    /// A quiet group has no job to show that a failure is over, so a node that lasts does instead.
    fn forgive_groups_that_serve(&mut self, now: Time) {
        let is_waiting = |it: &Group| it.failed_nodes > 0 && it.evidence.is_proven;
        for id in self.rented.groups.keys_where(is_waiting) {
            let has_lasted = |host: &Host| {
                let group = self.rented.groups.get(&id);
                (host.state, host.unfit_since, host.is_outdated())
                    == (HostState::Working, None, false)
                    && group.is_some_and(|it| it.is_cleared_by(host, it.youth(), now))
            };
            if self.rented.hosts_in(&id).any(has_lasted) {
                self.rented.groups.edit(&id, Group::forgive);
            }
        }
    }

    pub(crate) fn count_end_on_host(&mut self, runner: &Runner) {
        let host = runner.node.as_ref().and_then(|node| self.rented.host_of(node));
        let is_unproven = |host: &&Host| {
            self.rented.groups.get(&host.group).is_some_and(|it| !it.evidence.is_proven)
        };
        let host = host.filter(is_unproven).filter(|it| it.runners_in_vain < RUNNERS_IN_VAIN);
        if let Some(name) = host.filter(|_| runner.is_for_a_job()).map(|it| it.name.clone()) {
            self.rented.hosts.edit(&name, |host| host.runners_in_vain += 1);
        }
    }

    pub(super) fn count_pass_for_group(&mut self, runner: &Runner, now: Time) {
        let host = runner.node.as_ref().and_then(|node| self.rented.host_of(node));
        let in_doubt =
            |it: &&Host| self.rented.groups.get(&it.group).is_some_and(Group::is_in_doubt);
        if let Some(host) = host.filter(|it| !it.is_outdated()).filter(in_doubt).cloned() {
            self.rented.groups.edit(&host.group, |group| group.count_pass(&host, now));
        }
    }
}
