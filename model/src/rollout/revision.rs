//! One state of a pool as its guests see it: an image, and the settings that go with that image.

use std::{collections::BTreeMap, fmt};

use semver::Version;
use serde::{Deserialize, Serialize};

use super::PauseState;
use crate::base::{EnvName, ImageRef, Memory, Resources, Time};
use crate::fleet::Pool;
use crate::runner::{DiskSize, DisplaySize, GuestSettings, RunnerSpec};

/// Counts a pool's revisions from 1. Release 0.1.0 gave none, which reads as 0.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct RevisionNumber(pub u32);

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct TemplateId(pub u32);

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Revision {
    #[serde(default)]
    pub number: RevisionNumber,
    /// The image as it is written in `fleet.yaml`.
    pub image: ImageRef,
    /// The digest that the image resolved to. Every node runs this, even if the tag moves.
    pub pinned: Option<ImageRef>,
    /// The template is stored separately, as many revisions and pools may share a large one.
    #[serde(default)]
    pub template: TemplateId,
    #[serde(default)]
    pub created: Option<Time>,
    /// How it differs from what the pool ran when it was made, as in "image, env".
    #[serde(default)]
    pub change: String,
    /// Whether it has ever started a job.
    pub proven: bool,
    /// Whether its image once had all of the pool's jobs, so that going back to it needs no trial.
    #[serde(default)]
    pub is_trusted: bool,
    /// For an earlier revision, whether it was halted or undone.
    #[serde(default)]
    pub called_off: Option<PauseState>,
    /// The newest macOS that has been found too old to host it.
    pub too_old: Option<Version>,
    /// The results of the jobs that started while its rollout was under way.
    pub tally: RolloutCounts,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct RolloutCounts {
    pub jobs_started: u32,
    pub failed_starts: u32,
    pub jobs_passed: u32,
    pub jobs_failed: u32,
}

/// The settings that belong to a revision. [`Pool`] describes each field.
///
/// Settings that only an admin may change are left out, or an undo could lift a restriction.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Template {
    cpu: u32,
    memory: Memory,
    disk_size: Option<DiskSize>,
    display: Option<DisplaySize>,
    random_serial: bool,
    privacy_grants: bool,
    pub env: BTreeMap<EnvName, String>,
    pub before_job: Option<String>,
}

/// Which revision a runner has. It outlives the revision, so that `why` can still name it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct RunnerRevision {
    pub number: RevisionNumber,
    /// The image as it is written in `fleet.yaml`.
    pub image: ImageRef,
    /// Whether the revision had only a share of the pool's jobs.
    pub is_canary: bool,
}

impl fmt::Display for RevisionNumber {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

impl Revision {
    pub fn new(image: ImageRef) -> Self {
        Self {
            number: RevisionNumber::default(),
            image,
            pinned: None,
            template: TemplateId::default(),
            created: None,
            change: String::new(),
            proven: false,
            is_trusted: false,
            called_off: None,
            too_old: None,
            tally: RolloutCounts::default(),
        }
    }

    /// The name to fetch it and to run it by.
    pub fn reference(&self) -> &ImageRef {
        self.pinned.as_ref().unwrap_or(&self.image)
    }

    /// Its image as people are shown it.
    pub fn title(&self) -> String {
        self.image.with_short_digest(self.reference())
    }
}

impl Template {
    pub fn of(pool: &Pool) -> Self {
        let Pool { cpu, memory, disk_size, display, random_serial, privacy_grants, .. } = *pool;
        let (env, before_job) = (pool.env.clone(), pool.before_job.clone());
        Self { cpu, memory, disk_size, display, random_serial, privacy_grants, env, before_job }
    }

    pub fn resources(&self) -> Resources {
        Resources { slots: 1, cpu: self.cpu, memory: self.memory }
    }

    /// Returns `spec` with this template's settings in place of its own.
    pub fn shape(&self, spec: RunnerSpec) -> RunnerSpec {
        let Self { cpu, memory, disk_size, display, random_serial, privacy_grants, .. } = *self;
        let guest =
            GuestSettings { disk_size, display, random_serial, privacy_grants, ..spec.guest };
        spec.with(|spec| {
            spec.cpu = cpu;
            spec.memory = memory;
            spec.guest = guest;
        })
    }
}
