//! The node's health as its main loop sees it. Nothing here waits for a tool, a disk or a VM.

use std::{collections::BTreeSet, path::Path, sync::Arc, time::Duration};

use tartfleet_model::base::{Check, CheckState, ImageRef, RunnerName, Time, count};
use tartfleet_model::node::{Assignment, CapacityType, NodeStatus, VmReport};
use tartfleet_model::runner::{Phase, Reason};
use tartfleet_service::clock::system_time;
use tokio::{
    sync::watch,
    task::JoinSet,
    time::{Instant, sleep_until, timeout},
};

use super::{
    clock::Clock,
    daemon_checks::{self, SAVE_INTERVAL},
    findings::{Findings, HostFault, NodeState},
    host_checks::{HostChecks, keep_checking_host},
    maintenance::NEEDS_REBOOT,
    saved::SavedHealth,
    tester::Tester,
};
use crate::{
    Shared, caches::volume, host::labels::labels, isolation::correct_isolation_check,
    link::Connection, publish, survey::Survey,
};

pub struct Monitor {
    shared: Arc<Shared>,
    clock: Clock,
    test_since: Option<Time>,
    /// The assigned images, most urgent first, which is the order to test them in.
    wanted_images: Vec<ImageRef>,
    host: watch::Receiver<HostChecks>,
    findings: watch::Sender<Findings>,
    new_findings: watch::Receiver<Findings>,
    test_slots: watch::Receiver<u32>,
    node_state: watch::Sender<NodeState>,
    saved: watch::Sender<SavedHealth>,
    /// When the main loop last showed `doctor` that it is running, and when it next has to.
    alive: Time,
    next_alive: Instant,
    /// The runners whose start, good or bad, has been taken into account.
    counted: BTreeSet<RunnerName>,
}

impl Monitor {
    /// Starts its tasks among `helpers`, and waits up to `time_limit` for the host's first answers.
    pub async fn start(
        shared: &Arc<Shared>,
        state_dir: &Path,
        survey: watch::Receiver<Survey>,
        helpers: &mut JoinSet<()>,
        time_limit: Duration,
    ) -> Self {
        let (results, mut host) = watch::channel(HostChecks::default());
        helpers.spawn(keep_checking_host(shared.clone(), results));
        let (boot_id, _) = tokio::join!(
            timeout(time_limit, shared.tools.boot_id()),
            timeout(time_limit, host.changed())
        );
        let saved = SavedHealth::of_boot(state_dir, boot_id.ok().and_then(Result::ok));
        let (slots, test_slots) = watch::channel(0);
        let (findings, new_findings) = watch::channel(saved.findings.clone());
        let this = Self {
            shared: shared.clone(),
            clock: Clock::default(),
            test_since: None,
            wanted_images: Vec::new(),
            host,
            findings,
            new_findings,
            test_slots,
            node_state: watch::Sender::default(),
            saved: watch::Sender::new(saved),
            alive: system_time(),
            next_alive: Instant::now() + SAVE_INTERVAL,
            counted: BTreeSet::new(),
        };
        let (node_state, findings) = (this.node_state.subscribe(), this.findings.clone());
        let tester = Tester { shared: shared.clone(), node_state, survey, findings, slots };
        helpers.spawn(tester.keep_testing());
        helpers.spawn(SavedHealth::keep(state_dir.into(), this.saved.subscribe()));
        this
    }

    /// Takes in an assignment that has just arrived.
    pub fn observe(&mut self, assignment: &Assignment) {
        self.clock.compare(assignment.sent, system_time());
        self.test_since = assignment.test_since;
        self.wanted_images = assignment
            .images
            .iter()
            .filter(|wanted| !wanted.is_spare)
            .map(|wanted| wanted.image.clone())
            .collect();
    }

    /// Waits until there may be something new to report. Safe to cancel.
    pub async fn changed(&mut self) {
        tokio::select! {
            Ok(()) = self.host.changed() => {}
            Ok(()) = self.new_findings.changed() => {}
            Ok(()) = self.test_slots.changed() => {}
            () = sleep_until(self.next_alive) => {
                self.alive = system_time();
                self.next_alive = Instant::now() + SAVE_INTERVAL;
            }
        }
    }

    /// Learns from the rest of a status, and adds the node's health to it. `live` has the
    /// runners that hold a slot, some of which may have no report yet.
    pub fn complete(
        &mut self,
        status: &mut NodeStatus,
        live: &BTreeSet<RunnerName>,
        connection: &Connection,
    ) {
        self.shared.isolation.retain(live);
        status.capacity.slots =
            status.capacity.slots.min(self.shared.isolation.slots(&self.shared.options));
        let live = live.len();
        self.learn_from(&status.vms, status.foreign_vms);
        let (host, findings) = (self.host.borrow().clone(), self.findings.borrow().clone());
        status.checks.extend(host.checks);
        if self.shared.isolation.withholds_a_slot(&self.shared.options) {
            status.checks.iter_mut().for_each(correct_isolation_check);
        }
        status.checks.push(self.clock.check());
        status.checks.push(self.shared.guest_warnings.check(status));

        let is_up = |vm: &&VmReport| vm.phase != Phase::Creating && !vm.phase.has_ended();
        let pinned =
            |image| status.images.iter().find(|report| &report.image == image)?.pinned.clone();
        let node_state = NodeState {
            images: self.wanted_images.iter().filter_map(pinned).collect(),
            test_since: self.test_since,
            taken: status.foreign_vms.saturating_add(live.try_into().unwrap_or(u32::MAX)),
            starting: live > status.vms.iter().filter(is_up).count(),
            has_failed_check: status.checks.iter().any(|check| check.state == CheckState::Failed),
        };
        status.checks.extend(findings.checks(!node_state.images.is_empty()));
        status.foreign_vms = status.foreign_vms.saturating_add(*self.test_slots.borrow());
        let options = &self.shared.options;
        status.labels = labels(host.processor.as_deref(), host.macos.as_ref(), &options.labels);
        status.tenure =
            if host.is_ec2 || options.rented { CapacityType::Rented } else { CapacityType::Owned };
        status.macos = host.macos;
        status.booted = host.booted;
        let is_cured_by_reboot = |check: &&Check| {
            check.name == "slots" && findings.is_leak_confirmed
                || check.cure.as_deref() == Some(NEEDS_REBOOT)
        };
        let wanted_for = status.checks.iter().find(is_cured_by_reboot);
        status.reboot.get_or_insert_default().wanted_for =
            wanted_for.map(|check| format!("{}: {}", check.name, check.detail));
        status.has_softnet = host.protection.has_softnet();
        status.passed_test = findings.passed_test;

        let mut daemon_checks =
            daemon_checks::with_controller(connection, findings.is_quarantined(&node_state));
        let no_caches = status.caches.as_ref().and_then(|caches| caches.unavailable.as_deref());
        daemon_checks.extend(no_caches.map(volume::warning));
        publish(&self.node_state, node_state);
        let boot_id = self.saved.borrow().boot_id.clone();
        let (checks, alive) = (status.checks.clone(), self.alive);
        publish(&self.saved, SavedHealth { boot_id, findings, checks, daemon_checks, alive });
    }

    /// A runner's VM that boots proves as much as a test VM. One that does not may show a fault.
    fn learn_from(&mut self, vms: &[VmReport], foreign_vms: u32) {
        self.counted.retain(|name| vms.iter().any(|vm| vm.name == *name));
        let heard = count(vms.iter().filter(|vm| vm.guest_heard));
        for vm in vms {
            let failure =
                vm.outcome.as_ref().filter(|outcome| outcome.reason == Reason::StartFailed);
            if !(vm.guest_heard || failure.is_some()) || !self.counted.insert(vm.name.clone()) {
                continue;
            }
            self.findings.send_modify(|findings| match failure {
                None => findings.booted(foreign_vms.saturating_add(heard)),
                Some(failure) => {
                    let fault = HostFault::shown_by(&failure.detail);
                    findings.leaked_slots |= fault == Some(HostFault::LeakedSlots);
                    self.shared.recheck_host.notify_one();
                }
            });
        }
    }
}
