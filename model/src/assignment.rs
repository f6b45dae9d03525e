//! What the controller tells a node. Each assignment is whole, and replaces the one before.

use std::{fmt, time::Duration};

use crate::{ImageRef, Order, PoolName, PoolProgram, RunnerName, RunnerSpec};

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Assignment {
    /// A runner that has left this list never returns, unless its node still reports it as live.
    pub runners: Vec<AssignedRunner>,
    /// The images to fetch ahead of use.
    pub images: Vec<ImageRef>,
    /// Leaves out the pools whose GitHub this leader has yet to hear from.
    pub programs: Vec<PoolProgram>,
    pub heartbeat_interval: Duration,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct AssignedRunner {
    pub name: RunnerName,
    pub pool: PoolName,
    pub spec: RunnerSpec,
    pub order: Order,
}

/// A runner's credentials. It can be neither printed nor serialised, so it reaches no log or store.
#[derive(Clone)]
pub struct JitConfig(String);

impl JitConfig {
    pub fn new(encoded: String) -> Self {
        Self(encoded)
    }

    pub fn expose(&self) -> &str {
        &self.0
    }
}

impl fmt::Debug for JitConfig {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("JitConfig(..)")
    }
}
