//! What `tart list` and `tart get` say. Only the keys that every version has are read.

use serde::Deserialize;
use tartfleet_model::base::Memory;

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
#[serde(transparent)]
pub struct Listing {
    pub(super) rows: Vec<Row>,
    /// Why `tart list` gave no answer, if this was read from Tart's home folder instead.
    #[serde(skip)]
    pub tart_error: Option<String>,
}

#[derive(Debug, Deserialize)]
#[serde(rename_all = "PascalCase")]
pub(super) struct Row {
    pub name: String,
    pub state: State,
}

impl Listing {
    pub fn iter(&self) -> impl Iterator<Item = (&str, State)> {
        self.rows.iter().map(|row| (row.name.as_str(), row.state))
    }

    /// `None` if nothing has that name.
    pub fn state(&self, name: &str) -> Option<State> {
        self.rows.iter().find(|row| row.name == name).map(|row| row.state)
    }
}

#[derive(Debug, Deserialize)]
#[serde(rename_all = "PascalCase")]
pub struct Details {
    pub state: State,
    #[serde(rename = "OS")]
    pub(super) os: String,
    #[serde(rename = "CPU")]
    pub cpu: u32,
    #[serde(rename = "Memory")]
    pub(super) memory_mib: u32,
}

impl Details {
    pub fn is_macos(&self) -> bool {
        self.os == "darwin"
    }

    pub fn memory(&self) -> Memory {
        Memory::from_mib(self.memory_mib)
    }
}

#[cfg(test)]
mod malformed {
    use proptest::{
        prelude::*,
        test_runner::{Config, RngSeed},
    };

    use super::*;

    proptest! {
        #![proptest_config(Config { rng_seed: RngSeed::Fixed(1), ..Config::default() })]

        #[test]
        fn a_damaged_listing_is_refused_and_never_drops_a_vm(
            place in 0..70_usize,
            scrap in r#"[\[\]{}",:a-z0-9\\]{0,3}"#,
        ) {
            let mut text = String::from(r#"[{"Name":"a","State":"running"},{"Name":"b","State":"running"}]"#);
            prop_assert!(place >= text.len() || text.get(..place).is_none_or(|cut| serde_json::from_str::<Listing>(cut).is_err()));
            text.insert_str(place.min(text.len()), &scrap);
            if let Ok(listing) = serde_json::from_str::<Listing>(&text) {
                prop_assert_eq!(listing.iter().filter(|(_, state)| *state == State::Running).count(), 2);
            }
        }
    }
}
