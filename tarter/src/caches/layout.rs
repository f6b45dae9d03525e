//! The files on the cache volume, and the few things that the host does with them.
//!
//! A cluster has one folder there, with `images/` and `shares/` in it. A guest reaches only its own
//! share. The host adds links to a share, and never opens anything in one.

use std::{
    collections::BTreeSet,
    fs::{File, Permissions},
    io,
    os::unix::fs::{MetadataExt, PermissionsExt},
    path::{Path, PathBuf},
    time::SystemTime,
};

use anyhow::Context;
use tartfleet_model::base::{ByteSize, ClusterId};
use tartfleet_model::cache::{LONGEST_IDLE, Master, TransferId};
use tartfleet_service::files::create_private_dir;
use tokio::{fs, task::spawn_blocking};

use super::{
    note::{ANSWER, IMAGE},
    remove::remove_tree,
    room::capacity,
    volume::Volume,
};
use crate::{
    host::tools::{Tool, Tools},
    tart::OurVm,
};

#[derive(Clone)]
pub struct Layout {
    pub volume: Volume,
    root: PathBuf,
    tools: Tools,
}

/// What the host can tell of a clone without reading it, once its VM has gone.
#[derive(Clone, Copy, Debug)]
pub struct Remains {
    pub length: ByteSize,
    /// The room that it takes, which a guest can make greater than its length.
    pub allocated: ByteSize,
    /// Whether the share still has this very file.
    pub is_in_share: bool,
}

impl Layout {
    pub async fn open(volume: Volume, cluster: &ClusterId, tools: &Tools) -> anyhow::Result<Self> {
        let root = volume.mount_point.join(cluster.to_string());
        let folders = ["images", "shares"].map(|name| root.join(name));
        let made =
            spawn_blocking(move || folders.iter().try_for_each(|path| create_private_dir(path)));
        made.await?.with_context(|| format!("tarter cannot write to {}", root.display()))?;
        Ok(Self { volume, root, tools: tools.clone() })
    }

    pub fn share(&self, vm: &impl OurVm) -> PathBuf {
        self.root.join("shares").join(vm.as_str())
    }

    /// The private name of a VM's clone.
    pub fn clone_of(&self, vm: &impl OurVm) -> PathBuf {
        self.image(&format!("clone-{}", vm.as_str()))
    }

    /// Each generation has a name of its own, so a master's file is never changed.
    pub fn master(&self, Master { cache, generation, .. }: &Master) -> PathBuf {
        self.image(&format!("{cache}-{:016x}-{}", generation.lineage, generation.number))
    }

    /// The image that a writer's clone is made from, when its cache has no master.
    pub fn empty(&self, size: ByteSize) -> PathBuf {
        self.image(&format!("empty-{}", size.0))
    }

    pub fn download(&self, transfer: TransferId) -> PathBuf {
        self.image(&format!("download-{transfer}"))
    }

    fn image(&self, name: &str) -> PathBuf {
        self.root.join("images").join(format!("{name}.sparseimage"))
    }

    /// The guest's user may not be the host's, so a share is open to all. The folders above it are
    /// not.
    pub async fn make_share(&self, vm: &impl OurVm) -> io::Result<PathBuf> {
        let share = self.share(vm);
        fs::create_dir(&share).await?;
        set_mode(&share, 0o777).await.map(|()| share)
    }

    /// The file must not be used unless this has succeeded.
    pub async fn make_empty(&self, size: ByteSize) -> anyhow::Result<()> {
        let mib = format!("{}m", capacity(size).0.div_ceil(ByteSize::mib(1).0));
        let path = self.empty(size);
        fs::remove_file(&path).await.ok();
        let format = ["-fs", "APFS", "-volname", "tartfleet-cache", "-type", "SPARSE"];
        let path = path.to_string_lossy();
        let args = [&["create", "-size", &mib], &format[..], &[&path]].concat();
        Ok(self.tools.ask(Tool::Hdiutil, &args).await.map(drop)?)
    }

    pub async fn make_clone(&self, source: &Path, vm: &impl OurVm) -> anyhow::Result<()> {
        let clone = self.clone_of(vm);
        // A tarter that was killed may have left one.
        fs::remove_file(&clone).await.ok();
        self.tools
            .ask(Tool::Cp, &["-c", &source.to_string_lossy(), &clone.to_string_lossy()])
            .await?;
        Ok(set_mode(&clone, 0o666).await?)
    }

    /// A hard link neither replaces nor follows whatever a guest has put in its place.
    pub async fn expose_clone(&self, vm: &impl OurVm) -> io::Result<()> {
        fs::hard_link(self.clone_of(vm), self.share(vm).join(IMAGE)).await
    }

    /// The file appears whole, because a guest can read one that changes as garbage.
    pub async fn answer(&self, vm: &impl OurVm, text: &str) -> io::Result<()> {
        let draft = self.root.join("images").join(format!("answer-{:016x}", fastrand::u64(..)));
        fs::write(&draft, text).await?;
        set_mode(&draft, 0o644).await?;
        let linked = fs::hard_link(&draft, self.share(vm).join(ANSWER)).await;
        fs::remove_file(draft).await.and(linked)
    }

    pub async fn remains(&self, vm: &impl OurVm) -> io::Result<Remains> {
        let clone = fs::symlink_metadata(self.clone_of(vm)).await?;
        let shared = fs::symlink_metadata(self.share(vm).join(IMAGE)).await;
        Ok(Remains {
            length: ByteSize(clone.len()),
            allocated: ByteSize(clone.blocks().saturating_mul(512)),
            is_in_share: shared
                .is_ok_and(|shared| shared.dev() == clone.dev() && shared.ino() == clone.ino()),
        })
    }

    /// Gives `file` the name of `master` too, in a way that survives a power cut.
    pub async fn install(&self, file: &Path, master: &Master) -> io::Result<()> {
        set_mode(file, 0o600).await?;
        fs::File::open(file).await?.sync_all().await?;
        fs::remove_file(self.master(master)).await.ok();
        fs::hard_link(file, self.master(master)).await
    }

    /// Everything in `images/` and `shares/` but what is `wanted`.
    pub async fn strays(&self, wanted: BTreeSet<PathBuf>) -> Vec<PathBuf> {
        let folders = ["images", "shares"].map(|name| self.root.join(name));
        let list = move || {
            let paths = folders.iter().flat_map(|folder| entries(folder));
            paths.filter(|path| !wanted.contains(path)).collect()
        };
        spawn_blocking(list).await.unwrap_or_default()
    }

    /// Marks this cluster's folder as in use, and returns those of clusters that have long left
    /// this Mac.
    pub async fn abandoned(&self) -> Vec<PathBuf> {
        let (root, volume) = (self.root.clone(), self.volume.mount_point.clone());
        let is_abandoned = |path: &PathBuf| {
            let idle =
                path.metadata().ok().and_then(|folder| folder.modified().ok()?.elapsed().ok());
            path.join("shares").is_dir() && idle.is_some_and(|idle| idle > LONGEST_IDLE)
        };
        let list = move || {
            File::open(&root).and_then(|folder| folder.set_modified(SystemTime::now())).ok();
            entries(&volume).filter(|path| *path != root).filter(is_abandoned).collect()
        };
        spawn_blocking(list).await.unwrap_or_default()
    }

    /// Deletes a file or a folder that no running VM has.
    pub async fn remove(&self, path: &Path) -> io::Result<()> {
        let remove = async || {
            let path = path.to_owned();
            spawn_blocking(move || remove_tree(&path)).await?
        };
        if remove().await.is_ok() {
            return Ok(());
        }
        // The guest may have marked files as immutable. With -P, no link is followed.
        let unflag = ["-R", "-P", "nouchg,nouappnd", &path.to_string_lossy()];
        self.tools.ask(Tool::Chflags, &unflag).await.ok();
        remove().await
    }

    pub async fn remove_all(&self) -> io::Result<()> {
        self.remove(&self.root).await
    }
}

fn entries(folder: &Path) -> impl Iterator<Item = PathBuf> + use<> {
    std::fs::read_dir(folder).into_iter().flatten().flatten().map(|entry| entry.path())
}

async fn set_mode(path: &Path, mode: u32) -> io::Result<()> {
    fs::set_permissions(path, Permissions::from_mode(mode)).await
}
