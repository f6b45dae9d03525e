//! The service's paths.

use super::TENANT;
use crate::github::{Endpoint, ScaleSetId};

/// An endpoint, with the parameters from its path.
pub struct Route {
    pub endpoint: Endpoint,
    /// 0, which no set has, if the path names none.
    pub set: ScaleSetId,
    /// The session, message or agent that the path ends with, if any.
    pub item: String,
}

impl Route {
    pub fn parse(method: &str, path: &str) -> Option<Self> {
        use Endpoint::*;

        let segments: Vec<_> = path.strip_prefix(TENANT).unwrap_or(path).split('/').collect();
        let (endpoint, set, item) = match (path.starts_with(TENANT), segments.as_slice()) {
            (false, ["", "queues", set, rest @ ..]) => match (method, rest) {
                ("GET", ["messages"]) => (GetMessage, *set, ""),
                ("DELETE", ["messages", id]) => (DeleteMessage, *set, *id),
                _ => return None,
            },
            (true, ["", "_apis", "runtime", "runnergroups", ""]) if method == "GET" => {
                (FindRunnerGroup, "0", "")
            }
            (true, ["", "_apis", "runtime", "runnerscalesets", rest @ ..]) => {
                match (method, rest) {
                    ("GET", []) => (ListScaleSets, "0", ""),
                    ("POST", []) => (CreateScaleSet, "0", ""),
                    ("GET", [set]) => (GetScaleSet, *set, ""),
                    ("PATCH", [set]) => (UpdateScaleSet, *set, ""),
                    ("DELETE", [set]) => (DeleteScaleSet, *set, ""),
                    ("POST", [set, "sessions"]) => (OpenSession, *set, ""),
                    ("PATCH", [set, "sessions", id]) => (RefreshSession, *set, *id),
                    ("DELETE", [set, "sessions", id]) => (CloseSession, *set, *id),
                    ("POST", [set, "acquirejobs"]) => (AcquireJobs, *set, ""),
                    ("GET", [set, "acquirablejobs"]) => (ListAcquirableJobs, *set, ""),
                    ("POST", [set, "generatejitconfig"]) => (GenerateScaleSetJitConfig, *set, ""),
                    _ => return None,
                }
            }
            (true, ["", "_apis", "distributedtask", "pools", "0", "agents", rest @ ..]) => {
                match (method, rest) {
                    ("GET", []) => (ListAgents, "0", ""),
                    ("GET", [id]) => (GetAgent, "0", *id),
                    ("DELETE", [id]) => (DeleteAgent, "0", *id),
                    _ => return None,
                }
            }
            _ => return None,
        };
        Some(Self { endpoint, set: ScaleSetId(set.parse().ok()?), item: item.to_owned() })
    }

    pub fn takes_queue_token(&self) -> bool {
        use Endpoint::{AcquireJobs, DeleteMessage, GetMessage};

        matches!(self.endpoint, GetMessage | DeleteMessage | AcquireJobs)
    }
}
