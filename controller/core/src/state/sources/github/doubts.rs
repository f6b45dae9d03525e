//! The workflow runs to look up over REST, because a scale set left one of their jobs in doubt.

use std::{collections::BTreeMap, time::Duration};

use tartfleet_model::base::{JobId, PoolName, Time};
use tartfleet_model::github::GitHub;
use tartfleet_model::job::{Job, JobState};

use crate::{backoff::doubling, state::seen::Seen};

/// When GitHub cancels an assignment for its age, it makes the next one within this.
pub const RENEWAL: Duration = Duration::from_secs(10);
const LOOK_AGAIN: Duration = Duration::from_mins(2);
/// A run is given up after so many failed look-ups, as with credentials that may not read Actions.
const TRIES: u32 = 6;
/// A cancellation that has not had its turn to be checked by then is believed.
const BELIEVED_AFTER: Duration = Duration::from_mins(5);
/// At most this many urgent look-ups are in flight, and as many others.
const IN_FLIGHT: usize = 2;
const MAX_RUNS: usize = 20_000;
/// How far back a new leader looks for jobs that the last one left in doubt.
const RECALLED_JOBS: usize = 2000;

/// A question for GitHub: which jobs does this run have?
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct RunCheck {
    pub github: GitHub,
    pub repository: String,
    pub run_id: u64,
    /// Whether the answer is needed before a job that has just been assigned ends.
    pub is_urgent: bool,
}

/// The runs that have jobs in doubt, by repository and id.
#[derive(Debug, Default)]
pub struct Doubts(BTreeMap<(String, u64), Run>);

#[derive(Debug, Default)]
pub struct Run {
    pub jobs: Vec<JobId>,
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

/// Whether a job was cancelled before any runner took it, either by a person or by GitHub's
/// timeout.
pub fn was_taken_back(job: &Job) -> bool {
    job.was_cancelled() && job.started_at.is_none()
}

/// Whether no scale set has the job, and GitHub has not said that it ended.
pub fn is_loose(id: &JobId, seen: Seen) -> bool {
    seen.jobs.get(id).is_some_and(|record| record.unassigned.is_some())
        || seen.history.job(id).is_some_and(|job| job.state == JobState::Unknown)
}

impl Run {
    /// Whether a job came into doubt during the call. The answer may be too old for that job.
    pub fn is_overtaken(&self, check: &RunCheck, now: Time) -> bool {
        !check.is_urgent && now < self.due
    }
}

impl Doubts {
    pub fn add(&mut self, job: &Job, is_urgent: bool, now: Time) {
        let key = run_of(job);
        if self.0.len() >= MAX_RUNS && !self.0.contains_key(&key) {
            return;
        }
        let due = if is_urgent { now } else { now + RENEWAL };
        let run = self.0.entry(key).or_insert(Run { due, ..Run::default() });
        run.is_urgent |= is_urgent;
        run.due = if run.is_urgent { run.due.min(due) } else { due };
        run.since = now;
        if !run.jobs.contains(&job.id) {
            run.jobs.push(job.id.clone());
        }
    }

    /// Adds a doubt that comes up again with each message, and so must not put off its own look-up.
    pub fn add_once(&mut self, job: &Job, now: Time) {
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

    /// Doubts the jobs that the last leader may have doubted. `has_set` says which pools have scale
    /// sets.
    pub fn recall(&mut self, has_set: impl Fn(&PoolName) -> bool, seen: Seen, now: Time) {
        let unassigned = seen.jobs.values().filter(|record| record.unassigned.is_some());
        let past = seen.history.jobs().rev().take(RECALLED_JOBS).filter(|job| {
            let is_recent = job.completed_at.is_some_and(|at| now.since(at) < BELIEVED_AFTER);
            // A set's job has no id of GitHub's until its run has been looked up.
            let came_from_a_set = job.github_id.is_none()
                || seen.history.ended_job(&job.id).is_some_and(|ended| !ended.aliases.is_empty())
                || job.pool.as_ref().is_some_and(&has_set);
            came_from_a_set
                && (job.state == JobState::Unknown || (was_taken_back(job) && is_recent))
        });
        unassigned.map(|record| &record.job).chain(past).for_each(|job| self.add(job, false, now));
    }

    /// GitHub answers again, so the look-ups that an outage has slowed down need not wait.
    pub fn hurry(&mut self, now: Time) {
        for run in self.0.values_mut().filter(|run| run.failures >= TRIES / 2) {
            run.due = run.due.min(now + RENEWAL);
        }
    }

    pub fn is_urgent(&self, job: &Job) -> bool {
        self.0.get(&run_of(job)).is_some_and(|run| run.is_urgent)
    }

    /// The doubted jobs of the same run as `job`.
    pub fn beside(&self, job: &Job) -> &[JobId] {
        self.0.get(&run_of(job)).map_or(&[], |run| &run.jobs)
    }

    pub fn remove(&mut self, job: &Job) {
        if let Some(run) = self.0.get_mut(&run_of(job)) {
            run.jobs.retain(|id| *id != job.id);
        }
    }

    /// Returns the look-ups to make now, which then count as being in flight.
    pub fn due_checks(&mut self, seen: Seen, now: Time) -> Vec<RunCheck> {
        self.0.retain(|_, run| {
            let is_fresh = now.since(run.since) < BELIEVED_AFTER;
            run.jobs.retain(|id| is_fresh || is_loose(id, seen));
            run.asking.is_some() || !run.jobs.is_empty()
        });
        let mut checks = Vec::new();
        for is_urgent in [true, false] {
            let asking = self.0.values().filter(|run| run.asking == Some(is_urgent)).count();
            let mut due: Vec<_> = (self.0.values_mut())
                .filter(|run| run.is_urgent == is_urgent && run.asking.is_none() && now >= run.due)
                .filter_map(|run| Some((seen.job(run.jobs.first()?)?, run)))
                .collect();
            // A job that has waited long is the likeliest to have been dropped by GitHub.
            due.sort_by_key(|(job, run)| (run.failures, job.queued_at));
            for (job, run) in due.into_iter().take(IN_FLIGHT.saturating_sub(asking)) {
                let pool = job.pool.as_ref().and_then(|pool| seen.fleet.pool(pool));
                let covers = |github: &&GitHub| github.url.covers(&job.repository, None);
                let github = pool.and_then(|pool| seen.fleet.github_of(pool));
                match github.or_else(|| seen.fleet.githubs().into_iter().find(covers)) {
                    Some(github) => {
                        let (github, repository) = (github.clone(), job.repository.clone());
                        checks.push(RunCheck { github, repository, run_id: job.run_id, is_urgent });
                        run.asking = Some(is_urgent);
                    }
                    None => run.jobs.clear(),
                }
            }
        }
        checks
    }

    /// Takes out the run that a look-up was for. [`Self::put_back`] returns it.
    pub fn take(&mut self, check: &RunCheck) -> Option<Run> {
        self.0.remove(&(check.repository.to_lowercase(), check.run_id))
    }

    /// Sets the time of a run's next look-up. If it has failed too often, returns its jobs instead.
    pub fn put_back(
        &mut self,
        check: &RunCheck,
        mut run: Run,
        is_answered: bool,
        now: Time,
    ) -> Vec<JobId> {
        run.failures = if is_answered { 0 } else { run.failures + 1 };
        if run.failures >= TRIES {
            return run.jobs;
        }
        if !run.is_overtaken(check, now) {
            let soon = doubling(RENEWAL, run.failures, LOOK_AGAIN);
            run.due = now + if is_answered && !check.is_urgent { LOOK_AGAIN } else { soon };
        }
        run.asking = None;
        run.is_urgent &= !is_answered;
        self.0.insert((check.repository.to_lowercase(), check.run_id), run);
        Vec::new()
    }
}
