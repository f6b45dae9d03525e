//! Noticing that a tag has moved. A node asks the registry, as the controller may not reach it.

use std::{collections::BTreeSet, time::Duration};

use tartfleet_model::{
    Brake, EventKind, ImageRef, NodeName, PoolName, TagLookUp, TagReport, TagView, Time, printable,
};

use crate::Cluster;

const EVERY: Duration = Duration::from_mins(15);
/// A node gives up sooner than this. Release 0.1.0 does not answer at all.
const PATIENCE: Duration = Duration::from_secs(30);
/// One node's login or network may be at fault, so this many are tried.
const TRIES: usize = 3;

/// What this leader knows of one tag.
#[derive(Debug, Default)]
pub struct LookUp {
    due: Time,
    /// The node whose answer is awaited, and since when.
    asking: Option<(NodeName, Time)>,
    /// Those that have failed in this round, and how the last did.
    tried: BTreeSet<NodeName>,
    failure: Option<String>,
    /// The pools for which an operator has asked. These follow the tag whatever their settings.
    refreshed: BTreeSet<PoolName>,
    /// When the last round ended, and why it gave no answer if it did not.
    last: Option<(Time, Option<String>)>,
}

impl LookUp {
    fn after(error: Option<String>, now: Time) -> Self {
        Self { due: now + EVERY, last: Some((now, error)), ..Self::default() }
    }

    fn fail(&mut self, why: &str) {
        if let Some((node, _)) = self.asking.take() {
            self.failure = Some(format!("{node}: {}", printable(why, 500)));
            self.tried.insert(node);
        }
    }
}

impl Cluster {
    pub(super) fn refresh_tag(&mut self, image: ImageRef, pool: &PoolName) {
        let look_up = self.look_ups.entry(image).or_default();
        // An answer that is on its way may be from before the tag moved.
        self.touched_nodes.extend(look_up.asking.take().map(|(node, _)| node));
        look_up.due = Time::default();
        look_up.refreshed.insert(pool.clone());
    }

    pub(super) fn plan_look_ups(&mut self, now: Time) {
        let mut before = std::mem::take(&mut self.look_ups);
        for pool in self.fleet.pools.iter().filter(|it| !it.image.is_pinned()) {
            if self.look_ups.contains_key(&pool.image) {
                continue;
            }
            let fresh = || LookUp { due: now + EVERY, ..LookUp::default() };
            let mut it = before.remove(&pool.image).unwrap_or_else(fresh);
            if let Some((node, _)) = it.asking.as_ref().filter(|(_, at)| now.since(*at) >= PATIENCE)
            {
                self.touched_nodes.insert(node.clone());
                it.fail("it did not answer, and its tarter may be too old to");
            }
            if it.asking.is_none() && now >= it.due {
                let nodes = self.nodes.values().filter(|node| {
                    let is_attending = self.presence.get(&node.name).is_some_and(|it| it.attending);
                    is_attending && node.could_hold(pool) && !it.tried.contains(&node.name)
                });
                match self.rng.choice(Vec::from_iter(nodes)).filter(|_| it.tried.len() < TRIES) {
                    Some(node) => {
                        it.asking = Some((node.name.clone(), now));
                        self.touched_nodes.insert(node.name.clone());
                    }
                    None => {
                        let why = it.failure.unwrap_or("no node of the pool is connected".into());
                        it = LookUp::after(Some(why), now);
                    }
                }
            }
            self.look_ups.insert(pool.image.clone(), it);
        }
        self.touched_nodes.extend(before.into_values().filter_map(|it| Some(it.asking?.0)));
    }

    pub(crate) fn tag_look_ups(&self, node: &NodeName) -> Vec<TagLookUp> {
        let asked = self.look_ups.iter().filter_map(|(image, it)| {
            let (_, asked) = it.asking.as_ref().filter(|(whom, _)| whom == node)?;
            Some(TagLookUp { image: image.clone(), asked: *asked })
        });
        asked.collect()
    }

    pub(crate) fn hear_tags(&mut self, node: &NodeName, reports: &[TagReport], now: Time) {
        for TagReport { image, asked, pinned, error } in reports {
            let is_awaited = |it: &&mut LookUp| it.asking == Some((node.clone(), *asked));
            let Some(look_up) = self.look_ups.get_mut(image).filter(is_awaited) else { continue };
            // A node may say which digest, but not which repository.
            let is_its = |it: &&ImageRef| it.is_pinned() && it.split_tag().0 == image.split_tag().0;
            let Some(digest) = pinned.as_ref().filter(is_its) else {
                look_up.fail(error);
                self.turns.stale = true;
                continue;
            };
            let refreshed = std::mem::replace(look_up, LookUp::after(None, now)).refreshed;
            for pool in
                self.rollouts.keys_where(|it| it.new.image == *image && it.new.pinned.is_some())
            {
                self.follow_tag(&pool, digest, refreshed.contains(&pool), now);
            }
        }
    }

    fn follow_tag(&mut self, name: &PoolName, digest: &ImageRef, is_refreshed: bool, now: Time) {
        let Some((pool, rollout)) = self.fleet.pool(name).zip(self.rollouts.get(name)) else {
            return;
        };
        let moved = Some(digest).filter(|it| *it != rollout.new.reference());
        // Following it would go on with what an operator has paused, or bring back undone settings.
        let is_held_back = match rollout.brake {
            Some(Brake::Undone) => rollout.base().template != rollout.new.template,
            brake => brake == Some(Brake::Paused),
        };
        let follows = is_refreshed || (pool.rollout.follow_tag && !is_held_back);
        let next = moved.filter(|_| follows).map(|it| self.rollout_to(pool, Some(it), now));
        if moved.is_some() && moved != rollout.tag_moved_to.as_ref() {
            let (from, to) = (rollout.new.title(), pool.image.with_short_digest(digest));
            self.note(
                EventKind::Rollout,
                name,
                &format!("the tag has moved from {from} to {to}"),
                now,
            );
        }
        if next.is_some() {
            self.memory(name).credit = 100;
        }
        self.edit_rollout(name, |rollout| match next {
            Some(next) => *rollout = next,
            None => rollout.tag_moved_to = moved.cloned(),
        });
    }

    pub(super) fn tag_view(&self, image: &ImageRef) -> Option<TagView> {
        let it = self.look_ups.get(image)?;
        let (looked_up, error) = it.last.clone().unzip();
        let is_being_looked_up = it.asking.is_some() || !it.refreshed.is_empty();
        Some(TagView { is_being_looked_up, looked_up, error: error.flatten() })
    }
}
