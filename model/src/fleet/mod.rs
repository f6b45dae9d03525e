//! `fleet.yaml`: the desired state. This file has the fleet and its pools.
//!
//! - `images`, `node_group`, `owned`, `schedule`, `warm`: the other blocks of the file.
//! - `parse`: reads the file. `blanks`, `rules` and `size` validate it; `locate` finds a key's line.
//! - `quoting`: keeps a selector's values as they were written.
//! - `overlap`: finds pools that compete for the same jobs.
//! - `change`: describes what a new fleet changes. `reach` says which changes need an admin.
//! - `shared`: skips the `x-` keys that hold anchors.
//! - `print/`: the fleet as people read it. `hidden` takes out what a viewer may not see.
//! - `schema`: the JSON Schema for editors.
//! - `packing`: the compact form in which a large fleet is stored.

mod blanks;
mod change;
mod hidden;
mod images;
mod locate;
mod node_group;
mod overlap;
mod owned;
pub mod packing;
mod parse;
mod print;
mod quoting;
mod reach;
mod rules;
mod schedule;
pub(crate) mod schema;
mod shared;
mod size;
mod warm;

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

pub use change::keys as differing_keys;
pub use hidden::HIDDEN;
pub use images::{Registry, RegistryLogin, RolloutPolicy, Strategy};
pub use node_group::{Ec2, GroupSettings, Limits, NodeGroup, Scaling, WaitTarget};
pub use overlap::Overlap;
pub use owned::OwnedMacs;
pub use parse::{ConfigError, MAX_FILE_BYTES};
pub use print::{PrintError, Section, settings_yaml};
pub use reach::Grant;
pub use schedule::{InForce, Schedule, Switch};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
pub use warm::{FleetSize, Warm};

use crate::base::{
    EnvName, ImageRef, Label, Memory, PoolName, Resources, RunnerGroup, SecretFile, Time,
};
use crate::cache::{CacheBucket, CacheSettings};
use crate::github::GitHub;
use crate::gitlab::GitLab;
use crate::login::Access;
use crate::node::{NodeLabels, Selector};
use crate::runner::{
    DiskSize, DisplaySize, Folder, GuestSettings, PoolSecrets, RunnerSpec, Softnet, SpecFields,
};
use crate::source::{OLD_TARTER, SourceConfig, SourceKind};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Fleet {
    /// This or `gitlab` is for the pools that have neither block of their own.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub github: Option<GitHub>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub gitlab: Option<GitLab>,
    pub pools: Vec<Pool>,
    /// Logins that nodes are given for a pull, or to look a tag up.
    #[serde(default, deserialize_with = "may_be_blank", skip_serializing_if = "Vec::is_empty")]
    #[schemars(with = "Option<Vec<Registry>>")]
    pub registries: Vec<Registry>,
    /// Left out, each node has only the caches that its own jobs have written.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub cache_bucket: Option<CacheBucket>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub notifications: Option<Notifications>,
    /// Single sign-on. Left out, people need a join token.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub access: Option<Access>,
    /// The prices of the Macs that you own, for `cost`, `simulate` and `advise`.
    #[serde(default, deserialize_with = "may_be_blank", skip_serializing_if = "Vec::is_empty")]
    #[schemars(with = "Option<Vec<OwnedMacs>>")]
    pub owned_macs: Vec<OwnedMacs>,
    /// In order of preference.
    #[serde(default, deserialize_with = "may_be_blank")]
    #[schemars(with = "Option<Vec<NodeGroup>>")]
    pub node_groups: Vec<NodeGroup>,
    #[serde(default, deserialize_with = "may_be_blank")]
    #[schemars(with = "Option<Scaling>")]
    pub scaling: Scaling,
}

/// Where a pool learns how many jobs it has.
#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, strum::Display, JsonSchema,
)]
#[serde(rename_all = "kebab-case")]
#[strum(serialize_all = "kebab-case")]
pub enum Demand {
    #[default]
    ScaleSet,
    Webhook,
    /// The controller asks for the pending jobs. Every GitLab pool has this, and no other.
    Poll,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Pool {
    pub name: PoolName,
    pub image: ImageRef,
    #[serde(default, skip_serializing_if = "RolloutPolicy::is_default")]
    pub rollout: RolloutPolicy,
    #[serde(default = "default_cpu")]
    pub cpu: u32,
    #[serde(default = "default_memory")]
    pub memory: Memory,
    /// The least size of the VM's disk. Left out, it is the image's.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub disk_size: Option<DiskSize>,
    /// The size of the VM's screen. Left out, it is the image's.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub display: Option<DisplaySize>,
    /// Gives each VM a serial number of its own, in place of the image's.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub random_serial: bool,
    /// Leaves the guest's SSH server on.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub remote_login: bool,
    /// Leaves the guest's Screen Sharing on.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub screen_sharing: bool,
    /// Runs jobs under the guest agent. They get its privacy grants, and also its lower priority.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub privacy_grants: bool,
    /// Lets developers hold and enter the VMs of their own jobs, unless the pool has `secrets`.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub developer_access: bool,
    /// Has GitHub run a job again, once, if it died with its Mac or its VM. Needs Actions: write.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub retry_lost_jobs: bool,
    #[serde(default)]
    pub demand: Demand,
    /// Includes the pool's name.
    #[serde(default, deserialize_with = "may_be_blank")]
    #[schemars(with = "Option<Vec<Label>>")]
    pub labels: BTreeSet<Label>,
    /// Decides which repositories may use it. Left out, it is the default group.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub runner_group: Option<RunnerGroup>,
    /// The most VMs at once. Left out, there is no limit.
    pub max_runners: Option<u32>,
    /// How many slots are kept for this pool's jobs. No other pool uses them, however full the fleet is.
    #[serde(default, skip_serializing_if = "is_zero")]
    pub reserve: u32,
    #[serde(default = "default_idle_timeout", with = "crate::base::as_text")]
    #[schemars(with = "String")]
    pub idle_timeout: Duration,
    #[serde(default = "default_job_timeout", with = "crate::base::as_text")]
    #[schemars(with = "String")]
    pub job_timeout: Duration,
    #[serde(default)]
    pub warm: Warm,
    #[serde(default = "default_warm_max_age", with = "crate::base::as_text")]
    #[schemars(with = "String")]
    pub warm_max_age: Duration,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub schedule: Option<Schedule<PoolSettings>>,
    /// When the fleet is full, higher goes first, and equals share the slots by `weight`.
    #[serde(default)]
    pub priority: i32,
    #[serde(default = "default_weight")]
    pub weight: u32,
    #[serde(default, skip_serializing_if = "Selector::is_empty")]
    pub selector: Selector,
    /// Left out, guests reach the internet and the LAN.
    #[serde(default, deserialize_with = "is_on_if_named", skip_serializing_if = "Option::is_none")]
    pub softnet: Option<Softnet>,
    /// Left out, every job starts with only what its image has.
    #[serde(default, deserialize_with = "is_on_if_named", skip_serializing_if = "Option::is_none")]
    pub cache: Option<CacheSettings>,
    #[serde(default, deserialize_with = "may_be_blank", skip_serializing_if = "Vec::is_empty")]
    #[schemars(with = "Option<Vec<Folder>>")]
    pub folders: Vec<Folder>,
    #[serde(
        default,
        deserialize_with = "may_be_blank",
        skip_serializing_if = "BTreeMap::is_empty"
    )]
    #[schemars(with = "Option<BTreeMap<String, schema::Text>>")]
    pub env: BTreeMap<EnvName, String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub before_job: Option<String>,
    #[serde(default, skip_serializing_if = "PoolSecrets::is_empty")]
    pub secrets: PoolSecrets,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub github: Option<GitHub>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub gitlab: Option<GitLab>,
}

/// What a pool's schedule can switch. A key that is left out has the pool's own value.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct PoolSettings {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub warm: Option<Warm>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub reserve: Option<u32>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub max_runners: Option<u32>,
}

/// Where people are told of the problems that `tartfleet status` shows.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Notifications {
    /// A file in the secrets folder, with the URL of a Slack-compatible incoming webhook.
    pub webhook_url_file: SecretFile,
}

fn is_zero(number: &u32) -> bool {
    *number == 0
}

fn default_warm_max_age() -> Duration {
    Duration::from_hours(6)
}

fn default_weight() -> u32 {
    1
}

/// Reads a key with no value as the default, as when a list's items are all commented out.
fn may_be_blank<'de, D, T>(input: D) -> Result<T, D::Error>
where
    D: serde::Deserializer<'de>,
    T: Deserialize<'de> + Default,
{
    Option::deserialize(input).map(Option::unwrap_or_default)
}

/// The key alone turns its feature on, even if everything under it has been commented out.
fn is_on_if_named<'de, D, T>(input: D) -> Result<Option<T>, D::Error>
where
    D: serde::Deserializer<'de>,
    T: Deserialize<'de> + Default,
{
    may_be_blank(input).map(Some)
}

/// The size that the public images come with.
fn default_cpu() -> u32 {
    4
}

fn default_memory() -> Memory {
    Memory::from_gib(8)
}

fn default_idle_timeout() -> Duration {
    Duration::from_mins(2)
}

/// GitHub's own limit for a job on a self-hosted runner.
fn default_job_timeout() -> Duration {
    crate::runner::LONGEST_JOB
}

impl Fleet {
    pub fn pool(&self, name: &PoolName) -> Option<&Pool> {
        self.pools.iter().find(|pool| pool.name == *name)
    }

    /// The fleet with the settings that its pools' schedules give at `now`.
    pub fn in_force(&self, now: Time) -> Self {
        let in_force = |pool: &Pool| {
            let rule = pool.schedule.as_ref().and_then(|schedule| schedule.at(now));
            pool.with(rule.map(|rule| rule.set))
        };
        Self { pools: self.pools.iter().map(in_force).collect(), ..self.clone() }
    }

    /// The next time at which [`Self::in_force`] may change.
    pub fn next_switch(&self, now: Time) -> Option<Time> {
        self.pools.iter().filter_map(|pool| pool.schedule.as_ref()?.next_event(now)).min()
    }

    /// `None` for a pool whose jobs come from another source.
    pub fn github_of<'a>(&'a self, pool: &'a Pool) -> Option<&'a GitHub> {
        match self.source_of(pool)? {
            SourceConfig::GitHub(github) => Some(github),
            SourceConfig::GitLab(_) => None,
        }
    }

    /// The pool's spec, with what follows from the source of its jobs.
    pub fn spec_of(&self, pool: &Pool) -> RunnerSpec {
        let mut spec = pool.spec();
        spec.must_resolve = self.name_to_resolve(pool);
        if self.gitlab_of(pool).is_some() {
            spec.source = SourceKind::GitLab;
            spec.selector = spec.selector.clone().excluding(OLD_TARTER);
        }
        spec
    }

    /// The name that a pool's guests must be able to look up, if their DNS servers are not the
    /// host's. A guest with a proxy leaves the look-up to that.
    pub fn name_to_resolve(&self, pool: &Pool) -> Option<String> {
        let has_proxy =
            pool.env.keys().any(|name| name.as_str().eq_ignore_ascii_case("https_proxy"));
        let source = self.source_of(pool).filter(|_| pool.softnet.is_some() && !has_proxy)?;
        url::Url::parse(source.origin()).ok()?.domain().map(Into::into)
    }

    /// Each pool, in the file's order, with the `github` block that applies to it.
    pub fn pools_with_github(&self) -> impl Iterator<Item = (&Pool, &GitHub)> {
        self.pools.iter().filter_map(|pool| Some((pool, self.github_of(pool)?)))
    }

    /// The pools with this `github` block and this source of demand.
    pub fn pools_of(&self, github: &GitHub, demand: Demand) -> impl Iterator<Item = &Pool> {
        let pools = self.pools_with_github().filter(move |(_, block)| *block == github);
        pools.map(|(pool, _)| pool).filter(move |pool| pool.demand == demand)
    }

    /// The webhook pools that no webhook can reach, given whether the controller listens for any.
    pub fn pools_beyond_webhooks(&self, has_listener: bool) -> impl Iterator<Item = &Pool> {
        self.pools_with_github().filter_map(move |(pool, github)| {
            let is_reached = has_listener || github.sqs_queue_url.is_some();
            (pool.demand == Demand::Webhook && !is_reached).then_some(pool)
        })
    }

    /// Every distinct `github` block.
    pub fn githubs(&self) -> BTreeSet<&GitHub> {
        self.github.iter().chain(self.pools.iter().flat_map(|pool| &pool.github)).collect()
    }

    /// The block to use in place of one that was stored, as its credentials may have moved since.
    pub fn successor_of<'a>(&'a self, stored: &'a GitHub) -> &'a GitHub {
        let same_url = self.githubs().into_iter().filter(|github| github.url == stored.url);
        same_url.max_by_key(|github| *github == stored).unwrap_or(stored)
    }

    /// Every secret but the pools' own, with its key, such as `github.token_file`.
    pub fn secret_files(&self) -> Vec<(String, &SecretFile)> {
        let own = SourceConfig::among(&self.github, &self.gitlab);
        let mut files = Vec::from_iter(own.flat_map(SourceConfig::secret_files));
        for (index, pool) in self.pools.iter().enumerate() {
            let named = SourceConfig::among(&pool.github, &pool.gitlab)
                .flat_map(SourceConfig::secret_files);
            files.extend(named.map(|(key, file)| (format!("pools[{index}].{key}"), file)));
        }
        if let Some(Notifications { webhook_url_file }) = &self.notifications {
            files.push(("notifications.webhook_url_file".into(), webhook_url_file));
        }
        for (index, registry) in self.registries.iter().enumerate() {
            files.push((format!("registries[{index}].password_file"), &registry.password_file));
        }
        files.extend(self.access.iter().flat_map(Access::secret_files));
        files
    }

    pub fn owned_count(&self) -> u32 {
        self.owned_macs.iter().map(|macs| macs.count).fold(0, u32::saturating_add)
    }

    /// The kind of an owned node. Of the entries whose labels it has, that is the one with most
    /// labels, then one of its size, and then the first.
    pub fn owned_macs_of(&self, labels: &NodeLabels, capacity: Resources) -> Option<&OwnedMacs> {
        let kinds = self.owned_macs.iter().rev().filter(|macs| macs.covers(labels));
        kinds.max_by_key(|macs| (macs.labels.len(), macs.capacity() == capacity))
    }

    pub fn registry_of(&self, image: &ImageRef) -> Option<&Registry> {
        self.registries.iter().find(|registry| registry.host.eq_ignore_ascii_case(image.registry()))
    }

    /// Warns of settings that are legal, but most likely not what the author wants.
    pub fn warnings(&self) -> Vec<String> {
        let looks_secret = |name: &&EnvName| {
            let name = name.as_str().to_uppercase();
            ["PASSWORD", "PASSPHRASE", "SECRET", "TOKEN", "_KEY"]
                .iter()
                .any(|suffix| name.ends_with(suffix))
        };
        let names = self.pools.iter().flat_map(|pool| pool.env.keys()).filter(looks_secret);
        let exposed = BTreeSet::from_iter(names).into_iter().map(|name| {
            format!(
                "{name} looks like a secret, but `env` is stored, backed up and shown by `apply`; \
                 move it to the pool's `secrets`"
            )
        });
        let has_idle_bucket =
            self.cache_bucket.is_some() && self.pools.iter().all(|pool| pool.cache.is_none());
        let idle_bucket = has_idle_bucket.then(|| {
            "cache_bucket does nothing, as no pool has a cache; add `cache: {}` to one".into()
        });
        let closed =
            self.pools.iter().filter(|pool| pool.developer_access && !pool.secrets.is_empty());
        let closed = closed.map(|pool| {
            format!("developer_access does nothing in pool {}, as its VMs get secrets", pool.name)
        });
        let overlaps = self.overlaps();
        overlaps
            .iter()
            .map(Overlap::warning)
            .chain(exposed)
            .chain(idle_bucket)
            .chain(closed)
            .collect()
    }

    pub fn to_yaml(&self) -> Result<String, serde_saphyr::SerializeError> {
        serde_saphyr::to_string(self)
    }
}

impl Pool {
    pub fn admits_developers(&self) -> bool {
        self.developer_access && self.secrets.is_empty()
    }

    /// The pool while a rule of its schedule is in force.
    pub fn with(&self, set: Option<&PoolSettings>) -> Self {
        let mut pool = self.clone();
        if let Some(set) = set {
            pool.warm = set.warm.clone().unwrap_or(pool.warm);
            pool.reserve = set.reserve.unwrap_or(pool.reserve);
            pool.max_runners = set.max_runners.or(pool.max_runners);
        }
        pool
    }

    /// Its `reserve`, but no more than it may use.
    pub fn reserved_slots(&self) -> u32 {
        self.reserve.min(self.max_runners.unwrap_or(u32::MAX))
    }

    pub fn spec(&self) -> RunnerSpec {
        RunnerSpec::from(SpecFields {
            image: self.image.clone(),
            or_image: None,
            cpu: self.cpu,
            memory: self.memory,
            job_timeout: self.job_timeout,
            softnet: self.softnet.clone(),
            folders: self.folders.clone(),
            selector: self.selector.clone(),
            guest: GuestSettings {
                disk_size: self.disk_size,
                display: self.display,
                random_serial: self.random_serial,
                remote_login: self.remote_login,
                screen_sharing: self.screen_sharing,
                privacy_grants: self.privacy_grants,
            },
            must_resolve: None,
            source: SourceKind::default(),
            cache: self.cache.clone(),
        })
    }

    /// The values of its variables, and its scripts.
    fn texts(&self) -> impl Iterator<Item = &String> {
        self.env.values().chain(&self.before_job).chain(&self.rollout.smoke_test)
    }

    pub fn resources(&self) -> Resources {
        Resources { slots: 1, cpu: self.cpu, memory: self.memory }
    }

    /// A runner can take a job if it has every one of the job's labels.
    pub fn matches(&self, job_labels: &BTreeSet<Label>) -> bool {
        !job_labels.is_empty() && job_labels.is_subset(&self.labels)
    }
}
