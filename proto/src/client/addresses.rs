//! The controllers' addresses that a data folder keeps beside each role's credentials.

use std::{
    fs,
    os::unix::fs::MetadataExt,
    path::{Path, PathBuf},
    sync::Once,
};

use anyhow::Context;
use tartfleet_model::access::Role;
use tartfleet_service::files::write_private;

use crate::Credentials;

/// How many earlier addresses a person's context keeps behind new ones.
const MOST_EARLIER: usize = 5;

fn file(data_dir: &Path, role: Role) -> PathBuf {
    Credentials::folder(data_dir, role).join("controllers")
}

/// Empty if there are none, or if they cannot be read.
pub fn saved_addresses(data_dir: &Path, role: Role) -> Vec<String> {
    let text = fs::read_to_string(file(data_dir, role)).unwrap_or_default();
    text.split_whitespace().map(Into::into).collect()
}

pub fn save_addresses(data_dir: &Path, role: Role, addresses: &[String]) -> anyhow::Result<()> {
    let path = file(data_dir, role);
    write_private(&path, addresses.join("\n") + "\n")
        .with_context(|| format!("cannot write {}", path.display()))
}

/// Addresses to save once a leader has answered at one. Its certificate shows that it is this
/// cluster's, so a typo or another cluster's address is never kept.
pub(super) struct Unsaved {
    addresses: Vec<String>,
    data_dir: PathBuf,
    role: Role,
    once: Once,
}

impl Unsaved {
    /// `None` if no address that is `given` is new.
    pub fn of(given: &[String], saved: &[String], data_dir: &Path, role: Role) -> Option<Self> {
        let mut addresses = Vec::from_iter(given.iter().map(|address| address.trim().to_owned()));
        if addresses.iter().all(|address| saved.contains(address)) {
            return None;
        }
        // A person may be using a tunnel for one command, so theirs are added. A service's replace the
        // old ones, as each dead address would slow its failovers down.
        if role.is_person() {
            let earlier = saved.iter().filter(|address| !addresses.contains(address));
            addresses.extend(Vec::from_iter(earlier.take(MOST_EARLIER).cloned()));
        }
        Some(Self { addresses, data_dir: data_dir.into(), role, once: Once::new() })
    }

    pub fn save(&self) {
        self.once.call_once(|| {
            if let Err(error) = self.save_for_owner() {
                tracing::warn!("the controllers' new addresses are not kept: {error:#}");
            }
        });
    }

    /// After a command that ran under `sudo`, the folder's owner must still be able to read the file.
    fn save_for_owner(&self) -> anyhow::Result<()> {
        let owner = fs::metadata(Credentials::folder(&self.data_dir, self.role))?.uid();
        save_addresses(&self.data_dir, self.role, &self.addresses)?;
        Ok(std::os::unix::fs::chown(file(&self.data_dir, self.role), Some(owner), None)?)
    }
}
