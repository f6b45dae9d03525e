//! Rebooting the Mac when the controller orders it. This file has the task that waits for an order.
//!
//! - `readiness`: whether the Mac may be rebooted, and would come back as a node.
//! - `privilege`: the one command that tarter may run as root, and the rule that allows it.

pub mod privilege;
mod readiness;

use std::{
    path::{Path, PathBuf},
    sync::Arc,
    time::Duration,
};

pub use readiness::mark_controller;
use tartfleet_model::base::printable;
use tartfleet_model::node::{Assignment, BootId, NodeStatus, RebootOrder, RebootStatus};
use tartfleet_model::view::Problem;
use tokio::{
    sync::watch,
    time::{sleep, timeout},
};

use crate::{
    Shared,
    host::{
        meter::GUEST_PROGRAM,
        tools::{As, Tool},
    },
    publish,
    tart::State,
};

/// How often readiness is looked at. A cure should be noticed soon.
const WHILE_READY: Duration = Duration::from_mins(1);
const WHILE_UNREADY: Duration = Duration::from_secs(15);
const WHILE_HELD_UP: Duration = Duration::from_secs(2);
/// After `shutdown` has been run, no VM starts for this long, even if the order is withdrawn.
const GOING_DOWN: Duration = Duration::from_mins(2);

type Assignments = watch::Receiver<Option<Assignment>>;

pub struct Rebooter {
    shared: Arc<Shared>,
    data_dir: PathBuf,
    report: watch::Sender<RebootStatus>,
}

impl Rebooter {
    pub fn new(shared: Arc<Shared>, state_dir: &Path) -> Self {
        let data_dir = state_dir.parent().unwrap_or(state_dir).into();
        Self { shared, data_dir, report: watch::Sender::default() }
    }

    pub fn reports(&self) -> watch::Receiver<RebootStatus> {
        self.report.subscribe()
    }

    /// Finds out afresh whether the Mac may be rebooted, and reports it.
    pub async fn look(&self) -> RebootStatus {
        let (tools, known) = (&self.shared.tools, self.report.borrow().boot_id.clone());
        let boot_id = match known {
            None => tools.boot_id().await.ok().filter(|id| !id.is_empty()).map(BootId),
            known => known,
        };
        let obstacle = readiness::check(tools, &self.data_dir, boot_id.is_some()).await.err();
        let status = RebootStatus { boot_id, obstacle, ..RebootStatus::default() };
        publish(&self.report, status.clone());
        status
    }

    pub async fn run(self, mut assignments: Assignments, status: watch::Receiver<NodeStatus>) {
        loop {
            let RebootStatus { boot_id, obstacle, .. } = self.report.borrow().clone();
            let is_ready = boot_id.is_some() && obstacle.is_none();
            // An order for an earlier boot has been carried out already.
            let order_in = |assignment: &Option<Assignment>| {
                let order = assignment.as_ref()?.reboot.clone()?;
                (Some(&order.boot_id) == boot_id.as_ref()).then_some(order)
            };
            let ordered = async {
                let assignment = assignments.wait_for(|latest| order_in(latest).is_some()).await;
                assignment.map(|assignment| order_in(&assignment))
            };
            match timeout(if is_ready { WHILE_READY } else { WHILE_UNREADY }, ordered).await {
                Ok(Ok(Some(order))) => self.obey(&order, &mut assignments, &status).await,
                Ok(_) => return,
                Err(_) => {}
            }
            self.look().await;
        }
    }

    /// Returns once the order has been withdrawn, unless the Mac goes down first.
    async fn obey(
        &self,
        order: &RebootOrder,
        assignments: &mut Assignments,
        status: &watch::Receiver<NodeStatus>,
    ) {
        let stands = |latest: &Option<Assignment>| {
            latest.as_ref().is_some_and(|latest| latest.reboot.as_ref() == Some(order))
        };
        let mut no_new_vms = loop {
            let turn = self.shared.test_vms.lock().await;
            let has_runner = status.borrow().vms.iter().any(|vm| !vm.phase.has_ended());
            let vm =
                if has_runner { Some("a runner's VM".into()) } else { self.running_vm().await };
            if !stands(&assignments.borrow()) {
                return;
            }
            if vm.is_none() {
                break Some(turn);
            }
            drop(turn);
            self.report.send_if_modified(|report| {
                std::mem::replace(&mut report.held_up_by, vm) != report.held_up_by
            });
            sleep(WHILE_HELD_UP).await;
        };
        let obstacle = match self.look().await.obstacle {
            None if !stands(&assignments.borrow()) => return,
            None => self.shut_down().await.err(),
            obstacle => obstacle,
        };
        match obstacle {
            None => sleep(GOING_DOWN).await,
            Some(obstacle) => {
                no_new_vms.take();
                tracing::error!(cure = obstacle.cure, "refused to reboot: {}", obstacle.what);
                self.report.send_modify(|report| {
                    report.obstacle = Some(obstacle);
                    report.refused = Some(order.id);
                });
            }
        }
        assignments.wait_for(|latest| !stands(latest)).await.ok();
    }

    /// Describes a VM that a reboot would stop, whoever's it is. What cannot be found out counts too.
    async fn running_vm(&self) -> Option<String> {
        let processes = self.shared.tools.ask(Tool::Ps, &["-axo", "comm="]);
        let (Ok(listing), Ok(processes)) = tokio::join!(self.shared.tart.list(), processes) else {
            return Some("`tart list` and `ps` to show that no VM runs".into());
        };
        let running = listing.iter().find(|(_, state)| *state == State::Running);
        let is_guest = |line: &str| line.trim_end().ends_with(GUEST_PROGRAM);
        match running {
            Some((name, _)) => Some(format!("the VM {}", printable(name, 100))),
            None => {
                processes.lines().any(is_guest).then(|| "a VM of another user or program".into())
            }
        }
    }

    async fn shut_down(&self) -> Result<(), Problem> {
        tracing::warn!("rebooting the Mac, as the controller has ordered");
        let ran = self.shared.tools.run(As::UnattendedRoot, Tool::Shutdown, &privilege::ARGUMENTS);
        match ran.await {
            // A Mac that is going down may end `sudo` itself, so silence is no refusal.
            Err(error) if !error.may_have_worked() => Err(Problem {
                what: error.to_string(),
                cure: Some("run `tarter install` on the Mac".into()),
            }),
            _ => Ok(()),
        }
    }
}
