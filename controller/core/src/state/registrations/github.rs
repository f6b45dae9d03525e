//! The stored record of a registration, which says where at GitHub it is.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};
use tartfleet_model::base::{Label, RunnerGroup, RunnerName, Time};
use tartfleet_model::fleet::{Demand, Pool};
use tartfleet_model::github::{GitHub, ScaleSetName};
use tartfleet_model::runner::RegistrationId;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Registration {
    pub runner: RunnerName,
    /// A copy of the pool's block, as the pool may be gone by the time that it is needed.
    pub github: GitHub,
    /// `None` if the source's answer has not come, in which case it may exist all the same.
    pub id: Option<RegistrationId>,
    pub(crate) via: Via,
    pub(crate) requested: Time,
    /// Whether a listing has shown it since its runner ended.
    pub(crate) seen_offline: bool,
}

/// What a runner was registered as, which decides the jobs that it can be given.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Via {
    Rest { labels: BTreeSet<Label>, group: Option<RunnerGroup> },
    ScaleSet(ScaleSetName),
}

impl Via {
    pub fn of(pool: &Pool, github: &GitHub) -> Self {
        match pool.demand {
            Demand::Webhook => {
                Self::Rest { labels: pool.labels.clone(), group: pool.runner_group.clone() }
            }
            Demand::ScaleSet => Self::ScaleSet(ScaleSetName::of(pool, github)),
        }
    }
}

impl Registration {
    pub(crate) fn new(runner: &RunnerName, github: &GitHub, via: Via, requested: Time) -> Self {
        let (runner, github) = (runner.clone(), github.clone());
        Self { runner, github, id: None, via, requested, seen_offline: false }
    }

    pub fn demand(&self) -> Demand {
        match self.via {
            Via::Rest { .. } => Demand::Webhook,
            Via::ScaleSet(_) => Demand::ScaleSet,
        }
    }

    pub(crate) fn is_in(&self, set: &ScaleSetName) -> bool {
        matches!(&self.via, Via::ScaleSet(its) if its == set)
    }
}
