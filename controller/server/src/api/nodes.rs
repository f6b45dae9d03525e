//! A node's stream, and what it fetches for its runners.

use std::{sync::Arc, time::Duration};

use tartfleet_core::{ShutOut, StreamId};
use tartfleet_model::{Assignment, Checksum, HandOver, NodeName, Role, RunnerName};
use tartfleet_proto::{
    Identity,
    pb::{self, nodes_server::Nodes},
    wire::{Wire, newer},
};
use tartfleet_service::now;
use tokio::sync::mpsc;
use tonic::{Request, Status, Streaming};
use tracing::info;

use super::{Answer, Api, Stream};
use crate::{
    leader::{Leader, Outbox, Unstored},
    logs::Upload,
    registration::register,
};

/// A node that takes no part of a download for this long loses its turn.
const STALLED: Duration = Duration::from_secs(30);

#[tonic::async_trait]
impl Nodes for Api {
    type AttendStream = Stream<pb::Assignment>;

    async fn attend(
        &self,
        request: Request<Streaming<pb::NodeStatus>>,
    ) -> Answer<Self::AttendStream> {
        let (caller, leader) = self.admit(&request, &[Role::Node])?;
        let Identity { name, key, .. } = caller.clone();
        let outbox = Outbox::default();
        let id = leader.connect(&name, &key.to_string(), outbox.clone()).ok_or_else(removed)?;
        let (answers, stream) = mpsc::channel(1);
        tokio::spawn(async move {
            info!(node = %name, "node connected");
            let attendance = Attendance { leader: &leader, node: &name, id, outbox };
            let attending = attendance.run(request.into_inner(), &answers);
            let attending = leader.while_welcome(&caller, attending);
            let ended = leader.over.run_until_cancelled(attending).await.map(Result::flatten);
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
        let (_, leader) = self.admit_node(&request)?;
        let sha256 = Checksum::from_wire(request.into_inner().sha256)?;
        let offered = leader.read(|cluster| {
            let mut programs = cluster.programs().filter(|(it, _)| it.program.sha256 == sha256);
            programs.next().map(|(it, github)| (it.program, self.0.github.get(github)))
        });
        let (program, client) = offered
            .ok_or_else(|| Status::not_found("no pool's GitHub offers that runner program"))?;
        let turn = self.0.downloads.clone().try_acquire_owned();
        let turn =
            turn.map_err(|_| Status::resource_exhausted("too many nodes are fetching at once"))?;
        let failed = |error: tartfleet_github::Error| Status::aborted(error.to_string());
        let mut download = client.download(&program).await.map_err(failed)?;
        let (parts, stream) = mpsc::channel(4);
        tokio::spawn(async move {
            let _turn = turn;
            while let Some(part) = download.next_part().await.transpose() {
                let part = part.map(|part| pb::FetchRunnerProgramResponse { part }).map_err(failed);
                let last = part.is_err();
                if parts.send_timeout(part, STALLED).await.is_err() || last {
                    break;
                }
            }
        });
        Ok(Stream::new(stream).into())
    }

    async fn fetch_jit_config(
        &self,
        request: Request<pb::FetchJitConfigRequest>,
    ) -> Answer<pb::FetchJitConfigResponse> {
        let (node, leader) = self.admit_node(&request)?;
        let runner = RunnerName::from_wire(request.into_inner().runner)?;
        // Its own task, so that GitHub's answer is recorded even if the node hangs up.
        let task = tokio::spawn(register(self.0.clone(), leader, node, runner));
        let HandOver { jit_config, env, before_job } =
            task.await.map_err(|error| Status::internal(error.to_string()))??;
        let env = env.into_iter().map(|(name, value)| (name.to_string(), value)).collect();
        Ok(pb::FetchJitConfigResponse { jit_config: jit_config.expose().into(), env, before_job }
            .into())
    }

    type SendLogStream = Stream<pb::SendLogResponse>;

    async fn send_log(
        &self,
        request: Request<Streaming<pb::SendLogRequest>>,
    ) -> Answer<Self::SendLogStream> {
        let (node, leader) = self.admit_node(&request)?;
        let mut parts = request.into_inner();
        let first = parts.message().await?.ok_or_else(|| Status::invalid_argument("no request"))?;
        let (call, answer) = mpsc::channel(1);
        leader.logs.answer(&node, first.request, Upload { parts, _call: call });
        Ok(Stream::new(answer).into())
    }
}

impl Api {
    fn admit_node<T>(&self, request: &Request<T>) -> Result<(NodeName, Arc<Leader>), Status> {
        self.admit(request, &[Role::Node]).map(|(caller, leader)| (caller.name, leader))
    }
}

fn removed() -> Status {
    Status::permission_denied(ShutOut::Removed.to_string())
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
                let status = newer::status(status)?;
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
                if let Some(assignment) = assignment.borrow_and_update().clone() {
                    let (log_requests, sent) = (self.leader.logs.of(self.node), now());
                    permit.send(Ok(Assignment { log_requests, sent, ..assignment }.to_wire()));
                }
            }
        };
        tokio::select! {
            result = listen => result,
            () = speak => Ok(()),
        }
    }
}
