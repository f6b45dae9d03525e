//! The parts of a fleet that a viewer may not see: the values of `env`, and the scripts.

use super::{Fleet, Pool, rules::Fault};

/// What a viewer is shown in place of each such text.
pub const HIDDEN: &str = "(hidden from viewers)";

impl Pool {
    /// The same texts as [`Self::texts`], each with its key.
    fn texts_mut(&mut self) -> impl Iterator<Item = (String, &mut String)> {
        let env = self.env.iter_mut().map(|(name, value)| (format!("env.{name}"), value));
        env.chain(self.before_job.as_mut().map(|script| ("before_job".into(), script))).chain(
            self.rollout.smoke_test.as_mut().map(|script| ("rollout.smoke_test".into(), script)),
        )
    }
}

impl Fleet {
    /// The fleet as a viewer may see it.
    pub fn hidden(&self) -> Self {
        self.with_texts_of(&Self::default())
    }

    /// The fleet with each hidden text taken from `other`, or marked as hidden if `other` lacks it.
    /// Comparing the result with `other` tells nothing of whether the texts were the same.
    pub fn with_texts_of(&self, other: &Self) -> Self {
        let mut fleet = self.clone();
        for pool in &mut fleet.pools {
            let mut theirs = other.pool(&pool.name).cloned();
            let theirs = theirs.iter_mut().flat_map(Pool::texts_mut);
            let mut theirs = std::collections::BTreeMap::from_iter(theirs);
            for (key, text) in pool.texts_mut() {
                *text = theirs.remove(&key).map_or_else(|| HIDDEN.into(), std::mem::take);
            }
        }
        fleet
    }

    /// Whether the fleet has any text that a viewer may not see.
    pub fn has_texts(&self) -> bool {
        self.pools.iter().any(|pool| pool.texts().next().is_some())
    }

    /// The first text that is only the mark of a hidden one.
    pub(super) fn first_hidden(&self) -> Option<Fault> {
        let is_marked = |pool: &Pool| pool.texts().any(|text| text.trim() == HIDDEN);
        let (index, pool) = self.pools.iter().enumerate().find(|(_, pool)| is_marked(pool))?;
        let mut pool = pool.clone();
        let (key, _) = pool.texts_mut().find(|(_, text)| text.trim() == HIDDEN)?;
        let message = "this file was printed for a viewer, so it lacks the real value; \
                       write the value here, or run `tartfleet get fleet` as an operator";
        Some((format!("pools[{index}].{key}"), message.into()))
    }
}
