//! The steps of a start, and whose fault it is when one fails.

use std::fmt::Display;

use tartfleet_model::runner::{FailureCause, Outcome, Reason};

use crate::guest::LAST_SAID;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Step {
    Checkpoint,
    List,
    Check,
    Isolate,
    Folders,
    Room,
    Clone,
    Size,
    Boot,
    Prepare,
    Equip,
    Network,
    Fetch,
    SmokeTest,
}

/// Errors from Tart and macOS that show whose fault a failure is, at any step. The first match
/// decides.
const TART_SAYS: &[(&str, FailureCause)] = &[
    ("host macOS version is outdated", FailureCause::HostTooOld),
    ("' is not supported on this system", FailureCause::HostTooOld),
    ("cannot run ", FailureCause::Node),
    ("No space left on device", FailureCause::Node),
    ("enough space", FailureCause::Node),
    ("exceeds the system limit", FailureCause::Node),
    ("a Mac runs ", FailureCause::Node),
    ("VZErrorDomain Code=-9", FailureCause::Node),
    ("Failed to lock auxiliary storage", FailureCause::Node),
    ("Library not loaded", FailureCause::Node),
    ("softnet not found", FailureCause::Node),
    ("Softnet process terminated", FailureCause::Node),
    ("root privileges are required", FailureCause::Node),
    ("Input/output error", FailureCause::Node),
    ("LessThanMinimalResourcesError", FailureCause::Image),
    ("executable file not found", FailureCause::Image),
];

impl Step {
    /// The step's label in metrics.
    pub fn label(self) -> &'static str {
        self.names().0
    }

    fn names(self) -> (&'static str, &'static str) {
        match self {
            Self::Checkpoint => ("note", "saving its note"),
            Self::List => ("list", "listing the host's VMs"),
            Self::Check => ("check", "checking the host"),
            Self::Isolate => ("isolate", "isolating it"),
            Self::Folders => ("folders", "sharing the pool's folders"),
            Self::Room => ("room", "making room on the disk"),
            Self::Clone => ("clone", "cloning the image"),
            Self::Size => ("size", "setting its CPU and memory"),
            Self::Boot => ("boot", "waiting for the guest to boot"),
            Self::Prepare => ("prepare", "setting up the guest"),
            Self::Equip => ("program", "supplying the runner program"),
            Self::Network => ("network", "waiting for the guest's network"),
            Self::Fetch => ("fetch", "fetching its JIT config"),
            Self::SmokeTest => ("smoke_test", "running the smoke test"),
        }
    }

    pub fn failed(self, error: impl Display) -> Outcome {
        let error = error.to_string();
        // What the guest said is left out, so that it cannot put the blame on its host.
        let ours = error.split(LAST_SAID).next().unwrap_or_default();
        self.outcome(&error, self.blame(ours))
    }

    /// The VM went off during this step, so the evidence is Tart's and not the step's.
    pub fn lost_power(self, last_words: &str) -> Outcome {
        self.outcome(last_words, tart_blames(last_words))
    }

    fn outcome(self, evidence: &str, blame: Option<FailureCause>) -> Outcome {
        let detail = format!("{}: {evidence}", self.names().1);
        Outcome { blame, ..Outcome::new(Reason::StartFailed, detail) }
    }

    /// A hang or a crash looks the same from a sick node as from a broken image, and blames neither.
    fn blame(self, evidence: &str) -> Option<FailureCause> {
        match self {
            Self::Checkpoint | Self::Folders | Self::Room => Some(FailureCause::Node),
            Self::Fetch => Some(FailureCause::Source),
            Self::SmokeTest => Some(FailureCause::Image),
            Self::List if evidence.contains("`tart list` failed") => Some(FailureCause::Node),
            Self::List
            | Self::Check
            | Self::Clone
            | Self::Size
            | Self::Boot
            | Self::Isolate
            | Self::Prepare
            | Self::Equip
            | Self::Network => tart_blames(evidence),
        }
    }
}

pub fn tart_blames(evidence: &str) -> Option<FailureCause> {
    TART_SAYS.iter().find(|(words, _)| evidence.contains(words)).map(|&(_, blame)| blame)
}

#[cfg(test)]
mod tests {
    use super::{FailureCause::*, Step::*};

    #[test]
    fn only_plain_evidence_blames_anyone() {
        for (step, evidence, want) in [
            (Checkpoint, "Permission denied", Some(Node)),
            (List, "cannot run tart: No such file or directory", Some(Node)),
            (List, "not started within 10m: `tart list` failed: oops", Some(Node)),
            (List, "not started within 10m: `tart list` took longer than 1m", None),
            (Check, "a Mac runs 2 macOS VMs, and it has a, b", Some(Node)),
            (Check, "example.com/x is not on this node", None),
            (Clone, "`tart clone` failed: there isn’t enough space", Some(Node)),
            (Clone, "`tart clone` took longer than 1m", None),
            (Size, "Error: LessThanMinimalResourcesError: VM should have 2 CPU", Some(Image)),
            (Boot, "The number of VMs exceeds the system limit", Some(Node)),
            (Boot, "Error Domain=VZErrorDomain Code=-9 \"a security error\"", Some(Node)),
            (Boot, "Error Domain=VZErrorDomain Code=1 \"failed to start\"", None),
            (Boot, "Error: host macOS version is outdated to run this", Some(HostTooOld)),
            (Boot, "not started within 10m: is the Tart Guest Agent running?", None),
            (Boot, "guest has stopped the virtual machine due to error: oops", None),
            (Equip, "not done within 1m: it last said: No space left on device", None),
            (Fetch, "not started within 10m: rate limited", Some(Source)),
        ] {
            assert_eq!(step.failed(evidence).blame, want, "{step:?}: {evidence}");
        }
    }

    #[test]
    fn a_crash_while_a_config_is_awaited_is_not_githubs_fault() {
        let outcome = Fetch.lost_power("it crashed");
        assert_eq!(
            (&*outcome.detail, outcome.blame),
            ("fetching its JIT config: it crashed", None)
        );
    }
}
