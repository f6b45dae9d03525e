//! The node's one stream to the controller, opened again for as long as the node runs.

use std::{convert::Infallible, sync::Arc, time::Duration};

use tartfleet_model::node::{Assignment, NodeStatus};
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
/// The wait after a refusal that only a person can fix.
const RETRY_WHEN_REFUSED: Duration = Duration::from_secs(30);

pub type Connection = Result<(), Outage>;

/// Why no controller is answering.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{why}; {cure}")]
pub struct Outage {
    pub why: String,
    pub cure: &'static str,
    /// Whether a controller has answered, and has locked this node out.
    pub is_lockout: bool,
}

impl Outage {
    pub fn at_first() -> Self {
        Self { why: "connecting".into(), cure: "wait a moment", is_lockout: false }
    }

    fn of(error: &Error) -> Self {
        let (why, is_lockout) = (error.to_string(), error.code() == Some(Code::PermissionDenied));
        let (why, cure) = if is_lockout {
            (why, "to bring this node back, run `tarter join` with a new token and restart tarter")
        } else if error.code() == Some(Code::AlreadyExists) {
            (
                format!("another Mac is reporting with this node's identity ({why})"),
                "on the copy, stop tarter, delete its data folder and run `tarter join` under a new name",
            )
        } else if error.code().is_none() && why.contains("No route to host") {
            (
                format!("{why}, which is how macOS denies Local Network access"),
                "run `tarter install` and reboot, or allow tarter in System Settings > Privacy \
                    & Security > Local Network; if it is allowed, see that the controller's host is up",
            )
        } else {
            (why, "see that a controller is running, and that this Mac can reach it")
        };
        Self { why, cure, is_lockout }
    }
}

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
            let outage = Outage::of(&error);
            let has_changed = self.set(Err(outage.clone()));
            let wait = if matches!(error.code(), Some(Code::PermissionDenied | Code::AlreadyExists))
            {
                if has_changed {
                    tracing::error!(
                        "the controller refuses this node, whose jobs will finish: {outage}"
                    );
                }
                RETRY_WHEN_REFUSED
            } else {
                if has_changed {
                    tracing::warn!(error = %outage, "not connected; VMs go on meanwhile");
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

    /// Publishes the connection's state, and returns whether it changed, so that a long outage is
    /// logged once.
    fn set(&self, connection: Connection) -> bool {
        self.shared.metrics.connected.set(connection.is_ok().into());
        publish(&self.connection, connection)
    }
}
