//! A controller that leads, or thinks that it does.
//!
//! As in the real one, a change takes effect in memory at once, and is acted on once it is stored.

use std::{
    collections::{BTreeMap, BTreeSet, VecDeque},
    time::Duration,
};

use tartfleet_capacity::Surveys;
use tartfleet_core::{Change, Cluster, Errand, JobAnswer, JobCheck, Record, Settings, Withdrawal};
use tartfleet_model::{
    Assignment, ClusterId, Demand, Estate, Health, Job, JobState, Node, NodeName, RegistrationId,
    RunnerName, ScaleSetId, SessionId, Time, promises,
};

use crate::{
    Broken, Sabotage,
    env::{Env, Post},
    github::{Fate, GitHub},
    store::Store,
};

/// A node is given three heartbeats, less a jump of the clock that is too small to be noticed.
const GRACE: Duration = Duration::from_secs(35);
const TICK: Duration = Duration::from_secs(5);
const SWEEP: Duration = Duration::from_mins(2);

pub struct Leader {
    pub term: u64,
    pub cluster: Cluster,
    /// As its watchers have them.
    pub nodes: BTreeMap<NodeName, Node>,
    pub skew: i64,
    pub paused_until: Time,
    pub cut_from_store_until: Time,
    pub is_deposed: bool,
    pub answers: Post<Answer>,
    pub journal: VecDeque<(Vec<Change>, Vec<Effect>)>,
    began: Time,
    planned: Time,
    swept: Time,
    /// How many of the scale sets' messages it has had, and when it last had any news.
    polled: (usize, Time),
}

/// What waits for the changes before it to be stored.
#[expect(clippy::large_enum_variant, reason = "few are kept, and not for long")]
pub enum Effect {
    Assign(NodeName, Assignment),
    Errand(Errand),
    Register(NodeName, RunnerName),
    Acknowledge(usize),
    TellScaler(Estate, Surveys),
}

/// From GitHub.
#[expect(clippy::large_enum_variant, reason = "few are kept, and not for long")]
pub enum Answer {
    Withdrawn(RunnerName, Withdrawal),
    Checked(JobCheck, JobAnswer),
    Registered(NodeName, RunnerName, Fate, RegistrationId),
}

impl Leader {
    pub fn take_over(store: &mut Store, env: &mut Env) -> Result<Self, Broken> {
        store.term += 1;
        let skew = env.skew();
        env.say(format_args!("term {} begins, with its clock {skew} ms off", store.term));
        let early = if env.sabotage == Some(Sabotage::LeaderGrace) { 60 } else { 0 };
        let (id, seed, since) =
            (ClusterId::new([1; 4]), env.rng.u64(..), env.skewed(skew - early * 1000));
        let mut records = store.records()?;
        if env.sabotage == Some(Sabotage::StoredHolds) {
            records.retain(|record| !matches!(record, Record::Hold(_)));
        }
        let cluster = Cluster::load(id, "ca", Settings::default(), records, seed, since);
        let mut cluster = cluster.map_err(|error| error.to_string())?;
        let nodes = cluster.nodes().map(|node| (node.name.clone(), node)).collect();
        let errands = (0..early)
            .flat_map(|second| cluster.plan(since + Duration::from_secs(second.unsigned_abs())));
        let journal = [(Vec::new(), errands.map(Effect::Errand).collect())].into();
        cluster.set_has_scheduler(true);
        cluster.set_has_scaler(true);
        let (term, began) = (store.term, env.now);
        let (paused_until, cut_from_store_until, is_deposed, answers, planned, swept, polled) =
            Default::default();
        Ok(Self {
            term,
            cluster,
            nodes,
            skew,
            paused_until,
            cut_from_store_until,
            is_deposed,
            answers,
            journal,
            began,
            planned,
            swept,
            polled,
        })
    }

    pub fn now(&self, env: &Env) -> Time {
        env.skewed(self.skew)
    }

    pub fn is_awake(&self, env: &Env) -> bool {
        env.now >= self.paused_until && !self.is_deposed
    }

    /// Journals whatever has changed, with `effect` behind it. Returns whether any record had.
    pub fn publish(&mut self, effect: Option<Effect>, env: &Env) -> Result<bool, Broken> {
        self.cluster.top_up(self.now(env));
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
            changes.assignments.into_iter().map(|(node, it)| Effect::Assign(node, (*it).clone()));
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
            self.publish(None, env)? || !self.journal.is_empty() || self.cluster.wants_planning();
        if !is_nudged && env.now.since(self.planned) < TICK {
            return Ok(false);
        }
        self.planned = env.now;
        let errands = self.cluster.plan(self.now(env));
        if (self.publish(None, env)? || is_nudged) && self.term == store.term {
            let nodes: Vec<_> = self.nodes.values().cloned().collect();
            let runners: Vec<_> = self.cluster.live_runners().cloned().collect();
            promises::check(&nodes, &runners, &[])
                .first()
                .map_or(Ok(()), |it| Err(it.to_string()))?;
        }
        if !errands.is_empty() {
            self.journal.push_back((Vec::new(), errands.into_iter().map(Effect::Errand).collect()));
        }
        Ok(true)
    }

    /// Stores what it can, and returns what may now be done.
    pub fn commit(&mut self, store: &mut Store, env: &mut Env) -> Vec<Effect> {
        let mut effects = Vec::new();
        while env.now >= store.away_until.max(self.cut_from_store_until)
            && !self.is_deposed
            && !env.fails(30)
            && let Some((records, waiting)) = self.journal.pop_front()
        {
            // What changes nothing needs no transaction, and so meets no fence.
            self.is_deposed = !records.is_empty() && !store.commit(self.term, &records, env);
            effects.extend(waiting.into_iter().filter(|_| !self.is_deposed));
        }
        effects
    }

    pub fn run(&mut self, errand: Errand, github: &mut GitHub, env: &mut Env) {
        let answer = match (errand, github.fate(env)) {
            (Errand::Withdraw(it), _) if env.sabotage == Some(Sabotage::Withdrawal) => {
                Answer::Withdrawn(it.runner, Withdrawal::Gone)
            }
            (Errand::Withdraw(it), Fate::Refused) => {
                Answer::Withdrawn(it.runner, Withdrawal::Failed)
            }
            (Errand::Withdraw(it), fate) => {
                let result = github.withdraw(&it.runner, it.id.is_some(), env);
                env.say(format_args!("GitHub: the withdrawal of {} is {result:?}", it.runner));
                Answer::Withdrawn(
                    it.runner,
                    if matches!(fate, Fate::Answered) { result } else { Withdrawal::Failed },
                )
            }
            (Errand::ListRun(check), _) => {
                return self.cluster.run_listed(&check, None, self.now(env));
            }
            (Errand::CheckJob(check), fate) => {
                let answer = look_up(&check, github).filter(|_| matches!(fate, Fate::Answered));
                Answer::Checked(check, answer.map_or(JobAnswer::Unknown, JobAnswer::Is))
            }
        };
        self.answers.send(answer, env);
    }

    /// Polls the scale sets, and sweeps for what events have failed to tell.
    pub fn listen(&mut self, github: &GitHub, env: &mut Env) -> Result<(), Broken> {
        let polls =
            github.has_scale_sets && github.has_news(self.polled.0, env.now.since(self.polled.1));
        if polls && matches!(github.fate(env), Fate::Answered) {
            for set in Vec::from_iter(self.cluster.wanted_sets().map(|it| it.name.clone())) {
                let (news, messages) = github.news(&set.pool);
                self.cluster.session_opened(&set, ScaleSetId(1), SessionId(self.term.to_string()));
                self.cluster.scale_set_news(&set, news, self.now(env));
                self.polled = (messages, env.now);
            }
            self.publish(Some(Effect::Acknowledge(self.polled.0)), env)?;
        }
        if env.now.since(self.swept) >= SWEEP {
            self.swept = env.now;
            if matches!(github.fate(env), Fate::Answered) {
                self.sweep(github, env);
            }
        }
        Ok(())
    }

    fn sweep(&mut self, github: &GitHub, env: &mut Env) {
        let (Some(scope), now) = (self.cluster.fleet().github.clone(), self.now(env)) else {
            return;
        };
        let demand = if github.has_scale_sets { Demand::ScaleSet } else { Demand::Webhook };
        let offline = github.registrations.iter().filter(|(_, it)| !it.is_online);
        self.cluster.offline_listed(
            &scope,
            demand,
            offline.map(|(name, it)| (name.clone(), it.id)),
            now,
        );
        if demand == Demand::Webhook {
            let active = || github.jobs.iter().filter(|job| job.state != JobState::Completed);
            active().for_each(|job| self.cluster.job_listed(&scope, job.clone(), now));
            let runs: BTreeSet<_> = active().map(|job| job.run_id).collect();
            for check in self.cluster.suspect_jobs(&scope, "acme/app", &runs, now) {
                let answer = look_up(&check, github).map_or(JobAnswer::Gone, JobAnswer::Is);
                self.answers.send(Answer::Checked(check, answer), env);
            }
        }
    }
}

fn look_up(check: &JobCheck, github: &GitHub) -> Option<Job> {
    github.jobs.iter().find(|job| job.github_id == Some(check.github_id)).cloned()
}
