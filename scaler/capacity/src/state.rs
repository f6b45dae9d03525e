//! What the scaler carries from round to round.
//!
//! A new scaler reads the past jobs again. It does without the rest, and errs on the side of waiting.

use std::{
    collections::{BTreeMap, VecDeque},
    time::Duration,
};

use tartfleet_forecast::{Advice, Forecaster, Past, Subject, Supply};
use tartfleet_model::base::{GroupId, PoolName, Time};
use tartfleet_model::fleet::{NodeGroup, Scaling};
use tartfleet_model::host::HostInventory;
use tartfleet_model::job::PastJob;

use crate::{Snapshot, recent::Recent};

#[derive(Debug, Default)]
pub struct ScalerState {
    past: Past,
    pub(crate) recent: Recent,
    /// Each is filed under the first of the groups that it forecasts for.
    forecasters: BTreeMap<GroupId, Forecaster>,
    /// The settings that the forecasters were made with.
    settings: (Scaling, Vec<NodeGroup>),
    groups: BTreeMap<GroupId, GroupHistory>,
    /// Since when each pool's warm target has found no room.
    cold_since: BTreeMap<PoolName, Time>,
}

#[derive(Debug)]
struct GroupHistory {
    watched_since: Time,
    /// Each number of hosts needed that has not been reached since, and when it was last needed.
    peaks: VecDeque<(Time, u32)>,
    /// Since when AWS could not be read for it, or it has had a failed order that is not yet withdrawn.
    stalled_since: Option<Time>,
}

impl ScalerState {
    /// Takes in jobs from the ledger, in any order, and each once.
    pub fn learn(&mut self, jobs: impl IntoIterator<Item = PastJob>) {
        for job in jobs {
            if job.wait.is_none() {
                self.forecasters.values_mut().for_each(Forecaster::reconsider);
            }
            self.recent.add(&job);
            self.past.add(job);
        }
    }

    pub(crate) fn begin_round(&mut self, snapshot: &Snapshot) {
        let HostInventory { groups, scaling, .. } = snapshot.inventory;
        let settings = || groups.iter().map(|group| &group.settings);
        if self.settings.0 != *scaling || !settings().eq(&self.settings.1) {
            self.settings = (scaling.clone(), settings().cloned().collect());
            self.forecasters.clear();
        }
        self.past.forget_old(snapshot.now);
        self.recent.forget_old(snapshot.now);
        self.groups.retain(|id, _| groups.iter().any(|group| group.settings.id() == *id));
        self.cold_since.retain(|name, _| snapshot.pools.iter().any(|pool| pool.name == *name));
    }

    pub(crate) fn advise(
        &mut self,
        id: &GroupId,
        subject: Subject,
        supply: impl FnOnce() -> Supply,
        now: Time,
    ) -> Option<&Advice> {
        self.forecasters
            .retain(|other, forecaster| other != id || *forecaster.subject() == subject);
        let forecaster =
            self.forecasters.entry(id.clone()).or_insert_with(|| Forecaster::new(subject));
        forecaster.advise(&self.past, supply, now)
    }

    fn group(&mut self, id: &GroupId, now: Time) -> &mut GroupHistory {
        let fresh =
            || GroupHistory { watched_since: now, peaks: VecDeque::new(), stalled_since: None };
        self.groups.entry(id.clone()).or_insert_with(fresh)
    }

    /// The most that a group has needed over `span`, and whether it was watched for all of that.
    pub(crate) fn peak(
        &mut self,
        id: &GroupId,
        need: u32,
        span: Duration,
        now: Time,
    ) -> (u32, bool) {
        let GroupHistory { watched_since, peaks, .. } = self.group(id, now);
        peaks.retain(|&(at, earlier)| earlier > need && now.since(at) < span);
        peaks.push_back((now, need));
        (peaks.front().map_or(need, |(_, peak)| *peak), now.since(*watched_since) >= span)
    }

    /// For how long a group has been stalled, if it is.
    pub(crate) fn stalled(
        &mut self,
        id: &GroupId,
        is_stalled: bool,
        now: Time,
    ) -> Option<Duration> {
        let since = &mut self.group(id, now).stalled_since;
        *since = is_stalled.then(|| since.unwrap_or(now));
        since.map(|since| now.since(since))
    }

    pub(crate) fn cold_since(&self, pool: &PoolName) -> Option<Time> {
        self.cold_since.get(pool).copied()
    }

    pub(crate) fn set_cold(&mut self, pool: &PoolName, is_cold: bool, now: Time) {
        if is_cold {
            self.cold_since.entry(pool.clone()).or_insert(now);
        } else {
            self.cold_since.remove(pool);
        }
    }
}
