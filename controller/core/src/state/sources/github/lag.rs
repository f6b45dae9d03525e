//! Jobs that a guest has shown, and that GitHub's counts have yet to catch up with.

use std::{collections::BTreeMap, time::Duration};

use tartfleet_model::base::{PoolName, RunnerName, Time, count};
use tartfleet_model::runner::Runner;
use tartfleet_model::source::SourceRules;

use super::GitHubState;

/// How long a scale set's count may trail a guest. It comes with no queue of events in between.
const COUNT_LAG: Duration = Duration::from_secs(5);

#[derive(Debug, Default)]
pub struct Lag {
    /// Runners whose guests have shown a job that GitHub has yet to tell us of. That job still
    /// counts as queued, so without these each start would summon a needless VM.
    unconfirmed: BTreeMap<RunnerName, Time>,
    /// Likewise, runners that have finished a job which their scale set still counts.
    leaving: BTreeMap<RunnerName, Time>,
}

impl Lag {
    pub fn expire(&mut self, now: Time) {
        self.unconfirmed.retain(|_, seen| now.since(*seen) < SourceRules::ANY.event_lag);
        self.leaving.retain(|_, seen| now.since(*seen) < COUNT_LAG);
    }
}

impl GitHubState {
    pub fn job_began_in_guest(&mut self, runner: &Runner, now: Time) {
        self.lag
            .entry(runner.pool.clone())
            .or_default()
            .unconfirmed
            .insert(runner.name.clone(), now);
    }

    pub fn job_ended_in_guest(&mut self, runner: &Runner, now: Time) {
        self.lag.entry(runner.pool.clone()).or_default().leaving.insert(runner.name.clone(), now);
    }

    pub fn job_confirmed(&mut self, runner: &RunnerName, has_completed: bool) {
        for lag in self.lag.values_mut() {
            lag.unconfirmed.remove(runner);
            if has_completed {
                lag.leaving.remove(runner);
            }
        }
    }

    pub(super) fn unconfirmed_in(&self, pool: &PoolName) -> u32 {
        self.lag.get(pool).map_or(0, |lag| count(lag.unconfirmed.keys()))
    }

    pub(super) fn leaving_in(&self, pool: &PoolName) -> u32 {
        self.lag.get(pool).map_or(0, |lag| count(lag.leaving.keys()))
    }
}
