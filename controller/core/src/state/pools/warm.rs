//! How many warm VMs each pool may have, and the policies that tell the scheduler so.

use std::mem;

use tartfleet_model::base::{PoolName, Time};
use tartfleet_model::fleet::{FleetSize, Pool};
use tartfleet_model::placement::PoolPolicy;
use tartfleet_model::runner::RunnerSpec;

use super::Pools;

/// How many warm VMs a pool keeps after a reconcile pass, and the most that it may have.
pub struct WarmCount {
    pub kept: u32,
    pub limit: u32,
}

impl Pools {
    /// Works out how many warm VMs a pool should have. `None` means as many as fit.
    pub fn set_warm_target(
        &mut self,
        pool: &Pool,
        schedulable: FleetSize,
        all: FleetSize,
    ) -> Option<u32> {
        let state = self.state_mut(&pool.name);
        state.warm_target = pool.warm.target(schedulable, all);
        state.warm_target
    }

    /// Sets how many more warm VMs a pool may boot, and returns its policy for the scheduler.
    pub fn allow_warm(
        &mut self,
        pool: &Pool,
        spec: RunnerSpec,
        count: WarmCount,
        now: Time,
    ) -> PoolPolicy {
        let state = self.state_mut(&pool.name);
        let is_backing_off =
            state.failing.as_ref().is_some_and(|failing| now < failing.warm_retry_at());
        let limit = if is_backing_off { count.limit.min(count.kept) } else { count.limit };
        state.warm_room = limit.saturating_sub(count.kept).into();
        // This is in tenths of a job. It is never zero, so that a pool's first job finds a VM too.
        let demand = (state.recent_jobs.at(now) * 10.0) as u32 + 1;
        PoolPolicy {
            name: pool.name.clone(),
            spec,
            priority: pool.priority,
            weight: pool.weight,
            reserve: pool.reserved_slots(),
            warm_limit: limit,
            warm_demand: state.warm_target.is_none().then_some(demand),
            job_length: state.job_length.roughly,
            is_passed_over: state.rounds.is_in_doubt,
        }
    }

    pub fn has_warm_room(&self, pool: &PoolName) -> bool {
        self.get(pool).is_some_and(|state| state.warm_room > 0)
    }

    pub fn warm_vm_booted(&mut self, pool: &PoolName) {
        self.state_mut(pool).warm_room -= 1;
    }

    /// A warm VM has been taken for a job or evicted, so another may be booted.
    pub fn warm_vm_gone(&mut self, pool: &PoolName) {
        self.state_mut(pool).warm_room += 1;
    }

    /// Lowers a pool's limit of warm VMs to `most`, between two reconcile passes.
    pub fn limit_warm(&mut self, pool: &PoolName, most: u32) {
        let policy = self
            .policies
            .iter_mut()
            .find(|policy| policy.name == *pool && policy.warm_limit > most);
        if let Some(before) = policy.map(|policy| mem::replace(&mut policy.warm_limit, most)) {
            self.state_mut(pool).warm_room -= i64::from(before - most);
            self.policies_changed = true;
        }
    }

    pub fn set_policies(&mut self, policies: Vec<PoolPolicy>) {
        self.policies_changed |= policies != self.policies;
        self.policies = policies;
    }

    pub fn policies(&self) -> &[PoolPolicy] {
        &self.policies
    }

    /// Returns every pool's policy, if any has changed since the last call.
    pub fn take_changed_policies(&mut self) -> Option<Vec<PoolPolicy>> {
        mem::take(&mut self.policies_changed).then(|| self.policies.clone())
    }
}
