//! The folders of a guest that can be cached.

use std::{collections::BTreeSet, fmt, path::Path, str::FromStr, sync::Arc};

use crate::base::{Invalid, serde_as_text};

/// A folder in the guest's home, written as `~/Library/Caches/Homebrew`, or the runner's tool cache,
/// written as `$RUNNER_TOOL_CACHE`. It has no control characters, and no `.` or `..` parts.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct CachePath(Arc<str>);

/// Each of these is known to hold credentials. A cached folder may not be one, be in one, or have
/// one in it.
const CREDENTIALS: [&str; 33] = [
    ".android/debug.keystore",
    ".appstoreconnect",
    ".aws",
    ".azure",
    ".bundle/config",
    ".cargo/credentials",
    ".cargo/credentials.toml",
    ".config/gcloud",
    ".config/gh",
    ".config/git",
    ".config/tuist",
    ".docker",
    ".fastlane",
    ".gem/credentials",
    ".git-credentials",
    ".gitconfig",
    ".gnupg",
    ".gradle/gradle.properties",
    ".kube",
    ".m2/settings.xml",
    ".netrc",
    ".npmrc",
    ".private_keys",
    ".pypirc",
    ".sentryclirc",
    ".ssh",
    ".tartfleet",
    ".yarnrc.yml",
    "library/cookies",
    "library/developer/xcode/userdata/provisioning profiles",
    "library/keychains",
    "library/mobiledevice",
    "private_keys",
];

/// It holds the runner's credentials and the job's workspace.
const RUNNER: &str = "~/actions-runner";

impl CachePath {
    pub const TOOL_CACHE: &str = "$RUNNER_TOOL_CACHE";
    /// When this is cached, Xcode is told to keep its compilation cache there, wherever DerivedData
    /// is.
    pub const COMPILATION_CACHE: &str =
        "~/Library/Developer/Xcode/DerivedData/CompilationCache.noindex";

    pub fn defaults() -> BTreeSet<Self> {
        let paths = [
            "~/Library/Caches/org.swift.swiftpm",
            "~/Library/org.swift.swiftpm",
            "~/Library/Caches/CocoaPods",
            "~/Library/Caches/Homebrew",
            "~/.gradle/caches",
            "~/.gradle/wrapper",
            Self::COMPILATION_CACHE,
            Self::TOOL_CACHE,
        ];
        paths.into_iter().map(|path| Self(path.into())).collect()
    }

    pub fn as_str(&self) -> &str {
        &self.0
    }

    /// Whether `other` is this folder or lies inside it. A guest's file system ignores case.
    pub fn contains(&self, other: &Self) -> bool {
        Path::new(&other.0.to_lowercase()).starts_with(self.0.to_lowercase())
    }
}

impl FromStr for CachePath {
    type Err = Invalid;

    fn from_str(text: &str) -> Result<Self, Invalid> {
        let refuse = |cure| Err(Invalid::new(text, "a folder to cache", cure));
        let path = text.trim().trim_end_matches('/');
        if [Self::TOOL_CACHE, "${RUNNER_TOOL_CACHE}"].contains(&path) {
            return Ok(Self(Self::TOOL_CACHE.into()));
        }
        let Some(in_home) =
            ["~/", "$HOME/", "${HOME}/"].iter().find_map(|home| path.strip_prefix(home))
        else {
            return refuse("give one inside the guest's home, which starts with ~/, as in ~/.npm");
        };
        let is_odd = |part| ["", ".", ".."].contains(&part);
        let is_special = |c: char| c.is_control() || "*?$".contains(c);
        if in_home.len() > 200 || in_home.contains(is_special) || in_home.split('/').any(is_odd) {
            return refuse("give up to 200 characters, with no '..', wildcard or variable");
        }
        let folder = Self(format!("~/{in_home}").into());
        if Self(RUNNER.into()).contains(&folder) {
            return refuse("it is in the runner's folder; for the workspace, use actions/cache");
        }
        let mut secrets = CREDENTIALS.iter().map(|secret| Self(format!("~/{secret}").into()));
        if secrets.any(|secret| secret.contains(&folder) || folder.contains(&secret)) {
            return refuse(
                "it can hold credentials, which later jobs would get; give a narrower one",
            );
        }
        Ok(folder)
    }
}

impl fmt::Display for CachePath {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&self.0)
    }
}

serde_as_text!(CachePath);
