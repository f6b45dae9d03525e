//! Making a pool's next revision, and remembering its last few.

use std::{cmp::Reverse, collections::BTreeSet};

use tartfleet_model::base::{ImageRef, PoolName, Time};
use tartfleet_model::fleet::{Fleet, Pool, differing_keys};
use tartfleet_model::rollout::{
    Revision, RevisionNumber, Rollout, RolloutCounts, Stage, Template, TemplateId,
};

use super::{Images, ONE_RUNNER, StoredTemplate};

/// How many revisions are remembered besides the new one and the old one.
const HISTORY: usize = 5;

/// The rollout that follows `last`, to the revision `new`.
fn aim_at(last: &Rollout, new: Revision, now: Time) -> Rollout {
    let base = last.base();
    let is_at_once = base.reference() == new.reference();
    // New settings for an image that is still on its way belong to that image alone.
    if !is_at_once && last.new.reference() == new.reference() {
        return Rollout { new: Revision { tally: last.new.tally, ..new }, ..last.clone() };
    }
    let known = last.revisions().filter(|past| past.pinned.is_some() || past.proven);
    let others =
        known.filter(|past| past.reference() != new.reference() || past.template != new.template);
    let mut history = Vec::from_iter(others.map(|past| Revision {
        is_trusted: if past.number == base.number { past.proven } else { past.is_trusted },
        called_off: match past.number == last.new.number {
            true => last.brake.filter(|_| last.is_called_off()),
            false => past.called_off.filter(|_| past.number != base.number),
        },
        tally: RolloutCounts::default(),
        ..past.clone()
    }));
    history.sort_by_key(|past| Reverse(past.number));
    let old = history.iter().position(|past| past.number == base.number);
    let old =
        old.or(history.iter().position(|past| past.is_trusted)).map(|place| history.remove(place));
    while history.len() > HISTORY {
        // Changes of settings alone must not push out the last revision that has some image.
        let mut seen = BTreeSet::from_iter(old.iter().chain([&new]).map(Revision::reference));
        let repeats = history.iter().enumerate().filter(|(_, past)| !seen.insert(past.reference()));
        let spare = repeats.last().map_or(HISTORY, |(place, _)| place);
        history.remove(spare);
    }
    let stage = if is_at_once || old.is_none() { Stage::Done } else { Stage::Fetching };
    Rollout { old, history, stage, ..Rollout::done(last.pool.clone(), new, now) }
}

impl Images {
    /// Gives each pool a rollout whose new revision is what the fleet asks for.
    pub fn follow_fleet(&mut self, fleet: &Fleet, now: Time) {
        for name in self.keys_where(|rollout| fleet.pool(&rollout.pool).is_none()) {
            self.rollouts.remove(&name);
        }
        for pool in &fleet.pools {
            let template = Template::of(pool);
            let id = self.id_of(&template, &pool.name);
            self.templates.put(id, StoredTemplate { id, template });
            self.rollouts.edit(&pool.name, |rollout| {
                if rollout.new.number == RevisionNumber::default() {
                    number_revisions(rollout, id);
                }
                // A leader may have died between deleting a template and storing this.
                rollout.history.retain(|past| self.templates.contains_key(&past.template));
            });
            let Some(rollout) = self.next_rollout(pool, now) else { continue };
            self.rollouts.put(pool.name.clone(), rollout);
            self.canary(&pool.name).credit = ONE_RUNNER;
        }
        let used = BTreeSet::from_iter(self.revisions().map(|revision| revision.template));
        for id in self.templates.keys_where(|stored| !used.contains(&stored.id)) {
            self.templates.remove(&id);
        }
    }

    /// `None` if the pool's rollout is aimed at its image and settings already.
    pub fn next_rollout(&self, pool: &Pool, now: Time) -> Option<Rollout> {
        let is_aimed = |Rollout { new, .. }: &Rollout| {
            new.image == pool.image && self.template_of(new) == Some(&Template::of(pool))
        };
        (!self.get(&pool.name).is_some_and(is_aimed)).then(|| self.rollout_to(pool, None, now))
    }

    /// `moved` is the digest that the pool's tag has been found to mean now.
    pub(super) fn rollout_to(&self, pool: &Pool, moved: Option<&ImageRef>, now: Time) -> Rollout {
        let last = self.get(&pool.name);
        let template = Template::of(pool);
        // A tag that is in use, or kept for an undo, goes on meaning what it did.
        let is_same_image = |known: &&Revision| match moved {
            Some(digest) => known.reference() == digest,
            None => known.image == pool.image || *known.reference() == pool.image,
        };
        let own = last.and_then(|last| last.revisions().find(is_same_image));
        // What another pool knows counts only for an image that it runs, or is moving to.
        let coming = self.values().filter(|other| !other.is_called_off()).map(|other| &other.new);
        let mut others = self.values().map(Rollout::base).chain(coming);
        let unknown = Revision { pinned: moved.cloned(), ..Revision::new(pool.image.clone()) };
        let known = own.or_else(|| others.find(is_same_image)).cloned().unwrap_or(unknown);
        let mut new = Revision {
            number: RevisionNumber(last.map_or(0, |last| last.new.number.0).saturating_add(1)),
            image: pool.image.clone(),
            template: self.id_of(&template, &pool.name),
            created: Some(now),
            change: String::new(),
            called_off: None,
            is_trusted: own.is_some_and(|own| own.is_trusted),
            tally: RolloutCounts::default(),
            ..known
        };
        let Some(last) = last else { return Rollout::done(pool.name.clone(), new, now) };
        let base = last.base();
        let image = if base.image != new.image {
            "image"
        } else if base.reference() != new.reference() {
            "the tag moved"
        } else {
            ""
        };
        let settings = self.template_of(base).map(|old| differing_keys(old, &template));
        let changes = [image].into_iter().chain(settings.as_deref());
        new.change = Vec::from_iter(changes.filter(|change| !change.is_empty())).join(", ");
        aim_at(last, new, now)
    }

    /// The id that a template has, or would be given.
    fn id_of(&self, template: &Template, pool: &PoolName) -> TemplateId {
        let present = self.get(pool).and_then(|rollout| self.templates.get(&rollout.new.template));
        let mut known = present.into_iter().chain(self.templates.values());
        let next = || self.templates.keys().last().map_or(0, |last| last.0).wrapping_add(1);
        let same = known.find(|stored| stored.template == *template);
        same.map_or_else(|| TemplateId(next()), |stored| stored.id)
    }
}

/// Release 0.1.0 stored only images, and gave both of them the pool's present settings.
fn number_revisions(rollout: &mut Rollout, template: TemplateId) {
    if let Some(old) = &mut rollout.old {
        old.number = RevisionNumber(1);
        old.template = template;
        old.is_trusted = true;
    }
    rollout.new.number = RevisionNumber(1 + u32::from(rollout.old.is_some()));
    rollout.new.template = template;
}
