//! Image references: `host[:port]/path[:tag|@sha256:…]`.

use std::fmt;
use std::str::FromStr;

use anyhow::{Context, ensure};

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Reference {
    pub host: String,
    pub path: String,
    pub selector: Selector,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Selector {
    Tag(String),
    /// With its `sha256:` prefix.
    Digest(String),
}

impl Reference {
    /// Tart takes any name with a slash for an image, and any other for a local VM.
    pub fn is_meant_by(name: &str) -> bool {
        name.contains('/')
    }

    pub fn with_digest(&self, digest: &str) -> Self {
        Self { selector: Selector::Digest(digest.to_owned()), ..self.clone() }
    }
}

impl FromStr for Reference {
    type Err = anyhow::Error;

    fn from_str(name: &str) -> anyhow::Result<Self> {
        let problem = || format!("failed to parse remote name: {name}");
        let (host, rest) = name.split_once('/').with_context(problem)?;
        let (path, selector) = match (rest.split_once('@'), rest.split_once(':')) {
            (Some((path, digest)), _) => (path, Selector::Digest(digest.to_owned())),
            (None, Some((path, tag))) => (path, Selector::Tag(tag.to_owned())),
            (None, None) => (rest, Selector::Tag("latest".to_owned())),
        };
        // Each part becomes a file name in the cache, so none may lead out of it.
        let is_word = |part: &str| {
            part.starts_with(|c: char| c.is_ascii_alphanumeric())
                && part.chars().all(|c| c.is_ascii_alphanumeric() || "._-".contains(c))
        };
        let last = match &selector {
            Selector::Tag(tag) => tag,
            Selector::Digest(digest) => digest.strip_prefix("sha256:").with_context(problem)?,
        };
        ensure!(host.splitn(2, ':').chain(path.split('/')).chain([last]).all(is_word), problem());
        Ok(Self { host: host.to_owned(), path: path.to_owned(), selector })
    }
}

impl fmt::Display for Reference {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.selector {
            Selector::Tag(tag) => write!(f, "{}/{}:{tag}", self.host, self.path),
            Selector::Digest(digest) => write!(f, "{}/{}@{digest}", self.host, self.path),
        }
    }
}
