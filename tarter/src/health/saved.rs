//! The node's health on disk: the findings for the next tarter, and the checks for `doctor`.

use std::{
    fs,
    path::{Path, PathBuf},
};

use serde::{Deserialize, Serialize};
use tartfleet_model::base::{Check, Time};
use tartfleet_service::files::write_private;
use tokio::{sync::watch, task::spawn_blocking};

use super::findings::Findings;

const FILE: &str = "health.json";

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct SavedHealth {
    /// The boot of the host that this describes. `None` if that could not be found out.
    pub boot_id: Option<String>,
    pub findings: Findings,
    pub checks: Vec<Check>,
    /// The checks that only `doctor` shows.
    #[serde(default, rename = "standing")]
    pub daemon_checks: Vec<Check>,
    /// When the daemon's main loop last showed that it is running.
    #[serde(default)]
    pub alive: Time,
}

impl SavedHealth {
    /// `None` if there is none, or if it is damaged.
    pub fn load(state_dir: &Path) -> Option<Self> {
        serde_json::from_slice(&fs::read(state_dir.join(FILE)).ok()?).ok()
    }

    /// Loads what was saved during this boot of the host, or else starts afresh.
    pub fn of_boot(state_dir: &Path, boot_id: Option<String>) -> Self {
        let saved =
            Self::load(state_dir).filter(|saved| boot_id.is_some() && saved.boot_id == boot_id);
        saved.unwrap_or(Self { boot_id, ..Self::default() })
    }

    pub async fn keep(state_dir: PathBuf, mut updates: watch::Receiver<Self>) {
        while updates.changed().await.is_ok() {
            let (file, saved) = (state_dir.join(FILE), updates.borrow_and_update().clone());
            let save = move || {
                let text = serde_json::to_vec_pretty(&saved).map_err(Into::into);
                if let Err(error) = text.and_then(|text| write_private(&file, text)) {
                    tracing::warn!(%error, "cannot save the node's health");
                    // No file is better than one that is out of date.
                    fs::remove_file(file).ok();
                }
            };
            spawn_blocking(save).await.ok();
        }
    }
}
