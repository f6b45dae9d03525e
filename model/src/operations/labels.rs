//! Changes to a node's labels, and which of them take an admin.

use std::{fmt, str::FromStr};

use crate::base::{Invalid, NodeLabel};
use crate::fleet::{Fleet, Pool};
use crate::node::{DEDICATED, NodeLabels, dedication};

/// `KEY=VALUE` sets a label, and `KEY-` removes it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct LabelChange {
    pub key: NodeLabel,
    pub value: Option<NodeLabel>,
}

impl FromStr for LabelChange {
    type Err = Invalid;

    fn from_str(text: &str) -> Result<Self, Invalid> {
        match (text.split_once('='), text.strip_suffix('-')) {
            (Some((key, value)), _) => Ok(Self { key: key.parse()?, value: Some(value.parse()?) }),
            (None, Some(key)) => Ok(Self { key: key.parse()?, value: None }),
            (None, None) => {
                Err(Invalid::new(text, "a label", "write KEY=VALUE, or KEY- to remove"))
            }
        }
    }
}

impl fmt::Display for LabelChange {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.value {
            Some(value) => write!(f, "{}={value}", self.key),
            None => write!(f, "{}-", self.key),
        }
    }
}

/// Why only an admin may change the label `key`, as part of a change that takes a node's labels from
/// `before` to `after`. `None` if an operator may.
pub fn label_needs_admin(
    key: &NodeLabel,
    before: &NodeLabels,
    after: &NodeLabels,
    fleet: &Fleet,
) -> Option<String> {
    if key.as_str() == DEDICATED {
        return Some("it says whose Mac this is".into());
    }
    // A pool with no selector runs on any Mac, so no label sets a Mac apart for its secrets.
    let is_guarded = |pool: &&Pool| !pool.secrets.is_empty() && !pool.selector.is_empty();
    let mut guarded = fleet.pools.iter().filter(is_guarded);
    let goes_by_key = |pool: &&Pool| pool.selector.written().any(|(named, _)| named == key);
    if let Some(pool) = guarded.clone().find(goes_by_key) {
        return Some(format!("it decides where pool {} takes its secrets", pool.name));
    }
    let is_let_in = |pool: &&Pool| pool.selector.selects(after) && !pool.selector.selects(before);
    let newcomer = &fleet.pools.iter().find(is_let_in)?.name;
    if dedication(after).is_some() {
        return Some(format!("that lets pool {newcomer} onto a dedicated Mac"));
    }
    let neighbour = &guarded.find(|pool| pool.selector.selects(after))?.name;
    Some(format!("that lets pool {newcomer} onto a Mac that gets the secrets of pool {neighbour}"))
}
