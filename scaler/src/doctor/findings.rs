//! The four things that a check can say. Its name is given later.

use std::fmt::Display;

use tartfleet_model::base::{Check, CheckState};

/// What was read from AWS, or why it could not be.
pub type Seen<T> = Result<T, String>;

/// Whether some rules allow a thing. Of rules that add up, the greatest answer holds.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Allowed {
    No,
    Maybe,
    Yes,
}

pub fn passed(detail: impl Into<String>) -> Check {
    Check::new("", CheckState::Passed, detail)
}

pub fn warning(detail: impl Into<String>, cure: impl Into<String>) -> Check {
    Check::new("", CheckState::Warning, detail).with_cure(cure)
}

pub fn unknown(why: impl Display, cure: impl Into<String>) -> Check {
    warning(format!("unknown: {why}"), cure)
}

pub fn failed(detail: impl Into<String>, cure: impl Into<String>) -> Check {
    Check::new("", CheckState::Failed, detail).with_cure(cure)
}

/// Joins the worst of the findings into one. `None` if there are no findings.
pub fn worst(checks: Vec<Check>) -> Option<Check> {
    let mut states = [CheckState::Failed, CheckState::Warning, CheckState::Passed].into_iter();
    let state = states.find(|state| checks.iter().any(|check| check.state == *state))?;
    let (details, cures): (Vec<_>, Vec<_>) = checks
        .into_iter()
        .filter(|check| check.state == state)
        .map(|check| (check.detail, check.cure))
        .unzip();
    let mut cures = Vec::from_iter(cures.into_iter().flatten());
    cures.dedup();
    let cure = (!cures.is_empty()).then(|| cures.join("; "));
    Some(Check { cure, ..Check::new("", state, details.join("; ")) })
}
