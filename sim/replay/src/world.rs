//! The clock, and the loops of the controller and the scheduler.

use std::{collections::BTreeMap, time::Duration};

use tartfleet_core::{Change, Cluster, Effect, JobAnswer, Key, Settings};
use tartfleet_model::{ClusterId, Fleet, Node, NodeName, PastJob, Steer, Time};

use crate::{
    Error, History, Run, Scenario,
    agenda::floor,
    aws::Aws,
    github::{GitHub, Taken},
    macs::Macs,
    scaler::Scaler,
};

/// Far more than one moment ever takes.
const MAX_PASSES: usize = 1000;
/// With no news, only age changes a plan, and only by the minute. Such passes go with the rounds.
const TICK: Duration = Duration::from_mins(1);

pub struct Replay<'a> {
    scenario: &'a Scenario,
    now: Time,
    cluster: Cluster,
    /// The scheduler's and the scaler's mirror.
    nodes: BTreeMap<NodeName, Node>,
    scaler: Scaler,
    github: GitHub<'a>,
    macs: Macs,
    aws: Aws,
    runs: Vec<Option<Run>>,
    tireless: bool,
}

impl<'a> Replay<'a> {
    /// `fleet` is the scenario's, or one that differs only in its hosts and how they are scaled.
    pub fn new(scenario: &'a Scenario, fleet: &Fleet) -> Result<Self, Error> {
        let now = scenario.whole.since;
        // Nodes report only their news, and must never be missed.
        let never = Duration::from_hours(1_000_000);
        let settings =
            Settings { heartbeat_interval: never, history_bytes: 1 << 16, ..Settings::default() };
        let mut cluster = Cluster::load(ClusterId::new([0; 4]), "", settings, [], 0, now)?;
        cluster.set_has_scheduler(true);
        cluster.set_has_scaler(true);
        cluster.apply(fleet.clone(), now);
        // What is replayed is a fleet whose set-up is known to work.
        for group in &fleet.node_groups {
            cluster.steer_ami_rollout(&group.name, Steer::Promote, now).ok();
        }
        Ok(Self {
            scenario,
            now,
            github: GitHub::new(scenario, &mut cluster),
            cluster,
            nodes: BTreeMap::new(),
            scaler: Scaler::new(now, false),
            macs: Macs::default(),
            aws: Aws::new(&fleet.node_groups),
            runs: vec![None; scenario.jobs.len()],
            tireless: false,
        })
    }

    /// Leaves out no round of the scaler and no pass of the others, which takes several times as long.
    pub fn with_every_round(mut self) -> Self {
        (self.scaler, self.tireless) = (Scaler::new(self.now, true), true);
        self
    }

    /// By row of the trace, the jobs that have started so far.
    pub fn runs(&self) -> &[Option<Run>] {
        &self.runs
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
            let limits = groups.map(|it| format!("{} may have {} hosts", it.name, it.max_hosts));
            return Err(Error::NothingRan(limits.collect::<Vec<_>>().join(", ")));
        }
        Ok(History { hosts: self.aws.rentals, jobs: self.runs })
    }

    fn next_moment(&self) -> Time {
        let joins = self.aws.booting.iter().map(|it| it.ready).filter(|&at| at > self.now);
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
            scaler.memory.learn([PastJob { pool, queued: job.queued, length, wait }]);
            is_news = true;
        }
        // One that the controller has yet to hear of tries again.
        aws.booting.retain(|it| {
            let joined = (it.ready <= now).then(|| cluster.join_instance(&it.principal, "key"));
            let Some(Ok(name)) = joined else { return true };
            macs.start(name, it.host.clone(), it.room, cluster);
            scaler.node_joined();
            is_news = true;
            false
        });
        // A VM that has booted, or has taken the job that it was for, gives nobody room or work.
        let is_tick = is_round_due && now == floor(now, TICK);
        if is_news || is_tick || self.macs.has_freed_room() || self.tireless {
            self.settle()?;
        } else {
            self.hear();
        }

        if is_round_due {
            self.scaler.round(&mut self.cluster, &self.nodes, &mut self.aws, now)?;
            if self.publish() {
                self.settle()?;
            }
        } else if is_news {
            self.scaler.wake(now);
        }
        Ok(())
    }

    /// Plans and places until there is no more to do at this moment.
    fn settle(&mut self) -> Result<(), Error> {
        let now = self.now;
        self.hear();
        for _ in 0..MAX_PASSES {
            let errands = self.cluster.reconcile(now);
            let mut is_astir = !errands.is_empty();
            for errand in errands {
                match errand {
                    Effect::Deregister(it) => {
                        self.cluster.deregistered(&it.runner, self.github.withdraw(&it.runner), now)
                    }
                    Effect::CheckJob(it) => self.cluster.job_checked(&it, JobAnswer::Unknown, now),
                    Effect::ListRun(it) => self.cluster.run_listed(&it, None, now),
                }
            }
            self.publish();
            let (pools, runners) = (self.cluster.policies(), self.cluster.live_runners());
            for proposal in tartfleet_placement::plan(pools, self.nodes.values(), runners, now) {
                // A pass serves all that it can, so the next has little to add before the next round.
                is_astir |= self.cluster.propose(&proposal, now) && self.tireless;
            }
            self.publish();
            is_astir |= self.hear() && self.tireless;
            if !is_astir {
                return Ok(());
            }
        }
        Err(Error::Restless(now))
    }

    /// Starts the jobs that can start, and takes in the nodes' news. Returns whether there was any.
    fn hear(&mut self) -> bool {
        while let Some(taken) = self.github.hand_out(&mut self.cluster, self.now) {
            let run = self.macs.run(&taken);
            if let Some(place) = self.runs.get_mut(taken.job.row) {
                *place = run;
            }
        }
        self.macs.report(&mut self.cluster, self.now)
    }

    /// Brings the mirror and the nodes up to date. Returns whether any node has changed.
    fn publish(&mut self) -> bool {
        let changes = self.cluster.take_changes();
        let mut changed = !changes.nodes.is_empty() || !changes.assignments.is_empty();
        for change in &changes.records {
            if let Change::Delete(Key::Node(name)) = change {
                self.nodes.remove(name);
                self.macs.remove(name);
                changed = true;
            }
        }
        self.nodes.extend(changes.nodes.into_iter().map(|node| (node.name.clone(), node)));
        for (node, assignment) in changes.assignments {
            self.macs.obey(&node, &assignment, &mut self.github, &mut self.cluster, self.now);
        }
        changed
    }
}
