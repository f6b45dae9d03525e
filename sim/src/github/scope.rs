//! Where a runner is registered, and so whose jobs it may take.

use serde::{Deserialize, Serialize};

/// Any name exists, and names are compared without regard to case.
#[derive(Debug, Clone, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Scope {
    /// `owner/name`
    Repository(String),
    Organisation(String),
    /// Every organisation belongs to every enterprise.
    Enterprise(String),
}

impl Scope {
    /// Reads `/OWNER/REPO`, `/ORG` or `/enterprises/SLUG`.
    pub(super) fn from_web_path(path: &str) -> Option<Self> {
        match *path.trim_matches('/').split('/').collect::<Vec<_>>() {
            [kind, slug] if kind.eq_ignore_ascii_case("enterprises") => {
                Some(Self::Enterprise(slug.to_owned()))
            }
            [owner, name] => Some(Self::Repository(format!("{owner}/{name}"))),
            [name] if !name.is_empty() => Some(Self::Organisation(name.to_owned())),
            _ => None,
        }
    }

    pub(super) fn name(&self) -> &str {
        let (Self::Repository(name) | Self::Organisation(name) | Self::Enterprise(name)) = self;
        name
    }

    /// Whether it is the organisation `owner`, or one of its repositories.
    pub(super) fn is_under(&self, owner: &str) -> bool {
        let first = self.name().split('/').next().unwrap_or_default();
        !matches!(self, Self::Enterprise(_)) && first.eq_ignore_ascii_case(owner)
    }

    pub(super) fn admits(&self, repository: &str) -> bool {
        match self {
            Self::Repository(name) => name.eq_ignore_ascii_case(repository),
            Self::Organisation(name) => repository
                .split_once('/')
                .is_some_and(|(owner, _)| name.eq_ignore_ascii_case(owner)),
            Self::Enterprise(_) => true,
        }
    }
}

impl PartialEq for Scope {
    fn eq(&self, other: &Self) -> bool {
        match (self, other) {
            (Self::Repository(a), Self::Repository(b))
            | (Self::Organisation(a), Self::Organisation(b))
            | (Self::Enterprise(a), Self::Enterprise(b)) => a.eq_ignore_ascii_case(b),
            _ => false,
        }
    }
}
