//! All that the keeper remembers, in one file, so that a master and the job that made it change
//! together. The file is not on the cache volume, which a guest can fill.

use std::{
    collections::{BTreeMap, BTreeSet},
    fs, io,
    path::Path,
};

use serde::{Deserialize, Serialize};
use tartfleet_model::base::{ByteSize, CacheId, RunnerName};
use tartfleet_model::cache::Master;
use tartfleet_service::files::write_private;
use tokio::task::spawn_blocking;

use super::job::{Job, Loan};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Ledger {
    /// The room for masters when the volume was last seen, for the first status after a restart.
    pub room: ByteSize,
    pub masters: BTreeMap<CacheId, Master>,
    pub jobs: BTreeMap<RunnerName, Job>,
}

impl Ledger {
    /// A damaged ledger counts as empty, which only makes jobs cold.
    pub fn load(file: &Path) -> Self {
        serde_json::from_slice(&fs::read(file).unwrap_or_default()).unwrap_or_default()
    }

    pub async fn save(&self, file: &Path) -> io::Result<()> {
        let (file, text) = (file.to_owned(), serde_json::to_vec(self)?);
        spawn_blocking(move || write_private(&file, text)).await?
    }

    /// The clones that exist.
    pub fn loans(&self) -> impl Iterator<Item = (&RunnerName, &Job, &Loan)> {
        self.jobs.iter().filter_map(|(runner, job)| Some((runner, job, job.loan()?)))
    }

    pub fn caches_in_use(&self) -> BTreeSet<CacheId> {
        self.loans().map(|(_, _, loan)| loan.cache.clone()).collect()
    }

    /// The room that running jobs were promised.
    pub fn reserved(&self) -> ByteSize {
        self.loans().filter(|(_, job, _)| job.gone.is_none()).map(|(.., loan)| loan.reserved).sum()
    }

    pub fn size_of_masters(&self) -> ByteSize {
        self.masters.values().map(|master| master.size).sum()
    }

    /// Keeps the clones that running jobs have from ever being promoted.
    pub fn spoil_running(&mut self, why: &str) {
        self.jobs.values_mut().filter(|job| job.gone.is_none()).for_each(|job| job.spoil(why));
    }
}
