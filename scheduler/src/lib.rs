//! The scheduler's loop: mirror the state, plan, and propose the outcome to the controller.

use std::{convert::Infallible, time::Duration};

use prometheus::{IntCounterVec, Opts};
use tartfleet_proto::{Client, Error, Mirror, backoff};
use tartfleet_service::{Probes, now};
use tokio::time::{sleep, timeout};
use tokio_util::sync::CancellationToken;
use tracing::{info, warn};

/// Keeps each call well under the controller's limit on a message.
const MAX_PROPOSALS: usize = 2000;
/// A long wait changes who goes first, with no event to say so.
const TICK: Duration = Duration::from_secs(5);
/// Refusals mean a stale mirror, which has caught up by the next pass. If they mean that the two
/// sides disagree, as versions may, this keeps the loop from spinning.
const AFTER_REFUSAL: Duration = Duration::from_millis(20);

/// Places runners until `shutdown`, whenever this copy is the active one.
pub async fn run(
    client: Client,
    probes: Probes,
    shutdown: CancellationToken,
) -> anyhow::Result<()> {
    let proposals = probes.register(IntCounterVec::new(
        Opts::new("tartfleet_scheduler_proposals_total", "Proposals made, by result"),
        &["result"],
    ))?;
    shutdown.run_until_cancelled(Scheduler { client, probes, proposals }.keep_going()).await;
    Ok(())
}

struct Scheduler {
    client: Client,
    probes: Probes,
    proposals: IntCounterVec,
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
            let mut plan = tartfleet_placement::plan(
                &state.pools,
                state.nodes.values(),
                state.runners.values(),
                now(),
            );
            if plan.is_empty() {
                timeout(TICK, mirror.changed()).await.unwrap_or(Ok(()))?;
                continue;
            }
            plan.truncate(MAX_PROPOSALS);
            let answer = self.client.propose(term, &plan).await?;
            let refused = u64::from(answer.refused);
            let accepted = (plan.len() as u64).saturating_sub(refused);
            self.proposals.with_label_values(&["accepted"]).inc_by(accepted);
            self.proposals.with_label_values(&["refused"]).inc_by(refused);
            mirror.catch_up(answer.revision).await?;
            if accepted == 0 {
                sleep(AFTER_REFUSAL).await;
            }
        }
    }
}
