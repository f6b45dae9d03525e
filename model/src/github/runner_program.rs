//! The program that talks to GitHub from inside a VM. GitHub stops giving jobs to old versions.

use semver::Version;
use serde::{Deserialize, Serialize};

use crate::base::{Checksum, ImageRef, PoolName};

/// A release for macOS on Apple silicon, as a `.tar.gz`.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct RunnerProgram {
    pub version: Version,
    pub sha256: Checksum,
}

/// The release that a pool's GitHub offers. The copy in the image is used unless it is older.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct PoolProgram {
    pub pool: PoolName,
    pub image: ImageRef,
    pub program: RunnerProgram,
}
