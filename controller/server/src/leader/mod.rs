//! The state of one term as leader. Nothing here knows the API or any job source.
//!
//! - `state`: [`Leader`], which holds the cluster and publishes every change to it.
//! - `journal`: stores those changes in order, and then releases the nodes' assignments.
//! - `task`: backups and restores, which the journal runs between two transactions.
//! - `writer`: encodes records, and retries a transaction until its outcome is known.
//! - `leases`: which scheduler and which scaler are active.
//! - `callbacks`: requests for logs and shells that wait for a node to call back.
//! - `challenges`: the one-time challenges that EC2 instances sign to join.

pub mod callbacks;
pub mod challenges;
mod journal;
pub mod leases;
mod state;
mod task;
mod writer;

pub use journal::Outbox;
pub use state::{CommitError, Leader, NoStream};
pub use task::JournalTask;
pub use writer::{Writer, decode, report_refusals};
