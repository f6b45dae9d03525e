//! Throttling and quarantining a node whose jobs fail, and taking it back on probation.

use std::time::Duration;

use serde::{Deserialize, Serialize};
use tartfleet_model::{EventKind, Health, NodeName, PoolName, Reason, Runner, Time, count};

use crate::{Cluster, JobResult, blame::Quarantine, errands::doubling, nodes::NodeRecord};

const FIRST_QUARANTINE: Duration = Duration::from_mins(15);
const LONGEST_QUARANTINE: Duration = Duration::from_hours(8);
/// In one pass. With a broken branch every node of a large fleet is a suspect.
const MOST_WEIGHED: u32 = 100;
const PASSES_TO_END_PROBATION: u32 = 5;

/// Stored from a quarantine until the node has passed a few jobs again.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Probation {
    quarantines: u32,
    passes: u32,
}

impl Cluster {
    /// Call it once for each job, when GitHub says how it ended.
    pub(crate) fn note_result(&mut self, runner: &Runner, conclusion: &str) {
        let Some((node, started)) = runner.node.as_ref().zip(runner.timeline.job_started) else {
            return;
        };
        let (pool, node) = (runner.pool.clone(), node.clone());
        let result =
            JobResult { pool: pool.clone(), node: node.clone(), conclusion: conclusion.into() };
        self.results.unpublished.push(result);
        let failed = match conclusion {
            "success" => false,
            "failure" | "timed_out" => true,
            _ => return,
        };
        // A job that a person stopped says nothing of its node.
        let is_forced = runner.retiring == Some(Reason::Forced);
        if is_forced || self.nodes.get(&node).is_none_or(|it| it.quarantine.is_some()) {
            return;
        }
        self.results.add(&pool, &node, (started, runner.name.clone()), failed, self.nodes.len());
        if !failed {
            self.edit_node(&node, |node| {
                node.probation.iter_mut().for_each(|it| it.passes += 1);
                node.probation.take_if(|it| it.passes >= PASSES_TO_END_PROBATION);
            });
        }
    }

    pub(crate) fn judge_results(&mut self, now: Time) {
        let mut weighed = 0;
        for name in std::mem::take(&mut self.results.suspects) {
            if self.results.streak_of(&name) > 0 || self.results.capped.contains_key(&name) {
                self.results.suspects.insert(name.clone());
                if weighed < MOST_WEIGHED && self.results.is_due(&name, now) {
                    weighed += 1;
                    self.weigh_evidence(&name, now);
                }
            }
            self.judge_throttle(&name, now);
        }
    }

    /// A node has been given a runner for a job, which may be its last for a while.
    pub(crate) fn work_given(&mut self, pool: &PoolName, node: &NodeName, now: Time) {
        self.results.work_given(pool, node, now);
        self.judge_throttle(node, now);
    }

    fn is_on_probation(&self, node: &NodeName) -> bool {
        self.nodes.get(node).is_some_and(|node| node.probation.is_some())
    }

    fn judge_throttle(&mut self, name: &NodeName, now: Time) {
        let throttled = &self.results.throttled;
        let is_throttled = self.results.should_throttle(name, self.is_on_probation(name), now)
            && (throttled.contains(name)
                || self.may_set_aside(name, |it| throttled.contains(&it.name)));
        let throttled = &mut self.results.throttled;
        let has_changed =
            if is_throttled { throttled.insert(name.clone()) } else { throttled.remove(name) };
        if has_changed {
            self.touched_nodes.insert(name.clone());
        }
    }

    fn weigh_evidence(&mut self, name: &NodeName, now: Time) {
        self.results.capped.remove(name);
        let Some((own, others)) = self.results.evidence(name, self.is_on_probation(name)) else {
            return;
        };
        let evidence = format!(
            "it failed {} of {} jobs, while other nodes failed {} of {} in the same pools",
            own.failed, own.jobs, others.failed, others.jobs
        );
        if !self.may_set_aside(name, |it| it.quarantine.as_ref().is_some_and(|it| it.for_jobs)) {
            self.results.capped.insert(name.clone(), evidence);
            return;
        }
        self.note(EventKind::Quarantined, name, &evidence, now);
        self.results.forget_node(name);
        self.edit_node(name, |node| {
            let quarantines = node.probation.map_or(0, |it| it.quarantines).saturating_add(1);
            let wait = doubling(FIRST_QUARANTINE, quarantines, LONGEST_QUARANTINE);
            node.probation = Some(Probation { quarantines, passes: 0 });
            node.quarantine =
                Some(Quarantine { for_jobs: true, ..Quarantine::new(evidence, now + wait) });
        });
    }

    /// Whether a node may join those that are `aside`. Each of its pools can spare a fifth of its
    /// nodes, or one, so that one author's failing jobs cannot take a fleet out of service.
    fn may_set_aside(&self, name: &NodeName, aside: impl Fn(&NodeRecord) -> bool) -> bool {
        let Some(node) = self.nodes.get(name) else { return false };
        let last_pool = self.results.last_pool_of(name);
        self.fleet.pools.iter().filter(|pool| node.could_hold(pool)).all(|pool| {
            let nodes =
                self.nodes.values().filter(|it| it.health != Health::Lost && it.could_hold(pool));
            let has_another = || {
                let mut others = self.each_node().filter(|it| it.name != *name && !it.throttled);
                let spec = self.spec_of(pool);
                others.any(|it| it.is_schedulable() && it.suits(&spec) && it.has_image_for(&spec))
            };
            count(nodes.clone().filter(|it| aside(it))) < (count(nodes) / 5).max(1)
                && (last_pool != Some(&pool.name) || has_another())
        })
    }
}
