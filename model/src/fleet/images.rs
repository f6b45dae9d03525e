//! How a pool takes a new image, and how nodes log in to fetch one.

use std::fmt;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::base::SecretFile;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct RolloutPolicy {
    pub strategy: Strategy,
    /// If this is false, a rollout waits for `tartfleet rollout promote`.
    pub auto_promote: bool,
    /// If this is false, a tag that moves is only reported, until `tartfleet rollout refresh`.
    pub follow_tag: bool,
    /// A script that must pass in a VM of a new image before any job gets that image.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub smoke_test: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum Strategy {
    /// The new image gets a growing share of the jobs, and is judged by their results.
    Canary,
    /// All jobs switch at once, when every node holds the new image.
    BlueGreen,
}

impl Default for RolloutPolicy {
    fn default() -> Self {
        Self { strategy: Strategy::Canary, auto_promote: true, follow_tag: true, smoke_test: None }
    }
}

impl RolloutPolicy {
    pub fn is_default(&self) -> bool {
        *self == Self::default()
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Registry {
    /// As an image's name has it before the first slash, such as ghcr.io.
    pub host: String,
    #[schemars(with = "super::schema::Text")]
    pub username: String,
    pub password_file: SecretFile,
}

/// The login itself. It can be neither printed nor serialised.
#[derive(Clone)]
pub struct RegistryLogin {
    pub username: String,
    pub password: String,
}

impl fmt::Debug for RegistryLogin {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("RegistryLogin(..)")
    }
}
