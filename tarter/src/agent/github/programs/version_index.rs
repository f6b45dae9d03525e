//! What each pool's GitHub last offered, and what each image was seen to have.
//!
//! It is saved across restarts, but all of it can be learnt again, so a damaged file is no error.

use std::{fs, io, path::Path};

use serde::{Deserialize, Serialize};
use tartfleet_model::base::{ImageRef, PoolName};
use tartfleet_model::github::{PoolProgram, RunnerProgram};

use super::GuestProgram;

/// The most pools, and the most images, that are remembered. The least recently seen are forgotten
/// first.
const MOST_REMEMBERED: usize = 256;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct VersionIndex {
    pools: Vec<Offer>,
    images: Vec<ImageVersion>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
struct Offer {
    last: PoolProgram,
    /// Whether the latest assignment had the pool or its image. If not, it may have been removed.
    in_use: bool,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
struct ImageVersion {
    image: ImageRef,
    /// What the VM was cloned from: a digest, or the name of a local VM.
    source: String,
    own: GuestProgram,
}

impl VersionIndex {
    pub fn load(path: &Path) -> Self {
        let read = || io::Result::Ok(serde_json::from_slice(&fs::read(path)?)?);
        read().unwrap_or_else(|error| {
            if error.kind() != io::ErrorKind::NotFound {
                tracing::warn!(path = %path.display(), %error, "ignoring a damaged file");
            }
            Self::default()
        })
    }

    /// Records each pool's release. A pool that is left out keeps its last one, as its GitHub may
    /// only be out of reach.
    pub fn announce(&mut self, programs: &[PoolProgram], images: &[ImageRef]) {
        self.pools.retain(|old| programs.iter().all(|new| new.pool != old.last.pool));
        self.pools.iter_mut().for_each(|old| old.in_use = images.contains(&old.last.image));
        let offers = programs.iter().map(|new| Offer { last: new.clone(), in_use: true });
        self.pools.splice(..0, offers);
        self.pools.truncate(MOST_REMEMBERED.max(programs.len()));
    }

    pub fn release(&self, pool: &PoolName) -> Option<&RunnerProgram> {
        self.pools.iter().find(|offer| offer.last.pool == *pool).map(|offer| &offer.last.program)
    }

    pub fn learn(&mut self, image: &ImageRef, source: &str, own: &GuestProgram) {
        let version =
            ImageVersion { image: image.clone(), source: source.into(), own: own.clone() };
        if !self.images.contains(&version) {
            self.images.retain(|old| old.image != *image);
            self.images.insert(0, version);
            self.images.truncate(MOST_REMEMBERED);
        }
    }

    /// Returns what an earlier clone of `source` had. Only a digest is trusted, as a local VM can
    /// be changed under its name.
    pub fn recall(&self, source: &str) -> Option<&GuestProgram> {
        let sure = |version: &&ImageVersion| {
            !version.image.is_local() && version.own != GuestProgram::Slow
        };
        self.images
            .iter()
            .filter(sure)
            .find(|version| version.source == source)
            .map(|version| &version.own)
    }

    /// The releases that are newer than what their pools' images were last seen to have.
    pub fn lacking(&self) -> impl Iterator<Item = &RunnerProgram> {
        let behind = |pool: &&PoolProgram| {
            let seen = self.images.iter().find(|version| version.image == pool.image);
            seen.is_some_and(|seen| seen.own.is_older_than(&pool.program))
        };
        let pools = self.pools.iter().filter(|offer| offer.in_use).map(|offer| &offer.last);
        pools.filter(behind).map(|pool| &pool.program)
    }
}

#[cfg(test)]
mod tests {
    use super::{
        super::choice::tests::{own, program},
        *,
    };

    const TAG: &str = "registry.example.com/ci/xcode:26";

    #[test]
    fn a_release_is_lacking_only_while_an_image_in_use_is_known_to_be_behind() {
        let (pool, image): (PoolName, ImageRef) = ("macos".parse().unwrap(), TAG.parse().unwrap());
        let offer = PoolProgram { pool: pool.clone(), image: image.clone(), program: program(5) };
        let mut index = VersionIndex::default();
        index.announce(&[offer], &[]);
        assert_eq!(index.lacking().count(), 0, "the image has not been seen");
        index.learn(&image, "new", &own(5));
        assert_eq!(index.lacking().count(), 0, "the image is current");
        index.learn(&image, "old", &own(4));
        index.announce(&[], &[image]);
        assert_eq!(index.lacking().count(), 1, "GitHub is out of reach");
        index.announce(&[], &[]);
        assert_eq!(index.lacking().count(), 0, "the pool may be gone");
        assert_eq!(index.release(&pool), Some(&program(5)), "or it may not");
    }

    #[test]
    fn only_an_answer_from_the_same_digest_is_relied_on() {
        for (image, own, source, relied_on) in [
            (TAG, own(1), "seen", true),
            (TAG, GuestProgram::Missing, "seen", true),
            (TAG, own(1), "moved", false),
            (TAG, GuestProgram::Slow, "seen", false),
            ("seen", own(1), "seen", false),
        ] {
            let mut index = VersionIndex::default();
            index.learn(&image.parse().unwrap(), "seen", &own);
            assert_eq!(index.recall(source), relied_on.then_some(&own), "{image} {source}");
        }
    }
}
