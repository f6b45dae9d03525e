//! The node's decision table: its next action for a runner, from the desired and observed states.

use super::{AssignedRunner, VmReport};
use crate::runner::{Order, Phase};

/// The desired state: what the latest assignment says of a runner.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Desired {
    /// There has been no assignment yet.
    Unknown,
    Absent,
    Ordered(Order),
    /// It is to stop, but only if it has no JIT config.
    Evicted,
}

impl From<&AssignedRunner> for Desired {
    fn from(runner: &AssignedRunner) -> Self {
        match (runner.order, runner.stop_reason) {
            (Order::Stop, Some(reason)) if !reason.stops_jobs() => Self::Evicted,
            (order, _) => Self::Ordered(order),
        }
    }
}

/// The observed state: how far the runner has come on this node.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Observed {
    Unseen,
    /// Its guest has no JIT config, so it cannot have a job.
    Starting,
    /// It has booted ahead of any job, and has no JIT config either.
    Warm,
    /// It may get a job at any moment.
    HandedOver,
    Stopping,
    Ended,
}

impl From<&VmReport> for Observed {
    fn from(report: &VmReport) -> Self {
        match report {
            VmReport { phase, .. } if phase.has_ended() => Self::Ended,
            VmReport { outcome: Some(_), .. } => Self::Stopping,
            VmReport { handed_over: true, .. } => Self::HandedOver,
            VmReport { phase: Phase::Warm, .. } => Self::Warm,
            VmReport { .. } => Self::Starting,
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Action {
    Leave,
    Start,
    /// Fetch its JIT config, and give it to its guest.
    HandOver,
    /// Report it as ended, without making its VM.
    Decline,
    /// Stop it once it is sure to have no job.
    Retire,
    Stop,
    /// Drop its checkpoint and its report.
    Forget,
}

pub fn decide(wish: Desired, local: Observed) -> Action {
    use {Desired::*, Observed::*};
    match (wish, local) {
        (Unknown, _) | (_, Stopping) => Action::Leave,

        (Ordered(Order::Warm | Order::Run), Unseen) => Action::Start,
        (Ordered(Order::Retire | Order::Stop) | Evicted, Unseen) => Action::Decline,
        (Absent, Unseen) => Action::Leave,

        (Ordered(Order::Warm | Order::Run), Starting) | (Ordered(Order::Warm), Warm) => {
            Action::Leave
        }
        (Ordered(Order::Run), Warm) => Action::HandOver,
        (Ordered(Order::Retire | Order::Stop) | Absent | Evicted, Starting | Warm) => Action::Stop,

        (Ordered(Order::Warm | Order::Run) | Absent | Evicted, HandedOver) => Action::Leave,
        (Ordered(Order::Retire), HandedOver) => Action::Retire,
        (Ordered(Order::Stop), HandedOver) => Action::Stop,

        (Ordered(_) | Evicted, Ended) => Action::Leave,
        (Absent, Ended) => Action::Forget,
    }
}

#[cfg(test)]
mod tests {
    use super::{Desired::*, Observed::*, *};

    #[test]
    fn each_wish_meets_each_state() {
        let [warm, run, retire, stop] =
            [Order::Warm, Order::Run, Order::Retire, Order::Stop].map(Ordered);
        for (why, wish, local, want) in [
            ("a new runner starts", run, Unseen, Action::Start),
            ("one that is already unwanted does not", stop, Unseen, Action::Decline),
            ("nor does one with no registration", retire, Unseen, Action::Decline),
            ("a repeated order changes nothing", run, Starting, Action::Leave),
            ("with no config there is no job to wait for", retire, Starting, Action::Stop),
            ("nor any to protect", Absent, Starting, Action::Stop),
            ("silence is not absence", Unknown, Starting, Action::Leave),
            ("a warm runner starts like any other", warm, Unseen, Action::Start),
            ("and boots to the end", warm, Starting, Action::Leave),
            ("and then waits", warm, Warm, Action::Leave),
            ("also for a controller", Unknown, Warm, Action::Leave),
            ("until a job wants it", run, Warm, Action::HandOver),
            ("or its room", stop, Warm, Action::Stop),
            ("it has no job to wait for", retire, Warm, Action::Stop),
            ("and none to protect", Absent, Warm, Action::Stop),
            ("a config cannot be taken back", warm, HandedOver, Action::Leave),
            ("a forgotten job goes on", Absent, HandedOver, Action::Leave),
            ("a job may have slipped in", retire, HandedOver, Action::Retire),
            ("only an order stops a job", stop, HandedOver, Action::Stop),
            ("a warm VM gives up its room", Evicted, Warm, Action::Stop),
            ("but not one that only seemed warm", Evicted, HandedOver, Action::Leave),
            ("a VM holds its slot until it is gone", Absent, Stopping, Action::Leave),
            ("a name serves one attempt", run, Ended, Action::Leave),
            ("an outcome is kept until it is heard", Unknown, Ended, Action::Leave),
            ("and no longer", Absent, Ended, Action::Forget),
        ] {
            assert_eq!(decide(wish, local), want, "{why}");
        }
    }
}
