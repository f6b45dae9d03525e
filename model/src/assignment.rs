//! What the controller tells a node. Each assignment is whole, and replaces the one before.

use std::time::Duration;

use crate::{
    HoldOrder, ImageRef, Order, PoolName, PoolProgram, Reason, RunnerName, RunnerSpec, Time,
};

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Assignment {
    /// A runner that has left this list never returns, unless its node still reports it as live.
    pub runners: Vec<AssignedRunner>,
    /// Those in use, being rolled out or kept for an undo, most urgent first.
    pub images: Vec<WantedImage>,
    /// Each is to be answered in the status, for as long as it is here.
    pub tag_look_ups: Vec<TagLookUp>,
    /// Leaves out the pools whose GitHub this leader has yet to hear from.
    pub programs: Vec<PoolProgram>,
    /// A quarantined node is to boot test VMs until one passes, and then report this time back.
    pub test_since: Option<Time>,
    /// Set once its host is to be terminated. The node reports it back, to show that it has heard.
    pub leaving: Option<Time>,
    /// Each is to be answered once, with `SendLog`. One that leaves the list is no longer wanted.
    pub log_requests: Vec<LogRequest>,
    /// The same, with `ServeShell`.
    pub shell_requests: Vec<ShellRequest>,
    /// A held VM that leaves this list is deleted.
    pub hold_orders: Vec<HoldOrder>,
    pub heartbeat_interval: Duration,
    /// By the controller's clock. It differs in every message, and is no change.
    pub sent: Time,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct AssignedRunner {
    pub name: RunnerName,
    pub pool: PoolName,
    pub spec: RunnerSpec,
    pub order: Order,
    /// Why it is to stop. Release 0.1.0 gives none.
    pub stop_reason: Option<Reason>,
    /// When its wait began.
    pub wanted: Time,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct WantedImage {
    /// By digest, except for a local VM and for a tag that no node has yet resolved.
    pub image: ImageRef,
    /// Whether it is this node's turn to begin a pull. One under way goes on regardless.
    pub fetch: bool,
    /// Whether it is kept only for an undo. The node may then delete it to make room.
    pub is_spare: bool,
}

/// A question for a registry: which digest does this tag mean now?
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct TagLookUp {
    pub image: ImageRef,
    /// Tells one look-up of a tag from the next.
    pub asked: Time,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct LogRequest {
    pub id: u64,
    pub runner: RunnerName,
    /// Whether to go on sending until the runner has ended.
    pub follow: bool,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ShellRequest {
    pub id: u64,
    pub runner: RunnerName,
}
