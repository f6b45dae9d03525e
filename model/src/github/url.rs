//! Where runners register: a repository, an organisation or an enterprise on some GitHub host.

use std::{fmt, str::FromStr};

use url::Url;

use crate::base::{Invalid, Shared, serde_as_text};

/// Kept in lower case, as GitHub ignores case in these names.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Scope {
    Repository { owner: String, name: String },
    Organisation(String),
    Enterprise(String),
}

impl Scope {
    pub fn owner(&self) -> &str {
        match self {
            Self::Repository { owner, .. }
            | Self::Organisation(owner)
            | Self::Enterprise(owner) => owner,
        }
    }

    /// The permission that credentials need in order to manage runners in this scope.
    pub fn permission(&self) -> &'static str {
        match self {
            Self::Repository { .. } => "Administration: write (or repo, for a classic token)",
            Self::Organisation(_) => {
                "Self-hosted runners: write, and to a fine-grained token also Administration: read \
                 (or admin:org, for a classic token)"
            }
            Self::Enterprise(_) => "manage_runners:enterprise, in a classic token",
        }
    }
}

/// Its parts are shared, as every registration and every scale set's name has a copy.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct GitHubUrl {
    origin: Shared<String>,
    scope: Shared<Scope>,
}

impl GitHubUrl {
    /// Scheme, host and port, as in `https://github.com`.
    pub fn origin(&self) -> &str {
        &self.origin
    }

    pub fn scope(&self) -> &Scope {
        &self.scope
    }

    /// Whether the host is a GitHub Enterprise Server, rather than one that GitHub runs.
    pub fn is_enterprise_server(&self) -> bool {
        self.origin() != "https://github.com" && !self.origin.ends_with(".ghe.com")
    }

    /// Whether some repository's jobs may be served by runners at both URLs.
    pub fn overlaps(&self, other: &Self) -> bool {
        use Scope::{Enterprise, Repository};
        self.origin == other.origin
            && match (self.scope(), other.scope()) {
                (Repository { .. }, Repository { .. }) | (Enterprise(_), Enterprise(_)) => {
                    self == other
                }
                // Nothing in a URL says which organisations an enterprise has.
                (Enterprise(_), _) | (_, Enterprise(_)) => true,
                (one, other) => one.owner() == other.owner(),
            }
    }

    /// Whether runners registered here can take jobs of `repository`, written `owner/name`.
    pub fn covers(&self, repository: &str, enterprise: Option<&str>) -> bool {
        let (its_owner, its_name) = repository.split_once('/').unwrap_or_default();
        match self.scope() {
            Scope::Repository { owner, name } => {
                owner.eq_ignore_ascii_case(its_owner) && name.eq_ignore_ascii_case(its_name)
            }
            Scope::Organisation(owner) => owner.eq_ignore_ascii_case(its_owner),
            // Events name the enterprise only sometimes.
            Scope::Enterprise(slug) => {
                enterprise.is_none_or(|name| slug.eq_ignore_ascii_case(name))
            }
        }
    }
}

impl FromStr for GitHubUrl {
    type Err = Invalid;

    fn from_str(text: &str) -> Result<Self, Invalid> {
        let invalid = || {
            let cure = "write https://github.com/ORG, https://github.com/OWNER/REPO \
                        or https://github.com/enterprises/NAME";
            Invalid::new(text, "a GitHub URL", cure)
        };
        let lower = text.trim().to_lowercase().replace("://www.github.com", "://github.com");
        let url = Url::parse(&lower).map_err(|_| invalid())?;
        if !url.username().is_empty() || url.password().is_some() {
            // The text is not repeated, as it holds a credential.
            return Err(Invalid::new("…@…", "a GitHub URL", "leave out the user and password"));
        }
        let hosted = url.host_str().is_some_and(|h| h == "github.com" || h.ends_with(".ghe.com"));
        if url.scheme() != "https" && (hosted || url.scheme() != "http") {
            return Err(invalid());
        }
        let parts: Vec<_> = url.path().split('/').filter(|part| !part.is_empty()).collect();
        let scope = match parts[..] {
            ["enterprises", slug] => Scope::Enterprise(slug.into()),
            [owner] | ["orgs", owner] => Scope::Organisation(owner.into()),
            [owner, name] => Scope::Repository {
                owner: owner.into(),
                name: name.strip_suffix(".git").unwrap_or(name).into(),
            },
            _ => return Err(invalid()),
        };
        Ok(Self { origin: url.origin().ascii_serialization().into(), scope: scope.into() })
    }
}

impl fmt::Display for GitHubUrl {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.scope() {
            Scope::Repository { owner, name } => write!(f, "{}/{owner}/{name}", self.origin()),
            Scope::Organisation(owner) => write!(f, "{}/{owner}", self.origin()),
            Scope::Enterprise(slug) => write!(f, "{}/enterprises/{slug}", self.origin()),
        }
    }
}

serde_as_text!(GitHubUrl);
