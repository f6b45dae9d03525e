//! The reasons why a node cannot take a runner.

use std::{collections::BTreeMap, fmt};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, strum::Display)]
pub enum Refusal {
    #[strum(to_string = "full")]
    Full,
    #[strum(to_string = "with room only for another pool's reserve")]
    Reserved,
    #[strum(to_string = "fetching the image")]
    MissingImage,
    #[strum(to_string = "too small")]
    TooSmall,
    #[strum(to_string = "not selected")]
    NotSelected,
    #[strum(to_string = "dedicated to other pools")]
    Dedicated,
    #[strum(to_string = "draining")]
    Draining,
    #[strum(to_string = "drained")]
    Drained,
    #[strum(to_string = "cordoned")]
    Cordoned,
    #[strum(to_string = "quarantined")]
    Quarantined,
    #[strum(to_string = "throttled after failed jobs")]
    Throttled,
    #[strum(to_string = "on too old a macOS")]
    HostTooOld,
    #[strum(to_string = "without Softnet")]
    NoSoftnet,
    #[strum(to_string = "not sharing a folder")]
    FolderNotShared,
    #[strum(to_string = "yet to pass a health check")]
    FailingChecks,
    #[strum(to_string = "not ready")]
    NotReady,
    #[strum(to_string = "lost")]
    Lost,
}

/// How many nodes refused a runner, for each reason.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Refusals(BTreeMap<Refusal, usize>);

impl Refusals {
    pub fn count(&self, refusal: Refusal) -> usize {
        self.0.get(&refusal).copied().unwrap_or_default()
    }

    pub fn nodes(&self) -> usize {
        self.0.values().sum()
    }
}

impl FromIterator<Refusal> for Refusals {
    fn from_iter<I: IntoIterator<Item = Refusal>>(refusals: I) -> Self {
        let mut counts = BTreeMap::new();
        for refusal in refusals {
            *counts.entry(refusal).or_default() += 1;
        }
        Self(counts)
    }
}

impl fmt::Display for Refusals {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let parts: Vec<_> = self.0.iter().map(|(why, count)| format!("{count} {why}")).collect();
        match self.nodes() {
            0 => f.write_str("no node has joined"),
            1 => write!(f, "1 node: {}", parts.join(", ")),
            nodes => write!(f, "{nodes} nodes: {}", parts.join(", ")),
        }
    }
}
