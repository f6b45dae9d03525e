//! The parts of a start that wait and retry. They have no deadline of their own: all share one.

use std::{
    collections::BTreeSet,
    fmt::Display,
    sync::{Arc, atomic::Ordering},
    time::Duration,
};

use anyhow::{Context, ensure};
use backon::Retryable;
use parking_lot::Mutex;
use tartfleet_model::base::{ImageRef, RunnerName, VMS_PER_NODE, brief};
use tartfleet_model::runner::{HandOver, RunnerSpec};
use tokio::time::{Instant, timeout};
use tonic::Code;

use super::retry_forever;
use crate::{
    Shared,
    agent::Agent,
    guest::{BootError, Booting, Session},
    isolation::Isolation,
    survey::running_macos_vms,
    tart::{self, Listing},
};

const LONGEST_BACKOFF: Duration = Duration::from_secs(5);

pub struct Attempt {
    shared: Arc<Shared>,
    name: RunnerName,
    began: Instant,
    /// The error that is being retried, to be given if time runs out.
    last_error: Mutex<Option<String>>,
}

impl Attempt {
    pub fn new(shared: Arc<Shared>, name: RunnerName) -> Self {
        Self { shared, name, began: Instant::now(), last_error: Mutex::default() }
    }

    /// Gives `work` what is left of the start's time.
    pub async fn in_time<T, E: Display>(
        &self,
        work: impl Future<Output = Result<T, E>>,
    ) -> Result<T, String> {
        let limit = self.shared.options.start_timeout;
        let done = timeout(limit.saturating_sub(self.began.elapsed()), work).await;
        match (done, self.last_error.lock().take()) {
            (Ok(done), _) => done.map_err(|error| format!("{error:#}")),
            (Err(_), None) => Err(format!("not started within {}", brief(limit))),
            (Err(_), Some(error)) => Err(format!("not started within {}: {error}", brief(limit))),
        }
    }

    /// Lists the host's VMs, once any test VM has made way.
    pub async fn list(&self) -> Result<Listing, tart::Error> {
        drop(self.shared.test_vms.lock().await);
        (|| self.shared.tart.list())
            .retry(retry_forever(LONGEST_BACKOFF))
            .when(|error| !matches!(error, tart::Error::CannotRun { .. }))
            .notify(|error, _| self.record_error(error))
            .await
    }

    /// Checks that a slot is free and that the image is here, and returns the name to clone from.
    pub async fn admit(
        &self,
        image: &ImageRef,
        listing: &Listing,
        neighbours: &BTreeSet<RunnerName>,
    ) -> anyhow::Result<String> {
        let tart = &self.shared.tart;
        let is_neighbour = |vm: &str| neighbours.iter().any(|name| name.as_str() == vm);
        let mut holders = running_macos_vms(tart, listing, |vm| !is_neighbour(vm)).await;
        holders.extend(neighbours.iter().map(ToString::to_string));
        let full = holders.len() >= VMS_PER_NODE as usize;
        ensure!(!full, "a Mac runs {VMS_PER_NODE} macOS VMs, and it has {}", holders.join(", "));
        tart.pin(image, listing).await?.with_context(|| format!("{image} is not on this node"))
    }

    /// Returns a session in which the guest waits for its JIT config.
    pub async fn reach_guest(&self, spec: &RunnerSpec) -> Result<Session, BootError> {
        let Shared { tart, options, boots, checkpoints, is_ec2, .. } = &*self.shared;
        let (vm, linger) = (&self.name, options.guest_linger);
        let booting = Booting {
            tart,
            vm,
            image: &spec.image,
            agent: Agent::of(spec),
            tart_log: &checkpoints.tart_log(vm),
            linger,
        };
        let is_ec2 = is_ec2.load(Ordering::Relaxed);
        boots.first_answer(booting, is_ec2, |error| self.record_error(error)).await
    }

    pub async fn await_network(
        &self,
        session: &mut Session,
        name: Option<&str>,
    ) -> Result<(), tart::Error> {
        session.await_network(name, |offline| self.record_error(&offline)).await
    }

    /// Finds how the VM will be isolated, and refuses a neighbour that it could attack or that
    /// could attack it.
    pub async fn isolation(&self, neighbours: &BTreeSet<RunnerName>) -> anyhow::Result<Isolation> {
        let Shared { isolation: tracker, options, .. } = &*self.shared;
        let isolation = tracker.other_than(None).await;
        ensure!(
            neighbours.is_empty() || tracker.slots(options) > 1,
            "this Mac runs one VM at a time until its VMs are isolated"
        );
        tracker.add(&self.name, Some(isolation));
        Ok(isolation)
    }

    pub async fn fetch_jit_config(&self) -> Result<HandOver, tartfleet_proto::Error> {
        (|| self.shared.client.fetch_jit_config(&self.name))
            .retry(retry_forever(LONGEST_BACKOFF).with_jitter())
            .when(|error| error.code() != Some(Code::FailedPrecondition))
            .notify(|error, _| self.record_error(error))
            .await
    }

    fn record_error(&self, error: &impl Display) {
        tracing::debug!(%error, "trying again");
        *self.last_error.lock() = Some(error.to_string());
    }
}
