//! What `tart list` and `tart get` say. Only the keys that every version has are read.

use serde::Deserialize;
use tartfleet_model::Memory;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum State {
    Stopped,
    Suspended,
    /// A state that a later Tart adds counts as running, which is the safe mistake.
    #[serde(other)]
    Running,
}

/// Every VM and cached image on the host, at one moment.
#[derive(Debug, Deserialize)]
pub struct Listing(Vec<Row>);

#[derive(Debug, Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Row {
    name: String,
    state: State,
}

impl Listing {
    pub fn iter(&self) -> impl Iterator<Item = (&str, State)> {
        self.0.iter().map(|row| (row.name.as_str(), row.state))
    }

    /// `None` if nothing has that name.
    pub fn state(&self, name: &str) -> Option<State> {
        self.0.iter().find(|row| row.name == name).map(|row| row.state)
    }
}

#[derive(Debug, Deserialize)]
#[serde(rename_all = "PascalCase")]
pub struct Details {
    pub state: State,
    #[serde(rename = "OS")]
    os: String,
    #[serde(rename = "CPU")]
    pub cpu: u32,
    #[serde(rename = "Memory")]
    memory_mib: u32,
}

impl Details {
    pub fn is_macos(&self) -> bool {
        self.os == "darwin"
    }

    pub fn memory(&self) -> Memory {
        Memory::from_mib(self.memory_mib)
    }
}
