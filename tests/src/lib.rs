//! Runs tartfleet's programs as they are deployed, on loopback, against the stand-ins.
#![allow(clippy::unwrap_used, clippy::expect_used, clippy::panic, clippy::indexing_slicing)]

mod deployment;
mod etcd;
mod moto;
mod process;
mod queue;
mod quorum;
mod relay;
mod replicated;
mod source;
mod support;

pub use deployment::{ACCOUNT, Deployment, NODE_ROLE, Node, SECRET};
pub use etcd::Etcd;
pub use moto::Moto;
pub use process::{Fault, Process};
pub use queue::Queue;
pub use quorum::{ETCD_PASSWORD, Quorum};
pub use relay::{Cable, Relay};
pub use replicated::{Layout, Part, Replicated, SELF_DESTRUCTIVE, Verdict};
pub use source::Source;
pub use support::{
    AWS_SECRET_KEY, PATIENCE, eventually, free_port, http_client, in_time, metrics_of, program,
    program_at, run, sign,
};
