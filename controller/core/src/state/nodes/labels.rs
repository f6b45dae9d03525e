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
        // Only a report tells the node's own labels from those that a group once gave it.
        self.sessions.get_mut(name).into_iter().for_each(|session| session.group_labels = None);
        self.touch(name);
        has_changed
    }
}

#[test]
fn a_label_that_a_node_group_has_dropped_goes_with_the_next_report() {
    let (name, now) = ("mac".parse().unwrap(), Default::default());
    let (none, zone) = (NodeLabels::default(), [("zone".parse().unwrap(), "b".parse().unwrap())]);
    let zone = NodeLabels::from_iter(zone);
    for (at_first, at_labelling) in [(&none, &zone), (&zone, &none)] {
        let mut nodes = Nodes::default();
        nodes.add(&name, "key", None);
        let report = |nodes: &mut Nodes, of_group: &NodeLabels| {
            nodes.begin_report(&name, &Default::default(), of_group.clone(), now);
            nodes.finish_report(&name, Default::default(), now);
        };
        report(&mut nodes, at_first);
        nodes.label(&name, &[], at_labelling.clone());
        report(&mut nodes, &none);
        assert_eq!(nodes.get(&name).unwrap().labels, none);
    }
}
