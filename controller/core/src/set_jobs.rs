//! The records of a scale set's jobs.
//!
//! A set hears only of assignments. GitHub cancels one that has waited five minutes, in the very
//! words of a person's cancellation, and usually makes it again under a new id. To people that is
//! one job. Where a set's messages leave a job in doubt, its run is looked up over REST.

use std::{
    collections::{BTreeMap, BTreeSet},
    ops::RangeInclusive,
    time::Duration,
};

use serde::{Deserialize, Serialize};
use tartfleet_model::{
    Demand, EventKind, GitHub, Job, JobEvent, JobId, JobState, PoolName, ScaleSetName, Time, count,
};

use crate::{Cluster, errands::doubling, history::EndedJob, job_record::JobRecord, queue::SETTLED};

/// An assignment that is cancelled at this age was most likely cancelled by GitHub, not by a person.
const TIMED_OUT: RangeInclusive<Duration> = Duration::from_secs(270)..=Duration::from_secs(390);
/// GitHub makes the next assignment within this.
const RENEWAL: Duration = Duration::from_secs(10);
const LOOK_AGAIN: Duration = Duration::from_mins(2);
/// After so many failed look-ups, as with credentials that may not read Actions, a run is left.
const TRIES: u32 = 6;
/// A cancellation that has not had its turn to be checked by then is believed.
const BELIEVED_AFTER: Duration = Duration::from_mins(5);
/// Of each kind: those that a job's start may be waiting on, and the others.
const IN_FLIGHT: usize = 2;
const MAX_RUNS: usize = 20_000;
const MOST_TO_ASK_ABOUT: usize = 100;
const MAX_ALIASES: usize = 20;

/// A question for GitHub: which jobs does this run have?
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct RunCheck {
    pub github: GitHub,
    pub repository: String,
    pub run_id: u64,
    /// Whether the answer is needed before a job that has just been assigned ends.
    pub is_urgent: bool,
}

/// Why a job that no scale set has is still a live record.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Unassigned {
    /// Its set was deleted, or no set has room for it.
    Waiting,
    /// GitHub has it queued, and does not assign it to a set that has room.
    Stranded,
}

/// The runs that have jobs in doubt, by repository and id.
#[derive(Debug, Default)]
pub struct Doubts(BTreeMap<(String, u64), Run>);

#[derive(Debug, Default)]
struct Run {
    jobs: Vec<JobId>,
    since: Time,
    due: Time,
    failures: u32,
    is_urgent: bool,
    /// Whether the call in flight is urgent; `None` if there is none.
    asking: Option<bool>,
}

fn run_of(job: &Job) -> (String, u64) {
    (job.repository.to_lowercase(), job.run_id)
}

fn was_taken_back(job: &Job) -> bool {
    job.conclusion.as_deref() == Some("cancelled") && job.started_at.is_none()
}

impl Doubts {
    fn add(&mut self, job: &Job, is_urgent: bool, now: Time) {
        let key = run_of(job);
        if self.0.len() >= MAX_RUNS && !self.0.contains_key(&key) {
            return;
        }
        let due = if is_urgent { now } else { now + RENEWAL };
        let run = self.0.entry(key).or_insert(Run { due, ..Run::default() });
        run.due = if run.is_urgent || is_urgent { run.due.min(due) } else { due };
        (run.since, run.is_urgent) = (now, run.is_urgent || is_urgent);
        if !run.jobs.contains(&job.id) {
            run.jobs.push(job.id.clone());
        }
    }

    /// For a doubt that comes up again with each message, and must not put off its own look-up.
    fn add_once(&mut self, job: &Job, now: Time) {
        match self.0.get_mut(&run_of(job)) {
            Some(run) if run.jobs.contains(&job.id) => {}
            Some(run) => {
                run.jobs.push(job.id.clone());
                if run.failures == 0 {
                    run.due = run.due.min(now + RENEWAL);
                }
            }
            None => self.add(job, false, now),
        }
    }

    /// GitHub answers again, so the look-ups that an outage has slowed down need not wait.
    pub fn hurry(&mut self, now: Time) {
        for run in self.0.values_mut().filter(|run| run.failures >= TRIES / 2) {
            run.due = run.due.min(now + RENEWAL);
        }
    }

    fn is_urgent(&self, job: &Job) -> bool {
        self.0.get(&run_of(job)).is_some_and(|run| run.is_urgent)
    }

    fn remove(&mut self, job: &Job) {
        self.0
            .get_mut(&run_of(job))
            .into_iter()
            .for_each(|run| run.jobs.retain(|it| *it != job.id));
    }
}

impl Cluster {
    /// One item of a set's message. `was_full` says that GitHub may have been hiding the job.
    pub(crate) fn set_job_news(
        &mut self,
        set: &ScaleSetName,
        mut job: Job,
        was_full: bool,
        now: Time,
    ) {
        let assignment = job.id.clone();
        job.pool = Some(set.pool.clone());
        // A runner that an assignment was taken back from is still free.
        let is_cancelled = job.conclusion.as_deref() == Some("cancelled");
        let is_free = |it: &mut _| is_cancelled && self.runner(it).is_some_and(|it| !it.took_job());
        if job.runner.take_if(is_free).is_some() {
            job.started_at = None;
        }
        let twin = self.namesakes(&job).find(|it| it.demand == Demand::Webhook && !it.was_assigned);
        if let Some(id) = twin.map(|it| it.job.id.clone()) {
            self.jobs.edit(&id, |record| record.was_assigned = true);
        }
        let event = |job| JobEvent { job, origin: set.url.origin().into(), enterprise: None };
        let mut is_new = false;
        match self.find_job(&assignment).map(|known| known.id.clone()) {
            Some(id) if self.aliases_of(&id).last().unwrap_or(&id) != &assignment => return,
            Some(id) => job.id = id,
            None => match self.earlier_assignment(&job, now) {
                Some(earlier) => {
                    job.id = earlier.id.clone();
                    self.renew(earlier, assignment, event(job.clone()), now);
                }
                None => is_new = true,
            },
        }
        let assigned = self.jobs.get(&job.id).filter(|it| it.job.state == JobState::Queued);
        let age = assigned.map(|record| now.since(record.heard));
        let id = job.id.clone();
        // Either item may have come late or never, so GitHub's own times count as well as ours.
        let ages = [age, job.completed_at.map(|at| at.since(job.queued_at))];
        let has_timed_out = was_taken_back(&job)
            && (is_new || age.is_some())
            && ages.iter().flatten().any(|age| TIMED_OUT.contains(age));
        if has_timed_out && !self.is_loose(&id) {
            if is_new {
                let record = self.reopen(event(job), now);
                self.file_job(record);
            }
            self.lose_sight_of(&id, now);
        } else if !(was_taken_back(&job) && self.is_loose(&id)) {
            self.record_job(event(job), Demand::ScaleSet, now);
        }
        let Some(job) = self.find_job(&id).cloned() else { return };
        if was_taken_back(&job) && (age.is_some() || is_new) {
            self.doubts.add(&job, false, now);
        } else if is_new && was_full && job.state < JobState::Completed {
            // github.com tells a set only when it was assigned, so the wait before that is asked for.
            self.doubts.add(&job, true, now);
        } else if job.state == JobState::Completed
            && job.runner.is_some()
            && !self.doubts.is_urgent(&job)
        {
            self.doubts.remove(&job);
        }
    }

    /// Whether no set has the job, and GitHub has not said that it ended.
    fn is_loose(&self, id: &JobId) -> bool {
        self.jobs.get(id).is_some_and(|record| record.unassigned.is_some())
            || self.history.job(id).is_some_and(|job| job.state == JobState::Unknown)
    }

    fn earlier_assignment(&self, job: &Job, now: Time) -> Option<Job> {
        let ids = self.doubts.0.get(&run_of(job)).into_iter().flat_map(|run| &run.jobs);
        let mut namesakes = ids.filter_map(|id| self.find_job(id)).filter(|it| it.name == job.name);
        // A namesake of a job that was cancelled a while ago is a person's re-run.
        let was_just_cancelled = |it: &Job| {
            // Both items may have waited for a leader, so the time of the assignment is what counts.
            let assigned =
                |cancelled| if job.queued_at >= cancelled { job.queued_at.min(now) } else { now };
            was_taken_back(it) && it.completed_at.is_some_and(|at| assigned(at).since(at) < SETTLED)
        };
        // The item that cancelled the earlier assignment may have been lost.
        let has_timed_out = |it: &&JobRecord| {
            (it.demand, it.job.state) == (Demand::ScaleSet, JobState::Queued)
                && now.since(it.heard).max(job.queued_at.since(it.job.queued_at))
                    >= *TIMED_OUT.start()
        };
        namesakes
            .find(|it| it.started_at.is_none() && (self.is_loose(&it.id) || was_just_cancelled(it)))
            .or_else(|| self.namesakes(job).find(has_timed_out).map(|it| &it.job))
            .cloned()
    }

    /// The live records that may be of the same job.
    fn namesakes(&self, job: &Job) -> impl Iterator<Item = &JobRecord> {
        let ids = self.jobs.index().by_run.get(&job.run_id).into_iter().flatten();
        ids.filter_map(|id| self.jobs.get(id)).filter(|it| it.job.is_named_like(job))
    }

    /// Makes a job live again under a new assignment. It keeps its id and the start of its wait.
    fn renew(&mut self, earlier: Job, assignment: JobId, said: JobEvent, now: Time) {
        self.doubts.remove(&earlier);
        let job = Job { pool: said.job.pool.clone(), ..earlier };
        let mut record = self.reopen(JobEvent { job, ..said }, now);
        record.aliases.push(assignment);
        record.aliases.drain(..record.aliases.len().saturating_sub(MAX_ALIASES));
        self.file_job(record);
    }

    /// The record of a scale set's job that turns out to be queued, to be filed.
    fn reopen(&mut self, mut event: JobEvent, now: Time) -> JobRecord {
        let id = event.job.id.clone();
        let aliases = self.aliases_of(&id).to_vec();
        let live = self.jobs.get(&id).map(|it| it.passed_over.clone());
        let passed_over = live.or_else(|| self.history.take_job(&id).map(|it| it.passed_over));
        event.job =
            Job { state: JobState::Queued, conclusion: None, completed_at: None, ..event.job };
        let record = JobRecord::new(event, Demand::ScaleSet, now);
        JobRecord { aliases, passed_over: passed_over.unwrap_or_default(), ..record }
    }

    pub(crate) fn doubt_job(&mut self, job: &Job, now: Time) {
        self.doubts.add(job, false, now);
    }

    /// For a new leader.
    pub(crate) fn recall_doubts(&mut self, now: Time) {
        let live = self.jobs.values().filter(|it| it.unassigned.is_some()).map(|it| &it.job);
        let past = self.history.jobs().rev().take(2000).filter(|job| {
            let is_recent = job.completed_at.is_some_and(|at| now.since(at) < BELIEVED_AFTER);
            // A set's job has no id of GitHub's until its run has been looked up.
            (job.github_id.is_none()
                || self.history.ended_job(&job.id).is_some_and(|it| !it.aliases.is_empty())
                || self.scale_sets.keys().any(|set| job.pool.as_ref() == Some(&set.pool)))
                && (job.state == JobState::Unknown || (was_taken_back(job) && is_recent))
        });
        live.chain(past).for_each(|job| self.doubts.add(job, false, now));
    }

    /// Any more records than a pool's sets count, as running or as waiting, have missed an item.
    pub(crate) fn close_job_records(&mut self, pool: &PoolName, now: Time) {
        let (mut assigned, mut running) = (0, Some(0));
        for set in self.scale_sets.values().filter(|set| set.wanted.name.pool == *pool) {
            assigned += set.assigned as usize;
            running = running.zip(set.running).map(|(sum, (its, _))| sum + its as usize);
        }
        let (queued, started): (Vec<_>, Vec<_>) =
            self.jobs_in_sets_of(pool).partition(|it| it.job.state == JobState::Queued);
        let waiting = assigned.saturating_sub(running.unwrap_or(0));
        let (mut over, mut doubted) = (Vec::new(), Vec::new());
        // The count has the jobs that only REST has shown to be running, too.
        let found = self.jobs.values().filter(|it| {
            it.unassigned.is_some()
                && it.job.state == JobState::Running
                && it.job.pool.as_ref() == Some(pool)
        });
        let kinds = [(started, found.count(), running.unwrap_or(assigned)), (queued, 0, waiting)];
        for (mut records, found, counted) in kinds {
            if records.len() + found <= counted {
                continue;
            }
            let excess = records.len().saturating_sub(counted);
            records.retain(|it| now.since(it.heard) > SETTLED);
            records.sort_by_key(|it| it.heard);
            // The count does not say which have gone, so GitHub is asked if that takes few calls.
            let may_ask = records.len() <= MOST_TO_ASK_ABOUT;
            let is_over = |job: &&Job| match &job.runner {
                Some(name) => !self.runners.contains_key(name),
                None => counted == 0 || !may_ask || job.state != JobState::Queued,
            };
            let jobs = records.iter().map(|it| &it.job);
            over.extend(jobs.clone().filter(is_over).take(excess).map(|job| job.id.clone()));
            doubted.extend(jobs.filter(|_| may_ask).cloned());
        }
        over.iter().for_each(|id| self.lose_sight_of(id, now));
        doubted.iter().for_each(|job| self.doubts.add_once(job, now));
    }

    /// A pool's set has been deleted, which puts its waiting jobs back in GitHub's queue.
    pub(crate) fn return_jobs(&mut self, pool: &PoolName, now: Time) {
        for record in self.jobs_in_sets_of(pool).cloned().collect::<Vec<_>>() {
            if record.job.state == JobState::Queued {
                self.doubts.add(&record.job, false, now);
                self.file_job(JobRecord { unassigned: Some(Unassigned::Waiting), ..record });
            } else {
                self.lose_sight_of(&record.job.id, now);
            }
        }
    }

    pub(crate) fn jobs_in_sets_of(&self, pool: &PoolName) -> impl Iterator<Item = &JobRecord> {
        self.jobs.values().filter(move |it| it.set_pool() == Some(pool) && it.unassigned.is_none())
    }

    pub(crate) fn due_run_checks(&mut self, now: Time) -> Vec<RunCheck> {
        let mut runs = std::mem::take(&mut self.doubts.0);
        runs.retain(|_, run| {
            let is_fresh = now.since(run.since) < BELIEVED_AFTER;
            run.jobs.retain(|id| is_fresh || self.is_loose(id));
            run.asking.is_some() || !run.jobs.is_empty()
        });
        let mut checks = Vec::new();
        for is_urgent in [true, false] {
            let asking = runs.values().filter(|run| run.asking == Some(is_urgent)).count();
            let mut due: Vec<_> = (runs.values_mut())
                .filter(|run| run.is_urgent == is_urgent && run.asking.is_none() && now >= run.due)
                .filter_map(|run| Some((self.find_job(run.jobs.first()?)?, run)))
                .collect();
            // A job that has waited long is the likeliest to have been dropped by GitHub.
            due.sort_by_key(|(job, run)| (run.failures, job.queued_at));
            for (job, run) in due.into_iter().take(IN_FLIGHT.saturating_sub(asking)) {
                let pool = job.pool.as_ref().and_then(|pool| self.fleet.pool(pool));
                let covers = |it: &&GitHub| it.url.covers(&job.repository, None);
                let github = pool.and_then(|pool| self.fleet.github_of(pool));
                match github.or_else(|| self.fleet.githubs().into_iter().find(covers)) {
                    Some(github) => {
                        let (github, repository) = (github.clone(), job.repository.clone());
                        checks.push(RunCheck { github, repository, run_id: job.run_id, is_urgent });
                        run.asking = Some(is_urgent);
                    }
                    None => run.jobs.clear(),
                }
            }
        }
        self.doubts.0 = runs;
        checks
    }

    /// `listed` is `None` if the call failed.
    pub fn run_listed(&mut self, check: &RunCheck, listed: Option<Vec<Job>>, now: Time) {
        let key = (check.repository.to_lowercase(), check.run_id);
        let Some(mut run) = self.doubts.0.remove(&key) else { return };
        if listed.is_some() {
            self.doubts.hurry(now);
        }
        let mut listed = listed.unwrap_or_default();
        let mut names = BTreeMap::<_, u32>::new();
        listed.iter().for_each(|job| *names.entry(job.name.clone()).or_default() += 1);
        let mut is_answered = true;
        // A job that came into doubt during the call is left for the next.
        let is_overtaken = !check.is_urgent && now < run.due;
        run.jobs.retain_mut(|id| {
            let Some(ours) = self.find_job(id).cloned() else { return false };
            if is_overtaken {
                return true;
            }
            let Some(theirs) = self.counterpart(&ours, &mut listed) else {
                is_answered = false;
                return true;
            };
            // A run's only job of a name is the one behind all our records of that name.
            let is_only = names.get(&ours.name) == Some(&1);
            listed.extend(is_only.then(|| theirs.clone()));
            let is_open = self.settle_doubt(ours, theirs, is_only, check, now);
            // It may have been joined to another record.
            *id = self.find_job(id).map_or(&*id, |job| &job.id).clone();
            is_open
        });
        let mut seen = BTreeSet::new();
        run.jobs.retain(|id| seen.insert(id.clone()));
        run.failures = if is_answered { 0 } else { run.failures + 1 };
        if run.failures >= TRIES {
            run.jobs.retain(|id| self.jobs.get(id).is_some_and(|it| it.unassigned.is_some()));
            return run.jobs.iter().for_each(|id| self.lose_sight_of(id, now));
        }
        if !is_overtaken {
            let soon = doubling(RENEWAL, run.failures, LOOK_AGAIN);
            run.due = now + if is_answered && !check.is_urgent { LOOK_AGAIN } else { soon };
        }
        (run.asking, run.is_urgent) = (None, run.is_urgent && !is_answered);
        self.doubts.0.insert(key, run);
    }

    /// Takes from `listed` the job that `ours` is. A set's ids mean nothing to REST, so it goes by name.
    fn counterpart(&self, ours: &Job, listed: &mut Vec<Job>) -> Option<Job> {
        let likeness = |it: &Job| {
            let is_certain = it.github_id == ours.github_id
                || (ours.runner.is_some() && it.runner == ours.runner);
            (
                is_certain,
                it.started_at.is_some() == ours.started_at.is_some(),
                it.state == JobState::Queued,
            )
        };
        let namesakes = listed.iter().enumerate().filter(|(_, it)| it.name == ours.name);
        let (place, _) = namesakes.max_by_key(|(_, it)| likeness(it))?;
        Some(listed.swap_remove(place))
    }

    /// Brings our record in line with what REST says. Returns whether to look again later.
    fn settle_doubt(
        &mut self,
        ours: Job,
        theirs: Job,
        is_only: bool,
        check: &RunCheck,
        now: Time,
    ) -> bool {
        let (id, github_id) = (ours.id.clone(), theirs.github_id);
        let has_missed_news = !check.is_urgent && theirs.state > ours.state;
        if !self.is_loose(&id) && !was_taken_back(&ours) && !has_missed_news {
            // REST's time includes any wait for approval. The set hid nothing before it was full.
            let full_since = ours.pool.as_ref().and_then(|pool| self.pools.get(pool)?.full_since);
            let earliest = full_since.filter(|at| {
                at.since(self.listening_since) > SETTLED && at.since(theirs.queued_at) > SETTLED
            });
            let queued_at = earliest.unwrap_or(theirs.queued_at);
            self.correct_job(&id, |job| {
                (job.github_id, job.queued_at) = (github_id, job.queued_at.min(queued_at));
            });
            return false;
        }
        // It is too soon to say that a job which was taken back has not been assigned again.
        if check.is_urgent {
            return true;
        }
        let queued_at = ours.queued_at.min(theirs.queued_at);
        if let Some(joined) = self.join_successor(&ours, &theirs, is_only) {
            return self.settle_doubt(joined, theirs, is_only, check, now);
        }
        let origin = check.github.url.origin().into();
        let job = Job { github_id, queued_at, ..ours };
        if was_taken_back(&job) && theirs.state == JobState::Completed {
            self.correct_job(&id, |it| *it = job.clone());
            return false;
        }
        let was = self.jobs.get(&id).and_then(|record| record.unassigned);
        let mut record = self.reopen(JobEvent { job, origin, enterprise: None }, now);
        let waits = theirs.state == JobState::Queued;
        let stranded_in = self.set_with_room_for(&record, now).filter(|_| waits);
        if let Some(pool) = stranded_in.as_ref().filter(|_| was != Some(Unassigned::Stranded)) {
            let detail = format!("GitHub has {id} queued, and no longer assigns it");
            self.note(EventKind::Stranded, pool, &detail, now);
        }
        record.unassigned =
            Some(if stranded_in.is_some() { Unassigned::Stranded } else { Unassigned::Waiting });
        let (pool, is_live) = (stranded_in.or(record.job.pool), theirs.state < JobState::Completed);
        record.job = Job { id, pool, queued_at, ..theirs };
        record.job.runner.take_if(|runner| !self.id.owns(runner));
        self.credit_runner(&mut record, now);
        self.file_job(record);
        is_live
    }

    /// If a job has another record, as when its cancellation was lost, that one takes over its ids
    /// and is returned. `is_only` says that its run has no other job of its name.
    fn join_successor(&mut self, ours: &Job, theirs: &Job, is_only: bool) -> Option<Job> {
        let is_it = |it: &&Job| match &theirs.runner {
            Some(_) => it.runner == theirs.runner,
            None => {
                it.state == theirs.state && it.state < JobState::Running && !self.is_loose(&it.id)
            }
        };
        let by_runner = theirs.runner.as_ref().and_then(|it| self.runner(it)?.job.as_ref());
        let live = self.jobs.values().map(|record| &record.job);
        let others = by_runner.and_then(|id| self.find_job(id)).into_iter().chain(live);
        let mut namesakes =
            others.filter(|it| it.id != ours.id && it.pool.is_some() && it.is_named_like(ours));
        let only_other = || {
            let others = self.namesakes(ours).filter(|it| it.demand == Demand::ScaleSet);
            let other = others.map(|it| &it.job).find(|it| it.id != ours.id);
            other.filter(|_| is_only && ours.runner.is_none())
        };
        let successor = namesakes.find(is_it).or_else(only_other)?.id.clone();
        let mut ids = vec![ours.id.clone()];
        ids.extend_from_slice(self.aliases_of(&ours.id));
        self.history.take_job(&ours.id);
        self.drop_job(&ours.id);
        let mut aliases = self.aliases_of(&successor).to_vec();
        if aliases.is_empty() {
            aliases.push(successor.clone());
        }
        // The last alias is the present assignment, which a record that is in no set does not have.
        let place = if self.is_loose(&successor) { 0 } else { ids.len() };
        ids.splice(place..place, aliases);
        self.jobs.edit(&successor, |record| record.aliases.clone_from(&ids));
        if let Some(past) = self.history.take_job(&successor) {
            self.history.push_job(EndedJob { aliases: ids, ..past });
        }
        self.correct_job(&successor, |job| job.queued_at = job.queued_at.min(ours.queued_at));
        self.find_job(&successor).cloned()
    }

    /// A pool whose set GitHub could assign the job to, unless it may be waiting for a full one.
    fn set_with_room_for(&self, record: &JobRecord, now: Time) -> Option<PoolName> {
        let pools: Vec<_> = record.candidates(&self.fleet).collect();
        let by_webhook = count(pools.iter().filter(|pool| pool.demand == Demand::Webhook));
        let has_room = |pool: &PoolName| {
            let was_full = self.pools.get(pool).is_some_and(|it| now.since(it.last_full) < RENEWAL);
            self.set_in_use(pool).is_some_and(|set| match set.stale_count {
                0 => !set.is_full() && !was_full,
                // No job will ever leave a set that only a stale count fills.
                stale => set.assigned.saturating_sub(stale) < set.capacity(),
            })
        };
        // A runner group may shut the job out of some of them, so each gets its turn to probe.
        let pools =
            pools.iter().map(|pool| &pool.name).filter(|it| by_webhook == 0 && has_room(it));
        let turn =
            |it: &&PoolName| (record.passed_over.get(*it), record.job.pool.as_ref() != Some(it));
        pools.min_by_key(turn).cloned()
    }
}
