//! Ends the `tart pull` that a killed tarter leaves behind. That pull would hold the registry's
//! lock, with no deadline.

use std::{
    fs,
    path::{Path, PathBuf},
};

use nix::{
    sys::signal::{Signal, killpg},
    unistd::Pid,
};
use serde::{Deserialize, Serialize};
use sysinfo::{ProcessRefreshKind, ProcessesToUpdate, System};
use tartfleet_service::files::write_private;
use tokio::task::spawn_blocking;

/// Identifies a process. Its id alone would not, as ids are reused.
#[derive(PartialEq, Eq, Serialize, Deserialize)]
struct Identity {
    pid: u32,
    started: u64,
}

impl Identity {
    fn of(pid: u32) -> Option<Self> {
        let (mut system, id) = (System::new().ok()?, sysinfo::Pid::from_u32(pid));
        let only = ProcessesToUpdate::Some(&[id]);
        system.refresh_processes_specifics(only, true, ProcessRefreshKind::nothing());
        Some(Self { pid, started: system.process(id)?.start_time() })
    }
}

/// The file that names the latest pull's process.
pub struct PullRecord(PathBuf);

impl PullRecord {
    /// Ends the pull that it names, if that still runs. The caller holds the folder's lock.
    pub fn end_orphan(state_dir: &Path) -> Self {
        let file = state_dir.join("pull.json");
        let recorded =
            fs::read(&file).ok().and_then(|bytes| serde_json::from_slice::<Identity>(&bytes).ok());
        if let Some(recorded) = recorded
            && let Ok(pid @ 2..) = i32::try_from(recorded.pid)
            && Identity::of(recorded.pid) == Some(recorded)
        {
            // It leads a process group, with any credential helper that it has called.
            let result = killpg(Pid::from_raw(pid), Signal::SIGKILL);
            let result = result.map_or_else(|error| error.desc(), |()| "killed");
            tracing::warn!(pid, result, "ending a pull that an earlier tarter left");
        }
        Self(file)
    }

    pub async fn write(&self, pid: Option<u32>) {
        let file = self.0.clone();
        let write = move || {
            let Some(identity) = pid.and_then(Identity::of) else { return Ok(()) };
            write_private(&file, serde_json::to_vec(&identity)?)
        };
        if let Ok(Err(error)) = spawn_blocking(write).await {
            tracing::warn!(%error, "cannot note the pull's process");
        }
    }
}
