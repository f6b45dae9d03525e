//! What `status` says of a reserve that is not kept.

use tartfleet_model::base::Time;
use tartfleet_model::fleet::Pool;
use tartfleet_model::runner::Phase;
use tartfleet_model::view::Problem;

use super::blockers::problem;
use crate::{cluster::Cluster, state::nodes::NodeRecord};

impl Cluster {
    /// A reserve that lacks room is no problem while more is on its way, and no job waits for it.
    pub(super) fn reserve_problem(&self, pool: &Pool, now: Time) -> Option<Problem> {
        let (name, wanted) = (&pool.name, pool.reserved_slots());
        let (placed, ready) = (self.reservations.slots_of(name), self.reservations.ready_for(name));
        if ready >= wanted {
            return None;
        }
        let is_refused = self.scaler_blockers(name).iter().any(|blocker| blocker.cure().is_some());
        let could_grow = !is_refused && self.groups().any(|group| group.could_hold(&pool.spec()));
        let is_expected_back = |node: &NodeRecord| {
            let has_turn = node.turn.as_ref().is_some_and(|turn| turn.stage.is_under_way());
            node.is_rebooting() || (has_turn && !self.is_turn_abandoned(&node.name, now))
        };
        let is_coming = could_grow
            || self.nodes.values().any(|node| node.could_hold(pool) && is_expected_back(node));
        let has_waiting_job = self.runners.values().any(|runner| {
            runner.pool == *name && runner.phase == Phase::Pending && runner.is_demand()
        });
        if placed < wanted && !is_coming {
            let what = format!(
                "pool {name}: the nodes in service can keep only {placed} of its {wanted} reserved slots"
            );
            Some(problem(what, "add or uncordon a Mac that suits the pool, or lower its reserve"))
        } else if has_waiting_job && !could_grow {
            let what = format!(
                "pool {name}: a job waits, as it has only {ready} of its {wanted} reserved slots"
            );
            Some(problem(what, "wait, as it gets the next room that comes free, or add a Mac"))
        } else {
            None
        }
    }
}
