//! The placement planner: which runner goes next, on which node, and what to keep warm. It has no
//! I/O and no clock.
//!
//! A pass serves the pending runners first. Only then does it fill the rest of the room with warm
//! VMs, so no job ever waits behind one. The scheduler plans through a [`Cache`]. [`plan`] runs the
//! same pass over every node, and the tests hold the cache to it.
//!
//! - `cache`: the scheduler's copy of the fleet, indexed by `equivalence` class.
//! - `pass`: one pass, which takes a limited number of `steps`.
//! - `queue`: which pending runner goes next.
//! - `node_info`: one node during a pass, and how well it would serve a runner.
//! - `warm_fill`: which pools get warm VMs in the room that is left.
//! - `warm_stock`: how many warm VMs each pool has, and what each is worth.
//! - `occupancy`: how many slots each pool holds.

mod cache;
mod equivalence;
mod node_info;
mod occupancy;
mod pass;
mod queue;
mod steps;
mod warm_fill;
mod warm_stock;

pub use cache::Cache;
use tartfleet_model::base::Time;
use tartfleet_model::node::Node;
use tartfleet_model::placement::{PoolPolicy, Proposal};
use tartfleet_model::runner::{Phase, Runner};

use crate::{node_info::NodeInfo, occupancy::Occupancy, pass::Pass};

/// Plans for a whole fleet. A runner that fits nowhere is left out, and [`Node::refusal`] says why.
pub fn plan<'a>(
    pools: &'a [PoolPolicy],
    nodes: impl IntoIterator<Item = &'a Node>,
    runners: impl IntoIterator<Item = &'a Runner>,
    now: Time,
) -> Vec<Proposal> {
    let mut nodes: Vec<_> = nodes.into_iter().filter(|node| node.is_schedulable()).collect();
    nodes.sort_by_key(|node| &node.name);
    let mut infos: Vec<_> = nodes.iter().map(|node| NodeInfo::new(node)).collect();
    let (mut pending, mut occupancy) = (Vec::new(), Occupancy::default());
    for runner in runners {
        occupancy.add(runner);
        pending.extend((runner.phase == Phase::Pending).then_some(runner));
        let place = |name| nodes.binary_search_by_key(&name, |node| &node.name).ok();
        if let Some(info) = runner.node.as_ref().and_then(|name| infos.get_mut(place(name)?)) {
            info.add(runner, now);
        }
    }
    let mut pass = Pass::new(pools, infos, pending.into_iter(), &occupancy, usize::MAX, now);
    pass.run().ok();
    pass.proposals
}
