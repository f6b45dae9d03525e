//! A cluster whose Macs follow their assignments, in steps of five seconds.

use std::time::Duration;

use tartfleet_harness::TestCluster;
use tartfleet_model::runner::Runner;

const STEP_SECONDS: u64 = 5;

pub struct Traffic {
    pub world: TestCluster,
    pub step: u64,
}

impl Traffic {
    pub fn new(world: TestCluster) -> Self {
        Self { world, step: 0 }
    }

    /// Queues a job that lasts so many steps. The Macs do nothing about it yet.
    pub fn queue(&mut self, pool: &str, steps: u64) {
        self.world.queue_jobs(pool, 1, Duration::from_secs(steps.saturating_mul(STEP_SECONDS)));
        self.world.settle();
    }

    pub fn queued(&self, pool: &str) -> usize {
        let label = pool.parse().unwrap();
        self.world.github.queued.iter().filter(|(job, _)| job.labels.contains(&label)).count()
    }

    pub fn started(&self) -> usize {
        self.world.github.running.len() + self.world.github.finished.len()
    }

    pub fn count(&self, pool: &str, which: impl Fn(&Runner) -> bool) -> usize {
        self.world
            .cluster
            .live_runners()
            .filter(|runner| runner.pool.as_str() == pool && which(runner))
            .count()
    }

    pub fn advance(&mut self, steps: u64) {
        for _ in 0..steps {
            self.step += 1;
            self.world.tick();
            self.world.wait(STEP_SECONDS);
        }
    }
}
