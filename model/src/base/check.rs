//! The result of one health check.

use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Check {
    pub name: String,
    pub state: CheckState,
    /// What was found.
    pub detail: String,
    /// What to do about a warning or a failure.
    pub cure: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum CheckState {
    Passed,
    /// It will cause trouble later, or could not be determined.
    Warning,
    /// Not known yet.
    Pending,
    Failed,
}

impl Check {
    pub fn new(name: impl Into<String>, state: CheckState, detail: impl Into<String>) -> Self {
        Self { name: name.into(), state, detail: detail.into(), cure: None }
    }

    pub fn with_cure(self, cure: impl Into<String>) -> Self {
        Self { cure: Some(cure.into()), ..self }
    }

    /// A node gets no new work while this is false for any of its checks.
    pub fn allows_work(&self) -> bool {
        matches!(self.state, CheckState::Passed | CheckState::Warning)
    }
}

/// Formats the check as `doctor` prints it.
impl std::fmt::Display for Check {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let mark = match self.state {
            CheckState::Passed => "ok",
            CheckState::Warning => "warn",
            CheckState::Pending => "wait",
            CheckState::Failed => "FAIL",
        };
        let line = |text: &str| crate::base::printable(text, 1000);
        write!(f, "{mark:4}  {}: {}", line(&self.name), line(&self.detail))?;
        self.cure.iter().try_for_each(|cure| write!(f, "\n      Cure: {}", line(cure)))
    }
}
