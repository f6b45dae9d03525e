//! What the core knows of GitHub.
//!
//! A pool hears of its jobs in one of two ways. A scale set gives a count of the jobs that GitHub
//! has assigned to it. Webhooks tell of each job, and the controller counts the records.
//!
//! | File | Holds |
//! |---|---|
//! | `scale_set` | The stored record of a scale set |
//! | `lag` | Jobs that a guest has shown and that GitHub's counts have yet to catch up with |
//! | `feeds` | Where news comes from, and when each place last answered |
//! | `doubts` | The workflow runs to look up, as a scale set left one of their jobs in doubt |
//! | `job_checks` | The webhook jobs to look up, as their events contradict each other |
//! | `origins` | Who started each workflow run, which decides its jobs' trust with a cache |
//! | `sets` | Which scale sets should exist, and what GitHub says of them |
//! | `recreation` | Deleting and creating a set again, to change its labels |
//! | `running` | What a set's count of running jobs says of our runners |
//! | `queue` | How many jobs wait in each pool |
//! | `routing` | Keeping jobs away from a pool that cannot serve them |
//! | `claims` | Where each runner is registered |

mod claims;
mod doubts;
mod feeds;
mod job_checks;
mod lag;
mod origins;
mod queue;
mod recreation;
mod routing;
mod running;
mod scale_set;
mod sets;

use std::collections::{BTreeMap, BTreeSet};

pub use claims::{GitHubClaim, likely_registration};
pub use doubts::{Doubts, RunCheck, is_loose, was_taken_back};
pub use feeds::Feed;
pub use job_checks::{JobAnswer, JobCheck};
pub use origins::{Origins, RunLookUp};
pub use recreation::RecreateError;
pub use running::RunningCounts;
pub use scale_set::{SETTLED, ScaleSet, WantedSet, removals};
use tartfleet_model::base::{JobId, PoolName, Time};
use tartfleet_model::fleet::{Demand, Fleet};
use tartfleet_model::github::{GitHub, GitHubUrl, PoolProgram, RunnerProgram, ScaleSetName};
use tartfleet_model::runner::Runner;

use crate::{
    backoff::Retries,
    state::{images::Images, seen::Seen},
    table::{Changed, Table},
};

#[derive(Debug, Default)]
pub struct GitHubState {
    sets: Table<ScaleSetName, ScaleSet>,
    fullness: BTreeMap<PoolName, sets::Fullness>,
    lag: BTreeMap<PoolName, lag::Lag>,
    feeds: BTreeMap<Feed, feeds::FeedHealth>,
    doubts: Doubts,
    job_checks: Retries<JobId>,
    origins: Origins,
    /// The pools that have rivals, and could not start a job however long it waited for a slot.
    unable: BTreeSet<PoolName>,
    /// The sets whose jobs another pool's runners take, and that pool.
    lent: BTreeMap<ScaleSetName, PoolName>,
    /// Whether every runner in a set is known to be of that set's pool.
    has_no_borrowed_runners: bool,
    /// For each repository, the webhook pools that passed over a job of it which another pool then
    /// ran.
    shunned: BTreeMap<String, BTreeSet<PoolName>>,
    programs: BTreeMap<GitHubUrl, RunnerProgram>,
}

impl GitHubState {
    pub fn load(&mut self, set: ScaleSet) {
        self.sets.load(set.wanted.name.clone(), set);
    }

    pub fn sets(&self) -> &Table<ScaleSetName, ScaleSet> {
        &self.sets
    }

    /// The scale set that a pool has in the present fleet.
    pub fn set_in_use(&self, pool: &PoolName, fleet: &Fleet) -> Option<&ScaleSet> {
        let pool = fleet.pool(pool).filter(|pool| pool.demand == Demand::ScaleSet)?;
        self.sets.get(&ScaleSetName::of(pool, fleet.github_of(pool)?))
    }

    /// The pool whose runners take a set's jobs.
    pub fn server_of<'a>(&'a self, set: &'a ScaleSetName) -> &'a PoolName {
        self.lent.get(set).unwrap_or(&set.pool)
    }

    pub fn sets_served_by<'a>(&'a self, pool: &'a PoolName) -> impl Iterator<Item = &'a ScaleSet> {
        self.sets.values().filter(move |set| self.server_of(&set.wanted.name) == pool)
    }

    /// The sets besides its own whose jobs a pool serves: those that it has moved out of, and those
    /// whose own pools cannot serve.
    fn other_sets_of<'a>(
        &'a self,
        pool: &'a PoolName,
        fleet: &Fleet,
    ) -> impl Iterator<Item = &'a ScaleSet> + use<'a> {
        let is_serving = fleet.pool(pool).is_some_and(|pool| pool.max_runners != Some(0));
        self.sets.values().filter(move |ScaleSet { wanted, assigned, .. }| {
            is_serving
                && *assigned > 0
                && (wanted.unwanted_since.is_some() || wanted.name.pool != *pool)
                && self.server_of(&wanted.name) == pool
                && self.feed_error(&Feed::ScaleSet(wanted.name.clone())).is_none()
        })
    }

    /// The live runners that are registered in a set, or may be.
    pub fn runners_in_set<'a>(
        &self,
        name: &'a ScaleSetName,
        seen: Seen<'a>,
    ) -> impl Iterator<Item = &'a Runner> + use<'a> {
        seen.runners.values().filter(move |runner| {
            let registration = || seen.registrations.get(&runner.name);
            runner.is_claimed()
                && registration().map_or(runner.pool == name.pool, |known| known.is_in(name))
        })
    }

    pub fn doubts(&self) -> &Doubts {
        &self.doubts
    }

    pub fn doubts_mut(&mut self) -> &mut Doubts {
        &mut self.doubts
    }

    pub fn origins_mut(&mut self) -> &mut Origins {
        &mut self.origins
    }

    pub fn origins(&self) -> &Origins {
        &self.origins
    }

    /// Returns whether GitHub offered another runner binary before.
    pub fn offer_program(
        &mut self,
        url: &GitHubUrl,
        program: RunnerProgram,
        fleet: &Fleet,
    ) -> bool {
        self.programs.retain(|url, _| fleet.githubs().iter().any(|github| github.url == *url));
        self.programs.insert(url.clone(), program.clone()) != Some(program)
    }

    /// Each pool's runner binary, where it is known, with the block to download it by.
    pub fn programs<'a>(
        &'a self,
        images: &'a Images,
        fleet: &'a Fleet,
    ) -> impl Iterator<Item = (PoolProgram, &'a GitHub)> {
        fleet.pools_with_github().filter_map(|(pool, github)| {
            let program = self.programs.get(&github.url)?.clone();
            let image = images.image_of(pool).clone();
            Some((PoolProgram { pool: pool.name.clone(), image, program }, github))
        })
    }

    pub(super) fn expire(&mut self, fleet: &Fleet, now: Time) {
        self.fullness.retain(|pool, _| fleet.pool(pool).is_some());
        self.lag.retain(|pool, _| fleet.pool(pool).is_some());
        self.lag.values_mut().for_each(|lag| lag.expire(now));
    }

    pub(super) fn mend_times(&mut self, now: Time) {
        self.sets.edit_all(|set| set.mend_times(now));
    }

    pub fn take_changed(&mut self) -> Changed<ScaleSetName, ScaleSet> {
        self.sets.take_changed()
    }
}
