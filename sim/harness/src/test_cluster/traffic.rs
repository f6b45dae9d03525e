//! Healthy Macs that boot and delete a VM in no time, and a GitHub that gives their runners jobs.

use std::{
    collections::{BTreeMap, BTreeSet, VecDeque},
    time::Duration,
};

use tartfleet_core::Deregistration;
use tartfleet_model::base::{NodeName, PoolName, RunnerName, Time};
use tartfleet_model::job::Job;

use super::{MAX_TURNS, TestCluster};
use crate::build::{complete, event_for, queued_job, start};

#[derive(Default)]
pub struct GitHub {
    /// Each job with its length, oldest first.
    pub queued: VecDeque<(Job, Duration)>,
    /// By runner, its job, its node and when the job ends.
    pub running: BTreeMap<RunnerName, (Job, NodeName, Time)>,
    pub finished: Vec<(Job, NodeName)>,
    /// Every job fails on these nodes.
    pub failing_nodes: BTreeSet<NodeName>,
    /// The registered runners that have no job.
    idle: Vec<(RunnerName, PoolName, NodeName)>,
    last_id: u64,
}

impl TestCluster {
    /// Queues jobs whose one label is the name of `pool`.
    pub fn queue_jobs(&mut self, pool: &str, jobs: usize, length: Duration) {
        for _ in 0..jobs {
            self.github.last_id += 1;
            let job = queued_job(self.github.last_id, [pool.parse().unwrap()].into(), self.now);
            self.send_webhook(&job);
            self.github.queued.push_back((job, length));
        }
    }

    /// Ends the jobs that are due, and runs every part until none has anything to do at this moment.
    pub fn tick(&mut self) {
        self.end_due_jobs();
        self.run_macs();
        for _ in 0..MAX_TURNS {
            self.send_reports();
            let asked = self.answer_deregistrations(|this, runner| {
                let is_busy = this.github.running.contains_key(runner);
                if is_busy { Deregistration::Busy } else { Deregistration::Gone }
            });
            self.github.idle.retain(|(runner, ..)| !asked.contains(runner));
            if !self.run_macs() && asked.is_empty() {
                return;
            }
        }
        panic!("VMs keep coming and going");
    }

    fn end_due_jobs(&mut self) {
        let due = self.github.running.extract_if(.., |_, (.., end)| *end <= self.now);
        for (runner, (mut job, node, _)) in Vec::from_iter(due) {
            let failed = self.github.failing_nodes.contains(&node);
            complete(&mut job, if failed { "failure" } else { "success" }, self.now);
            self.send_webhook(&job);
            let vm = self.macs.get_mut(&node).unwrap().vms.get_mut(&runner).unwrap();
            vm.end_job(failed, self.now);
            self.github.finished.push((job, node));
        }
    }

    /// Returns whether any Mac has something new to report.
    fn run_macs(&mut self) -> bool {
        let (now, mut has_news) = (self.now, false);
        for (node, mac) in &mut self.macs {
            let is_connected = mac.stream.is_some();
            if let Some(assignment) = mac.assignment.take().filter(|_| is_connected) {
                has_news |= assignment.leaving != mac.status.leaving;
                mac.apply(&assignment, now, |_| (now, ()));
            }
            for (runner, vm) in &mut mac.vms {
                if vm.run_healthy(Duration::ZERO, now)
                    && is_connected
                    && self.cluster.update(now, |cluster| vm.register(node, cluster, now))
                {
                    self.github.idle.push((runner.clone(), vm.report.pool.clone(), node.clone()));
                }
                let is_stopped = vm.watch.is_none();
                assert!(!is_stopped || !self.github.running.contains_key(runner), "it had a job");
            }
        }
        self.start_jobs();
        self.macs.values_mut().fold(has_news, |has_news, mac| mac.refresh_status() | has_news)
    }

    /// Gives each idle runner the oldest job of its pool.
    fn start_jobs(&mut self) {
        for (runner, pool, node) in std::mem::take(&mut self.github.idle) {
            let vm = self.macs.get_mut(&node).and_then(|mac| mac.vms.get_mut(&runner));
            let Some(vm) = vm.filter(|vm| vm.watch.is_some()) else { continue };
            let queued = &mut self.github.queued;
            let place = queued.iter().position(|(job, _)| job.labels.contains(&(&pool).into()));
            let Some((mut job, length)) = place.and_then(|place| queued.remove(place)) else {
                self.github.idle.push((runner, pool, node));
                continue;
            };
            vm.start_job(self.now);
            start(&mut job, &runner, self.now);
            self.send_webhook(&job);
            self.github.running.insert(runner, (job, node, self.now + length));
        }
    }

    fn send_webhook(&mut self, job: &Job) {
        let event = event_for(job.clone());
        self.cluster.update(self.now, |cluster| cluster.job_event(event, self.now));
    }
}
