//! What this leader has seen of one node. None of it is stored.

use std::{collections::BTreeSet, sync::Arc};

use tartfleet_model::base::{Check, ImageRef, Shared, Time};
use tartfleet_model::node::{
    Assignment, ImageReport, ImageState, Node, NodeLabels, NodeStatus, VmReport,
};
use tartfleet_model::rollout::Revision;

use super::{duplicates::Processes, signs::Signs};

/// Tells a node's streams apart. Only the newest is heard.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct StreamId(pub(crate) u64);

#[derive(Debug, Default)]
pub struct NodeSession {
    pub stream: Option<StreamId>,
    /// Whether the node has reported on its present stream.
    pub is_connected: bool,
    pub connected_since: Time,
    pub heard: Option<Time>,
    pub status: Option<NodeStatus>,
    /// The digests of the images that are ready in `status`. A tag may mean something else on the
    /// next node.
    pub ready_images: Shared<BTreeSet<ImageRef>>,
    /// The node group's labels that were merged with those of `status`, to give the record's. `None` if
    /// the next report has to merge them afresh.
    pub(super) group_labels: Option<NodeLabels>,
    /// When a job or a hold was last seen to keep its reboot waiting.
    pub last_busy: Time,
    pub signs: Signs,
    /// When the `tartfleet maintain` that has its turn was last heard.
    pub attended: Time,
    pub processes: Processes,
    /// The images that need a newer macOS, for a node that does not say which macOS it has.
    pub(super) could_not_host: BTreeSet<ImageRef>,
    /// The rollouts' digests that it has reported on. It is never again asked for those by tag.
    pub(super) known_digests: BTreeSet<ImageRef>,
    /// What the node was last sent, so that only changes are sent.
    pub(super) assigned: Option<Arc<Assignment>>,
    /// What the scheduler and the scaler were last told of it.
    pub published: Option<Node>,
}

impl NodeSession {
    pub fn vms(&self) -> impl Iterator<Item = &VmReport> {
        self.status.iter().flat_map(|status| &status.vms)
    }

    pub fn images(&self) -> impl Iterator<Item = &ImageReport> {
        self.status.iter().flat_map(|status| &status.images)
    }

    /// `None` until the node has reported to this leader.
    pub fn checks_pass(&self) -> Option<bool> {
        Some(self.status.as_ref()?.checks.iter().all(Check::allows_work))
    }

    pub fn has_fetched(&self, revision: &Revision) -> bool {
        revision.pinned.as_ref().is_some_and(|image| self.ready_images.contains(image))
    }

    /// The name to ask the node for a revision by. That is its digest, unless the node began to
    /// pull by the tag before another node pinned it. Such a pull most likely brings the same
    /// digest, so it is left to finish. Reports cross assignments, so the latest report alone
    /// cannot decide this: the two names could swap for ever.
    pub fn name_for<'a>(&self, revision: &'a Revision) -> &'a ImageRef {
        let pulls_tag = !self.known_digests.contains(revision.reference())
            && (self.images()).any(|report| {
                report.image == revision.image && report.state == ImageState::Fetching
            });
        if pulls_tag { &revision.image } else { revision.reference() }
    }

    pub fn report_on(&self, revision: &Revision) -> Option<&ImageReport> {
        let name = self.name_for(revision);
        self.images().find(|report| report.image == *name)
    }

    pub fn is_too_old_for(&self, revision: &Revision) -> bool {
        match self.status.as_ref().and_then(|status| status.macos.as_ref()) {
            Some(macos) => revision.too_old.as_ref().is_some_and(|too_old| macos <= too_old),
            None => self.could_not_host.contains(revision.reference()),
        }
    }
}
