//! How many warm VMs a pool keeps.
//!
//! Ladder and linear rules are those of Kubernetes' cluster-proportional-autoscaler, key for key.

use std::fmt;

use schemars::JsonSchema;
use serde::{
    Deserialize, Deserializer, Serialize,
    de::{self, MapAccess, Visitor, value::MapAccessDeserializer},
};

#[derive(Clone, Debug, Default, PartialEq)]
pub enum Warm {
    /// A share of the free slots, by recent demand.
    #[default]
    Auto,
    Fixed(u32),
    Rule(Rule),
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Rule {
    Ladder(#[serde(deserialize_with = "block_or_text")] Ladder),
    Linear(#[serde(deserialize_with = "block_or_text")] Linear),
}

/// Each step is a threshold and a number of VMs.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
pub struct Ladder {
    nodes_to_replicas: Vec<(u32, u32)>,
    cores_to_replicas: Vec<(u32, u32)>,
    include_unschedulable_nodes: bool,
}

/// A 0 means that the key was left out.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
pub struct Linear {
    nodes_per_replica: f64,
    cores_per_replica: f64,
    min: u32,
    max: u32,
    prevent_single_point_failure: bool,
    include_unschedulable_nodes: bool,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct FleetSize {
    pub nodes: u32,
    pub cores: u32,
}

impl Warm {
    /// `None` for `auto`, which has no target.
    pub fn target(&self, schedulable: FleetSize, all: FleetSize) -> Option<u32> {
        let size = |include_unschedulable| if include_unschedulable { all } else { schedulable };
        match self {
            Self::Auto => None,
            Self::Fixed(count) => Some(*count),
            Self::Rule(Rule::Ladder(ladder)) => {
                Some(ladder.replicas(size(ladder.include_unschedulable_nodes)))
            }
            Self::Rule(Rule::Linear(linear)) => {
                Some(linear.replicas(size(linear.include_unschedulable_nodes)))
            }
        }
    }

    /// What is wrong with the setting and how to fix it; `None` if it is valid.
    pub(super) fn fault(&self) -> Option<&'static str> {
        match self {
            Self::Rule(Rule::Ladder(ladder))
                if ladder.nodes_to_replicas.is_empty() && ladder.cores_to_replicas.is_empty() =>
            {
                Some("the ladder has no steps; add some, as in nodesToReplicas: [[0, 2], [8, 4]]")
            }
            Self::Rule(Rule::Linear(Linear {
                nodes_per_replica: a, cores_per_replica: b, ..
            })) if !(a.min(*b) >= 0.0 && a + b > 0.0 && (a + b).is_finite()) => {
                Some("give nodesPerReplica or coresPerReplica, as a number above zero")
            }
            Self::Rule(Rule::Linear(linear)) if linear.max > 0 && linear.max < linear.min => {
                Some("max is below min; raise it")
            }
            _ => None,
        }
    }
}

impl Ladder {
    fn replicas(&self, size: FleetSize) -> u32 {
        let step = |steps: &[(u32, u32)], count| {
            let reached = steps.iter().filter(|(threshold, _)| *threshold <= count).max();
            reached.or(steps.iter().min()).map_or(0, |(_, replicas)| *replicas)
        };
        step(&self.nodes_to_replicas, size.nodes).max(step(&self.cores_to_replicas, size.cores))
    }
}

impl Linear {
    fn replicas(&self, size: FleetSize) -> u32 {
        let quotient = |count: u32, per: f64| {
            if per > 0.0 { (f64::from(count) / per).ceil() as u32 } else { 0 }
        };
        let wanted = quotient(size.nodes, self.nodes_per_replica)
            .max(quotient(size.cores, self.cores_per_replica));
        let least = if self.prevent_single_point_failure && size.nodes > 1 { 2 } else { 1 };
        wanted.min(if self.max > 0 { self.max } else { u32::MAX }).max(self.min).max(least)
    }
}

impl fmt::Display for Warm {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Auto => f.write_str("auto"),
            Self::Fixed(count) => count.fmt(f),
            Self::Rule(Rule::Ladder(_)) => f.write_str("ladder"),
            Self::Rule(Rule::Linear(_)) => f.write_str("linear"),
        }
    }
}

impl Serialize for Warm {
    fn serialize<S: serde::Serializer>(&self, output: S) -> Result<S::Ok, S::Error> {
        match self {
            Self::Auto => output.serialize_str("auto"),
            Self::Fixed(count) => output.serialize_u32(*count),
            Self::Rule(rule) => rule.serialize(output),
        }
    }
}

impl<'de> Deserialize<'de> for Warm {
    fn deserialize<D: Deserializer<'de>>(input: D) -> Result<Self, D::Error> {
        input.deserialize_any(WarmVisitor)
    }
}

struct WarmVisitor;

impl<'de> Visitor<'de> for WarmVisitor {
    type Value = Warm;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("auto, a number, or a block with ladder or linear")
    }

    fn visit_u64<E: de::Error>(self, count: u64) -> Result<Warm, E> {
        self.visit_str(&count.to_string())
    }

    fn visit_str<E: de::Error>(self, text: &str) -> Result<Warm, E> {
        match text.trim().to_lowercase().as_str() {
            "auto" => Ok(Warm::Auto),
            "none" => Ok(Warm::Fixed(0)),
            count => count
                .parse()
                .map(Warm::Fixed)
                .map_err(|_| E::invalid_value(de::Unexpected::Str(text), &self)),
        }
    }

    fn visit_map<A: MapAccess<'de>>(self, mut block: A) -> Result<Warm, A::Error> {
        let rule = Rule::deserialize(MapAccessDeserializer::new(&mut block))?;
        match block.next_key::<de::IgnoredAny>()? {
            Some(_) => Err(de::Error::custom("give one of ladder and linear, and nothing else")),
            None => Ok(Warm::Rule(rule)),
        }
    }
}

/// A Kubernetes ConfigMap holds the rule as JSON in a string.
fn block_or_text<'de, D: Deserializer<'de>, T: de::DeserializeOwned>(
    input: D,
) -> Result<T, D::Error> {
    struct Either<T>(std::marker::PhantomData<T>);

    impl<'de, T: de::DeserializeOwned> Visitor<'de> for Either<T> {
        type Value = T;

        fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
            f.write_str("a block of the rule's keys")
        }

        fn visit_str<E: de::Error>(self, json: &str) -> Result<T, E> {
            serde_saphyr::from_str(json).map_err(|error| E::custom(error.without_snippet()))
        }

        fn visit_map<A: MapAccess<'de>>(self, block: A) -> Result<T, A::Error> {
            T::deserialize(MapAccessDeserializer::new(block))
        }
    }
    input.deserialize_any(Either(std::marker::PhantomData))
}
