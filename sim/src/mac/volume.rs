//! The APFS volumes that have been added to a simulated Mac's disk. Each is a folder.

use std::collections::BTreeMap;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use super::Host;
use super::folder::Folder;
use crate::{disk_image, files};

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Volume {
    /// As in `disk3s7`.
    pub device: String,
    /// In bytes, or 0 for none.
    pub quota: u64,
    pub is_mounted: bool,
}

impl Folder {
    pub fn mount_point(&self, volume: &str) -> PathBuf {
        self.system_path("/Volumes").join(volume)
    }

    /// Where a volume's files are now.
    pub fn files_of(&self, name: &str, volume: &Volume) -> PathBuf {
        match volume.is_mounted {
            true => self.mount_point(name),
            false => self.0.join(&volume.device),
        }
    }

    /// The mounted volume that `path` is on. `None` for the system's own.
    pub fn volume_at<'a>(&self, host: &'a Host, path: &Path) -> Option<(&'a String, &'a Volume)> {
        let mut mounted = host.volumes.iter().filter(|(_, volume)| volume.is_mounted);
        mounted.find(|(name, _)| path.starts_with(self.mount_point(name)))
    }

    /// The lengths of a volume's files. Hard links count once, as do an image and its unchanged
    /// clones, so deleting one of those frees nothing.
    pub fn bytes_in(&self, name: &str, volume: &Volume) -> u64 {
        let (mut lengths, mut unvisited) = (BTreeMap::new(), vec![self.files_of(name, volume)]);
        while let Some(path) = unvisited.pop() {
            let Ok(metadata) = path.symlink_metadata() else { continue };
            if metadata.is_dir() {
                unvisited.extend(files::entries(&path).unwrap_or_default());
            } else {
                let blocks = disk_image::header(&path).ok_or(metadata.ino());
                lengths.insert((blocks, metadata.len()), metadata.len());
            }
        }
        lengths.into_values().fold(0, u64::saturating_add)
    }

    /// Whether `path` is on a volume that has less than `bytes` of its quota left.
    pub fn lacks_room(&self, host: &Host, path: &Path, bytes: u64) -> bool {
        self.volume_at(host, path).is_some_and(|(name, volume)| {
            volume.quota > 0 && self.bytes_in(name, volume).saturating_add(bytes) > volume.quota
        })
    }
}
