//! One pass over the waiting runners, and then over the room that they leave.

use std::time::Duration;

use tartfleet_model::{PoolPolicy, Proposal, Runner, Time};

use crate::{node_info::NodeInfo, occupancy::Occupancy, queue::Queue, warmth::Warmth};

/// The nodes kept for a runner double this often, as any of them may have a job that lasts for days.
const PATIENCE: Duration = Duration::from_mins(5);

pub struct Pass<'a> {
    /// In order of name.
    infos: Vec<NodeInfo<'a>>,
    queue: Queue<'a>,
    warmth: Warmth<'a>,
    steps: Steps,
    now: Time,
    pub proposals: Vec<Proposal>,
}

/// A pass takes fewer than so many steps, each of which changes one node.
pub struct Steps(usize);

pub struct OutOfSteps;

impl Steps {
    pub fn take(&mut self, count: usize) -> Result<(), OutOfSteps> {
        self.0 = self.0.checked_sub(count).filter(|left| *left > 0).ok_or(OutOfSteps)?;
        Ok(())
    }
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
        let (queue, warmth) =
            (Queue::new(pools, pending, occupancy), Warmth::new(pools, occupancy));
        Self { infos, queue, warmth, steps: Steps(steps), now, proposals: Vec::new() }
    }

    pub fn run(&mut self) -> Result<(), OutOfSteps> {
        let Self { infos, queue, warmth, steps, now, proposals } = self;
        while let Some(runner) = queue.next(*now) {
            let offers =
                infos.iter().enumerate().filter_map(|(i, it)| Some((it.offer(runner, warmth)?, i)));
            if let Some((_, best)) = offers.min()
                && let Some(info) = infos.get_mut(best)
            {
                steps.take(1)?;
                info.serve(runner, warmth, proposals);
                queue.served(runner);
                continue;
            }
            if !infos.iter().any(NodeInfo::has_a_slot_to_give) {
                return Ok(());
            }
            // Those behind it get no more of the nodes nearest to having room for it, so that a
            // stream of small runners cannot keep a large one out.
            let mut could: Vec<_> = infos.iter_mut().filter(|it| it.could_hold(runner)).collect();
            could.sort_by_key(|info| info.time_to_empty());
            could.truncate(nodes_kept_for(runner, *now));
            steps.take(could.len())?;
            could.into_iter().for_each(|info| info.reserve(warmth, proposals));
            queue.block(runner);
        }
        warmth.fill(infos, steps, *now, proposals)
    }
}

fn nodes_kept_for(runner: &Runner, now: Time) -> usize {
    2_usize.saturating_pow(now.since(runner.timeline.wanted).div_duration_f64(PATIENCE) as u32)
}
