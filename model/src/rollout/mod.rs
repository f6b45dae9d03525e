//! The rollout that takes a pool from one revision to the next.
//!
//! - `revision`: one version of a pool's image and settings.

mod revision;

pub use revision::{Revision, RevisionNumber, RolloutCounts, RunnerRevision, Template, TemplateId};

use serde::{Deserialize, Serialize};

use crate::base::{Comparison, ImageRef, PoolName, Time};
use crate::view::Problem;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Rollout {
    pub pool: PoolName,
    /// What `fleet.yaml` asks for.
    pub new: Revision,
    /// What the pool runs until the rollout is done, and after an undo. `None` if it has had no other.
    pub old: Option<Revision>,
    /// The pool's other revisions, the newest first.
    #[serde(default)]
    pub history: Vec<Revision>,
    pub stage: Stage,
    pub stage_began: Time,
    /// `None` while the rollout proceeds.
    pub brake: Option<PauseState>,
    /// Starts of the new revision that have failed since the last that worked.
    pub failures_in_a_row: u32,
    /// Why the last of those starts failed, or whatever else has halted the rollout.
    pub last_failure: Option<String>,
    #[serde(default)]
    pub has_passed_smoke_test: bool,
    /// Whether an operator has vouched for the new revision. Its results are then not judged.
    #[serde(default)]
    pub is_promoted: bool,
    /// These compare the new revision's jobs with the old one's: first for failures, and then,
    /// among the jobs that passed, for slowness.
    #[serde(default)]
    pub failures: Comparison,
    #[serde(default)]
    pub slow_jobs: Comparison,
    /// The evidence, while the rollout is paused because its jobs are slow.
    #[serde(default)]
    pub slowdown: Option<String>,
    /// Whether an operator has resumed the rollout after such a pause.
    #[serde(default)]
    pub accepts_slowdown: bool,
    /// The digest that the new revision's tag has moved to, while the pool does not follow it.
    #[serde(default)]
    pub tag_moved_to: Option<ImageRef>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, strum::Display)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum Stage {
    /// No node holds the new image yet.
    Fetching,
    /// The pool's smoke test has yet to pass.
    Testing,
    /// A blue-green pool waits for the other nodes to fetch the image, or for `promote`.
    Staged,
    Canary,
    Half,
    /// Every job gets the new image, except on nodes that have yet to fetch it.
    Finishing,
    Done,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, strum::Display)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum PauseState {
    /// The share of jobs stays as it is, and no more nodes fetch the image.
    Paused,
    /// The new image failed, and every job gets the old one.
    Halted,
    /// An operator went back to the old one.
    Undone,
}

/// What an operator can do to a rollout.
#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::Display)]
#[strum(serialize_all = "snake_case")]
pub enum RolloutAction {
    Pause,
    Resume,
    Undo,
    /// Skip what is left of the trial.
    Promote,
    /// Look the image's tag up now, and follow it if it has moved.
    Refresh,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct RolloutView {
    #[serde(flatten)]
    pub rollout: Rollout,
    /// The percentage of jobs that get the new image.
    pub share: u32,
    /// How many nodes could run the image, how many have it, and the progress of those fetching it.
    pub nodes: u32,
    pub fetched: u32,
    pub fetching: Vec<String>,
    /// Whether it goes no further until `rollout promote`.
    pub awaits_promotion: bool,
    pub problem: Option<Problem>,
    pub holders: Vec<Holders>,
    /// `None` if the image has no tag to look up.
    pub tag: Option<TagView>,
}

/// How many nodes hold a revision's image.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
pub struct Holders {
    pub revision: RevisionNumber,
    pub nodes: u32,
}

/// This leader's last look-up of a tag.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize)]
pub struct TagView {
    pub is_being_looked_up: bool,
    pub looked_up: Option<Time>,
    pub error: Option<String>,
}

impl Rollout {
    /// A finished rollout, for a revision that takes effect at once.
    pub fn done(pool: PoolName, new: Revision, now: Time) -> Self {
        Self {
            pool,
            new,
            old: None,
            history: Vec::new(),
            stage: Stage::Done,
            stage_began: now,
            brake: None,
            failures_in_a_row: 0,
            last_failure: None,
            has_passed_smoke_test: false,
            is_promoted: false,
            failures: Comparison::default(),
            slow_jobs: Comparison::default(),
            slowdown: None,
            accepts_slowdown: false,
            tag_moved_to: None,
        }
    }

    /// Whether every job gets the new revision, and nothing is left to do.
    pub fn is_settled(&self) -> bool {
        self.stage == Stage::Done && !self.is_called_off()
    }

    /// Whether the rollout was halted or undone, so that no job may get the new image.
    pub fn is_called_off(&self) -> bool {
        matches!(self.brake, Some(PauseState::Halted | PauseState::Undone))
    }

    /// The percentage of jobs that get the new image.
    pub fn share(&self) -> u32 {
        match self.stage {
            _ if self.is_called_off() => 0,
            Stage::Fetching | Stage::Testing | Stage::Staged => 0,
            Stage::Canary => 10,
            Stage::Half => 50,
            Stage::Finishing | Stage::Done => 100,
        }
    }

    /// The revision that runners are placed by. It is the old one until every node holds the new
    /// image, so that no job waits for a pull.
    pub fn base(&self) -> &Revision {
        self.old
            .as_ref()
            .filter(|_| self.stage != Stage::Done || self.is_called_off())
            .unwrap_or(&self.new)
    }

    /// The new image, while it has a share of the jobs and is not yet the base.
    pub fn on_trial(&self) -> Option<&Revision> {
        (self.stage != Stage::Done && self.share() > 0).then_some(&self.new)
    }

    /// Says how `after` differs in the images that it runs, if it does.
    pub fn change_to(&self, after: &Self) -> Option<String> {
        let names: [fn(&Revision) -> String; 2] =
            [|revision| revision.image.to_string(), Revision::title];
        // Pinning or unpinning a tag does not change the image, so digests count only if all have
        // one.
        let mut all = [self, after].into_iter().flat_map(|rollout| [rollout.base(), &rollout.new]);
        let is_pinned = all.all(|revision| revision.pinned.is_some());
        names.into_iter().take(1 + usize::from(is_pinned)).find_map(|name| {
            let (from, to) = (self.state(name), after.state(name));
            (from != to).then(|| format!("move pool {} from {from} to {to}", self.pool))
        })
    }

    fn state(&self, name: fn(&Revision) -> String) -> String {
        let (base, new) = (name(self.base()), name(&self.new));
        match self.brake {
            Some(brake) => format!("{base} with the rollout of {new} {brake}"),
            None if self.stage == Stage::Done => new,
            None => format!("{base} with {new} rolling out, at {}% of jobs", self.share()),
        }
    }

    /// The revision that a VM of `image` has. Several may share an image, and then the one in use counts.
    pub fn revision_of(&self, image: &ImageRef) -> Option<&Revision> {
        [self.base()]
            .into_iter()
            .chain(self.revisions())
            .find(|revision| revision.reference() == image)
    }

    /// The new revision, the old one, and then the history.
    pub fn revisions(&self) -> impl Iterator<Item = &Revision> + Clone {
        [&self.new].into_iter().chain(&self.old).chain(&self.history)
    }

    pub fn revisions_mut(&mut self) -> impl Iterator<Item = &mut Revision> {
        [&mut self.new].into_iter().chain(&mut self.old).chain(&mut self.history)
    }
}
