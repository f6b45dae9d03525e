//! The use of a simulated Mac's disk, and the `df` that shows it.

use anyhow::Result;

use crate::console::say;
use crate::mac::folder::Folder;
use crate::mac::store::Store;
use crate::mac::vm::Config;

/// A clone shares its blocks with its source, and takes only what its guest writes.
pub const CLONE_GB: u32 = 1;

pub fn allocated_gb(config: &Config) -> u32 {
    config.disk_gb / 5 * 3
}

pub fn free_gb(mac: &Folder) -> Result<u32> {
    let mut free = mac.behaviour()?.disk_gb;
    for store in Store::all(mac)? {
        let images = store.images()?.into_iter().filter(|image| !image.dir.is_symlink());
        let images =
            images.filter_map(|image| image.config().ok()).map(|config| allocated_gb(&config));
        free = images.chain(store.vms()?.iter().map(|_| CLONE_GB)).fold(free, u32::saturating_sub);
    }
    Ok(free)
}

/// Prints what `df -Pk` would, whatever it is asked about.
pub fn df(mac: &Folder) -> Result<()> {
    let blocks = |gb| (u64::from(gb) * 1_000_000_000).div_ceil(1024);
    let (total, free) = (blocks(mac.behaviour()?.disk_gb), blocks(free_gb(mac)?));
    let used = total.saturating_sub(free);
    say!("Filesystem 1024-blocks Used Available Capacity Mounted on");
    say!("/dev/disk3s5 {total} {used} {free} {}% /System/Volumes/Data", used * 100 / total.max(1));
    Ok(())
}
