//! The node's health as its main loop sees it. Nothing here waits for a tool, a disk or a VM.

use std::{collections::BTreeSet, path::Path, sync::Arc, time::Duration};

use tartfleet_model::{
    Assignment, CheckState, ImageRef, NodeStatus, Phase, Reason, RunnerName, Tenure, Time,
    VmReport, count,
};
use tartfleet_service::clock::system_time;
use tokio::{
    sync::watch,
    task::JoinSet,
    time::{Instant, sleep_until, timeout},
};

use super::{
    clock::Clock,
    exam::{Exam, keep_examining},
    findings::{Findings, Situation, Trouble},
    memory::Memory,
    standing::{self, SAVE_INTERVAL},
    tester::Tester,
};
use crate::{
    Shared, host::labels::labels, isolation::admit_withheld_slot, link::Connection, publish,
    survey::Survey,
};

pub struct Monitor {
    shared: Arc<Shared>,
    clock: Clock,
    test_since: Option<Time>,
    /// Most urgent first, which is the order to test them in.
    wanted_images: Vec<ImageRef>,
    exam: watch::Receiver<Exam>,
    findings: (watch::Sender<Findings>, watch::Receiver<Findings>),
    test_slots: watch::Receiver<u32>,
    situation: watch::Sender<Situation>,
    memory: watch::Sender<Memory>,
    /// The latest sign of life for `doctor`, and when the next is due.
    alive: (Time, Instant),
    /// The runners whose start, good or bad, has been taken into account.
    judged: BTreeSet<RunnerName>,
}

impl Monitor {
    /// Starts its tasks among `helpers`, and gives the host `patience` for its first answers.
    pub async fn start(
        shared: &Arc<Shared>,
        state_dir: &Path,
        survey: watch::Receiver<Survey>,
        helpers: &mut JoinSet<()>,
        patience: Duration,
    ) -> Self {
        let (exams, mut exam) = watch::channel(Exam::default());
        helpers.spawn(keep_examining(shared.clone(), exams));
        let (boot_id, _) = tokio::join!(
            timeout(patience, shared.tools.boot_id()),
            timeout(patience, exam.changed())
        );
        let memory = Memory::of_boot(state_dir, boot_id.ok().and_then(Result::ok));
        let (slots, test_slots) = watch::channel(0);
        let this = Self {
            shared: shared.clone(),
            clock: Clock::default(),
            test_since: None,
            wanted_images: Vec::new(),
            exam,
            findings: watch::channel(memory.findings.clone()),
            test_slots,
            situation: watch::Sender::default(),
            memory: watch::Sender::new(memory),
            alive: (system_time(), Instant::now() + SAVE_INTERVAL),
            judged: BTreeSet::new(),
        };
        let (situation, findings) = (this.situation.subscribe(), this.findings.0.clone());
        let tester = Tester { shared: shared.clone(), situation, survey, findings, slots };
        helpers.spawn(tester.keep_testing());
        helpers.spawn(Memory::keep(state_dir.into(), this.memory.subscribe()));
        this
    }

    /// Takes in an assignment that has just arrived.
    pub fn hear(&mut self, assignment: &Assignment) {
        self.clock.compare(assignment.sent, system_time());
        self.test_since = assignment.test_since;
        self.wanted_images =
            assignment.images.iter().filter(|it| !it.is_spare).map(|it| it.image.clone()).collect();
    }

    /// Waits until there may be something new to report. Safe to cancel.
    pub async fn changed(&mut self) {
        tokio::select! {
            Ok(()) = self.exam.changed() => {}
            Ok(()) = self.findings.1.changed() => {}
            Ok(()) = self.test_slots.changed() => {}
            () = sleep_until(self.alive.1) => self.alive = (system_time(), Instant::now() + SAVE_INTERVAL),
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
        let (exam, findings) = (self.exam.borrow().clone(), self.findings.0.borrow().clone());
        status.checks.extend(exam.checks);
        if self.shared.isolation.withholds_a_slot(&self.shared.options) {
            status.checks.iter_mut().for_each(admit_withheld_slot);
        }
        status.checks.push(self.clock.check());
        status.checks.push(self.shared.guest_warnings.check(status));

        let is_up = |vm: &&VmReport| vm.phase != Phase::Creating && !vm.phase.has_ended();
        let pinned = |image| status.images.iter().find(|it| &it.image == image)?.pinned.clone();
        let situation = Situation {
            images: self.wanted_images.iter().filter_map(pinned).collect(),
            test_since: self.test_since,
            taken: status.foreign_vms.saturating_add(live.try_into().unwrap_or(u32::MAX)),
            starting: live > status.vms.iter().filter(is_up).count(),
            unwell: status.checks.iter().any(|check| check.state == CheckState::Failed),
        };
        status.checks.extend(findings.checks(!situation.images.is_empty()));
        status.foreign_vms = status.foreign_vms.saturating_add(*self.test_slots.borrow());
        let options = &self.shared.options;
        status.labels = labels(exam.processor.as_deref(), exam.macos.as_ref(), &options.labels);
        status.tenure = if exam.is_ec2 || options.rented { Tenure::Rented } else { Tenure::Owned };
        (status.macos, status.has_softnet) = (exam.macos, exam.protection.has_softnet());
        status.passed_test = findings.passed_test;

        let standing = standing::with_controller(connection, findings.is_quarantined(&situation));
        publish(&self.situation, situation);
        let boot_id = self.memory.borrow().boot_id.clone();
        let (checks, alive) = (status.checks.clone(), self.alive.0);
        publish(&self.memory, Memory { boot_id, findings, checks, standing, alive });
    }

    /// A runner's VM that boots proves as much as a test VM. One that does not may show a fault.
    fn learn_from(&mut self, vms: &[VmReport], foreign_vms: u32) {
        self.judged.retain(|name| vms.iter().any(|vm| vm.name == *name));
        let heard = count(vms.iter().filter(|vm| vm.guest_heard));
        for vm in vms {
            let failure = vm.outcome.as_ref().filter(|it| it.reason == Reason::StartFailed);
            if !(vm.guest_heard || failure.is_some()) || !self.judged.insert(vm.name.clone()) {
                continue;
            }
            self.findings.0.send_modify(|findings| match failure {
                None => findings.booted(foreign_vms.saturating_add(heard)),
                Some(failure) => {
                    let trouble = Trouble::shown_by(&failure.detail);
                    findings.leaked_slots |= trouble == Some(Trouble::LeakedSlots);
                    self.shared.examine_again.notify_one();
                }
            });
        }
    }
}
