//! The scheduler's loop: mirror the state, plan, and propose the bindings to the controller.

use std::{convert::Infallible, time::Duration};

use prometheus::{IntCounterVec, Opts};
use tartfleet_proto::{Client, Error, Mirror, backoff};
use tartfleet_service::Probes;
use tokio::time::sleep;
use tokio_util::sync::CancellationToken;
use tracing::{info, warn};

/// Keeps each proposal well under the controller's limit on a message.
const MAX_BINDINGS: usize = 2000;
/// Refusals mean a stale mirror, which has caught up by the next pass. If they mean that the two
/// sides disagree, as versions may, this keeps the loop from spinning.
const AFTER_REFUSAL: Duration = Duration::from_millis(20);

/// Places runners until `shutdown`, whenever this copy is the active one.
pub async fn run(
    client: Client,
    probes: Probes,
    shutdown: CancellationToken,
) -> anyhow::Result<()> {
    let bindings = probes.register(IntCounterVec::new(
        Opts::new("tartfleet_scheduler_bindings_total", "Bindings proposed, by result"),
        &["result"],
    ))?;
    shutdown.run_until_cancelled(Scheduler { client, probes, bindings }.keep_going()).await;
    Ok(())
}

struct Scheduler {
    client: Client,
    probes: Probes,
    bindings: IntCounterVec,
}

impl Scheduler {
    async fn keep_going(&self) {
        let mut waits = backoff();
        let mut last_error = String::new();
        loop {
            let Err(error) = match Mirror::list(&self.client).await {
                Ok(mirror) => {
                    (waits, last_error) = (backoff(), String::new());
                    self.probes.set_ready();
                    self.place(mirror).await
                }
                Err(error) => Err(error),
            };
            if error.to_string() != last_error {
                last_error = error.to_string();
                warn!(%error, "lost the watch; trying again");
                self.probes.set_not_ready(&error);
            }
            sleep(waits.next().unwrap_or_default()).await;
        }
    }

    async fn place(&self, mut mirror: Mirror) -> Result<Infallible, Error> {
        let term = loop {
            match mirror.state().term {
                Some(term) => break term,
                None => mirror.changed().await?,
            }
        };
        info!("this scheduler is the active one");
        loop {
            let state = mirror.state();
            let mut plan = tartfleet_placement::plan(state.nodes.values(), state.runners.values());
            if plan.is_empty() {
                mirror.changed().await?;
                continue;
            }
            plan.truncate(MAX_BINDINGS);
            let bound = self.client.bind(term, &plan).await?;
            let refused = u64::from(bound.refused);
            let accepted = (plan.len() as u64).saturating_sub(refused);
            self.bindings.with_label_values(&["bound"]).inc_by(accepted);
            self.bindings.with_label_values(&["refused"]).inc_by(refused);
            mirror.catch_up(bound.revision).await?;
            if accepted == 0 {
                sleep(AFTER_REFUSAL).await;
            }
        }
    }
}
