//! The scaler: it runs rounds against AWS, for as long as this copy is the active one. Every
//! decision is in the `capacity` and `forecast` crates.
//!
//! - This file: the loop, and the session with the controller.
//! - `round`: one round, from the survey to the calls.
//! - `aws`: the adapter for the AWS SDK.
//! - `doctor`: the checks of a node group's set-up.
//! - `metrics`: what the scaler tells Prometheus.

pub mod aws;
pub mod doctor;
mod metrics;
mod round;

use std::{convert::Infallible, pin::pin, time::Duration};

pub use metrics::Metrics;
pub use round::{Controller, Scaler};
use tartfleet_model::host::{HostInventory, Intent, ScalingPlan};
use tartfleet_model::job::PastJob;
use tartfleet_proto::{Client, Error, Mirror, Mirrored, Term};
use tartfleet_service::{Probes, clock, now};
use tokio::time::sleep;

use crate::aws::Aws;

/// The pause after a round that changed something, as the next step may be due.
const PROMPTLY: Duration = Duration::from_secs(2);

/// Never returns, unless its metrics cannot be set up.
pub async fn run(
    client: Client,
    aws: Aws,
    interval: Duration,
    probes: Probes,
) -> anyhow::Result<()> {
    let metrics = Metrics::register(&probes)?;
    let mut scaler = Scaler::new(aws, metrics.clone());
    let mut standby = tartfleet_proto::Standby::new(&client, &probes);
    loop {
        let (mirror, term) = standby.until_active().await;
        metrics.active.set(1);
        let Err(error) =
            scale(&mut scaler, Session { client: &client, mirror, term }, interval).await;
        metrics.active.set(0);
        scaler.forget();
        metrics.clear();
        standby.lost(error).await;
    }
}

async fn scale(
    scaler: &mut Scaler,
    mut session: Session<'_>,
    interval: Duration,
) -> Result<Infallible, Error> {
    loop {
        let steps = clock::steps();
        let changed = scaler.round(&mut session, now).await?;
        // The durations that it has measured are wrong once its clock has been corrected.
        if clock::steps() != steps {
            scaler.forget();
        }
        session
            .while_active(sleep(if changed { interval.min(PROMPTLY) } else { interval }))
            .await?;
    }
}

struct Session<'a> {
    client: &'a Client,
    mirror: Mirror,
    term: Term,
}

impl Controller for Session<'_> {
    async fn intend(
        &mut self,
        intents: &[Intent],
        plan: Option<&ScalingPlan>,
    ) -> Result<HostInventory, Error> {
        let (client, term) = (self.client, self.term);
        let answer = self.while_active(client.intend(term, intents, plan)).await??;
        answer.sent.into_iter().for_each(clock::witness);
        self.mirror.catch_up(answer.revision).await?;
        Ok(answer.inventory)
    }

    async fn past_jobs(&mut self, cursor: u64) -> Result<(Vec<PastJob>, u64), Error> {
        let client = self.client;
        self.while_active(client.past_jobs(cursor)).await?
    }

    fn mirrored(&self) -> &Mirrored {
        self.mirror.state()
    }

    async fn while_active<T>(&mut self, work: impl Future<Output = T>) -> Result<T, Error> {
        let mut work = pin!(work);
        loop {
            tokio::select! {
                done = &mut work => return Ok(done),
                changed = self.mirror.changed() => changed?,
            }
        }
    }
}
