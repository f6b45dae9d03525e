//! Warm runners: how many each pool may have, and which are to be stopped.
//!
//! The scheduler decides where they go and who takes them. No job source has heard of a warm
//! runner, so one can be stopped at any moment.

use std::{cmp::Reverse, collections::BTreeMap};

use tartfleet_model::base::{RunnerName, Time, count};
use tartfleet_model::fleet::{FleetSize, Pool};
use tartfleet_model::node::Health;
use tartfleet_model::runner::{Order, Phase, Reason, Runner};

use crate::{
    cluster::Cluster,
    state::{nodes::NodeRecord, pools::WarmCount},
};

impl Cluster {
    pub(super) fn size_warm_pools(&mut self, now: Time) {
        // A node that has yet to find a new leader still counts as being in service.
        let schedulable = self.fleet_size(|node| {
            let checks = self.nodes.session(&node.name).and_then(|session| session.checks_pass());
            node.health == Health::Ready && node.is_open() && checks != Some(false)
        });
        let all = self.fleet_size(|_| true);
        let mut by_pool = BTreeMap::<_, Vec<_>>::new();
        self.runners
            .values()
            .for_each(|runner| by_pool.entry(&runner.pool).or_default().push(runner));

        let (mut policies, mut spent) = (Vec::new(), Vec::new());
        for pool in &self.fleet.pools {
            let target = self.pools.set_warm_target(pool, schedulable, all);
            let runners = by_pool.remove(&pool.name).unwrap_or_default();
            let count = self.keep_warm(pool, target, &runners, now, &mut spent);
            policies.push(self.pools.allow_warm(pool, self.spec_of(pool), count, now));
        }
        let of_removed_pools = by_pool.into_values().flatten().filter(|runner| runner.is_warm());
        spent.extend(of_removed_pools.map(|runner| (runner.name.clone(), Reason::Unwanted)));

        for (name, reason) in spent {
            self.stop(&name, reason, now);
        }
        self.pools.set_policies(policies);
    }

    /// The cheap tests come first, as this is asked of every warm runner in every pass.
    fn is_welcome(&self, warm: &Runner) -> bool {
        self.nodes.of(warm).is_none_or(|record| {
            warm.spec.selector.selects(&record.labels)
                && (!self.reservations.has_any_on(&record.name)
                    || self.node(&record.name).is_none_or(|node| self.may_stay(warm, &node)))
        })
    }

    fn fleet_size(&self, counts: impl Fn(&NodeRecord) -> bool) -> FleetSize {
        let nodes = self.nodes.values().filter(|node| counts(node));
        nodes.fold(FleetSize { nodes: 0, cores: 0 }, |size, node| FleetSize {
            nodes: size.nodes + 1,
            cores: size.cores.saturating_add(node.capacity.cpu),
        })
    }

    /// Picks which of a pool's warm runners to keep, and adds the others to `spent`.
    fn keep_warm(
        &self,
        pool: &Pool,
        target: Option<u32>,
        runners: &[&Runner],
        now: Time,
        spent: &mut Vec<(RunnerName, Reason)>,
    ) -> WarmCount {
        let mut warm = Vec::from_iter(runners.iter().filter(|runner| runner.is_warm()));
        warm.sort_by_key(|runner| {
            (runner.phase != Phase::Warm, Reverse(runner.timeline.scheduled))
        });
        let others = count(runners) - count(&warm);
        let room = pool.max_runners.map_or(u32::MAX, |max| max.saturating_sub(others));
        let limit = room.min(target.unwrap_or(u32::MAX));
        // Each pending runner is about to take a warm one, which then counts as that runner.
        let most = limit
            .saturating_add(count(runners.iter().filter(|runner| runner.phase == Phase::Pending)));

        // Old ones go a tenth at a time, so that the pool is never left cold.
        let renewing = count(runners.iter().filter(|runner| {
            let is_ready = runner.order == Order::Warm && runner.phase == Phase::Warm;
            !runner.is_for_a_job() && runner.phase != Phase::Pending && !is_ready
        }));
        let mut may_renew = (count(&warm) / 10).max(1).saturating_sub(renewing);
        let spec = self.spec_of(pool);
        let mut kept = 0;
        for runner in warm {
            let is_old = runner.timeline.warm.is_some_and(|at| now.since(at) >= pool.warm_max_age);
            let reason = if self.nodes.of(runner).is_some_and(|node| !node.is_open()) {
                Reason::Drained
            } else if !self.is_welcome(runner) {
                Reason::Evicted
            } else if kept >= most {
                Reason::Unwanted
            } else if self.images.is_outdated(runner, &spec, &self.nodes) {
                Reason::Recycled
            } else if may_renew > 0
                && (is_old || self.images.should_become_canary(runner, runners, &self.nodes))
            {
                may_renew -= 1;
                Reason::Recycled
            } else {
                kept += 1;
                continue;
            };
            spent.push((runner.name.clone(), reason));
        }
        WarmCount { kept, limit }
    }
}
