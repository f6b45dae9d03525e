//! What pools granted before they were removed or changed. Jobs may still ask for their labels, so
//! only an admin may give those labels to a pool that grants something else.

use serde::{Deserialize, Serialize};
use tartfleet_model::base::Time;
use tartfleet_model::fleet::{Fleet, Grant};

use crate::table::{Changed, Table};

/// Past this, only an admin's `apply` is taken, and it forgets the oldest.
const MAX_FORMER_POOLS: usize = 2000;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct FormerPool {
    pub(crate) id: u64,
    until: Time,
    grant: Grant,
}

#[derive(Debug, Default)]
pub struct FormerPools {
    table: Table<u64, FormerPool>,
}

impl FormerPools {
    pub fn load(&mut self, former: FormerPool) {
        self.table.load(former.id, former);
    }

    /// The first thing about going from `present` to `next` that only an admin may do.
    pub fn admins_change(&self, present: &Fleet, next: &Fleet) -> Option<String> {
        let former = Vec::from_iter(self.grants());
        next.admins_change(present, &former).or_else(|| {
            let is_full = former.len() + self.ended_grants(present, next).len() > MAX_FORMER_POOLS;
            is_full.then(|| format!("pools, as {MAX_FORMER_POOLS} former ones are on record"))
        })
    }

    pub fn remember(&mut self, present: &Fleet, next: &Fleet, rng: &mut fastrand::Rng, now: Time) {
        for grant in self.ended_grants(present, next) {
            // The id is random and not a count, so that a restore can merge two stores' records.
            let id = rng.u64(..);
            self.table.put(id, FormerPool { id, until: now, grant });
        }
        if self.table.len() > MAX_FORMER_POOLS {
            let mut by_age = Vec::from_iter(self.table.values().map(|pool| (pool.until, pool.id)));
            by_age.sort();
            for (_, id) in by_age.iter().rev().skip(MAX_FORMER_POOLS / 2) {
                self.table.remove(id);
            }
        }
    }

    pub fn take_changed(&mut self) -> Changed<u64, FormerPool> {
        self.table.take_changed()
    }

    fn grants(&self) -> impl Iterator<Item = &Grant> {
        self.table.values().map(|former| &former.grant)
    }

    /// The grants of `present` that `next` lacks, and that are not on record yet.
    fn ended_grants(&self, present: &Fleet, next: &Fleet) -> Vec<Grant> {
        let kept = next.grants();
        let mut ended = present.grants();
        ended.retain(|grant| !kept.iter().chain(self.grants()).any(|known| known.covers(grant)));
        ended
    }
}
