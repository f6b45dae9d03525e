//! Only nodes dial. So a request for one rides on its assignment, and the node calls back.

use std::{collections::BTreeMap, time::Duration};

use parking_lot::Mutex;
use tartfleet_model::NodeName;
use tokio::{sync::oneshot, time::timeout};

use crate::leader::Leader;

const NODE_ANSWERS: Duration = Duration::from_secs(10);

/// The open requests of one kind, each of which is answered with a `Call`.
pub struct Callbacks<Request, Call> {
    open: Mutex<BTreeMap<u64, Open<Request, Call>>>,
    limit: usize,
}

struct Open<Request, Call> {
    node: NodeName,
    request: Request,
    /// `None` once the node has called back.
    asker: Option<oneshot::Sender<Call>>,
}

pub enum Unanswered {
    TooMany,
    NodeAway,
}

/// Keeps a request in its node's assignment. The node gives up its answer when this is dropped.
pub struct Asking<'a, Request, Call> {
    callbacks: &'a Callbacks<Request, Call>,
    leader: &'a Leader,
    id: u64,
}

impl<Request: Clone, Call> Callbacks<Request, Call> {
    pub fn up_to(limit: usize) -> Self {
        Self { open: Mutex::default(), limit }
    }

    pub fn of(&self, node: &NodeName) -> Vec<Request> {
        let open = self.open.lock();
        open.values().filter(|it| it.node == *node).map(|it| it.request.clone()).collect()
    }

    /// `request` is made from its id.
    pub async fn ask<'a>(
        &'a self,
        leader: &'a Leader,
        node: &NodeName,
        request: impl FnOnce(u64) -> Request,
    ) -> Result<(Asking<'a, Request, Call>, Call), Unanswered> {
        let (id, (asker, answer)) = (fastrand::u64(..), oneshot::channel());
        {
            let mut open = self.open.lock();
            if open.len() >= self.limit {
                return Err(Unanswered::TooMany);
            }
            open.insert(id, Open { node: node.clone(), request: request(id), asker: Some(asker) });
        }
        let asking = Asking { callbacks: self, leader, id };
        if !leader.resend_assignment(node) {
            return Err(Unanswered::NodeAway);
        }
        let call = timeout(NODE_ANSWERS, answer).await.ok().and_then(Result::ok);
        Ok((asking, call.ok_or(Unanswered::NodeAway)?))
    }

    /// Does nothing unless that very node was asked.
    pub fn answer(&self, node: &NodeName, id: u64, call: Call) {
        let mut open = self.open.lock();
        let asker = open.get_mut(&id).filter(|it| it.node == *node).and_then(|it| it.asker.take());
        if let Some(asker) = asker {
            asker.send(call).ok();
        }
    }
}

impl<Request, Call> Drop for Asking<'_, Request, Call> {
    fn drop(&mut self) {
        let closed = self.callbacks.open.lock().remove(&self.id);
        if let Some(open) = closed {
            self.leader.resend_assignment(&open.node);
        }
    }
}
