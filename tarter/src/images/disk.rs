//! Keeps room on Tart's disk, by deleting images that are ours and that nothing needs, and
//! then build caches.

use std::{
    collections::BTreeSet,
    fs,
    path::{Path, PathBuf},
    sync::{
        Arc,
        atomic::{AtomicU32, Ordering},
    },
    time::Duration,
};

use parking_lot::Mutex;
use tartfleet_model::base::{ByteSize, ImageRef, Time, VMS_PER_NODE, count};
use tartfleet_model::node::{Assignment, WantedImage};
use tartfleet_service::{clock::steady, files::write_private};
use tokio::{
    sync::{RwLock, RwLockReadGuard, watch},
    task::spawn_blocking,
    time::sleep,
};

use super::inventory::{Inventory, Pulled};
use crate::{
    Options, Shared,
    caches::Caches,
    host::{
        GB,
        room::{Reserve, Space},
    },
    link::heartbeat_interval,
    publish,
    tart::{self, Listing, Tart},
};

const FILE: &str = "images.json";
const SHORTEST_INTERVAL: Duration = Duration::from_secs(1);

#[derive(Clone, Copy, Debug, thiserror::Error)]
#[error(
    "the disk has {} GB free and needs {} GB, and tarter has no unused image of its own to delete; \
     free some space, or lower --disk-per-vm-gb or --min-free-disk-gb",
    free / GB, needed.div_ceil(GB)
)]
pub struct Shortage {
    free: u64,
    needed: u64,
}

pub struct Disk {
    file: PathBuf,
    inventory: Mutex<Inventory>,
    /// The inventory as it was last saved.
    saved: Mutex<Inventory>,
    wanted: watch::Sender<Vec<WantedImage>>,
    /// The assignment's images, except spare ones. `None` means that any image may be needed. That
    /// is so before the first assignment, and while the controller asks for none, as when its store
    /// has yet to be restored.
    needed: Mutex<Option<BTreeSet<ImageRef>>>,
    /// Each clone holds this lock for reading, and each deletion for writing.
    in_use: RwLock<()>,
    /// The latest reading. `None` if `df` gave none.
    space: watch::Sender<Option<Space>>,
    last_full: Mutex<Option<Time>>,
    /// This cluster's VMs that hold a slot.
    live_vms: AtomicU32,
    reserve: Reserve,
    keep_unused: usize,
    caches: Caches,
}

impl Disk {
    /// A damaged inventory counts as empty, which errs on the side of deleting nothing.
    pub fn open(state_dir: &Path, options: &Options, caches: Caches) -> Self {
        // The file is outside the state folder, because that folder is deleted when the Mac is
        // renamed.
        let (file, of_first_release) = (state_dir.with_file_name(FILE), state_dir.join(FILE));
        fs::rename(of_first_release, &file).ok();
        let inventory: Inventory =
            serde_json::from_slice(&fs::read(&file).unwrap_or_default()).unwrap_or_default();
        Self {
            file,
            saved: Mutex::new(inventory.clone()),
            inventory: Mutex::new(inventory),
            wanted: watch::Sender::default(),
            needed: Mutex::default(),
            in_use: RwLock::default(),
            space: watch::Sender::default(),
            last_full: Mutex::default(),
            live_vms: AtomicU32::default(),
            reserve: Reserve::new(options),
            keep_unused: options.keep_unused_images,
            caches,
        }
    }

    pub fn announce(&self, Assignment { images, runners, .. }: &Assignment) {
        let needed = images
            .iter()
            .filter(|wanted| !wanted.is_spare)
            .map(|wanted| &wanted.image)
            .chain(runners.iter().map(|runner| &runner.spec.image));
        *self.needed.lock() = (!images.is_empty()).then(|| needed.cloned().collect());
        publish(&self.wanted, images.clone());
    }

    pub(super) fn needed(&self) -> u32 {
        count(self.needed.lock().iter().flatten())
    }

    pub(super) fn wanted(&self) -> watch::Receiver<Vec<WantedImage>> {
        self.wanted.subscribe()
    }

    pub fn space(&self) -> watch::Receiver<Option<Space>> {
        self.space.subscribe()
    }

    /// Takes a new reading, which [`Disk::space`] passes on.
    pub async fn measure(&self, tart: &Tart) -> Option<Space> {
        let space = tart.space().await;
        if space.is_some_and(Space::is_full) {
            *self.last_full.lock() = Some(steady());
        }
        self.space.send_replace(space);
        space
    }

    pub fn was_full_since(&self, time: Time) -> bool {
        *self.last_full.lock() >= Some(time)
    }

    pub fn reserved(&self) -> Reserve {
        self.reserve
    }

    pub fn live_vms(&self) -> u32 {
        self.live_vms.load(Ordering::Relaxed)
    }

    pub fn count_vms(&self, live: u32) {
        self.live_vms.store(live, Ordering::Relaxed);
    }

    /// No image is deleted while the guard is held, because cloning a deleted image would pull it
    /// again.
    pub async fn reserve(&self, image: &ImageRef) -> RwLockReadGuard<'_, ()> {
        for (name, pulled) in &mut self.inventory.lock().pulled {
            if name == image || pulled.digest.as_ref() == Some(image) {
                pulled.used = steady();
            }
        }
        self.in_use.read().await
    }

    /// Records an image as ours. Call it before the pull, which may outlive this process.
    pub(super) async fn claim(&self, image: &ImageRef) {
        self.disown(image);
        let pulled = Pulled { digest: None, used: steady(), marked: false };
        self.inventory.lock().pulled.insert(image.clone(), pulled);
        self.save().await;
    }

    /// Whether `digest` came by a tag that we pulled, and has yet to be pulled by its own name.
    /// If so, that pull is claimed as ours, and the caller is to make it.
    pub(super) async fn claim_mark(&self, tart: &Tart, digest: &ImageRef) -> bool {
        let is_ours = self.inventory.lock().tag_of(digest).is_some();
        if !is_ours || !tart.is_unmarked(digest).await {
            return false;
        }
        if let Some(pulled) = self.inventory.lock().tag_of(digest) {
            pulled.marked = true;
        }
        self.save().await;
        true
    }

    /// Forgets an image that is not on this Mac. If it turns up later, it is someone else's.
    pub(super) fn disown(&self, image: &ImageRef) {
        self.inventory.lock().forget(image);
    }

    pub(super) fn arrived(&self, image: &ImageRef, digest: &ImageRef) {
        if let Some(pulled) = self.inventory.lock().pulled.get_mut(image) {
            pulled.digest.get_or_insert_with(|| digest.clone());
        }
    }

    /// Deletes the unused images beyond the number that may be kept. The kept ones go too if the
    /// free space is down to twice its minimum, or is too little for a VM in every slot.
    pub(super) async fn tidy(&self, tart: &Tart) {
        // An abandoned pull leaves its entry in the inventory, and most likely nothing on disk.
        for (name, pulled) in self.unused().iter().filter(|(_, pulled)| pulled.digest.is_none()) {
            self.delete(tart, name, pulled).await.ok();
        }
        while self.evict(tart, Some(self.keep_unused)).await {}
        if !self.unused().is_empty() {
            let for_all = self.reserve.for_vms(VMS_PER_NODE);
            self.make_room(tart, for_all.max(self.reserve.minimum.saturating_mul(2))).await.ok();
        }
        self.save().await;
    }

    /// Deletes unused images for as long as some cached image makes `tart list` fail. Tart does not
    /// say which one it is.
    pub(super) async fn mend_listing(&self, tart: &Tart) {
        while !self.unused().is_empty()
            && tart.is_list_broken_by_an_image().await
            && self.evict(tart, None).await
        {}
    }

    /// Makes room for a pull to write `bytes`, on top of what the running VMs need, or one VM if
    /// none runs.
    pub(super) async fn make_room_for_pull(&self, tart: &Tart, bytes: u64) -> Result<(), Shortage> {
        let vms = self.live_vms().max(1);
        self.make_room(tart, self.reserve.for_vms(vms).saturating_add(bytes)).await
    }

    /// Makes the room that the node needs in order to take any work.
    pub(super) async fn make_room_for_work(&self, tart: &Tart) -> Result<(), Shortage> {
        self.make_room(tart, self.reserve.least(self.live_vms())).await
    }

    /// Whether the images that we have pulled leave no room for even one VM, and one of them could go.
    /// A pull can take more room than it announced.
    pub(super) async fn is_overfull(&self, tart: &Tart) -> bool {
        let ours = || {
            count(self.inventory.lock().pulled.values().filter(|pulled| pulled.digest.is_some()))
        };
        let has_vms = self.live_vms() > 0;
        !has_vms && ours() > 1 && self.make_room_for_work(tart).await.is_err()
    }

    /// Deletes unused images, and then caches, until `needed` bytes are free. If the free space
    /// cannot be measured, the caller is allowed to go ahead.
    pub async fn make_room(&self, tart: &Tart, needed: u64) -> Result<(), Shortage> {
        while let Some(Space { free, .. }) = self.measure(tart).await
            && free < needed
        {
            if !self.evict(tart, None).await && !self.caches.give_way(ByteSize(needed - free)).await
            {
                return Err(Shortage { free, needed });
            }
        }
        Ok(())
    }

    fn unused(&self) -> Vec<(ImageRef, Pulled)> {
        self.needed
            .lock()
            .as_ref()
            .map_or(Vec::new(), |needed| self.inventory.lock().unused(needed))
    }

    /// Deletes one unused image, and returns whether it did. With `keep`, it spares the spare
    /// images and that many of the most recently used others.
    async fn evict(&self, tart: &Tart, keep: Option<usize>) -> bool {
        let wanted = self.wanted.borrow().clone();
        let (spare, mut unused): (Vec<_>, Vec<_>) =
            self.unused().into_iter().partition(|(name, pulled)| {
                wanted.iter().any(|wanted| {
                    wanted.image == *name || pulled.digest.as_ref() == Some(&wanted.image)
                })
            });
        match keep {
            Some(keep) => unused.truncate(unused.len().saturating_sub(keep)),
            None => unused.extend(spare),
        }
        for (name, pulled) in unused {
            match self.delete(tart, &name, &pulled).await {
                Ok(true) => return true,
                Ok(false) => {}
                Err(error) => {
                    tracing::warn!(image = %name, %error, "cannot delete an unused image")
                }
            }
        }
        false
    }

    /// Deletes an image if it is still ours and unused. Returns whether it was removed from the
    /// inventory.
    async fn delete(
        &self,
        tart: &Tart,
        name: &ImageRef,
        pulled: &Pulled,
    ) -> Result<bool, tart::Error> {
        let _no_clones = self.in_use.write().await;
        let listing = tart.list().await?;
        // A tag that has moved since was pulled again by someone else.
        let is_ours =
            |digest: &String| pulled.digest.as_ref().is_none_or(|image| image.as_str() == digest);
        if tart.pin(name, &listing).await?.filter(is_ours).is_some() {
            let is_tagged = name.is_pinned() && is_tagged(tart, &listing, name).await?;
            // An assignment may have come meanwhile.
            if is_tagged || self.unused().iter().all(|(unused, _)| unused != name) {
                return Ok(false);
            }
            tart.delete_image(name).await?;
            tracing::info!(image = %name, "deleted an unused image");
        }
        self.disown(name);
        Ok(true)
    }

    async fn save(&self) {
        let (file, inventory) = (self.file.clone(), self.inventory.lock().clone());
        if inventory == *self.saved.lock() {
            return;
        }
        let text = serde_json::to_vec_pretty(&inventory);
        let written = spawn_blocking(move || write_private(&file, text?)).await;
        match written.unwrap_or_else(|error| Err(error.into())) {
            Ok(()) => *self.saved.lock() = inventory,
            Err(failure) => tracing::warn!(%failure, "cannot note which images are ours"),
        }
    }
}

/// Reads the free space about as often as the node sends a heartbeat.
pub async fn keep_measuring(
    shared: Arc<Shared>,
    mut assignment: watch::Receiver<Option<Assignment>>,
) {
    loop {
        shared.disk.measure(&shared.tart).await;
        let interval = heartbeat_interval(assignment.borrow().as_ref());
        tokio::select! {
            () = sleep(interval.max(SHORTEST_INTERVAL)) => {}
            Ok(_) = assignment.wait_for(|new| heartbeat_interval(new.as_ref()) != interval) => {}
        }
    }
}

/// Whether any tag leads to `digest`, and would break if that were deleted.
async fn is_tagged(tart: &Tart, listing: &Listing, digest: &ImageRef) -> Result<bool, tart::Error> {
    let images: Vec<ImageRef> = listing.iter().filter_map(|(name, _)| name.parse().ok()).collect();
    for tag in images.iter().filter(|image| !image.is_pinned()) {
        if tart.pin(tag, listing).await?.as_deref() == Some(digest.as_str()) {
            return Ok(true);
        }
    }
    Ok(false)
}
