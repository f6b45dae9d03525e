//! The REST API's paths.

use crate::github::{Endpoint, Scope};

/// An endpoint, with the parameters from its path.
pub struct Route {
    pub endpoint: Endpoint,
    /// `None` if the path is not under a repository, organisation or enterprise.
    pub scope: Option<Scope>,
    /// The runner, group, job, run or installation that the path names. 0 if it names none.
    pub id: u64,
    /// The account, manifest's code or range of commits that the path names. Otherwise it is empty.
    pub name: String,
}

impl Route {
    pub fn parse(method: &str, path: &str) -> Option<Self> {
        use Endpoint::*;
        use Scope::{Enterprise, Organisation, Repository};

        let segments: Vec<_> = path.split('/').skip(1).collect();
        let (scope, rest) = match segments.as_slice() {
            ["repos", owner, name, rest @ ..] => {
                (Some(Repository(format!("{owner}/{name}"))), rest)
            }
            ["orgs", name, rest @ ..] => (Some(Organisation((*name).to_owned())), rest),
            ["enterprises", name, rest @ ..] => (Some(Enterprise((*name).to_owned())), rest),
            all => (None, all),
        };
        let named = |endpoint, name: &str| Self { endpoint, scope: None, id: 0, name: name.into() };
        let (endpoint, id) = match (method, &scope, rest) {
            (_, Some(_), ["actions", "runners", rest @ ..]) => match (method, rest) {
                ("POST", ["generate-jitconfig"]) => (GenerateJitConfig, "0"),
                ("POST", ["registration-token"]) => (RegistrationToken, "0"),
                ("GET", []) => (ListRunners, "0"),
                ("GET", ["downloads"]) => (ListDownloads, "0"),
                ("GET", [id]) => (GetRunner, *id),
                ("DELETE", [id]) => (DeleteRunner, *id),
                _ => return None,
            },
            ("GET", Some(Repository(_)), ["actions", rest @ ..]) => match rest {
                ["jobs", id] => (GetJob, *id),
                ["runs"] => (ListRuns, "0"),
                ["runs", id] => (GetRun, *id),
                ["runs", id, "jobs"] => (ListRunJobs, *id),
                _ => return None,
            },
            ("POST", Some(Repository(_)), ["actions", rest @ ..]) => match rest {
                ["jobs", id, "rerun"] => (RerunJob, *id),
                ["runs", id, "rerun-failed-jobs"] => (RerunFailedJobs, *id),
                _ => return None,
            },
            ("GET", Some(Repository(_)), []) => (GetRepository, "0"),
            ("GET", Some(Repository(_)), ["tags"]) => (ListTags, "0"),
            ("GET", Some(Repository(_)), ["compare", range @ ..]) => {
                return Some(Self { scope, ..named(CompareCommits, &range.join("/")) });
            }
            ("GET", Some(_), ["actions", "runner-groups"]) => (ListRunnerGroups, "0"),
            ("GET", Some(Organisation(_)), ["actions", "runner-groups", id, "repositories"]) => {
                (ListGroupRepositories, *id)
            }
            ("GET", Some(Organisation(_)), ["repos"]) => (ListRepositories, "0"),
            ("GET", Some(Organisation(_) | Repository(_)), ["installation"]) => {
                (GetInstallation, "0")
            }
            ("GET", None, ["installation", "repositories"]) => (ListInstallationRepositories, "0"),
            ("GET", None, ["users", name]) => return Some(named(GetAccount, name)),
            ("POST", None, ["app-manifests", code, "conversions"]) => {
                return Some(named(ConvertManifest, code));
            }
            ("GET", None, ["app"]) => (GetApp, "0"),
            ("GET", None, ["rate_limit"]) => (GetRateLimit, "0"),
            ("POST", None, ["app", "installations", id, "access_tokens"]) => {
                (InstallationToken, *id)
            }
            ("POST", None, ["actions", "runner-registration"]) => (ExchangeToken, "0"),
            _ => return None,
        };
        Some(Self { endpoint, scope, id: id.parse().ok()?, name: String::new() })
    }
}
