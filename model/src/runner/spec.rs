//! The VM that a runner gets.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::{Folder, GuestSettings, Softnet};
use crate::base::{ImageRef, Memory, Resources, Shared};
use crate::cache::CacheSettings;
use crate::node::Selector;
use crate::source::SourceKind;

/// The pool's settings when the runner was made. A later `apply` does not change a live VM.
pub type RunnerSpec = Shared<SpecFields>;

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct SpecFields {
    pub image: ImageRef,
    /// While it is pending during a rollout: the new image, for a node that holds only that.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub or_image: Option<ImageRef>,
    pub cpu: u32,
    pub memory: Memory,
    #[serde(with = "crate::base::as_text")]
    pub job_timeout: Duration,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub softnet: Option<Softnet>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub folders: Vec<Folder>,
    #[serde(default, skip_serializing_if = "Selector::is_empty")]
    pub selector: Selector,
    #[serde(default, skip_serializing_if = "GuestSettings::is_default")]
    pub guest: GuestSettings,
    /// A host name that the guest has to resolve before it gets its JIT config.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub must_resolve: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub cache: Option<CacheSettings>,
    /// Whose runner program the guest is to run.
    #[serde(default, skip_serializing_if = "SourceKind::is_default")]
    pub source: SourceKind,
}

impl RunnerSpec {
    /// A spec with the default network and no folders.
    pub fn new(image: ImageRef, cpu: u32, memory: Memory, job_timeout: Duration) -> Self {
        Self::from(SpecFields {
            image,
            or_image: None,
            cpu,
            memory,
            job_timeout,
            softnet: None,
            folders: Vec::new(),
            selector: Selector::default(),
            guest: GuestSettings::default(),
            must_resolve: None,
            source: SourceKind::default(),
            cache: None,
        })
    }

    pub fn images(&self) -> impl Iterator<Item = &ImageRef> {
        [&self.image].into_iter().chain(&self.or_image)
    }

    /// Whether the specs are equal apart from the revision. A pool has two during a rollout.
    pub fn is_like(&self, other: &Self) -> bool {
        let SpecFields {
            image,
            or_image: _,
            must_resolve: _,
            cpu,
            memory,
            job_timeout,
            softnet,
            folders,
            selector,
            guest,
            cache,
            source,
        } = &**self;
        if self == other {
            return true;
        }
        let same_template = *cpu == other.cpu && *memory == other.memory && *guest == other.guest;
        (same_template || *image != other.image)
            && *job_timeout == other.job_timeout
            && guest.remote_login == other.guest.remote_login
            && guest.screen_sharing == other.guest.screen_sharing
            && *softnet == other.softnet
            && *folders == other.folders
            && *selector == other.selector
            && *cache == other.cache
            && *source == other.source
    }

    #[inline]
    pub fn resources(&self) -> Resources {
        Resources { slots: 1, cpu: self.cpu, memory: self.memory }
    }
}
