//! The placement planner: who goes next, on which node, and what to keep warm. No I/O and no clock.
//!
//! Waiting runners are served first, in the order of `queue`, each in the best way that `info`
//! finds. Only then does `warmth` fill what is left, so no job ever waits behind a warm VM.
//!
//! [`plan`] runs that pass over a whole fleet. A [`Cache`] runs it over the part that can matter.

mod cache;
mod equivalence;
mod node_info;
mod occupancy;
mod pass;
mod queue;
mod warmth;

pub use cache::Cache;
use tartfleet_model::{Node, Phase, PoolPolicy, Proposal, Runner, Time};

use crate::{node_info::NodeInfo, occupancy::Occupancy, pass::Pass};

/// A runner that fits nowhere is left out; [`Node::refusal`] says why.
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
