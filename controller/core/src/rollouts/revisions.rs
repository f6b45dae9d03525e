//! Making a pool's next revision, and remembering its last few.

use std::{cmp::Reverse, collections::BTreeSet};

use serde::{Deserialize, Serialize};
use tartfleet_model::{
    ImageRef, Pool, PoolName, Revision, RevisionNumber, Rollout, Stage, Tally, Template,
    TemplateId, Time, fleet::differing_keys,
};

use crate::Cluster;

/// How many revisions are remembered besides the new one and the old one.
const HISTORY: usize = 5;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct StoredTemplate {
    pub(crate) id: TemplateId,
    template: Template,
}

/// The rollout that follows `last`, to the revision `new`.
fn aim_at(last: &Rollout, new: Revision, now: Time) -> Rollout {
    let base = last.base();
    let is_at_once = base.reference() == new.reference();
    // New settings for an image that is still on its way belong to that image alone.
    if !is_at_once && last.new.reference() == new.reference() {
        return Rollout { new: Revision { tally: last.new.tally, ..new }, ..last.clone() };
    }
    let past = last.revisions().filter(|it| it.pinned.is_some() || it.proven);
    let past = past.filter(|it| (it.reference(), it.template) != (new.reference(), new.template));
    let mut history = Vec::from_iter(past.map(|it| Revision {
        is_trusted: if it.number == base.number { it.proven } else { it.is_trusted },
        called_off: match it.number == last.new.number {
            true => last.brake.filter(|_| last.is_called_off()),
            false => it.called_off.filter(|_| it.number != base.number),
        },
        tally: Tally::default(),
        ..it.clone()
    }));
    history.sort_by_key(|it| Reverse(it.number));
    let old = history.iter().position(|it| it.number == base.number);
    let old = old.or(history.iter().position(|it| it.is_trusted)).map(|it| history.remove(it));
    while history.len() > HISTORY {
        // Changes of settings alone must not push out the last revision that has some image.
        let mut seen = BTreeSet::from_iter(old.iter().chain([&new]).map(Revision::reference));
        let repeats = history.iter().enumerate().filter(|(_, it)| !seen.insert(it.reference()));
        let spare = repeats.last().map_or(HISTORY, |(place, _)| place);
        history.remove(spare);
    }
    let stage = if is_at_once || old.is_none() { Stage::Done } else { Stage::Fetching };
    Rollout { old, history, stage, ..Rollout::done(last.pool.clone(), new, now) }
}

impl Cluster {
    /// Gives each pool a rollout whose new revision is what the fleet asks for.
    pub(crate) fn aim_rollouts(&mut self, now: Time) {
        for name in self.rollouts.keys_where(|rollout| self.fleet.pool(&rollout.pool).is_none()) {
            self.rollouts.remove(&name);
        }
        for pool in &self.fleet.pools {
            let template = Template::of(pool);
            let id = self.id_of(&template, &pool.name);
            self.templates.put(id, StoredTemplate { id, template });
            self.rollouts.edit(&pool.name, |rollout| {
                if rollout.new.number == RevisionNumber::default() {
                    number_revisions(rollout, id);
                }
                // A leader may have died between deleting a template and storing this.
                rollout.history.retain(|it| self.templates.contains_key(&it.template));
            });
            let Some(rollout) = self.next_rollout(pool, now) else { continue };
            self.rollouts.put(pool.name.clone(), rollout);
            self.pools.entry(pool.name.clone()).or_default().credit = 100;
        }
        let revisions = self.rollouts.values().flat_map(Rollout::revisions);
        let used = BTreeSet::from_iter(revisions.map(|it| it.template));
        for id in self.templates.keys_where(|it| !used.contains(&it.id)) {
            self.templates.remove(&id);
        }
    }

    /// `None` if the pool's rollout is aimed at its image and settings already.
    pub(crate) fn next_rollout(&self, pool: &Pool, now: Time) -> Option<Rollout> {
        let (last, template) = (self.rollouts.get(&pool.name), Template::of(pool));
        let is_aimed = |it: &Rollout| {
            it.new.image == pool.image && self.template_of(&it.new) == Some(&template)
        };
        (!last.is_some_and(is_aimed)).then(|| self.rollout_to(pool, None, now))
    }

    /// `moved` is the digest that the pool's tag has been found to mean now.
    pub(super) fn rollout_to(&self, pool: &Pool, moved: Option<&ImageRef>, now: Time) -> Rollout {
        let (last, template) = (self.rollouts.get(&pool.name), Template::of(pool));
        // A tag that is in use, or kept for an undo, goes on meaning what it did.
        let is_it = |it: &&Revision| match moved {
            Some(digest) => it.reference() == digest,
            None => it.image == pool.image || *it.reference() == pool.image,
        };
        let own = last.and_then(|last| last.revisions().find(is_it));
        // Another pool's word counts only for an image that it runs, or is moving to.
        let coming = self.rollouts.values().filter(|it| !it.is_called_off()).map(|it| &it.new);
        let mut others = self.rollouts.values().map(Rollout::base).chain(coming);
        let unknown = Revision { pinned: moved.cloned(), ..Revision::new(pool.image.clone()) };
        let known = own.or_else(|| others.find(is_it)).cloned().unwrap_or(unknown);
        let mut new = Revision {
            number: RevisionNumber(last.map_or(0, |it| it.new.number.0).saturating_add(1)),
            image: pool.image.clone(),
            template: self.id_of(&template, &pool.name),
            created: Some(now),
            change: String::new(),
            called_off: None,
            is_trusted: own.is_some_and(|it| it.is_trusted),
            tally: Tally::default(),
            ..known
        };
        let Some(last) = last else { return Rollout::done(pool.name.clone(), new, now) };
        let base = last.base();
        let image = match (base.image == new.image, base.reference() == new.reference()) {
            (false, _) => "image",
            (true, false) => "the tag moved",
            (true, true) => "",
        };
        let settings = self.template_of(base).map(|it| differing_keys(it, &template));
        let changes = [image].into_iter().chain(settings.as_deref());
        new.change = Vec::from_iter(changes.filter(|it| !it.is_empty())).join(", ");
        aim_at(last, new, now)
    }

    /// The id that a template has, or would be given.
    fn id_of(&self, template: &Template, pool: &PoolName) -> TemplateId {
        let present = self.rollouts.get(pool).and_then(|it| self.templates.get(&it.new.template));
        let same =
            present.into_iter().chain(self.templates.values()).find(|it| it.template == *template);
        let next = || self.templates.keys().last().map_or(0, |it| it.0).wrapping_add(1);
        same.map_or_else(|| TemplateId(next()), |it| it.id)
    }

    pub(crate) fn template_of(&self, revision: &Revision) -> Option<&Template> {
        self.templates.get(&revision.template).map(|it| &it.template)
    }
}

/// Release 0.1.0 stored only images, and gave both of them the pool's present settings.
fn number_revisions(rollout: &mut Rollout, template: TemplateId) {
    if let Some(old) = &mut rollout.old {
        (old.number, old.template, old.is_trusted) = (RevisionNumber(1), template, true);
    }
    let number = RevisionNumber(1 + u32::from(rollout.old.is_some()));
    (rollout.new.number, rollout.new.template) = (number, template);
}
