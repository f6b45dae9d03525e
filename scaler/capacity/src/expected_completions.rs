//! How much of a queue will get room as other jobs end, and so needs no host of its own.

use std::{collections::BTreeSet, time::Duration};

use tartfleet_model::base::{PoolName, count};
use tartfleet_model::fleet::WaitTarget;
use tartfleet_model::runner::Runner;

use crate::Snapshot;

/// The time that booting a fresh VM adds to each job.
const BOOT: Duration = Duration::from_secs(30);
/// With more runners than this and no finished job to go by, each job is taken to last `GUESS`.
/// Otherwise every waiting runner would buy a day's rent.
const CROWD: usize = 20;
const GUESS: Duration = Duration::from_mins(15);
/// Jobs come in surges. If the last `LATELY` has had more jobs than were forecast, up to the share
/// `LASTING` of that excess is expected to keep coming.
const LATELY: Duration = Duration::from_mins(10);
const LASTING: f64 = 1.0 / 3.0;

pub struct ExpectedCompletions<'a> {
    snapshot: &'a Snapshot<'a>,
    /// A runner that waits this long is late.
    patience: Duration,
    /// How many more runners should get room in time, and how many of those that are late already
    /// should get it before long. A purchase would gain the late ones little.
    in_time: f64,
    before_long: f64,
}

impl<'a> ExpectedCompletions<'a> {
    /// `lead` is how long a new host takes, and `expected` how many jobs are forecast in an hour,
    /// if any.
    pub fn of(
        snapshot: &'a Snapshot<'a>,
        pending: &[&Runner],
        lead: Duration,
        expected: Option<f64>,
    ) -> Self {
        let WaitTarget { p90, p99 } = snapshot.inventory.scaling.wait;
        // Every job of a much longer queue would miss p90, and the forecast would pay to make up
        // for it.
        let patience =
            expected.map_or(p99, |_| p99.min(lead.saturating_add(p90.saturating_mul(10))));
        let mut completions = Self { snapshot, patience, in_time: 0.0, before_long: 0.0 };
        let specs: BTreeSet<_> = pending.iter().map(|runner| &runner.spec).collect();
        let jobs = snapshot
            .runners
            .iter()
            .filter(|runner| !specs.is_empty() && runner.is_for_a_job() && runner.is_demand());
        let ends = jobs.filter_map(|runner| {
            let node = snapshot.nodes.get(runner.node.as_ref()?)?;
            // One that has run long is taken to run as long again.
            let so_far = runner.timeline.job_started.map(|at| snapshot.now.since(at));
            let length = completions.length(&runner.pool)?.max(so_far.unwrap_or_default());
            (node.is_schedulable() && specs.iter().all(|spec| node.suits(spec)))
                .then(|| per_hour(length))
        });
        let ends: f64 = ends.sum();
        let coming =
            expected.filter(|_| !pending.is_empty()).map_or(0.0, |usual| completions.coming(usual));
        // Jobs that arrive after a new host could be ready are left out, as they can have hosts
        // bought then.
        completions.in_time =
            (ends * hours(lead.max(completions.patience)) - coming * hours(lead)).max(0.0);
        completions.before_long = ends * hours(lead + 2 * completions.patience);
        completions
    }

    /// Counts a slot that has been found for one runner, as it will start more jobs after that one's.
    pub fn add_slot(&mut self, pool: &PoolName) {
        let more = self.length(pool).map_or(0.0, per_hour) * hours(2 * self.patience);
        self.in_time += more;
        self.before_long += more;
    }

    /// Gives one of the expected completions to a runner that has `waited`. False if none is left.
    pub fn take(&mut self, waited: Duration) -> bool {
        let has_turn = if waited < self.patience { self.in_time } else { self.before_long } >= 1.0;
        if has_turn {
            self.in_time = (self.in_time - 1.0).max(0.0);
            self.before_long -= 1.0;
        }
        has_turn
    }

    /// How many jobs an hour to expect just now, where the forecast says `usual`.
    fn coming(&self, usual: f64) -> f64 {
        let Snapshot { runners, now, .. } = self.snapshot;
        let is_new =
            |runner: &&&Runner| runner.is_demand() && now.since(runner.timeline.wanted) < LATELY;
        let lately = f64::from(count(runners.iter().filter(is_new))) / hours(LATELY);
        let surge = (lately - usual).max(0.0);
        // The further the rate is above the forecast, the less likely the surge is to be chance.
        usual + surge * LASTING * surge / lately.max(1.0)
    }

    fn length(&self, pool: &PoolName) -> Option<Duration> {
        let known = self.snapshot.pools.iter().find(|policy| policy.name == *pool)?.job_length;
        known.or((self.snapshot.runners.len() > CROWD).then_some(GUESS))
    }
}

/// How many jobs of some `length` one slot gets through.
fn per_hour(length: Duration) -> f64 {
    1.0 / hours(length + BOOT)
}

fn hours(time: Duration) -> f64 {
    time.div_duration_f64(Duration::from_hours(1))
}
