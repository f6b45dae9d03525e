//! `fleet.yaml`: the desired state.

mod locate;
mod node_group;
mod parse;
mod rules;

use std::{collections::BTreeSet, time::Duration};

pub use node_group::{Ec2, NodeGroup};
pub use parse::{MAX_FILE_BYTES, Mistake};
use serde::{Deserialize, Serialize};

use crate::{GitHubUrl, ImageRef, Label, Memory, PoolName, RunnerSpec, SecretFile};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Fleet {
    /// For the pools that have no `github` block of their own.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub github: Option<GitHub>,
    pub pools: Vec<Pool>,
    #[serde(default, deserialize_with = "may_be_blank")]
    pub node_groups: Vec<NodeGroup>,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct GitHub {
    pub url: GitHubUrl,
    pub token_file: SecretFile,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub webhook_secret_file: Option<SecretFile>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub sqs_queue_url: Option<url::Url>,
}

/// Where a pool learns how many jobs it has.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, strum::Display)]
#[serde(rename_all = "kebab-case")]
#[strum(serialize_all = "kebab-case")]
pub enum Demand {
    #[default]
    ScaleSet,
    Webhook,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Pool {
    pub name: PoolName,
    pub image: ImageRef,
    #[serde(default = "default_cpu")]
    pub cpu: u32,
    #[serde(default = "default_memory")]
    pub memory: Memory,
    #[serde(default)]
    pub demand: Demand,
    /// Includes the pool's name.
    #[serde(default, deserialize_with = "may_be_blank")]
    pub labels: BTreeSet<Label>,
    /// `None` means no limit.
    pub max_runners: Option<u32>,
    #[serde(default = "default_idle_timeout", with = "crate::time::as_text")]
    pub idle_timeout: Duration,
    #[serde(default = "default_job_timeout", with = "crate::time::as_text")]
    pub job_timeout: Duration,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub github: Option<GitHub>,
}

/// For a list whose items have all been commented out.
fn may_be_blank<'de, D, T>(input: D) -> Result<T, D::Error>
where
    D: serde::Deserializer<'de>,
    T: Deserialize<'de> + Default,
{
    Option::deserialize(input).map(Option::unwrap_or_default)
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
    Duration::from_hours(5 * 24)
}

impl Fleet {
    pub fn pool(&self, name: &PoolName) -> Option<&Pool> {
        self.pools.iter().find(|pool| pool.name == *name)
    }

    /// Never `None` for a pool of a fleet that came through [`Fleet::parse`].
    pub fn github_of<'a>(&'a self, pool: &'a Pool) -> Option<&'a GitHub> {
        pool.github.as_ref().or(self.github.as_ref())
    }

    /// Each pool, in the file's order, with the `github` block that applies to it.
    pub fn pools_with_github(&self) -> impl Iterator<Item = (&Pool, &GitHub)> {
        self.pools.iter().filter_map(|pool| Some((pool, self.github_of(pool)?)))
    }

    /// Every distinct `github` block.
    pub fn githubs(&self) -> BTreeSet<&GitHub> {
        self.github.iter().chain(self.pools.iter().flat_map(|pool| &pool.github)).collect()
    }

    /// Every secret that the fleet names, after its key, as in `github.token_file`.
    pub fn secret_files(&self) -> Vec<(String, &SecretFile)> {
        let in_pools = self.pools.iter().enumerate();
        let in_pools =
            in_pools.map(|(index, pool)| (format!("pools[{index}].github"), &pool.github));
        let mut files = Vec::new();
        for (block, github) in [("github".into(), &self.github)].into_iter().chain(in_pools) {
            let named = github.iter().flat_map(GitHub::secret_files);
            files.extend(named.map(|(key, file)| (format!("{block}.{key}"), file)));
        }
        files
    }

    pub fn to_yaml(&self) -> Result<String, serde_saphyr::SerializeError> {
        serde_saphyr::to_string(self)
    }
}

impl GitHub {
    fn secret_files(&self) -> impl Iterator<Item = (&str, &SecretFile)> {
        let files = [
            ("token_file", Some(&self.token_file)),
            ("webhook_secret_file", self.webhook_secret_file.as_ref()),
        ];
        files.into_iter().filter_map(|(key, file)| Some((key, file?)))
    }
}

impl Pool {
    pub fn spec(&self) -> RunnerSpec {
        RunnerSpec {
            image: self.image.clone(),
            cpu: self.cpu,
            memory: self.memory,
            job_timeout: self.job_timeout,
        }
    }

    /// GitHub's rule: a runner can take a job if it has every one of the job's labels.
    pub fn matches(&self, job_labels: &BTreeSet<Label>) -> bool {
        !job_labels.is_empty() && job_labels.is_subset(&self.labels)
    }
}
