//! Replacing the fleet: who may, what that changes, and what is remembered of the old one.

use serde::{Deserialize, Serialize};
use tartfleet_model::{Credential, Fleet, Time, fleet::Grant};

use crate::{Cluster, Record, scale_sets::farewells};

/// Past this, only an admin's `apply` is taken, and it forgets the oldest.
const MAX_FORMER_POOLS: usize = 2000;

/// What a pool granted before it was removed or changed. Jobs may still ask for its labels.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct FormerPool {
    pub(crate) id: u64,
    until: Time,
    grant: Grant,
}

/// The file of `tartfleet up` and the stored fleet have both changed since they were last the same.
#[derive(Debug, thiserror::Error)]
#[error(
    "the file has been edited, and so has the stored fleet, by `apply` or `restore`. \
     Applying the file would {}",
    changes.join("; ")
)]
pub struct Conflict {
    changes: Vec<String>,
    pub stored: Box<Fleet>,
}

impl Cluster {
    /// The first thing about applying `fleet` that takes an admin.
    pub fn admins_change(&self, fleet: &Fleet) -> Option<String> {
        let former = Vec::from_iter(self.former_pools.values().map(|it| &it.grant));
        fleet.admins_change(&self.fleet, &former).or_else(|| {
            let is_full = former.len() + self.ended_grants(fleet).len() > MAX_FORMER_POOLS;
            is_full.then(|| format!("pools, as {MAX_FORMER_POOLS} former ones are on record"))
        })
    }

    /// Names all that applying `fleet` would change.
    pub fn apply_summary(&self, fleet: &Fleet, now: Time) -> Vec<String> {
        let rollouts = fleet.pools.iter().filter_map(|pool| {
            let next = self.next_rollout(pool, now)?;
            let (new, base) = (next.new.title(), next.base().title());
            let amendment = (!next.is_settled()).then(|| {
                format!(
                    "give the new settings of pool {} to {new} alone, and not to {base}",
                    pool.name
                )
            });
            self.rollouts.get(&pool.name)?.change_to(&next).or(amendment)
        });
        let sets = farewells(self.scale_sets.values(), fleet);
        fleet.changes(&self.fleet).into_iter().chain(rollouts).chain(sets).collect()
    }

    /// Applies `fleet` for someone whose right to do so has been checked, and audits that.
    pub fn apply_for(&mut self, who: &Credential, verb: &str, fleet: Fleet, now: Time) {
        self.audit_changes(who, verb, &self.apply_summary(&fleet, now), now);
        self.apply(fleet, now);
    }

    /// Applies the file of `tartfleet up` if it has changed since `up` last did, or to `overwrite`.
    pub fn apply_config_file(
        &mut self,
        who: &Credential,
        file: Fleet,
        overwrite: bool,
        now: Time,
    ) -> Result<(), Conflict> {
        let is_edited = self.config_file.as_ref() != Some(&file);
        if file != self.fleet && (is_edited || overwrite) {
            if self.has_changed_since_config_file() && !overwrite {
                let (changes, stored) = (self.apply_summary(&file, now), self.fleet.clone().into());
                return Err(Conflict { changes, stored });
            }
            self.apply_for(who, "apply --config", file.clone(), now);
        }
        if is_edited {
            self.unstored.push(Record::ConfigFile(file.clone()));
            self.config_file = Some(file);
        }
        Ok(())
    }

    fn has_changed_since_config_file(&self) -> bool {
        match &self.config_file {
            Some(file) => *file != self.fleet,
            // Release 0.1.0 kept no copy of the file, and audited only what people did.
            None => self.audit_log().any(|entry| {
                let is_change =
                    ["apply: ", "restore: "].iter().any(|it| entry.action.starts_with(it));
                is_change && entry.refusal.is_none()
            }),
        }
    }

    pub fn apply(&mut self, fleet: Fleet, now: Time) {
        if fleet == self.fleet {
            return;
        }
        self.remember_grants(&fleet, now);
        self.unstored.retain(|record| !matches!(record, Record::Fleet(_)));
        self.unstored.push(Record::Fleet(fleet.clone()));
        self.retry_smoke_tests(&fleet, now);
        self.fleet = fleet;
        // The change may be the cure for whatever was holding a pool back.
        for memory in self.pools.values_mut() {
            memory.forgive();
            memory.rounds = Default::default();
            memory.warm.forget_schedule();
        }
        self.shunned.clear();
        self.results.retain_pools(|pool| self.fleet.pool(pool).is_some());
        self.aim_rollouts(now);
        self.follow_groups(now);
        self.images_changed();
        self.recall_registrations();
        self.match_jobs();
        self.plan_scale_sets(now);
        let in_use = self.sources_in_use();
        self.sources.retain(|source, _| in_use.contains(source));
    }

    /// The grants of the present fleet that neither `next` nor the record has.
    fn ended_grants(&self, next: &Fleet) -> Vec<Grant> {
        let kept = next.grants();
        let known = || kept.iter().chain(self.former_pools.values().map(|it| &it.grant));
        let mut ended = self.fleet.grants();
        ended.retain(|grant| !known().any(|it| it.covers(grant)));
        ended
    }

    fn remember_grants(&mut self, next: &Fleet, now: Time) {
        for grant in self.ended_grants(next) {
            // Not a count, so that a restore can merge two stores' records.
            let id = self.rng.u64(..);
            self.former_pools.put(id, FormerPool { id, until: now, grant });
        }
        if self.former_pools.len() > MAX_FORMER_POOLS {
            let mut by_age = Vec::from_iter(self.former_pools.values().map(|it| (it.until, it.id)));
            by_age.sort();
            for (_, id) in by_age.iter().rev().skip(MAX_FORMER_POOLS / 2) {
                self.former_pools.remove(id);
            }
        }
    }
}
