//! Reads the launchd agent of an earlier install, for the next `install` or `uninstall`.

use std::{collections::BTreeMap, fs, io::ErrorKind};

use anyhow::Context;
use serde::Deserialize;

use super::Service;
use crate::tart::REGISTRY_VARIABLES;

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
pub struct InstalledAgent {
    program_arguments: Vec<String>,
    environment_variables: BTreeMap<String, String>,
}

impl InstalledAgent {
    /// `None` if the service is not installed. A damaged file is read as an empty one.
    pub fn of(service: Service) -> anyhow::Result<Option<Self>> {
        let file = service.file()?;
        match fs::read(&file) {
            Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
            plist => {
                let plist = plist.with_context(|| format!("cannot read {file}"))?;
                Ok(Some(plist::from_bytes(&plist).unwrap_or_default()))
            }
        }
    }

    /// Each is one word, as in `--cpu=8`.
    pub fn flags(&self) -> impl Iterator<Item = &String> {
        self.program_arguments.iter().filter(|word| word.starts_with("--"))
    }

    pub fn runs_vms(&self) -> bool {
        self.flags().all(|flag| flag != "--no-node")
    }

    pub fn data_dir(&self) -> Option<&str> {
        self.program_arguments.iter().find_map(|word| word.strip_prefix("--data-dir="))
    }

    /// Returns the registry login for the new agent. What is `given` overrides this agent's values.
    /// One registry's password is never kept for another.
    pub fn next_login(
        &self,
        given: impl Fn(&str) -> Option<String>,
    ) -> Vec<(&'static str, String)> {
        let [host, ..] = REGISTRY_VARIABLES;
        let had = |name: &str| self.environment_variables.get(name).cloned();
        let same_host = given(host).is_none_or(|given| Some(given) == had(host));
        let value = |name| given(name).or_else(|| had(name).filter(|_| same_host));
        let login = REGISTRY_VARIABLES.into_iter().filter_map(|name| Some((name, value(name)?)));
        login.filter(|(_, value)| !value.is_empty()).collect()
    }
}
