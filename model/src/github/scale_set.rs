//! A runner scale set: GitHub's counterpart of a pool, which reports how many jobs it has.

use std::{collections::BTreeSet, fmt};

use serde::{Deserialize, Serialize};

use super::{GitHub, GitHubUrl};
use crate::base::{Label, PoolName, RunnerGroup};
use crate::fleet::Pool;
use crate::job::Job;

/// The name by which GitHub finds a scale set. The id changes if the set is made again.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct ScaleSetName {
    pub pool: PoolName,
    pub url: GitHubUrl,
    /// `None` is the default group.
    pub group: Option<RunnerGroup>,
}

impl ScaleSetName {
    pub fn of(pool: &Pool, github: &GitHub) -> Self {
        Self { pool: pool.name.clone(), url: github.url.clone(), group: pool.runner_group.clone() }
    }
}

impl fmt::Display for ScaleSetName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} at {}", self.pool, self.url)?;
        self.group.iter().try_for_each(|group| write!(f, " in {group}"))
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct ScaleSetId(pub u64);

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct SessionId(pub String);

/// How a scale set's labels differ from its pool's, as in "lacks the label arm64". `None` if they
/// are the same.
pub fn label_difference(pool: &BTreeSet<Label>, set: &BTreeSet<Label>) -> Option<String> {
    let parts = [("lacks", pool.difference(set)), ("still has", set.difference(pool))];
    let parts = parts.into_iter().filter_map(|(verb, labels)| {
        match Vec::from_iter(labels.map(Label::as_str)).as_slice() {
            [] => None,
            [label] => Some(format!("{verb} the label {label}")),
            labels => Some(format!("{verb} the labels {}", labels.join(", "))),
        }
    });
    parts.reduce(|first, second| format!("{first}, and {second}"))
}

/// What a scale set said in one message, or when its session was opened or refreshed.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct ScaleSetUpdate {
    /// How many jobs it has, waiting and running. `None` keeps the last count.
    pub assigned: Option<u32>,
    /// The running part of `assigned`.
    pub running: Option<u32>,
    /// These are only recorded, and never counted: GitHub truncates, repeats and reissues them.
    pub jobs: Vec<Job>,
}

/// How a runner gets registered.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Registrar {
    Rest { labels: BTreeSet<Label>, group: Option<RunnerGroup> },
    ScaleSet(ScaleSetId),
}
