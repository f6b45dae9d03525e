//! Making runners for new webhook jobs at once, from counts that are kept up as records change.
//!
//! It looks at no job, and at no runner but those on silent nodes. It makes no runner that a
//! planning pass would not, and leaves all else to that.

use std::collections::BTreeMap;

use tartfleet_model::{Demand, Health, JobState, Order, PoolName, Runner, Time};

use crate::{
    Cluster,
    demand::{self, Census},
    jobs::JobRecord,
    table::Index,
};

/// Each pool's runners, as if every node were heard.
#[derive(Debug, Default)]
pub struct ByPool(BTreeMap<PoolName, Census>);

/// How many jobs are queued, by the list of pools that could run them.
#[derive(Debug, Default)]
pub struct Queued(pub BTreeMap<Vec<PoolName>, u32>);

impl ByPool {
    pub fn live_in(&self, pool: &PoolName) -> u32 {
        self.0.get(pool).map_or(0, |census| census.live)
    }
}

impl Index<Runner> for ByPool {
    fn add(&mut self, runner: &Runner) {
        if runner.order != Order::Warm {
            self.0.entry(runner.pool.clone()).or_default().add(runner);
        }
    }

    fn remove(&mut self, runner: &Runner) {
        if runner.order != Order::Warm
            && let Some(census) = self.0.get_mut(&runner.pool)
        {
            census.remove(runner);
            if census.live == 0 {
                self.0.remove(&runner.pool);
            }
        }
    }
}

impl Index<JobRecord> for Queued {
    fn add(&mut self, record: &JobRecord) {
        if record.job.state == JobState::Queued {
            *self.0.entry(record.pools.clone()).or_default() += 1;
        }
    }

    fn remove(&mut self, record: &JobRecord) {
        if record.job.state == JobState::Queued
            && let Some(count) = self.0.get_mut(&record.pools)
        {
            *count -= 1;
            if *count == 0 {
                self.0.remove(&record.pools);
            }
        }
    }
}

impl Cluster {
    /// Call it before taking any changes.
    pub fn top_up(&mut self, now: Time) {
        let has_news = self.jobs.has_changed() || self.runners.has_changed();
        if !has_news || self.jobs.index().0.keys().all(Vec::is_empty) {
            return;
        }
        let censuses = self.censuses();
        let census = |pool: &PoolName| censuses.get(pool).copied().unwrap_or_default();
        let waiting = self.waiting_by_webhook(|pool| census(pool).busy);
        let pools = self.fleet.pools.iter().filter(|pool| pool.demand == Demand::Webhook);
        let lacks = pools.filter_map(|pool| {
            let (waiting, census) = (*waiting.get(&pool.name)?, census(&pool.name));
            let (create, _) = demand::lack(pool, waiting, census, self.is_backing_off(pool, now));
            (create > 0).then(|| (pool.name.clone(), create))
        });
        for (pool, create) in lacks.collect::<Vec<_>>() {
            self.create_runners(&pool, create, now);
        }
    }

    fn censuses(&self) -> BTreeMap<PoolName, Census> {
        let mut censuses = self.runners.index().0.clone();
        for (name, node) in self.silent.iter().filter_map(|it| self.nodes.get_key_value(it)) {
            let unheard = self.runners_on(name).filter(|_| node.health != Health::Ready);
            for runner in unheard.filter(|runner| runner.order != Order::Warm) {
                if let Some(census) = censuses.get_mut(&runner.pool) {
                    census.remove(runner);
                    census.live += u32::from(node.health == Health::NotReady);
                }
            }
        }
        censuses
    }
}
