//! A node's stream: statuses come in, and assignments go out. gRPC drives it by polling for the
//! next assignment, so it needs no task or queue of its own.

use std::sync::Arc;

use futures::{
    StreamExt,
    stream::{BoxStream, try_unfold},
};
use tartfleet_core::StreamId;
use tartfleet_model::node::Assignment;
use tartfleet_proto::{
    Identity, pb,
    wire::{Wire, newer},
};
use tartfleet_service::now;
use tokio::sync::watch;
use tonic::{Status, Streaming};
use tracing::info;

use crate::leader::{CommitError, Leader, NoStream, Outbox};

/// Dropping it disconnects the node.
pub struct NodeStream {
    leader: Arc<Leader>,
    caller: Identity,
    id: StreamId,
    statuses: Streaming<pb::NodeStatus>,
    outbox: Outbox,
    assignment: watch::Receiver<Option<Arc<Assignment>>>,
}

impl NodeStream {
    pub fn begin(
        leader: Arc<Leader>,
        caller: Identity,
        statuses: Streaming<pb::NodeStatus>,
    ) -> Result<Box<Self>, NoStream> {
        let (outbox, assignment) = watch::channel(None);
        let id = leader.connect(&caller.name, &caller.key.to_string(), outbox.clone())?;
        info!(node = %caller.name, "node connected");
        Ok(Self { leader, caller, id, statuses, outbox, assignment }.into())
    }

    pub fn assignments(self: Box<Self>) -> BoxStream<'static, Result<pb::Assignment, Status>> {
        let next = async |mut stream: Box<Self>| {
            let (leader, key) = (stream.leader.clone(), stream.caller.key);
            let assignment = tokio::select! {
                biased;
                () = leader.ended.cancelled() => return Err(CommitError::Deposed.into()),
                refusal = leader.until_revoked(key) => return Err(refusal),
                assignment = stream.next_assignment() => assignment?,
            };
            Ok(assignment.map(|assignment| (assignment, stream)))
        };
        try_unfold(self, next).boxed()
    }

    /// Waits for the next assignment, and applies the statuses that arrive meanwhile. Returns
    /// `None` if the node has hung up.
    async fn next_assignment(&mut self) -> Result<Option<pb::Assignment>, Status> {
        loop {
            tokio::select! {
                status = self.statuses.message() => match status? {
                    Some(status) => self.observe(status)?,
                    None => return Ok(None),
                },
                _ = self.assignment.changed() => {
                    if let Some(assignment) = self.assignment.borrow_and_update().as_deref().cloned() {
                        let (leader, node) = (&self.leader, &self.caller.name);
                        let (log_requests, shell_requests) = (leader.logs.of(node), leader.shells.of(node));
                        let assignment = Assignment { log_requests, shell_requests, sent: now(), ..assignment };
                        return Ok(Some(assignment.to_wire()));
                    }
                }
            }
        }
    }

    fn observe(&self, status: pb::NodeStatus) -> Result<(), Status> {
        let (node, status) = (&self.caller.name, newer::status(status)?);
        if !self.leader.update(|cluster, now| cluster.report(node, self.id, status, now)) {
            return Err(Status::aborted("this node has a newer stream, or was removed"));
        }
        // Every status is answered, so that the node knows that it is heard.
        self.outbox.send_modify(|_| ());
        Ok(())
    }
}

impl Drop for NodeStream {
    fn drop(&mut self) {
        self.leader.disconnect(&self.caller.name, self.id);
        info!(node = %self.caller.name, "node disconnected");
    }
}
