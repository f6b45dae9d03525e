//! Labels on nodes, and choices among them.

use std::{
    collections::{BTreeMap, BTreeSet},
    fmt,
    str::FromStr,
};

use serde::{
    Deserialize, Serialize,
    de::{Error, SeqAccess, Visitor},
};

use crate::base::{Invalid, NodeLabel, Shared};

pub type NodeLabels = Shared<BTreeMap<NodeLabel, NodeLabel>>;

impl NodeLabels {
    pub fn is_empty(&self) -> bool {
        BTreeMap::is_empty(self)
    }
}

/// A node with this label runs only the pools whose selectors name its value.
pub const DEDICATED: &str = "dedicated";
/// In a pool's selector, this value of `dedicated` stands for the nodes that lack the label.
const NOT_DEDICATED: &str = "none";

/// For each key, what a node's label may and may not be.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Selector(BTreeMap<NodeLabel, Requirement>);

#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
struct Requirement {
    /// If there are none, the label may be anything else, or be missing.
    any_of: BTreeSet<NodeLabel>,
    none_of: BTreeSet<NodeLabel>,
}

impl Requirement {
    fn allows(&self, value: Option<&str>) -> bool {
        let is_in =
            |values: &BTreeSet<NodeLabel>| values.iter().any(|one| Some(one.as_str()) == value);
        !is_in(&self.none_of) && (self.any_of.is_empty() || is_in(&self.any_of))
    }
}

impl Selector {
    pub(crate) const NO_VALUE: &str =
        "it has no value; give one, and put a negation in quotes, as in \"!payments\"";

    /// Whether the labels meet every requirement. This is the test for a command's `--label`.
    pub fn matches(&self, labels: &NodeLabels) -> bool {
        self.0.iter().all(|(key, wanted)| wanted.allows(labels.get(key).map(NodeLabel::as_str)))
    }

    /// Whether a pool with this selector may run on a node with these labels.
    pub fn selects(&self, labels: &NodeLabels) -> bool {
        let owner = dedication(labels);
        let mut is_admitted = owner.is_none();
        for (key, wanted) in &self.0 {
            let mut value = labels.get(key).map(NodeLabel::as_str);
            if key.as_str() == DEDICATED {
                value = value.or(Some(NOT_DEDICATED));
                // A negation alone admits a pool to no dedicated node.
                is_admitted |= !wanted.any_of.is_empty();
            }
            if !wanted.allows(value) {
                return false;
            }
        }
        is_admitted
    }

    /// The values of `dedicated` that it names, which admit a pool to those nodes.
    pub fn dedications(&self) -> BTreeSet<NodeLabel> {
        let named = self.0.iter().filter(|(key, _)| key.as_str() == DEDICATED);
        named.flat_map(|(_, wanted)| wanted.any_of.iter().cloned()).collect()
    }

    /// Each key's values are separated by commas, and `!` before one excludes it.
    pub fn read(written: impl IntoIterator<Item = (String, String)>) -> Result<Self, Invalid> {
        let mut selector = Self::default();
        for (key, values) in written {
            let wanted = selector.0.entry(key.parse()?).or_default();
            for value in values.split(',') {
                match value.trim().strip_prefix('!') {
                    Some(excluded) => wanted.none_of.insert(excluded.parse()?),
                    None => wanted.any_of.insert(value.parse()?),
                };
            }
        }
        Ok(selector)
    }

    pub fn written(&self) -> impl Iterator<Item = (&NodeLabel, String)> {
        self.0.iter().map(|(key, Requirement { any_of, none_of })| {
            let excluded = none_of.iter().map(|value| format!("!{value}"));
            (key, Vec::from_iter(any_of.iter().map(NodeLabel::to_string).chain(excluded)).join(","))
        })
    }

    /// The selector, but for the nodes that have this label.
    pub fn excluding(mut self, (key, value): (&str, &str)) -> Self {
        if let (Ok(key), Ok(value)) = (key.parse(), value.parse()) {
            self.0.entry(key).or_default().none_of.insert(value);
        }
        self
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }
}

/// Whom a node with these labels is dedicated to. `None` if it is open to every pool.
pub fn dedication(labels: &NodeLabels) -> Option<&NodeLabel> {
    let label = labels.iter().find(|(key, _)| key.as_str() == DEDICATED);
    label.map(|(_, owner)| owner).filter(|owner| owner.as_str() != NOT_DEDICATED)
}

/// Reads a selector as a command takes it, such as `chip=m4,team!=payments`. A word with no key is a
/// further value for the key before it, so `chip=m2,m4` means either chip.
impl FromStr for Selector {
    type Err = Invalid;

    fn from_str(text: &str) -> Result<Self, Invalid> {
        let (mut written, mut last) = (Vec::new(), None);
        for term in text.split(',') {
            let value = match term.split_once('=') {
                Some((key, value)) => {
                    last = Some(key.trim().strip_suffix('!').map_or((key, ""), |key| (key, "!")));
                    value.strip_prefix('=').unwrap_or(value)
                }
                None => term,
            };
            let cure = "write KEY=VALUE or KEY!=VALUE, with commas between them, as in chip=m4";
            let (key, negation) = last.ok_or_else(|| Invalid::new(text, "a selector", cure))?;
            written.push((key.to_owned(), format!("{negation}{value}")));
        }
        Self::read(written)
    }
}

impl fmt::Display for Selector {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let terms = self.0.iter().flat_map(|(key, Requirement { any_of, none_of })| {
            let excluded = none_of.iter().map(move |value| format!("{key}!={value}"));
            any_of.iter().map(move |value| format!("{key}={value}")).chain(excluded)
        });
        f.pad(&Vec::from_iter(terms).join(","))
    }
}

impl<'de> Deserialize<'de> for Selector {
    fn deserialize<D: serde::Deserializer<'de>>(input: D) -> Result<Self, D::Error> {
        let written = Option::<BTreeMap<String, Values>>::deserialize(input)?.unwrap_or_default();
        Self::read(written.into_iter().map(|(key, Values(values))| (key, values)))
            .map_err(Error::custom)
    }
}

impl Serialize for Selector {
    fn serialize<S: serde::Serializer>(&self, output: S) -> Result<S::Ok, S::Error> {
        output.collect_map(self.written())
    }
}

/// One key's values, written as a list or as one text with commas.
struct Values(String);

impl<'de> Deserialize<'de> for Values {
    fn deserialize<D: serde::Deserializer<'de>>(input: D) -> Result<Self, D::Error> {
        input.deserialize_any(ValuesVisitor).map(Self)
    }
}

struct ValuesVisitor;

impl<'de> Visitor<'de> for ValuesVisitor {
    type Value = String;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a label or a list of labels, as in [m2, m4]")
    }

    fn visit_str<E: Error>(self, text: &str) -> Result<String, E> {
        Ok(text.into())
    }

    /// YAML reads `!payments` without quotes as a tag that has no value.
    fn visit_unit<E: Error>(self) -> Result<String, E> {
        Err(E::custom(Selector::NO_VALUE))
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut list: A) -> Result<String, A::Error> {
        let mut values = Vec::new();
        while let Some(value) = list.next_element::<Option<String>>()? {
            values.push(value.ok_or_else(|| Error::custom(Selector::NO_VALUE))?);
        }
        Some(values.join(","))
            .filter(|values| !values.is_empty())
            .ok_or_else(|| Error::custom(Selector::NO_VALUE))
    }
}
