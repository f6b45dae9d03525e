//! The `cache` block of a pool, and the `cache_bucket` block of the fleet.

use std::collections::BTreeSet;

use schemars::JsonSchema;
use serde::{Deserialize, Deserializer, Serialize, de::Error};
use url::Url;

use super::CachePath;
use crate::base::{BucketName, ByteSize, Region, size_as_text};

/// Gives each of a pool's jobs the files that its repository's earlier jobs left in these folders.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct CacheSettings {
    /// The most that one repository's cache may hold. A cache that outgrows it starts again empty.
    #[serde(with = "size_as_text")]
    #[schemars(with = "String")]
    pub size: ByteSize,
    /// Folders in the guest's home. A list replaces the default one.
    #[schemars(with = "Vec<String>")]
    pub paths: BTreeSet<CachePath>,
}

impl Default for CacheSettings {
    fn default() -> Self {
        Self { size: ByteSize::gib(20), paths: CachePath::defaults() }
    }
}

impl CacheSettings {
    const MAX_PATHS: usize = 32;

    /// What to tell someone who gave `cache` a switch, a size or a list.
    pub(crate) const SHAPE_CURE: &str = "write `cache: {}` to turn it on, or a block such as \
                                         `{size: 20GiB, paths: [~/.npm]}`; to turn it off, remove the key";

    /// The key at fault, and how to fix it.
    pub(crate) fn fault(&self) -> Option<(&'static str, String)> {
        let mut pairs =
            self.paths.iter().flat_map(|outer| self.paths.iter().map(move |inner| (outer, inner)));
        if !(ByteSize::mib(64)..=ByteSize::gib(500)).contains(&self.size) {
            Some(("size", "give a size from 64MiB to 500GiB, as in 20GiB".into()))
        } else if !(1..=Self::MAX_PATHS).contains(&self.paths.len()) {
            Some(("paths", format!("give 1 to {} folders, or leave the key out", Self::MAX_PATHS)))
        } else {
            let (outer, inner) =
                pairs.find(|(outer, inner)| outer != inner && outer.contains(inner))?;
            Some(("paths", format!("{outer} already includes {inner}; keep one of them")))
        }
    }
}

/// An S3 bucket through which nodes share their caches. Only the controller has credentials for it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct CacheBucket {
    pub name: BucketName,
    pub region: Region,
    /// The address of a service that is compatible with S3. Left out, it is AWS.
    #[serde(default, deserialize_with = "endpoint", skip_serializing_if = "Option::is_none")]
    #[schemars(with = "Option<String>")]
    pub endpoint: Option<Url>,
    /// The most that one node sends or receives in a second.
    #[serde(default = "default_bandwidth")]
    #[serde(deserialize_with = "bandwidth", serialize_with = "size_as_text::serialize")]
    #[schemars(with = "String")]
    pub bandwidth: ByteSize,
    /// The most that one node sends and receives in 24 hours.
    #[serde(default = "default_daily_traffic", with = "size_as_text")]
    #[schemars(with = "String")]
    pub daily_traffic: ByteSize,
}

const ENDPOINT_CURE: &str = "give its URL with no login, as in https://s3.example.com";

/// The parser's own message would name no cure, and would repeat any password.
fn endpoint<'de, D: Deserializer<'de>>(input: D) -> Result<Option<Url>, D::Error> {
    let text = Option::<String>::deserialize(input)?;
    text.map(|text| text.parse().map_err(|_| D::Error::custom(ENDPOINT_CURE))).transpose()
}

/// Networks are sold in bits, and `100Mb` taken as bytes would allow eight times what was meant.
fn bandwidth<'de, D: Deserializer<'de>>(input: D) -> Result<ByteSize, D::Error> {
    let text = String::deserialize(input)?;
    let size = text.trim().trim_end_matches("/s");
    if ["Kb", "Mb", "Gb", "bit", "bps"].iter().any(|unit| size.ends_with(unit)) {
        return Err(D::Error::custom("give bytes, not bits; 800 Mbit/s is 100MB"));
    }
    size.parse().map_err(D::Error::custom)
}

fn default_bandwidth() -> ByteSize {
    ByteSize::mib(100)
}

fn default_daily_traffic() -> ByteSize {
    ByteSize::gib(250)
}

impl CacheBucket {
    /// A bucket at AWS, with the default limits.
    pub fn new(name: BucketName, region: Region) -> Self {
        let (bandwidth, daily_traffic) = (default_bandwidth(), default_daily_traffic());
        Self { name, region, endpoint: None, bandwidth, daily_traffic }
    }

    /// Whether the two name one bucket, whatever their limits.
    pub fn is_same_place(&self, other: &Self) -> bool {
        self.name == other.name && self.endpoint == other.endpoint
    }

    /// The key at fault, and how to fix it.
    pub(crate) fn fault(&self) -> Option<(&'static str, String)> {
        let is_plain = |url: &Url| {
            matches!(url.scheme(), "https" | "http")
                && url.username().is_empty()
                && url.password().is_none()
                && url.query().is_none()
        };
        if !self.endpoint.as_ref().is_none_or(is_plain) {
            Some(("endpoint", ENDPOINT_CURE.into()))
        } else if self.bandwidth < ByteSize::mib(1) {
            Some(("bandwidth", "give the bytes for each second, 1MiB or more, as in 100MiB".into()))
        } else if self.daily_traffic < ByteSize::mib(1) {
            Some(("daily_traffic", "no cache could be sent; give more, as in 250GiB".into()))
        } else {
            None
        }
    }
}
