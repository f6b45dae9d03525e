//! A controller that leads, or thinks that it does.
//!
//! As in the real one, a change takes effect in memory at once, and is acted on once it is stored.

use std::{
    collections::{BTreeMap, VecDeque},
    time::Duration,
};

use tartfleet_capacity::Surveys;
use tartfleet_core::{
    Change, Cluster, Deregistration, Effect, JobAnswer, JobCheck, RunCheck, Settings,
};
use tartfleet_model::{
    Assignment, ClusterId, Estate, Health, Job, Node, NodeName, Registrar, RegistrationId,
    RunnerName, ScaleSetId, Time, promises,
};

use crate::{
    Broken, Fault,
    clock::MachineClock,
    env::{Env, Post},
    github::{Fate, GitHub},
    intake::{Desk, Intake},
    store::Store,
};

/// A node is given three heartbeats, less a jump of the clock that is too small to be noticed.
const GRACE: Duration = Duration::from_secs(35);
const TICK: Duration = Duration::from_secs(5);

pub struct Leader {
    pub term: u64,
    pub cluster: Cluster,
    /// As its watchers have them.
    pub nodes: BTreeMap<NodeName, Node>,
    pub clock: MachineClock,
    pub paused_until: Time,
    pub cut_from_store_until: Time,
    pub is_deposed: bool,
    pub answers: Post<Answer>,
    pub journal: VecDeque<(Vec<Change>, Vec<Deferred>)>,
    pub intake: Intake,
    /// When the deletion of each registration last failed.
    pub failed_withdrawals: BTreeMap<RunnerName, Time>,
    pub began: Time,
    planned: Time,
}

/// What waits for the changes before it to be stored.
#[expect(clippy::large_enum_variant, reason = "few are kept, and not for long")]
pub enum Deferred {
    Assign(NodeName, Assignment),
    Effect(Effect),
    Register(Asker, Registrar),
    Acknowledge(ScaleSetId, usize),
    TellScaler(Estate, Surveys),
}

/// A VM that awaits its config, and the `tarter` that asked for it.
pub struct Asker {
    pub runner: RunnerName,
    pub process: u64,
}

/// From GitHub.
#[expect(clippy::large_enum_variant, reason = "few are kept, and not for long")]
pub enum Answer {
    Withdrawn(RunnerName, Deregistration),
    Checked(JobCheck, JobAnswer),
    Listed(RunCheck, Option<Vec<Job>>),
    Registered(Asker, Fate, Option<RegistrationId>),
}

impl Leader {
    pub fn take_over(
        clock: MachineClock,
        store: &mut Store,
        env: &mut Env,
    ) -> Result<Self, Broken> {
        store.term += 1;
        let skew = clock.skew(env);
        env.say(format_args!("term {} begins, with its clock {skew} ms off", store.term));
        let (id, seed, since) = (ClusterId::new([1; 4]), env.rng.u64(..), env.skewed(skew));
        let records = store.records()?;
        let settings = Settings { clock: clock.standing(), ..Settings::default() };
        let cluster = Cluster::load(id, "ca", settings, records, seed, since);
        let mut cluster = cluster.map_err(|error| error.to_string())?;
        let nodes = cluster.nodes().map(|node| (node.name.clone(), node)).collect();
        let journal = [(Vec::new(), Vec::new())].into();
        cluster.set_has_scheduler(true);
        cluster.set_has_scaler(true);
        let (term, began) = (store.term, env.now);
        let (paused_until, cut_from_store_until, is_deposed, answers, planned, intake) =
            Default::default();
        Ok(Self {
            term,
            cluster,
            nodes,
            clock,
            paused_until,
            cut_from_store_until,
            is_deposed,
            answers,
            journal,
            intake,
            failed_withdrawals: BTreeMap::new(),
            began,
            planned,
        })
    }

    pub fn now(&self, env: &Env) -> Time {
        self.clock.now(env)
    }

    /// Returns whether GitHub's time has corrected its clock so much that the term has to end.
    pub fn check_clock(&mut self, github: &GitHub, env: &Env) -> bool {
        let has_stepped = env.now >= github.away_until && self.clock.witness(env.now, env);
        self.cluster.set_clock(self.clock.standing(), self.now(env));
        has_stepped
    }

    pub fn is_awake(&self, env: &Env) -> bool {
        env.now >= self.paused_until && !self.is_deposed
    }

    /// Journals whatever has changed, with `effect` behind it. Returns whether any record had.
    pub fn publish(&mut self, effect: Option<Deferred>, env: &Env) -> Result<bool, Broken> {
        self.cluster.scale_up(self.now(env));
        let changes = self.cluster.take_changes();
        for node in changes.nodes {
            let was_ready = self.nodes.get(&node.name).is_some_and(|it| it.health == Health::Ready);
            if was_ready && node.health != Health::Ready && env.now.since(self.began) < GRACE {
                return Err(format!("a new leader gave {} no time to report", node.name));
            }
            self.nodes.insert(node.name.clone(), node);
        }
        for change in &changes.records {
            if let Change::Delete(tartfleet_core::Key::Node(name)) = change {
                self.nodes.remove(name);
            }
        }
        let has_changed = !changes.records.is_empty();
        let assignments =
            changes.assignments.into_iter().map(|(node, it)| Deferred::Assign(node, (*it).clone()));
        let effects: Vec<_> = assignments.chain(effect).collect();
        if has_changed || !effects.is_empty() {
            self.journal.push_back((changes.records, effects));
        }
        Ok(has_changed)
    }

    /// Plans if that is due, and then checks the promises. Returns whether it did. What a leader
    /// that has been replaced believes is of no account: it is judged by what it brings about.
    pub fn plan(&mut self, store: &Store, env: &Env) -> Result<bool, Broken> {
        let is_nudged =
            self.publish(None, env)? || !self.journal.is_empty() || self.cluster.wants_reconcile();
        if !is_nudged && env.now.since(self.planned) < TICK {
            return Ok(false);
        }
        self.planned = env.now;
        let errands = self.cluster.reconcile(self.now(env));
        if (self.publish(None, env)? || is_nudged) && self.term == store.term {
            let nodes: Vec<_> = self.nodes.values().cloned().collect();
            let runners: Vec<_> = self.cluster.live_runners().cloned().collect();
            let excused = env.cloned.clone().map(promises::Broken::Overbooked);
            let mut broken = promises::check(&nodes, &runners, &[]).into_iter();
            broken
                .find(|it| Some(it) != excused.as_ref())
                .map_or(Ok(()), |it| Err(it.to_string()))?;
        }
        if !errands.is_empty() {
            self.journal
                .push_back((Vec::new(), errands.into_iter().map(Deferred::Effect).collect()));
        }
        Ok(true)
    }

    /// Stores what it can, and returns what may now be done.
    pub fn commit(&mut self, store: &mut Store, env: &mut Env) -> Vec<Deferred> {
        let mut effects = Vec::new();
        while env.now >= store.away_until.max(self.cut_from_store_until)
            && !self.is_deposed
            && !env.strikes(Fault::SlowWrite, 30)
            && let Some((records, waiting)) = self.journal.pop_front()
        {
            // What changes nothing needs no transaction, and so meets no fence.
            self.is_deposed = !records.is_empty() && !store.commit(self.term, &records, env);
            effects.extend(waiting.into_iter().filter(|_| !self.is_deposed));
        }
        effects
    }

    pub fn run(&mut self, errand: Effect, github: &mut GitHub, env: &mut Env) {
        let answer = match (errand, github.fate(env)) {
            (Effect::Deregister(it), Fate::Refused) => {
                Answer::Withdrawn(it.runner, Deregistration::Failed)
            }
            (Effect::Deregister(it), fate) => {
                let result = github.withdraw(&it.runner, it.id.is_some(), env);
                env.say(format_args!("GitHub: the withdrawal of {} is {result:?}", it.runner));
                Answer::Withdrawn(
                    it.runner,
                    if fate == Fate::Answered { result } else { Deregistration::Failed },
                )
            }
            (Effect::ListRun(check), fate) => {
                let works = fate == Fate::Answered;
                let jobs = works.then(|| github.jobs_of_run(check.run_id).cloned().collect());
                Answer::Listed(check, jobs)
            }
            (Effect::CheckJob(check), fate) => {
                let answer = github.look_up(check.github_id).filter(|_| fate == Fate::Answered);
                Answer::Checked(check, answer.map_or(JobAnswer::Unknown, JobAnswer::Is))
            }
        };
        if let Answer::Withdrawn(runner, Deregistration::Failed) = &answer {
            self.failed_withdrawals.insert(runner.clone(), env.now);
        }
        self.answers.send(answer, env);
    }

    /// What it asks of GitHub has to be stored first, so it listens only while its journal is empty.
    pub fn listen(&mut self, github: &mut GitHub, env: &mut Env) -> Result<(), Broken> {
        if self.journal.is_empty() && !self.is_deposed {
            let (term, now) = (self.term, self.now(env));
            let desk = &mut Desk { cluster: &mut self.cluster, term, now };
            for acknowledgement in self.intake.listen(desk, github, env) {
                self.publish(Some(acknowledgement), env)?;
            }
        }
        Ok(())
    }
}
