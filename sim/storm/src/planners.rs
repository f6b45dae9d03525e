//! The scheduler and the scaler. What each sees is old by the time that it is acted on.

use std::time::Duration;

use tartfleet_capacity::{Call, ScalerState, Snapshot, Surveys, calls, decide, notice};
use tartfleet_model::base::{
    Time,
    clock::{ClockStatus, TOLERANCE},
};
use tartfleet_model::host::{HostInventory, Intent};
use tartfleet_model::placement::Proposal;

use crate::{
    Broken, Fault,
    aws::Aws,
    clock::MachineClock,
    env::{Env, Post},
    leader::{Leader, Reply},
};

const LONGEST_ROUND: Duration = Duration::from_secs(15);

#[derive(Default)]
pub struct Scheduler {
    /// Each batch is addressed to the leader of one term.
    proposals: Post<(u64, Vec<Proposal>)>,
    pub away_until: Time,
}

impl Scheduler {
    pub fn is_prompt(&self, now: Time) -> bool {
        now >= self.away_until && !self.proposals.has_late(now)
    }

    pub fn plan(&mut self, leader: &Leader, env: &mut Env) {
        if env.now >= self.away_until && (self.proposals.is_empty() || env.happens(4)) {
            let plan = leader.cluster.proposals(env.now);
            let copies = 1 + u8::from(env.strikes(Fault::RepeatedMessage, 10));
            for _ in (0..copies).filter(|_| !plan.is_empty()) {
                self.proposals.send((leader.term, plan.clone()), env);
            }
        }
    }

    pub fn deliver(&mut self, leaders: &mut [Leader], env: &Env) {
        while let Some((term, plan)) = self.proposals.next(env.now) {
            if let Some(leader) =
                leaders.iter_mut().find(|leader| leader.term == term && leader.is_awake(env))
            {
                let now = leader.now(env);
                plan.iter().for_each(|proposal| _ = leader.cluster.propose(proposal, now));
            }
        }
    }
}

pub struct Scaler {
    pub state: ScalerState,
    pub clock: MachineClock,
    pub next_round: Time,
    intents: Post<(u64, Vec<Intent>, Surveys)>,
    /// These reach AWS whoever leads by then.
    pub calls: Post<Call>,
}

impl Scaler {
    pub fn new(env: &mut Env) -> Self {
        Self {
            state: ScalerState::default(),
            clock: MachineClock::start(env),
            next_round: Time::default(),
            intents: Post::default(),
            calls: Post::default(),
        }
    }

    pub fn is_running(&self, now: Time) -> bool {
        self.next_round.since(now) <= LONGEST_ROUND
    }

    pub fn round(&mut self, leader: &mut Leader, aws: &Aws, env: &mut Env) -> Result<(), Broken> {
        if env.now < self.next_round || !self.intents.is_empty() {
            return Ok(());
        }
        self.next_round = env.after(5..=LONGEST_ROUND.as_secs());
        let is_away = env.now < aws.away_until || env.strikes(Fault::RefusedCall, 10);
        let survey = if is_away { Err("AWS is away".into()) } else { Ok(aws.survey.clone()) };
        let (inventory, now) = (leader.cluster.host_inventory(), self.clock.now(env));
        let surveys: Surveys =
            inventory.groups.iter().map(|group| (group.settings.id(), survey.clone())).collect();
        self.intend(&notice(&inventory, &surveys, now), leader, env)?;
        leader.publish(None, env);
        if self.clock.witness(leader.now(env), env) {
            self.state = ScalerState::default();
            return Ok(());
        }

        let (inventory, pools) = (&leader.cluster.host_inventory(), leader.cluster.policies());
        let runners = leader.cluster.live_runners().collect();
        let nodes = leader.cluster.watched_nodes();
        let snapshot = Snapshot { inventory, surveys: &surveys, pools, nodes, runners, now };
        let decision = decide(&snapshot, &mut self.state);
        env.say(format_args!("scaler: {:?} {:?}", decision.plan.steps, decision.plan.problems));
        self.intents.send((leader.term, decision.intents, surveys), env);
        Ok(())
    }

    pub fn deliver(&mut self, leaders: &mut [Leader], env: &Env) -> Result<(), Broken> {
        while let Some((term, intents, surveys)) = self.intents.next(env.now) {
            if let Some(leader) =
                leaders.iter_mut().find(|leader| leader.term == term && leader.is_awake(env))
            {
                self.intend(&intents, leader, env)?;
                leader.publish(
                    Some(Reply::TellScaler(leader.cluster.host_inventory(), surveys)),
                    env,
                );
            }
        }
        Ok(())
    }

    fn intend(&self, intents: &[Intent], leader: &mut Leader, env: &Env) -> Result<(), Broken> {
        let now = leader.now(env);
        leader.cluster.observe_scaler_clock(self.clock.now(env), now);
        // Two clocks that are wrong alike fool a leader that cannot reach GitHub.
        let is_fooled = self.clock.now(env).distance(now) <= TOLERANCE
            && leader.clock.standing() != ClockStatus::Disputed;
        let is_far_off = (self.clock.is_far_off(env) || leader.clock.is_far_off(env)) && !is_fooled;
        let hosts = is_far_off.then(|| leader.cluster.host_inventory().hosts);
        leader.cluster.submit_intents(intents, now);
        match hosts.is_some_and(|hosts| hosts != leader.cluster.host_inventory().hosts) {
            true => Err("a host was bought or changed by a clock that is far off".into()),
            false => Ok(()),
        }
    }

    /// Makes the calls that the stored inventory asks for. Each may be lost, or made twice.
    pub fn hear(&mut self, inventory: &HostInventory, surveys: &Surveys, env: &mut Env) {
        for group in &inventory.groups {
            let survey = surveys.get(&group.settings.id()).and_then(|result| result.as_ref().ok());
            for call in calls(group, inventory, survey, self.clock.now(env)) {
                for _ in 0..env.copies(6) {
                    self.calls.send(call.clone(), env);
                }
            }
        }
    }
}
