//! The names by which faults and records refer to calls.

use serde::{Deserialize, Serialize};

/// Which of GitHub's servers a call went to.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Surface {
    Rest,
    /// The scale set service, with its message queues.
    Service,
    Download,
    /// A REST path on another origin, where only a foreign `Link` leads.
    Elsewhere,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Endpoint {
    // The REST API.
    GenerateJitConfig,
    ListRunners,
    GetRunner,
    DeleteRunner,
    GetJob,
    ListRunnerGroups,
    ListGroupRepositories,
    ListDownloads,
    ListRepositories,
    ListInstallationRepositories,
    GetRepository,
    ListTags,
    CompareCommits,
    ListRuns,
    GetRun,
    ListRunJobs,
    RerunJob,
    RerunFailedJobs,
    GetRateLimit,
    GetAccount,
    /// Trades the code of an App that was created from a manifest for its key.
    ConvertManifest,
    GetApp,
    GetInstallation,
    InstallationToken,
    RegistrationToken,
    /// Trades a registration token for the service's URL and an admin token.
    ExchangeToken,

    // The scale set service.
    FindRunnerGroup,
    ListScaleSets,
    CreateScaleSet,
    GetScaleSet,
    UpdateScaleSet,
    DeleteScaleSet,
    OpenSession,
    RefreshSession,
    CloseSession,
    GetMessage,
    DeleteMessage,
    AcquireJobs,
    ListAcquirableJobs,
    GenerateScaleSetJitConfig,
    ListAgents,
    GetAgent,
    DeleteAgent,

    /// A file that `ListDownloads` names.
    DownloadRunner,
}

impl Endpoint {
    pub(super) fn is_paged(self) -> bool {
        use Endpoint::*;

        matches!(
            self,
            ListRunners
                | ListRunnerGroups
                | ListGroupRepositories
                | ListRepositories
                | ListInstallationRepositories
                | ListTags
                | ListRuns
                | ListRunJobs
        )
    }
}
