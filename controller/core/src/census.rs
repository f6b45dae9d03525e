//! Making runners for new webhook jobs at once, from counts that are kept up as records change.
//!
//! It looks at no job, and at no runner but those on silent nodes. It makes no runner that a
//! planning pass would not, and leaves all else to that.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use tartfleet_model::{Demand, Health, JobId, JobState, Order, PoolName, Runner, Time};

use crate::{
    Cluster,
    demand::{self, Census},
    job_record::JobRecord,
    set_jobs::Unassigned,
    table::Index,
};

/// Each pool's runners, as if every node were heard.
#[derive(Debug, Default)]
pub struct ByPool(BTreeMap<PoolName, Census>);

/// What is known of the live jobs without a look at each.
#[derive(Debug, Default)]
pub struct Queued {
    /// How many webhook jobs are queued, by the pools to try for them.
    pub by_route: BTreeMap<Vec<PoolName>, u32>,
    pub by_pool: BTreeMap<PoolName, Tally>,
    /// How many jobs have been passed over anywhere.
    pub passed_over: u32,
    /// The job that each later assignment belongs to.
    pub aliases: HashMap<JobId, JobId>,
    /// The jobs of each run.
    pub by_run: HashMap<u64, BTreeSet<JobId>>,
}

/// A pool's queued jobs that are in no route. Each is in one of these.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Tally {
    /// In its scale sets.
    pub assigned: u32,
    pub unservable: u32,
    pub unservable_by_webhook: u32,
    pub unassigned: u32,
    pub stranded: u32,
}

impl ByPool {
    pub fn live_in(&self, pool: &PoolName) -> u32 {
        self.0.get(pool).map_or(0, |census| census.live)
    }
}

impl Index<Runner> for ByPool {
    fn add(&mut self, runner: &Runner) {
        if runner.order != Order::Warm {
            self.0.entry(runner.pool.clone()).or_default().add(runner);
        }
    }

    fn remove(&mut self, runner: &Runner) {
        if runner.order != Order::Warm
            && let Some(census) = self.0.get_mut(&runner.pool)
        {
            census.remove(runner);
            if census.live == 0 {
                self.0.remove(&runner.pool);
            }
        }
    }
}

impl Queued {
    fn count(&mut self, record: &JobRecord, change: i32) {
        let add = |count: &mut u32| *count = count.saturating_add_signed(change);
        if !record.passed_over.is_empty() {
            add(&mut self.passed_over);
        }
        if record.job.state != JobState::Queued {
            return;
        }
        if record.demand == Demand::Webhook && !record.is_unservable() {
            let route = record.route();
            add(self.by_route.entry(route.clone()).or_default());
            if self.by_route.get(&route) == Some(&0) {
                self.by_route.remove(&route);
            }
        } else if let Some(pool) = record.set_pool().or(record.job.pool.as_ref()) {
            let tally = self.by_pool.entry(pool.clone()).or_default();
            add(match (record.demand, record.unassigned) {
                (Demand::Webhook, _) => &mut tally.unservable_by_webhook,
                (_, Some(Unassigned::Waiting)) => &mut tally.unassigned,
                (_, Some(Unassigned::Stranded)) => &mut tally.stranded,
                (_, None) if record.is_unservable() => &mut tally.unservable,
                (_, None) => &mut tally.assigned,
            });
            if *tally == Tally::default() {
                self.by_pool.remove(pool);
            }
        }
    }
}

impl Index<JobRecord> for Queued {
    fn add(&mut self, record: &JobRecord) {
        self.count(record, 1);
        self.by_run.entry(record.job.run_id).or_default().insert(record.job.id.clone());
        self.aliases.extend(record.aliases.iter().map(|it| (it.clone(), record.job.id.clone())));
    }

    fn remove(&mut self, record: &JobRecord) {
        self.count(record, -1);
        if let Some(jobs) = self.by_run.get_mut(&record.job.run_id) {
            jobs.remove(&record.job.id);
            if jobs.is_empty() {
                self.by_run.remove(&record.job.run_id);
            }
        }
        for alias in &record.aliases {
            self.aliases.remove(alias);
        }
    }
}

impl Cluster {
    /// Call it before taking any changes.
    pub fn scale_up(&mut self, now: Time) {
        let has_news = self.jobs.has_changed() || self.runners.has_changed();
        if !has_news || self.jobs.index().by_route.keys().all(Vec::is_empty) {
            return;
        }
        let censuses = self.censuses();
        let census = |pool: &PoolName| censuses.get(pool).copied().unwrap_or_default();
        let waiting = self.waiting_by_webhook(|pool| census(pool).busy);
        let pools = self.fleet.pools.iter().filter(|pool| pool.demand == Demand::Webhook);
        let lacks = pools.filter_map(|pool| {
            let (waiting, census) = (*waiting.get(&pool.name)?, census(&pool.name));
            let (create, _) = demand::lack(pool, waiting, census, self.pace_of(pool, now));
            (create > 0).then(|| (pool.name.clone(), create))
        });
        for (pool, create) in lacks.collect::<Vec<_>>() {
            self.create_runners(&pool, create, now);
        }
    }

    fn censuses(&self) -> BTreeMap<PoolName, Census> {
        let mut censuses = self.runners.index().0.clone();
        for (name, node) in self.silent.iter().filter_map(|it| self.nodes.get_key_value(it)) {
            let unheard = self.runners_on(name).filter(|_| node.health != Health::Ready);
            for runner in unheard.filter(|runner| runner.order != Order::Warm) {
                if let Some(census) = censuses.get_mut(&runner.pool) {
                    census.remove(runner);
                    census.live += u32::from(demand::may_still_run(runner, node.health));
                }
            }
        }
        censuses
    }
}
