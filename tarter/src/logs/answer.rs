//! Answers the controller's requests for logs, and clears out old ones.

use std::{sync::Arc, time::Duration};

use futures::{StreamExt, stream};
use tartfleet_model::base::RunnerName;
use tartfleet_model::node::{Assignment, LogRequest, NodeStatus};
use tokio::{
    sync::{mpsc, watch::Receiver},
    task::spawn_blocking,
    time::{interval, sleep},
};

use super::{
    entry::{self, Progress},
    read,
};
use crate::{Shared, request_tasks::RequestTasks};

const PRUNE_INTERVAL: Duration = Duration::from_mins(1);
/// A follower reads the whole file each time, so it lets a burst of lines gather first.
const PAUSE: Duration = Duration::from_millis(200);
const MAX_PART_BYTES: usize = 64 * 1024;

pub async fn serve(
    shared: Arc<Shared>,
    mut assignment: Receiver<Option<Assignment>>,
    status: Receiver<NodeStatus>,
) {
    let (mut tasks, mut pruning) = (RequestTasks::default(), interval(PRUNE_INTERVAL));
    loop {
        tokio::select! {
            _ = pruning.tick() => prune(shared.clone()).await,
            Ok(()) = assignment.changed() => {}
        }
        let requests =
            assignment.borrow().as_ref().map(|assignment| assignment.log_requests.clone());
        tasks.sync(requests.into_iter().flatten().map(|request| {
            let (shared, assignment, status) = (shared.clone(), assignment.clone(), status.clone());
            (request.id, Answer { shared, request, assignment, status }.send())
        }));
    }
}

async fn prune(shared: Arc<Shared>) {
    let pruned = spawn_blocking(move || shared.logs.prune(|runner| shared.checkpoints.has(runner)));
    if let Ok(Err(error)) = pruned.await {
        tracing::warn!(%error, "cannot clear out old logs");
    }
}

struct Answer {
    shared: Arc<Shared>,
    request: LogRequest,
    assignment: Receiver<Option<Assignment>>,
    status: Receiver<NodeStatus>,
}

impl Answer {
    async fn send(self) {
        let (shared, id) = (self.shared.clone(), self.request.id);
        let (parts, mut queue) = mpsc::channel(1);
        let queue = stream::poll_fn(move |context| queue.poll_recv(context)).fuse();
        let (sent, ()) = tokio::join!(shared.client.send_log(id, queue), self.read_into(parts));
        if let Err(error) = sent {
            tracing::debug!(%error, "a log was not taken");
        }
    }

    async fn read_into(mut self, parts: mpsc::Sender<String>) {
        let (logs, runner) = (&self.shared.logs, &self.request.runner);
        let (mut grown, mut progress) = (logs.grown.subscribe(), Progress::default());
        loop {
            // This is checked before the file is read, as the last line is written before the
            // runner ends.
            let is_last = !self.request.follow
                || has_ended(runner, &self.status.borrow(), self.assignment.borrow().as_ref());
            for part in new_parts(&read(&logs.path(runner)), &mut progress) {
                if parts.send(part).await.is_err() {
                    return;
                }
            }
            if is_last {
                return;
            }
            tokio::select! {
                Ok(()) = grown.changed() => {}
                Ok(()) = self.status.changed() => {}
                Ok(()) = self.assignment.changed() => {}
                () = parts.closed() => return,
            }
            sleep(PAUSE).await;
        }
    }
}

/// A runner that is assigned but not yet reported has not ended: it has yet to start.
fn has_ended(runner: &RunnerName, status: &NodeStatus, assignment: Option<&Assignment>) -> bool {
    match status.vms.iter().find(|vm| vm.name == *runner) {
        Some(vm) => vm.phase.has_ended() || vm.held,
        None => assignment
            .is_none_or(|assignment| assignment.runners.iter().all(|other| other.name != *runner)),
    }
}

fn new_parts(log: &str, progress: &mut Progress) -> Vec<String> {
    let mut parts = Vec::<String>::new();
    for line in entry::parse(log).filter(|entry| progress.advance(entry)).map(|entry| entry.shown())
    {
        match parts.last_mut() {
            Some(part) if part.len() + line.len() <= MAX_PART_BYTES => part.push_str(&line),
            _ => parts.push(line),
        }
    }
    parts
}
