//! What a pool lets its guests reach, and what it gives their jobs.

use std::{collections::BTreeMap, fmt, net::Ipv4Addr};

use ipnet::Ipv4Net;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{DiskSize, DisplaySize};
use crate::base::{EnvName, FolderName, HostPath, SecretFile};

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
    /// The guest's DNS servers. Left out, they are the image's own, or else public ones.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(with = "Vec<String>")]
    pub dns: Vec<Ipv4Addr>,
}

impl Softnet {
    /// Whether a guest can send packets to this address.
    pub fn reaches(&self, address: Ipv4Addr) -> bool {
        let is_local = address.is_private()
            || address.is_link_local()
            || address.is_unspecified()
            || SHARED_ADDRESSES.contains(&address);
        let is_no_server =
            address.is_loopback() || address.is_multicast() || address.is_broadcast();
        !is_no_server && (!is_local || self.allow.iter().any(|network| network.contains(&address)))
    }
}

/// The range that carriers' NAT and VPNs such as Tailscale use.
const SHARED_ADDRESSES: Ipv4Net = Ipv4Net::new_assert(Ipv4Addr::new(100, 64, 0, 0), 10);

/// How a pool's VMs differ from their image, apart from cores and memory. [`Pool`](crate::fleet::Pool)
/// describes each field.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(default)]
pub struct GuestSettings {
    pub disk_size: Option<DiskSize>,
    pub display: Option<DisplaySize>,
    pub random_serial: bool,
    pub remote_login: bool,
    pub screen_sharing: bool,
    pub privacy_grants: bool,
}

impl GuestSettings {
    pub fn is_default(&self) -> bool {
        *self == Self::default()
    }
}

/// A folder of the host's that a guest may read, at `/Volumes/My Shared Files/NAME`.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Folder {
    pub name: FolderName,
    pub path: HostPath,
}

/// What a pool's jobs get from the controller's secrets folder. Each entry names a variable and a file.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct PoolSecrets {
    /// Each variable holds the text of its file.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    #[schemars(with = "BTreeMap<String, String>")]
    pub env: BTreeMap<EnvName, SecretFile>,
    /// Each variable holds the path of a copy of its file in the guest.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    #[schemars(with = "BTreeMap<String, String>")]
    pub files: BTreeMap<EnvName, SecretFile>,
}

impl PoolSecrets {
    pub fn is_empty(&self) -> bool {
        self.env.is_empty() && self.files.is_empty()
    }

    pub fn iter(&self) -> impl Iterator<Item = (&EnvName, &SecretFile)> {
        self.env.iter().chain(&self.files)
    }
}

/// The contents of [`PoolSecrets`]. They can be neither printed nor serialised.
#[derive(Clone, Default)]
pub struct SecretValues {
    pub env: BTreeMap<EnvName, String>,
    pub files: BTreeMap<EnvName, Vec<u8>>,
}

impl fmt::Debug for SecretValues {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("SecretValues(..)")
    }
}

/// Everything that a guest is given when its runner is wanted. It is sent on standard input.
#[derive(Clone, Debug)]
pub struct HandOver {
    pub jit_config: JitConfig,
    /// Variables for the job's environment.
    pub env: BTreeMap<EnvName, String>,
    /// A script to run as the job's first step. If it fails, so does the job.
    pub before_job: Option<String>,
    pub secrets: SecretValues,
    /// A script to run in place of the runner. Such a VM is given nothing else but `env`.
    pub smoke_test: Option<String>,
}

impl HandOver {
    /// A hand-over with only the runner's credentials.
    pub fn of(jit_config: JitConfig) -> Self {
        let secrets = SecretValues::default();
        Self { jit_config, env: BTreeMap::new(), before_job: None, secrets, smoke_test: None }
    }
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
