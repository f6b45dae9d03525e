//! A node's stream: opening it, taking in what it reports, and what is sent back.

use std::{collections::BTreeSet, sync::Arc, time::Duration};

use tartfleet_model::base::{Check, CheckState, ImageRef, NodeName, Time, VMS_PER_NODE};
use tartfleet_model::node::{Assignment, Health, ImageState, Node, NodeLabels, NodeStatus};
use tartfleet_model::view::EventKind;

use super::{Nodes, session::StreamId};
use crate::state::events::NewEvent;

/// One report can cause no more events than this, however many checks it has.
const MOST_CHECKS: usize = 32;

impl Nodes {
    /// Refuses a new stream while two Macs share the node's name and one of them is reporting.
    pub fn admits_stream(&mut self, name: &NodeName, heartbeat: Duration, now: Time) -> bool {
        let Some(session) = self.sessions.get_mut(name) else { return true };
        let is_taken = session.processes.are_clashing(now)
            && session.is_connected
            && session.heard.is_some_and(|at| now.since(at) < heartbeat * 2);
        if is_taken {
            session.processes.note_clash(now);
        }
        !is_taken
    }

    /// Returns false for a node that is not known.
    pub fn set_stream(&mut self, name: &NodeName, stream: Option<StreamId>) -> bool {
        let Some(session) = self.sessions.get_mut(name) else { return false };
        session.stream = stream;
        session.is_connected = false;
        session.assigned = None;
        self.touch(name);
        true
    }

    pub fn is_newest_stream(&self, name: &NodeName, stream: StreamId) -> bool {
        self.session(name).is_some_and(|session| session.stream == Some(stream))
    }

    /// Takes in what a report says of the node itself. `group_labels` are those of its node group.
    pub fn begin_report(
        &mut self,
        name: &NodeName,
        status: &NodeStatus,
        group_labels: NodeLabels,
        now: Time,
    ) -> Vec<NewEvent> {
        let mut events = Vec::new();
        if let Some((session, id)) = self.sessions.get_mut(name).zip(status.process_id)
            && session.processes.observe(id, now)
        {
            let detail = "two Macs report under this name";
            events.push(NewEvent::new(EventKind::Duplicate, name, detail, now));
        }
        if self.get(name).is_some_and(|node| node.has_run() && node.health != Health::Ready) {
            events.push(NewEvent::new(EventKind::Ready, name, "it reports again", now));
        }
        events.extend(self.check_events(name, status, now));
        let is_ready = self.get(name).is_some_and(|node| node.health == Health::Ready);
        let Some(session) = self.sessions.get_mut(name) else { return events };
        let is_as_before = session.group_labels.as_ref() == Some(&group_labels)
            && (session.status.as_ref()).is_some_and(|last| {
                last.labels == status.labels && last.capacity == status.capacity
            });
        if !(is_ready && is_as_before) {
            session.group_labels = Some(group_labels.clone());
            self.edit(name, |node| {
                node.health = Health::Ready;
                node.merge_labels(status.labels.clone(), group_labels);
                node.capacity = status.capacity;
                node.capacity.slots = status.capacity.slots.min(VMS_PER_NODE);
            });
        }
        events
    }

    /// An event for each check that has begun or ceased to fail since the last report.
    fn check_events(&self, name: &NodeName, status: &NodeStatus, now: Time) -> Vec<NewEvent> {
        let before = self.status(name).map(|last| last.checks.as_slice()).unwrap_or_default();
        let has_failed = |check: &Check| check.state == CheckState::Failed;
        let changed = status.checks.iter().take(MOST_CHECKS).filter(|check| {
            has_failed(check)
                != before.iter().any(|last| last.name == check.name && has_failed(last))
        });
        let events = changed.map(|check| {
            let kind =
                if has_failed(check) { EventKind::CheckFailed } else { EventKind::CheckPassed };
            NewEvent::new(kind, name, &format!("{}: {}", check.name, check.detail), now)
        });
        events.collect()
    }

    /// Remembers which of the rollouts' `digests` the node has ever reported on.
    pub fn observe_digests<'a>(
        &mut self,
        name: &NodeName,
        status: &NodeStatus,
        digests: impl Iterator<Item = &'a ImageRef> + Clone,
    ) {
        let Some(session) = self.sessions.get_mut(name) else { return };
        let is_known = |digest: &&ImageRef| {
            session.known_digests.contains(digest)
                || status.images.iter().any(|report| report.image == **digest)
        };
        let known = digests.filter(is_known);
        if !is_same_set(&session.known_digests, known.clone()) {
            session.known_digests = known.cloned().collect();
        }
    }

    /// Keeps the report as the node's latest. Returns whether the state of any image has changed.
    pub fn finish_report(&mut self, name: &NodeName, mut status: NodeStatus, now: Time) -> bool {
        self.touch(name);
        let Some(session) = self.sessions.get_mut(name) else { return false };
        let states = status.images.iter().map(|report| report.state);
        let is_same = session.is_connected && session.images().map(|last| last.state).eq(states);
        let ready = status.images.iter().filter(|report| report.state == ImageState::Ready);
        let ready = ready.filter_map(|report| report.pinned.as_ref());
        if !is_same_set(&session.ready_images, ready.clone()) {
            session.ready_images = ready.cloned().collect();
        }
        session.status.iter().for_each(|last| status.labels.share_with(&last.labels));
        session.signs.update(&status, now);
        if !session.is_connected {
            session.connected_since = now;
        }
        session.is_connected = true;
        session.heard = Some(now);
        session.status = Some(status);
        !is_same
    }

    /// A VM of `image` has failed to start on the node, as it needs a newer macOS.
    pub fn mark_too_old_for(&mut self, name: &NodeName, image: &ImageRef) {
        if let Some(session) = self.sessions.get_mut(name) {
            session.could_not_host.insert(image.clone());
        }
    }

    /// Returns the node if that differs from what the scheduler and the scaler were last told.
    pub fn publish(&mut self, name: &NodeName, node: Option<Node>) -> Option<Node> {
        let session = self.sessions.get_mut(name).filter(|session| session.published != node)?;
        session.published.clone_from(&node);
        node
    }

    /// Returns the assignment if the node is connected, and was last sent another.
    pub fn assign(&mut self, name: &NodeName, assignment: Assignment) -> Option<Arc<Assignment>> {
        let session = self.sessions.get_mut(name).filter(|session| session.is_connected)?;
        let is_new = session.assigned.as_deref() != Some(&assignment);
        is_new.then(|| session.assigned.insert(assignment.into()).clone())
    }
}

/// Whether collecting the `images` would give that set. Most reports repeat the last.
fn is_same_set<'a>(
    set: &BTreeSet<ImageRef>,
    images: impl Iterator<Item = &'a ImageRef> + Clone,
) -> bool {
    images.clone().all(|image| set.iter().any(|known| known == image))
        && set.iter().all(|known| images.clone().any(|image| known == image))
}
