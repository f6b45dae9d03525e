//! A job source says something of a job. That may name the runner which took it, and a runner need
//! not take the job that it was made for.

use std::time::Duration;

use tartfleet_model::base::{JobId, RunnerName, Time};
use tartfleet_model::job::{Job, JobEvent, JobState};
use tartfleet_model::runner::{Reason, Runner};

use crate::{
    cluster::Cluster,
    state::{
        history::EndedJob,
        jobs::{Counting, JobRecord},
    },
};

/// A source gives its times in whole seconds.
const ROUNDING: Duration = Duration::from_secs(2);

impl Cluster {
    /// Takes in an event for a job that is counted by its record, such as a webhook.
    pub fn job_event(&mut self, event: JobEvent, now: Time) {
        self.update_job(event, Counting::ByRecord, now);
    }

    pub(super) fn update_job(&mut self, mut event: JobEvent, counting: Counting, now: Time) {
        event.job.runner.take_if(|runner| !self.id.owns(runner));
        let said = event.job.clone();
        // An end that the source reported is final. One that we inferred gives way to any later
        // news.
        let is_final = |past: &Job| {
            past.state == JobState::Completed
                || (past.started_at.is_some() && said.state < JobState::Running)
        };
        if self.history.job(&said.id).is_some_and(is_final) {
            return;
        }
        let record = match (self.jobs.get(&said.id).cloned(), self.history.take_job(&said.id)) {
            (Some(mut record), _) => {
                record.enterprise = record.enterprise.or(event.enterprise);
                record.merge(said, now);
                record
            }
            (None, Some(EndedJob { job, aliases, passed_over, .. })) => {
                event.job.queued_at = said.queued_at.min(job.queued_at);
                JobRecord { aliases, passed_over, ..JobRecord::new(event, counting, now) }
            }
            (None, None) => JobRecord::new(event, counting, now),
        };
        self.store_job(record, now);
    }

    /// The runner is credited first, as that looks at the job's record as it was until now.
    pub(super) fn store_job(&mut self, mut record: JobRecord, now: Time) {
        let runner = record.job.runner.as_ref().and_then(|name| self.runner(name)).cloned();
        if let Some(runner) = &runner {
            self.credit_runner(runner, &mut record, now);
        }
        self.file_job(record);
        runner.iter().for_each(|runner| self.consider_retry(&runner.name, now));
        // The runner's node waits for a grant when the job starts, and for a verdict when it ends.
        if let Some(runner) = runner.filter(|runner| runner.spec.cache.is_some()) {
            self.grant_cache(&runner.name, now);
            self.nodes.touch_each(runner.node);
        }
    }

    /// Notes on a runner the job that it really took.
    fn credit_runner(&mut self, runner: &Runner, record: &mut JobRecord, now: Time) {
        let name = &runner.name;
        let has_completed = record.job.state == JobState::Completed;
        // A pool whose source counts its jobs may get events for them too, out of step with that
        // count.
        let counting = self.fleet.pool(&runner.pool).map(|pool| self.sources.counting_in(pool));
        if record.counting == Counting::ByRecord && counting == Some(Counting::BySource) {
            // The message that should have ended the assigned job may have been lost.
            let assigned = runner.job.as_ref().and_then(|id| self.jobs.get(id));
            if let Some(assigned) = assigned.filter(|_| has_completed) {
                self.sources.doubt_job(&assigned.job, now);
            }
            return;
        }
        if runner.job.as_ref() != Some(&record.job.id) && !self.link_new_job(runner, record, now) {
            return;
        }
        if record.counting == Counting::BySource && record.job.pool.as_ref() != Some(&runner.pool) {
            record.lent_by = record.job.pool.replace(runner.pool.clone());
        }
        self.start_job(name, now);

        let unended = self.runner(name).filter(|runner| runner.timeline.job_ended.is_none());
        if let Some(runner) =
            unended.filter(|_| has_completed && record.job.conclusion.is_some()).cloned()
        {
            self.count_job_result(&runner, &record.job, now);
        }

        let credit = |runner: &mut Runner| {
            runner.job = Some(record.job.id.clone());
            runner.timeline.job_queued = queued_by_our_clock(&record.job, record.approved, runner);
            if has_completed {
                runner.timeline.job_ended.get_or_insert(now);
            }
        };
        self.edit_runner(name, credit);
        if let Some(past) = self.history.runner(name) {
            let mut credited = past.clone();
            credit(&mut credited);
            if credited != *past {
                self.history.edit_runner(name, credit);
            }
        }
        self.sources.job_confirmed(name, has_completed);
    }

    /// The source names this job on the runner for the first time. Returns whether that is
    /// believed.
    fn link_new_job(&mut self, runner: &Runner, record: &mut JobRecord, now: Time) -> bool {
        if let Some(other) = self.seen().job_of(runner) {
            // A runner runs one job, so the earlier of the two never reached it.
            let order = |job: &Job| (job.started_at, !job.was_cancelled());
            if order(&record.job) < order(other) {
                unstart(&mut record.job);
                return false;
            }
            self.uncredit(&runner.name, &other.id.clone(), now);
        }
        self.learn_from_start(&runner.pool, &record.job, began_by(&record.job, runner, now));
        self.strikes.prove(runner, record.job.queued_at, now);
        record.passed_over.clear();
        true
    }

    /// The source said that `job` started on a runner, which has since taken another.
    fn uncredit(&mut self, runner: &RunnerName, job: &JobId, now: Time) {
        self.correct_job(job, unstart);
        self.lose_sight_of(job, now);
        self.edit_runner(runner, |runner| {
            runner.timeline.job_started = Some(now);
            runner.timeline.job_ended = None;
        });
    }

    /// A job's result is evidence about its image, its host and its node. It is counted only once.
    fn count_job_result(&mut self, runner: &Runner, job: &Job, now: Time) {
        // A job that a person stopped says nothing of any of them.
        if let Some(failed) = job.has_failed().filter(|_| runner.retiring != Some(Reason::Forced)) {
            self.hosts.count_job_result(runner, failed, now);
            self.update_images(|images, seen| {
                images.count_job_result(runner, job, failed, seen, now)
            });
        }
        self.count_result_on_node(runner, job);
        self.registrations.hurry_deletion(&runner.name);
    }

    /// Changes what is recorded of a job, live or past, and the wait that its runner shows for it.
    pub(super) fn correct_job(&mut self, id: &JobId, correct: impl Fn(&mut Job)) {
        self.jobs.edit(id, |record| correct(&mut record.job));
        self.history.edit_job(id, |past| correct(&mut past.job));
        let Some(job) = self.find_job(id).cloned() else { return };
        if let Some(name) = &job.runner {
            self.edit_runner(name, |runner| {
                runner.timeline.job_queued = queued_by_our_clock(&job, None, runner)
            });
        }
    }
}

fn unstart(job: &mut Job) {
    job.runner = None;
    job.started_at = None;
}

/// The latest that a runner's job can have begun, by our clock. We may first hear of it at its end.
fn began_by(job: &Job, runner: &Runner, now: Time) -> Time {
    let ran = job.length().and_then(|length| length.as_millis().try_into().ok()).unwrap_or(0);
    let by_source = Time::from_unix_millis(now.unix_millis().saturating_sub(ran));
    runner.timeline.job_started.map_or(by_source, |seen| seen.min(by_source))
}

/// When a runner's job joined the queue. Only the length of the wait is taken from the source, so
/// the two clocks need not agree. `None` if that is about when the runner was wanted, which is more
/// exact.
fn queued_by_our_clock(job: &Job, approved: Option<Time>, runner: &Runner) -> Option<Time> {
    let started = runner.timeline.job_started?;
    let waited = job.started_at?.since(job.queued_at);
    let waited = approved.map_or(waited, |at| waited.min(started.since(at)));
    let queued = started.unix_millis().saturating_sub(waited.as_millis().try_into().ok()?);
    Some(Time::from_unix_millis(queued)).filter(|at| at.distance(runner.timeline.wanted) > ROUNDING)
}
