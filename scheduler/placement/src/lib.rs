//! The placement planner: who goes next, on which node, and what to keep warm. No I/O and no clock.
//!
//! Waiting runners are served first, in the order of `queue`, each in the best way that `site`
//! finds. Only then does `warmth` fill what is left, so no job ever waits behind a warm VM.

mod queue;
mod site;
mod warmth;

use std::time::Duration;

use tartfleet_model::{Node, PoolPolicy, Proposal, Runner, Time};

use crate::{queue::Queue, site::Site, warmth::Warmth};

/// The nodes kept for a runner double this often, as any of them may have a job that lasts for days.
const PATIENCE: Duration = Duration::from_mins(5);

/// A runner that fits nowhere is left out; [`Node::refusal`] says why.
pub fn plan<'a>(
    pools: &'a [PoolPolicy],
    nodes: impl IntoIterator<Item = &'a Node>,
    runners: impl IntoIterator<Item = &'a Runner>,
    now: Time,
) -> Vec<Proposal> {
    let runners: Vec<_> = runners.into_iter().collect();
    let mut nodes: Vec<_> = nodes.into_iter().filter(|node| node.is_schedulable()).collect();
    nodes.sort_by_key(|node| &node.name);
    let mut sites: Vec<_> = nodes.iter().map(|node| Site::new(node)).collect();
    for runner in &runners {
        let place = |name| nodes.binary_search_by_key(&name, |node| &node.name).ok();
        if let Some(site) = runner.node.as_ref().and_then(|name| sites.get_mut(place(name)?)) {
            site.add(runner, now);
        }
    }
    let (mut queue, mut warmth) = (Queue::new(pools, &runners), Warmth::new(pools, &runners));

    let mut proposals = Vec::new();
    while let Some(runner) = queue.next(now) {
        let offers =
            sites.iter().enumerate().filter_map(|(i, it)| Some((it.offer(runner, &warmth)?, i)));
        if let Some((_, best)) = offers.min()
            && let Some(site) = sites.get_mut(best)
        {
            site.serve(runner, &mut warmth, &mut proposals);
            queue.served(runner);
            continue;
        }
        // Those behind it get no more of the nodes nearest to having room for it, so that a stream
        // of small runners cannot keep a large one out.
        let mut could: Vec<_> = sites.iter_mut().filter(|site| site.could_hold(runner)).collect();
        could.sort_by_key(|site| site.time_to_empty());
        for site in could.into_iter().take(nodes_kept_for(runner, now)) {
            site.reserve(&mut warmth, &mut proposals);
        }
        queue.block(runner);
    }
    warmth.fill(&mut sites, now, &mut proposals);
    proposals
}

fn nodes_kept_for(runner: &Runner, now: Time) -> usize {
    2_usize.saturating_pow(now.since(runner.timeline.wanted).div_duration_f64(PATIENCE) as u32)
}
