//! Runs tartfleet's programs as they are deployed, on loopback, against the stand-ins.
#![allow(clippy::unwrap_used, clippy::expect_used, clippy::panic, clippy::indexing_slicing)]

mod deployment;
mod etcd;
mod moto;
mod queue;
mod source;
mod support;

pub use deployment::{ACCOUNT, Deployment, NODE_ROLE, Node, SECRET};
pub use etcd::Etcd;
pub use moto::Moto;
pub use queue::Queue;
pub use source::Source;
pub use support::{PATIENCE, eventually, free_port, program, run, sign};
