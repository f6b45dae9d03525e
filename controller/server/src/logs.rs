//! Logs stay on the nodes. A request for one rides on the node's assignment, and the node calls back.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use parking_lot::Mutex;
use tartfleet_model::{LogRequest, NodeName, Runner};
use tartfleet_proto::{Identity, pb};
use tokio::{
    sync::{mpsc, oneshot},
    time::timeout,
};
use tonic::{Status, Streaming};

use crate::leader::Leader;

const MAX_READERS: usize = 100;
const NODE_ANSWERS: Duration = Duration::from_secs(10);

pub type Parts = mpsc::Sender<Result<pb::GetLogResponse, Status>>;

/// A node's upload, and what ends its call when dropped.
pub struct Upload {
    pub parts: Streaming<pb::SendLogRequest>,
    pub _call: mpsc::Sender<Result<pb::SendLogResponse, Status>>,
}

#[derive(Default)]
pub struct LogRequests(Mutex<BTreeMap<u64, Open>>);

struct Open {
    node: NodeName,
    request: LogRequest,
    /// `None` once the node has called back.
    reader: Option<oneshot::Sender<Upload>>,
}

impl LogRequests {
    pub fn of(&self, node: &NodeName) -> Vec<LogRequest> {
        self.0.lock().values().filter(|it| it.node == *node).map(|it| it.request.clone()).collect()
    }

    /// Does nothing unless that very node was asked.
    pub fn answer(&self, node: &NodeName, id: u64, upload: Upload) {
        let mut open = self.0.lock();
        let reader =
            open.get_mut(&id).filter(|it| it.node == *node).and_then(|it| it.reader.take());
        if let Some(reader) = reader {
            reader.send(upload).ok();
        }
    }
}

/// Sends a runner's log to `parts`: from its node, or else whatever end of it the history has.
pub async fn relay(
    leader: Arc<Leader>,
    reader: Identity,
    runner: Runner,
    follow: bool,
    parts: Parts,
) {
    let id = fastrand::u64(..);
    let reading = from_node(&leader, &runner, id, follow, &parts);
    let relayed = tokio::select! {
        relayed = leader.while_welcome(&reader, reading) => relayed.flatten(),
        () = parts.closed() => Ok(()),
        () = leader.over.cancelled() => Err(Status::aborted("the controller is no longer leading")),
    };
    let closed = leader.logs.0.lock().remove(&id);
    if let Some(open) = closed {
        leader.resend_assignment(&open.node);
    }
    if let Err(status) = relayed {
        let fallback = status.code() == tonic::Code::NotFound && !runner.log_tail.is_empty();
        let text = format!("[{}; this is how it ended]\n{}", status.message(), runner.log_tail);
        parts.send(if fallback { Ok(pb::GetLogResponse { text }) } else { Err(status) }).await.ok();
    }
}

async fn from_node(
    leader: &Leader,
    runner: &Runner,
    id: u64,
    follow: bool,
    parts: &Parts,
) -> Result<(), Status> {
    let node = runner.node.clone().ok_or_else(|| Status::not_found("the runner has no VM yet"))?;
    let (reader, upload) = oneshot::channel();
    let request = LogRequest { id, runner: runner.name.clone(), follow };
    {
        let mut open = leader.logs.0.lock();
        if open.len() >= MAX_READERS {
            return Err(Status::resource_exhausted("too many logs are being read; try again soon"));
        }
        open.insert(id, Open { node: node.clone(), request, reader: Some(reader) });
    }
    let away = || Status::not_found(format!("the log is on {node}, which is not answering"));
    if !leader.resend_assignment(&node) {
        return Err(away());
    }
    let mut upload =
        timeout(NODE_ANSWERS, upload).await.ok().and_then(Result::ok).ok_or_else(away)?;
    let broken = |_| {
        Status::aborted(format!("the connection to {node} broke; any job goes on, so try again"))
    };
    let mut any = false;
    while let Some(pb::SendLogRequest { text, .. }) =
        upload.parts.message().await.map_err(broken)?
    {
        any = true;
        parts.send(Ok(pb::GetLogResponse { text })).await.ok();
    }
    if any { Ok(()) } else { Err(Status::not_found(format!("{node} has no log of this runner"))) }
}
