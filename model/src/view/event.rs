//! The cluster's event log, which tells people what was done.

use serde::{Deserialize, Serialize};

use crate::base::Time;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Event {
    pub number: u64,
    pub at: Time,
    pub kind: EventKind,
    /// A node, a pool, a host, a node group or a hold.
    pub subject: String,
    pub detail: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, strum::Display)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum EventKind {
    Ordered,
    Bought,
    /// The cluster took over a host or a scale set that it did not make.
    Adopted,
    Withdrawn,
    Draining,
    Kept,
    Terminating,
    Swapping,
    /// A host has failed to serve.
    Failed,
    Released,
    Rollout,
    Ready,
    NotReady,
    Lost,
    /// A reboot has been asked for, has moved on, or has been called off.
    Rebooting,
    Rebooted,
    Quarantined,
    Cleared,
    /// Two Macs report as one node.
    Duplicate,
    /// Jobs were left out of a pool's queue, as its runners were never given them.
    Unservable,
    /// GitHub has a job queued, and no longer assigns it.
    Stranded,
    /// A scale set gives back jobs that its pool cannot serve.
    Returned,
    /// A hold got its VM. `Unheld` follows when the hold ends.
    Held,
    Unheld,
    Cordoned,
    Uncordoned,
    Labelled,
    /// A node's turn in `tartfleet maintain` has ended, well or badly.
    Maintenance,
    /// One of a node's own checks has begun to fail. `CheckPassed` follows when it no longer does.
    CheckFailed,
    CheckPassed,
}
