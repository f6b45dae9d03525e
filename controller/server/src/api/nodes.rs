//! A node's stream, and the making of its runners' JIT configs.

use std::sync::Arc;

use tartfleet_core::StreamId;
use tartfleet_github::Registered;
use tartfleet_model::{JitConfig, NodeName, NodeStatus, Role, RunnerName};
use tartfleet_proto::{
    Identity,
    pb::{self, nodes_server::Nodes},
    wire::Wire,
};
use tokio::sync::mpsc;
use tonic::{Request, Status, Streaming};
use tracing::{info, warn};

use super::{Answer, Api, Stream};
use crate::{
    controller::Shared,
    leader::{Leader, Outbox, Unstored},
};

#[tonic::async_trait]
impl Nodes for Api {
    type AttendStream = Stream<pb::Assignment>;

    async fn attend(
        &self,
        request: Request<Streaming<pb::NodeStatus>>,
    ) -> Answer<Self::AttendStream> {
        let (Identity { name, key, .. }, leader) = self.admit(&request, &[Role::Node])?;
        let outbox = Outbox::default();
        let id = leader.connect(&name, &key.to_string(), outbox.clone()).ok_or_else(removed)?;
        let (answers, stream) = mpsc::channel(1);
        tokio::spawn(async move {
            info!(node = %name, "node connected");
            let attendance = Attendance { leader: &leader, node: &name, id, outbox };
            let attending = attendance.run(request.into_inner(), &answers);
            let ended = leader.over.run_until_cancelled(attending).await;
            leader.disconnect(&name, id);
            info!(node = %name, "node disconnected");
            if let Err(status) = ended.unwrap_or(Err(Unstored::Deposed.into())) {
                answers.send(Err(status)).await.ok();
            }
        });
        Ok(Stream::new(stream).into())
    }

    type FetchRunnerProgramStream = Stream<pb::FetchRunnerProgramResponse>;

    async fn fetch_runner_program(
        &self,
        request: Request<pb::FetchRunnerProgramRequest>,
    ) -> Answer<Self::FetchRunnerProgramStream> {
        self.admit(&request, &[Role::Node])?;
        Err(Status::not_found("no pool's GitHub offers that runner program"))
    }

    async fn fetch_jit_config(
        &self,
        request: Request<pb::FetchJitConfigRequest>,
    ) -> Answer<pb::FetchJitConfigResponse> {
        let (Identity { name: node, key, .. }, leader) = self.admit(&request, &[Role::Node])?;
        if !leader.read(|cluster| cluster.knows_node(&node, &key.to_string())) {
            return Err(removed());
        }
        let runner = RunnerName::from_wire(request.into_inner().runner)?;
        // Its own task, so that GitHub's answer is recorded even if the node hangs up.
        let task = tokio::spawn(register(self.0.clone(), leader, node, runner));
        let jit_config = task.await.map_err(|error| Status::internal(error.to_string()))??;
        Ok(pb::FetchJitConfigResponse { jit_config: jit_config.expose().into() }.into())
    }
}

fn removed() -> Status {
    Status::permission_denied("this node has been removed; run `tarter join` with a new token")
}

struct Attendance<'a> {
    leader: &'a Leader,
    node: &'a NodeName,
    id: StreamId,
    outbox: Outbox,
}

impl Attendance<'_> {
    async fn run(
        self,
        mut statuses: Streaming<pb::NodeStatus>,
        answers: &mpsc::Sender<Result<pb::Assignment, Status>>,
    ) -> Result<(), Status> {
        let mut assignment = self.outbox.subscribe();
        let listen = async {
            while let Some(status) = statuses.message().await? {
                let status = NodeStatus::from_wire(status)?;
                if !self
                    .leader
                    .update(|cluster, now| cluster.report(self.node, self.id, status, now))
                {
                    return Err(Status::aborted("this node has a newer stream, or was removed"));
                }
                // Every status is answered, so that the node knows that it is heard.
                self.outbox.send_modify(|_| ());
            }
            Ok(())
        };
        let speak = async {
            while assignment.changed().await.is_ok()
                && let Ok(permit) = answers.reserve().await
            {
                if let Some(assignment) = &*assignment.borrow_and_update() {
                    permit.send(Ok(assignment.to_wire()));
                }
            }
        };
        tokio::select! {
            result = listen => result,
            () = speak => Ok(()),
        }
    }
}

async fn register(
    shared: Arc<Shared>,
    leader: Arc<Leader>,
    node: NodeName,
    runner: RunnerName,
) -> Result<JitConfig, Status> {
    let claim = leader
        .update(|cluster, now| cluster.claim(&node, &runner, now))
        .map_err(|refused| Status::failed_precondition(refused.to_string()))?;
    if let Err(unstored) = leader.commit(|_, _| ()).await {
        let why = unstored.to_string();
        leader.update(|cluster, now| cluster.registration_refused(&runner, why, now));
        return Err(unstored.into());
    }
    match shared.github.register(&claim.github, &runner, &claim.labels).await {
        Ok(Registered { id, jit_config }) => {
            // No need to wait for the store: without its id, a registration is found by name.
            leader.update(|cluster, _| cluster.registered(&runner, id));
            Ok(jit_config)
        }
        Err(error) => {
            warn!(%runner, %error, "cannot register the runner");
            let why = error.to_string();
            if error.may_have_worked() {
                leader.update(|cluster, now| cluster.registration_lost(&runner, why.clone(), now));
                Err(Status::failed_precondition(why))
            } else {
                leader
                    .update(|cluster, now| cluster.registration_refused(&runner, why.clone(), now));
                Err(Status::resource_exhausted(why))
            }
        }
    }
}
