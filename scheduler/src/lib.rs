//! The scheduler: it mirrors the controller's state, plans, and proposes the plan to the controller.
//!
//! This file has the loop, and `main` has the command line. Every decision is in the `placement` crate.

use std::{convert::Infallible, time::Duration};

use prometheus::{IntCounterVec, IntGauge, Opts};
use tartfleet_placement::Cache;
use tartfleet_proto::{Client, Error, Mirror, Standby, Term};
use tartfleet_service::{Probes, clock::system_time};
use tokio::time::{sleep, timeout};
use tokio_util::sync::CancellationToken;

/// This many proposals keep a call well under the controller's limit on the size of a message.
const MAX_PROPOSALS: usize = 2000;
/// The scheduler plans this often even with no news, as a long wait changes which runner goes first.
const TICK: Duration = Duration::from_secs(5);
/// The pause after a plan that was refused whole. Usually the mirror was stale, and has caught up by
/// the next pass. But two versions may disagree for good, and then this keeps the loop from spinning.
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
    let active = probes
        .register(IntGauge::new("tartfleet_scheduler_active", "1 on the active scheduler"))?;
    let scheduler = Scheduler { client, probes, proposals, active };
    shutdown.run_until_cancelled(scheduler.keep_going()).await;
    Ok(())
}

struct Scheduler {
    client: Client,
    probes: Probes,
    proposals: IntCounterVec,
    active: IntGauge,
}

impl Scheduler {
    async fn keep_going(&self) {
        let mut standby = Standby::new(&self.client, &self.probes);
        loop {
            let (mirror, term) = standby.until_active().await;
            self.active.set(1);
            let Err(error) = self.place(mirror, term).await;
            self.active.set(0);
            standby.lost(error).await;
        }
    }

    async fn place(&self, mut mirror: Mirror<Cache>, term: Term) -> Result<Infallible, Error> {
        loop {
            let mut plan = mirror.state().plan(system_time());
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
