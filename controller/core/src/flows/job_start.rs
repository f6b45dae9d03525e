//! A runner takes a job. Either its guest or its job source may be the first to say so.

use tartfleet_model::base::{ImageRef, RunnerName, Time};
use tartfleet_model::runner::Order;

use crate::cluster::Cluster;

impl Cluster {
    /// Does nothing for a runner that is already known to have a job.
    pub(super) fn start_job(&mut self, name: &RunnerName, now: Time) {
        let Some(runner) = self.runners.get(name).filter(|runner| !runner.took_job()).cloned()
        else {
            return;
        };
        // A job that starts shows that its node, its host, its image and its pool all work.
        let is_in_use = |image: &ImageRef| {
            self.images.revisions().any(|revision| revision.reference() == image)
        };
        self.strikes.clear(&runner, is_in_use, now);
        self.hosts.count_job_start(&runner, now);
        self.update_images(|images, seen| images.count_job_start(&runner, seen, now));
        self.pools.job_began(&runner.pool, now);
        self.edit_runner(name, |runner| {
            runner.timeline.job_started = Some(now);
            // The job came before the runner's registration could be deleted.
            if runner.order == Order::Run {
                runner.retiring = None;
            }
        });
    }
}
