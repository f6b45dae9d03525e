//! The evidence that a node's jobs fail far more often than the same pools' jobs elsewhere.
//!
//! Only the job source's results count. Each of the node's jobs is compared with those that started
//! just before and after it on other nodes. A broken branch fails everywhere, so it blames no node.

use std::{
    collections::{BTreeMap, BTreeSet, VecDeque},
    mem,
    ops::Bound,
    time::Duration,
};

use tartfleet_model::base::{
    NodeName, PoolName, RunnerName, Sample, Time, chance_of_so_many_failures,
};

use crate::backoff::doubling;

/// How many of a node's latest jobs are looked at, and how many jobs elsewhere on each side of
/// each.
const LATEST: usize = 24;
const NEIGHBOURS: usize = 3;
/// A pool keeps as many results as there are jobs of it in the nodes' records, plus this many.
const SPARE: usize = 12 * LATEST;
/// A search for other nodes' jobs goes through at most this many of a pool's jobs.
const LATELY: usize = 100;
/// Jobs that start together tend to fail together, as those of one bad commit do. So with no job
/// elsewhere in between, only this many failures count.
const TOGETHER: u32 = 2;
/// How unlikely a node's failures must be for a sound node, and for one on probation.
const SIGNIFICANCE: f64 = 2e-4;
const SIGNIFICANCE_ON_PROBATION: f64 = 1e-2;
/// How much larger the node's share of failures must be than that elsewhere.
const FAR_MORE: f64 = 0.6;

/// A node that fails fast is always free, and would take the whole queue before any result came
/// from elsewhere. So after this many failures in a row, it gets work only as other nodes do.
const STREAK_TO_THROTTLE: u32 = 3;
const STARTS_ELSEWHERE: u64 = 3;
/// After this many failures in a row there are enough to judge by, so it waits for results
/// elsewhere.
const STREAK_TO_WAIT: u32 = 8;
/// Failures elsewhere excuse a node's own for this many jobs.
const STALE_AFTER: usize = 5;
const FIRST_THROTTLE: Duration = Duration::from_mins(2);
const LONGEST_THROTTLE: Duration = Duration::from_mins(15);

/// Results from elsewhere may change a verdict, so a suspect is looked at again this often.
const LOOK_EVERY: Duration = Duration::from_secs(2);

/// How one job ended, according to its source.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct JobResult {
    pub pool: PoolName,
    pub node: NodeName,
    pub conclusion: String,
}

/// A job's place in its pool, by when it started.
type Place = (Time, RunnerName);

#[derive(Debug, Default)]
pub struct JobResults {
    /// Whether each of a pool's latest jobs failed, and where it ran.
    pools: BTreeMap<PoolName, BTreeMap<Place, (NodeName, bool)>>,
    /// How many jobs of each pool are in the records of `nodes`.
    recorded: BTreeMap<PoolName, usize>,
    /// How many runners of each pool have been given a node.
    starts: BTreeMap<PoolName, u64>,
    nodes: BTreeMap<NodeName, Record>,
    /// The nodes whose last job failed, or that are throttled or capped.
    suspects: BTreeSet<NodeName>,
    throttled: BTreeSet<NodeName>,
    /// The evidence against nodes that stay in service only because too many others are out.
    capped: BTreeMap<NodeName, String>,
    unpublished: Vec<JobResult>,
}

#[derive(Debug, Default)]
struct Record {
    /// Its latest jobs, in the order in which they started.
    jobs: VecDeque<(Place, PoolName, bool)>,
    /// How many jobs in a row it has failed.
    streak: u32,
    /// When it was last given work, for which pool, and how many starts that pool had had by then.
    last_given: Option<(Time, PoolName, u64)>,
    looked_at: Time,
}

impl JobResults {
    pub fn work_given(&mut self, pool: &PoolName, node: &NodeName, now: Time) {
        let starts = self.starts.entry(pool.clone()).or_default();
        *starts += 1;
        self.nodes.entry(node.clone()).or_default().last_given = Some((now, pool.clone(), *starts));
    }

    pub fn add(&mut self, pool: &PoolName, node: &NodeName, place: Place, failed: bool) {
        let record = self.nodes.entry(node.clone()).or_default();
        let at = record.jobs.partition_point(|(earlier, ..)| *earlier < place);
        record.jobs.insert(at, (place.clone(), pool.clone(), failed));
        *self.recorded.entry(pool.clone()).or_default() += 1;
        // A node that fails fast has many jobs that do not count.
        let excess = record.jobs.len().saturating_sub(if failed { 2 * LATELY } else { LATEST });
        unrecord(record.jobs.drain(..excess), &mut self.recorded);

        // A pool's results are needed only as neighbours of the jobs in the nodes' records.
        let jobs = self.pools.entry(pool.clone()).or_default();
        jobs.insert(place, (node.clone(), failed));
        while jobs.len() > self.recorded.get(pool).unwrap_or(&0) + SPARE {
            jobs.pop_first();
        }
        record.streak = if failed { record.streak.saturating_add(1) } else { 0 };
        record.looked_at = Time::default();
        if failed {
            self.suspects.insert(node.clone());
        }
    }

    /// Whether a node's evidence is to be weighed now. If so, it counts as weighed.
    pub fn is_due(&mut self, node: &NodeName, now: Time) -> bool {
        let record =
            self.nodes.get_mut(node).filter(|record| now.since(record.looked_at) >= LOOK_EVERY);
        record.map(|record| record.looked_at = now).is_some()
    }

    /// Takes the nodes to look at. [`Self::keep_suspecting`] puts back those that stay suspects.
    pub fn take_suspects(&mut self) -> BTreeSet<NodeName> {
        mem::take(&mut self.suspects)
    }

    /// Returns whether the node is still a suspect.
    pub fn keep_suspecting(&mut self, node: &NodeName) -> bool {
        let is_suspect = self.streak_of(node) > 0 || self.capped.contains_key(node);
        self.suspects.extend(is_suspect.then(|| node.clone()));
        is_suspect
    }

    pub fn is_throttled(&self, node: &NodeName) -> bool {
        self.throttled.contains(node)
    }

    /// Returns whether that is a change.
    pub fn set_throttled(&mut self, node: &NodeName, is_throttled: bool) -> bool {
        if is_throttled { self.throttled.insert(node.clone()) } else { self.throttled.remove(node) }
    }

    /// The evidence against a node that would be quarantined, if its pools could spare it.
    pub fn capped(&self, node: &NodeName) -> Option<&String> {
        self.capped.get(node)
    }

    pub fn set_capped(&mut self, node: &NodeName, evidence: Option<String>) {
        match evidence {
            Some(evidence) => self.capped.insert(node.clone(), evidence),
            None => self.capped.remove(node),
        };
    }

    /// Keeps a result for the metrics, until the cluster's changes are next taken.
    pub fn publish(&mut self, result: JobResult) {
        self.unpublished.push(result);
    }

    pub fn take_published(&mut self) -> Vec<JobResult> {
        mem::take(&mut self.unpublished)
    }

    pub fn last_pool_of(&self, node: &NodeName) -> Option<&PoolName> {
        self.nodes.get(node)?.jobs.back().map(|(_, pool, _)| pool)
    }

    pub fn retain_pools(&mut self, exists: impl Fn(&PoolName) -> bool) {
        self.pools.retain(|pool, _| exists(pool));
        self.starts.retain(|pool, _| exists(pool));
    }

    /// Its failures would make the next sick node look ordinary, so they go too.
    pub fn forget_node(&mut self, node: &NodeName) {
        self.pools.values_mut().for_each(|jobs| jobs.retain(|_, (ran_on, _)| ran_on != node));
        let record = self.nodes.remove(node).unwrap_or_default();
        unrecord(record.jobs.into_iter(), &mut self.recorded);
        self.throttled.remove(node);
        self.capped.remove(node);
    }

    pub fn streak_of(&self, node: &NodeName) -> u32 {
        self.nodes.get(node).map_or(0, |record| record.streak)
    }

    /// The node's latest jobs and their neighbours elsewhere, if it failed far more of them.
    pub fn evidence(&self, node: &NodeName, is_on_probation: bool) -> Option<(Sample, Sample)> {
        let significance = if is_on_probation { SIGNIFICANCE_ON_PROBATION } else { SIGNIFICANCE };
        let (mut own, mut others) = (Sample::default(), Sample::default());
        let (mut counted, mut together) = (BTreeSet::new(), BTreeMap::<_, u32>::new());
        for (place, pool, failed) in self.nodes.get(node)?.jobs.iter().rev() {
            if own.jobs as usize >= LATEST {
                break;
            }
            let Some(jobs) = self.pools.get(pool) else { continue };
            // Two sick nodes would each make the other look ordinary.
            let is_elsewhere = |(_, (ran_on, _)): &(&Place, &(NodeName, bool))| {
                ran_on != node && self.streak_of(ran_on) < STREAK_TO_WAIT
            };
            let later = jobs
                .range((Bound::Excluded(place), Bound::Unbounded))
                .take(LATELY)
                .filter(is_elsewhere);
            // Without a later job elsewhere, a branch may just have broken.
            let Some((next, _)) = later.clone().next() else { continue };
            let failures = together.entry(next).or_default();
            *failures += u32::from(*failed);
            if *failed && *failures > TOGETHER {
                continue;
            }
            own.add(*failed);
            let earlier = jobs.range(..place).rev().take(LATELY).filter(is_elsewhere);
            for (place, (_, failed)) in later.take(NEIGHBOURS).chain(earlier.take(NEIGHBOURS)) {
                if counted.insert(place) {
                    others.add(*failed);
                }
            }
            if own.failure_rate() - others.failure_rate() >= FAR_MORE
                && chance_of_so_many_failures([(own, others)]) <= significance
            {
                return Some((own, others));
            }
        }
        None
    }

    pub fn should_throttle(&self, node: &NodeName, is_on_probation: bool, now: Time) -> bool {
        let Some(Record { streak, last_given: Some((given, pool, starts)), .. }) =
            self.nodes.get(node)
        else {
            return false;
        };
        let least = if is_on_probation { 1 } else { STREAK_TO_THROTTLE };
        let Some(beyond) = streak.checked_sub(least) else { return false };
        let longest = doubling(FIRST_THROTTLE, beyond + 1, LONGEST_THROTTLE);
        let jobs = self.pools.get(pool).into_iter().flatten().rev().take(LATELY);
        let elsewhere = jobs.filter(|(_, (ran_on, _))| ran_on != node);
        let has_had_its_turn = || {
            if *streak < STREAK_TO_WAIT {
                let all = self.starts.get(pool).copied().unwrap_or(0);
                return all.saturating_sub(*starts) >= STARTS_ELSEWHERE;
            }
            let since = elsewhere.clone().take_while(|((started, _), _)| started > given);
            since.filter(|(_, (_, failed))| !failed).count() >= NEIGHBOURS
        };
        let fails_elsewhere = || {
            let others = BTreeSet::from_iter(elsewhere.clone().map(|(_, (ran_on, _))| ran_on));
            let failing =
                others.iter().filter(|name| self.streak_of(name) >= STREAK_TO_THROTTLE).count();
            // While this node takes every job, nothing shows that the others have recovered.
            let mut latest = self.pools.get(pool).into_iter().flatten().rev().take(STALE_AFTER);
            failing > 0
                && failing * 2 >= others.len()
                && latest.any(|(_, result)| result.0 != *node)
        };
        now < *given + longest && !has_had_its_turn() && !fails_elsewhere()
    }
}

/// Takes jobs that have left a node's record out of their pools' counts.
fn unrecord(
    jobs: impl Iterator<Item = (Place, PoolName, bool)>,
    recorded: &mut BTreeMap<PoolName, usize>,
) {
    for (_, pool, _) in jobs {
        if let Some(count @ 2..) = recorded.get_mut(&pool) {
            *count -= 1;
        } else {
            recorded.remove(&pool);
        }
    }
}

#[cfg(test)]
mod tests;
