//! Warm runners: how many each pool may have, and which have had their day.
//!
//! The scheduler decides where they go and who takes them. GitHub has never heard of one, so it
//! can be stopped at any moment.

use std::{collections::BTreeMap, mem, time::Duration};

use tartfleet_model::{
    Admission, Check, Health, NodeName, Order, Phase, Pool, PoolName, PoolPolicy, Reason, Runner,
    RunnerName, Time, count,
    fleet::{FleetSize, Warm},
};

use crate::{Cluster, nodes::NodeRecord};

/// How fast a pool's past jobs are forgotten.
const HALF_LIFE: Duration = Duration::from_hours(1);

/// What this leader remembers of a pool's warm VMs.
#[derive(Debug, Default)]
pub struct WarmMemory {
    /// Its jobs so far, each fading with its age, as of when the last began.
    demand: (f64, Time),
    /// What its schedule says, and the times between which it says so.
    scheduled: Option<(Warm, Time, Option<Time>)>,
    /// How many more the scheduler may boot before the next planning pass.
    pub room: i64,
}

impl WarmMemory {
    pub fn job_began(&mut self, at: Time) {
        let latest = at.max(self.demand.1);
        self.demand = (self.demand_at(latest) + fade(latest.since(at)), latest);
    }

    pub fn demand_at(&self, now: Time) -> f64 {
        self.demand.0 * fade(now.since(self.demand.1))
    }

    pub fn vacate(&mut self) {
        self.room += 1;
    }

    pub fn forget_schedule(&mut self) {
        self.scheduled = None;
    }
}

fn fade(age: Duration) -> f64 {
    0.5_f64.powf(age.div_duration_f64(HALF_LIFE))
}

fn setting(pool: &Pool, now: Time) -> &Warm {
    pool.schedule.as_ref().and_then(|it| it.at(now)).map_or(&pool.warm, |it| &it.set.warm)
}

impl Cluster {
    /// As `Node::is_schedulable`, but a node that has yet to find a new leader still counts.
    fn is_in_service(&self, name: &NodeName, node: &NodeRecord) -> bool {
        let status = self.presence.get(name).and_then(|it| it.status.as_ref());
        (node.health, node.admission()) == (Health::Ready, Admission::Open)
            && node.quarantine.is_none()
            && status.is_none_or(|it| it.checks.iter().all(Check::allows_work))
    }

    /// So that a new leader shares the slots as the last did.
    pub(crate) fn recall_demand(&mut self) {
        for runner in self.history.runners().chain(self.runners.values()) {
            if let Some(began) = runner.timeline.job_started {
                let memory = self.pools.entry(runner.pool.clone()).or_default();
                memory.warm.job_began(began);
                memory.job_length.count(runner);
            }
        }
    }

    pub(crate) fn plan_warmth(&mut self, now: Time) {
        let size = |all: bool| {
            let nodes = self.nodes.iter().filter(|(name, it)| all || self.is_in_service(name, it));
            nodes.fold(FleetSize { nodes: 0, cores: 0 }, |size, (_, node)| FleetSize {
                nodes: size.nodes + 1,
                cores: size.cores.saturating_add(node.capacity.cpu),
            })
        };
        let (schedulable, all) = (size(false), size(true));
        let mut by_pool = BTreeMap::<_, Vec<_>>::new();
        self.runners.values().for_each(|it| by_pool.entry(&it.pool).or_default().push(it));

        let (mut policies, mut spent, mut rooms) = (Vec::new(), Vec::new(), Vec::new());
        for pool in &self.fleet.pools {
            let memory = self.pools.entry(pool.name.clone()).or_default();
            let holds = |(_, from, until): &mut (Warm, Time, Option<Time>)| {
                *from <= now && until.is_none_or(|it| now < it)
            };
            memory.warm.scheduled.take_if(|it| !holds(it));
            let (warm, ..) = memory.warm.scheduled.get_or_insert_with(|| {
                (
                    setting(pool, now).clone(),
                    now,
                    pool.schedule.as_ref().and_then(|it| it.next_event(now)),
                )
            });
            let target = warm.target(schedulable, all);
            // In tenths of a job, and never nothing, so that a pool's first job finds a VM too.
            let demand = (memory.warm.demand_at(now) * 10.0) as u32 + 1;
            let job_length = memory.job_length.roughly;
            let is_passed_over = memory.rounds.is_in_doubt;
            let backing_off = memory.failing.as_ref().is_some_and(|it| now < it.warm_retry_at());

            let runners = by_pool.remove(&pool.name).unwrap_or_default();
            let (kept, limit) = self.keep_warm(pool, target, &runners, now, &mut spent);
            let limit = if backing_off { limit.min(kept) } else { limit };
            rooms.push((pool.name.clone(), target, limit.saturating_sub(kept)));
            policies.push(PoolPolicy {
                name: pool.name.clone(),
                spec: self.spec_of(pool),
                priority: pool.priority,
                weight: pool.weight,
                warm_limit: limit,
                warm_demand: target.is_none().then_some(demand),
                job_length,
                is_passed_over,
            });
        }
        let homeless = by_pool.into_values().flatten().filter(|it| it.is_warm());
        spent.extend(homeless.map(|runner| (runner.name.clone(), Reason::Unwanted)));

        for (name, reason) in spent {
            self.stop(&name, reason, now);
        }
        for (pool, target, room) in rooms {
            let memory = self.memory(&pool);
            (memory.warm_target, memory.warm.room) = (target, room.into());
        }
        self.policies_changed |= policies != self.policies;
        self.policies = policies;
    }

    /// Adds the pool's spent warm runners to `spent`. Returns how many are kept, and may be.
    fn keep_warm(
        &self,
        pool: &Pool,
        target: Option<u32>,
        runners: &[&Runner],
        now: Time,
        spent: &mut Vec<(RunnerName, Reason)>,
    ) -> (u32, u32) {
        let mut warm: Vec<_> = runners.iter().filter(|runner| runner.is_warm()).collect();
        warm.sort_by_key(|it| (it.phase != Phase::Warm, std::cmp::Reverse(it.timeline.scheduled)));
        let pending = count(runners.iter().filter(|runner| runner.phase == Phase::Pending));
        let others = count(runners) - count(&warm);
        // Each pending runner is about to take one, which then counts as its own.
        let limit = pool
            .max_runners
            .map_or(u32::MAX, |max| max.saturating_sub(others))
            .min(target.unwrap_or(u32::MAX));
        let most = limit.saturating_add(pending);

        // Old ones go a tenth at a time, so that the pool is never left cold.
        let unwanted = runners.iter().filter(|it| !it.is_for_a_job() && it.phase != Phase::Pending);
        let renewing =
            count(unwanted.filter(|it| (it.order, it.phase) != (Order::Warm, Phase::Warm)));
        let mut may_renew = (count(&warm) / 10).max(1).saturating_sub(renewing);
        let (spec, mut kept) = (self.spec_of(pool), 0);
        for runner in warm {
            let aged = runner.timeline.warm.is_some_and(|at| now.since(at) >= pool.warm_max_age);
            let reason = if self
                .node_of(runner)
                .is_some_and(|it| it.admission() != Admission::Open || it.quarantine.is_some())
            {
                Reason::Drained
            } else if kept >= most {
                Reason::Unwanted
            } else if self.is_outdated(runner, &spec) {
                Reason::Recycled
            } else if may_renew > 0 && (aged || self.should_become_canary(runner, runners)) {
                may_renew -= 1;
                Reason::Recycled
            } else {
                kept += 1;
                continue;
            };
            spent.push((runner.name.clone(), reason));
        }
        (kept, limit)
    }

    /// Warm VMs make way under `max_runners` for a pool's other runners, which have just grown.
    pub(crate) fn curb_warmth(&mut self, pool: &PoolName) {
        let Some(most) = self.fleet.pool(pool).and_then(|it| it.max_runners) else { return };
        let most = most.saturating_sub(self.runners.index().live_in(pool));
        let policy = self.policies.iter_mut().find(|it| it.name == *pool && it.warm_limit > most);
        if let Some(before) = policy.map(|policy| mem::replace(&mut policy.warm_limit, most)) {
            self.memory(pool).warm.room -= i64::from(before - most);
            self.policies_changed = true;
        }
    }

    /// What the scheduler is to go by, as of the last planning pass.
    pub fn policies(&self) -> &[PoolPolicy] {
        &self.policies
    }
}
