//! Which job each runner really took, which need not be the one that it was made for.

use std::time::Duration;

use tartfleet_model::{Demand, Job, JobId, JobState, Runner, RunnerName, Time};

use crate::{Cluster, job_record::JobRecord};

/// GitHub gives its times in whole seconds.
const ROUNDING: Duration = Duration::from_secs(2);

impl Cluster {
    /// Notes on a runner the job that it really took.
    pub(crate) fn credit_runner(&mut self, record: &mut JobRecord, now: Time) {
        let Some(runner) = record.job.runner.as_ref().and_then(|it| self.runner(it)).cloned()
        else {
            return;
        };
        // A scale set's jobs raise webhooks too, which are out of step with its count.
        let is_in_set =
            self.fleet.pool(&runner.pool).is_some_and(|it| it.demand == Demand::ScaleSet);
        if record.demand == Demand::Webhook && is_in_set {
            // The set's own word of the end may have been lost.
            let in_set = runner.job.as_ref().and_then(|id| self.jobs.get(id));
            if let Some(job) = in_set.filter(|_| record.job.state == JobState::Completed) {
                self.doubt_job(&job.job.clone(), now);
            }
            return;
        }
        let (name, completed) = (&runner.name, record.job.state == JobState::Completed);
        let is_new = runner.job.as_ref() != Some(&record.job.id);
        if let Some(other) = runner.job.as_ref().filter(|_| is_new).and_then(|id| self.find_job(id))
        {
            // A runner runs one job, so the earlier of the two never reached it.
            let order =
                |job: &Job| (job.started_at, job.conclusion.as_deref() != Some("cancelled"));
            if order(&record.job) < order(other) {
                (record.job.runner, record.job.started_at) = (None, None);
                return;
            }
            self.uncredit(name, &other.id.clone(), now);
        }
        if is_new {
            let waited = self.jobs.get(&record.job.id).cloned();
            let began = began_by(&record.job, &runner, now);
            self.learn_from_start(&runner.pool, waited.as_ref(), &record.job.repository, began);
            self.prove_strikes(&runner, record.job.queued_at, now);
            record.passed_over.clear();
        }
        if record.demand == Demand::ScaleSet && record.job.pool.as_ref() != Some(&runner.pool) {
            record.lent_by = record.job.pool.replace(runner.pool.clone());
        }
        self.mark_busy(name, now);
        let unended = self.runner(name).filter(|it| completed && it.timeline.job_ended.is_none());
        if let Some((runner, result)) = unended.cloned().zip(record.job.conclusion.as_deref()) {
            self.count_job_result(&runner, &record.job, now);
            self.note_result(&runner, result);
            self.withdrawals.hurry(name);
        }
        let credit = |runner: &mut Runner| {
            runner.job = Some(record.job.id.clone());
            runner.timeline.job_queued = queued_by_our_clock(&record.job, record.approved, runner);
            if completed {
                runner.timeline.job_ended.get_or_insert(now);
            }
        };
        self.edit_runner(name, credit);
        if let Some(past) = self.history.runner(name) {
            let mut credited = past.clone();
            credit(&mut credited);
            if credited != *past {
                self.history.take_runner(name);
                self.history.push_runner(credited);
            }
        }
        for memory in self.pools.values_mut() {
            memory.unconfirmed.remove(name);
            if completed {
                memory.leaving.remove(name);
            }
        }
    }

    /// GitHub said that `job` started on a runner, which has since taken another.
    fn uncredit(&mut self, runner: &RunnerName, job: &JobId, now: Time) {
        self.correct_job(job, |job| (job.runner, job.started_at) = (None, None));
        self.lose_sight_of(job, now);
        self.edit_runner(runner, |runner| {
            (runner.timeline.job_started, runner.timeline.job_ended) = (Some(now), None);
        });
    }

    /// Changes what is recorded of a job, live or past, and the wait that its runner has of it.
    pub(crate) fn correct_job(&mut self, id: &JobId, correct: impl Fn(&mut Job)) {
        self.jobs.edit(id, |record| correct(&mut record.job));
        if let Some(mut past) = self.history.take_job(id) {
            correct(&mut past.job);
            self.history.push_job(past);
        }
        let Some(job) = self.find_job(id).cloned() else { return };
        if let Some(name) = &job.runner {
            self.edit_runner(name, |it| {
                it.timeline.job_queued = queued_by_our_clock(&job, None, it)
            });
        }
    }
}

/// The latest that a runner's job can have begun, by our clock. We may first hear of it at its end.
fn began_by(job: &Job, runner: &Runner, now: Time) -> Time {
    let ran = job.completed_at.zip(job.started_at).map(|(ended, began)| ended.since(began));
    let ran = ran.and_then(|it| it.as_millis().try_into().ok()).unwrap_or(0);
    let by_github = Time::from_unix_millis(now.unix_millis().saturating_sub(ran));
    runner.timeline.job_started.map_or(by_github, |seen| seen.min(by_github))
}

/// When a runner's job joined the queue. The wait is GitHub's, so the two clocks need not agree.
/// `None` if that is about when the runner was wanted, which we know more exactly.
fn queued_by_our_clock(job: &Job, approved: Option<Time>, runner: &Runner) -> Option<Time> {
    let (started, wanted) = (runner.timeline.job_started?, runner.timeline.wanted);
    let waited = job.started_at?.since(job.queued_at);
    let waited = approved.map_or(waited, |at| waited.min(started.since(at)));
    let queued = started.unix_millis().saturating_sub(waited.as_millis().try_into().ok()?);
    Some(Time::from_unix_millis(queued))
        .filter(|at| at.since(wanted).max(wanted.since(*at)) > ROUNDING)
}
