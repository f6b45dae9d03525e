//! The runner programs that the node supplies to guests whose own is too old.
//!
//! VMs and the main loop only read and change one [`State`] in memory. A separate task brings the
//! disk into line with it, so neither a download nor a slow disk can delay a heartbeat.
//!
//! - `downloader`: that task.
//! - `cache`: the archives on disk.
//! - `choice`: which archive a guest gets, and which ones are kept.
//! - `version_index`: the version that each pool wants, and that each image has.

mod cache;
mod choice;
mod downloader;
mod version_index;

use std::{collections::BTreeSet, path::Path, path::PathBuf, time::Duration};

use anyhow::Context;
pub use cache::Archive;
use cache::Cache;
pub use choice::GuestProgram;
pub use downloader::keep_downloading;
use tartfleet_model::base::{Checksum, ImageRef, PoolName};
use tartfleet_model::github::RunnerProgram;
use tartfleet_model::node::Assignment;
use tokio::{
    sync::watch,
    time::{Instant, timeout_at},
};
use version_index::VersionIndex;

#[derive(Clone, Default, PartialEq)]
struct State {
    index: VersionIndex,
    /// The archives on disk. Each is checked again whenever it is used.
    cached: Vec<RunnerProgram>,
    /// One entry for each VM that is waiting for an archive.
    awaited: Vec<RunnerProgram>,
    /// Downloads that have failed too often to be worth waiting for.
    failing: BTreeSet<Checksum>,
}

/// The latest release that a pool's GitHub is known to have offered.
#[derive(PartialEq)]
pub struct Offer {
    pub release: RunnerProgram,
    /// Whether the node has the release's archive. When this changes, a warm guest that had to do
    /// without it is updated.
    cached: bool,
}

impl State {
    fn offer(&self, pool: &PoolName) -> Option<Offer> {
        let release = self.index.release(pool)?.clone();
        Some(Offer { cached: self.has(&release), release })
    }

    fn needed(&self) -> Vec<RunnerProgram> {
        choice::needed(self.awaited.iter().chain(self.index.lacking()))
    }

    fn has(&self, program: &RunnerProgram) -> bool {
        self.cached.iter().any(|cached| cached.sha256 == program.sha256)
    }
}

pub struct Programs {
    cache: Cache,
    index_file: PathBuf,
    state: watch::Sender<State>,
}

impl Programs {
    /// The caller must hold the lock on `state_dir`, as this clears away half-made files.
    pub fn open(state_dir: &Path) -> anyhow::Result<Self> {
        let folder = state_dir.join("runner-programs");
        let cannot = format!("cannot keep runner programs in {}", folder.display());
        let (cache, cached) = Cache::open(folder).context(cannot)?;
        let index_file = state_dir.join("runner-programs.json");
        let index = VersionIndex::load(&index_file);
        let state = watch::Sender::new(State { index, cached, ..State::default() });
        Ok(Self { cache, index_file, state })
    }

    pub fn announce(&self, assignment: &Assignment) {
        let images: Vec<_> = assignment.images.iter().map(|wanted| wanted.image.clone()).collect();
        self.change(|state| state.index.announce(&assignment.programs, &images));
    }

    pub fn offer(&self, pool: &PoolName) -> Option<Offer> {
        self.state.borrow().offer(pool)
    }

    /// Waits until the pool's offer is no longer the one that was `seen`.
    pub async fn offer_changes(&self, pool: &PoolName, seen: &Option<Offer>) {
        self.state.subscribe().wait_for(|state| state.offer(pool) != *seen).await.ok();
    }

    /// Returns the program that a clone of `source` is known to have, or `None` if its guest must
    /// be asked.
    pub fn recall(&self, source: &str) -> Option<GuestProgram> {
        self.state.borrow().index.recall(source).cloned()
    }

    pub fn learn(&self, image: &ImageRef, source: &str, own: &GuestProgram) {
        self.change(|state| state.index.learn(image, source, own));
    }

    /// Returns a checked archive to replace `own` with. That is `release` if it arrives within
    /// `time_limit`, or else the best that is cached. `None` if there is nothing better than `own`.
    pub async fn supply(
        &self,
        release: &RunnerProgram,
        own: &GuestProgram,
        time_limit: Duration,
    ) -> Option<Archive> {
        if !own.is_older_than(release) {
            return None;
        }
        let (_waiting, deadline) = (Waiting::new(self, release), Instant::now() + time_limit);
        let mut states = self.state.subscribe();
        loop {
            let best = |state: &State| choice::best(release, own, &state.cached).cloned();
            let settled = |state: &State| {
                let has_other = *own != GuestProgram::Missing || best(state).is_some();
                state.has(release) || (has_other && state.failing.contains(&release.sha256))
            };
            timeout_at(deadline, states.wait_for(settled)).await.ok();
            let program = best(&self.state.borrow())?;
            match self.cache.read(&program).await {
                Ok(archive) => return Some(archive),
                Err(error) => {
                    tracing::warn!(version = %program.version, %error, "dropping a cached runner");
                    self.drop_archive(&program).await;
                }
            }
        }
    }

    async fn drop_archive(&self, program: &RunnerProgram) {
        // The file is deleted first, as a new download may begin as soon as the entry has gone.
        self.cache.remove(program).await;
        self.change(|state| state.cached.retain(|cached| cached != program));
    }

    fn change(&self, change: impl FnOnce(&mut State)) {
        self.state.send_if_modified(|state| {
            let before = state.clone();
            change(state);
            *state != before
        });
    }
}

/// Makes an archive needed for as long as a VM waits for it.
struct Waiting<'a> {
    programs: &'a Programs,
    release: &'a RunnerProgram,
}

impl<'a> Waiting<'a> {
    fn new(programs: &'a Programs, release: &'a RunnerProgram) -> Self {
        programs.change(|state| state.awaited.push(release.clone()));
        Self { programs, release }
    }
}

impl Drop for Waiting<'_> {
    fn drop(&mut self) {
        self.programs.change(|state| {
            if let Some(index) = state.awaited.iter().position(|program| program == self.release) {
                state.awaited.remove(index);
            }
        });
    }
}
