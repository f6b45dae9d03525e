//! A warm VM's wait for a job. It holds one session open, so that a job needs no call of `tart`.

use std::time::Duration;

use tartfleet_model::node::orders::{Action, Desired, Observed, decide};
use tartfleet_model::runner::{Outcome, Reason};
use tokio::{
    sync::watch::Receiver,
    time::{Instant, sleep, sleep_until},
};

use super::{
    Vm,
    equip::{Equipped, equip, update},
    follow::{REOPEN_INTERVAL, is_off},
};
use crate::{
    Shared,
    checkpoints::{Checkpoint, Warmth},
    guest::{Session, within},
    logs::Log,
    tart::{self, WORDLESS},
};

/// A guest can hang without breaking its session.
const PING_INTERVAL: Duration = Duration::from_secs(30);
/// This is short, as a job may be waiting, and giving up too soon costs only a new session.
const PING_TIMEOUT: Duration = Duration::from_secs(5);
/// After this many failures in a row, booting a new VM is quicker than trying again.
const MOST_FAILURES: usize = 4;

/// A guest that has its runner program, and waits for its JIT config.
pub struct Ready {
    pub session: Session,
    pub program: Equipped,
}

impl Vm {
    /// Returns a guest that has just answered, once a job wants it. `ready` is `None` for a VM that
    /// an earlier tarter booted.
    pub(super) async fn stand_by(&mut self, ready: Option<Ready>) -> Result<Ready, Outcome> {
        let action = decide(*self.desired.borrow(), Observed::Warm);
        if action == Action::Leave && self.checkpoint.warmth != Warmth::Warm {
            tracing::info!("warm");
            self.checkpoint.warmth = Warmth::Warm;
            self.record().await;
        }
        let opened = ready.is_some().then(Instant::now);
        let keep_alive = KeepAlive {
            shared: &self.shared,
            checkpoint: &self.checkpoint,
            log: &self.log,
            opened,
            failures: 0,
            desired: self.desired.clone(),
        };
        let kept = tokio::select! {
            biased;
            true = ordered(&mut self.desired, Action::Stop) => {
                return Err(Reason::Unwanted.into());
            }
            _ = self.shared.isolation.other_than(self.checkpoint.isolation) => {
                let detail = "this Mac's isolation has changed since it booted";
                return Err(Outcome::new(Reason::Recycled, detail));
            }
            () = self.power.lost() => Err(Loss::Off),
            kept = keep_alive.keep(ready) => kept,
        };
        kept.map_err(|loss| match loss {
            Loss::Off => lost(self.last_words().as_deref().unwrap_or(WORDLESS)),
            Loss::Silent(error) => lost(&format!("its guest stopped answering: {error}")),
        })
    }
}

/// Waits for a desired state that calls for `action`. Returns false if none can come any more.
async fn ordered(desired: &mut Receiver<Desired>, action: Action) -> bool {
    desired.wait_for(|desired| decide(*desired, Observed::Warm) == action).await.is_ok()
}

/// The outcome of a warm VM that was lost. It had booted, so neither its node nor its image is
/// blamed.
fn lost(evidence: &str) -> Outcome {
    Outcome::new(Reason::VmLost, format!("while it was warm: {evidence}"))
}

enum Loss {
    Off,
    Silent(tart::Error),
}

/// Keeps a guest [`Ready`].
struct KeepAlive<'a> {
    shared: &'a Shared,
    checkpoint: &'a Checkpoint,
    log: &'a Log,
    /// When the latest session was opened, or a little later. `None` before the first.
    opened: Option<Instant>,
    /// Sessions that have failed since the guest last answered a ping.
    failures: usize,
    desired: Receiver<Desired>,
}

impl KeepAlive<'_> {
    async fn keep(mut self, mut ready: Option<Ready>) -> Result<Ready, Loss> {
        loop {
            let opened = match ready.take() {
                Some(ready) => Ok(ready),
                None => self.reopen().await,
            };
            let error = match opened {
                Ok(mut ready) => match self.await_taking(&mut ready).await {
                    Ok(()) => return Ok(ready),
                    Err(error) => error,
                },
                Err(error) => error,
            };
            tracing::warn!(%error, "the warm guest cannot be heard");
            if is_off(&self.shared.tart, &self.checkpoint.name).await {
                return Err(Loss::Off);
            }
            self.failures += 1;
            if self.failures == MOST_FAILURES {
                return Err(Loss::Silent(error));
            }
        }
    }

    /// Returns once the guest is taken, has the best program to be had, and has answered.
    async fn await_taking(
        &mut self,
        Ready { session, program }: &mut Ready,
    ) -> Result<(), tart::Error> {
        let Self { shared, checkpoint, .. } = *self;
        loop {
            tokio::select! {
                biased;
                () = shared.programs.offer_changes(&checkpoint.pool, &program.offer) => {
                    let updating = update(shared, checkpoint, program, session);
                    within(shared.options.start_timeout, updating).await?;
                }
                true = ordered(&mut self.desired, Action::HandOver) => return within(PING_TIMEOUT, session.ping()).await,
                heard = session.next() => drop(heard?),
                () = sleep(PING_INTERVAL) => {
                    within(PING_TIMEOUT, session.ping()).await?;
                    self.failures = 0;
                }
            }
        }
    }

    async fn reopen(&mut self) -> Result<Ready, tart::Error> {
        let Shared { tart, options, .. } = self.shared;
        if let Some(opened) = self.opened {
            sleep_until(opened + REOPEN_INTERVAL).await;
        }
        self.opened = Some(Instant::now());
        let session = Session::start(
            tart,
            &self.checkpoint.name,
            self.checkpoint.agent(),
            options.guest_linger,
        )?;
        let mut session = session.logging_to(self.log);
        within(options.tart_timeout, session.ready()).await?;
        let equipping = equip(self.shared, self.checkpoint, None, &mut session);
        let program = within(options.start_timeout, equipping).await?;
        Ok(Ready { session, program })
    }
}
