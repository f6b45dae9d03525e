//! How many slots each pool holds.

use std::collections::BTreeMap;

use tartfleet_model::{base::PoolName, runner::Runner};

#[derive(Default)]
pub struct Occupancy(BTreeMap<PoolName, Slots>);

#[derive(Clone, Copy, Default)]
pub struct Slots {
    pub for_jobs: u32,
    pub warm: u32,
}

impl Occupancy {
    pub fn of(&self, pool: &PoolName) -> Slots {
        self.0.get(pool).copied().unwrap_or_default()
    }

    pub fn add(&mut self, runner: &Runner) {
        let slots = self.0.entry(runner.pool.clone()).or_default();
        slots.for_jobs += u32::from(runner.is_for_a_job());
        slots.warm += u32::from(runner.is_warm());
    }

    /// `runner` must be unchanged since it was added.
    pub fn remove(&mut self, runner: &Runner) {
        if let Some(slots) = self.0.get_mut(&runner.pool) {
            slots.for_jobs -= u32::from(runner.is_for_a_job());
            slots.warm -= u32::from(runner.is_warm());
        }
    }
}
