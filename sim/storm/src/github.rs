//! GitHub: it gives any queued job to any listening runner, and tells of it unreliably.

use std::{collections::BTreeMap, time::Duration};

use tartfleet_core::Withdrawal;
use tartfleet_model::{
    GitHubJobId, Job, JobId, JobState, Label, PoolName, RegistrationId, RunnerName, ScaleSetNews,
    Time,
};

use crate::env::{Env, Post};

#[derive(Default)]
pub struct GitHub {
    /// Whether it tells of jobs through scale sets, and not by webhook.
    pub has_scale_sets: bool,
    pub jobs: Vec<Job>,
    pub registrations: BTreeMap<RunnerName, Registration>,
    /// By runner, its job's place in `jobs` and its end.
    pub running: BTreeMap<RunnerName, (usize, Time)>,
    pub webhooks: Post<Job>,
    /// Every scale set's, each of which is sent until it has been acknowledged.
    messages: Vec<Job>,
    pub acknowledged: usize,
    pub away_until: Time,
    registered: u64,
}

pub struct Registration {
    pub id: RegistrationId,
    pool: PoolName,
    pub is_online: bool,
}

/// A job's conclusion.
#[derive(Clone, Copy, PartialEq, Eq, strum::Display)]
#[strum(serialize_all = "lowercase")]
pub enum Ending {
    Success,
    Failure,
    Cancelled,
}

/// How a call went.
pub enum Fate {
    Answered,
    /// It had no effect, and the caller knows.
    Refused,
    /// It had its effect, and the caller does not know.
    Unanswered,
}

impl GitHub {
    pub fn fate(&self, env: &mut Env) -> Fate {
        if env.now < self.away_until || env.fails(15) {
            Fate::Refused
        } else if env.fails(15) {
            Fate::Unanswered
        } else {
            Fate::Answered
        }
    }

    pub fn queue(&mut self, pool: &PoolName, env: &mut Env) {
        let number = self.jobs.len() as u64 + 1;
        self.jobs.push(Job {
            id: JobId::new(number),
            github_id: (!self.has_scale_sets).then_some(GitHubJobId(number)),
            pool: None,
            state: JobState::Queued,
            repository: "acme/app".into(),
            name: "build".into(),
            branch: None,
            run_id: number,
            labels: [pool.into()].into(),
            runner: None,
            conclusion: None,
            queued_at: env.now,
            started_at: None,
            completed_at: None,
        });
        self.change(self.jobs.len() - 1, env, |_| ());
    }

    pub fn cancel_queued(&mut self, env: &mut Env) {
        while let Some(place) = self.jobs.iter().position(|job| job.state == JobState::Queued) {
            self.end(place, Ending::Cancelled, env);
        }
    }

    pub fn register(&mut self, runner: RunnerName, pool: PoolName) -> RegistrationId {
        self.registered += 1;
        let id = RegistrationId(self.registered);
        self.registrations.insert(runner, Registration { id, pool, is_online: false });
        id
    }

    /// It sometimes lets go of a runner that has a job.
    pub fn withdraw(&mut self, runner: &RunnerName, knows_id: bool, env: &mut Env) -> Withdrawal {
        if self.running.contains_key(runner)
            && self.registrations.contains_key(runner)
            && !env.fails(2)
        {
            return Withdrawal::Busy;
        }
        match self.registrations.remove(runner) {
            None if !knows_id => Withdrawal::NotListed,
            _ => Withdrawal::Gone,
        }
    }

    /// Its VM has gone. Returns whether that took a job with it.
    pub fn lose(&mut self, runner: &RunnerName, env: &mut Env) -> bool {
        self.registrations.get_mut(runner).into_iter().for_each(|it| it.is_online = false);
        let job = self.running.remove(runner);
        job.inspect(|&(place, _)| self.end(place, Ending::Failure, env)).is_some()
    }

    /// Starts and ends jobs, and returns the runners whose jobs have ended.
    pub fn step(&mut self, env: &mut Env) -> BTreeMap<RunnerName, Ending> {
        let is_idle =
            |(name, it): &(_, &Registration)| it.is_online && !self.running.contains_key(*name);
        let idle = self
            .registrations
            .iter()
            .filter(is_idle)
            .map(|(name, it)| (name.clone(), Label::from(&it.pool)));
        for (runner, label) in idle.collect::<Vec<_>>() {
            let suits = |job: &Job| job.state == JobState::Queued && job.labels.contains(&label);
            if let Some(place) = self.jobs.iter().position(suits).filter(|_| env.rng.bool()) {
                let (now, end) = (env.now, env.after(5..=200));
                self.running.insert(runner.clone(), (place, end));
                self.change(place, env, |job| {
                    (job.state, job.runner, job.started_at) =
                        (JobState::Running, Some(runner), Some(now));
                });
            }
        }
        let over: Vec<_> = self.running.extract_if(.., |_, (_, end)| *end <= env.now).collect();
        let over = over.into_iter().map(|(runner, (place, _))| {
            self.registrations.remove(&runner);
            let ending = if env.fails(4) { Ending::Failure } else { Ending::Success };
            self.end(place, ending, env);
            (runner, ending)
        });
        over.collect()
    }

    /// What a pool's scale set says, and how many messages that is to acknowledge.
    pub fn news(&self, pool: &PoolName) -> (ScaleSetNews, usize) {
        let is_its = |job: &&Job| job.labels.contains(&pool.into());
        let count =
            |state| self.jobs.iter().filter(is_its).filter(|job| job.state == state).count() as u32;
        let (queued, running) = (count(JobState::Queued), count(JobState::Running));
        let jobs = self.messages.iter().skip(self.acknowledged).filter(is_its).cloned().collect();
        (
            ScaleSetNews { assigned: Some(queued + running), running: Some(running), jobs },
            self.messages.len(),
        )
    }

    /// Whether a long poll that has been told `heard` messages, `waited` ago, is answered.
    pub fn has_news(&self, heard: usize, waited: Duration) -> bool {
        self.messages.len() > heard || waited >= Duration::from_secs(50)
    }

    fn end(&mut self, place: usize, ending: Ending, env: &mut Env) {
        let now = Some(env.now);
        self.change(place, env, |job| {
            (job.state, job.conclusion, job.completed_at) =
                (JobState::Completed, Some(ending.to_string()), now);
        });
    }

    fn change(&mut self, place: usize, env: &mut Env, change: impl FnOnce(&mut Job)) {
        let Some(job) = self.jobs.get_mut(place) else { return };
        change(job);
        env.say(format_args!(
            "GitHub: {} of {:?} is {} on {:?}",
            job.id, job.labels, job.state, job.runner
        ));
        for _ in 0..if env.fails(8) { 0 } else { 1 + u8::from(env.fails(8)) } {
            if self.has_scale_sets {
                self.messages.push(job.clone());
            } else {
                self.webhooks.send(job.clone(), env);
            }
        }
    }
}
