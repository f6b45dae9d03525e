//! Finds the volume, keeps room on it and on the host's disk, and deletes what the ledger does not
//! name.

use std::{collections::BTreeSet, path::Path, time::Duration};

use anyhow::{Context, anyhow};
use tartfleet_model::base::{ByteSize, CacheId, RunnerName, VMS_PER_NODE};
use tartfleet_model::cache::CloneFate;
use tartfleet_service::now;
use tokio::fs;

use super::{BUSY_INTERVAL, Chore, Empty, Keeper, is_due};
use crate::{
    Shared,
    caches::{
        layout::Layout,
        room,
        volume::{NAME, Volume},
    },
    host::tools::As,
};

/// How long after a failure to make the volume that is tried again.
const MAKE_AGAIN: Duration = Duration::from_mins(10);

impl Keeper {
    /// Looks for the volume at the start, and again for as long as it is needed and missing.
    pub(super) async fn find_volume(&mut self) {
        let is_wanted = self.is_wanted();
        let may_make = is_wanted
            && self.last.tried_to_make_volume.is_none_or(|tried| tried.elapsed() >= MAKE_AGAIN);
        let is_needed = is_wanted || self.trouble.is_none() || !self.ledger.masters.is_empty();
        if self.layout.is_some()
            || !is_needed
            || !(is_due(&mut self.last.looked_for_volume, self.idle_interval) || may_make)
        {
            return;
        }
        if may_make {
            self.last.tried_to_make_volume = Some(tokio::time::Instant::now());
        }
        match self.open_volume(may_make).await {
            Ok(layout) => {
                self.ledger.room = layout.volume.quota.for_masters();
                self.drop_missing_masters(&layout).await;
                self.layout = Some(layout);
                self.trouble = None;
            }
            Err(error) => {
                let trouble = format!("{error:#}");
                if is_wanted && self.trouble.as_ref() != Some(&trouble) {
                    tracing::warn!(trouble, "jobs get no cache");
                }
                self.trouble = Some(trouble);
            }
        }
    }

    async fn open_volume(&self, may_make: bool) -> anyhow::Result<Layout> {
        let Shared { tools, tart, options, cluster, .. } = &*self.shared;
        let volume = match Volume::find(tools).await? {
            Some(volume) => volume,
            None if may_make => {
                Volume::make(tools, As::User, &tart.home(), options.cache_quota).await?
            }
            // The reason why it could not be made says more.
            None => {
                let cause = self.trouble.clone().context(format!("there is no volume {NAME}"))?;
                return Err(anyhow!(cause));
            }
        };
        Layout::open(volume, cluster, tools).await
    }

    pub(super) async fn drop_missing_masters(&mut self, layout: &Layout) {
        for (cache, master) in self.ledger.masters.clone() {
            let file = fs::symlink_metadata(layout.master(&master)).await;
            if !file.is_ok_and(|file| file.len() == master.size.0) {
                tracing::warn!(%cache, "a master's file is missing or has changed");
                self.ledger.masters.remove(&cache);
            }
        }
    }

    /// The volume's free space. `None` if it is not mounted, and it is then no longer used.
    pub(super) async fn measure(&mut self) -> Option<ByteSize> {
        let volume = &self.layout.as_ref()?.volume;
        match volume.free(&self.shared.tools).await {
            Ok(free) => {
                if free < volume.quota.low_mark() {
                    self.ledger
                        .spoil_running("the cache volume ran low, so writes may have been lost");
                }
                Some(free)
            }
            Err(error) => {
                self.ledger.spoil_running("the cache volume went away while the job ran");
                self.layout = None;
                self.trouble = Some(format!("{error:#}"));
                self.empties.retain(|_, empty| matches!(empty, Empty::Making));
                self.last.looked_for_volume = None;
                None
            }
        }
    }

    pub(super) async fn host_free(&self) -> Option<ByteSize> {
        Some(ByteSize(self.shared.disk.measure(&self.shared.tart).await?.free))
    }

    /// The most that [`Self::free_something`] could free in all.
    pub(super) fn spare(&self) -> ByteSize {
        let waiting = self.ledger.loans().map(|(.., loan)| loan.length).sum();
        self.ledger.size_of_masters() + waiting + self.pinned_by_transfer()
    }

    /// Whether the volume and the host's disk have room for a job that starts, after evicting
    /// any master but its own. `None` if the volume is not mounted.
    pub(super) async fn make_room_for_job(
        &mut self,
        reserved: ByteSize,
        own: &CacheId,
    ) -> Option<bool> {
        let disk = &self.shared.disk;
        let for_vms = ByteSize(disk.reserved().for_vms(disk.live_vms()));
        let low_mark = self.layout.as_ref()?.volume.quota.low_mark();
        let on_volume = low_mark + self.ledger.reserved() + reserved;
        let has_room = self.make_room_on_host(for_vms + reserved, Some(own)).await
            && self.make_room_on_volume(on_volume, Some(own)).await;
        self.layout.as_ref().map(|_| has_room)
    }

    pub(super) async fn keep_room(&mut self) {
        let Some(quota) = self.layout.as_ref().map(|layout| layout.volume.quota) else { return };
        for cache in room::surplus(self.ledger.masters.values(), quota, now()) {
            self.evict(&cache, "surplus").await;
        }
        let interval = if self.is_busy() { BUSY_INTERVAL } else { self.idle_interval };
        if is_due(&mut self.last.measured, interval) {
            self.make_room_on_volume(quota.low_mark().times(2), None).await;
            if self.is_busy() {
                self.host_free().await;
            }
        }

        // Masters give way to as many VMs as the disk could hold without them. Once every slot is
        // taken, the VMs may use up the room that was kept for them.
        let shared = self.shared.clone();
        let Some(space) = *shared.disk.space().borrow() else { return };
        let reserve = shared.disk.reserved();
        let most = if shared.disk.live_vms() >= VMS_PER_NODE { 1 } else { VMS_PER_NODE };
        let reachable = ByteSize(space.free) + self.spare();
        let mut needs = (0..=most).map(|vms| ByteSize(reserve.for_vms(vms)));
        let needed = needs.rfind(|needed| *needed <= reachable).unwrap_or(reachable);
        if ByteSize(space.free) < needed {
            self.make_room_on_host(needed, None).await;
        }
    }

    /// It measures again after each deletion, as a master may share its blocks with a clone.
    async fn make_room_on_host(&mut self, needed: ByteSize, own: Option<&CacheId>) -> bool {
        while let Some(free) = self.host_free().await
            && free < needed
        {
            if free + self.spare() < needed || !self.free_something(own).await {
                return false;
            }
        }
        true
    }

    async fn make_room_on_volume(&mut self, needed: ByteSize, own: Option<&CacheId>) -> bool {
        while let Some(free) = self.measure().await {
            if free >= needed {
                return true;
            }
            // If our own files leave enough, a guest has filled its share. It would only fill
            // whatever came free, so it must not cost the node its masters.
            if self.unclaimed().await >= needed || !self.free_something(own).await {
                break;
            }
        }
        false
    }

    /// What is left of the quota after the masters, the clones and the transfer, each counted whole.
    async fn unclaimed(&self) -> ByteSize {
        let Some(layout) = &self.layout else { return ByteSize(0) };
        let mut claimed = self.ledger.size_of_masters() + self.pinned_by_transfer();
        for (runner, job, _) in self.ledger.loans() {
            let length =
                fs::symlink_metadata(layout.clone_of(runner)).await.map_or(0, |file| file.len());
            claimed = claimed + ByteSize(length).min(room::capacity(job.size));
        }
        layout.volume.quota.0.saturating_sub(claimed)
    }

    /// Gives up the transfer, or else a master other than `own`, or else a clone that waits for its
    /// verdict. Returns whether there was one.
    pub(super) async fn free_something(&mut self, own: Option<&CacheId>) -> bool {
        if self.pinned_by_transfer().0 > 0 {
            self.give_up_transfer().await;
            return true;
        }
        let others = self.ledger.masters.values().filter(|master| Some(&master.cache) != own);
        if let Some(master) = room::next_to_go(others, &self.ledger.caches_in_use()) {
            return self.evict(&master.cache.clone(), "room").await;
        }
        let waiting = self.ledger.loans().find(|(_, job, _)| job.gone.is_some());
        let (Some(runner), Some(layout)) =
            (waiting.map(|(runner, ..)| runner.clone()), &self.layout)
        else {
            return false;
        };
        fs::remove_file(layout.clone_of(&runner)).await.ok();
        let why = "its node needed the room before it heard whether the job passed";
        self.ledger
            .jobs
            .entry(runner)
            .and_modify(|job| job.settle(CloneFate::Discarded, why.into()));
        true
    }

    /// Returns whether there was such a master. `reason` is a metric's label.
    pub(super) async fn evict(&mut self, cache: &CacheId, reason: &str) -> bool {
        let Some(master) = self.ledger.masters.remove(cache) else { return false };
        tracing::info!(%cache, size = %master.size, reason, "evicting a master");
        self.shared.metrics.cache_evictions.with_label_values(&[reason]).inc();
        self.end_upload_of(cache).await;
        // The file goes before the ledger is saved, as the disk may be too full for that.
        if let Some(layout) = &self.layout {
            fs::remove_file(layout.master(&master)).await.ok();
        }
        true
    }

    pub(super) async fn sweep(&mut self) {
        let Some(layout) = self.layout.clone() else { return };
        if !is_due(&mut self.last.swept, self.idle_interval) {
            return;
        }
        let mut wanted = BTreeSet::from_iter(self.download_file());
        wanted.extend(self.ledger.masters.values().map(|master| layout.master(master)));
        wanted.extend(self.empties.keys().map(|size| layout.empty(*size)));
        wanted.extend(self.ledger.loans().map(|(runner, ..)| layout.clone_of(runner)));
        let running = self.ledger.jobs.iter().filter(|(_, job)| job.gone.is_none());
        wanted.extend(running.map(|(runner, _)| layout.share(runner)));

        for path in layout.strays(wanted).await.into_iter().chain(layout.abandoned().await) {
            // A file's name may soon be used again, so it goes at once. A folder can take long.
            if self.is_share_of_running_vm(&path)
                || fs::remove_file(&path).await.is_ok()
                || !self.deleting.insert(path.clone())
            {
                continue;
            }
            let layout = layout.clone();
            self.chores.spawn(async move {
                if let Err(error) = layout.remove(&path).await {
                    tracing::warn!(path = %path.display(), %error, "cannot delete it yet");
                }
                Chore::Deleted(path)
            });
        }
    }

    /// The ledger may have been lost, and a guest that still runs could swap a folder for a link
    /// while it is being deleted.
    fn is_share_of_running_vm(&self, path: &Path) -> bool {
        let runner = path.file_name().and_then(|name| name.to_str()?.parse::<RunnerName>().ok());
        runner.is_some_and(|runner| self.shared.tart.is_locked(&runner))
    }
}
