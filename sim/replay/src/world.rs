//! The virtual clock. It jumps from each event to the next, and lets every part respond.

use std::time::Duration;

use tartfleet_core::{Change, Effect, GitHubEffect, JobAnswer, Key, Registration, Settings};
use tartfleet_harness::{Driver, Entry};
use tartfleet_model::{
    base::{Money, Period, Time},
    fleet::{Fleet, Pool, WaitTarget},
    job::PastJob,
    rollout::RolloutAction,
};

use crate::{
    CacheAssumptions, CacheScore, Error, History, Run, Scenario,
    agenda::floor,
    aws::Aws,
    caches::Caching,
    github::{GitHub, Taken},
    history::rent_in,
    macs::Macs,
    pace::Pace,
    scaler::Scaler,
};

/// This is far more passes than one moment ever needs.
const MAX_PASSES: usize = 1000;
/// As in the real controller, a job waits for no reconcile pass. Between passes only the warm pools'
/// policies grow stale, which matters sooner in a pool whose `max_runners` they depend on.
const PASS_INTERVAL: Duration = Duration::from_mins(5);
const LIMITED_PASS_INTERVAL: Duration = Duration::from_secs(15);
/// Long enough for any fleet's hosts to have booted.
const HEAD_START: Duration = Duration::from_hours(6);

pub struct Replay<'a> {
    scenario: &'a Scenario,
    now: Time,
    cluster: Driver,
    scaler: Scaler,
    github: GitHub<'a>,
    macs: Macs,
    aws: Aws,
    runs: Vec<Option<Run>>,
    skips_nothing: bool,
    next_pass: Time,
    pass_interval: Duration,
    pace: Pace,
}

impl<'a> Replay<'a> {
    /// `fleet` is the scenario's, or one that differs only in its hosts and how they are scaled.
    pub fn new(scenario: &'a Scenario, fleet: &Fleet) -> Result<Self, Error> {
        Self::beginning_at(scenario.whole.since, scenario, fleet)
    }

    /// As [`Self::new`], for a fleet that was there before the trace began. No job that is scored
    /// waits for its first hosts to boot.
    pub fn with_head_start(scenario: &'a Scenario, fleet: &Fleet) -> Result<Self, Error> {
        let early = scenario.scored.since.unix_millis() - HEAD_START.as_millis() as i64;
        Self::beginning_at(Time::from_unix_millis(early).min(scenario.whole.since), scenario, fleet)
    }

    fn beginning_at(now: Time, scenario: &'a Scenario, fleet: &Fleet) -> Result<Self, Error> {
        // These nodes send no heartbeats, so the controller must never expect one. Nobody asks
        // about a job that has ended, so it keeps no history.
        let never = Duration::from_hours(1_000_000);
        let settings =
            Settings { heartbeat_interval: never, history_bytes: 0, ..Settings::default() };
        let mut cluster = Driver::load(settings, Vec::new(), 0, now)?;
        cluster.set_has_scaler(true);
        // The replay works out its own bill, so the controller need not meter the owned Macs.
        cluster.apply(Fleet { owned_macs: Vec::new(), ..fleet.clone() }, now);
        // Skip the trial of each group's set-up, which is taken to work.
        for group in &fleet.node_groups {
            cluster.act_on_ami_rollout(&group.name, RolloutAction::Promote, now).ok();
        }
        let (mut macs, mut aws) = (Macs::default(), Aws::new(&fleet.node_groups));
        aws.rentals = macs.join_owned(&fleet.owned_macs, &mut cluster, now)?;
        let is_limited = |pool: &Pool| pool.max_runners.is_some() || pool.schedule.is_some();
        let is_limited = fleet.pools.iter().any(is_limited);
        Ok(Self {
            scenario,
            now,
            github: GitHub::new(scenario, &mut cluster),
            cluster,
            scaler: Scaler::new(now, fleet),
            macs,
            aws,
            runs: vec![None; scenario.jobs.len()],
            skips_nothing: false,
            next_pass: now,
            pass_interval: if is_limited { LIMITED_PASS_INTERVAL } else { PASS_INTERVAL },
            pace: Pace::default(),
        })
    }

    /// Leaves out no round of the scaler and no pass of the others, which takes several times as long.
    pub fn with_every_round(mut self) -> Self {
        self.scaler.skip_nothing();
        self.skips_nothing = true;
        self
    }

    /// Gives the Macs caches, for a fleet that has them. Every step is then followed by a pass, as a
    /// running controller's would be.
    pub fn with_caches(mut self, assumed: CacheAssumptions) -> Self {
        let (scored, score) = (self.scenario.scored, CacheScore::default());
        self.macs.caching = Some(Caching { assumed, scored, score, lineages: 0 });
        self.github.writers_one_in = Some(assumed.writers_one_in);
        self
    }

    /// By row of the trace, the jobs that have started so far.
    pub fn runs(&self) -> &[Option<Run>] {
        &self.runs
    }

    /// Whether so many scored jobs have been late that the rest cannot make up for it.
    pub(crate) fn has_missed(&self, target: WaitTarget) -> bool {
        let jobs = self.scenario.jobs_in(self.scenario.scored);
        let misses = |percentile: usize, limit: Duration| {
            let runs = jobs.iter().filter_map(|job| self.runs.get(job.row)?.as_ref());
            runs.filter(|run| run.wait > limit).count() * 100 > jobs.len() * (100 - percentile)
        };
        misses(90, target.p90) || misses(99, target.p99)
    }

    /// What hosts have cost so far, in the time that is scored.
    pub(crate) fn rent(&self) -> Money {
        let scored = self.scenario.scored;
        rent_in(&self.aws.rentals, Period { until: scored.until.min(self.now), ..scored })
    }

    /// Does all that is due before `until`.
    pub fn run_until(&mut self, until: Time) -> Result<(), Error> {
        while self.next_moment() < until {
            self.step()?;
        }
        Ok(())
    }

    /// Goes on to the end of the trace's last day, and until every job has ended.
    pub fn finish(mut self) -> Result<History, Error> {
        self.run_until(self.scenario.whole.until)?;
        while !self.github.is_done() {
            self.step()?;
        }
        if self.runs.iter().all(Option::is_none) {
            let groups = self.cluster.scaler_plan().into_iter().flat_map(|plan| &plan.groups);
            let limits =
                groups.map(|plan| format!("{} may have {} hosts", plan.name, plan.max_hosts));
            return Err(Error::NothingRan(limits.collect::<Vec<_>>().join(", ")));
        }
        let caches = self.macs.caching.map(|caching| caching.score);
        Ok(History { hosts: self.aws.rentals, jobs: self.runs, caches })
    }

    fn next_moment(&self) -> Time {
        let joins =
            self.aws.booting.iter().map(|booting| booting.ready).filter(|&at| at > self.now);
        let events = joins.chain(self.github.next_arrival()).chain(self.macs.next_step());
        events.fold(self.scaler.next_round, Time::min)
    }

    fn step(&mut self) -> Result<(), Error> {
        self.now = self.next_moment();
        let Self { now, cluster, github, macs, aws, scaler, .. } = self;
        let (now, is_round_due) = (*now, scaler.next_round <= *now);

        let mut is_news = github.advance(cluster, now);
        for (Taken { job, pool, started, .. }, length) in macs.advance(github, cluster, now) {
            let wait = Some(started.since(job.queued));
            scaler.state.learn([PastJob { pool, queued: job.queued, length, wait }]);
            is_news = true;
        }
        github.send_messages(cluster, now);
        let mut has_joined = false;
        // An instance that the controller does not know yet tries to join again later.
        aws.booting.retain(|booting| {
            let joined =
                (booting.ready <= now).then(|| cluster.join_instance(&booting.principal, "key"));
            let Some(Ok(name)) = joined else { return true };
            macs.start(name, booting.host.clone(), booting.room, cluster);
            scaler.node_joined(now);
            has_joined = true;
            false
        });
        let needs_pass = self.skips_nothing || self.macs.caching.is_some() || has_joined;
        if needs_pass || now >= self.next_pass {
            self.settle()?;
        } else if is_news || self.macs.has_freed_room() {
            self.hear();
            self.place();
        } else {
            // A VM has only booted, which frees no room and adds no demand.
            self.hear();
        }

        let backlog = self.github.backlog();
        if is_round_due {
            self.cluster.publish(now);
            self.deliver();
            self.scaler.round(&mut self.cluster, &mut self.aws, backlog, now)?;
            let node_changes = self.cluster.node_changes;
            self.cluster.publish(now);
            if self.deliver() || self.cluster.node_changes != node_changes {
                self.settle()?;
            }
        } else if is_news || has_joined {
            self.scaler.wake(backlog, now);
        }
        Ok(())
    }

    /// Runs a pass of the scheduler. Returns whether any node was given an order, or had news.
    fn place(&mut self) -> bool {
        self.cluster.publish(self.now);
        self.cluster.schedule(self.now);
        let has_assigned = self.deliver();
        self.hear() || has_assigned
    }

    /// Plans and places until there is no more to do at this moment.
    fn settle(&mut self) -> Result<(), Error> {
        let now = self.now;
        self.pace.follow(self.github.backlog().jobs);
        let interval = self.pace.of(self.pass_interval);
        self.next_pass = floor(now, interval) + interval;
        self.github.tell_of_cancellations(&mut self.cluster, now);
        self.hear();
        for _ in 0..MAX_PASSES {
            self.cluster.publish(now);
            self.cluster.reconcile(now);
            let has_effects = self.cluster.journal.iter().any(|entry| !entry.effects.is_empty());
            self.deliver();
            let has_changed = self.place();
            // One pass serves all that it can, so another has little to add before the next round.
            if !(has_effects || (self.skips_nothing && has_changed)) {
                return Ok(());
            }
        }
        Err(Error::Restless(now))
    }

    /// Starts the jobs that can start, and takes in the nodes' news. Returns whether there was any.
    fn hear(&mut self) -> bool {
        while let Some(taken) = self.github.hand_out(&mut self.cluster, self.now) {
            let run = self.macs.start_job(&taken);
            if let Some(place) = self.runs.get_mut(taken.job.row) {
                *place = run;
            }
        }
        self.github.send_messages(&mut self.cluster, self.now);
        self.macs.report(&mut self.cluster, self.now)
    }

    /// Acts on the journal, which needs no store here. Returns whether any node was given an
    /// assignment or was removed.
    fn deliver(&mut self) -> bool {
        let Self { now, cluster, github, macs, .. } = self;
        let mut has_changed = false;
        while let Some(Entry { records, assignments, effects, .. }) = cluster.journal.pop_front() {
            for change in &records {
                if let Change::Delete(Key::Node(name)) = change {
                    macs.remove(name);
                    has_changed = true;
                }
            }
            for (node, assignment) in assignments {
                macs.apply(&node, &assignment, github, cluster, *now);
                has_changed = true;
            }
            for effect in effects {
                match effect {
                    Effect::Deregister(Registration { runner, .. }) => {
                        cluster.deregistered(&runner, github.withdraw(&runner), *now)
                    }
                    // A replay gives every pool its jobs as GitHub would.
                    Effect::GitLab(_) => {}
                    Effect::GitHub(GitHubEffect::CheckJob(check)) => {
                        cluster.job_checked(&check, JobAnswer::Unknown, *now)
                    }
                    Effect::GitHub(GitHubEffect::LookUpRun(look_up)) => {
                        let origin = github.origin_of(look_up.run_id).ok_or("it has ended".into());
                        cluster.run_looked_up(&look_up, origin, *now)
                    }
                    Effect::GitHub(GitHubEffect::ListRun(check)) => {
                        cluster.run_listed(&check, None, *now)
                    }
                }
            }
        }
        has_changed
    }
}
