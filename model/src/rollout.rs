//! A pool's image, and its way from one to the next.

use semver::Version;
use serde::{Deserialize, Serialize};

use crate::{ImageRef, PoolName, Time};

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Rollout {
    pub pool: PoolName,
    /// The image that `fleet.yaml` names.
    pub new: Release,
    /// What the pool ran before, which nodes keep for an undo. `None` for its first image.
    pub old: Option<Release>,
    pub stage: Stage,
    pub stage_began: Time,
    /// `None` while it goes on by itself.
    pub brake: Option<Brake>,
    /// Starts of the new image that have failed since the last that worked, and how the last did.
    pub failures_in_a_row: u32,
    pub last_failure: Option<String>,
}

/// One image as a pool runs it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Release {
    /// As `fleet.yaml` wrote it.
    pub image: ImageRef,
    /// What the first node to hold it found it to be. Every node runs this, however the tag moves.
    pub pinned: Option<ImageRef>,
    /// Whether it has ever started a job.
    pub proven: bool,
    /// The newest macOS that has been found too old to host it.
    pub too_old: Option<Version>,
    /// Of the jobs that started while the rollout was under way.
    pub tally: Tally,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Tally {
    pub jobs_started: u32,
    pub failed_starts: u32,
    pub jobs_passed: u32,
    pub jobs_failed: u32,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, strum::Display)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum Stage {
    /// No node holds the new image yet.
    Fetching,
    Canary,
    Half,
    /// Every job gets the new image, except on nodes that have yet to fetch it.
    Finishing,
    Done,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, strum::Display)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum Brake {
    /// It stays at its share, and no more nodes fetch.
    Paused,
    /// The new image failed, and every job gets the old one.
    Halted,
    /// An operator went back to the old one.
    Undone,
}

/// What an operator can do to a rollout.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Steer {
    Pause,
    Resume,
    Undo,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct RolloutView {
    #[serde(flatten)]
    pub rollout: Rollout,
    /// The percentage of jobs that get the new image.
    pub share: u32,
    /// Of the nodes that could run it, how many have it, and what those that are at it have to say.
    pub nodes: u32,
    pub fetched: u32,
    pub fetching: Vec<String>,
}

impl Release {
    pub fn new(image: ImageRef) -> Self {
        Self { image, pinned: None, proven: false, too_old: None, tally: Tally::default() }
    }

    /// The name to fetch it and to run it by.
    pub fn reference(&self) -> &ImageRef {
        self.pinned.as_ref().unwrap_or(&self.image)
    }
}

impl Rollout {
    /// Whether the new image is barred, rather than merely on its way.
    pub fn is_called_off(&self) -> bool {
        matches!(self.brake, Some(Brake::Halted | Brake::Undone))
    }

    /// The percentage of jobs that get the new image.
    pub fn share(&self) -> u32 {
        match self.stage {
            _ if self.is_called_off() => 0,
            Stage::Fetching => 0,
            Stage::Canary => 10,
            Stage::Half => 50,
            Stage::Finishing | Stage::Done => 100,
        }
    }

    /// What runners are placed by. Until every node holds the new image that is the old one, so
    /// that no job waits for a pull.
    pub fn base(&self) -> &Release {
        self.old
            .as_ref()
            .filter(|_| self.stage != Stage::Done || self.is_called_off())
            .unwrap_or(&self.new)
    }

    /// The new image, while it has a share of the jobs and is not yet the base.
    pub fn on_trial(&self) -> Option<&Release> {
        (self.stage != Stage::Done && self.share() > 0).then_some(&self.new)
    }

    /// Says how `after` differs in what it runs, if it does.
    pub fn change_to(&self, after: &Self) -> Option<String> {
        let names: [fn(&Release) -> &ImageRef; 2] = [|it| &it.image, Release::reference];
        // A tag that merely comes to be pinned, or stops being so, means no other image.
        let is_pinned = self.releases().chain(after.releases()).all(|it| it.pinned.is_some());
        names.into_iter().take(1 + usize::from(is_pinned)).find_map(|name| {
            let (from, to) = (self.state(name), after.state(name));
            (from != to).then(|| format!("move pool {} from {from} to {to}", self.pool))
        })
    }

    fn state(&self, name: fn(&Release) -> &ImageRef) -> String {
        let (base, new) = (name(self.base()), name(&self.new));
        match self.brake {
            Some(brake) => format!("{base} with the rollout of {new} {brake}"),
            None if self.stage == Stage::Done => new.to_string(),
            None => format!("{base} with {new} rolling out, at {}% of jobs", self.share()),
        }
    }

    pub fn releases(&self) -> impl Iterator<Item = &Release> {
        self.old.iter().chain([&self.new])
    }

    pub fn releases_mut(&mut self) -> impl Iterator<Item = &mut Release> {
        self.old.iter_mut().chain([&mut self.new])
    }
}
