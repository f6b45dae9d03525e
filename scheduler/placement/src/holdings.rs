//! How many slots each pool holds.

use std::collections::BTreeMap;

use tartfleet_model::{PoolName, Runner};

#[derive(Default)]
pub struct Holdings(BTreeMap<PoolName, Holding>);

#[derive(Clone, Copy, Default)]
pub struct Holding {
    pub for_jobs: u32,
    pub warm: u32,
}

impl Holdings {
    pub fn of(&self, pool: &PoolName) -> Holding {
        self.0.get(pool).copied().unwrap_or_default()
    }

    pub fn add(&mut self, runner: &Runner) {
        let holding = self.0.entry(runner.pool.clone()).or_default();
        holding.for_jobs += u32::from(runner.is_for_a_job());
        holding.warm += u32::from(runner.is_warm());
    }

    /// For a runner as it was added.
    pub fn remove(&mut self, runner: &Runner) {
        if let Some(holding) = self.0.get_mut(&runner.pool) {
            holding.for_jobs -= u32::from(runner.is_for_a_job());
            holding.warm -= u32::from(runner.is_warm());
        }
    }
}
