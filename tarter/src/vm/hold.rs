//! A VM whose job has failed, while an operator may want to look into it.

use tartfleet_service::clock::steady;
use tokio::time::sleep;

use super::{
    Vm,
    follow::{LONGEST_SLEEP, is_off},
};
use crate::caches::VmEvent;

impl Vm {
    /// Saves the latest hold order, so that it applies to a job that fails while tarter is away.
    pub(super) async fn save_hold_order(&mut self) {
        let order = self.hold_order.borrow_and_update().clone();
        if self.checkpoint.hold_order != order {
            self.checkpoint.hold_order = order;
            self.record().await;
        }
    }

    /// Returns at once for a VM that is not held.
    pub(super) async fn stay_while_held(&mut self) {
        let Some(since) = self.checkpoint.held_since else { return };
        tracing::info!("its job has failed, and it is held");
        self.tell_caches(VmEvent::Held);
        loop {
            self.save_hold_order().await;
            let order = self.checkpoint.hold_order.as_ref();
            let left = order.map(|order| order.ends(since).since(steady())).unwrap_or_default();
            if left.is_zero() || is_off(&self.shared.tart, &self.checkpoint.name).await {
                break;
            }
            tokio::select! {
                () = self.power.lost() => break,
                Ok(()) = self.hold_order.changed() => {}
                () = sleep(left.min(LONGEST_SLEEP)) => {}
            }
        }
        tracing::info!("it is no longer held");
        self.checkpoint.held_since = None;
        self.record().await;
    }
}
