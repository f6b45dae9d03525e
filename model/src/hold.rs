//! A hold: an operator's wish to look into the VM of the next job that fails.

use std::{fmt::Display, time::Duration};

use serde::{Deserialize, Serialize};

use crate::{HoldId, JobId, NodeName, PoolName, Repository, RunnerName, Time};

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Hold {
    pub id: HoldId,
    /// With `repository`, the jobs that it waits for. At least one of the two is given.
    pub pool: Option<PoolName>,
    pub repository: Option<Repository>,
    /// How long it keeps a VM.
    #[serde(with = "crate::time::as_text")]
    pub length: Duration,
    pub by: NodeName,
    /// When it gives up waiting or, once it has a VM, lets that go.
    pub expires: Time,
    /// `None` until a job has failed.
    pub vm: Option<HeldVm>,
}

/// Its runner has ended. Like any VM that a node reports, it still takes its room there.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct HeldVm {
    pub runner: RunnerName,
    pub node: NodeName,
    /// `None` until GitHub has said which job the runner took.
    pub job: Option<JobId>,
}

impl Hold {
    pub const LONGEST: Duration = Duration::from_hours(4);
    /// How long it waits for a job to fail.
    pub const PATIENCE: Duration = Duration::from_hours(24);

    /// The jobs that it waits for, in words.
    pub fn subject(pool: Option<impl Display>, repository: Option<impl Display>) -> String {
        let parts = [repository.map(|it| it.to_string()), pool.map(|it| format!("pool {it}"))];
        Vec::from_iter(parts.into_iter().flatten()).join(" in ")
    }
}

/// Has a node keep a VM whose job has failed, and so can neither stop a job nor start one.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct HoldOrder {
    pub runner: RunnerName,
    /// `None` while the controller has yet to hear of a failure, and to give the VM to a hold.
    pub until: Option<Time>,
}

impl HoldOrder {
    /// How long a node keeps a VM for a controller that is away.
    const UNANSWERED: Duration = Duration::from_mins(15);
    /// No VM is kept longer, whatever a controller or a clock says.
    pub const LONGEST: Duration = Hold::LONGEST.saturating_add(Self::UNANSWERED);

    /// When the node lets go of a VM that it has held `since` then, if it hears no more.
    pub fn ends(&self, since: Time) -> Time {
        self.until.unwrap_or(since + Self::UNANSWERED).min(since + Self::LONGEST)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::ClusterId;

    #[test]
    fn a_node_keeps_no_vm_for_ever() {
        let (runner, since) = (RunnerName::new(&ClusterId::new([1; 4]), 0), Time::default());
        let minutes = |until| {
            HoldOrder { runner: runner.clone(), until }.ends(since).since(since).as_secs() / 60
        };
        assert_eq!(minutes(None), 15);
        assert_eq!(minutes(Some(since + Duration::from_hours(1))), 60);
        assert_eq!(minutes(Some(Time::MAX)), 255);
    }
}
