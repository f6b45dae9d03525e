//! The use of a simulated Mac's disk, and the `df` that shows it.

use std::path::Path;

use anyhow::Result;

use crate::console::say;
use crate::mac::folder::Folder;
use crate::mac::store::Store;
use crate::mac::vm::Config;

/// A clone shares its blocks with its source, and takes only what its guest writes.
pub const CLONE_GB: u32 = 1;
const GB: u64 = 1_000_000_000;

pub fn allocated_gb(config: &Config) -> u32 {
    config.disk_gb / 5 * 3
}

pub fn free_gb(mac: &Folder) -> Result<u32> {
    let behaviour = mac.behaviour()?;
    let volumes = behaviour.host.volumes.iter().map(|(name, volume)| mac.bytes_in(name, volume));
    let volumes = volumes.map(|bytes| u32::try_from(bytes / GB).unwrap_or(u32::MAX));
    let mut free = volumes.fold(behaviour.disk_gb, u32::saturating_sub);
    for store in Store::all(mac)? {
        let images = store.images()?.into_iter().filter(|image| !image.dir.is_symlink());
        let images =
            images.filter_map(|image| image.config().ok()).map(|config| allocated_gb(&config));
        free = images.chain(store.vms()?.iter().map(|_| CLONE_GB)).fold(free, u32::saturating_sub);
    }
    Ok(free)
}

/// Prints what `df -Pk` would. Any path that is not on an added volume is on the system's own.
pub fn df(mac: &Folder, path: &Path) -> Result<()> {
    let behaviour = mac.behaviour()?;
    let (mut total, mut free) = (u64::from(behaviour.disk_gb) * GB, u64::from(free_gb(mac)?) * GB);
    let (mut device, mut mount_point) = ("disk3s5", "/System/Volumes/Data".into());
    if let Some((name, volume)) = mac.volume_at(&behaviour.host, path) {
        (device, mount_point) = (&volume.device, mac.mount_point(name));
        if volume.quota > 0 {
            total = volume.quota;
            free = free.min(total.saturating_sub(mac.bytes_in(name, volume)));
        }
    }
    let (total, free) = (total.div_ceil(1024), free.div_ceil(1024));
    let used = total.saturating_sub(free);
    say!("Filesystem 1024-blocks Used Available Capacity Mounted on");
    say!(
        "/dev/{device} {total} {used} {free} {}% {}",
        used * 100 / total.max(1),
        mount_point.display()
    );
    Ok(())
}
