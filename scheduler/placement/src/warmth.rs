//! Which pools' warm VMs go in the room that jobs have left.
//!
//! Pools with a target come first. The rest goes to `auto` pools, a slot at a time, each to the
//! one with the most recent demand for every warm VM that it would then have.

use std::{collections::BTreeMap, time::Duration};

use tartfleet_model::{Phase, PoolName, PoolPolicy, Proposal, Runner, Tenure, Time};

use crate::{
    node_info::NodeInfo,
    occupancy::Occupancy,
    pass::{OutOfSteps, Steps},
};

/// A warm VM makes way for another only if that is worth this many times as much, and only once it
/// is this old. Otherwise slots change hands only as jobs free them.
const REBALANCE_GAIN: u64 = 2;
const REBALANCE_AGE: Duration = Duration::from_mins(1);

/// How useful a warm VM is. Less is less.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Worth {
    has_target: bool,
    /// Its pool's demand, or target, for each of its warm VMs.
    each: u64,
    booted: bool,
}

pub struct Warmth<'a>(BTreeMap<&'a PoolName, Stock<'a>>);

#[derive(Clone, Copy)]
struct Stock<'a> {
    pool: &'a PoolPolicy,
    warm: u32,
}

impl Stock<'_> {
    fn worth(self, with: u32) -> Worth {
        let wanted = u64::from(self.pool.warm_demand.unwrap_or(self.pool.warm_limit)) << 20;
        Worth {
            has_target: self.pool.warm_demand.is_none(),
            each: wanted / u64::from(with.max(1)),
            booted: true,
        }
    }
}

impl<'a> Warmth<'a> {
    pub fn new(pools: &'a [PoolPolicy], occupancy: &Occupancy) -> Self {
        let stock = |pool: &'a PoolPolicy| Stock { pool, warm: occupancy.of(&pool.name).warm };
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
        self.0.get_mut(&warm.pool).into_iter().for_each(|it| it.warm = it.warm.saturating_sub(1));
    }

    pub fn fill(
        &mut self,
        infos: &mut [NodeInfo],
        steps: &mut Steps,
        now: Time,
        proposals: &mut Vec<Proposal>,
    ) -> Result<(), OutOfSteps> {
        // Nothing is booted on a host that is on its way out.
        let mut infos: Vec<_> =
            infos.iter_mut().filter(|it| it.node.tenure != Tenure::Surplus).collect();
        let settled = proposals.is_empty() && infos.iter().all(|info| info.is_settled());
        infos.sort_by_key(|info| (info.node.failed_starts, info.node.tenure, info.free));

        // Each pool's place in `infos`. What it has passed has no room for it.
        let mut wanting: BTreeMap<_, _> = self.0.keys().map(|&name| (name, 0)).collect();
        let mut unserved = Vec::new();
        while let Some(stock) = self.neediest(wanting.keys().copied()) {
            let (PoolPolicy { name, spec, .. }, need) = (stock.pool, stock.pool.spec.resources());
            let from = wanting.remove(name).unwrap_or_default();
            let mut rest = infos.iter_mut().enumerate().skip(from);
            let found = rest
                .find(|(_, info)| info.free.covers(need) && info.is_settled() && info.suits(spec));
            let Some((place, info)) = found else {
                unserved.push(stock);
                continue;
            };
            steps.take(1)?;
            info.take_room(need);
            proposals.push(Proposal::Warm { pool: name.clone(), node: info.node.name.clone() });
            self.0.insert(name, Stock { warm: stock.warm + 1, ..stock });
            wanting.insert(name, place);
        }

        // One at a time, and only when all is quiet, so that this can never thrash.
        if settled && proposals.is_empty() {
            for stock in unserved {
                if self.make_way(stock, &mut infos, now, proposals) {
                    break;
                }
            }
        }
        Ok(())
    }

    fn neediest(&self, among: impl Iterator<Item = &'a PoolName>) -> Option<Stock<'a>> {
        let short =
            among.filter_map(|name| self.0.get(name)).filter(|it| it.warm < it.pool.warm_limit);
        short.min_by_key(|it| std::cmp::Reverse(it.worth(it.warm + 1))).copied()
    }

    /// What these are worth together. Each that a pool loses is worth more than the one before.
    fn loss(&self, victims: &[&Runner]) -> u64 {
        let worths = victims.iter().enumerate().filter_map(|(place, victim)| {
            let stock = self.0.get(&victim.pool)?;
            let lost = victims.iter().take(place).filter(|it| it.pool == victim.pool).count();
            Some(stock.worth(stock.warm.saturating_sub(lost as u32)).each)
        });
        worths.sum()
    }

    /// Evicts what is worth much less than one more VM for `stock`. A later pass fills the room.
    fn make_way(
        &mut self,
        stock: Stock,
        infos: &mut [&mut NodeInfo],
        now: Time,
        proposals: &mut Vec<Proposal>,
    ) -> bool {
        let (spec, gain) = (&stock.pool.spec, stock.worth(stock.warm + 1));
        // Against all of them together, so that the room is not simply refilled with the same.
        let gains_by = |victims: &[&Runner]| {
            let aged = |warm: &&Runner| {
                warm.timeline.scheduled.is_some_and(|at| now.since(at) >= REBALANCE_AGE)
            };
            let outweighs = self.loss(victims).saturating_mul(REBALANCE_GAIN) <= gain.each;
            victims.iter().all(|it| !self.worth(it).has_target)
                && (gain.has_target || (outweighs && victims.iter().all(aged)))
        };
        let may_yield = |info: &NodeInfo| !info.warm.is_empty() && info.suits(spec);
        let choices =
            infos.iter().enumerate().filter(|(_, it)| may_yield(it)).filter_map(|(place, info)| {
                let victims = info.victims(spec.resources(), self);
                let room = info.free + victims.iter().map(|it| it.spec.resources()).sum();
                let loss = victims.iter().map(|it| self.worth(it)).max()?;
                (room.covers(spec.resources()) && gains_by(&victims))
                    .then_some((loss, place, victims))
            });
        let Some((_, place, victims)) = choices.min_by_key(|(loss, place, _)| (*loss, *place))
        else {
            return false;
        };
        for victim in victims {
            infos.get_mut(place).into_iter().for_each(|info| info.evict(victim, self, proposals));
        }
        true
    }
}
