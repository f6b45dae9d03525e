//! A leader's standing tasks, which follow the fleet: one for each scale set, queue and scope.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use tartfleet_core::Cluster;
use tartfleet_model::{Demand, GitHub, ScaleSetName};
use tokio::{
    task::{AbortHandle, JoinSet},
    time::timeout,
};
use tokio_util::sync::CancellationToken;
use url::Url;

use crate::{
    leader::Leader,
    process::Shared,
    sources::github::{self, sweep},
};

/// How long scale sets get to close their sessions, which spares the next leader a wait.
const WIND_DOWN: Duration = Duration::from_secs(2);

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
enum Duty {
    ScaleSet(ScaleSetName),
    Queue(Url),
    /// A scope that gains its first webhook pool is swept afresh, for the jobs already queued.
    Sweep {
        github: Box<GitHub>,
        has_webhook_pools: bool,
    },
}

#[derive(Default)]
pub struct Duties {
    tasks: JoinSet<()>,
    running: BTreeMap<Duty, AbortHandle>,
    stop: CancellationToken,
}

impl Duties {
    /// Keeps the tasks in step with the fleet for as long as it is polled.
    pub async fn follow(&mut self, shared: &Arc<Shared>, leader: &Arc<Leader>) {
        let mut fleet = leader.fleet.subscribe();
        loop {
            shared.github.tidy(&fleet.borrow_and_update());
            let wanted = leader.read(wanted);
            for (_, task) in
                self.running.extract_if(.., |duty, it| it.is_finished() || !wanted.contains(duty))
            {
                task.abort();
            }
            for duty in wanted {
                self.running.entry(duty).or_insert_with_key(|duty| {
                    self.tasks.spawn(run(
                        duty.clone(),
                        shared.clone(),
                        leader.clone(),
                        self.stop.clone(),
                    ))
                });
            }
            tokio::select! {
                _ = fleet.changed() => {}
                Some(_) = self.tasks.join_next() => {}
            }
        }
    }

    pub async fn end(mut self) {
        self.stop.cancel();
        timeout(WIND_DOWN, async { while self.tasks.join_next().await.is_some() {} }).await.ok();
    }
}

fn wanted(cluster: &Cluster) -> Vec<Duty> {
    let fleet = cluster.fleet();
    let mut duties: Vec<_> =
        cluster.wanted_sets().map(|set| Duty::ScaleSet(set.name.clone())).collect();
    duties.extend(
        fleet.githubs().into_iter().filter_map(|it| it.sqs_queue_url.clone()).map(Duty::Queue),
    );
    duties.extend(fleet.pools_with_github().map(|(_, github)| Duty::Sweep {
        github: github.clone().into(),
        has_webhook_pools: fleet.pools_of(github, Demand::Webhook).next().is_some(),
    }));
    duties
}

async fn run(duty: Duty, shared: Arc<Shared>, leader: Arc<Leader>, stop: CancellationToken) {
    let (shared, leader) = (&*shared, &*leader);
    let ended = match duty {
        Duty::ScaleSet(name) => {
            return github::scale_set::listen(shared, leader, &name, &stop).await;
        }
        Duty::Queue(url) => stop.run_until_cancelled(github::sqs::poll(shared, leader, &url)).await,
        Duty::Sweep { github, .. } => {
            stop.run_until_cancelled(sweep::run(shared, leader, &github)).await
        }
    };
    ended.unwrap_or_default()
}
