//! The long-running tasks that a fleet needs: one for each scale set, SQS queue and scope.

use std::sync::Arc;

use tartfleet_core::Cluster;
use tartfleet_model::base::PoolName;
use tartfleet_model::fleet::Demand;
use tartfleet_model::github::{GitHub, ScaleSetName};
use tokio_util::sync::CancellationToken;
use url::Url;

use super::{GitHubSource, reruns, scale_set, sqs, sweep};
use crate::leader::Leader;

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub enum SourceTask {
    ScaleSet(ScaleSetName),
    Queue(Url),
    Reruns(Box<GitHub>, Vec<PoolName>),
    /// `has_webhook_pools` is part of the task's identity, so a scope that gains its first webhook
    /// pool starts a new sweep at once. That finds the jobs which are already queued.
    Sweep {
        github: Box<GitHub>,
        has_webhook_pools: bool,
    },
}

impl SourceTask {
    pub fn wanted(cluster: &Cluster) -> Vec<Self> {
        let fleet = cluster.fleet();
        let sets = cluster.wanted_sets().map(|set| Self::ScaleSet(set.name.clone()));
        let queues = fleet.githubs().into_iter().filter_map(|github| github.sqs_queue_url.clone());
        let sweeps = fleet.pools_with_github().map(|(_, github)| Self::Sweep {
            github: github.clone().into(),
            has_webhook_pools: fleet.pools_of(github, Demand::Webhook).next().is_some(),
        });
        let reruns = fleet.githubs().into_iter().filter_map(|github| {
            let pools = reruns::pools(fleet, github);
            (!pools.is_empty()).then(|| Self::Reruns(github.clone().into(), pools))
        });
        sets.chain(queues.map(Self::Queue)).chain(sweeps).chain(reruns).collect()
    }

    pub async fn run(
        self,
        source: Arc<GitHubSource>,
        leader: Arc<Leader>,
        stop: CancellationToken,
    ) {
        match self {
            // A listener watches `stop` itself, as it has a session to close.
            Self::ScaleSet(name) => scale_set::listen(&source, &leader, &name, &stop).await,
            Self::Queue(url) => {
                stop.run_until_cancelled(sqs::poll(&source, &leader, &url)).await;
            }
            Self::Reruns(github, pools) => {
                stop.run_until_cancelled(reruns::run(&source, &leader, &github, &pools)).await;
            }
            Self::Sweep { github, .. } => {
                stop.run_until_cancelled(sweep::run(&source, &leader, &github)).await;
            }
        }
    }
}
