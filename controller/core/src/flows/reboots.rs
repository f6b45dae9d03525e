//! A reboot, from the request to the Mac's return: it takes its turn, drains, is ordered, and ends
//! once a new boot has passed its checks. The admission that an operator set is never touched, so
//! the node returns to it.

use tartfleet_model::base::{CheckState, NodeName, Time, count};
use tartfleet_model::node::{Health, Reboot, RebootId, RebootStage};
use tartfleet_model::view::{EventKind, Problem};

use crate::cluster::Cluster;

/// What a reboot waits for.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum RebootWait {
    Turn,
    /// The node is not connected, and has not been told to reboot.
    Node,
    Jobs(u32),
    HeldVm,
    /// A VM of ours that has no job is stopping.
    IdleVm,
    /// A VM that belongs to no runner. The node may have said which.
    OtherVm(Option<String>),
    Shutdown,
    Return,
    /// The name of a check that does not pass yet, and its finding.
    Check(String),
    /// A person has to deal with a refusal.
    Person,
}

impl Cluster {
    pub(super) fn advance_reboots(&mut self, now: Time) {
        for name in self.nodes.keys_where(|node| node.reboot.is_some()) {
            self.advance_reboot(&name, now);
        }
        self.begin_due_reboots(now);
        let wishes = self.nodes.reboot_wishes(&self.settings, now).into_iter();
        let granted = wishes.filter(|(.., delay)| delay.is_none());
        for (name, why) in Vec::from_iter(granted.map(|(name, why, _)| (name.clone(), why.clone())))
        {
            let reboot = self.new_reboot(&name, None, Some(why), now);
            self.nodes.count_own_reboot(&name, now);
            self.store_new_reboot(&name, Reboot { stage: RebootStage::Draining, ..reboot }, now);
        }
    }

    pub(super) fn begin_due_reboots(&mut self, now: Time) {
        for name in self.nodes.due_for_reboot() {
            self.enter_reboot_stage(&name, RebootStage::Draining, "it drains for its reboot", now);
        }
    }

    /// A queued reboot that is a batch of its own.
    pub(super) fn new_reboot(
        &mut self,
        name: &NodeName,
        by: Option<NodeName>,
        reason: Option<String>,
        now: Time,
    ) -> Reboot {
        let id = RebootId(self.rng.u32(..));
        Reboot {
            id,
            batch: id,
            max_unavailable: 1,
            by,
            reason,
            asked: now,
            boot_id: self.nodes.reboot_status(name).and_then(|status| status.boot_id.clone()),
            stage: RebootStage::Queued,
            since: now,
            is_late: false,
            refusal: None,
        }
    }

    pub(super) fn store_new_reboot(&mut self, name: &NodeName, reboot: Reboot, now: Time) {
        let detail = format!("a reboot was {}", reboot.origin());
        self.events.record(EventKind::Rebooting, name, &detail, now);
        self.nodes.set_reboot(name, Some(reboot));
    }

    /// False while the Mac may be going down or starting. Once that is overdue, a person may give up
    /// on it.
    pub(super) fn may_call_off_reboot(&self, name: &NodeName) -> bool {
        self.nodes.reboot_of(name).is_none_or(|reboot| {
            !reboot.excuses_absence()
                || matches!(self.reboot_wait(name, reboot), Some(RebootWait::OtherVm(_)))
        })
    }

    pub(super) fn call_off_reboot(&mut self, name: &NodeName, now: Time) {
        if self.nodes.reboot_of(name).is_some() {
            self.nodes.pause_own_reboots(name, now);
            self.end_reboot(name, EventKind::Rebooting, "its reboot was called off", now);
        }
    }

    fn advance_reboot(&mut self, name: &NodeName, now: Time) {
        use RebootStage::*;
        let Some(mut reboot) = self.nodes.reboot_of(name).cloned() else { return };
        let status = self.nodes.reboot_status(name).cloned();
        let boot_id = status.as_ref().and_then(|status| status.boot_id.clone());
        if reboot.boot_id.is_none() {
            reboot.boot_id.clone_from(&boot_id);
            self.nodes.set_reboot(name, Some(reboot.clone()));
        }
        let is_cured = reboot.by.is_none()
            && status.as_ref().is_some_and(|status| status.wanted_for.is_none());
        let obstacle = self.nodes.connected(name).and_then(|_| self.nodes.reboot_obstacle(name));
        let has_refused = status.is_some_and(|status| status.refused == Some(reboot.id));
        match (reboot.stage, self.reboot_wait(name, &reboot)) {
            _ if self.nodes.get(name).is_some_and(|node| node.leaving.is_some()) => {
                let why = "its reboot was called off, as the scaler is draining it";
                self.end_reboot(name, EventKind::Rebooting, why, now);
            }
            // Any new boot will do. So a store that has gone back in time causes no second reboot.
            (Queued | Draining | Ordered | Refused, _)
                if boot_id.is_some() && boot_id != reboot.boot_id =>
            {
                self.enter_reboot_stage(name, Checking, "the Mac has started again", now);
            }
            (Draining | Refused, _) if is_cured => {
                let why = "its reboot was called off, as it no longer needs one";
                self.end_reboot(name, EventKind::Rebooting, why, now);
            }
            (Draining, _) if obstacle.is_some() => self.refuse_reboot(name, reboot, obstacle, now),
            (Ordered, _) if has_refused => self.refuse_reboot(name, reboot, obstacle, now),
            (Draining, None) => {
                self.enter_reboot_stage(name, Ordered, "it is empty, and is told to reboot", now);
            }
            (Checking, None) => {
                self.end_reboot(
                    name,
                    EventKind::Rebooted,
                    "it is back, and passes its checks",
                    now,
                );
            }
            (Draining | Ordered | Checking, Some(wait)) => {
                self.time_reboot(name, reboot, &wait, now)
            }
            (Queued | Ordered | Refused, _) => {}
        }
    }

    /// `None` if the reboot's stage is complete.
    pub(crate) fn reboot_wait(&self, name: &NodeName, reboot: &Reboot) -> Option<RebootWait> {
        let status = self.nodes.connected(name).and_then(|session| session.status.as_ref());
        let status = status
            .filter(|_| self.nodes.get(name).is_some_and(|node| node.health == Health::Ready));
        match (reboot.stage, status) {
            (RebootStage::Refused, _) => Some(RebootWait::Person),
            (RebootStage::Queued | RebootStage::Draining, None) => Some(RebootWait::Node),
            (RebootStage::Ordered | RebootStage::Checking, None) => Some(RebootWait::Return),
            (RebootStage::Queued, Some(_)) => Some(RebootWait::Turn),
            (RebootStage::Draining, Some(status)) => {
                let jobs = count(self.runners.on(name).filter(|runner| runner.took_job()));
                let mut live = status.vms.iter().filter(|vm| !vm.phase.has_ended());
                if jobs > 0 {
                    Some(RebootWait::Jobs(jobs))
                } else if live.clone().any(|vm| vm.held) {
                    Some(RebootWait::HeldVm)
                } else if live.next().is_some() || self.runners.has_any_on(name) {
                    Some(RebootWait::IdleVm)
                } else if status.foreign_vms > 0 {
                    Some(RebootWait::OtherVm(None))
                } else {
                    reboot.boot_id.is_none().then_some(RebootWait::Node)
                }
            }
            (RebootStage::Ordered, Some(status)) => {
                match status.reboot.as_ref().and_then(|status| status.held_up_by.clone()) {
                    Some(vm) => Some(RebootWait::OtherVm(Some(vm))),
                    None => Some(RebootWait::Shutdown),
                }
            }
            (RebootStage::Checking, Some(status)) => {
                // A node that is to hold no image has none to boot a test VM from.
                let wanted = self.images.wanted_on(name, self.seen());
                let is_untestable = wanted.iter().all(|image| image.is_spare);
                let mut failing = status.checks.iter().filter(|check| !check.allows_work());
                let check = failing.find(|check| {
                    !(is_untestable && check.name == "boot" && check.state == CheckState::Pending)
                })?;
                Some(RebootWait::Check(format!("{}: {}", check.name, check.detail)))
            }
        }
    }

    /// Marks a reboot as late once its stage has had its time. That is stored, so that a failover
    /// cannot hide it.
    fn time_reboot(&mut self, name: &NodeName, reboot: Reboot, wait: &RebootWait, now: Time) {
        let limit = match wait {
            // Jobs and holds have deadlines of their own.
            RebootWait::Jobs(_) | RebootWait::HeldVm => {
                self.nodes.note_busy(name, now);
                return self.nodes.set_reboot(name, Some(Reboot { is_late: false, ..reboot }));
            }
            RebootWait::Shutdown | RebootWait::OtherVm(_) => self.settings.reboot_timeout / 4,
            _ => self.settings.reboot_timeout,
        };
        let last_busy = self.nodes.session(name).map(|session| session.last_busy);
        let since = reboot.since.max(last_busy.unwrap_or_default());
        // A node is not to blame for the time that no controller was there to hear it.
        if !reboot.is_late && now.since(since.max(self.clock.listening_since())) >= limit {
            let detail = format!("its reboot is overdue, and waits for {wait}");
            self.events.record(EventKind::Failed, name, &detail, now);
            self.nodes.set_reboot(name, Some(Reboot { is_late: true, ..reboot }));
        }
    }

    fn enter_reboot_stage(&mut self, name: &NodeName, stage: RebootStage, detail: &str, now: Time) {
        let Some(reboot) = self.nodes.reboot_of(name).cloned() else { return };
        self.events.record(EventKind::Rebooting, name, detail, now);
        let reboot = Reboot { stage, since: now, is_late: false, refusal: None, ..reboot };
        self.nodes.set_reboot(name, Some(reboot));
    }

    fn refuse_reboot(&mut self, name: &NodeName, reboot: Reboot, why: Option<Problem>, now: Time) {
        let what = why.as_ref().map_or("its node gave no reason", |problem| &problem.what);
        self.events.record(EventKind::Failed, name, &format!("it was not rebooted: {what}"), now);
        let stage = RebootStage::Refused;
        let reboot = Reboot { stage, since: now, is_late: false, refusal: why, ..reboot };
        self.nodes.set_reboot(name, Some(reboot));
    }

    fn end_reboot(&mut self, name: &NodeName, kind: EventKind, detail: &str, now: Time) {
        self.events.record(kind, name, detail, now);
        self.nodes.set_reboot(name, None);
    }
}

/// Completes the words "waits for".
impl std::fmt::Display for RebootWait {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Self::Turn => f.write_str("its turn"),
            Self::Node => f.write_str("the node to report"),
            Self::Jobs(1) => f.write_str("1 job to end"),
            Self::Jobs(jobs) => write!(f, "{jobs} jobs to end"),
            Self::HeldVm => f.write_str("a held VM"),
            Self::IdleVm => f.write_str("a VM with no job to stop"),
            Self::OtherVm(None) => f.write_str("a VM that belongs to no runner"),
            Self::OtherVm(Some(vm)) => f.write_str(vm),
            Self::Shutdown => f.write_str("the Mac to go down"),
            Self::Return => f.write_str("the Mac to come back"),
            Self::Check(check) => write!(f, "its checks to pass ({check})"),
            Self::Person => f.write_str("a person"),
        }
    }
}
