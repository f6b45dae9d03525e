//! Jobs that are said to start, and never reach their runner.

use std::time::Duration;

use super::World;
use crate::github::{Conclusion, FalseEnd, JobId, RunnerId};

impl World {
    pub(super) fn start_falsely(&self, job: JobId, runner: RunnerId, end: FalseEnd) {
        // Like a true start, it follows the assignment as a change of its own.
        self.after(Duration::ZERO, move |world| {
            if world.job_of(runner) != Some(job) {
                return;
            }
            world.started(runner);
            match end {
                FalseEnd::Cancelled | FalseEnd::Untold => {
                    world.end_false_start(job, runner, Conclusion::Cancelled);
                }
                FalseEnd::Late => world.after(world.faults.lost_runner_timeout, move |world| {
                    world.end_false_start(job, runner, Conclusion::Failure);
                }),
            }
        });
    }

    /// The runner is told nothing.
    pub(super) fn end_false_start(&mut self, job: JobId, runner: RunnerId, result: Conclusion) {
        if self.job_of(runner) != Some(job) {
            return;
        }
        self.complete(job, result);
        let start = self.records.job(job).and_then(|job| job.spec.false_start).unwrap_or_default();
        match self.records.registration_mut(runner).filter(|_| start.keeps_registration) {
            Some(registration) => {
                registration.job = None;
                if registration.online {
                    self.find_job(runner);
                }
            }
            None => self.forget(runner),
        }
    }
}
