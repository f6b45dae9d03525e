//! What `tartfleet maintain` and the controller tell each other. The command itself never leaves the
//! operator's machine.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::base::{Checksum, NodeName};

/// How far a node has come in a run of `maintain`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, strum::Display)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum MaintenanceStage {
    Waiting,
    Draining,
    /// The operator's command is running for it.
    Running,
    /// The command has ended, and the node has yet to show that it works.
    Checking,
    Done,
    Failed,
    /// It left the cluster before its turn.
    Skipped,
}

impl MaintenanceStage {
    pub fn is_under_way(self) -> bool {
        matches!(self, Self::Draining | Self::Running | Self::Checking)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct MaintenanceLimits {
    pub max_unavailable: u32,
    /// How long a drain may take. `None` is for ever.
    pub drain: Option<Duration>,
    /// How long a node has to pass its checks once the command has ended.
    pub check: Duration,
    /// How long to wait after the command before the checks, unless the node restarts sooner.
    pub settle: Duration,
}

/// What `maintain` sends, again and again. Sending one twice does no harm.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct MaintenanceStep {
    /// The hash of the command, by which a run is resumed.
    pub run: Checksum,
    /// A random number that tells this process from others that work on the same run.
    pub process: u64,
    pub nodes: Vec<NodeName>,
    pub limits: MaintenanceLimits,
    pub ended: Vec<CommandEnd>,
    /// Whether to start no more nodes, as one has failed.
    pub is_winding_down: bool,
    /// Whether also to give back the nodes that are still draining, as after Ctrl-C.
    pub is_interrupted: bool,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct CommandEnd {
    pub node: NodeName,
    /// `None` if the command succeeded.
    pub failure: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct MaintenanceProgress {
    pub node: NodeName,
    pub stage: MaintenanceStage,
    /// What it is waiting for, or why it failed. May be empty.
    pub detail: String,
    /// Whether the process that asked has the node's turn, and so is the one to run the command.
    #[serde(skip)]
    pub is_yours: bool,
}
