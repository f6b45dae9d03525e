//! Noticing that a tag has moved. A node asks the registry, as the controller may not reach it.

use std::{collections::BTreeSet, mem, time::Duration};

use tartfleet_model::base::{ImageRef, NodeName, PoolName, Time, printable};
use tartfleet_model::node::{TagLookUp, TagReport};
use tartfleet_model::rollout::{PauseState, TagView};
use tartfleet_model::view::EventKind;

use super::{Images, ONE_RUNNER};
use crate::state::{events::NewEvent, seen::Seen};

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
    /// The nodes that have failed in this round.
    tried: BTreeSet<NodeName>,
    /// How the last of them failed.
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

impl Images {
    pub(super) fn refresh_tag(&mut self, image: ImageRef, pool: &PoolName) {
        let look_up = self.look_ups.entry(image).or_default();
        // An answer that is on its way may be from before the tag moved.
        self.changes.touched.extend(look_up.asking.take().map(|(node, _)| node));
        look_up.due = Time::default();
        look_up.refreshed.insert(pool.clone());
    }

    /// Picks a node to look up each tag that is due, and gives up on nodes that have not answered.
    pub fn start_look_ups(&mut self, seen: Seen, rng: &mut fastrand::Rng, now: Time) {
        let mut before = mem::take(&mut self.look_ups);
        let touched = &mut self.changes.touched;
        for pool in seen.fleet.pools.iter().filter(|pool| !pool.image.is_pinned()) {
            if self.look_ups.contains_key(&pool.image) {
                continue;
            }
            let fresh = || LookUp { due: now + EVERY, ..LookUp::default() };
            let mut look_up = before.remove(&pool.image).unwrap_or_else(fresh);
            if let Some((node, _)) =
                look_up.asking.as_ref().filter(|(_, at)| now.since(*at) >= PATIENCE)
            {
                touched.push(node.clone());
                look_up.fail("it did not answer, and its tarter may be too old to");
            }
            if look_up.asking.is_none() && now >= look_up.due {
                let nodes = seen.nodes.values().filter(|node| {
                    seen.nodes.connected(&node.name).is_some()
                        && node.could_hold(pool)
                        && !look_up.tried.contains(&node.name)
                });
                match rng.choice(Vec::from_iter(nodes)).filter(|_| look_up.tried.len() < TRIES) {
                    Some(node) => {
                        look_up.asking = Some((node.name.clone(), now));
                        touched.push(node.name.clone());
                    }
                    None => {
                        let why =
                            look_up.failure.unwrap_or("no node of the pool is connected".into());
                        look_up = LookUp::after(Some(why), now);
                    }
                }
            }
            self.look_ups.insert(pool.image.clone(), look_up);
        }
        touched.extend(before.into_values().filter_map(|unused| Some(unused.asking?.0)));
    }

    pub fn look_ups_for(&self, node: &NodeName) -> Vec<TagLookUp> {
        let asked = self.look_ups.iter().filter_map(|(image, look_up)| {
            let (_, asked) = look_up.asking.as_ref().filter(|(whom, _)| whom == node)?;
            Some(TagLookUp { image: image.clone(), asked: *asked })
        });
        asked.collect()
    }

    pub fn observe_tags(&mut self, node: &NodeName, reports: &[TagReport], seen: Seen, now: Time) {
        for TagReport { image, asked, pinned, error } in reports {
            let is_awaited = |look_up: &&mut LookUp| look_up.asking == Some((node.clone(), *asked));
            let Some(look_up) = self.look_ups.get_mut(image).filter(is_awaited) else { continue };
            // A node is trusted to name a digest, but not another repository.
            let is_its = |digest: &&ImageRef| {
                digest.is_pinned() && digest.split_tag().0 == image.split_tag().0
            };
            let Some(digest) = pinned.as_ref().filter(is_its) else {
                look_up.fail(error);
                self.reconsider_pulls();
                continue;
            };
            let refreshed = mem::replace(look_up, LookUp::after(None, now)).refreshed;
            for pool in self
                .keys_where(|rollout| rollout.new.image == *image && rollout.new.pinned.is_some())
            {
                self.follow_tag(&pool, digest, refreshed.contains(&pool), seen, now);
            }
        }
    }

    fn follow_tag(
        &mut self,
        name: &PoolName,
        digest: &ImageRef,
        is_refreshed: bool,
        seen: Seen,
        now: Time,
    ) {
        let Some((pool, rollout)) = seen.fleet.pool(name).zip(self.rollouts.get(name)) else {
            return;
        };
        let moved = Some(digest).filter(|digest| *digest != rollout.new.reference());
        // Following it would go on with what an operator has paused, or bring back undone settings.
        let is_held_back = match rollout.brake {
            Some(PauseState::Undone) => rollout.base().template != rollout.new.template,
            brake => brake == Some(PauseState::Paused),
        };
        let follows = is_refreshed || (pool.rollout.follow_tag && !is_held_back);
        let next = moved.filter(|_| follows).map(|_| self.rollout_to(pool, moved, now));
        if moved.is_some() && moved != rollout.tag_moved_to.as_ref() {
            let (from, to) = (rollout.new.title(), pool.image.with_short_digest(digest));
            let detail = format!("the tag has moved from {from} to {to}");
            self.changes.events.push(NewEvent::new(EventKind::Rollout, name, &detail, now));
        }
        if next.is_some() {
            self.canary(name).credit = ONE_RUNNER;
        }
        self.edit(name, seen.clock.last_reconciled(), |rollout| match next {
            Some(next) => *rollout = next,
            None => rollout.tag_moved_to = moved.cloned(),
        });
    }

    pub fn tag_view(&self, image: &ImageRef) -> Option<TagView> {
        let look_up = self.look_ups.get(image)?;
        let (looked_up, error) = look_up.last.clone().unzip();
        let is_being_looked_up = look_up.asking.is_some() || !look_up.refreshed.is_empty();
        Some(TagView { is_being_looked_up, looked_up, error: error.flatten() })
    }
}
