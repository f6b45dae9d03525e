//! Each pool's rollout from one revision to the next, and which node holds which image.
//!
//! A revision is an image together with the pool's settings. A pending runner is placed by either
//! revision, and gets one that its node holds when it is bound. So a rollout makes no job wait.
//!
//! | File | Decides |
//! |---|---|
//! | `revisions` | What a pool's next revision is, and which old ones are remembered |
//! | `stages` | When a rollout moves on, and when its results stop it |
//! | `evidence` | What each start, job and smoke test says of a revision |
//! | `actions` | What an operator's `pause`, `resume`, `promote` and `undo` do |
//! | `tags` | Whether an image's tag has moved |
//! | `specs` | Which revision each runner gets |
//! | `needs` | Which images each node should hold, and whose turn it is to fetch one |
//! | `disks`, `allotment` | Which images a node holds when its disk has no room for all |

mod actions;
mod allotment;
mod disks;
mod evidence;
mod needs;
mod revisions;
mod specs;
pub mod stages;
mod tags;

use std::{
    collections::{BTreeMap, BTreeSet},
    mem,
    ops::Deref,
};

pub use actions::RolloutError;
use serde::{Deserialize, Serialize};
use tartfleet_model::base::{ImageRef, NodeName, PoolName, Time};
use tartfleet_model::fleet::Fleet;
use tartfleet_model::rollout::{PauseState, Revision, Rollout, Stage, Template, TemplateId};
use tartfleet_model::view::EventKind;

use super::{clock::not_ahead, events::NewEvent};
use crate::table::{Changed, Table};

/// The credit that one runner of a new revision costs.
const ONE_RUNNER: u32 = 100;

#[derive(Debug, Default)]
pub struct Images {
    rollouts: Table<PoolName, Rollout>,
    templates: Table<TemplateId, StoredTemplate>,
    canaries: BTreeMap<PoolName, Canary>,
    look_ups: BTreeMap<ImageRef, tags::LookUp>,
    pull_slots: needs::PullSlots,
    disks: allotment::Disks,
    changes: ImageChanges,
}

/// The settings of a revision. Revisions that have the same settings share one.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct StoredTemplate {
    pub(crate) id: TemplateId,
    template: Template,
}

/// What this leader remembers of the trial of a pool's new revision.
#[derive(Debug, Default)]
struct Canary {
    /// Each binding adds the rollout's percentage. At [`ONE_RUNNER`], that runner gets the new
    /// revision.
    credit: u32,
    /// Up to two nodes where the new image has failed since it last worked.
    failed_on: BTreeSet<NodeName>,
}

/// What a change to the images means for the other owners.
#[derive(Debug, Default)]
pub struct ImageChanges {
    /// Whether every node's assignment may have changed.
    pub touches_all: bool,
    pub touched: Vec<NodeName>,
    pub events: Vec<NewEvent>,
}

impl Deref for Images {
    type Target = Table<PoolName, Rollout>;

    fn deref(&self) -> &Self::Target {
        &self.rollouts
    }
}

impl Images {
    pub fn load(&mut self, rollout: Rollout) {
        self.rollouts.load(rollout.pool.clone(), rollout);
    }

    pub fn load_template(&mut self, stored: StoredTemplate) {
        self.templates.load(stored.id, stored);
    }

    /// Every pool's revisions, past ones included.
    pub fn revisions(&self) -> impl Iterator<Item = &Revision> + Clone {
        self.values().flat_map(Rollout::revisions)
    }

    pub fn template_of(&self, revision: &Revision) -> Option<&Template> {
        self.templates.get(&revision.template).map(|stored| &stored.template)
    }

    /// Has every node's images, and its turns to fetch them, worked out afresh.
    pub fn reconsider_all_nodes(&mut self) {
        self.reconsider_pulls();
        self.changes.touches_all = true;
    }

    pub fn forget_removed_pools(&mut self, fleet: &Fleet) {
        self.canaries.retain(|pool, _| fleet.pool(pool).is_some());
    }

    pub fn mend_times(&mut self, now: Time) {
        self.rollouts.edit_all(|rollout| {
            let periods = rollout.failures.0.iter_mut().chain(&mut rollout.slow_jobs.0);
            let times = periods.map(|period| &mut period.began).chain([&mut rollout.stage_began]);
            times.for_each(not_ahead(now));
        });
    }

    pub fn take_changes(&mut self) -> ImageChanges {
        mem::take(&mut self.changes)
    }

    pub fn take_changed_rollouts(&mut self) -> Changed<PoolName, Rollout> {
        self.rollouts.take_changed()
    }

    pub fn take_changed_templates(&mut self) -> Changed<TemplateId, StoredTemplate> {
        self.templates.take_changed()
    }

    fn canary(&mut self, pool: &PoolName) -> &mut Canary {
        self.canaries.entry(pool.clone()).or_default()
    }

    /// Changes a rollout, and notes whether nodes or people have to hear of that. An event is dated
    /// `at`.
    fn edit(&mut self, pool: &PoolName, at: Time, edit: impl FnOnce(&mut Rollout)) {
        let Some(old) = self.rollouts.get(pool).cloned() else { return };
        let has_changed = self.rollouts.edit(pool, edit);
        let Some(new) = self.rollouts.get(pool).filter(|_| has_changed) else { return };
        let is_news = new.new.number != old.new.number
            || new.base().number != old.base().number
            || new.brake != old.brake
            || new.stage != old.stage;
        if is_news {
            self.changes.events.push(NewEvent::new(EventKind::Rollout, pool, &progress(new), at));
        }
        if concerns_nodes(&old, new) {
            self.reconsider_all_nodes();
        }
    }
}

/// Whether going from `old` to `new` can change which images a node should hold.
fn concerns_nodes(old: &Rollout, new: &Rollout) -> bool {
    let image = |revision: &Revision| (revision.pinned.clone(), revision.too_old.clone());
    !old.revisions().map(image).eq(new.revisions().map(image))
        || old.brake != new.brake
        || (old.stage == Stage::Done) != (new.stage == Stage::Done)
}

fn progress(rollout: &Rollout) -> String {
    let failure =
        rollout.last_failure.as_ref().filter(|_| rollout.brake == Some(PauseState::Halted));
    let state = match (rollout.brake, failure.or(rollout.slowdown.as_ref())) {
        (Some(brake), Some(why)) => format!("{brake}: {why}"),
        (Some(PauseState::Undone), _) => format!("undone, to revision {}", rollout.base().number),
        (Some(brake), None) => brake.to_string(),
        (None, _) => rollout.stage.to_string(),
    };
    format!("{}: {state}", rollout.new.title())
}
