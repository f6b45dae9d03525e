//! Names and ids. Each is checked once, where it enters, and is then safe in a path or a command.

use std::{fmt, str::FromStr, sync::Arc};

use super::{Invalid, serde_as_text, symbol::Symbol};

/// Defines a name. Those that are keys of large tables wrap a [`Symbol`], which compares quickly.
/// The rest wrap an `Arc<str>`, which is smaller.
macro_rules! name {
    ($(#[$doc:meta])* $type:ident, $($rules:tt)*) => {
        name!($(#[$doc])* $type(Arc<str>), $($rules)*);
    };
    ($(#[$doc:meta])* $type:ident($text:ty), $tidy:expr, $valid:expr, $what:literal, $cure:literal) => {
        $(#[$doc])*
        #[derive(Clone, PartialEq, Eq, PartialOrd, Ord, Hash)]
        pub struct $type($text);

        impl $type {
            #[inline]
            pub fn as_str(&self) -> &str {
                &self.0
            }
        }

        impl FromStr for $type {
            type Err = Invalid;

            fn from_str(text: &str) -> Result<Self, Invalid> {
                let (tidy, valid): (fn(&str) -> String, fn(&str) -> bool) = ($tidy, $valid);
                let name = tidy(text.trim());
                if valid(&name) { Ok(Self(name.into())) } else { Err(Invalid::new(text, $what, $cure)) }
            }
        }

        impl fmt::Display for $type {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.pad(&self.0)
            }
        }

        impl fmt::Debug for $type {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                fmt::Debug::fmt(self.as_str(), f)
            }
        }

        serde_as_text!($type);
    };
}

/// A word starts with a letter or digit, so that it is never taken for a flag or a hidden file.
fn word(text: &str, limit: usize, also: &str) -> bool {
    text.len() <= limit
        && text.starts_with(|c: char| c.is_ascii_alphanumeric())
        && text.chars().all(|c| c.is_ascii_alphanumeric() || also.contains(c))
}

/// Other container tools take `name:tag@digest` and go by the digest. Tart takes only one of the two.
fn without_needless_tag(image: &str) -> String {
    let parts = image.split_once('@').and_then(|(name, digest)| {
        let (path, last) = name.rsplit_once('/')?;
        Some((path, last.split_once(':')?.0, digest))
    });
    parts.map_or_else(|| image.into(), |(path, last, digest)| format!("{path}/{last}@{digest}"))
}

fn hex(text: &str, digits: usize) -> bool {
    text.len() == digits && text.chars().all(|c| c.is_ascii_hexdigit())
}

name! {
    /// Distinguishes this cluster's VMs and registrations from anyone else's.
    ClusterId, str::to_lowercase, |text| hex(text, 8),
    "a cluster id", "it has 8 hexadecimal digits"
}

name! {
    PoolName(Symbol), str::to_lowercase, |text| word(text, 63, "-_."),
    "a pool name", "use up to 63 letters, digits, '-', '_' and '.', as in macos-xcode-26"
}

name! {
    NodeName(Symbol), str::to_lowercase, |text| word(text, 63, "-_."),
    "a node name", "use up to 63 letters, digits, '-', '_' and '.', as in mac-mini-1"
}

name! {
    /// Names one attempt to run a job: the runner, its VM and its registration at GitHub.
    RunnerName(Symbol), str::to_owned,
    |text| text.strip_prefix("tf-").and_then(|rest| rest.split_once('-'))
        .is_some_and(|(cluster, random)| hex(cluster, 8) && hex(random, 12)),
    "a runner name", "it looks like tf-1a2b3c4d-0123456789ab"
}

name! {
    /// Our id for a job. GitHub's own is not always known.
    JobId(Symbol), str::to_lowercase, |text| text.strip_prefix("j-").is_some_and(|rest| hex(rest, 16)),
    "a job id", "it looks like j-0123456789abcdef"
}

name! {
    HoldId, str::to_lowercase,
    |text| text.strip_prefix(HoldId::PREFIX).is_some_and(|rest| hex(rest, 8)),
    "a hold's id", "it looks like hold-1a2b3c4d"
}

name! {
    /// Names the cache of one pool and one repository. A cache that is cleared gets a new id.
    CacheId, str::to_lowercase, |text| text.strip_prefix("cache-").is_some_and(|rest| hex(rest, 16)),
    "a cache's id", "it looks like cache-0123456789abcdef"
}

name! {
    BucketName, |text| text.trim_start_matches("s3://").trim_end_matches('/').to_owned(),
    |text| text.len() >= 3 && word(text, 63, "-.") && !text.contains(char::is_uppercase),
    "the name of an S3 bucket", "give its name alone, in lower case, as in acme-build-caches"
}

name! {
    /// As `owner/name`, with any of GitLab's subgroups between. Both services ignore its case.
    Repository, str::to_lowercase,
    |text| text.len() <= 255 && text.contains('/') && word(text, 255, "-_./")
        && text.split('/').all(|part| !["", ".", ".."].contains(&part)),
    "a repository", "write it as OWNER/NAME, as in acme/app"
}

name! {
    /// A repository, or with a `*` at its end, every repository whose name starts so.
    RepositoryPattern, str::to_lowercase,
    |text| {
        let stem = text.strip_suffix('*').map_or(text.into(), |stem| format!("{stem}a"));
        word(&stem, 255, "-_./") && stem.contains('/') && !stem.split('/').any(str::is_empty)
            && stem.strip_suffix(".git").is_none()
    },
    "a repository", "write it as acme/ios, or as acme/* for all of an owner's"
}

name! {
    /// A word in GitHub's `runs-on`, or a tag at GitLab. Only GitLab minds its case, so every other
    /// label is [`Label::folded`] where it enters.
    Label, str::to_owned,
    |text| (1..=256).contains(&text.len()) && !text.contains(|c: char| c == ',' || c.is_control()),
    "a label", "give each label by itself, in 1 to 256 characters, as in [self-hosted, macos]"
}

name! {
    /// An image in a registry, or the name of a VM that is already on the nodes.
    ImageRef, without_needless_tag, |text| word(text, 512, "-_.:/@") && !text.contains("//"),
    "an image", "write it as registry.example.com/ci/xcode:26, without https://"
}

name! {
    /// A file in the controller's secrets folder.
    SecretFile, |text| text.trim_start_matches("./").to_owned(),
    |text| !text.contains(['/', '\\', '\0']) && !["", ".", ".."].contains(&text),
    "a bare file name", "put the file in the secrets folder and give only its name, as in github-token"
}

name! {
    /// A runner group at GitHub, which decides the repositories that a pool serves.
    RunnerGroup, str::to_owned,
    |text| (1..=256).contains(&text.len()) && !text.contains(char::is_control),
    "a runner group", "give its name as GitHub shows it"
}

name! {
    /// The SHA-256 of a file.
    Checksum, str::to_lowercase, |text| hex(text, 64),
    "a SHA-256", "it has 64 hexadecimal digits"
}

name! {
    EnvName, str::to_owned,
    |text| text.starts_with(|c: char| !c.is_ascii_digit()) && word(&format!("a{text}"), 256, "_"),
    "the name of a variable", "use letters, digits and '_', as in DEVELOPER_DIR"
}

name! {
    /// What a shared folder is called in a guest.
    FolderName, str::to_owned, |text| word(text, 63, "-_."),
    "a folder's name", "use up to 63 letters, digits, '-', '_' and '.', as in cache"
}

name! {
    /// A folder on a node. Tart would read a ':' as the start of its options.
    HostPath, |text| text.trim_end_matches('/').to_owned(),
    |text| text.starts_with('/') && text.len() <= 1024
        && !text.contains(|c: char| c == ':' || c.is_control())
        && text.split('/').skip(1).all(|part| !["", ".", ".."].contains(&part)),
    "a folder on a node", "give its full path, with no ':' or '..', as in /Users/ci/cache"
}

name! {
    /// The key or the value of a node's label.
    NodeLabel, str::to_lowercase, |text| word(text, 63, "-_./"),
    "a node label", "use up to 63 letters, digits, '-', '_', '.' and '/', as in m2-pro"
}

name! {
    /// What `fleet.yaml` calls an identity provider.
    ProviderName, str::to_lowercase, |text| word(text, 63, "-_."),
    "a provider's name", "use up to 63 letters, digits, '-', '_' and '.', as in okta"
}

name! {
    GroupName, str::to_lowercase, |text| word(text, 63, "-_."),
    "a node group's name", "use up to 63 letters, digits, '-', '_' and '.', as in m2pro"
}

name! {
    Region, str::to_lowercase,
    |text| word(text, 32, "-") && text.contains('-') && text.ends_with(|c: char| c.is_ascii_digit()),
    "an AWS region", "write it as us-east-1, without the letter of a zone"
}

name! {
    AutoScalingGroup, str::to_owned,
    |text| (1..=255).contains(&text.len()) && !text.contains(|c: char| c == ':' || c.is_control()),
    "the name of an Auto Scaling group", "give its name, and not its ARN"
}

name! {
    RoleName, str::to_owned, |text| !text.is_empty() && word(&format!("a{text}"), 65, "+=,.@_-"),
    "the name of an IAM role", "give its name, and not its ARN or path"
}

name! {
    /// A node group's identity, which survives a rename: its region and its Auto Scaling group.
    GroupId, str::to_owned, |text| text.len() <= 288 && text.contains('/'),
    "a node group's id", "it looks like us-east-1/macs"
}

name! {
    /// Our name for a host, which it has before AWS gives it an id.
    HostName(Symbol), str::to_lowercase, |text| text.strip_prefix("host-").is_some_and(|rest| hex(rest, 12)),
    "a host's name", "it looks like host-0123456789ab"
}

name! {
    HostId, str::to_lowercase, |text| text.starts_with("h-") && word(text, 63, "-"),
    "a Dedicated Host's id", "it looks like h-0123456789abcdef0"
}

name! {
    /// Also the name of the instance's node.
    InstanceId(Symbol), str::to_lowercase, |text| text.starts_with("i-") && word(text, 63, "-"),
    "an instance's id", "it looks like i-0123456789abcdef0"
}

name! {
    AmiId, str::to_lowercase, |text| text.starts_with("ami-") && word(text, 63, "-"),
    "an AMI's id", "it looks like ami-0123456789abcdef0"
}

impl Label {
    /// The label in lower case.
    pub fn folded(&self) -> Self {
        Self(self.0.to_lowercase().into())
    }
}

impl RepositoryPattern {
    pub fn matches(&self, repository: &str) -> bool {
        match self.0.strip_suffix('*') {
            Some(stem) => {
                repository.get(..stem.len()).is_some_and(|start| start.eq_ignore_ascii_case(stem))
            }
            None => repository.eq_ignore_ascii_case(&self.0),
        }
    }
}

impl GroupId {
    pub fn new(region: &Region, group: &AutoScalingGroup) -> Self {
        Self(format!("{region}/{group}").into())
    }
}

impl HostName {
    pub fn new(random: u64) -> Self {
        Self(format!("host-{:012x}", random >> 16).into())
    }
}

/// Names an adopted host after the end of AWS's id.
impl From<&HostId> for HostName {
    fn from(id: &HostId) -> Self {
        let digits = id.0.chars().filter_map(|c| c.to_digit(16));
        Self::new(digits.fold(0, |bits, digit| bits << 4 | u64::from(digit)) << 16)
    }
}

impl From<&InstanceId> for NodeName {
    fn from(instance: &InstanceId) -> Self {
        Self(instance.0.clone())
    }
}

impl HostPath {
    /// Whether this is `folder` or lies inside it, going by the names alone.
    pub fn is_within(&self, folder: &Self) -> bool {
        std::path::Path::new(self.as_str()).starts_with(folder.as_str())
    }
}

impl ClusterId {
    pub fn new(bytes: [u8; 4]) -> Self {
        Self(format!("{:08x}", u32::from_be_bytes(bytes)).into())
    }

    /// Whether this cluster made the runner, and so may touch its VM and its registration.
    pub fn owns(&self, runner: &RunnerName) -> bool {
        runner.0.strip_prefix("tf-").is_some_and(|rest| rest.starts_with(self.as_str()))
    }
}

impl RunnerName {
    pub fn new(cluster: &ClusterId, random: u64) -> Self {
        Self(format!("tf-{cluster}-{:012x}", random >> 16).into())
    }
}

impl JobId {
    pub fn new(bits: u64) -> Self {
        Self(format!("j-{bits:016x}").into())
    }
}

impl CacheId {
    pub fn new(bits: u64) -> Self {
        Self(format!("cache-{bits:016x}").into())
    }
}

impl HoldId {
    pub const PREFIX: &str = "hold-";

    pub fn new(bits: u32) -> Self {
        Self(format!("{}{bits:08x}", Self::PREFIX).into())
    }
}

impl ImageRef {
    /// Tart reads a name without a slash as a local VM, which cannot be pulled.
    pub fn is_local(&self) -> bool {
        !self.0.contains('/')
    }

    /// Whether there is no tag in it to resolve.
    pub fn is_pinned(&self) -> bool {
        self.is_local() || self.0.contains("@sha256:")
    }

    /// The registry's host, with its port if it has one. Empty for a local VM.
    pub fn registry(&self) -> &str {
        self.0.split_once('/').map_or("", |(host, _)| host)
    }

    /// The registry and repository, and the tag, which is `latest` if none is written.
    pub fn split_tag(&self) -> (&str, &str) {
        let name = self.0.split('@').next().unwrap_or_default();
        name.rsplit_once(':').filter(|(_, tag)| !tag.contains('/')).unwrap_or((name, "latest"))
    }

    /// As in `example.com/xcode:26@915071b4`, for a name that was resolved to `pinned`.
    pub fn with_short_digest(&self, pinned: &Self) -> String {
        let name = self.0.split('@').next().unwrap_or_default();
        match pinned.0.split_once("@sha256:") {
            Some((_, digest)) => format!("{name}@{}", digest.get(..8).unwrap_or(digest)),
            None => name.into(),
        }
    }
}

impl From<&PoolName> for Label {
    fn from(pool: &PoolName) -> Self {
        Self(pool.as_str().into())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_tag_before_a_digest_is_dropped_also_from_a_stored_name() {
        for (written, want) in [
            ("example.com:5000/ci/xcode:26@sha256:ab", "example.com:5000/ci/xcode@sha256:ab"),
            ("example.com:5000/xcode@sha256:ab", "example.com:5000/xcode@sha256:ab"),
            ("example.com:5000/xcode:26", "example.com:5000/xcode:26"),
        ] {
            let stored: ImageRef = serde_json::from_value(written.into()).unwrap();
            assert_eq!((stored.as_str(), written.parse().ok().as_ref()), (want, Some(&stored)));
        }
    }
}
