//! One pass over the waiting runners, and then over the room that they leave.

use std::time::Duration;

use tartfleet_model::base::Time;
use tartfleet_model::placement::{PoolPolicy, Proposal};
use tartfleet_model::runner::Runner;

use crate::{
    node_info::NodeInfo,
    occupancy::Occupancy,
    queue::Queue,
    steps::{OutOfSteps, Steps},
    warm_fill,
    warm_stock::WarmStock,
};

/// The number of nodes that are nominated for a waiting runner doubles this often, as any one of
/// them may have a job that lasts for days.
const PATIENCE: Duration = Duration::from_mins(5);

pub struct Pass<'a> {
    /// In order of name.
    infos: Vec<NodeInfo<'a>>,
    queue: Queue<'a>,
    stocks: WarmStock<'a>,
    steps: Steps,
    now: Time,
    pub proposals: Vec<Proposal>,
}

impl<'a> Pass<'a> {
    pub fn new(
        pools: &'a [PoolPolicy],
        infos: Vec<NodeInfo<'a>>,
        pending: impl Iterator<Item = &'a Runner>,
        occupancy: &Occupancy,
        steps: usize,
        now: Time,
    ) -> Self {
        let (queue, stocks) =
            (Queue::new(pools, pending, occupancy), WarmStock::new(pools, occupancy));
        Self { infos, queue, stocks, steps: Steps::new(steps), now, proposals: Vec::new() }
    }

    pub fn run(&mut self) -> Result<(), OutOfSteps> {
        let Self { infos, queue, stocks, steps, now, proposals } = self;
        while let Some(runner) = queue.next(*now) {
            // A node that is still just like an earlier one would make the same offer, and lose.
            let is_distinct = |info: &NodeInfo| {
                let twin = info.twin.and_then(|place| infos.get(place));
                info.is_changed || twin.is_none_or(|twin| twin.is_changed)
            };
            let offers = infos
                .iter()
                .enumerate()
                .filter(|(_, node)| is_distinct(node))
                .filter_map(|(i, node)| Some((node.offer(runner, stocks)?, i)));
            if let Some((_, best)) = offers.min()
                && let Some(info) = infos.get_mut(best)
            {
                steps.take(1)?;
                info.serve(runner, stocks, proposals);
                queue.served(runner);
                continue;
            }
            if !infos.iter().any(NodeInfo::has_a_slot_to_give) {
                if !infos.iter().any(NodeInfo::has_reservations) {
                    return Ok(());
                }
                queue.block(runner);
                continue;
            }
            // It fits nowhere. Nominate the nodes that should be empty soonest, so that a stream of
            // small runners cannot keep a large one out.
            let mut could: Vec<_> =
                infos.iter_mut().filter(|node| node.could_hold(runner)).collect();
            could.sort_by_key(|info| info.time_to_empty());
            could.truncate(nodes_kept_for(runner, *now));
            steps.take(could.len())?;
            could.into_iter().for_each(|info| info.nominate(stocks, proposals));
            queue.block(runner);
        }
        warm_fill::fill(stocks, infos, steps, *now, proposals)
    }
}

fn nodes_kept_for(runner: &Runner, now: Time) -> usize {
    2_usize.saturating_pow(now.since(runner.timeline.wanted).div_duration_f64(PATIENCE) as u32)
}
