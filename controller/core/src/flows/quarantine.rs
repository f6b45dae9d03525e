//! Throttling and quarantining a node whose starts or whose jobs keep failing.

use tartfleet_model::base::{NodeName, PoolName, Time, count};
use tartfleet_model::job::Job;
use tartfleet_model::node::Health;
use tartfleet_model::runner::{Reason, Runner};
use tartfleet_model::view::EventKind;

use crate::{
    cluster::Cluster,
    state::{job_results::JobResult, nodes::NodeRecord, strikes::Finding},
};

/// One reconcile pass weighs the evidence against this many nodes at most. With a broken branch,
/// every node of a large fleet is a suspect.
const MOST_WEIGHED: u32 = 100;

impl Cluster {
    pub(super) fn evaluate_strikes(&mut self, now: Time) {
        for (name, finding) in self.strikes.evaluate(now) {
            self.nodes.touch(&name);
            if let Finding::Quarantine { evidence, test_from } = finding {
                self.events.record(EventKind::Quarantined, &name, &evidence, now);
                self.nodes.quarantine_for_starts(&name, evidence, test_from);
            }
        }
        self.nodes.start_due_tests(now);
    }

    /// Call it once for each job, when its source says how it ended.
    pub(super) fn count_result_on_node(&mut self, runner: &Runner, job: &Job) {
        let (Some(node), Some(started), Some(conclusion)) =
            (&runner.node, runner.timeline.job_started, job.conclusion.clone())
        else {
            return;
        };
        self.job_results.publish(JobResult {
            pool: runner.pool.clone(),
            node: node.clone(),
            conclusion,
        });
        // A job that a person stopped says nothing of its node.
        let Some(failed) = job.has_failed().filter(|_| runner.retiring != Some(Reason::Forced))
        else {
            return;
        };
        if self.nodes.get(node).is_some_and(|node| node.quarantine.is_none()) {
            let place = (started, runner.name.clone());
            self.job_results.add(&runner.pool, node, place, failed);
            if !failed {
                self.nodes.job_passed(node);
            }
        }
    }

    pub(super) fn evaluate_job_results(&mut self, now: Time) {
        let mut weighed = 0;
        for name in self.job_results.take_suspects() {
            if self.job_results.keep_suspecting(&name)
                && weighed < MOST_WEIGHED
                && self.job_results.is_due(&name, now)
            {
                weighed += 1;
                self.weigh_evidence(&name, now);
            }
            self.evaluate_throttle(&name, now);
        }
    }

    /// Counts a runner that a node has been given. A node whose jobs are failing is then throttled
    /// at once, so that it is not given another in the same round of proposals.
    pub(super) fn give_work(&mut self, pool: &PoolName, node: &NodeName, now: Time) {
        self.job_results.work_given(pool, node, now);
        self.evaluate_throttle(node, now);
    }

    fn evaluate_throttle(&mut self, name: &NodeName, now: Time) {
        let results = &self.job_results;
        let is_throttled = results.should_throttle(name, self.nodes.is_on_probation(name), now)
            && (results.is_throttled(name)
                || self.may_set_aside(name, |node| results.is_throttled(&node.name)));
        if self.job_results.set_throttled(name, is_throttled) {
            self.nodes.touch(name);
        }
    }

    fn weigh_evidence(&mut self, name: &NodeName, now: Time) {
        let Some((own, others)) = self.job_results.evidence(name, self.nodes.is_on_probation(name))
        else {
            return self.job_results.set_capped(name, None);
        };
        let evidence = format!(
            "it failed {} of {} jobs, while other nodes failed {} of {} in the same pools",
            own.failed, own.jobs, others.failed, others.jobs
        );
        let is_out = |node: &NodeRecord| {
            node.quarantine.as_ref().is_some_and(|quarantine| quarantine.for_jobs)
        };
        if !self.may_set_aside(name, is_out) {
            return self.job_results.set_capped(name, Some(evidence));
        }
        self.events.record(EventKind::Quarantined, name, &evidence, now);
        self.job_results.forget_node(name);
        self.nodes.quarantine_for_jobs(name, evidence, now);
    }

    /// Whether a node may join those that are set `aside`. Each of its pools can spare a fifth of
    /// its nodes, or one, so that one author's failing jobs cannot take a fleet out of service.
    fn may_set_aside(&self, name: &NodeName, aside: impl Fn(&NodeRecord) -> bool) -> bool {
        let Some(node) = self.nodes.get(name) else { return false };
        let last_pool = self.job_results.last_pool_of(name);
        self.fleet.pools.iter().filter(|pool| node.could_hold(pool)).all(|pool| {
            let nodes = self
                .nodes
                .values()
                .filter(|node| node.health != Health::Lost && node.could_hold(pool));
            let has_another = || {
                let spec = self.spec_of(pool);
                let mut others =
                    self.each_node().filter(|other| other.name != *name && !other.throttled);
                others.any(|other| {
                    other.is_schedulable() && other.suits(&spec) && other.has_image_for(&spec)
                })
            };
            count(nodes.clone().filter(|node| aside(node))) < (count(nodes) / 5).max(1)
                && (last_pool != Some(&pool.name) || has_another())
        })
    }
}
