//! Whether this Mac is fit for jobs: the checks that the heartbeat carries and `doctor` prints.
//!
//! `exam` asks the host's tools, `clock` compares times, and `tester` boots VMs when `findings`
//! calls for one. Each verdict is a pure function of what was seen.

mod clock;
mod doctor;
mod exam;
mod findings;
mod guests;
mod memory;
mod monitor;
mod standing;
mod tester;
mod trial;
mod upkeep;

pub use doctor::{choose_image, doctor};
pub use exam::{Exam, examine};
pub use guests::{GuestWarnings, Stage};
pub use monitor::Monitor;
use tartfleet_model::{Check, CheckState};
pub use trial::{Conditions, Trial};

fn passed(name: &str, detail: impl Into<String>) -> Check {
    Check::new(name, CheckState::Passed, detail)
}

fn pending(name: &str, detail: impl Into<String>) -> Check {
    Check::new(name, CheckState::Pending, detail)
}

fn warning(name: &str, detail: impl Into<String>, cure: &str) -> Check {
    Check::new(name, CheckState::Warning, detail).with_cure(cure)
}

fn failed(name: &str, detail: impl Into<String>, cure: &str) -> Check {
    Check::new(name, CheckState::Failed, detail).with_cure(cure)
}

const UNLOCK_KEYCHAIN: &str = "turn on automatic login for the user that runs tarter, or run \
    `security unlock-keychain login.keychain` in its session";
