//! The slots that a node keeps for pools with a `reserve`. The scheduler and the controller's second
//! check both go by these rules.

use serde::{Deserialize, Serialize};

use crate::base::{PoolName, Resources};

/// The room for one VM, which only this pool may use.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Reservation {
    pub pool: PoolName,
    pub room: Resources,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Reservations(pub Vec<Reservation>);

impl Reservations {
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn has(&self, pool: &PoolName) -> bool {
        self.0.iter().any(|kept| kept.pool == *pool)
    }

    pub fn room(&self) -> Resources {
        self.0.iter().map(|kept| kept.room).sum()
    }

    /// What is left once each of these VMs has filled one of its pool's reservations.
    pub fn filled_by<'a>(mut self, pools: impl IntoIterator<Item = &'a PoolName>) -> Self {
        for pool in pools {
            if let Some(place) = self.0.iter().position(|kept| kept.pool == *pool) {
                self.0.remove(place);
            }
        }
        self
    }

    /// The room that a job of `pool` must leave alone. There is none if the pool has a reservation
    /// here, so that two pools which both wait for their room do not keep each other out of it.
    pub fn closed_to(&self, pool: &PoolName) -> Resources {
        if self.has(pool) { Resources::default() } else { self.room() }
    }

    /// The room that a new warm VM of `pool` must leave free, beside the node's `warm` VMs.
    pub fn closed_to_warm<'a>(
        &self,
        pool: &'a PoolName,
        warm: impl IntoIterator<Item = &'a PoolName>,
    ) -> Resources {
        self.clone().filled_by(warm.into_iter().chain([pool])).room()
    }
}
