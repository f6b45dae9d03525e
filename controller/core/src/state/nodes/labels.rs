//! The labels that people have set on a node. They win over what the node reports, and those of its
//! node group win over both.

use tartfleet_model::base::NodeName;
use tartfleet_model::node::NodeLabels;
use tartfleet_model::operations::LabelChange;

use super::{NodeRecord, Nodes};

pub const MOST_SET_LABELS: usize = 64;

impl NodeRecord {
    /// Works out its labels afresh.
    pub(super) fn merge_labels(&mut self, reported: NodeLabels, of_group: NodeLabels) {
        let set = &mut self.set_labels;
        set.hidden = reported.with(|labels| labels.retain(|key, _| set.has(key)));
        self.labels =
            reported.with(|labels| labels.extend(set.labels().into_iter().chain(of_group)));
    }

    pub(crate) fn change_labels(&mut self, changes: &[LabelChange], of_group: NodeLabels) {
        let mut reported = self.labels.clone();
        reported.retain(|key, _| !self.set_labels.has(key));
        reported.extend(self.set_labels.hidden.clone());
        for LabelChange { key, value } in changes {
            if value.is_some() || self.set_labels.has(key) {
                self.set_labels.values.insert(key.clone(), value.clone());
            }
        }
        if self.set_labels.values.len() > 2 * MOST_SET_LABELS {
            self.set_labels.values.retain(|_, value| value.is_some());
        }
        self.merge_labels(reported, of_group);
    }

    /// Adds the labels of a backup's record whose keys nobody has set or removed here.
    pub(crate) fn restore_labels(&mut self, backup: &Self) {
        let lost = backup.set_labels.labels().into_iter();
        let lost = lost.filter(|(key, _)| !self.set_labels.values.contains_key(key));
        let lost = Vec::from_iter(lost.map(|(key, value)| LabelChange { key, value: Some(value) }));
        if !lost.is_empty() {
            self.change_labels(&lost, NodeLabels::default());
        }
    }
}

impl Nodes {
    /// Returns whether that changed anything.
    pub fn label(
        &mut self,
        name: &NodeName,
        changes: &[LabelChange],
        of_group: NodeLabels,
    ) -> bool {
        let has_changed = self.records.edit(name, |node| node.change_labels(changes, of_group));
        self.touch(name);
        has_changed
    }
}
