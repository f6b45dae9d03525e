//! The scaler's calls to the controller, made straight to a cluster in memory.

use tartfleet_harness::TestCluster;
use tartfleet_model::host::{HostInventory, Intent, ScalingPlan};
use tartfleet_model::job::PastJob;
use tartfleet_proto::{Error, Mirrored};
use tartfleet_scaler::Controller;

pub struct Session<'a> {
    ci: &'a mut TestCluster,
    pub mirrored: Mirrored,
}

impl<'a> Session<'a> {
    pub fn new(ci: &'a mut TestCluster) -> Self {
        Self { ci, mirrored: Mirrored::default() }
    }
}

impl Controller for Session<'_> {
    async fn intend(
        &mut self,
        intents: &[Intent],
        plan: Option<&ScalingPlan>,
    ) -> Result<HostInventory, Error> {
        let TestCluster { cluster, now, .. } = self.ci;
        plan.into_iter().for_each(|plan| cluster.set_plan(plan.clone()));
        let refused = cluster.update(*now, |cluster| cluster.submit_intents(intents, *now));
        assert_eq!(refused, 0, "some were refused: {intents:#?}");
        self.mirrored = Mirrored {
            pools: cluster.policies().to_vec(),
            nodes: cluster.watched_nodes().clone(),
            runners: cluster
                .live_runners()
                .map(|runner| (runner.name.clone(), runner.clone()))
                .collect(),
        };
        Ok(cluster.host_inventory())
    }

    async fn past_jobs(&mut self, cursor: u64) -> Result<(Vec<PastJob>, u64), Error> {
        Ok(self.ci.cluster.past_jobs(cursor, 1000))
    }

    fn mirrored(&self) -> &Mirrored {
        &self.mirrored
    }

    async fn while_active<T>(&mut self, work: impl Future<Output = T>) -> Result<T, Error> {
        Ok(work.await)
    }
}
