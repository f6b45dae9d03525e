//! Which pending runner goes next: by priority, then by fair share, then by the length of its wait.

use std::{
    cmp::{Ordering, Reverse},
    collections::BTreeMap,
    time::Duration,
};

use tartfleet_model::base::{PoolName, Time};
use tartfleet_model::placement::PoolPolicy;
use tartfleet_model::runner::Runner;

use crate::occupancy::Occupancy;

/// A pool that has no VM goes first, whatever its priority, once a runner of it has waited this long.
const STARVING: Duration = Duration::from_mins(15);

pub struct Queue<'a>(BTreeMap<&'a PoolName, Line<'a>>);

struct Line<'a> {
    priority: i32,
    weight: u64,
    /// The slots that the pool's jobs hold.
    slots: u64,
    /// The runner that has waited longest is last.
    pending: Vec<&'a Runner>,
}

impl<'a> Queue<'a> {
    pub fn new(
        pools: &'a [PoolPolicy],
        pending: impl Iterator<Item = &'a Runner>,
        occupancy: &Occupancy,
    ) -> Self {
        let line = |policy: &PoolPolicy| Line {
            priority: policy.priority,
            weight: policy.weight.into(),
            slots: occupancy.of(&policy.name).for_jobs.into(),
            pending: vec![],
        };
        let mut lines: BTreeMap<_, _> = pools.iter().map(|pool| (&pool.name, line(pool))).collect();
        for runner in pending {
            lines.get_mut(&runner.pool).into_iter().for_each(|line| line.pending.push(runner));
        }
        for line in lines.values_mut() {
            line.pending.sort_by_key(|runner| Reverse((runner.timeline.wanted, &runner.name)));
        }
        Self(lines)
    }

    /// Returns the runner whose turn it is. The caller then says whether it was
    /// [served](Self::served) or [blocked](Self::block).
    pub fn next(&self, now: Time) -> Option<&'a Runner> {
        let heads = self.0.values().filter_map(|line| Some((line, *line.pending.last()?)));
        heads.min_by(|one, other| goes_first(*one, *other, now)).map(|(_, runner)| runner)
    }

    pub fn served(&mut self, runner: &Runner) {
        if let Some(line) = self.0.get_mut(&runner.pool) {
            line.pending.pop();
            line.slots += 1;
        }
    }

    /// Skips the runner's whole pool. Room only shrinks during a pass, so the others would not fit
    /// either.
    pub fn block(&mut self, runner: &Runner) {
        self.0.remove(&runner.pool);
    }
}

fn goes_first((a, a_head): (&Line, &Runner), (b, b_head): (&Line, &Runner), now: Time) -> Ordering {
    let urgency = |line: &Line, head: &Runner| {
        let starving = line.slots == 0 && now.since(head.timeline.wanted) >= STARVING;
        Reverse(if starving { i64::MAX } else { line.priority.into() })
    };
    (urgency(a, a_head).cmp(&urgency(b, b_head)))
        .then((a.slots * b.weight).cmp(&(b.slots * a.weight)))
        .then(a_head.timeline.wanted.cmp(&b_head.timeline.wanted))
}
