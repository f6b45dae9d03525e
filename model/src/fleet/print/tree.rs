//! A fleet's settings as a tree whose keys keep their order.

use std::{collections::HashMap, fmt, rc::Rc};

use serde::{
    Deserialize, Deserializer, Serialize, Serializer,
    de::{Error, MapAccess, SeqAccess, Visitor},
};
use serde_json::Value;
use serde_saphyr::{FlowSeq, RcAnchor};

/// A list of words goes on one line if its JSON is no longer than this.
const SHORT_LIST_BYTES: usize = 70;
/// An alias saves nothing on a value that is shorter than this.
const LEAST_SHARED_BYTES: usize = 12;

#[derive(Clone, Debug, PartialEq)]
pub enum Tree {
    Scalar(Value),
    List(Vec<Tree>),
    Block(Vec<(String, Tree)>),
    /// In YAML, it has an anchor where it first appears, and is an alias after that.
    Shared(Rc<Tree>),
}

impl Tree {
    pub fn of(value: &impl Serialize) -> serde_json::Result<Self> {
        serde_json::from_slice(&serde_json::to_vec(value)?)
    }

    pub fn get(&self, key: &str) -> Option<&Self> {
        let Self::Block(entries) = self else { return None };
        entries.iter().find(|(name, _)| name == key).map(|(_, value)| value)
    }

    /// Removes each key that is null, or that has the default which `schema` gives for it. A default
    /// stays if `other` has another value there, so that a diff shows both values.
    pub fn trim(&mut self, schema: &Value, other: Option<&Self>) {
        match self {
            Self::Block(entries) => entries.retain_mut(|(key, value)| {
                let Some(schema) = part(schema, &["properties", key]) else { return true };
                let other = other.and_then(|other| other.get(key));
                let is_default = schema.get("default").is_some_and(|default| {
                    serde_json::to_value(&*value).is_ok_and(|value| value == *default)
                });
                if is_default && other.is_none_or(|other| other == value) {
                    return false;
                }
                value.trim(schema, other);
                *value != Self::Scalar(Value::Null)
            }),
            Self::List(items) => {
                let Some(schema) = part(schema, &["items"]) else { return };
                items.iter_mut().for_each(|item| item.trim(schema, None));
            }
            Self::Scalar(_) | Self::Shared(_) => {}
        }
    }

    /// Makes each value that appears several times one [`Self::Shared`] value.
    pub fn share_repeats(&mut self) {
        let mut counts = HashMap::new();
        self.count(&mut counts);
        self.share(&counts, &mut HashMap::new());
    }

    fn count(&mut self, counts: &mut HashMap<String, usize>) {
        let count = counts.entry(self.json()).or_default();
        *count += 1;
        if *count == 1 {
            self.children().into_iter().for_each(|child| child.count(counts));
        }
    }

    fn share(&mut self, counts: &HashMap<String, usize>, shared: &mut HashMap<String, Rc<Self>>) {
        let json = self.json();
        if let Some(known) = shared.get(&json) {
            *self = Self::Shared(known.clone());
            return;
        }
        self.children().into_iter().for_each(|child| child.share(counts, shared));
        if json.len() >= LEAST_SHARED_BYTES && counts.get(&json) > Some(&1) {
            let first = Rc::new(self.clone());
            shared.insert(json, first.clone());
            *self = Self::Shared(first);
        }
    }

    fn children(&mut self) -> Vec<&mut Self> {
        match self {
            Self::Block(entries) => entries.iter_mut().map(|(_, value)| value).collect(),
            Self::List(items) => items.iter_mut().collect(),
            Self::Scalar(_) | Self::Shared(_) => Vec::new(),
        }
    }

    fn json(&self) -> String {
        serde_json::to_string(self).unwrap_or_default()
    }
}

/// What `schema` has at `path`, in whichever of its alternatives has anything there.
pub fn part<'a>(schema: &'a Value, path: &[&str]) -> Option<&'a Value> {
    path.iter().try_fold(schema, |schema, step| schema.get(step)).or_else(|| {
        let alternatives = ["anyOf", "allOf"].into_iter().filter_map(|key| schema.get(key));
        alternatives.filter_map(Value::as_array).flatten().find_map(|schema| part(schema, path))
    })
}

impl Serialize for Tree {
    fn serialize<S: Serializer>(&self, output: S) -> Result<S::Ok, S::Error> {
        match self {
            Self::Scalar(value) => value.serialize(output),
            Self::List(items) => {
                let is_short = items.iter().all(|item| matches!(item, Self::Scalar(_)))
                    && serde_json::to_vec(items).is_ok_and(|json| json.len() <= SHORT_LIST_BYTES);
                if is_short { FlowSeq(items).serialize(output) } else { items.serialize(output) }
            }
            Self::Block(entries) => {
                output.collect_map(entries.iter().map(|(key, value)| (key, value)))
            }
            Self::Shared(value) => RcAnchor(value.clone()).serialize(output),
        }
    }
}

impl<'de> Deserialize<'de> for Tree {
    fn deserialize<D: Deserializer<'de>>(input: D) -> Result<Self, D::Error> {
        input.deserialize_any(TreeVisitor)
    }
}

struct TreeVisitor;

macro_rules! scalars {
    ($($visit:ident: $type:ty),+) => {$(
        fn $visit<E: Error>(self, value: $type) -> Result<Tree, E> {
            Ok(Tree::Scalar(value.into()))
        }
    )+};
}

impl<'de> Visitor<'de> for TreeVisitor {
    type Value = Tree;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("any value")
    }

    scalars!(visit_bool: bool, visit_i64: i64, visit_u64: u64, visit_f64: f64, visit_str: &str);

    fn visit_unit<E: Error>(self) -> Result<Tree, E> {
        Ok(Tree::Scalar(Value::Null))
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut list: A) -> Result<Tree, A::Error> {
        let items = std::iter::from_fn(|| list.next_element().transpose());
        items.collect::<Result<_, _>>().map(Tree::List)
    }

    fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<Tree, A::Error> {
        let entries = std::iter::from_fn(|| map.next_entry().transpose());
        entries.collect::<Result<_, _>>().map(Tree::Block)
    }
}
