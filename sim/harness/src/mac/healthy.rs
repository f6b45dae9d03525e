//! A VM that takes fixed times and never fails, with a guest that is always heard and never lies.

use std::time::Duration;

use tartfleet_core::Cluster;
use tartfleet_model::base::{NodeName, Time};
use tartfleet_model::node::orders::Desired;
use tartfleet_model::runner::{Order, RegistrationId};
use tartfleet_watch::{Processes, Sign};

use super::{Task, Vm, vm::RETIRE_GRACE};

impl<Extra> Vm<Extra> {
    /// Takes every step that is due, and returns whether the VM asks for its config. A VM is gone
    /// `teardown` after it is stopped. Call this again at [`Self::due`], if that is still to come.
    pub fn run_healthy(&mut self, teardown: Duration, now: Time) -> bool {
        let has_job =
            self.watch.as_ref().is_some_and(|watch| watch.progress().job_started.is_some());
        let processes = if has_job { Processes::BUSY } else { Processes::IDLE };
        self.guest_says([Sign::Pulse(Some(processes))], now);
        self.take_due_steps(teardown, now)
    }

    /// Claims the VM, registers its runner and starts that. Returns false if the claim is refused.
    pub fn register(&mut self, node: &NodeName, cluster: &mut Cluster, now: Time) -> bool {
        let is_claimed = cluster.claim(node, &self.report.name, now).is_ok();
        if is_claimed {
            cluster.registered(&self.report.name, RegistrationId(1));
            self.hand_over(now);
            self.guest_says([Sign::Listening, Sign::Pulse(Some(Processes::IDLE))], now);
        }
        is_claimed
    }

    pub fn start_job(&mut self, now: Time) {
        self.guest_says([Sign::JobStarted, Sign::Pulse(Some(Processes::BUSY))], now);
    }

    /// The job ends and the runner exits. If the node then stops the VM, that takes no time.
    pub fn end_job(&mut self, failed: bool, now: Time) {
        let exit = [Sign::JobEnded { failed }, Sign::Exited(0), Sign::Pulse(Some(Processes::NONE))];
        self.guest_says(exit, now);
        self.due = now;
        self.take_due_steps(Duration::ZERO, now);
    }

    fn take_due_steps(&mut self, teardown: Duration, now: Time) -> bool {
        loop {
            match self.next_task(now) {
                Some(Task::Boot) if self.due <= now => return self.finish_boot(),
                Some(Task::FetchConfig) => return true,
                Some(Task::PowerOff) => self.due = now + teardown,
                Some(Task::Delete) if self.due <= now => self.finish_stop(),
                None if self.is_in_retire_grace() && self.due <= now => {
                    self.due = now + RETIRE_GRACE;
                    return false;
                }
                _ => return false,
            }
        }
    }

    fn is_in_retire_grace(&self) -> bool {
        self.wish == Desired::Ordered(Order::Retire)
            && self.watch.is_some()
            && !self.report.job_started
    }

    fn guest_says(&mut self, signs: impl IntoIterator<Item = Sign>, now: Time) {
        if let Some(watch) = &mut self.watch {
            signs.into_iter().for_each(|sign| watch.observe(sign, now));
            watch.fill(&mut self.report);
        }
    }
}
