//! What a node's record holds of `tartfleet maintain`.

use serde::{Deserialize, Serialize};
use tartfleet_model::base::{Checksum, NodeName, Time};
use tartfleet_model::operations::{Cordon, MaintenanceLimits, MaintenanceStage};

/// A node's time out of service for one run.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Turn {
    pub run: Checksum,
    /// The process that has the turn, and the person who runs it.
    pub process: u64,
    pub by: NodeName,
    pub limits: MaintenanceLimits,
    pub stage: MaintenanceStage,
    /// When this stage began.
    pub since: Time,
    /// Why this or an earlier try failed. Such a node is opened only by a success or by a person.
    pub failure: Option<String>,
    /// The `tarter` process that had last reported when the command ended.
    pub tarter: Option<u64>,
    /// When the node was told to boot a test VM.
    pub test_since: Option<Time>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Mark {
    pub run: Checksum,
    pub standing: Standing,
    pub at: Time,
}

/// Where a node stands in a run.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Standing {
    Due,
    /// A person called off its turn, which stops the run until that is resumed.
    CalledOff,
    Done,
    /// It is done, and so is the whole run. The same command now starts a new one.
    Over,
}

impl Turn {
    /// The turn as people are shown it.
    pub fn as_cordon(&self, has_stopped: bool) -> Cordon {
        let reason = match (self.stage, &self.failure) {
            (MaintenanceStage::Failed, Some(failure)) => {
                format!("maintenance failed, as {failure}")
            }
            _ if has_stopped => "maintenance, which has stopped".into(),
            (MaintenanceStage::Running, _) => "maintenance, whose command is running".into(),
            (MaintenanceStage::Checking, _) => "maintenance, which waits for its checks".into(),
            _ => "maintenance".into(),
        };
        let by = Some(self.by.clone());
        Cordon { by, at: self.since, reason: Some(reason), indefinitely: false }
    }

    pub fn fail(&mut self, why: String, now: Time) {
        self.stage = MaintenanceStage::Failed;
        self.since = now;
        self.failure = Some(why);
        self.test_since = None;
    }
}
