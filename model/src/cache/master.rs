//! Masters, and which of them were built from which.

use serde::{Deserialize, Serialize};

use crate::base::{ByteSize, CacheId, Time};

/// Names the contents of a master. No two promotions make the same generation, on any node.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Generation {
    /// A random number that is shared by the masters that one node has built one upon another.
    pub lineage: u64,
    /// How many jobs have written to it.
    pub number: u32,
}

/// One node's image of a cache.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Master {
    pub cache: CacheId,
    pub generation: Generation,
    /// The generation from the bucket that this is, or was built upon. `None` if it began empty.
    pub base: Option<Generation>,
    /// The length of its file.
    pub size: ByteSize,
    /// When the job that wrote it ended, on whichever node.
    pub written: Time,
    /// When this node last cloned it, or else got it.
    pub used: Time,
}

impl Master {
    /// The master that a clone of `parent` becomes when it is promoted.
    pub fn promoted(
        cache: CacheId,
        parent: Option<&Self>,
        size: ByteSize,
        random: u64,
        now: Time,
    ) -> Self {
        // Other nodes build upon a downloaded master too, so its first child starts a new lineage.
        let own = parent.filter(|parent| parent.base != Some(parent.generation));
        let generation = Generation {
            lineage: own.map_or(random, |parent| parent.generation.lineage),
            number: parent.map_or(0, |parent| parent.generation.number).saturating_add(1),
        };
        let base = parent.and_then(|parent| parent.base);
        Self { cache, generation, base, size, written: now, used: now }
    }

    /// This master, once another node has downloaded it.
    pub fn downloaded(&self, now: Time) -> Self {
        Self { base: Some(self.generation), used: now, ..self.clone() }
    }

    /// Whether this is `other`, or was built upon it.
    pub fn includes(&self, other: Generation) -> bool {
        let own = self.generation;
        self.base == Some(other) || (own.lineage == other.lineage && own.number >= other.number)
    }
}
