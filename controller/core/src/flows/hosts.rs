//! Carrying out the scaler's intents, and keeping each host's node in line with its host.

use tartfleet_model::base::{GroupName, Time, count};
use tartfleet_model::host::{Host, Intent, ScalingPlan};
use tartfleet_model::rollout::RolloutAction;

use crate::{
    cluster::{Cluster, seen},
    state::hosts::{AmiRolloutError, IntentResult, live_node},
};

impl Cluster {
    pub fn set_has_scaler(&mut self, has_scaler: bool) {
        self.hosts.set_has_scaler(has_scaler);
    }

    pub fn observe_scaler_clock(&mut self, theirs: Time, now: Time) {
        self.clock.observe_scaler(theirs, now);
    }

    pub fn set_plan(&mut self, plan: ScalingPlan) {
        self.hosts.set_plan(plan);
    }

    /// Carries out those of the scaler's intents that still hold, and returns how many did not.
    pub fn submit_intents(&mut self, intents: &[Intent], now: Time) -> u32 {
        if !self.clock.may_scale(now) {
            return count(intents);
        }
        // What the scaler saw at AWS goes first, so that its choices are checked against that.
        let (facts, choices): (Vec<_>, Vec<_>) =
            intents.iter().partition(|intent| intent.is_fact());
        let mut refused = 0;
        for batch in [facts, choices] {
            for intent in batch {
                match self.hosts.carry_out(intent, seen!(self), &mut self.rng, now) {
                    Some(IntentResult::Store(host)) => self.store_host(*host, now),
                    Some(IntentResult::Done) => {}
                    None => refused += 1,
                }
            }
            self.evaluate_hosts(now);
        }
        self.hosts.advance_ami_rollouts(now);
        self.hosts.follow_fleet(&self.fleet, now);
        self.hosts.update_spent(&self.clock, now);
        self.events.extend(self.hosts.take_events());
        refused
    }

    pub fn act_on_ami_rollout(
        &mut self,
        group: &GroupName,
        action: RolloutAction,
        now: Time,
    ) -> Result<(), AmiRolloutError> {
        self.hosts.act_on_ami_rollout(group, action, &self.fleet, now)
    }

    /// Takes in how each host's node is doing. Progress is counted before any host is timed out.
    fn evaluate_hosts(&mut self, now: Time) {
        for mut host in self.hosts.out_of_step(self.seen(), now) {
            self.hosts.count_service(&mut host, &self.nodes, now);
            self.store_host(host, now);
        }
        self.hosts.observe_pulls(&self.nodes);
        for host in self.hosts.overdue(self.seen(), now) {
            let host = self.hosts.time_out(host, &self.nodes, now);
            self.store_host(host, now);
        }
        self.hosts.forgive_groups_that_serve(now);
    }

    fn store_host(&mut self, host: Host, now: Time) {
        // What happened to the host is logged before what that does to its node.
        self.events.extend(self.hosts.take_events());
        if let Some(gone) = self.hosts.unlink_old_node(&host) {
            self.forget_node(&gone, "its instance has been terminated or given a new disk", now);
        }
        if let Some(node) = live_node(&host) {
            self.nodes.set_leaving(&node, !host.is_open(), now);
        }
        self.hosts.put(host);
    }
}
