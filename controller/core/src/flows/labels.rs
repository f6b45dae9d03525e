//! Setting and removing nodes' labels from the centre.

use tartfleet_model::access::{Credential, Role};
use tartfleet_model::base::{NodeLabel, NodeName, Time};
use tartfleet_model::operations::{LabelChange, label_needs_admin};
use tartfleet_model::runner::Reason;
use tartfleet_model::view::EventKind;

use crate::{cluster::Cluster, state::nodes::MOST_SET_LABELS};

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum LabelError {
    #[error("there is no node called {0}; `tartfleet get nodes` lists them")]
    Unknown(NodeName),
    #[error("{0} is given more than once")]
    Repeated(NodeLabel),
    #[error("{0} already has {1}={2}; give --overwrite to change it")]
    HasValue(NodeName, NodeLabel, NodeLabel),
    #[error("{0} has {1} from its node group; change it in fleet.yaml")]
    OfGroup(NodeName, NodeLabel),
    #[error(
        "{0} reports {1} itself, so it cannot be removed from here; give it another value with --overwrite, or change the flags of its tarter"
    )]
    Reported(NodeName, NodeLabel),
    #[error("{0} would have more than {MOST_SET_LABELS} labels that were set from here")]
    TooMany(NodeName),
    #[error("only an admin may change {1} on {0}, as {2}")]
    NeedsAdmin(NodeName, NodeLabel, String),
}

impl Cluster {
    /// Changes all of the nodes or none. Returns those that were not labelled so already.
    pub fn label_nodes(
        &mut self,
        names: &[NodeName],
        changes: &[LabelChange],
        overwrite: bool,
        who: &Credential,
        now: Time,
    ) -> Result<Vec<NodeName>, LabelError> {
        let mut keys = std::collections::BTreeSet::new();
        if let Some(change) = changes.iter().find(|change| !keys.insert(&change.key)) {
            return Err(LabelError::Repeated(change.key.clone()));
        }
        names.iter().try_for_each(|name| self.check_labels(name, changes, overwrite, who.role))?;

        let words = Vec::from_iter(changes.iter().map(LabelChange::to_string)).join(" ");
        let mut changed = Vec::new();
        for name in names {
            if self.nodes.label(name, changes, self.group_labels(name)) {
                let detail = format!("by {}: {words}", who.name);
                self.events.record(EventKind::Labelled, name, &detail, now);
                self.retire_unselected(name, now);
                self.images.reconsider_pulls();
                changed.push(name.clone());
            }
        }
        Ok(changed)
    }

    fn check_labels(
        &self,
        name: &NodeName,
        changes: &[LabelChange],
        overwrite: bool,
        role: Role,
    ) -> Result<(), LabelError> {
        let node = self.nodes.get(name).ok_or_else(|| LabelError::Unknown(name.clone()))?;
        let of_group = self.group_labels(name);
        let mut after = node.clone();
        after.change_labels(changes, of_group.clone());
        if after.set_labels.labels().len() > MOST_SET_LABELS {
            return Err(LabelError::TooMany(name.clone()));
        }
        for LabelChange { key, value } in changes {
            let (name, is_set) = (name.clone(), node.set_labels.has(key));
            let guard = label_needs_admin(key, &node.labels, &after.labels, &self.fleet);
            if let Some(why) = guard.filter(|_| role != Role::Admin) {
                return Err(LabelError::NeedsAdmin(name, key.clone(), why));
            }
            match (node.labels.get(key), value) {
                (_, None) if is_set => {}
                _ if of_group.contains_key(key) => {
                    return Err(LabelError::OfGroup(name, key.clone()));
                }
                (Some(_), None) => return Err(LabelError::Reported(name, key.clone())),
                (Some(old), Some(new)) if old != new && !overwrite => {
                    return Err(LabelError::HasValue(name, key.clone(), old.clone()));
                }
                _ => {}
            }
        }
        Ok(())
    }

    /// A warm or idle runner would otherwise still take a job on a node that its pool has lost.
    fn retire_unselected(&mut self, name: &NodeName, now: Time) {
        let Some(node) = self.nodes.get(name) else { return };
        let unselected = (self.runners.on(name))
            .filter(|runner| !runner.took_job() && !runner.spec.selector.selects(&node.labels));
        for runner in Vec::from_iter(unselected.map(|runner| runner.name.clone())) {
            self.retire(&runner, Reason::Unwanted, now);
        }
    }
}
