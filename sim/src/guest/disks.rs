//! A guest's shared folders and disk images: `mount`, `hdiutil`, `lsof`, and `df` of an image.
//!
//! Attaching unpacks an image into its mount point, and detaching packs it again.

use std::fs::{self, File};
use std::os::unix::fs::{MetadataExt, symlink};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use nix::unistd::Pid;
use serde::{Deserialize, Serialize};

use super::Boot;
use crate::console::say;
use crate::disk_image::DiskImage;
use crate::files;
use crate::mac::FaultKind;

/// In a boot's folder, it stands for `/Volumes/My Shared Files`.
const SHARES: &str = "My Shared Files";
const WRITABLE_BY_OTHERS: u32 = 0o002;

#[derive(Serialize, Deserialize)]
struct Attachment {
    /// A hard link to the image, which follows the file as an open handle would.
    handle: PathBuf,
    image: PathBuf,
    capacity: u64,
    is_read_only: bool,
}

/// Acts on one `--dir` of `tart run`. A read-only share is checked, and does not appear.
pub fn share(boot: &Boot, dir: &str) -> Result<()> {
    let (name, path, is_writable) = match dir.split(':').collect::<Vec<_>>()[..] {
        [name, path] => (name, path, true),
        [name, path, "ro"] => (name, path, false),
        _ => bail!("the stand-in does not know `--dir={dir}`"),
    };
    ensure!(Path::new(path).is_dir(), "A directory sharing device configuration is invalid.");
    if is_writable && !boot.suffers(FaultKind::NoShares) {
        fs::create_dir_all(boot.0.join(SHARES))?;
        symlink(path, boot.0.join(SHARES).join(name))?;
    }
    Ok(())
}

pub(super) fn run(boot: &Boot, argv: &[&str]) -> Result<()> {
    match *argv {
        ["mount"] => say!(
            "/dev/disk2s5 on /System/Volumes/Data (apfs, local, journaled, nobrowse)\n\
             /dev/disk0 on {} (AppleVirtIOFS, local, nodev, nosuid, automounted)",
            boot.0.join(SHARES).display()
        ),
        [
            "hdiutil",
            "attach",
            image,
            "-owners",
            "off",
            "-nobrowse",
            "-noverify",
            "-mountpoint",
            at,
        ] => {
            attach(boot, image.as_ref(), at.as_ref()).context("hdiutil: attach failed")?;
        }
        ["hdiutil", "detach", at] => detach(boot, at.as_ref()).context("hdiutil: detach failed")?,
        ["hdiutil", "compact", image, "-batteryallowed"] => {
            compact(boot, image.as_ref()).context("hdiutil: compact failed")?;
        }
        ["lsof", "-t", "+f", "--", at] => {
            users(boot, at.as_ref())?.iter().for_each(|pid| say!("{pid}"));
        }
        ["df", "-Pk", at] => {
            let capacity = attachment(boot, at.as_ref())?.capacity / 1024;
            let used = bytes_below(at.as_ref()) / 1024;
            say!("Filesystem 1024-blocks Used Available Capacity Mounted on");
            say!("/dev/disk5s1 {capacity} {used} {} 1% {at}", capacity.saturating_sub(used));
        }
        _ => bail!("the stand-in does not know `{}`", argv.join(" ")),
    }
    Ok(())
}

fn attach(boot: &Boot, image: &Path, at: &Path) -> Result<()> {
    while boot.suffers(FaultKind::AttachHangs) {
        std::thread::park();
    }
    // Under load, a file that is there can be reported missing.
    ensure!(boot.cure(FaultKind::ShareFlickers).is_err(), "No such file or directory");
    let home = std::env::var_os("HOME").context("no HOME")?;
    ensure!(at.starts_with(home), "the stand-in attaches only within the home folder");
    let (contents, metadata) = (DiskImage::read(image)?, image.metadata()?);
    // A name that has been given to another file is read as garbage.
    let (seen, inode) = (key("seen", image), metadata.ino().to_string());
    ensure!(boot.read(&seen).is_none_or(|earlier| earlier == inode), "image not recognized");
    boot.write(&seen, &inode)?;

    // The guest's user is not the host's.
    let is_read_only =
        metadata.mode() & WRITABLE_BY_OTHERS == 0 || boot.suffers(FaultKind::AttachesReadOnly);
    fs::create_dir_all(at)?;
    if is_read_only {
        // Modes do not stop root, but nobody can write below a file.
        fs::remove_dir(at)?;
        File::create(at)?;
    } else {
        contents.unpack(at)?;
    }
    let handle = boot.0.join(files::unique_name());
    fs::hard_link(image.canonicalize()?, &handle)?;
    let attachment = Attachment {
        handle,
        image: image.canonicalize()?,
        capacity: contents.capacity,
        is_read_only,
    };
    Ok(boot.write(&key("attached", at), &serde_json::to_string(&attachment)?)?)
}

fn detach(boot: &Boot, at: &Path) -> Result<()> {
    let Attachment { handle, image, capacity, is_read_only } = attachment(boot, at)?;
    ensure!(!boot.suffers(FaultKind::DetachBusy) && users(boot, at)?.is_empty(), "Resource busy");
    if is_read_only {
        fs::remove_file(at)?;
    } else {
        let (contents, mac) = (DiskImage::of_folder(at, capacity)?, boot.mac()?);
        let file = File::options().write(true).open(&handle)?;
        let growth = contents.used().saturating_sub(file.metadata()?.len());
        // The guest is not told that the host's volume is full.
        if contents.used() > capacity || mac.lacks_room(&mac.behaviour()?.host, &image, growth) {
            DiskImage::damage(&file)?;
        } else if !boot.suffers(FaultKind::LosesWrites) {
            contents.write(&file)?;
        }
        fs::remove_dir_all(at)?;
    }
    fs::remove_file(handle)?;
    Ok(fs::remove_file(boot.0.join(key("attached", at)))?)
}

fn compact(boot: &Boot, image: &Path) -> Result<()> {
    std::thread::sleep(boot.mac()?.behaviour()?.delays.compact);
    let contents = DiskImage::read(image)?;
    let file = File::options().write(true).open(image)?;
    Ok(file.set_len(contents.write(&file)?)?)
}

fn attachment(boot: &Boot, at: &Path) -> Result<Attachment> {
    let text = boot.read(&key("attached", at)).context("No such file or directory")?;
    Ok(serde_json::from_str(&text)?)
}

/// Names a piece of the guest's state that is about `path`.
fn key(what: &str, path: &Path) -> String {
    format!("{what}-{:x}", md5::compute(path.as_os_str().as_encoded_bytes()))
}

/// The guest's processes that have a file or their working folder below `at`. Only Linux tells.
fn users(boot: &Boot, at: &Path) -> Result<Vec<Pid>> {
    let is_user = |pid: &Pid| {
        let process = PathBuf::from(format!("/proc/{pid}"));
        let open = files::entries(&process.join("fd")).unwrap_or_default();
        let mut links = open.into_iter().chain([process.join("cwd")]);
        links.any(|link| link.read_link().is_ok_and(|target| target.starts_with(at)))
    };
    Ok(boot.processes()?.into_iter().filter(is_user).collect())
}

fn bytes_below(path: &Path) -> u64 {
    match path.symlink_metadata() {
        Ok(metadata) if metadata.is_dir() => {
            files::entries(path).unwrap_or_default().iter().map(|entry| bytes_below(entry)).sum()
        }
        metadata => metadata.map_or(0, |metadata| metadata.len()),
    }
}
