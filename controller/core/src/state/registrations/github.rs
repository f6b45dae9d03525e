//! Where at GitHub a runner is registered.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};
use tartfleet_model::base::{Label, RunnerGroup, RunnerName, Shared, Time};
use tartfleet_model::fleet::{Demand, Pool};
use tartfleet_model::github::{GitHub, ScaleSetName};

use super::{Place, Registration};

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct AtGitHub {
    /// A copy of the pool's block, as the pool may be gone by the time that it is needed.
    pub github: Shared<GitHub>,
    pub(crate) via: Via,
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
            Demand::Webhook | Demand::Poll => {
                Self::Rest { labels: pool.labels.clone(), group: pool.runner_group.clone() }
            }
            Demand::ScaleSet => Self::ScaleSet(ScaleSetName::of(pool, github)),
        }
    }
}

impl AtGitHub {
    pub fn demand(&self) -> Demand {
        match self.via {
            Via::Rest { .. } => Demand::Webhook,
            Via::ScaleSet(_) => Demand::ScaleSet,
        }
    }
}

impl Registration {
    pub(crate) fn on_github(
        runner: &RunnerName,
        github: &GitHub,
        via: Via,
        requested: Time,
    ) -> Self {
        Self::new(runner, Place::GitHub(AtGitHub { github: github.clone().into(), via }), requested)
    }

    /// `None` for a registration at another source.
    pub fn at_github(&self) -> Option<&AtGitHub> {
        match &self.place {
            Place::GitHub(place) => Some(place),
            Place::GitLab(_) => None,
        }
    }

    pub(crate) fn via(&self) -> Option<&Via> {
        self.at_github().map(|place| &place.via)
    }

    pub(crate) fn is_in(&self, set: &ScaleSetName) -> bool {
        matches!(self.via(), Some(Via::ScaleSet(its)) if its == set)
    }

    pub(crate) fn moved_to(mut self, set: &ScaleSetName) -> Self {
        if let Place::GitHub(place) = &mut self.place {
            place.via = Via::ScaleSet(set.clone());
        }
        self
    }
}
