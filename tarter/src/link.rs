//! The node's one stream to the controller, opened again for as long as the node runs.

use std::{convert::Infallible, sync::Arc, time::Duration};

use tartfleet_model::{Assignment, NodeStatus};
use tartfleet_proto::{Error, backoff};
use tokio::{
    sync::watch,
    time::{Instant, sleep},
};
use tonic::Code;

use crate::{Shared, publish};

const DEFAULT_HEARTBEAT: Duration = Duration::from_secs(15);
const SHORTEST_HEARTBEAT: Duration = Duration::from_millis(20);
const LONGEST_HEARTBEAT: Duration = Duration::from_hours(1);
/// A stream that has lasted this long starts the backoff afresh.
const STEADY: Duration = Duration::from_secs(5);
const RETRY_WHEN_REMOVED: Duration = Duration::from_secs(30);

/// `Err` says why no controller is answering.
pub type Connection = Result<(), String>;

pub fn heartbeat_interval(assignment: Option<&Assignment>) -> Duration {
    let asked = assignment.map_or(DEFAULT_HEARTBEAT, |assignment| assignment.heartbeat_interval);
    asked.clamp(SHORTEST_HEARTBEAT, LONGEST_HEARTBEAT)
}

pub struct Link {
    pub shared: Arc<Shared>,
    pub status: watch::Receiver<NodeStatus>,
    /// Gets every assignment, changed or not.
    pub assignment: watch::Sender<Option<Assignment>>,
    pub connection: watch::Sender<Connection>,
}

impl Link {
    pub async fn keep_open(self) {
        let mut waits = backoff();
        loop {
            let opened = Instant::now();
            let Err(error) = self.attend().await;
            if opened.elapsed() >= STEADY {
                waits = backoff();
            }
            let wait = if error.code() == Some(Code::PermissionDenied) {
                let why = format!(
                    "{error}; jobs that are running will finish. To bring this node back, run \
                     `tarter join` with a new token and restart tarter"
                );
                if self.set(Err(why.clone())) {
                    tracing::error!("the controller refuses this node: {why}");
                }
                RETRY_WHEN_REMOVED
            } else {
                if self.set(Err(error.to_string())) {
                    tracing::warn!(%error, "not connected; VMs go on meanwhile");
                }
                waits.next().unwrap_or(STEADY)
            };
            sleep(wait).await;
        }
    }

    async fn attend(&self) -> Result<Infallible, Error> {
        let mut assignments = self.shared.client.attend(&self.status).await?;
        loop {
            self.assignment.send_replace(Some(assignments.next().await?));
            if self.set(Ok(())) {
                tracing::info!("connected to the controller");
            }
        }
    }

    /// Returns whether this is news, so that a long outage is logged once.
    fn set(&self, connection: Connection) -> bool {
        self.shared.metrics.connected.set(connection.is_ok().into());
        publish(&self.connection, connection)
    }
}
