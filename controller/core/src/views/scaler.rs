//! The scaler's part in waits and problems, going by its last plan.

use std::time::Duration;

use tartfleet_model::base::{PoolName, Time, brief};
use tartfleet_model::host::CapacityEstimate;
use tartfleet_model::view::Problem;

use super::blockers::Blocker;
use crate::cluster::Cluster;

/// A round takes far less, even with a region down.
const SILENT: Duration = Duration::from_mins(5);

impl Cluster {
    pub(super) fn prospects(&self, pool: &PoolName) -> impl Iterator<Item = &CapacityEstimate> {
        let prospects = self.scaler_plan().into_iter().flat_map(|plan| &plan.prospects);
        prospects.filter(move |estimate| estimate.pool == *pool)
    }

    /// For a pool whose runners find no room. Empty if there are no node groups.
    pub(super) fn scaler_blockers(&self, pool: &PoolName) -> Vec<Blocker> {
        match (self.fleet.node_groups.is_empty(), self.hosts.has_scaler()) {
            (true, _) => Vec::new(),
            (_, false) => vec![Blocker::NoScaler],
            _ if self.fleet.scaling.dry_run => vec![Blocker::DryRun],
            _ => self
                .prospects(pool)
                .map(|estimate| Blocker::Scaler(estimate.problem.clone()))
                .collect(),
        }
    }

    pub(super) fn scaler_problems(&self, now: Time) -> Vec<Problem> {
        if !self.hosts.has_groups() {
            return Vec::new();
        }
        let mut problems =
            Vec::from_iter((!self.hosts.has_scaler()).then(|| Blocker::NoScaler.problem()));
        problems.extend(self.fleet.scaling.dry_run.then(|| Blocker::DryRun.problem()));
        if let Some(plan) = self.scaler_plan() {
            problems.extend((now.since(plan.at) >= SILENT).then(|| Problem {
                what: format!("the scaler has made no plan for {}", brief(now.since(plan.at))),
                cure: Some("see its log".into()),
            }));
            problems.extend(plan.problems.iter().cloned());
        }
        problems
    }
}
