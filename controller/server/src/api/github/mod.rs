//! The endpoints that only GitHub needs.
//!
//! - `webhook`: the HTTP listener for deliveries.
//! - `peers`: the gRPC call by which a standby passes a delivery to the leader.
//! - `downloads`: the runner program, for nodes.

mod downloads;
mod peers;
pub mod webhook;

pub use downloads::Downloads;
