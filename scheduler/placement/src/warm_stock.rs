//! How many warm VMs each pool has during a pass, and what each of them is worth.

use std::collections::BTreeMap;

use tartfleet_model::base::PoolName;
use tartfleet_model::placement::PoolPolicy;
use tartfleet_model::runner::{Phase, Runner};

use crate::occupancy::Occupancy;

/// How useful a warm VM is. The least useful is evicted first, and earlier fields count for more.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Worth {
    pub has_target: bool,
    /// Its pool's demand, or target, divided by the pool's number of warm VMs.
    pub each: u64,
    booted: bool,
}

pub struct WarmStock<'a>(BTreeMap<&'a PoolName, PoolStock<'a>>);

#[derive(Clone, Copy)]
pub struct PoolStock<'a> {
    pub pool: &'a PoolPolicy,
    pub warm: u32,
}

impl PoolStock<'_> {
    /// What each of the pool's warm VMs is worth, if it has `with` of them.
    pub fn worth(self, with: u32) -> Worth {
        let wanted = u64::from(self.pool.warm_demand.unwrap_or(self.pool.warm_limit)) << 20;
        Worth {
            has_target: self.pool.warm_demand.is_none(),
            each: wanted / u64::from(with.max(1)),
            booted: true,
        }
    }
}

impl<'a> WarmStock<'a> {
    pub fn new(pools: &'a [PoolPolicy], occupancy: &Occupancy) -> Self {
        let stock = |pool: &'a PoolPolicy| PoolStock { pool, warm: occupancy.of(&pool.name).warm };
        Self(pools.iter().map(|pool| (&pool.name, stock(pool))).collect())
    }

    pub fn worth(&self, warm: &Runner) -> Worth {
        let worth = self.0.get(&warm.pool).map(|stock| stock.worth(stock.warm));
        Worth {
            booted: warm.phase == Phase::Warm,
            ..worth.unwrap_or(Worth { has_target: false, each: 0, booted: true })
        }
    }

    pub fn remove(&mut self, warm: &Runner) {
        self.0
            .get_mut(&warm.pool)
            .into_iter()
            .for_each(|stock| stock.warm = stock.warm.saturating_sub(1));
    }

    pub fn pools(&self) -> impl Iterator<Item = &'a PoolName> {
        self.0.keys().copied()
    }

    pub fn add(&mut self, pool: &PoolName) {
        self.0.get_mut(pool).into_iter().for_each(|stock| stock.warm += 1);
    }

    /// Of these pools, the one that is below its limit and would gain most from one more warm VM.
    pub fn neediest(&self, among: impl Iterator<Item = &'a PoolName>) -> Option<PoolStock<'a>> {
        let short = among
            .filter_map(|name| self.0.get(name))
            .filter(|stock| stock.warm < stock.pool.warm_limit);
        short.min_by_key(|stock| std::cmp::Reverse(stock.worth(stock.warm + 1))).copied()
    }

    /// What these VMs are worth together. Each one that a pool loses is worth more than the last.
    pub fn loss(&self, victims: &[&Runner]) -> u64 {
        let worths = victims.iter().enumerate().filter_map(|(place, victim)| {
            let stock = self.0.get(&victim.pool)?;
            let lost =
                victims.iter().take(place).filter(|runner| runner.pool == victim.pool).count();
            Some(stock.worth(stock.warm.saturating_sub(lost as u32)).each)
        });
        worths.sum()
    }
}
