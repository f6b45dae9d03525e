//! The scheduler and the scaler. What each sees is old by the time that it is acted on.

use tartfleet_capacity::{Call, Memory, Snapshot, Surveys, calls, decide, notice};
use tartfleet_model::{Estate, Intent, Proposal, Time};

use crate::{
    Broken,
    aws::Aws,
    env::{Env, Post},
    leader::{Effect, Leader},
};

#[derive(Default)]
pub struct Scheduler {
    /// Each for the leader of some term.
    proposals: Post<(u64, Vec<Proposal>)>,
    pub away_until: Time,
}

impl Scheduler {
    pub fn plan(&mut self, leader: &Leader, env: &mut Env) {
        if env.now >= self.away_until && (self.proposals.is_empty() || env.fails(4)) {
            let (pools, runners) = (leader.cluster.policies(), leader.cluster.live_runners());
            let plan = tartfleet_placement::plan(pools, leader.nodes.values(), runners, env.now);
            for _ in 0..u8::from(!plan.is_empty()) << u8::from(env.fails(10)) {
                self.proposals.send((leader.term, plan.clone()), env);
            }
        }
    }

    pub fn deliver(&mut self, leaders: &mut [Leader], env: &Env) {
        while let Some((term, plan)) = self.proposals.next(env.now) {
            if let Some(leader) = leaders.iter_mut().find(|it| it.term == term && it.is_awake(env))
            {
                let now = leader.now(env);
                plan.iter().for_each(|proposal| _ = leader.cluster.propose(proposal, now));
            }
        }
    }
}

#[derive(Default)]
pub struct Scaler {
    pub memory: Memory,
    pub skew: i64,
    pub next_round: Time,
    intents: Post<(u64, Vec<Intent>, Surveys)>,
    /// These reach AWS whoever leads by then.
    pub calls: Post<Call>,
}

impl Scaler {
    pub fn round(&mut self, leader: &mut Leader, aws: &Aws, env: &mut Env) -> Result<(), Broken> {
        if env.now < self.next_round || !self.intents.is_empty() {
            return Ok(());
        }
        self.next_round = env.after(5..=15);
        let is_away = env.now < aws.away_until || env.fails(10);
        let survey = if is_away { Err("AWS is away".into()) } else { Ok(aws.survey.clone()) };
        let (estate, now) = (leader.cluster.estate(), env.skewed(self.skew));
        let surveys: Surveys =
            estate.groups.iter().map(|it| (it.settings.id(), survey.clone())).collect();
        leader.cluster.intend(&notice(&estate, &surveys, now), leader.now(env));
        leader.publish(None, env)?;

        let (estate, pools) = (&leader.cluster.estate(), leader.cluster.policies());
        let runners = leader.cluster.live_runners().collect();
        let snapshot =
            Snapshot { estate, surveys: &surveys, pools, nodes: &leader.nodes, runners, now };
        let decision = decide(&snapshot, &mut self.memory);
        env.say(format_args!("scaler: {:?} {:?}", decision.plan.steps, decision.plan.problems));
        self.intents.send((leader.term, decision.intents, surveys), env);
        Ok(())
    }

    pub fn deliver(&mut self, leaders: &mut [Leader], env: &Env) -> Result<(), Broken> {
        while let Some((term, intents, surveys)) = self.intents.next(env.now) {
            if let Some(leader) = leaders.iter_mut().find(|it| it.term == term && it.is_awake(env))
            {
                leader.cluster.intend(&intents, leader.now(env));
                leader.publish(Some(Effect::TellScaler(leader.cluster.estate(), surveys)), env)?;
            }
        }
        Ok(())
    }

    /// Each call may be lost, or made twice.
    pub fn hear(&mut self, estate: &Estate, surveys: &Surveys, env: &mut Env) {
        for group in &estate.groups {
            let survey = surveys.get(&group.settings.id()).and_then(|it| it.as_ref().ok());
            for call in calls(group, estate, survey, env.skewed(self.skew)) {
                for _ in 0..u8::from(!env.fails(6)) << u8::from(env.fails(6)) {
                    self.calls.send(call.clone(), env);
                }
            }
        }
    }
}
