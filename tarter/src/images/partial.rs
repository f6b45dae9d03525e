//! Keeps the partial download of an image from one pull to the next.
//!
//! Tart resumes from a folder under `tmp`, but nearly every other Tart command deletes that folder
//! unless a pull has it locked. So we hold a hard link to the partial disk in a folder of our own,
//! which takes no extra room, and put it back for the next pull. Every call here blocks.

use std::{
    fs::{self, File, Metadata},
    io,
    os::unix::fs::MetadataExt,
    path::{Path, PathBuf},
    time::Duration,
};

use aws_lc_rs::digest::{SHA256, digest};
use tartfleet_model::base::{ClusterId, ImageRef};

const DISK: &str = "disk.img";
/// Holds the digest of the image that the kept disk is a part of.
const DIGEST: &str = "digest";
/// A download that has not grown for this long is given up.
const LONGEST_WAIT: Duration = Duration::from_hours(7 * 24);

/// All the partial downloads of one cluster in one Tart home.
#[derive(Clone)]
pub struct Partials {
    tarts: PathBuf,
    ours: PathBuf,
}

/// The partial download of one image, which may not exist.
#[derive(Clone)]
pub struct Partial {
    /// Where Tart downloads to.
    tarts: PathBuf,
    ours: PathBuf,
    /// The digest in the image's name. `None` for a tag.
    pinned: Option<String>,
}

impl Partials {
    /// A hard link cannot leave its volume, so our folder lies in Tart's home.
    pub fn new(tart_home: &Path, cluster: &ClusterId) -> Self {
        Self {
            tarts: tart_home.join("tmp"),
            ours: tart_home.join(format!("tf-{cluster}-downloads")),
        }
    }

    /// Tart names the folder by the MD5 of the image's full name.
    pub fn of(&self, image: &ImageRef) -> Partial {
        let has_tag = image.as_str().rsplit('/').next().is_some_and(|last| last.contains(':'));
        let name = format!("{image}{}", if has_tag { "" } else { ":latest" });
        let pinned = image.as_str().split_once('@').map(|(_, digest)| digest.into());
        Partial { pinned, ..self.in_folder(format!("{:x}", md5::compute(name))) }
    }

    /// Deletes the stale downloads, and those of any image that is not `wanted`. `None` means that
    /// any may be wanted. Returns whether some are left.
    pub fn sweep(&self, wanted: Option<&[ImageRef]>) -> bool {
        let wanted: Option<Vec<_>> =
            wanted.map(|all| all.iter().map(|image| self.of(image)).collect());
        for entry in fs::read_dir(&self.ours).into_iter().flatten().flatten() {
            let kept = self.in_folder(entry.file_name());
            let age = kept.our_disk().and_then(|disk| disk.modified().ok()?.elapsed().ok());
            let is_wanted = wanted.as_ref().is_none_or(|wanted| {
                wanted.iter().any(|partial| partial.ours == kept.ours)
                    || wanted.iter().any(|partial| partial.take_over(&kept))
            });
            if !is_wanted || age > Some(LONGEST_WAIT) {
                fs::remove_dir_all(&kept.ours).ok();
            }
        }
        fs::read_dir(&self.ours).is_ok_and(|mut entries| entries.next().is_some())
    }

    fn in_folder(&self, name: impl AsRef<Path>) -> Partial {
        Partial { tarts: self.tarts.join(&name), ours: self.ours.join(&name), pinned: None }
    }
}

impl Partial {
    /// The room that the kept disk takes, which a resumed pull does not need again.
    pub fn bytes(&self) -> u64 {
        self.our_disk().map_or(0, |disk| disk.blocks().saturating_mul(512))
    }

    /// Puts the kept disk back in Tart's folder, and returns the lock that keeps it there. `None`
    /// if nothing is kept, or if the folder is in use.
    pub fn restore(&self) -> Option<File> {
        let kept = self.our_disk()?;
        fs::create_dir_all(&self.tarts).ok()?;
        let folder = File::open(&self.tarts).ok()?;
        folder.try_lock().ok()?;
        // A file with another hard link has become a cached image, and no pull may write to that.
        if !self.is_shared_with_tart() && kept.nlink() == 1 {
            fs::remove_file(self.tarts.join(DISK)).ok();
            fs::hard_link(self.ours.join(DISK), self.tarts.join(DISK)).ok()?;
        }
        Some(folder)
    }

    /// The digest of what Tart is downloading. For a tag it is the hash of the manifest, which
    /// releases up to 2.35 do not save until the end.
    pub fn digest(&self) -> Option<String> {
        self.pinned.clone().or_else(|| {
            let manifest = fs::read(self.tarts.join("manifest.json")).ok()?;
            Some(format!("sha256:{}", hex::encode(digest(&SHA256, &manifest))))
        })
    }

    /// Whether Tart is resuming on a part of some other image than `digest`. It skips the blocks
    /// that are all zeros, so the other image's data would stay in them.
    pub fn is_of_another_image(&self, digest: Option<&str>) -> bool {
        self.is_shared_with_tart() && self.kept_digest().as_deref() != digest
    }

    /// Links to the disk that Tart is writing, unless that is done already.
    pub fn keep(&self, digest: &str) -> io::Result<()> {
        if self.is_shared_with_tart() || self.tarts_disk().is_none() {
            return Ok(());
        }
        fs::remove_dir_all(&self.ours).ok();
        fs::create_dir_all(&self.ours)?;
        fs::write(self.ours.join(DIGEST), digest)?;
        fs::hard_link(self.tarts.join(DISK), self.ours.join(DISK))
    }

    /// A value that changes whenever Tart writes to the disk.
    pub fn stamp(&self) -> Option<(u64, i64, i64)> {
        self.tarts_disk().map(|disk| (disk.blocks(), disk.mtime(), disk.mtime_nsec()))
    }

    /// Makes the next pull begin from nothing.
    pub fn discard(&self) {
        self.take_from_tart();
        fs::remove_dir_all(&self.ours).ok();
    }

    /// Takes over a download that was begun under a tag, if it is of this digest. That is common,
    /// as the controller asks for the digest as soon as any node has resolved the tag.
    fn take_over(&self, other: &Self) -> bool {
        if self.pinned.is_none() || self.pinned != other.kept_digest() {
            return false;
        }
        other.take_from_tart();
        fs::rename(&other.ours, &self.ours).is_ok()
    }

    fn take_from_tart(&self) {
        if self.is_shared_with_tart() {
            fs::remove_file(self.tarts.join(DISK)).ok();
        }
    }

    fn is_shared_with_tart(&self) -> bool {
        let disks = self.our_disk().zip(self.tarts_disk());
        disks.is_some_and(|(ours, tarts)| ours.ino() == tarts.ino())
    }

    fn kept_digest(&self) -> Option<String> {
        fs::read_to_string(self.ours.join(DIGEST)).ok()
    }

    fn our_disk(&self) -> Option<Metadata> {
        fs::metadata(self.ours.join(DISK)).ok()
    }

    fn tarts_disk(&self) -> Option<Metadata> {
        fs::metadata(self.tarts.join(DISK)).ok()
    }
}

#[cfg(test)]
mod tests {
    use std::time::SystemTime;

    use super::*;

    fn kept_download(home: &Path) -> (Partials, Partial) {
        let partials = Partials::new(home, &ClusterId::new([0; 4]));
        let partial = partials.of(&"example.com/ci/base".parse().unwrap());
        fs::create_dir_all(&partial.tarts).unwrap();
        fs::write(partial.tarts.join(DISK), "half").unwrap();
        partial.keep("sha256:1").unwrap();
        (partials, partial)
    }

    #[test]
    fn a_disk_that_has_become_a_cached_image_is_never_offered_to_a_pull() {
        let home = tempfile::tempdir().unwrap();
        let (_, partial) = kept_download(home.path());
        fs::rename(&partial.tarts, home.path().join("cached")).unwrap();
        partial.restore();
        assert!(partial.tarts_disk().is_none());

        fs::remove_dir_all(home.path().join("cached")).unwrap();
        partial.restore();
        assert!(partial.tarts_disk().is_some() && partial.bytes() > 0);
    }

    #[test]
    fn a_download_that_has_long_stood_still_is_deleted() {
        let home = tempfile::tempdir().unwrap();
        let (partials, partial) = kept_download(home.path());
        assert!(partials.sweep(None));
        let disk = File::open(partial.ours.join(DISK)).unwrap();
        disk.set_modified(SystemTime::now() - LONGEST_WAIT * 2).unwrap();
        assert!(!partials.sweep(None));
    }
}
