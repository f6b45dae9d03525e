//! Labels on nodes, and pools' choices among them.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

use crate::base::{Invalid, NodeLabel};

pub type NodeLabels = BTreeMap<NodeLabel, NodeLabel>;

/// A node is selected if, for every key, its label is one of the values.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Selector(pub BTreeMap<NodeLabel, BTreeSet<NodeLabel>>);

impl Selector {
    pub fn selects(&self, labels: &NodeLabels) -> bool {
        self.0
            .iter()
            .all(|(key, values)| labels.get(key).is_some_and(|value| values.contains(value)))
    }

    pub fn read(written: impl IntoIterator<Item = (String, String)>) -> Result<Self, Invalid> {
        let keys = written.into_iter().map(|(key, values)| {
            Ok((key.parse()?, values.split(',').map(str::parse).collect::<Result<_, _>>()?))
        });
        keys.collect::<Result<_, _>>().map(Self)
    }

    pub fn written(&self) -> impl Iterator<Item = (&NodeLabel, String)> {
        self.0.iter().map(|(key, values)| {
            (key, values.iter().map(NodeLabel::as_str).collect::<Vec<_>>().join(","))
        })
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }
}

/// A key's values are one string, separated by commas, so that `26` or `15.10` stay as written.
impl<'de> Deserialize<'de> for Selector {
    fn deserialize<D: serde::Deserializer<'de>>(input: D) -> Result<Self, D::Error> {
        let written = Option::<BTreeMap<String, String>>::deserialize(input)?.unwrap_or_default();
        Self::read(written).map_err(serde::de::Error::custom)
    }
}

impl Serialize for Selector {
    fn serialize<S: serde::Serializer>(&self, output: S) -> Result<S::Ok, S::Error> {
        output.collect_map(self.written())
    }
}
