//! A Tart store: local VMs in `vms/`, images in `cache/OCIs/`, work in progress in `tmp/`.
//!
//! Folders come and go by renaming, so other processes see each one whole or not at all.

use std::fs::{self, File};
use std::io;
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, ensure};
use nix::sys::signal::kill;
use nix::unistd::Pid;

use super::folder::Folder;
use super::reference::{Reference, Selector};
use super::vm::{Config, Vm};
use crate::files::{self, entries};

/// In a `TART_HOME`, a link to the simulated Mac that uses it.
const OWNER: &str = ".simulated-mac";
/// In a cached image, the mark that it was asked for by digest and so outlives its tags.
const PINNED: &str = ".explicitly-pulled";

#[derive(Debug)]
pub struct Store(PathBuf);

impl Store {
    /// Opens `tart_home`, or else the Mac's own store.
    pub fn open(mac: &Folder, tart_home: Option<&Path>) -> Result<Self> {
        let own = mac.stores().join("own");
        // On the simulated Mac's own disk, the user's `~/.tart` is this store.
        let user = std::env::home_dir().unwrap_or_default();
        let usual = mac.system_path(&user.to_string_lossy()).join(".tart");
        let store = match tart_home {
            Some(home) if home != usual && claim(mac, home)? => Self(home.canonicalize()?),
            _ => {
                // It is there already after the first call.
                let _ = usual.parent().map(fs::create_dir_all);
                let _ = symlink(&own, &usual);
                Self(own)
            }
        };
        for part in ["vms", "cache/OCIs", "tmp"] {
            fs::create_dir_all(store.0.join(part))?;
        }
        Ok(store)
    }

    pub fn all(mac: &Folder) -> Result<Vec<Self>> {
        Ok(entries(&mac.stores())?.into_iter().map(Self).collect())
    }

    /// Serialises the copy in `clone` and the start-up of `run`.
    pub fn lock(&self) -> io::Result<File> {
        files::lock_folder(&self.0)
    }

    /// The folder whose lock serialises downloads from one registry.
    pub fn registry(&self, host: &str) -> PathBuf {
        self.0.join("cache/OCIs").join(host.replace(':', "%3A"))
    }

    pub fn vm(&self, name: &str) -> Result<Vm> {
        ensure!(Path::new(name).file_name().is_some_and(|n| n == name), "invalid name \"{name}\"");
        Ok(Vm { name: name.to_owned(), dir: self.0.join("vms").join(name) })
    }

    /// A digest is a folder, and a tag a link to one.
    pub fn image(&self, reference: &Reference) -> Vm {
        let (Selector::Tag(last) | Selector::Digest(last)) = &reference.selector;
        let dir = self.registry(&reference.host).join(&reference.path).join(last);
        Vm { name: reference.to_string(), dir }
    }

    pub fn vms(&self) -> Result<Vec<Vm>> {
        let dirs = entries(&self.0.join("vms"))?;
        let vms = dirs.iter().filter_map(|dir| self.vm(dir.file_name()?.to_str()?).ok());
        Ok(vms.filter(Vm::is_whole).collect())
    }

    pub fn images(&self) -> Result<Vec<Vm>> {
        let cache = self.0.join("cache/OCIs");
        let (mut images, mut unvisited) = (Vec::new(), entries(&cache)?);
        while let Some(dir) = unvisited.pop() {
            let relative = dir.strip_prefix(&cache)?.to_string_lossy().replace("%3A", ":");
            let (repository, last) = relative.rsplit_once('/').unwrap_or_default();
            let separator = if dir.is_symlink() { ':' } else { '@' };
            let image = Vm { name: format!("{repository}{separator}{last}"), dir };
            if image.is_whole() {
                images.push(image);
            } else if image.dir.is_dir() {
                unvisited.extend(entries(&image.dir)?);
            }
        }
        images.sort_by(|a, b| a.name.cmp(&b.name));
        Ok(images)
    }

    /// Puts a new VM in `target`'s place, with a copy of the guest files of `source`.
    pub fn install(&self, target: &Vm, config: &Config, source: Option<&Vm>) -> Result<()> {
        let draft = Vm { name: target.name.clone(), dir: self.scratch() };
        draft.create(config)?;
        if let Some(home) = source.map(Vm::guest_home).filter(|home| home.exists()) {
            let copied = Command::new("/bin/cp").arg("-RP").arg(&home).arg(&draft.dir).status()?;
            ensure!(copied.success(), "cannot copy {}", home.display());
        }
        if target.dir.exists() {
            self.remove(target)?;
        }
        Ok(fs::rename(&draft.dir, &target.dir)?)
    }

    /// Stores an image unless it is there, and points the tag, if `reference` has one, at it.
    pub fn cache(&self, reference: &Reference, config: &Config) -> Result<()> {
        let digest = config.digest.as_deref().context("the image has no digest")?;
        let image = self.image(&reference.with_digest(digest));
        if !image.is_whole() {
            fs::create_dir_all(self.registry(&reference.host).join(&reference.path))?;
            self.install(&image, config, None)?;
        }
        if let Selector::Digest(_) = reference.selector {
            return Ok(fs::write(image.dir.join(PINNED), "")?);
        }
        let link = self.scratch();
        symlink(digest, &link)?;
        fs::rename(link, self.image(reference).dir)?;
        self.prune_images()
    }

    /// Removes the digests that have lost their last tag and were never asked for by name.
    pub fn prune_images(&self) -> Result<()> {
        let (tags, digests): (Vec<_>, Vec<_>) =
            self.images()?.into_iter().partition(|image| image.dir.is_symlink());
        let tagged: Vec<_> = tags.iter().filter_map(|tag| tag.dir.canonicalize().ok()).collect();
        let mut unwanted =
            digests.iter().filter(|vm| !tagged.contains(&vm.dir) && !vm.dir.join(PINNED).exists());
        unwanted.try_for_each(|image| self.remove(image))
    }

    pub fn remove(&self, vm: &Vm) -> Result<()> {
        let doomed = self.scratch();
        fs::rename(&vm.dir, &doomed)?;
        // A dying guest may still be writing there. What is left is collected later.
        let _ = fs::remove_dir_all(doomed);
        Ok(())
    }

    /// Where a pull of `reference` downloads to, and finds what an earlier one left.
    pub fn download_folder(&self, reference: &Reference) -> PathBuf {
        self.0.join("tmp").join(format!("{:x}", md5::compute(reference.to_string())))
    }

    /// Removes what calls that have since ended left in `tmp/`, partial downloads included.
    pub fn collect_garbage(&self) -> io::Result<()> {
        for path in entries(&self.0.join("tmp"))? {
            let name = path.file_name().and_then(|name| name.to_str());
            let maker = name.and_then(|name| name.split_once('-')?.0.parse().ok());
            if maker.is_some_and(|pid| kill(Pid::from_raw(pid), None).is_ok()) {
                continue;
            }
            if let Ok(entry) = File::open(&path)
                && entry.try_lock().is_ok()
            {
                let _ = fs::remove_dir_all(path);
            }
        }
        Ok(())
    }

    fn scratch(&self) -> PathBuf {
        self.0.join("tmp").join(files::unique_name())
    }
}

/// Whether `home` is this Mac's to use. The demo may inherit the `TART_HOME` of a real Tart, so
/// `~/.tart`, a store already in use and another simulated Mac's store are all passed over.
fn claim(mac: &Folder, home: &Path) -> Result<bool> {
    let is_default = std::env::home_dir().is_some_and(|user| user.join(".tart") == home);
    if is_default || home.as_os_str().is_empty() {
        return Ok(false);
    }
    let owner = home.join(OWNER);
    if entries(&home.join("vms"))?.is_empty() && entries(&home.join("cache/OCIs"))?.is_empty() {
        fs::create_dir_all(home).with_context(|| format!("cannot create {}", home.display()))?;
        // Of several first calls, one makes the link.
        if symlink(&mac.0, &owner).is_ok() {
            symlink(home.canonicalize()?, mac.stores().join(files::unique_name()))?;
        }
    }
    Ok(fs::read_link(owner).is_ok_and(|owner| owner == mac.0))
}
