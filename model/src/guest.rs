//! What a pool lets its guests reach, and what it gives their jobs.

use std::{collections::BTreeMap, fmt};

use ipnet::Ipv4Net;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{EnvName, FolderName, HostPath};

/// Confines a guest to the public internet, with neither the host nor its network in reach.
#[derive(
    Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema,
)]
#[serde(deny_unknown_fields)]
pub struct Softnet {
    /// Networks that it may reach all the same.
    #[serde(default)]
    #[schemars(with = "Vec<String>")]
    pub allow: Vec<Ipv4Net>,
}

/// A folder of the host's that a guest may read, at `/Volumes/My Shared Files/NAME`.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Folder {
    pub name: FolderName,
    pub path: HostPath,
}

/// All that a guest is given when its runner is wanted. It goes in on standard input.
#[derive(Clone, Debug)]
pub struct HandOver {
    pub jit_config: JitConfig,
    /// For the job's environment.
    pub env: BTreeMap<EnvName, String>,
    /// A script to run as the job's first step. If it fails, so does the job.
    pub before_job: Option<String>,
}

/// A runner's credentials. It can be neither printed nor serialised, so it reaches no log or store.
#[derive(Clone)]
pub struct JitConfig(String);

impl JitConfig {
    pub fn new(encoded: String) -> Self {
        Self(encoded)
    }

    pub fn expose(&self) -> &str {
        &self.0
    }
}

impl fmt::Debug for JitConfig {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("JitConfig(..)")
    }
}
