//! GitHub: it gives any queued job to any listening runner, and tells of it unreliably.
//!
//! - This file: jobs, webhooks and the REST API.
//! - `runners`: registrations, and the giving out of jobs.
//! - `sets`: scale sets, their assignments and their messages.

mod runners;
mod sets;

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

pub use runners::{Registration, Run};
pub use sets::{Assignment, Set, Withheld};
use tartfleet_harness::build::{complete, queued_job};
use tartfleet_model::base::{Label, RunnerGroup, RunnerName, Time};
use tartfleet_model::fleet::Pool;
use tartfleet_model::github::{GitHubJobId, ScaleSetId};
use tartfleet_model::job::{Job, JobState};

use crate::{
    Fault,
    env::{Env, Post},
    fleet::Layout,
};

/// Every runner group admits the first, and all but `NARROW_GROUP` admit the second.
pub const REPOSITORIES: [&str; 2] = ["acme/app", "acme/lib"];
pub const NARROW_GROUP: &str = "narrow";
/// GitHub cancels a job that has been queued for this long.
const LONGEST_QUEUED: Duration = Duration::from_hours(24);

pub struct GitHub {
    pub layout: Layout,
    /// Every job that there has been. A job's number is its place here.
    pub jobs: Vec<Work>,
    /// The numbers of those that are queued.
    pub queue: BTreeSet<usize>,
    /// The jobs that GitHub takes to be running.
    pub running: BTreeMap<RunnerName, Run>,
    pub registrations: BTreeMap<RunnerName, Registration>,
    /// Every runner that it has ever said to have a job.
    pub named: BTreeSet<RunnerName>,
    /// When a leader last had a scale set's item that says that a runner's job has started.
    pub told_started: BTreeMap<RunnerName, Time>,
    /// The runners whose job was cancelled before it reached them. Each may be given another.
    pub cancelled_on_the_way: BTreeSet<RunnerName>,
    pub sets: BTreeMap<u64, Set>,
    webhooks: Post<(usize, Job)>,
    pub away_until: Time,
    /// Every job that is queued before this fails, wherever it runs.
    pub main_broken_until: Time,
    last_id: u64,
}

/// A job, with all that GitHub knows of it.
pub struct Work {
    /// As the REST API shows it.
    pub job: Job,
    pub is_doomed: bool,
    pub assignment: Option<Assignment>,
    pub withheld: Option<Withheld>,
    /// How many assignments it has had, and when it may have the next.
    rounds: u8,
    assignable: Time,
    /// The first and the last moment at which a listener had cause to think it queued.
    pub first_seen_queued: Time,
    pub last_seen_queued: Time,
    /// Whether GitHub has said that it is over, when it was not.
    pub was_denied: bool,
    /// Whether a webhook has said that it is queued, and no scale set has told of it since.
    pub is_only_by_webhook: bool,
    /// Whether a scale set has ever lost it, or has missed the news that it left the queue.
    pub needs_look_up: bool,
    /// The last set that it was taken from without a word, and when.
    pub slipped_from: Option<(ScaleSetId, Time)>,
}

/// A job's conclusion.
#[derive(Clone, Copy, PartialEq, Eq, strum::IntoStaticStr)]
#[strum(serialize_all = "lowercase")]
pub enum Ending {
    Success,
    Failure,
    Cancelled,
}

/// How a call went.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Fate {
    Answered,
    /// It had no effect, and the caller knows.
    Refused,
    /// It had its effect, and the caller does not know.
    Unanswered,
}

impl Work {
    /// Whether its one label is among these.
    pub fn is_for(&self, labels: &BTreeSet<Label>) -> bool {
        self.job.labels.first().is_some_and(|label| labels.contains(label))
    }

    /// Whether a runner with these labels, in this group, may be given it.
    fn suits(&self, labels: &BTreeSet<Label>, group: Option<&RunnerGroup>) -> bool {
        self.is_for(labels) && (group.is_none() || self.job.repository == REPOSITORIES[0])
    }

    /// Whether GitHub will never give it to any runner.
    pub fn is_lost(&self) -> bool {
        self.withheld.is_some_and(|withheld| withheld.is_for_good)
    }

    pub fn suits_pool(&self, pool: &Pool) -> bool {
        self.suits(&pool.labels, pool.runner_group.as_ref())
    }
}

impl GitHub {
    pub fn new(layout: Layout) -> Self {
        Self {
            layout,
            jobs: Vec::new(),
            queue: BTreeSet::new(),
            running: BTreeMap::new(),
            registrations: BTreeMap::new(),
            named: BTreeSet::new(),
            told_started: BTreeMap::new(),
            cancelled_on_the_way: BTreeSet::new(),
            sets: BTreeMap::new(),
            webhooks: Post::default(),
            away_until: Time::default(),
            main_broken_until: Time::default(),
            last_id: 0,
        }
    }

    pub fn fate(&self, env: &mut Env) -> Fate {
        if env.now < self.away_until || env.strikes(Fault::RefusedCall, 15) {
            Fate::Refused
        } else if env.strikes(Fault::UnansweredCall, 15) {
            Fate::Unanswered
        } else {
            Fate::Answered
        }
    }

    pub fn queued(&self) -> impl Iterator<Item = (usize, &Work)> {
        self.queue.iter().filter_map(|&number| Some((number, self.jobs.get(number)?)))
    }

    /// Starts a run of a few jobs.
    pub fn push(&mut self, label: &Label, env: &mut Env) {
        let is_barred = self.layout.has_narrow_group && env.strikes(Fault::BarredRepository, 6);
        let [usual, barred] = REPOSITORIES;
        let (run_id, is_doomed) = (self.next_id(), env.now < self.main_broken_until);
        let branch = if is_doomed || env.rng.bool() { "main".into() } else { run_id.to_string() };
        for shard in 0..env.rng.u8(1..=4) {
            let (number, id) = (self.jobs.len(), self.next_id());
            let job = Job {
                repository: if is_barred { barred } else { usual }.into(),
                name: format!("build {shard}"),
                branch: Some(branch.clone()),
                run_id,
                ..queued_job(id, [label.clone()].into(), env.now)
            };
            self.jobs.push(Work {
                job,
                is_doomed,
                assignment: None,
                withheld: None,
                rounds: 0,
                assignable: env.now,
                first_seen_queued: env.now,
                last_seen_queued: Time::MAX,
                was_denied: false,
                is_only_by_webhook: false,
                needs_look_up: false,
                slipped_from: None,
            });
            self.queue.insert(number);
            self.change(number, env, |_| ());
        }
    }

    pub fn cancel_queued(&mut self, env: &mut Env) {
        while let Some(&number) = self.queue.first() {
            self.end(number, Ending::Cancelled, env);
        }
    }

    pub fn step(&mut self, env: &mut Env) {
        let expired = self
            .queued()
            .take_while(|(_, work)| env.now.since(work.job.queued_at) > LONGEST_QUEUED);
        for number in Vec::from_iter(expired.map(|(number, _)| number)) {
            self.end(number, Ending::Cancelled, env);
        }
        self.assign(env);
        self.give_out_jobs(env);
        self.doubt_runs(env);
    }

    /// The next webhook that has arrived.
    pub fn webhook(&mut self, now: Time) -> Option<Job> {
        let (number, job) = self.webhooks.next(now)?;
        if let Some(work) = self.jobs.get_mut(number).filter(|_| job.state == JobState::Queued) {
            work.last_seen_queued = work.last_seen_queued.max(now);
            work.is_only_by_webhook = self.layout.has_scale_sets;
        }
        Some(job)
    }

    pub fn look_up(&self, id: GitHubJobId) -> Option<Job> {
        self.jobs.iter().map(|work| &work.job).find(|job| job.github_id == Some(id)).cloned()
    }

    pub fn jobs_of_run(&self, run_id: u64) -> impl Iterator<Item = &Job> {
        self.jobs.iter().map(|work| &work.job).filter(move |job| job.run_id == run_id)
    }

    /// The runs of a repository that have jobs left to do.
    pub fn active_runs(&self, repository: &str) -> BTreeSet<u64> {
        let jobs = self.jobs.iter().map(|work| &work.job);
        let active = jobs.filter(|job| job.state != JobState::Completed);
        active.filter(|job| job.repository == repository).map(|job| job.run_id).collect()
    }

    /// For a moment, GitHub says that there is no such run.
    pub fn mislay(&mut self, run_id: u64, now: Time) {
        for work in self.jobs.iter_mut().filter(|work| work.job.run_id == run_id) {
            work.first_seen_queued = now;
        }
    }

    fn next_id(&mut self) -> u64 {
        self.last_id += 1;
        self.last_id
    }

    fn set_mut(&mut self, ScaleSetId(id): ScaleSetId) -> Option<&mut Set> {
        self.sets.get_mut(&id)
    }

    fn end(&mut self, number: usize, ending: Ending, env: &mut Env) {
        let now = env.now;
        self.change(number, env, |job| complete(job, ending.into(), now));
        if let Some(assignment) = self.jobs.get_mut(number).and_then(|work| work.assignment.take())
            && let Some(set) = self.set_mut(assignment.set)
        {
            set.jobs.remove(&number);
        }
    }

    fn change(&mut self, number: usize, env: &mut Env, change: impl FnOnce(&mut Job)) {
        let Some(Work { job, last_seen_queued, .. }) = self.jobs.get_mut(number) else { return };
        change(job);
        if job.state != JobState::Queued && self.queue.remove(&number) {
            *last_seen_queued = env.now;
        }
        let job = job.clone();
        self.tell(number, job, env);
    }

    /// Says that a job is as `job` has it, which need not be true.
    fn tell(&mut self, number: usize, job: Job, env: &mut Env) {
        let Job { id, labels, repository, state, runner, conclusion, .. } = &job;
        env.say(format_args!(
            "GitHub: job {number}, {id} of {labels:?} in {repository}, is {state} {conclusion:?} on {runner:?}"
        ));
        if self.layout.has_webhooks {
            for _ in 0..env.copies(8) {
                self.webhooks.send((number, job.clone()), env);
            }
        }
        self.tell_set(number, job, env);
    }
}
