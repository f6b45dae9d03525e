//! Whether each host's node is in service, on its way there, or has failed to serve.
//!
//! What is found here is the [`Evidence`](tartfleet_model::host::Evidence) that limits what a group
//! may buy.

use std::time::Duration;

use tartfleet_model::base::{NodeName, Time, brief, printable};
use tartfleet_model::host::{Group, Host, HostState, RUNNERS_IN_VAIN};
use tartfleet_model::node::{Admission, Health, ImageReport, ImageState};
use tartfleet_model::runner::Runner;
use tartfleet_model::view::EventKind;

use super::Hosts;
use crate::state::{nodes::Nodes, seen::Seen};

/// A node that has pulled for this long is not waited for, whatever progress it shows.
const LONGEST_START: Duration = Duration::from_hours(12);

impl Hosts {
    /// The hosts that have to change, given how their nodes are doing, as they should now be.
    pub fn out_of_step(&self, seen: Seen, now: Time) -> Vec<Host> {
        let changed = self.rented.values().filter_map(|stored| {
            let host = self.evaluate(stored, seen, now);
            // Its node may have joined since, or a change may have been stored only in part.
            let node = host.node().and_then(|name| seen.nodes.get(&name));
            let is_node_astray = node.is_some_and(|node| node.leaving.is_some() == host.is_open());
            (host != *stored || is_node_astray).then_some(host)
        });
        changed.collect()
    }

    fn evaluate(&self, stored: &Host, seen: Seen, now: Time) -> Host {
        use HostState::*;
        let mut host = stored.clone();
        let node = host.node().filter(|_| (Booting..=Drained).contains(&host.state));
        match node.as_ref().and_then(|name| is_fit(name, seen.nodes)) {
            Some(false) if !self.has_progressed(&host, seen.nodes, now) => {
                host.unfit_since.get_or_insert(now);
            }
            Some(is_fit) => {
                host.unfit_since = (!is_fit).then_some(now);
                // A host that is on its way out for its failure stays marked, so that it is counted
                // once.
                host.failure.take_if(|_| stored.is_open());
            }
            None => {}
        }
        host.unheard_since.take_if(|_| node.is_some_and(|name| seen.nodes.heard(&name).is_some()));
        // A node is not to blame for the time that no controller was there to hear it.
        host.unfit_since = host.unfit_since.map(|since| since.max(seen.clock.listening_since()));
        // A record of an older release does not say when its node came into service.
        if (Working..=Surplus).contains(&host.state) && host.served.is_none() {
            host.served = Some(host.since);
        }
        let state = match host.state {
            Booting if host.unfit_since.is_none() => Working,
            Draining | Drained if self.is_safe_to_terminate(&host, seen, now) => Drained,
            Drained => Draining,
            same => same,
        };
        host.entering(state, now)
    }

    /// Whether a new node's pull has moved on since it was last looked at.
    fn has_progressed(&self, host: &Host, nodes: &Nodes, now: Time) -> bool {
        let pulls = self.pulls.get(&host.name).zip(pull_on(host, nodes));
        pulls.is_some_and(|(before, present)| before != present)
            && now.since(host.since) < LONGEST_START
    }

    /// Credits the group of a host that has come into service, or has recovered from a failure.
    pub fn count_service(&mut self, host: &mut Host, nodes: &Nodes, now: Time) {
        if host.state == HostState::Working && host.served.is_none() {
            let is_first_instance = !host.rates.has_had_scrub();
            let capacity = host.node().and_then(|name| Some(nodes.get(&name)?.capacity));
            self.groups.edit(&host.group, |group| {
                group.count_service(host, capacity);
                if let Some(swap) = &host.swap {
                    group.rollout.failed_swaps = 0;
                    group.timings.swap.add(now.since(swap.began));
                } else if is_first_instance && host.launched.is_some() {
                    group.timings.ready.add(now.since(host.ordered));
                }
            });
            host.served = Some(now);
            host.swap = None;
        }
        let had_failed = self.rented.get(&host.name).is_some_and(|stored| stored.failure.is_some());
        if had_failed && host.failure.is_none() {
            self.groups.edit(&host.group, |group| group.retract_failure(host));
        }
    }

    /// Remembers how far each starting node's pull has got.
    pub fn observe_pulls(&mut self, nodes: &Nodes) {
        let starting = self.rented.values().filter(|host| host.state == HostState::Booting);
        let pulls =
            starting.filter_map(|host| Some((host.name.clone(), pull_on(host, nodes)?.clone())));
        self.pulls = pulls.collect();
    }

    /// The hosts that have shown no progress for their group's `ready_timeout`.
    pub fn overdue(&self, seen: Seen, now: Time) -> Vec<Host> {
        let overdue = self.rented.values().filter(|host| {
            let Some(group) = self.group(&host.group) else { return false };
            let timeout = group.settings.ready_timeout;
            let is_cordoned = || {
                let node = host.node().and_then(|name| seen.nodes.get(&name));
                node.is_some_and(|node| node.admission() != Admission::Open)
            };
            let is_due = match host.state {
                _ if host.failure.is_some() || !host.is_overdue(timeout, now) => false,
                // These wait on the scaler, and are not to blame while it may do nothing.
                HostState::Buying | HostState::Launching => {
                    host.allocation.is_some()
                        && group.may_launch(now)
                        && group.rests_until().is_none_or(|end| now.since(end) >= timeout)
                        && !seen.fleet.scaling.dry_run
                }
                _ => host.is_open() && !is_cordoned(),
            };
            is_due && self.is_watched(&host.group, now)
        });
        overdue.cloned().collect()
    }

    pub fn time_out(&mut self, host: Host, nodes: &Nodes, now: Time) -> Host {
        let waited = brief(now.since(host.unfit_since.unwrap_or(now)));
        let why = format!("{}, and nothing has changed for {waited}", waits_for(&host, nodes));
        self.fail(host, &why, now)
    }

    /// Marks a host as having failed to serve, and counts that against its group once.
    pub(super) fn fail(&mut self, host: Host, why: &str, now: Time) -> Host {
        if host.failure.is_some() {
            return host;
        }
        self.tell(EventKind::Failed, host.title(), why, now);
        self.groups.edit(&host.group, |group| match &host.swap {
            _ if host.is_outdated() => {}
            // The swap is blamed first. A scrub also updates the firmware, so the AMI may work
            // after one.
            Some(_) if group.evidence.has_had_node => {
                group.rollout.failed_swaps = group.rollout.failed_swaps.saturating_add(1)
            }
            _ => group.count_failure(&host, format!("{}: {why}", host.title()), now),
        });
        Host { failure: Some(why.into()), ..host }
    }

    /// A quiet group has no job to show that a failure is over, so a node that lasts shows it
    /// instead.
    pub fn forgive_groups_that_serve(&mut self, now: Time) {
        let has_lasted = |group: &Group, host: &Host| {
            host.state == HostState::Working
                && host.unfit_since.is_none()
                && !host.is_outdated()
                && group.is_cleared_by(host, group.youth(), now)
        };
        let is_cleared = |group: &Group| {
            group.failed_nodes > 0
                && group.evidence.is_proven
                && self.in_group(&group.settings.id()).any(|host| has_lasted(group, host))
        };
        for id in self.groups.keys_where(is_cleared) {
            self.groups.edit(&id, Group::forgive);
        }
    }

    /// Counts the runners that end on a host of a group where no job has passed yet.
    pub fn count_runner_end(&mut self, runner: &Runner) {
        if let Some(host) = self.of_runner(runner)
            && runner.is_for_a_job()
            && host.runners_in_vain < RUNNERS_IN_VAIN
            && self.group(&host.group).is_some_and(|group| !group.evidence.is_proven)
        {
            self.rented.edit(&host.name.clone(), |host| host.runners_in_vain += 1);
        }
    }
}

/// `None` for a node that is stored as ready, and has not reported to this leader yet, and for one
/// that is away in a reboot.
fn is_fit(name: &NodeName, nodes: &Nodes) -> Option<bool> {
    match nodes.get(name) {
        Some(node) if node.is_excused() => None,
        Some(node) if node.health == Health::Ready && node.quarantine.is_none() => {
            nodes.session(name)?.checks_pass()
        }
        _ => Some(false),
    }
}

fn pull_on<'a>(host: &Host, nodes: &'a Nodes) -> Option<&'a ImageReport> {
    let pulls = nodes
        .connected(&host.node()?)?
        .images()
        .filter(|image| image.state == ImageState::Fetching);
    // Of several, the one that is being downloaded sorts first, as its detail begins with a
    // percentage.
    pulls.min_by_key(|pull| &pull.detail)
}

/// Says what stands between a host and a node in service.
pub fn waits_for(host: &Host, nodes: &Nodes) -> String {
    let Some(name) = host.node() else {
        return match host.state {
            HostState::Buying => "it is not ready for an instance".into(),
            _ => "no instance has started on it".into(),
        };
    };
    let Some(node) = nodes.get(&name) else { return "its node has not joined".into() };
    let Some(status) = nodes.status(&name) else {
        return "its node has joined, but tarter has not reported".into();
    };
    let failed = status.images.iter().find(|image| image.state == ImageState::Failed);
    let pull = pull_on(host, nodes).map(|image| ("is pulling", image));
    let pull = pull.or(failed.map(|image| ("cannot pull", image)));
    let what = match (pull, status.checks.iter().find(|check| !check.allows_work())) {
        _ if node.health != Health::Ready => "its node is silent".into(),
        _ if node.quarantine.is_some() => "its node is quarantined".into(),
        (Some((verb, pull)), _) if host.served.is_none() => {
            format!("its node {verb} {}: {}", pull.image, pull.detail)
        }
        (_, Some(check)) => format!("its node's check `{}` says: {}", check.name, check.detail),
        _ => "its node is not in service".into(),
    };
    printable(&what, 400)
}
