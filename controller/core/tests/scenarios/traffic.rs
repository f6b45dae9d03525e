//! Nodes that do as they are told and a GitHub that hands out jobs, a step at a time.

use std::collections::{BTreeMap, VecDeque};

use tartfleet_model::{
    JobState, Order, Phase, PoolName, Reason, RegistrationId, Runner, RunnerName, promises,
};

use crate::world::{World, job};

pub struct Traffic {
    pub world: World,
    pub step: u64,
    /// By pool, each job's id and how many steps it lasts.
    queued: BTreeMap<PoolName, VecDeque<(u64, u64)>>,
    /// By runner, its job's id and last step.
    running: BTreeMap<RunnerName, (u64, u64)>,
    /// The pool of each job that has started, in order.
    pub started: Vec<PoolName>,
    jobs: u64,
}

impl Traffic {
    pub fn new(world: World) -> Self {
        let (step, queued, running, started, jobs) = Default::default();
        Self { world, step, queued, running, started, jobs }
    }

    pub fn queue(&mut self, pool: &str, steps: u64) {
        self.jobs += 1;
        self.queued.entry(pool.parse().unwrap()).or_default().push_back((self.jobs, steps));
        self.world.hear(job(self.jobs, JobState::Queued, &[pool], None));
    }

    pub fn queued(&self, pool: &str) -> usize {
        self.queued.get(&pool.parse().unwrap()).map_or(0, VecDeque::len)
    }

    pub fn count(&self, pool: &str, which: impl Fn(&Runner) -> bool) -> usize {
        self.world.cluster.live_runners().filter(|it| it.pool.as_str() == pool && which(it)).count()
    }

    /// Ends the jobs that are due, lets every VM do what it was told, and lets five seconds pass.
    pub fn advance(&mut self, steps: u64) {
        for _ in 0..steps {
            self.step += 1;
            let over: Vec<_> =
                self.running.extract_if(.., |_, (_, last)| *last <= self.step).collect();
            for (runner, (id, _)) in over {
                let pool = self.world.runner(&runner).pool.clone();
                self.world.hear(job(id, JobState::Completed, &[pool.as_str()], Some(&runner)));
                self.world.end(&runner, Reason::JobEnded);
            }
            self.obey();
            self.world.wait(5);
        }
    }

    /// Goes on until no VM has anything left to do.
    pub fn obey(&mut self) {
        for _ in 0..1000 {
            let nodes: Vec<_> = self.world.cluster.nodes().collect();
            let runners: Vec<_> = self.world.cluster.live_runners().cloned().collect();
            assert_eq!(promises::check(&nodes, &runners, &[]), []);
            let next = runners.into_iter().find(|it| match it.order {
                Order::Warm => it.phase < Phase::Warm,
                Order::Run => it.phase != Phase::Pending && !it.is_claimed(),
                Order::Retire | Order::Stop => true,
            });
            let Some(Runner { name, pool, node, order, .. }) = next else { return };
            match order {
                Order::Warm => self.world.report(&name, |vm| vm.phase = Phase::Warm),
                Order::Retire | Order::Stop => self.world.end(&name, Reason::Unwanted),
                Order::Run => {
                    self.world.cluster.claim(&node.unwrap(), &name, self.world.now).unwrap();
                    self.world.cluster.registered(&name, RegistrationId(1));
                    let (id, steps) = self.queued.get_mut(&pool).unwrap().pop_front().unwrap();
                    self.world.hear(job(id, JobState::Running, &[pool.as_str()], Some(&name)));
                    self.world
                        .report(&name, |vm| (vm.phase, vm.handed_over) = (Phase::Running, true));
                    self.running.insert(name, (id, self.step + steps));
                    self.started.push(pool);
                }
            }
        }
        panic!("VMs keep coming and going");
    }
}
